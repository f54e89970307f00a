"""Remembering what a detector answered, as searches ask the same thing again.

Among whole numbers and narrow budgets there are few distinct proposals. A repeat still counts as a
query; it only saves the work of building and scoring the flow.
"""

from collections.abc import Callable

import numpy as np

from hedgerow.core.arrays import Bools, Floats, Ints

_PLACES_FOR_EACH_FLOW = 251
_ODD, _HALF = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)


def _keys(rows: Ints, values: Floats) -> np.ndarray:
    words = np.column_stack([rows, values]).view(np.uint64)
    words += _ODD * np.arange(1, words.shape[1] + 1, dtype=np.uint64)
    for _ in range(2):  # round numbers differ only in their high bits, so spread those
        words ^= words >> _HALF
        words *= _ODD
    return np.asarray((words ^ words >> _HALF).sum(axis=1))


class Answers:
    """Each key has one place, where a new answer replaces the last."""

    def __init__(self, flows: int, judge: Callable[[Ints, Floats], tuple[Floats, Bools]]) -> None:
        self._judge = judge
        fields = [("key", np.uint64), ("score", float), ("alert", bool)]
        self._table = np.zeros(_PLACES_FOR_EACH_FLOW * flows, np.dtype(fields, align=True))

    def __call__(self, rows: Ints, values: Floats) -> tuple[Floats, Bools]:
        """The score and the alert of each of the cohort's `rows` with these values."""
        keys = _keys(rows, values)
        found = self._table.take(places := (keys % np.uint64(len(self._table))).astype(int))
        if len(new := np.flatnonzero(found["key"] != keys)):
            found["key"] = keys
            found["score"][new], found["alert"][new] = self._judge(rows[new], values[new])
            self._table[places[new]] = found[new]
        return found["score"], found["alert"]
