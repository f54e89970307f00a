"""Growing forests: one evaluation of the latent search, and a whole fit.

Forests are random, so two libraries agree if their forests are equally accurate.
"""

import numpy as np
from joblib import Parallel, delayed
from sklearn.metrics import roc_auc_score

from benchmarks.harness import agree, fastest, heading, measure, peer, row
from benchmarks.trees_workloads import (
    THREADS,
    flows,
    intelex_forest,
    latents,
    synthetic,
)
from hedgerow.trees import Holdout, bin_columns, grow_forest

HELD_ROWS, SEARCH_TREES, EVALUATIONS = 2832, 25, 4


def as_accurate(y, theirs, ours):
    """Each side's scores are (forests, rows). Fails unless their mean AUCs agree."""
    aucs = [np.mean([roc_auc_score(y, scores) for scores in side]) for side in (theirs, ours)]
    return f"AUC {aucs[1]:.4f}, {agree(*aucs, 0.005)}"


def _fit_and_score(model, x, y, held):
    return model.fit(x, y).predict_proba(held)[:, 1]


def peer_evaluations(forest, tables, y):
    """The timing of one forest for each (training rows, held-out rows) in `tables`.

    A search can share the cores within each forest or between forests. The faster way counts.
    """
    tables = [[np.ascontiguousarray(rows, np.float32) for rows in pair] for pair in tables]

    def run(processes):
        model = forest(SEARCH_TREES).set_params(n_jobs=THREADS // processes)
        return Parallel(processes)(delayed(_fit_and_score)(model, x, y, held) for x, held in tables)

    # Each way runs twice, since the first run starts the processes.
    works = {processes: lambda n=processes: run(n) for processes in {1, THREADS}}
    return fastest(works, repeats=2, budget=np.inf)[1].per(len(tables))


def evaluation(work):
    """A search bins once and then tries many sets of columns, so our binning is not timed."""
    x_held, y_held = work.x_test[:HELD_ROWS], work.y_test[:HELD_ROWS]
    binned, width = bin_columns(work.x), work.x.shape[1]
    holdout = Holdout(binned, work.y, binned.apply(x_held), seed=42)
    subsets = [np.delete(np.arange(width), left_out) for left_out in range(EVALUATIONS)]
    scores = [holdout.scores(columns, SEARCH_TREES) for columns in subsets]
    ours = measure(lambda: [holdout.alerts(columns, SEARCH_TREES) for columns in subsets])
    tables = [(work.x[:, columns], x_held[:, columns]) for columns in subsets]
    with peer("scikit-learn-intelex"):
        theirs = peer_evaluations(intelex_forest, tables, work.y)
        job = f"Fit {SEARCH_TREES} trees and judge, {work.name}"
        agreement = as_accurate(y_held, theirs.result, scores)
        row(job, "scikit-learn-intelex", theirs, ours.per(EVALUATIONS), agreement)


def fit(work):
    """From the raw table to a usable forest, so binning is timed."""
    x, x_test = work.x.astype(np.float32), work.x_test.astype(np.float32)
    ours = measure(lambda: grow_forest(bin_columns(x), work.y, trees=300, seed=42))
    with peer("scikit-learn-intelex"):
        theirs = measure(lambda: intelex_forest(300).fit(x, work.y))
        scores = [theirs.result.predict_proba(x_test)[:, 1]], [ours.result.predict(x_test)]
        job = f"Fit 300 trees, {work.name}"
        row(job, "scikit-learn-intelex", theirs, ours, as_accurate(work.y_test, *scores))


def main():
    heading("Growing forests")
    real = flows()
    dense = [*map(latents, real), synthetic()]
    for work in dense:
        evaluation(work)
    for work in real + dense:
        fit(work)


if __name__ == "__main__":
    main()
