"""Columns as 8-bit bins, worked out once and reused for every forest grown on them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from hedgerow.core.arrays import Floats, Ints
from hedgerow.core.coarse import coarse_cuts
from hedgerow.core.errors import InputError
from hedgerow.core.threads import parallel_map
from hedgerow.trees.tables import as_table

EDGES = 255


@dataclass(frozen=True, eq=False)
class Binned:
    """A table's bins. A value's bin is the number of its column's edges that lie below it."""

    codes: Ints
    """(rows, columns) uint8, stored column by column."""
    edges: Floats
    """(columns, 255), rising, and padded with infinity."""

    def apply(self, x: ArrayLike) -> Ints:
        """(rows, columns) the bins of other rows.

        >>> bin_columns([[1], [1], [2], [2], [3], [3]]).apply([[2.1], [9.0]]).tolist()
        [[1], [2]]
        """
        return _bins(self.edges, _without_nan(as_table(x, len(self.edges))))


def bin_columns(x: ArrayLike) -> Binned:
    """Bin a table without NaN. Each bin holds several rows, and its edges are round numbers.

    >>> bin_columns([[1.0, 5.0], [2.0, 5.0]] * 5).apply([[2.0, 5.0]]).tolist()
    [[1, 0]]
    """
    table = _without_nan(as_table(x))
    if table.size == 0:
        raise InputError("There is nothing to bin: the table is empty.")
    edges = np.array(parallel_map(_column_edges, table.T))
    return Binned(_bins(edges, table), edges)


def _without_nan(table: Floats) -> Floats:
    if np.isnan(table).any():
        raise InputError("The table holds NaN; fill in missing values before binning it.")
    return table


def _bins(edges: Floats, table: Floats) -> Ints:
    def column_bins(column: int) -> Ints:
        return np.searchsorted(edges[column], table[:, column]).astype(np.uint8)

    return np.array(parallel_map(column_bins, range(len(edges)))).T


def _column_edges(column: Floats) -> Floats:
    cuts = coarse_cuts(column, EDGES)
    return np.pad(cuts, (0, EDGES - len(cuts)), constant_values=np.inf)
