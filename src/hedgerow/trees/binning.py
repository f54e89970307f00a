"""Columns as 8-bit bins, worked out once and reused for every forest grown on them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from hedgerow.core.arrays import Floats, Ints
from hedgerow.core.errors import InputError
from hedgerow.core.threads import parallel_map
from hedgerow.trees.tables import as_table

EDGES = 255
_TAIL_SHARE = 0.15
"""The share of a column's edges placed by magnitude rather than by the number of rows."""


@dataclass(frozen=True, eq=False)
class Binned:
    """A table's bins. A value's bin is the number of its column's edges that lie below it."""

    codes: Ints
    """(rows, columns) uint8."""
    edges: Floats
    """(columns, 255), rising, and padded with infinity."""

    def apply(self, x: ArrayLike) -> Ints:
        """(rows, columns) the bins of other rows.

        >>> bin_columns([[1.0], [2.0], [3.0]]).apply([[2.1], [9.0]]).tolist()
        [[1], [2]]
        """
        return _bins(self.edges, _without_nan(as_table(x, len(self.edges))))


def bin_columns(x: ArrayLike) -> Binned:
    """Bin a table without NaN. A column of at most 256 distinct values loses nothing.

    >>> bin_columns([[1.0, 5.0], [2.0, 5.0]]).apply([[2.0, 5.0]]).tolist()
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

    return np.ascontiguousarray(np.array(parallel_map(column_bins, range(len(edges)))).T)


def _column_edges(column: Floats) -> Floats:
    distinct, counts = np.unique(column, return_counts=True)
    values = distinct.astype(np.float64)
    finite = np.nan_to_num(values)
    gaps = np.arange(len(values) - 1) if len(values) <= EDGES + 1 else _best_gaps(finite, counts)
    middle = finite[gaps] / 2 + finite[gaps + 1] / 2
    between = (values[gaps] <= middle) & (middle < values[gaps + 1])
    edges = np.full(EDGES, np.inf)
    edges[: len(gaps)] = np.where(between, middle, values[gaps])
    return edges


def _best_gaps(values: Floats, counts: Ints) -> Ints:
    """Which gaps between neighbouring distinct values get an edge.

    A gap's claim is mostly the rows on either side of it, which gives quantiles and puts a very
    common value in a bin of its own. The rest is its width on a log scale, which keeps a thin tail
    from collapsing into one bin. Edges are spread evenly over the claims.
    """
    claim = (counts[1:] + counts[:-1]) / (2 * counts.sum())
    magnitude = np.log(np.abs(values) + np.median(np.abs(values)) / 2**20)
    typical = np.median(magnitude)
    width = np.diff(np.sign(values) * np.logaddexp(0, magnitude - typical)).clip(min=0)
    if width.sum() > 0:
        claim = (1 - _TAIL_SHARE) * claim + _TAIL_SHARE * width / width.sum()
    # A gap can use only one edge, so cap the claims at what one edge is worth.
    largest = np.sort(claim)[::-1][:EDGES]
    worth = (claim.sum() - np.cumsum(largest) + largest) / np.arange(EDGES, 0, -1)
    running = np.cumsum(np.minimum(claim, worth.min()))
    return np.unique(np.searchsorted(running, (np.arange(EDGES) + 0.5) * running[-1] / EDGES))
