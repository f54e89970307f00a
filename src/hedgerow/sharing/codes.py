"""The table of codes: `record`, then `code_FINGERPRINT_0` and so on.

The fingerprint is in the header, so that it costs nothing for each row and cannot be cut off.
A farm that adds noise says so in a last column, `epsilon`, without which no count could be right.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from hedgerow.core.arrays import Floats
from hedgerow.core.errors import InputError
from hedgerow.core.progress import log
from hedgerow.core.quantities import percent
from hedgerow.flows.dataset import Flows
from hedgerow.flows.values import as_text, typed
from hedgerow.readers.batch import Batch
from hedgerow.sharing.coder import Coder

RECORD, EPSILON = "record", "epsilon"
_DIGITS = 12
_CODE_COLUMN = re.compile(rf"code_[0-9a-f]{{{_DIGITS}}}_\d+")
_LARGEST_COORDINATE = 1e9


def code_columns(coder: Coder) -> list[str]:
    return [f"code_{coder.fingerprint[:_DIGITS]}_{index}" for index in range(coder.width)]


def holds_codes(flows: Flows) -> bool:
    return any(map(_CODE_COLUMN.fullmatch, flows.first.frame.columns))


def read_codes(batch: Batch, coder: Coder) -> np.ndarray:
    names = code_columns(coder)
    if set(filter(_CODE_COLUMN.fullmatch, batch.frame.columns)) - set(names):
        raise InputError(
            f"{batch.origin.name} holds codes from another model; encode and score with one model."
        )
    cells = [c if c.dtype.is_numeric() else as_text(c) for c in batch.columns(names)]
    code = pl.DataFrame(cells).cast(pl.Float64, strict=False).to_numpy()
    if coder.mechanism:
        valid, dtype = np.isin(code, np.arange(coder.mechanism.symbols)), "int64"
    else:
        valid, dtype = np.abs(code) <= _LARGEST_COORDINATE, "float32"
    if not valid.all():
        row = int(valid.all(axis=1).argmin())
        raise InputError(f"The code in {batch.where(row)} is not one that this model can make.")
    return code.astype(dtype)


def read_epsilons(batch: Batch, stated: float) -> Floats:
    """Each record's epsilon, which is the model's `stated` one unless the farm lowered it."""
    if EPSILON not in batch.frame.columns:
        return np.full(batch.frame.height, stated)
    given = typed(batch, {EPSILON: "number"}).to_series().fill_null(stated).to_numpy()
    if not (valid := (given > 0) & (given <= stated)).all():
        raise InputError(
            f"The epsilon in {batch.where(int(valid.argmin()))} is not above 0 and at most the "
            f"model's, which is {stated:g}."
        )
    return given


def warning_of_added_noise(batches: Iterable[Batch], coder: Coder) -> Iterator[Batch]:
    """A symbol has one score at any epsilon, so say when a farm's noise makes it less sure."""
    stated, warned = coder.mechanism, False
    for batch in batches:
        if stated and not warned:
            lowest = float(read_epsilons(batch, stated.epsilon).min(initial=stated.epsilon))
            if warned := lowest < stated.epsilon:
                false = 1 - replace(stated, epsilon=lowest).truth_probability
                log.warning(
                    f"{batch.origin.name} has codes at epsilon {lowest:g}, of which "
                    f"{percent(false)} are false. Their scores and alerts do not allow for that "
                    "noise; `count` does."
                )
        yield batch
