"""One box of the search: the leaves that it still reaches, what they claim, and where to split it.

The *floor* is the sum of each tree's lowest leaf. It assumes that all those leaves can be reached
at once, and claims say what it costs when they cannot. Take a tree's leaves by rising value: a
point outside the hull of the first k pays the step up to the next value.
"""

import numpy as np
from numpy import uint64

from hedgerow.core.arrays import Floats, Ints
from hedgerow.trees.kernels.jit import inner, int64, shared
from hedgerow.trees.kernels.lanes import store, where
from hedgerow.trees.kernels.prices import Prices, book, entries
from hedgerow.trees.kernels.reach import (
    SIDES,
    Leaves,
    copy_box,
    covers,
    leaf_at,
    next_tree,
    sides_at,
)


@inner
def _set_touch(leaves: Leaves, box: Ints) -> None:
    for side in range(len(box)):
        leaves.touch[side] = -box[side ^ 1]


@shared
def restrict(leaves: Leaves, box: Ints, start: int, end: int) -> tuple[int, float, float]:
    """Write after `lists[start:end]` the part of it that meets `box`, less the constant trees.

    Returns where the new list ends, the sum of the trees left out, and the others' lowest sum.
    """
    lists, write, settled, lowest = leaves.lists, end, 0.0, 0.0
    _set_touch(leaves, box)
    while start < end:
        tree, listed, start = next_tree(lists, start)
        kept, size = lists[write + 2 :], uint64(0)
        for index in range(len(listed)):
            leaf = kept[size] = listed[index]
            size += uint64(covers(leaves.box[leaf], leaves.touch))
        least = leaves.least[tree] = leaves.value[kept[0]] if size else leaves.ceiling[tree]
        if size == 0 or covers(leaves.box[kept[0]], box):
            settled += least
        else:
            lowest += least
            lists[write], lists[write + 1] = tree, size
            write += 2 + int64(size)
    return write, settled, lowest


@shared
def list_claims(leaves: Leaves, prices: Prices, box: Ints, start: int, end: int) -> int:
    """Fill in the listed trees' claims, and count them."""
    claims = int64(0)
    while start < end:
        tree, listed, start = next_tree(leaves.lists, start)
        copy_box(leaves.box[listed[0]], prices.claim_box[claims])
        for index in range(len(listed)):
            leaf, hull = listed[index], prices.claim_box[claims]
            for side in range(0, len(box), SIDES):
                own, joined = sides_at(leaves.box[leaf], side), sides_at(hull, side)
                store(hull, side, where(own > joined, own, joined))
            last = index + 1 == len(listed)
            following = leaves.ceiling[tree] if last else leaves.value[listed[index + 1]]
            if following > leaves.value[leaf]:
                if covers(hull, box):
                    break
                prices.claim[claims] = following - leaves.value[leaf]
                claims += 1
                copy_box(hull, prices.claim_box[claims])
    return claims


@shared
def is_within(leaves: Leaves, point: Ints, start: int, end: int, room: float) -> bool:
    """Whether the margin at `point` is less than `room` above the floor."""
    while start < end and room > 0:
        tree, listed, start = next_tree(leaves.lists, start)
        leaf = leaf_at(leaves, listed, point)
        room -= (leaves.ceiling[tree] if leaf < 0 else leaves.value[leaf]) - leaves.least[tree]
    return room > 0


@inner
def _best_cut(ups: Floats, downs: Floats) -> tuple[float, int, bool]:
    """The best score, the last cell below that cut, and whether the part below keeps more."""
    below = above = 0.0
    for amount in downs:
        above += amount
    best, best_cell, low_first = 0.0, -1, True
    for cell in range(len(ups) - 1):
        mirror = uint64(len(ups) - 2 - cell)
        ending, starting = ups[cell], downs[mirror]
        ups[cell] = downs[mirror] = 0.0
        below += ending
        slack = 1e-3 * (below + above)
        score = (below + slack) * (above + slack) if ending + starting > 0 else 0.0
        if score > best:
            best, best_cell, low_first = score, cell, below > above
        above -= starting
    return best, best_cell, low_first


@shared
def choose_split(
    leaves: Leaves, prices: Prices, box: Ints, start: int, end: int
) -> tuple[int, int]:
    """The side to draw in for the more promising half, and its extent; side -1 if there is none.

    A leaf weighs what it saves on its tree's ceiling, divided among the tree's listed leaves. The
    best split takes much weight away from both halves.
    """
    _set_touch(leaves, box)
    while start < end:
        tree, listed, start = next_tree(leaves.lists, start)
        part = 1 / np.float64(len(listed))
        for leaf in listed:
            if covers(leaves.box[leaf], leaves.touch):
                weight = part * (leaves.ceiling[tree] - leaves.value[leaf])
                book(prices.draft, prices.origin, leaves.box[leaf], box, weight)
    best, best_side, extent = 0.0, -1, 0
    for side in range(0, 2 * len(leaves.free), 2):
        ups, downs = entries(prices.draft, prices.origin, box, side)
        score, cell, low_first = _best_cut(ups, downs)
        if score > best:
            best, cell = score, cell - box[side + 1]
            best_side, extent = (side, cell) if low_first else (side + 1, -cell - 1)
    return best_side, extent
