"""The best Gini split of one node, on eight columns at a time.

A *sample* is one word: row << 32 | weight << 1 | label. A *tally* is one word too: the weight of
class 1 << 32 | the weight of both classes, so adding a sample to a histogram is one addition.
The eight histograms are interleaved, so one vector holds the same bin of each, and one pass with
no branches scores every split. Histograms are all zero between uses: that pass clears them.
`codes` is (columns, rows), so a node reads only the columns that it draws.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy import float32, int32, uint32, uint64

from hedgerow.core.arrays import Floats, Ints
from hedgerow.trees.kernels.jit import inner, int64
from hedgerow.trees.kernels.lanes import (
    aligned_zeros,
    bits,
    convert,
    loader,
    store,
    trailing_zeros,
    where,
)

BINS = 256
SLOTS = 8

_FEW_SAMPLES = 64
"""Below this, it pays to find the bins that are occupied."""

_slots, _marks = loader(SLOTS), loader(64)


class Splitter(NamedTuple):
    """Working memory. A *slot* is a place among the columns that are tried together."""

    drawn: Ints
    """(slots,) each slot's column."""
    histograms: Ints
    """(bins * slots,) tallies."""
    marks: Ints
    """(bins,) 1 for a bin that is to be listed."""
    listed: Ints
    """The bins that may be occupied in some slot, rising."""
    left: Ints
    """(listed * slots,) the tally of each listed bin and all the bins below it."""
    gain: Floats
    """(slots,) each slot's best gain, or -1 if its column is constant."""
    last_left: Ints
    """(slots,) the place in `listed` of that split's last bin on the left."""
    flat_until: Ints
    """(columns,) the column is constant in any node that ends at or before this sample."""


class Split(NamedTuple):
    gain: Any
    """Negative if there is no split."""
    column: int
    cut: int
    """The last bin that goes left."""
    left: Any
    """The tally of the left side."""


def new_splitter(columns: int) -> Splitter:
    return Splitter(
        drawn=np.zeros(SLOTS, uint32),
        histograms=aligned_zeros((BINS * SLOTS,), uint64),
        marks=aligned_zeros((BINS,), np.uint8),
        listed=np.zeros(BINS, np.uint8),
        left=aligned_zeros((BINS * SLOTS,), uint64),
        gain=np.zeros(SLOTS, float32),
        last_left=np.zeros(SLOTS, int32),
        flat_until=np.zeros(columns, np.int64),
    )


@inner
def no_split() -> Split:
    return Split(float32(-1), int64(0), int64(0), uint64(0))


@inner
def row_of(sample: Any) -> Any:
    return sample >> uint64(32)


@inner
def tally_of(sample: Any) -> Any:
    weight = uint64(uint32(sample)) >> uint64(1)
    return weight | (weight << uint64(32)) * (sample & uint64(1))


@inner
def weights_of(tally: Any) -> tuple[Any, Any]:
    """The weight of class 1, and of both classes."""
    return int32(tally >> uint64(32)), int32(tally)


def _counter(slots: int) -> Callable[[Ints, Ints, Splitter], None]:
    """A loop for exactly this many slots, so that it is unrolled and its columns are registers."""

    @inner
    def count(codes: Ints, samples: Ints, work: Splitter) -> None:
        bins, drawn = work.histograms, work.drawn
        a, b, c, d = codes[drawn[0]], codes[drawn[1]], codes[drawn[2]], codes[drawn[3]]
        e, f, g, h = codes[drawn[4]], codes[drawn[5]], codes[drawn[6]], codes[drawn[7]]
        for index in range(len(samples)):
            row, tally = row_of(samples[index]), tally_of(samples[index])
            found = a[row], b[row], c[row], d[row], e[row], f[row], g[row], h[row]
            for slot in range(slots):
                bins[found[slot] * SLOTS + slot] += tally

    return count


_count_3, _count_6, _count_7, _count_8 = map(_counter, (3, 6, 7, 8))


@inner
def _count_many(codes: Ints, samples: Ints, work: Splitter, slots: int) -> int:
    """Fill the histograms and list every bin. A spare slot counts a column that is ignored."""
    if slots <= 3:
        _count_3(codes, samples, work)
    elif slots <= 6:
        _count_6(codes, samples, work)
    elif slots == 7:
        _count_7(codes, samples, work)
    else:
        _count_8(codes, samples, work)
    for code in range(BINS):
        work.listed[code] = code
    return BINS


@inner
def _count_few(codes: Ints, samples: Ints, work: Splitter, slots: int) -> int:
    """Fill the histograms and list the occupied bins. Most nodes are small, and most bins empty."""
    bins, marks, listed = work.histograms, work.marks, work.listed
    for index in range(len(samples)):
        row, tally = row_of(samples[index]), tally_of(samples[index])
        for slot in range(slots):
            code = codes[work.drawn[slot], row]
            bins[code * SLOTS + slot] += tally
            marks[code] = 1
    count = uint64(0)
    for first in range(0, BINS, 64):
        marked = bits(_marks(marks, first) > 0)
        store(marks, first, _marks(marks, first) & 0)
        while marked:
            listed[count] = uint64(first) + trailing_zeros(marked)
            marked, count = marked & (marked - uint64(1)), count + uint64(1)
    return int64(count)


@inner
def _score(work: Splitter, count: int, tally: Any) -> None:
    """For each slot, the split that lowers Gini impurity most; the first of them on a tie.

    The gain is proportional to (p - w P / W)^2 / (w (W - w)), for weights p of w on the left and
    P of W in the node. With an empty side it is 0 / 0, which is never the greatest.
    """
    positive, total = weights_of(tally)
    share = float32(positive) / float32(total)
    left = zero = _slots(work.histograms, 0) & 0
    best, last_left = convert(zero, float32) - 1, convert(zero, int32)
    for place in range(count):
        code = work.listed[place]
        left = left + _slots(work.histograms, code * SLOTS)
        store(work.histograms, code * SLOTS, zero)
        store(work.left, place * SLOTS, left)
        whole = convert(left, int32)
        p, w = convert(convert(left >> 32, int32), float32), convert(whole, float32)
        excess = p - where(whole == total, p, w * share)
        gain = excess * excess / (w * convert(total - whole, float32))
        best, last_left = where(gain > best, gain, best), where(gain > best, place, last_left)
    store(work.gain, 0, best)
    store(work.last_left, 0, last_left)


@inner
def improved(
    best: Split, codes: Ints, samples: Ints, end: int, tally: Any, work: Splitter, slots: int
) -> Split:
    """`best`, or a better split on a drawn column. Notes the columns that prove to be constant."""
    if len(samples) < _FEW_SAMPLES:
        listed = _count_few(codes, samples, work, slots)
    else:
        listed = _count_many(codes, samples, work, slots)
    _score(work, listed, tally)
    gain, chosen = best.gain, -1
    for slot in range(slots):
        if work.gain[slot] < 0:
            work.flat_until[work.drawn[slot]] = end
        if work.gain[slot] > gain:
            gain, chosen = work.gain[slot], slot
    if chosen < 0:
        return best
    last = following = int64(work.last_left[chosen])
    left = work.left[last * SLOTS + chosen]
    while work.left[following * SLOTS + chosen] == left:
        following += 1
    # Cut halfway across the empty bins between the two sides.
    cut = (int64(work.listed[last]) + int64(work.listed[following]) - 1) // 2
    return Split(gain, int64(work.drawn[chosen]), cut, left)
