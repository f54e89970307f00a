"""The farm's side: flows to codes."""

import os
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from hedgerow.core.errors import InputError
from hedgerow.core.options import option
from hedgerow.core.progress import log
from hedgerow.readers.batch import Batch
from hedgerow.sharing.coder import Coder
from hedgerow.sharing.codes import EPSILON, RECORD, code_columns
from hedgerow.sharing.randomised_response import DEFAULT_EPSILON, RandomisedResponse
from hedgerow.sharing.records import appending

_RECORD_BYTES = 16
_MOST_CLASSES = 40  # or a service could pass off any codebook as that many classes


def _new_records(count: int) -> pl.Series:
    """Random, so that an id says nothing of its flow, its time or its farm."""
    digits = os.urandom(_RECORD_BYTES * count).hex(" ", _RECORD_BYTES)
    return pl.Series(RECORD, digits.split(), pl.String)


@dataclass(frozen=True)
class Consent:
    """What the farm is willing to share. None stands for the default limit."""

    epsilon: float | None
    max_symbols: int | None
    unprotected: bool


def _within(mechanism: RandomisedResponse, classes: int, consent: Consent) -> RandomisedResponse:
    """The model comes from the service, so it is never the one to set the limits."""
    problems = []
    if consent.epsilon is None and mechanism.epsilon > DEFAULT_EPSILON:
        problems.append(
            f"epsilon {mechanism.epsilon:g}, where the limit is {DEFAULT_EPSILON:g} "
            f"({option('epsilon', DEFAULT_EPSILON)} adds the missing noise, and "
            f"{option('epsilon', mechanism.epsilon)} accepts the model's)"
        )
    most = min(classes, _MOST_CLASSES) if consent.max_symbols is None else consent.max_symbols
    if mechanism.symbols > most:
        problems.append(
            f"{mechanism.symbols} symbols for {classes} classes, where the limit is {most} "
            f"({option('max_symbols', mechanism.symbols)} accepts them)"
        )
    if problems:
        raise InputError(
            f"This model shares more than the farm allows: it has {', and '.join(problems)}."
        )
    return replace(mechanism, epsilon=min(mechanism.epsilon, consent.epsilon or mechanism.epsilon))


def _mechanism(
    coder: Coder, detector: str, classes: int, consent: Consent
) -> RandomisedResponse | None:
    """The farm may ask for more noise than the model does, and never gets less."""
    if (epsilon := consent.epsilon) is not None and not epsilon > 0:
        raise InputError(f"Epsilon must be above 0, not {epsilon}.")
    if coder.mechanism:
        log.info((mechanism := _within(coder.mechanism, classes, consent)).describe())
        return mechanism
    if epsilon is not None:
        raise InputError(f"{option('epsilon')} needs a model trained as private, not {detector}.")
    if not consent.unprotected:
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
    classes: int,
    record_map: Path | None,
    consent: Consent,
) -> Iterator[pl.DataFrame]:
    """Each batch comes with its typed flows, and is in the map on disk before it is handed on."""
    names, mechanism = code_columns(coder), _mechanism(coder, detector, classes, consent)
    lowered = (
        {EPSILON: float(mechanism.epsilon)} if mechanism and mechanism != coder.mechanism else {}
    )
    with appending(record_map) if record_map else nullcontext() as remember:
        for batch, flows in batches:
            code = mechanism(coder.code(flows)) if mechanism else coder.code(flows)
            records = _new_records(len(code))
            if remember:
                remember(records, batch, identifiers)
            yield pl.DataFrame(
                {RECORD: records, **dict(zip(names, code.T, strict=True))}
            ).with_columns(**lowered)
