"""Exact path-dependent TreeSHAP by quadrature.

On the path to a node of gain v, let z_j be the share of the training weight that passes the
splits on feature j, and o_j be 1 if the row passes them all and 0 if not. With
f_j(t) = z_j (1 - t) + o_j t, the node adds to feature i

    v * integral over [0, 1] of (o_i - z_i) / f_i(t) * product over j of f_j(t).

The integrand is a polynomial of degree below the number of distinct features on the path, so
Gauss-Legendre quadrature with half as many points is exact. Every factor is positive, so it is also
stable at any depth. One depth-first pass carries the products down and their sums up. Each edge
adds the change that it makes to (o - z) / f, so a feature's edges telescope to the last one.
Across an edge a row is in one of three states (o stays 1, falls to 0, or was 0), so the
divisions are done once for all the rows in the vector lanes.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint16

from hedgerow.core.arrays import Floats, Ints
from hedgerow.trees.kernels.jit import inner, kernel
from hedgerow.trees.kernels.lanes import aligned_zeros, loader, store, where
from hedgerow.trees.kernels.paths import POINTS, Paths
from hedgerow.trees.kernels.route import unpack
from hedgerow.trees.layout import Routes, SplitGraph

ROWS = 64
"""Rows that go through a tree together."""
_LANES = 32
"""Rows in registers at once."""

_rows, _lanes, _points = loader(ROWS), loader(_LANES), loader(POINTS)


class _Levels(NamedTuple):
    """One entry for each level from the root to the current node, about the edge into it."""

    edge: Ints
    share: Floats
    """z, for the edge's feature."""
    passes: Ints
    """(levels, rows) o, for the edge's feature."""
    factor: Floats
    """(levels, points) f where o is 1."""
    slope: Floats
    """(levels, points) weight * (o - z) / f where o is 1."""
    product: Floats
    """(levels, points * rows) the product of every f. Once the node is finished: its total, the
    sum of gain * product over the node and all below it."""
    partial: Floats
    """(levels, points * rows) the total so far, between a node's two edges."""
    ratios: Floats
    """(2, points) what the newest edge multiplies f by, where o stays 1 and where it falls."""
    failing: Floats
    """(points,) weight * (o - z) / f where o is 0, which does not depend on z."""


def explain(graph: SplitGraph, routes: Routes, paths: Paths, codes: Ints, rows: int) -> Floats:
    """(rows, features) SHAP values of the coded rows."""
    depth, points = paths.depth + 1, paths.points.shape[1]
    levels = _Levels(
        edge=np.zeros(depth, np.int64),
        share=np.ones(depth),
        passes=np.ones((depth, ROWS), uint16),
        factor=np.ones((depth, points)),
        slope=np.zeros((depth, points)),
        product=aligned_zeros((depth, points * ROWS), np.float64),
        partial=aligned_zeros((depth, points * ROWS), np.float64),
        ratios=np.zeros((2, points)),
        failing=np.zeros(points),
    )
    values = aligned_zeros((len(graph.edge_start) - 1, -(-rows // ROWS) * ROWS), np.float64)
    _explain(graph.feature, routes.steps, paths, codes, levels, values)
    return values[:, :rows].T


@inner
def _cross(levels: _Levels, edge: Any, scale: float, points: Floats, weights: Floats) -> None:
    """Work out what the edge does to f, for every row alike."""
    z = levels.share[edge.level] = levels.share[edge.earlier] * edge.share
    for q in range(0, len(points), POINTS):
        t = _points(points, q)
        absent = (1.0 - t) * z
        factor, inverse = absent + t, scale / _points(levels.factor[edge.earlier], q)
        store(levels.factor[edge.level], q, factor)
        store(levels.slope[edge.level], q, _points(weights, q) * (1.0 - z) / factor)
        store(levels.ratios[0], q, factor * inverse)
        store(levels.ratios[1], q, absent * inverse)


@inner
def _states(levels: _Levels, edge: Any, row: int) -> tuple[Any, Any]:
    """Which rows have o = 1 before the edge, and after it."""
    before, after = levels.passes[edge.earlier], levels.passes[edge.level]
    return _lanes(before, row) > 0, _lanes(after, row) > 0


@inner
def _descend(levels: _Levels, edge: Any, points: Floats, weights: Floats) -> None:
    """Carry the product across the edge. A last node is finished at once, by scaling it."""
    scale = edge.gain if edge.ends else 1.0
    _cross(levels, edge, scale, points, weights)
    above, below = levels.product[edge.level - 1], levels.product[edge.level]
    stays, falls, fell = levels.ratios[0], levels.ratios[1], scale * edge.share
    for row in range(0, ROWS, _LANES):
        passed, passes = _states(levels, edge, row)
        for q in range(len(points)):
            ratio = where(passes, stays[q], where(passed, falls[q], fell))
            store(below, q * ROWS + row, _lanes(above, q * ROWS + row) * ratio)


@inner
def _ascend(
    levels: _Levels, edge: Any, source: Floats, scale: float, size: int, out: Floats
) -> None:
    """Credit a finished edge to `out`, and pass up its total plus `scale * source`."""
    totals, failing = levels.product[edge.level], levels.failing
    target = levels.product[edge.level - 1] if edge.is_last else levels.partial[edge.level - 1]
    before, after = levels.slope[edge.earlier], levels.slope[edge.level]
    for row in range(0, ROWS, _LANES):
        old = stayed = fell = _lanes(out, row)
        for q in range(size):
            total = _lanes(totals, q * ROWS + row)
            stayed = stayed + total * (after[q] - before[q])
            fell = fell + total * (failing[q] - before[q])
            store(target, q * ROWS + row, total + _lanes(source, q * ROWS + row) * scale)
        passed, passes = _states(levels, edge, row)
        store(out, row, where(passes, stayed, where(passed, fell, old)))


@inner
def _finish(
    features: Ints, edges: Any, levels: _Levels, index: int, size: int, values: Floats, first: int
) -> None:
    """Climb from an edge that ends, until a node has another edge to take."""
    while True:
        edge = edges[index]
        level = edge.level - 1
        into_parent = levels.edge[level]
        if index == into_parent + 1:
            source, scale = levels.product[level], edges[into_parent].gain if level else 0.0
        else:
            source, scale = levels.partial[level], 1.0
        _ascend(levels, edge, source, scale, size, values[features[edge.parent]][first:])
        if not edge.is_last or level == 0:
            return
        index = into_parent


@kernel
def _explain(
    features: Ints, steps: Ints, paths: Paths, codes: Ints, levels: _Levels, values: Floats
) -> None:
    for tree in range(len(paths.sizes)):
        edges = paths.edges[paths.edge_start[tree] : paths.edge_start[tree + 1]]
        points, weights = paths.points[tree][: paths.sizes[tree]], paths.weights[tree]
        for q in range(len(points)):
            levels.failing[q] = weights[q] / (points[q] - 1)
        for first in range(0, values.shape[1], ROWS):
            levels.edge[0] = -1
            for place in range(len(points) * ROWS):
                levels.product[0, place] = 1.0
            for index in range(len(edges)):
                edge = edges[index]
                _, column, cut = unpack(steps[edge.parent])
                goes = where(
                    _rows(codes[column], first) > cut, not edge.is_left, uint16(edge.is_left)
                )
                store(levels.passes[edge.level], 0, _rows(levels.passes[edge.earlier], 0) & goes)
                levels.edge[edge.level] = index
                _descend(levels, edge, points, weights)
                if edge.ends:
                    _finish(features, edges, levels, index, len(points), values, first)
