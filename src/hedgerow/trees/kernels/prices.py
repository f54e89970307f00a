"""What each cell of each free feature costs, on top of the floor.

A *claim* is a box and an amount, which any point outside the box pays. Booking claims on a feature
records each amount at the two ends of its box, so running sums give the cost of each cell, and the
cheapest cell's cost is *owed* everywhere. Only some claims are needed to force that cost: those
that end lowest and those that start highest. Those are spent. The rest move on to the next feature,
so no claim is counted twice, and what the features owe adds up.

A *ledger* has one amount for each side and extent, at `origin[side] + extent`: what is paid for
going beyond that extent. Ledgers are all zero between boxes.
"""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from hedgerow.core.arrays import Floats, Ints
from hedgerow.trees.kernels.jit import inner, shared
from hedgerow.trees.kernels.lanes import bits, trailing_zeros
from hedgerow.trees.kernels.reach import SIDES, sides_at


class Prices(NamedTuple):
    claim: Floats
    claim_box: Ints
    origin: Ints
    cost: Floats
    """The ledger of claims spent on each feature, and then of the unspent ones too."""
    draft: Floats
    """A ledger for passing sums."""
    owed: Floats
    """(slots,)"""


def new_prices(cells: Ints, claims: int, sides: int) -> Prices:
    """For slots with these numbers of cells. Extents run from MISSING up, or from -MISSING down."""
    run = cells + 1
    first = 2 * (np.cumsum(run) - run)
    return Prices(
        claim=np.empty(claims + 1),
        claim_box=np.empty((claims + 1, sides), np.int32),
        origin=np.column_stack([first + 1, first + 2 * run - 2]).ravel(),
        cost=np.zeros(2 * run.sum()),
        draft=np.zeros(2 * run.sum()),
        owed=np.zeros(len(cells)),
    )


@inner
def book(ledger: Floats, origin: Ints, own: Ints, box: Ints, amount: float) -> None:
    """Record `amount` on each side where `own` stops short of `box`. The two must meet."""
    for first in range(0, len(box), SIDES):
        short = bits(sides_at(box, first) > sides_at(own, first))
        while short:
            side = uint64(first) + trailing_zeros(short)
            short &= short - uint64(1)
            ledger[uint64(origin[side] + own[side])] += amount


@inner
def entries(ledger: Floats, origin: Ints, box: Ints, side: int) -> tuple[Floats, Floats]:
    """One feature's entries in `box`: for going up, lowest cell first; for going down, highest."""
    high, under = box[side], box[side + 1]
    ups = ledger[origin[side] - under : origin[side] + high + 1]
    return ups, ledger[origin[side + 1] - high : origin[side + 1] + under + 1]


@inner
def _clear(ledger: Floats, origin: Ints, box: Ints, side: int) -> None:
    ups, downs = entries(ledger, origin, box, side)
    for cell in range(len(ups)):
        ups[cell] = downs[cell] = 0.0


@inner
def _spend(amounts: Floats, owed: float, spent: Floats) -> None:
    """Move the first `owed` of `amounts` to `spent`, and leave the share of each that remains."""
    for index in range(len(amounts) - 1):
        amount = amounts[index]
        taken = spent[index] = min(owed, amount)
        owed -= taken
        amounts[index] = 1.0 if taken == 0 else 1.0 - taken / amount
    amounts[len(amounts) - 1] = 1.0


@inner
def _settle(prices: Prices, claims: int, box: Ints, side: int) -> float:
    """What is owed on one feature. Reduces the claims by what that spends of them."""
    high, under, boxes = box[side], box[side + 1], prices.claim_box
    ups, downs = entries(prices.draft, prices.origin, box, side)
    for index in range(claims):
        ups[uint64(min(boxes[index, side], high) + under)] += prices.claim[index]
        downs[uint64(min(boxes[index, side + 1], under) + high)] += prices.claim[index]
    width, at_lowest, change, saving = len(ups) - 1, 0.0, 0.0, 0.0
    for cell in range(width):
        at_lowest += downs[cell]
        change += ups[cell] - downs[uint64(width - 1 - cell)]
        saving = max(saving, -change)
    owed = max(0.0, at_lowest - saving)
    if owed > 0:
        spent_ups, spent_downs = entries(prices.cost, prices.origin, box, side)
        _spend(ups, owed, spent_ups)
        _spend(downs, owed, spent_downs)
        # A point can miss a claim on only one side of a feature, so both may spend the same part.
        for index in range(claims):
            up = ups[uint64(min(boxes[index, side], high) + under)]
            down = downs[uint64(min(boxes[index, side + 1], under) + high)]
            prices.claim[index] *= min(up, down)
    _clear(prices.draft, prices.origin, box, side)
    return owed


@inner
def _trim(prices: Prices, box: Ints, side: int, room: float, point: Ints) -> bool:
    """Cut off the end cells that cost `room` or more, and point at the cheapest cell."""
    ups, downs = entries(prices.cost, prices.origin, box, side)
    cost, cheapest, best, first, last = 0.0, np.inf, 0, len(ups), -1
    for amount in downs:
        cost += amount
    for cell in range(len(ups)):
        mirror = uint64(len(ups) - 1 - cell)
        cost -= downs[mirror]
        if cost < cheapest:
            cheapest, best = cost, cell
        if cost < room:
            first, last = min(first, cell), cell
        cost += ups[cell]
        ups[cell] = downs[mirror] = 0.0
    low = -box[side + 1]
    point[side], point[side + 1] = low + best, -(low + best)
    box[side], box[side + 1] = low + last, -(low + first)
    return first <= last


@shared
def shrink(prices: Prices, claims: int, box: Ints, room: float, point: Ints) -> bool:
    """Shrink `box` to the cells where the claims may cost less than `room`. False if none do.

    `point` becomes the cheapest cell of each feature.
    """
    slots = len(prices.owed)
    for slot in range(slots):
        prices.owed[slot] = _settle(prices, claims, box, 2 * slot)
        room -= prices.owed[slot]
        if room <= 0:
            for settled in range(slot + 1):
                _clear(prices.cost, prices.origin, box, 2 * settled)
            return False
    for index in range(claims):
        if prices.claim[index] > 0:
            book(prices.cost, prices.origin, prices.claim_box[index], box, prices.claim[index])
    alive = True
    for slot in range(slots):
        alive &= _trim(prices, box, 2 * slot, room + prices.owed[slot], point)
    return alive
