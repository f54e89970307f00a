"""Each distinct stretch of input, once.

After both convolutions a position has seen 7 neighbouring inputs, and positions are then averaged.
Most of those windows repeat, above all among one-hot columns. Computing each distinct window once
and averaging by index is exact, and several times less work.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numba import uint64

from hedgerow.core.arrays import Floats, Ints
from hedgerow.detectors.networks.graph import whole_vectors
from hedgerow.trees.kernels.jit import inner, kernel

SPAN, REACH = 7, 3
TAPS, TAP_WIDTH = 3, 6
"""The second convolution reads 3 outputs of the first. Each is given as its 5 inputs and a 1 for
the bias, or as zeros where it lies in the padding."""


@inner
def _slot(bits: Ints, at: int, table: Ints, firsts: Ints) -> np.uint64:
    """The slot that holds the window starting at `at`, or else the free one where it belongs."""
    key = uint64(0)
    for k in range(SPAN):
        key = key * uint64(0x9E3779B97F4A7C15) + uint64(bits[uint64(at + k)])
    slot, last = (key * uint64(0xD6E8FEB86659FD93)) >> uint64(32), uint64(len(table) - 1)
    while True:
        slot &= last
        if table[slot] == 0:
            return slot
        other, differs = firsts[table[slot]], 0
        for k in range(SPAN):
            differs |= bits[uint64(at + k)] ^ bits[uint64(other + k)]
        if differs == 0:
            return slot
        slot += uint64(1)


@kernel
def _number(bits: Ints, width: int, table: Ints, firsts: Ints, index: Ints, starts: Ints) -> int:
    """Lists each row's windows by number, except the all-zero window, which is number 0."""
    found, listed = 1, 0
    for row in range(len(starts) - 1):
        begin, zeros = row * (width + REACH), 0
        for at in range(begin - REACH, begin + width):
            zeros = zeros + 1 if bits[uint64(at + SPAN - 1)] == 0 else 0
            if at < begin or zeros >= SPAN:
                continue
            slot = _slot(bits, at, table, firsts)
            if table[slot] == 0:
                table[slot], firsts[found] = found, at
                found += 1
            index[uint64(listed)] = table[slot]
            listed += 1
        starts[row + 1] = listed
    return found


@kernel
def _fill_taps(values: Floats, firsts: Ints, taps: Floats) -> None:
    for tap in range(TAPS):
        taps[0, tap, TAP_WIDTH - 1] = 1
        for window in range(1, len(firsts)):
            at = firsts[window] + tap
            if not np.isnan(values[uint64(at + 2)]):
                for k in range(TAP_WIDTH - 1):
                    value = values[uint64(at + k)]
                    taps[window, tap, k] = 0 if np.isnan(value) else value
                taps[window, tap, TAP_WIDTH - 1] = 1


@inner
def _add(total: Floats, part: Floats, times: float) -> None:
    for channel in range(len(total)):
        total[channel] += np.float32(times) * part[channel]


@kernel
def _gather(index: Ints, starts: Ints, width: int, by_window: Floats, by_row: Floats) -> None:
    for row in range(len(by_row)):
        _add(by_row[row], by_window[0], 1 - (starts[row + 1] - starts[row]) / width)
        for at in range(starts[row], starts[row + 1]):
            _add(by_row[row], by_window[index[uint64(at)]], 1 / width)


@kernel
def _moments(taps: Floats, shares: Floats, sums: Floats) -> None:
    """Products of the middle tap's entries. Its last is 1, which gives the means too."""
    for window in range(len(taps)):
        for i in range(TAP_WIDTH):
            weighted = shares[window] * taps[window, TAP_WIDTH + i]
            for j in range(TAP_WIDTH):
                sums[i, j] += weighted * taps[window, TAP_WIDTH + j]


@dataclass(frozen=True)
class InputWindows:
    taps: Floats  # (windows, TAPS * TAP_WIDTH)
    index: Ints  # row r has the windows index[starts[r] : starts[r + 1]], and window 0 elsewhere
    starts: Ints
    width: int

    @classmethod
    def of(cls, x: Floats) -> Self:
        """`x` is (rows, width) and finite."""
        rows, width = x.shape
        # Rows end to end, with NaN between them to mark the padding.
        values = np.full(REACH + rows * (width + REACH), np.nan, np.float32)
        values[REACH:].reshape(rows, width + REACH)[:, :width] = x
        bits = values.view(np.uint32)
        most = min(x.size, SPAN * int(np.count_nonzero(bits))) + 1
        table = np.zeros(1 << (2 * most).bit_length(), np.uint32)
        firsts, index = np.zeros(most, np.int64), np.empty(most, np.uint32)
        starts = np.zeros(rows + 1, np.int64)
        found = _number(bits, width, table, firsts, index, starts)
        taps = np.zeros((whole_vectors(found), TAPS, TAP_WIDTH), np.float32)
        _fill_taps(values, firsts[:found], taps)
        return cls(taps.reshape(len(taps), -1), index, starts, width)

    @property
    def rows(self) -> int:
        return len(self.starts) - 1

    def pool(self, by_window: Floats) -> Floats:
        """(rows, channels): the mean over each row's positions."""
        by_row = np.zeros((self.rows, by_window.shape[1]), np.float32)
        _gather(self.index, self.starts, self.width, by_window, by_row)
        return by_row

    @cached_property
    def shares(self) -> Floats:
        """(windows,): each window's share of all positions in the batch."""
        counts = np.bincount(self.index[: self.starts[-1]], minlength=len(self.taps))
        counts[0] = self.rows * self.width - self.starts[-1]
        return counts / counts.sum()

    def input_moments(self) -> tuple[Floats, Floats]:
        """The mean and covariance of the first convolution's 5 inputs, over all positions."""
        _moments(self.taps, self.shares, sums := np.zeros((TAP_WIDTH, TAP_WIDTH)))
        mean = sums[-1, :-1]
        return mean.astype(np.float32), (sums[:-1, :-1] - np.outer(mean, mean)).astype(np.float32)
