"""TreeSHAP on deep forests, per row. Every library explains the same forest, on one thread."""

from importlib import import_module

import numpy as np

from benchmarks.harness import agree, heading, measure, one_thread, peer, row
from benchmarks.shap_peers import EXPLAINERS
from benchmarks.trees_workloads import flows, latents, sklearn_forest, synthetic
from hedgerow.trees import Forest

ROWS = 256


@one_thread()
def against_peers(work):
    model = sklearn_forest(30).fit(work.x, work.y)
    forest, x = Forest.from_sklearn(model), work.x_test[:ROWS].astype(np.float32)
    job = f"{forest.n_trees} trees, {forest.n_nodes:,} nodes, {work.name}"
    forest.shap(x[:1])
    ours = measure(lambda: forest.shap(x), budget=1).per(ROWS)
    for library, explainer in EXPLAINERS.items():
        with peer(library):
            explain = explainer(model)
            explain(x[:1])
            theirs = measure(lambda explain=explain: explain(x), budget=1).per(ROWS)
            name = f"{library} {import_module(library).__version__}"
            row(job, name, theirs, ours, agree(theirs.result, ours.result, 1e-5))


def main():
    heading(f"TreeSHAP on one thread, per row in a batch of {ROWS}")
    for work in [*map(latents, flows()), synthetic()]:
        against_peers(work)


if __name__ == "__main__":
    main()
