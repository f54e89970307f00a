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
    SLOTS,
    Split,
    Splitter,
    improved,
    new_splitter,
    no_split,
    row_of,
    tally_of,
    weights_of,
)

FULL_VOTE = 1 << 40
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
    samples: Ints
    held: Ints
    order: Ints
    votes: Ints
    pending: np.ndarray


class Bootstrap(NamedTuple):
    """One tree's random choices. They do not depend on the columns."""

    seed: Any
    samples: Ints
    tally: Any
    unit: float
    """The cover of one unit of weight."""


def bootstrap(weights: Floats, seed: uint64) -> Bootstrap:
    """Draw rows with replacement. `weights` are negative for class 0."""
    samples = np.empty(len(weights), uint64)
    count, tally, unit = _bootstrap(weights, seed, np.zeros(len(weights), np.uint32), samples)
    return Bootstrap(seed, samples[:count], uint64(tally), unit)


class Grower:
    """One thread's working memory, reused from tree to tree. Codes are (columns, rows)."""

    def __init__(self, codes: Ints, columns: Ints, tries: int, held: Ints | None = None) -> None:
        width, rows = codes.shape
        held_codes = np.empty((width, 0), np.uint8) if held is None else held
        self._data = codes, columns, held_codes, held is not None, tries
        kinds = np.int32, np.uint8, np.int32, np.float32, np.float64
        self._tree = _GrowingTree._make(np.empty(2 * rows, kind) for kind in kinds)
        self._splitter = new_splitter(width)
        self._work = _Scratch(
            samples=np.empty((2, rows), uint64),
            held=np.empty((2, held_codes.shape[1]), uint64),
            order=np.empty(len(columns), np.uint32),
            votes=np.zeros(held_codes.shape[1], np.int64),
            pending=np.empty(rows + 1, _PENDING),
        )

    def tree(self, drawn: Bootstrap) -> tuple[np.ndarray, ...]:
        """Each node's column, cut, left child, cover and share of class 1."""
        size = self._grow(drawn, np.empty(0, np.int64))
        return tuple(part[:size].copy() for part in self._tree)

    def votes(self, drawn: Bootstrap, asked: Ints) -> Ints:
        """One tree's votes for the held-out rows that are `asked`, and 0 for the others."""
        self._work.votes[:] = 0
        self._grow(drawn, asked)
        return self._work.votes

    def _grow(self, drawn: Bootstrap, asked: Ints) -> int:
        self._splitter.flat_until[:] = 0
        return _grow(*self._data, drawn, asked, self._work, self._splitter, self._tree)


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


@kernel
def _bootstrap(weights: Floats, state: Any, draws: Ints, samples: Ints) -> tuple[int, Any, float]:
    """The number of samples, their tally, and one unit's weight.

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
    codes: Ints,
    samples: Ints,
    end: int,
    tally: Any,
    tries: int,
    state: Any,
    columns: Ints,
    order: Ints,
    splitter: Splitter,
) -> Split:
    """The best split on `tries` random columns, or on more until one is not constant."""
    for index in range(len(columns)):
        order[index] = columns[index]
    best, slots = no_split(), int64(0)
    for index in range(len(columns)):
        state, bits = _random(state)
        other = uint64(index) + _below(bits, len(columns) - index)
        column = order[other]
        order[other] = order[index]
        splitter.drawn[slots] = column
        slots += splitter.flat_until[column] < end
        enough = index + 1 >= tries
        if slots == SLOTS or (enough and slots > 0):
            best, slots = improved(best, codes, samples, end, tally, splitter, slots), 0
        if enough and best.gain >= 0:
            break
    return best


@inner
def _partition(codes: Ints, column: int, cut: int, source: Ints, target: Ints) -> int:
    """Fill `target` with the left side from the front and the right side from the back.

    Each sample is written to both ends, and only the end that it belongs to moves on.
    """
    front, back, bins = uint64(0), uint64(len(source) - 1), codes[column]
    for index in range(len(source)):
        sample = source[index]
        right = uint64(bins[row_of(sample)] > cut)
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
    columns: Ints,
    held_codes: Ints,
    only_held: bool,
    tries: int,
    drawn: Bootstrap,
    asked: Ints,
    work: _Scratch,
    splitter: Splitter,
    tree: _GrowingTree,
) -> int:
    seed, root, tally, unit = drawn
    for index in range(len(root)):
        work.samples[0, index] = root[index]
    for index in range(len(asked)):
        work.held[0, index] = asked[index] << 32
    size, waiting = int64(1), int64(1)
    _push(work.pending[0], size - 1, size - 1, (0, len(root), 0, len(asked)), tally, ~seed)
    while waiting > 0:
        waiting -= 1
        top = work.pending[waiting]
        node, buffer, tally, seed = top.node, top.buffer, top.tally, top.seed
        start, end, held_start, held_end = top.start, top.end, top.held_start, top.held_end
        samples, held = work.samples[buffer][start:end], work.held[buffer][held_start:held_end]
        positive, total = weights_of(tally)
        tree.column[node], tree.cut[node], tree.left[node] = -1, 0, 0
        tree.cover[node], tree.share[node] = total * unit, positive / total

        best = no_split()
        if 0 < positive < total and (len(held) > 0 or not only_held):
            best = _search(codes, samples, end, tally, tries, seed, columns, work.order, splitter)
        if best.gain < 0:
            for sample in held:
                work.votes[row_of(sample)] = int64(tree.share[node] * FULL_VOTE)
            continue

        _, column, cut, left = best
        tree.column[node], tree.cut[node], tree.left[node] = column, cut, size
        other = 1 - buffer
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
