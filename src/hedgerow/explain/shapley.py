"""Shapley values for flow columns: exact for trees, and by permutations for anything else."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from hedgerow.core.arrays import Bools, Floats, Ints
from hedgerow.flows.encoding import TreeView

Score = Callable[[pl.DataFrame], Floats]
_CELLS_PER_CALL = 1_500_000


def tree_attributions(view: TreeView, frame: pl.DataFrame, columns: Sequence[str]) -> Floats:
    """(rows, columns) exact TreeSHAP of the margin, with one-hot groups summed."""
    membership = np.array(view.sources)[:, None] == np.array(columns)[None, :]
    return view.forest.shap(view.encode(frame)) @ membership


def blended(
    flows: pl.DataFrame, rows: Ints, others: pl.DataFrame, other: Ints, reset: Bools
) -> pl.DataFrame:
    """`flows[rows]`, with the cells marked in `reset` taken from `others[other]`."""
    both = pl.concat([flows, others], rechunk=True)
    return pl.DataFrame(
        [
            values.gather(np.where(marked, flows.height + other, rows))
            for values, marked in zip(both, reset.T, strict=True)
        ]
    )


def _differs(flows: pl.DataFrame, reference: pl.DataFrame) -> Bools:
    return np.column_stack([v.ne_missing(reference[v.name]).to_numpy() for v in flows])


def _walk(score: Score, flows: pl.DataFrame, reference: pl.DataFrame, order: Ints) -> Floats:
    """Reset one column at a time to the reference's value, and credit it with the score's fall."""
    # Only the steps that change a cell need a score.
    row, step = np.nonzero(_differs(flows, reference)[:, order])
    falls = np.zeros(flows.shape)
    if len(row):
        reset = np.argsort(order)[None, :] <= step[:, None]
        scores = score(pl.concat([flows, blended(flows, row, reference, 0 * row, reset)]))
        start, after = scores[: flows.height], scores[flows.height :]
        before = np.where(np.diff(row, prepend=-1) > 0, start[row], np.roll(after, 1))
        falls[row, order[step]] = before - after
    return falls


def permutation_attributions(score: Score, flows: pl.DataFrame, references: pl.DataFrame) -> Floats:
    """(rows, columns). Each row sums to its score less the references' mean score.

    Each reference gets one order of the columns and its reverse. The orders are fixed,
    so a flow's attributions do not depend on the flows that it came with.
    """
    rng = np.random.default_rng(0)
    orders = [rng.permutation(flows.width) for _ in range(references.height)]
    size = max(1, _CELLS_PER_CALL // flows.width**2)
    parts = [
        np.mean(
            [
                _walk(score, part, references[index], walk)
                for index, order in enumerate(orders)
                for walk in (order, order[::-1])
            ],
            axis=0,
        )
        for part in flows.iter_slices(size)
    ]
    return np.concatenate(parts) if parts else np.zeros(flows.shape)


def faithfulness(
    score: Score, flows: pl.DataFrame, attributions: Floats, references: pl.DataFrame, top: int
) -> tuple[float, float]:
    """The mean fall in score on resetting each flow's `top` columns, and random ones."""
    rng = np.random.default_rng(0)
    rows = np.tile(np.arange(flows.height), references.height)
    other = np.repeat(np.arange(references.height), flows.height)
    start = score(flows).mean()

    def fall(importance: Floats) -> float:
        reset = (-importance).argsort(axis=1, kind="stable").argsort(axis=1) < top
        return float(start - score(blended(flows, rows, references, other, reset)).mean())

    return fall(attributions[rows]), fall(rng.random((len(rows), flows.width)))
