"""From cells back to values: applying the links to a box, and making a witness of a point."""

from typing import NamedTuple

from hedgerow.core.arrays import Floats, Ints
from hedgerow.trees.kernels.jit import inner, shared
from hedgerow.trees.kernels.links import ROUNDING, find_point, narrow
from hedgerow.trees.kernels.reach import Leaves, cell_of, copy_box, leaf_at, next_tree, values_of
from hedgerow.trees.layout import Equations, SplitGraph


class Question(NamedTuple):
    """The row being decided, and working memory for it."""

    cut: float
    row: Floats
    """(3, features) lower bounds, upper bounds and start."""
    offsets: Floats
    root: Ints
    """The row's box of cells."""
    witness: Floats
    """(3, features) lower bounds, upper bounds and point."""
    candidate: Floats
    span: Floats
    region: Ints


@inner
def copy_rows(source: Floats, target: Floats) -> None:
    for part in range(len(target)):
        for feature in range(target.shape[1]):
            target[part, feature] = source[part, feature]


@shared
def follow_links(
    graph: SplitGraph, links: Equations, leaves: Leaves, asked: Question, box: Ints
) -> bool:
    """Shrink `box` to the cells that the links allow. False if there are none."""
    row, span = asked.row, asked.span
    for feature in links.feature:
        span[0, feature], span[1, feature] = row[0, feature], row[1, feature]
    values_of(graph, leaves, box, row, span)
    if not narrow(links, asked.offsets, span, ROUNDING):
        return False
    for feature in links.feature:
        side = 2 * leaves.slot[feature]
        if side >= 0:
            box[side] = cell_of(graph, feature, span[1, feature])
            box[side + 1] = -cell_of(graph, feature, span[0, feature])
    return True


@shared
def _try_point(
    graph: SplitGraph, links: Equations, leaves: Leaves, asked: Question, point: Ints
) -> bool:
    """Make a witness in the leaves that hold `point`, if they evade and the links can be met."""
    margin, start, found = graph.base, 0, asked.candidate
    copy_box(asked.root, asked.region)
    for _ in range(len(leaves.ceiling)):
        tree, listed, start = next_tree(leaves.lists, start)
        leaf = leaf_at(leaves, listed, point)
        margin += leaves.ceiling[tree] if leaf < 0 else leaves.value[leaf]
        if leaf >= 0:
            for side in range(len(point)):
                asked.region[side] = min(asked.region[side], leaves.box[leaf, side])
    if margin >= asked.cut:
        return False
    copy_rows(asked.row, found)
    values_of(graph, leaves, asked.region, asked.row, found)
    if not find_point(links, asked.offsets, asked.row, found, asked.span):
        return False
    copy_rows(found, asked.witness)
    return True


@shared
def find_witness(
    graph: SplitGraph, links: Equations, leaves: Leaves, asked: Question, point: Ints
) -> bool:
    """Make a witness of `point` if it is one, then undo each change that it does not need."""
    if not _try_point(graph, links, leaves, asked, point):
        return False
    for slot in range(len(leaves.free)):
        feature, moved = leaves.free[slot], point[2 * slot]
        home = cell_of(graph, feature, asked.row[2, feature])
        point[2 * slot], point[2 * slot + 1] = home, -home
        if home != moved and not _try_point(graph, links, leaves, asked, point):
            point[2 * slot], point[2 * slot + 1] = moved, -moved
    return True
