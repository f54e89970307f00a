"""Prediction: turn values into codes, then send many rows through one tree at a time.

Following one row down a tree mispredicts a branch at almost every level. Here no branch depends on
the data. The busy splits near the root are *swept*: each is tested for a whole vector of rows, and
moves only the rows that stand on it. Rows that are not yet at a leaf then *walk*, a level at a time
and all together, so that their memory reads overlap.
"""

from typing import Any

import numpy as np
from numpy import uint16, uint64

from hedgerow.core.arrays import Floats, Ints
from hedgerow.trees.kernels.jit import inner, int64, kernel
from hedgerow.trees.kernels.lanes import aligned_zeros, loader, store, where
from hedgerow.trees.layout import SMALL_TREE, Coder, Routes

ROWS = 128
"""Rows in one sweep. Tables of codes are padded to a multiple of it."""
_FEW_ROWS = 8
"""Fewer rows than this are quicker to walk from the root."""

_load = loader(ROWS)


def encode(coder: Coder, values: Floats) -> Ints:
    """(columns, padded rows) codes for the (used features, rows) `values`."""
    padded = -(-values.shape[1] // ROWS) * ROWS
    codes = aligned_zeros((max(1, len(coder.source)), padded), uint16)
    _encode(coder, values, codes)
    return codes


def margins(routes: Routes, codes: Ints, out: Floats) -> None:
    """Write the margin of each coded row to `out`."""
    padded = codes.shape[1]
    _margins(routes, codes, np.empty(padded, uint16), np.empty((2, padded), np.uint32), out)


@inner
def unpack(step: Any) -> tuple[Any, Any, Any]:
    """A node's left child, column and cut."""
    return step >> uint64(40), (step >> uint64(16)) & uint64(0xFFFFFF), uint16(step)


@inner
def _count_below(edges: Floats, values: Floats, counts: Ints) -> None:
    """A binary search for every value in step, one bit of the count at a time.

    Counts may overshoot the number of edges. Adding a shifted bit keeps LLVM from making a branch.
    """
    size = uint64(len(edges))
    for shift in range(15, -1, -1):
        step = uint64(1 << shift)
        for row in range(len(values) if step <= size else 0):
            probe = edges[min(counts[row] + step, size) - uint64(1)]
            counts[row] += uint16(probe < values[row]) << shift


@kernel
def _encode(coder: Coder, values: Floats, codes: Ints) -> None:
    for column in range(len(coder.source)):
        source, code = values[coder.source[column]], codes[column]
        edges = coder.pool[coder.start[column] : coder.stop[column]]
        _count_below(edges, source, code)
        keep, missing = coder.keep[column], coder.missing[column]
        for row in range(len(source)):
            code[row] = missing if np.isnan(source[row]) else min(code[row], len(edges)) & keep


@inner
def _sweep(steps: Ints, swept: Ints, codes: Ints, at: Ints) -> None:
    """Parents come before children, so a row passes through each swept split on its path."""
    for first in range(0, len(at), ROWS):
        nodes = _load(at, first) & 0
        for node in swept:
            left, column, cut = unpack(steps[node])
            child = where(_load(codes[column], first) > cut, left + uint64(1), uint16(left))
            nodes = where(nodes == node, child, nodes)
        store(at, first, nodes)


@inner
def _walk(steps: Ints, codes: Ints, rows: Ints, nodes: Ints, count: int) -> None:
    """Move `nodes[:count]` on to leaves. `rows` lists those still moving, and shrinks each pass."""
    for row in range(count):
        rows[row] = row
    while count > 0:
        moving = uint64(0)
        for index in range(count):
            row = rows[index]
            node = nodes[row]
            left, column, cut = unpack(steps[node])
            nodes[row] = left + uint64(codes[column, row] > cut)
            rows[moving] = row
            moving += uint64(left != node)
        count = int64(moving)


@kernel
def _margins(routes: Routes, codes: Ints, at: Ints, walkers: Ints, out: Floats) -> None:
    count, rows, nodes = len(out), walkers[0], walkers[1]
    for row in range(count):
        out[row] = routes.base
    for tree in range(len(routes.tree_start) - 1):
        root, end = routes.tree_start[tree], routes.tree_start[tree + 1]
        steps, value = routes.steps[root:end], routes.value[root:end]
        first = routes.swept_start[tree]
        last = routes.swept_start[tree + 1] if count >= _FEW_ROWS else first
        _sweep(steps, routes.swept[first:last], codes, at)
        for row in range(count):
            nodes[row] = at[row]
        if count < _FEW_ROWS or end - root > SMALL_TREE:
            _walk(steps, codes, rows, nodes, count)
        for row in range(count):
            out[row] += value[nodes[row]]
