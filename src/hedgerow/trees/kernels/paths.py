"""The trees rewritten for TreeSHAP: a flat list of edges in depth-first order.

A tree is a sum of terms `gain * [the row reaches this node]`, and SHAP values are linear in the
terms. Giving each split the value of one of its leaves, as a gain over the split above, leaves
that leaf with no gain of its own. It can then be dropped, and with it a third of the work.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from hedgerow.core.arrays import Floats, Ints
from hedgerow.trees.kernels.jit import inner, kernel
from hedgerow.trees.layout import SplitGraph

POINTS = 8
"""Quadrature points in one vector. Rules are padded to a multiple of it."""

_EDGE = np.dtype(
    [("gain", np.float64), ("share", np.float64)]
    + [(name, np.int32) for name in ("parent", "level", "earlier")]
    + [(name, np.bool_) for name in ("is_left", "is_last", "ends")],
    align=True,
)


class Paths(NamedTuple):
    depth: int
    edge_start: Ints
    """(trees + 1,) each tree's slice of `edges`."""
    edges: np.ndarray
    """`earlier` is the last level above that splits on the same feature, or 0. `is_last` marks
    the last edge from its parent, and `ends` an edge with none below it."""
    sizes: Ints
    """(trees,) the points in each tree's quadrature rule."""
    points: Floats
    weights: Floats


@cache
def _gauss_legendre(size: int) -> tuple[Floats, Floats]:
    points, weights = np.polynomial.legendre.leggauss(size)
    return (points + 1) / 2, weights / 2


def list_paths(graph: SplitGraph, shares: Floats) -> Paths:
    """The edges, and for each tree the smallest quadrature rule that is exact."""
    trees, levels = len(graph.tree_start) - 1, np.diff(graph.tree_start).max() + 1
    edges, edge_start = np.zeros(len(shares), _EDGE), np.zeros(trees + 1, np.int64)
    degrees, stack = np.zeros(trees, np.int64), np.zeros((4, levels), np.int64)
    _list_edges(graph, shares, stack, np.zeros(levels), edges, edge_start, degrees)
    sizes = np.maximum(1, (degrees + 1) // 2)
    shape = (trees, -(-sizes.max() // POINTS) * POINTS)
    points, weights = np.full(shape, 0.5), np.zeros(shape)
    for tree, size in enumerate(sizes.tolist()):
        points[tree, :size], weights[tree, :size] = _gauss_legendre(size)
    depth = int(edges["level"].max())
    return Paths(depth, edge_start, edges[: edge_start[-1]].copy(), sizes, points, weights)


@inner
def _value_at(graph: SplitGraph, node: int, above: float) -> float:
    """A leaf's value; for a split, that of a leaf just below it, or else the value `above`."""
    left = graph.left[node]
    if graph.feature[left] < 0:
        return graph.value[left]
    return graph.value[left + 1] if graph.feature[left + 1] < 0 else above


@inner
def _is_kept(graph: SplitGraph, node: int, above: float) -> bool:
    return graph.feature[node] >= 0 or graph.value[node] != above


@kernel
def _list_edges(
    graph: SplitGraph,
    shares: Floats,
    stack: Ints,
    values: Floats,
    edges: np.ndarray,
    edge_start: Ints,
    degrees: Ints,
) -> None:
    """`path`, `distinct` and `values` have an entry for each level down to the current node."""
    waiting, levels, path, distinct, count = stack[0], stack[1], stack[2], stack[3], 0
    for tree in range(len(degrees)):
        top, waiting[0], levels[0] = 1, graph.tree_start[tree], 0
        while top > 0:
            top -= 1
            node, level = waiting[top], levels[top]
            above = values[level - 1] if level else 0.0
            value = values[level] = _value_at(graph, node, above)
            path[level], below = node, top
            if graph.feature[node] >= 0:
                for child in range(graph.left[node] + 1, graph.left[node] - 1, -1):
                    waiting[top], levels[top] = child, level + 1
                    top += _is_kept(graph, child, value)
            if level == 0:
                continue
            parent, earlier = path[level - 1], level - 1
            while earlier > 0 and graph.feature[path[earlier - 1]] != graph.feature[parent]:
                earlier -= 1
            distinct[level] = distinct[level - 1] + (earlier == 0)
            degrees[tree] = max(degrees[tree], distinct[level])
            edge = edges[count]
            edge.gain, edge.share, edge.ends = value - above, shares[node], top == below
            edge.parent, edge.level, edge.earlier = parent, level, earlier
            edge.is_left = node == graph.left[parent]
            edge.is_last = not (edge.is_left and _is_kept(graph, node + 1, above))
            count += 1
        edge_start[tree + 1] = count
