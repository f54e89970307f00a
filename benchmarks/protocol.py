"""The stress-testing paper's protocol for one seed: Hedgerow in full, the plain stack by sample.

The plain version (PyTorch, scikit-learn, shap) would take over an hour. So a sample of each of
its stages is timed and multiplied by how often the protocol runs it: its total is extrapolated.
Hedgerow's time is a whole audit, which also reads the file, refits for the rates over all rows,
names classes, explains in flow columns, runs a second attack and writes the report.
"""

import resource
import tempfile
import time
from collections import Counter
from unittest.mock import patch

import numpy as np
import shap
import torch

import hedgerow
from benchmarks.harness import data_file, duration, heading, measure, row
from benchmarks.networks_cnn import CPU, PEER_BATCH, TRAINED_ROWS, Plain, epoch
from benchmarks.trees_workloads import THREADS, sklearn_forest
from hedgerow.auditing.plan import Request, prepare
from hedgerow.auditing.trial import Trial
from hedgerow.detectors.cnn import fitting
from hedgerow.detectors.cnn.scorer import LATENTS, network_input
from hedgerow.detectors.networks.loop import Examples
from hedgerow.detectors.settings import Settings
from hedgerow.threat.attacks.coordinate import coordinate_descent
from hedgerow.threat.bracket import attack_once
from hedgerow.threat.cohorts import cohort_of
from hedgerow.threat.oracle import Oracle

SEED, EXPLAINED_ROWS, NOISE_RUNS = 42, 1_200, 15


def our_audit(path):
    """Seconds, the model, and the number of trees that the search grew."""
    grown, holdout = Counter(), fitting.holdout_scores

    def counted(*given, trees, **more):
        grown["trees"] += trees
        return holdout(*given, trees=trees, **more)

    with tempfile.TemporaryDirectory() as out, patch.object(fitting, "holdout_scores", counted):
        started = time.perf_counter()
        report = hedgerow.audit(
            path, detectors="cnn-iwho-rf", policies="paper", seeds=SEED, out=out
        )
        return time.perf_counter() - started, report.model("cnn-iwho-rf"), grown["trees"]


def paper_queries(model, trial):
    """Algorithm 1's queries on 2,000 flows, with three attack seeds and the paper's budgets."""
    test, rng = trial.split.test, np.random.default_rng(SEED)
    frame = test.frame.filter(test.attack & model.judge(test.frame).alert)
    cohort = cohort_of(trial.job.policies[0], frame.sample(2_000, seed=SEED))
    rows, total = np.tile(np.arange(2_000), 3), 0
    oracle = Oracle(cohort, model, rows, model.judge(cohort.frame).score[rows])
    for budget in (0.2, 0.5, 0.8):
        attack_once(coordinate_descent, oracle, budget, np.ones(len(rows), bool), None, rng)
        total += int(oracle.queries.sum())
    return total


def plain_stages(model, trial, searched_trees):
    scorer, roles = model.heads[0].scorer, trial.job.roles
    fit, held, selected = (
        roles.fit.as_in_paper(),
        roles.selection.as_in_paper(),
        list(scorer.selected),
    )
    x = np.ascontiguousarray(network_input(scorer.encoder, fit.frame))
    latents, held_latents = (scorer.latents(rows.frame)[:, selected] for rows in (fit, held))

    sample = Examples.of(x[:TRAINED_ROWS], fit.attack[:TRAINED_ROWS], np.ones(TRAINED_ROWS), CPU)
    trained = measure(lambda: epoch(Plain, sample), repeats=2, budget=10)
    yield "CNN training", trained.per(TRAINED_ROWS).seconds, len(fit) * scorer.facts().epochs
    search = measure(
        lambda: sklearn_forest(25).fit(latents, fit.attack).predict(held_latents), budget=6
    )
    yield "IWHO, per tree", search.per(25).seconds, searched_trees
    final = measure(lambda: sklearn_forest(300).fit(latents, fit.attack))
    yield "final forest", final.seconds, 1

    @torch.inference_mode()
    def score(rows):
        network = trained.result[1].eval()
        found = torch.cat([network(part) for part in torch.from_numpy(rows).split(PEER_BATCH)])
        return final.result.predict_proba(found.numpy()[:, :LATENTS][:, selected])

    scored = len(trial.split.test) * (1 + NOISE_RUNS) + paper_queries(model, trial)
    yield (
        "scoring: clean, noise, Algorithm 1",
        measure(lambda: score(x[:2_000])).per(2_000).seconds,
        scored,
    )
    explainer = shap.TreeExplainer(final.result)
    yield (
        "TreeSHAP",
        measure(lambda: explainer.shap_values(held_latents[:8])).per(8).seconds,
        EXPLAINED_ROWS,
    )


def main():
    if not (path := data_file("unsw-nb15/UNSW_NB15_testing-set.csv.gz")):
        return
    torch.set_num_threads(THREADS)
    hedgerow.audit(path, detectors="cnn-iwho-rf", policies="paper", quick=True)  # compiles
    ours, model, searched_trees = our_audit(path)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    request = Request(Settings(), [(None, "forest")], ["paper"], seeds=[SEED])
    trial = Trial(prepare(hedgerow.read_flows(path), request).plan, SEED)
    print(
        "\n### The plain protocol, extrapolated\n\n| stage | each | times | total |\n"
        + "| --- " * 4
        + "|"
    )
    theirs = 0.0
    for stage, each, times in plain_stages(model, trial, searched_trees):
        print(f"| {stage} | {duration(each)} | {times:,} | {duration(each * times)} |", flush=True)
        theirs += each * times
    heading("The paper's protocol, one seed")
    row("UNSW-NB15", "plain version (extrapolated)", theirs, ours, f"ours peaked at {peak:.1f} GB")


if __name__ == "__main__":
    main()
