"""Branch and bound over boxes of cells, depth first, one row at a time.

Rounded addition is monotone, so the trees' lowest values added in tree order never exceed the
margin that `route` computes. That sum decides close calls. Every other sum must clear the cut by
`tolerance`, which exceeds anything that rounding can do.
"""

from typing import NamedTuple

import numpy as np
from numpy import int32

from hedgerow.core.arrays import Floats, Ints
from hedgerow.trees.kernels.bound import choose_split, is_within, list_claims, restrict
from hedgerow.trees.kernels.jit import inner, kernel, pasted
from hedgerow.trees.kernels.prices import Prices, new_prices, shrink
from hedgerow.trees.kernels.reach import Leaves, cell_of, copy_box, covers, new_leaves, reach
from hedgerow.trees.kernels.witness import Question, copy_rows, find_witness, follow_links
from hedgerow.trees.layout import Equations, SplitGraph

UNDECIDED, SAFE, EVADED = 0, 1, 2

_PARENT = np.dtype([("start", np.int64), ("end", np.int64), ("settled", np.float64)])


class _Stack(NamedTuple):
    """The boxes that wait. Each split removes a cell, which bounds their number."""

    boxes: Ints
    parents: np.ndarray
    """For each box: its parent's list, and the sum of the trees that are not in that list."""
    point: Ints
    tolerance: float
    effort: int


class Searcher:
    """One thread's working memory, reused from row to row."""

    def __init__(
        self, graph: SplitGraph, links: Equations, free: Ints, cut: float, effort: int
    ) -> None:
        leaves = new_leaves(graph, free)
        (capacity, sides), features = leaves.box.shape, len(leaves.cell)
        cells = np.diff(graph.edge_start)[free] + 1
        largest = np.maximum.reduceat(np.abs(graph.value), graph.tree_start[:-1]).sum()
        stack = _Stack(
            boxes=np.empty((cells.sum() + 2, sides), int32),
            parents=np.empty(cells.sum() + 2, _PARENT),
            point=np.zeros(sides, int32),
            tolerance=float(abs(graph.base) + largest)
            * (capacity + 16)
            * (len(free) + 1)
            * 2.0**-49,
            effort=effort,
        )
        asked = Question(
            cut=cut,
            row=np.empty((3, features)),
            offsets=np.empty(len(links.start) - 1),
            root=np.zeros(sides, int32),
            witness=np.empty((3, features)),
            candidate=np.empty((3, features)),
            span=np.empty((2, features)),
            region=np.zeros(sides, int32),
        )
        self._state = graph, links, leaves, new_prices(cells, capacity, sides), stack, asked

    def decide(self, rows: Floats, offsets: Floats, verdicts: Ints, witnesses: Floats) -> None:
        """`rows` and `witnesses` are (rows, 3, features): lower bounds, upper bounds, a point."""
        _decide(*self._state, rows, offsets, verdicts, witnesses)


@inner
def _clears(cut: float, floor: float, tolerance: float, base: float, least: Floats) -> bool:
    if abs(floor - cut) <= tolerance:
        floor = base
        for value in least:
            floor += value
    return floor >= cut


@pasted
def _search(
    graph: SplitGraph,
    links: Equations,
    leaves: Leaves,
    prices: Prices,
    stack: _Stack,
    asked: Question,
) -> int:
    length = reach(graph, leaves, asked.root)
    if length < 0:
        return UNDECIDED
    copy_box(asked.root, stack.boxes[0])
    stack.parents[0].start, stack.parents[0].end, stack.parents[0].settled = 0, length, graph.base
    waiting, verdict, spent = 1, SAFE, 0
    while waiting > 0:
        waiting -= 1
        box, spare, parent = stack.boxes[waiting], stack.boxes[waiting + 1], stack.parents[waiting]
        if spent > stack.effort or 2 * parent.end - parent.start + 2 > len(leaves.lists):
            return UNDECIDED
        spent += parent.end - parent.start + len(box)
        if not follow_links(graph, links, leaves, asked, box):
            continue

        start = parent.end
        end, settled, lowest = restrict(leaves, box, parent.start, start)
        parent.start, parent.end, parent.settled = start, end, parent.settled + settled
        floor = parent.settled + lowest
        if _clears(asked.cut, floor, stack.tolerance, graph.base, leaves.least):
            continue
        room, claims = (
            asked.cut + stack.tolerance - floor,
            list_claims(leaves, prices, box, start, end),
        )
        spent += claims * len(leaves.free)
        copy_box(box, spare)
        if not shrink(prices, claims, box, room, stack.point):
            continue
        promising = is_within(leaves, stack.point, start, end, room)
        if promising and find_witness(graph, links, leaves, asked, stack.point):
            return EVADED

        side, extent = choose_split(leaves, prices, box, start, end)
        if side >= 0:
            copy_box(box, spare)
            spare[side], box[side ^ 1] = extent, -extent - 1
            stack.parents[waiting + 1] = parent
            waiting += 2
        elif not covers(box, spare):
            waiting += 1
        else:
            # The whole box evades, and the links neither rule it out nor give a point in it.
            verdict = UNDECIDED
    return verdict


@kernel
def _decide(
    graph: SplitGraph,
    links: Equations,
    leaves: Leaves,
    prices: Prices,
    stack: _Stack,
    asked: Question,
    rows: Floats,
    offsets: Floats,
    verdicts: Ints,
    witnesses: Floats,
) -> None:
    for index in range(len(rows)):
        copy_rows(rows[index], asked.row)
        for link in range(len(asked.offsets)):
            asked.offsets[link] = offsets[index, link]
        for feature in range(len(leaves.cell)):
            leaves.cell[feature] = cell_of(graph, feature, asked.row[0, feature])
        for slot in range(len(leaves.free)):
            feature = leaves.free[slot]
            asked.root[2 * slot] = cell_of(graph, feature, asked.row[1, feature])
            asked.root[2 * slot + 1] = -leaves.cell[feature]
        verdicts[index] = _search(graph, links, leaves, prices, stack, asked)
        if verdicts[index] == EVADED:
            copy_rows(asked.witness, witnesses[index])
