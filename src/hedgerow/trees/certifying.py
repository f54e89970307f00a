"""Proofs that a box of inputs cannot take the margin below a cut, or points that do."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from hedgerow.core.arrays import Bools, Floats
from hedgerow.core.errors import InputError
from hedgerow.core.threads import parallel_map, thread_count
from hedgerow.trees.layout import Equations, SplitGraph
from hedgerow.trees.tables import as_table

DEFAULT_EFFORT = 10_000_000
_ROWS_AT_ONCE = 8


@dataclass(frozen=True, eq=False)
class Link:
    """`x[target] = sum(weights * x[sources]) + offset`, to within a few roundings.

    `offset` is one number, or one for each row. A link does not bind a row in which one of its
    features, or the offset, is missing.
    """

    target: int
    sources: tuple[int, ...]
    weights: tuple[float, ...]
    offset: Floats | float = 0.0


@dataclass(frozen=True, eq=False)
class Certificates:
    """A verdict for each row. The witness arrays are (rows, features), and NaN unless evaded."""

    safe: Bools
    """The margin is at least the cut at every point of the box that satisfies the links."""
    evaded: Bools
    witness: Floats
    """A point of the box that satisfies the links, and whose margin is below the cut."""
    witness_lower: Floats
    witness_upper: Floats
    """With `witness_lower`, a closed box around the witness, all of which is below the cut."""

    @property
    def undecided(self) -> Bools:
        return ~(self.safe | self.evaded)


def certify(
    graph: SplitGraph,
    lower: ArrayLike,
    upper: ArrayLike,
    cut: float,
    start: ArrayLike | None,
    links: Sequence[Link],
    effort: int,
) -> Certificates:
    from hedgerow.trees.kernels.search import EVADED, SAFE, Searcher

    if np.isnan(cut) or effort < 0:
        raise InputError("The cut must be a number, and the effort must not be negative.")
    boxes = _boxes(len(graph.edge_start) - 1, lower, upper, start)
    rows, _, features = boxes.shape
    equations, offsets = _equations(links, rows, features)
    free = np.flatnonzero((boxes[:, 0] < boxes[:, 1]).any(axis=0) & (np.diff(graph.edge_start) > 0))
    verdicts, witnesses = np.zeros(rows, np.int8), np.full_like(boxes, np.nan)
    waiting = iter(range(0, rows, _ROWS_AT_ONCE))

    def work(_thread: int) -> None:
        searcher = Searcher(graph, equations, free, float(cut), int(min(effort, 2**62)))
        for first in waiting:
            part = slice(first, first + _ROWS_AT_ONCE)
            searcher.decide(boxes[part], offsets[part], verdicts[part], witnesses[part])

    parallel_map(work, range(min(thread_count(), -(-rows // _ROWS_AT_ONCE))))
    low, high, point = witnesses.transpose(1, 0, 2)
    return Certificates(verdicts == SAFE, verdicts == EVADED, point, low, high)


def _boxes(features: int, lower: ArrayLike, upper: ArrayLike, start: ArrayLike | None) -> Floats:
    """(rows, 3, features) each row's lower bounds, upper bounds, and start clipped to them."""
    low, high = as_table(lower, features), as_table(upper, features)
    origin = np.zeros(low.shape) if start is None else as_table(start, features)
    if not low.shape == high.shape == origin.shape:
        raise InputError("`lower`, `upper` and `start` must have the same number of rows.")
    if not ((low <= high) | (np.isnan(low) & np.isnan(high))).all():
        raise InputError("Each lower bound must be at most its upper bound, or both must be NaN.")
    boxes = np.empty((len(low), 3, features))
    boxes[:, 0], boxes[:, 1], boxes[:, 2] = low, high, np.nan_to_num(origin).clip(low, high)
    return boxes


def _equations(links: Sequence[Link], rows: int, features: int) -> tuple[Equations, Floats]:
    """The links' terms, and their (rows, links) offsets."""
    start, members, weights = [0], [], []
    offsets = np.empty((rows, len(links)))
    for index, link in enumerate(links):
        own = [*link.sources, link.target]
        if len(set(own)) < len(own) or min(own) < 0 or max(own) >= features:
            raise InputError(f"A link must join distinct features between 0 and {features - 1}.")
        if len(link.weights) != len(link.sources) or not np.isfinite(link.weights).all():
            raise InputError("A link needs one finite weight for each source.")
        if np.shape(link.offset) not in ((), (rows,)) or np.isinf(link.offset).any():
            raise InputError("A link needs one finite offset, or one for each row.")
        for member, weight in zip(own, [*link.weights, -1.0], strict=True):
            if weight:
                members.append(member)
                weights.append(weight)
        start.append(len(members))
        offsets[:, index] = link.offset
    terms = np.array(members, np.int64), np.array(weights, np.float64)
    return Equations(np.array(start, np.int64), *terms), offsets
