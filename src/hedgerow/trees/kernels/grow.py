"""Growing one tree, depth first, with held-out rows carried down beside the training samples.

A node's samples are a slice of one of two buffers, and splitting it writes both children into the
same slice of the other. A node's random numbers depend only on its path from the root, so skipping
a branch changes nothing elsewhere.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from hedgerow.core.arrays import Floats, Ints
from hedgerow.trees.kernels.jit import inner, int64, kernel
from hedgerow.trees.kernels.split import (
    Splitter,
    best_candidate,
    list_candidates,
    new_splitter,
    row_of,
    tally_of,
    weights_of,
)

FULL_VOTE = float(1 << 40)
"""Votes are whole numbers, so that their sum does not depend on which thread grew which tree."""
_GOLDEN = uint64(0x9E3779B97F4A7C15)

_PENDING = np.dtype(
    [(name, np.int64) for name in ("node", "buffer", "start", "end", "held_start", "held_end")]
    + [("tally", uint64), ("seed", uint64)]
)


class _GrowingTree(NamedTuple):
    column: Ints
    """-1 for a leaf."""
    cut: Ints
    """The last bin that goes left."""
    left: Ints
    cover: Floats
    share: Floats
    """The share of the node's weight that is class 1."""


class _Scratch(NamedTuple):
    draws: Ints
    samples: Ints
    held: Ints
    order: Ints
    votes: Ints
    pending: np.ndarray


class Grower:
    """One thread's working memory, reused from tree to tree."""

    def __init__(self, codes: Ints, weights: Floats, held: Ints | None, tries: int) -> None:
        rows, columns = codes.shape
        held_codes = codes[:0] if held is None else held
        self.votes = np.zeros(len(held_codes), np.int64)
        self._data = codes, weights, held_codes, held is not None, tries
        kinds = np.int32, np.uint8, np.int32, np.float32, np.float64
        self._tree = _GrowingTree._make(np.empty(2 * rows, kind) for kind in kinds)
        self._splitter = new_splitter(columns, tries)
        self._work = _Scratch(
            draws=np.zeros(rows, np.uint32),
            samples=np.empty((2, rows + 1), uint64),
            held=np.empty((2, len(held_codes)), uint64),
            order=np.empty(columns, np.uint32),
            votes=self.votes,
            pending=np.empty(rows + 1, _PENDING),
        )
        self._size = 0

    def grow(self, seed: uint64) -> None:
        """Grow a tree, and add its votes for the held-out rows."""
        self._splitter.flat_until[:] = 0
        self._size = _grow(*self._data, seed, self._work, self._splitter, self._tree)

    def last_tree(self) -> tuple[np.ndarray, ...]:
        """Each node's column, cut, left child, cover and share of class 1."""
        return tuple(part[: self._size].copy() for part in self._tree)


def take_columns(codes: Ints, columns: Ints) -> Ints:
    """`codes[:, columns]` row by row, so that a row's bins share a cache line."""
    taken = np.empty((len(codes), len(columns)), np.uint8)
    _take_columns(np.require(codes, np.uint8, ["C", "W"]), columns.astype(np.uint32), taken)
    return taken


@kernel
def _take_columns(codes: Ints, columns: Ints, taken: Ints) -> None:
    for row in range(len(codes)):
        for index in range(len(columns)):
            taken[row, index] = codes[row, columns[index]]


@inner
def _random(state: Any) -> tuple[Any, Any]:
    """SplitMix64: the next state, and 64 random bits."""
    state += _GOLDEN
    bits = (state ^ (state >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> uint64(27))) * uint64(0x94D049BB133111EB)
    return state, bits ^ (bits >> uint64(31))


@inner
def _below(bits: Any, bound: int) -> Any:
    return (bits >> uint64(32)) * uint64(bound) >> uint64(32)


@inner
def _bootstrap(weights: Floats, state: Any, draws: Ints, samples: Ints) -> tuple[int, Any, float]:
    """Draw rows with replacement: the number of samples, their tally, and one unit's weight.

    Weights become whole numbers, scaled so that their sum just fits in 31 bits.
    """
    rows, total = len(weights), 0.0
    while total == 0:
        for _ in range(rows):
            state, bits = _random(state)
            row = _below(bits, rows)
            draws[row] += 1
            total += abs(weights[row])
    scale = (2.0**31 - 2 - rows) / total
    count, tally = uint64(0), uint64(0)
    for index in range(rows):
        weight = int64(np.ceil(draws[index] * abs(weights[index]) * scale))
        sample = uint64(index << 32 | weight << 1 | (weights[index] > 0))
        draws[index], samples[count] = 0, sample
        count += uint64(weight > 0)
        tally += tally_of(sample)
    return int64(count), tally, rows / 2 / scale


@inner
def _search(
    codes: Ints, samples: Ints, end: int, tries: int, state: Any, order: Ints, splitter: Splitter
) -> int:
    """List the splits on `tries` random columns, or on more until one is not constant."""
    columns = len(order)
    for index in range(columns):
        order[index] = index
    slots = int64(0)
    for index in range(columns):
        state, bits = _random(state)
        other = uint64(index) + _below(bits, columns - index)
        column = order[other]
        order[other] = order[index]
        splitter.drawn[slots] = column
        slots += splitter.flat_until[column] < end
        if index + 1 >= tries and slots > 0:
            count = list_candidates(codes, samples, end, splitter, slots)
            if count > 0:
                return count
            slots = 0
    return 0


@inner
def _partition(codes: Ints, column: Any, cut: Any, source: Ints, target: Ints) -> int:
    """Fill `target` with the left side from the front and the right side from the back.

    Each sample is written to both ends, and only the end that it belongs to moves on.
    """
    front, back = uint64(0), uint64(len(source) - 1)
    for index in range(len(source)):
        sample = source[index]
        right = uint64(codes[row_of(sample), column] > cut)
        target[front] = target[back] = sample
        front += uint64(1) - right
        back -= right
    return int64(front)


@inner
def _push(pending: Any, node: int, buffer: int, spans: Any, tally: Any, seed: Any) -> None:
    pending.node, pending.buffer, pending.tally, pending.seed = node, buffer, tally, seed
    pending.start, pending.end, pending.held_start, pending.held_end = spans


@kernel
def _grow(
    codes: Ints,
    weights: Floats,
    held_codes: Ints,
    only_held: bool,
    tries: int,
    seed: Any,
    work: _Scratch,
    splitter: Splitter,
    tree: _GrowingTree,
) -> int:
    count, tally, unit = _bootstrap(weights, seed, work.draws, work.samples[0])
    for row in range(len(held_codes)):
        work.held[0, row] = row << 32
    size, waiting = int64(1), int64(1)
    _push(work.pending[0], size - 1, size - 1, (0, count, 0, len(held_codes)), tally, ~seed)
    while waiting > 0:
        waiting -= 1
        top = work.pending[waiting]
        node, buffer, tally, seed = top.node, top.buffer, top.tally, top.seed
        start, end, held_start, held_end = top.start, top.end, top.held_start, top.held_end
        samples, held = work.samples[buffer][start:end], work.held[buffer][held_start:held_end]
        positive, total = weights_of(tally)
        tree.column[node], tree.cut[node], tree.left[node] = -1, 0, 0
        tree.cover[node], tree.share[node] = total * unit, positive / total

        count = 0
        if 0 < positive < total and (len(held) > 0 or not only_held):
            count = _search(codes, samples, end, tries, seed, work.order, splitter)
        if count == 0:
            for sample in held:
                work.votes[row_of(sample)] += int64(tree.share[node] * FULL_VOTE)
            continue

        best = best_candidate(splitter.left[:count], tally)
        column = splitter.drawn[splitter.place[best] >> 8]
        # Cut halfway across the empty bins between the two sides.
        cut = ((splitter.place[best] & 255) + (splitter.place[best + 1] & 255) - 1) // 2
        tree.column[node], tree.cut[node], tree.left[node] = column, cut, size
        other, left = 1 - buffer, splitter.left[best]
        middle = start + _partition(codes, column, cut, samples, work.samples[other][start:])
        held_middle = held_start + _partition(
            held_codes, column, cut, held, work.held[other][held_start:]
        )
        state, left_seed = _random(~seed)
        state, right_seed = _random(state)
        right_spans = middle, end, held_middle, held_end
        left_spans = start, middle, held_start, held_middle
        _push(work.pending[waiting], size + 1, other, right_spans, tally - left, right_seed)
        _push(work.pending[waiting + 1], size, other, left_spans, left, left_seed)
        size, waiting = size + 2, waiting + 2
    return size
