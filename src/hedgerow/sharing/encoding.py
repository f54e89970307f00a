"""The farm's side: flows to codes."""

import os
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import polars as pl

from hedgerow.core.errors import InputError
from hedgerow.core.options import option
from hedgerow.core.progress import log
from hedgerow.readers.batch import Batch
from hedgerow.sharing.coder import Coder
from hedgerow.sharing.codes import RECORD, code_columns
from hedgerow.sharing.randomised_response import RandomisedResponse
from hedgerow.sharing.records import appending

_RECORD_BYTES = 16


def _new_records(count: int) -> pl.Series:
    """Random, so that an id says nothing of its flow, its time or its farm."""
    digits = os.urandom(_RECORD_BYTES * count).hex(" ", _RECORD_BYTES)
    return pl.Series(RECORD, digits.split(), pl.String)


def _mechanism(
    coder: Coder, detector: str, epsilon: float | None, unprotected: bool
) -> RandomisedResponse | None:
    """The farm may ask for more noise than the model does, and never gets less."""
    if epsilon is not None and not epsilon > 0:
        raise InputError(f"Epsilon must be above 0, not {epsilon}.")
    if mechanism := coder.mechanism:
        if epsilon is not None and epsilon < mechanism.epsilon:
            mechanism = replace(mechanism, epsilon=epsilon)
        log.info(mechanism.describe())
        return mechanism
    if epsilon is not None:
        raise InputError(f"{option('epsilon')} needs a model trained as private, not {detector}.")
    if not unprotected:
        raise InputError(
            f"The flows can be rebuilt from the code of {detector}; train with "
            f"{option('detector', 'private')}, or pass {option('unprotected', True)} to share it."
        )
    log.warning("This code is unprotected: treat it as you would the flows themselves.")
    return None


def encode_batches(
    coder: Coder,
    batches: Iterable[tuple[Batch, pl.DataFrame]],
    identifiers: list[str],
    *,
    detector: str,
    record_map: Path | None,
    epsilon: float | None,
    unprotected: bool,
) -> Iterator[pl.DataFrame]:
    """Each batch comes with its typed flows, and is in the map on disk before it is handed on."""
    names, mechanism = code_columns(coder), _mechanism(coder, detector, epsilon, unprotected)
    with appending(record_map) if record_map else nullcontext() as remember:
        for batch, flows in batches:
            code = mechanism(coder.code(flows)) if mechanism else coder.code(flows)
            records = _new_records(len(code))
            if remember:
                remember(records, batch, identifiers)
            yield pl.DataFrame({RECORD: records, **dict(zip(names, code.T, strict=True))})
