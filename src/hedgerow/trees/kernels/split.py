"""The best Gini split of one node.

A *sample* is one word: row << 32 | weight << 1 | label. A *tally* is one word too: the weight of
class 1 << 32 | the weight of both classes, so adding a sample to a histogram is one addition.
Histograms are all zero between uses: whatever reads a bin clears it.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32, int32, uint32, uint64

from hedgerow.core.arrays import Ints
from hedgerow.trees.kernels.jit import inner, int64
from hedgerow.trees.kernels.lanes import aligned_zeros, bits, loader, trailing_zeros

BINS = 256
_GROUP = 3
"""Columns counted in one pass over a node's samples."""

_bins_at = loader(64)


class Splitter(NamedTuple):
    """Working memory. A *slot* is a place among the columns drawn for the node."""

    drawn: Ints
    """(slots,) each slot's column."""
    histograms: Ints
    """(slots, bins) tallies."""
    left: Ints
    """For each candidate split, the tally of its left side."""
    place: Ints
    """For each candidate split, slot << 8 | its last bin on the left."""
    flat_until: Ints
    """(columns,) the column is constant in any node that ends at or before this sample."""


def new_splitter(columns: int, tries: int) -> Splitter:
    return Splitter(
        drawn=np.zeros(tries, uint32),
        histograms=aligned_zeros((tries, BINS), uint64),
        left=np.zeros(tries * BINS, uint64),
        place=np.zeros(tries * BINS, uint32),
        flat_until=np.zeros(columns, np.int64),
    )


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


@inner
def _count_group(codes: Ints, samples: Ints, work: Splitter, slot: int) -> None:
    """Fill three histograms at once: the sample is read once, and the additions overlap."""
    a, b, c = work.drawn[slot], work.drawn[slot + 1], work.drawn[slot + 2]
    bins = work.histograms[slot : slot + _GROUP]
    for index in range(len(samples)):
        row, tally = codes[row_of(samples[index])], tally_of(samples[index])
        bin_a, bin_b, bin_c = row[a], row[b], row[c]
        bins[0, bin_a] += tally
        bins[1, bin_b] += tally
        bins[2, bin_c] += tally


@inner
def _count_one(codes: Ints, samples: Ints, work: Splitter, slot: int) -> None:
    column, bins = work.drawn[slot], work.histograms[slot]
    for index in range(len(samples)):
        bins[codes[row_of(samples[index]), column]] += tally_of(samples[index])


@inner
def _list_bins(work: Splitter, slot: int, count: Any) -> Any:
    """Append a candidate for each occupied bin. Most nodes are small, and most bins empty."""
    bins, running = work.histograms[slot], uint64(0)
    for first in range(0, BINS, 64):
        occupied = bits(_bins_at(bins, first) > 0)
        while occupied:
            code = uint64(first) + trailing_zeros(occupied)
            occupied &= occupied - uint64(1)
            running += bins[code]
            bins[code] = 0
            work.left[count], work.place[count] = running, uint64(slot << 8) | code
            count += uint64(1)
    return count


@inner
def list_candidates(codes: Ints, samples: Ints, end: int, work: Splitter, slots: int) -> int:
    """List every split on the drawn columns, and note the columns that prove to be constant.

    Each column's list closes with an entry that has all the weight on the left. It is no split,
    but it says where the next occupied bin is.
    """
    grouped = slots - slots % _GROUP
    for slot in range(0, grouped, _GROUP):
        _count_group(codes, samples, work, slot)
    for slot in range(grouped, slots):
        _count_one(codes, samples, work, slot)
    count = uint64(0)
    for slot in range(slots):
        before, count = count, _list_bins(work, slot, count)
        if count == before + uint64(1):
            work.flat_until[work.drawn[slot]] = end
            count = before
    return int64(count)


@inner
def best_candidate(left: Ints, tally: Any) -> int:
    """The candidate that lowers Gini impurity most; the first of them on a tie.

    The gain is proportional to (p - w P / W)^2 / (w (W - w)), for weights p of w on the left and
    P of W in the node. Floats that are not negative order as their bits do, so the maximum and its
    position come from one integer reduction, which vectorises.
    """
    positive, total = weights_of(tally)
    share, best = float32(positive) / float32(total), int64(-1)
    for index in range(len(left)):
        p, w = weights_of(left[index])
        excess = float32(p) - float32(w) * share
        gain = float32(excess * excess / (float32(w) * float32(int32(total - w))))
        key = int64(gain.view(int32)) << 32 | (0x7FFFFFFF - index)
        best = max(best, key if w != total else -1)
    return 0x7FFFFFFF - (best & 0x7FFFFFFF)
