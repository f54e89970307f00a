"""One row's problem: the leaves that its box can reach, each with its own box of cells.

Only the free features matter, and each has a *slot*. A box is a vector of *sides*: side 2 * slot
is the highest cell and side 2 * slot + 1 is minus the lowest. On every side larger means wider,
so boxes meet by a minimum, join by a maximum, and are compared in one vector operation.

Leaves are listed tree by tree, as: the tree, the number of leaves, then the leaves by rising
value. A tree's highest value is its `ceiling`. Leaves of that value are not listed: they are
whatever the listed ones leave uncovered.
"""

from typing import Any, NamedTuple

import numpy as np

from hedgerow.core.arrays import Floats, Ints
from hedgerow.trees.kernels.jit import inner, int64, shared
from hedgerow.trees.kernels.lanes import bits, loader, store
from hedgerow.trees.layout import SplitGraph

SIDES = 16
"""Sides in one vector. Boxes are padded with zeros to a multiple of it."""
MISSING = -1
_SPARE_LEAVES, _SPARE_LISTS = 1 << 20, 1 << 22

sides_at = loader(SIDES)


class Leaves(NamedTuple):
    free: Ints
    """(slots,) each slot's feature."""
    slot: Ints
    """(features,) each feature's slot, or -1."""
    cell: Ints
    """(features,) the cell of each feature's lower bound, or MISSING."""
    value: Floats
    box: Ints
    """(leaves, sides)"""
    ceiling: Floats
    """(trees,)"""
    least: Floats
    """(trees,) each tree's lowest value in the box being searched."""
    touch: Ints
    """The sides that a leaf must reach to meet that box."""
    lists: Ints
    """The root's list of leaves, and after it those of the boxes being searched."""
    stack_node: Ints
    stack_box: Ints


def new_leaves(graph: SplitGraph, free: Ints) -> Leaves:
    trees, features = len(graph.tree_start) - 1, len(graph.edge_start) - 1
    sides = max(1, -(-2 * len(free) // SIDES)) * SIDES
    slot = np.full(features, -1, np.int32)
    slot[free] = np.arange(len(free))
    splits = (len(graph.value) - trees) // 2
    # A split with several thresholds can show a leaf more than once.
    capacity = splits + trees + (_SPARE_LEAVES if len(graph.ranks) > splits else 0)
    pieces = np.diff(graph.rank_start[graph.tree_start]).max() + 2
    return Leaves(
        free=free,
        slot=slot,
        cell=np.empty(features, np.int32),
        value=np.empty(capacity),
        box=np.empty((capacity, sides), np.int32),
        ceiling=np.empty(trees),
        least=np.empty(trees),
        touch=np.empty(sides, np.int32),
        lists=np.empty(2 * (capacity + 2 * trees) + _SPARE_LISTS, np.uint32),
        stack_node=np.empty(pieces, np.int64),
        stack_box=np.empty((pieces, sides), np.int32),
    )


@inner
def next_tree(lists: Ints, start: int) -> tuple[Any, Ints, int]:
    """The tree listed at `start`, its leaves, and where the next tree is listed."""
    end = start + 2 + lists[start + 1]
    return lists[start], lists[start + 2 : end], end


@inner
def copy_box(source: Ints, target: Ints) -> None:
    for side in range(0, len(source), SIDES):
        store(target, side, sides_at(source, side))


@inner
def covers(outer: Ints, box: Ints) -> bool:
    beyond = np.uint64(0)
    for side in range(0, len(box), SIDES):
        beyond |= bits(sides_at(box, side) > sides_at(outer, side))
    return beyond == 0


@inner
def leaf_at(leaves: Leaves, listed: Ints, point: Ints) -> int:
    """The listed leaf that holds `point`, or -1."""
    for leaf in listed:
        if covers(leaves.box[leaf], point):
            return int64(leaf)
    return -1


@inner
def cell_of(graph: SplitGraph, feature: int, value: float) -> int:
    first = low = graph.edge_start[feature]
    high = graph.edge_start[feature + 1]
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if graph.edges[middle] < value else (low, middle)
    return MISSING if np.isnan(value) else low - first


@inner
def values_of(graph: SplitGraph, leaves: Leaves, box: Ints, bounds: Floats, span: Floats) -> None:
    """Write to `span` the closed bounds of the free features' values in `box` and in `bounds`."""
    for slot in range(len(leaves.free)):
        feature = leaves.free[slot]
        edges = graph.edges[graph.edge_start[feature] : graph.edge_start[feature + 1]]
        low, high = -box[2 * slot + 1], box[2 * slot]
        span[0, feature], span[1, feature] = bounds[0, feature], bounds[1, feature]
        if low > 0 and edges[low - 1] >= span[0, feature]:
            span[0, feature] = np.nextafter(edges[low - 1], np.inf)
        if 0 <= high < len(edges) and edges[high] < span[1, feature]:
            span[1, feature] = edges[high]


@inner
def _only_child(graph: SplitGraph, leaves: Leaves, node: int, box: Ints) -> int:
    """The child that all of `box` goes to, or -1 if a threshold runs through it."""
    feature = graph.feature[node]
    slot = leaves.slot[feature]
    low = high = leaves.cell[feature]
    if low == MISSING:
        return graph.left[node] + (not graph.missing_left[node])
    if slot >= 0:
        low, high = -box[2 * slot + 1], box[2 * slot]
    under_low = under_high = 0
    for index in range(graph.rank_start[node], graph.rank_start[node + 1]):
        under_low += graph.ranks[index] < low
        under_high += graph.ranks[index] < high
    return graph.left[node] + (under_low & 1) if under_low == under_high else -1


@inner
def _push_pieces(graph: SplitGraph, leaves: Leaves, node: int, top: int) -> int:
    """Replace the box on top of the stack by its pieces between the node's thresholds."""
    side = 2 * leaves.slot[graph.feature[node]]
    first, child = graph.rank_start[node], 0
    for index in range(first, graph.rank_start[node + 1]):
        rank, box = graph.ranks[index], leaves.stack_box[top]
        if -box[side + 1] <= rank < box[side]:
            copy_box(box, leaves.stack_box[top + 1])
            box[side], leaves.stack_box[top + 1, side + 1] = rank, -(rank + 1)
            child = (index - first) & 1
            leaves.stack_node[top] = graph.left[node] + child
            top += 1
    leaves.stack_node[top] = graph.left[node] + 1 - child
    return top


@inner
def _reach_tree(graph: SplitGraph, leaves: Leaves, root: int, box: Ints, count: int) -> int:
    """Append the tree's reachable leaves. The new count, or -1 if they do not fit."""
    top = int64(0)
    leaves.stack_node[0] = root
    copy_box(box, leaves.stack_box[0])
    while top >= 0:
        node = leaves.stack_node[top]
        while graph.feature[node] >= 0:
            child = _only_child(graph, leaves, node, leaves.stack_box[top])
            if child < 0:
                top = _push_pieces(graph, leaves, node, top)
                child = leaves.stack_node[top]
            node = child
        if count == len(leaves.value):
            return -1
        leaves.value[count] = graph.value[node]
        copy_box(leaves.stack_box[top], leaves.box[count])
        count, top = count + 1, top - 1
    return count


@inner
def _sort_by_value(listed: Any, value: Floats) -> None:
    """Shell sort: most lists are short or already in order, but a few are long."""
    gap = len(listed)
    while gap > 1:
        gap = (gap + 2) // 3
        for index in range(gap, len(listed)):
            leaf, place = listed[index], index
            while place >= gap and value[listed[place - gap]] > value[leaf]:
                listed[place] = listed[place - gap]
                place -= gap
            listed[place] = leaf


@shared
def reach(graph: SplitGraph, leaves: Leaves, box: Ints) -> int:
    """List the leaves that `box` reaches: the list's length, or -1 if they do not fit."""
    count, length = int64(0), int64(0)
    for tree in range(len(leaves.ceiling)):
        first = count
        count = _reach_tree(graph, leaves, graph.tree_start[tree], box, count)
        if count < 0:
            return -1
        ceiling = leaves.value[first]
        for leaf in range(first, count):
            ceiling = max(ceiling, leaves.value[leaf])
        listed, size = leaves.lists[length + 2 :], 0
        for leaf in range(first, count):
            listed[size] = leaf
            size += leaves.value[leaf] < ceiling
        _sort_by_value(listed[:size], leaves.value)
        leaves.ceiling[tree], leaves.lists[length], leaves.lists[length + 1] = ceiling, tree, size
        length += 2 + size
    return length
