"""The stress-testing paper's protocol for one seed: Hedgerow in full, and two stacks by sample.

The stacks would take up to an hour. So a sample of each stage is timed, and multiplied by how often
the protocol runs it. Their attacks are taken to be perfectly batched and to cost nothing but the
scoring of their queries, and neither reading, encoding nor compiling is counted for them.

Hedgerow is timed twice: on the same stages, and as a whole audit. The audit also reads the file,
refits, names classes, runs a second attack, certifies, and writes the report.
"""

import tempfile
import time
from dataclasses import dataclass
from unittest.mock import patch

import numpy as np
import torch

import hedgerow
from benchmarks import cnn_peers
from benchmarks.harness import agree, data_file, duration, heading, line, measure, peer, row, table
from benchmarks.shap_peers import with_shap, with_xgboost
from benchmarks.trees_grow import SEARCH_TREES, as_accurate, peer_evaluations
from benchmarks.trees_workloads import THREADS, as_sklearn, intelex_forest, sklearn_forest
from hedgerow.auditing.plan import Request, prepare
from hedgerow.auditing.trial import Trial
from hedgerow.detectors.cnn.fitting import fit_cnn
from hedgerow.detectors.cnn.network import Cnn
from hedgerow.detectors.cnn.scorer import LATENTS, network_input
from hedgerow.detectors.settings import Settings
from hedgerow.threat.attacks.coordinate import coordinate_descent
from hedgerow.threat.bracket import attack_once
from hedgerow.threat.cohorts import cohort_of
from hedgerow.threat.oracle import Oracle
from hedgerow.trees import Forest, Holdout

SEED, DETECTOR = 42, "cnn-iwho-rf"
FOREST_TREES, EXPLAINED_ROWS, NOISE_RUNS, ATTACKED_FLOWS = 300, 1_200, 15, 2_000
STAGES = "CNN training", "IWHO", "Final forest", "Scoring: clean, noise, Algorithm 1", "TreeSHAP"


@dataclass(frozen=True)
class Stack:
    name: str
    network: type
    outputs: object
    forest: object
    explainer: object
    sampled_masks: int
    sampled_trees: int
    """Of the final forest. Fitting and explaining take the same time for every tree."""
    sampled_explanations: int


FASTEST = Stack(
    "fastest stack",
    cnn_peers.Compiled,
    cnn_peers.fastest_outputs,
    intelex_forest,
    lambda grown: with_xgboost(as_sklearn(grown), THREADS),
    sampled_masks=8,
    sampled_trees=300,
    sampled_explanations=128,
)
PLAIN = Stack(
    "plain stack", cnn_peers.Plain, cnn_peers.plain_outputs, sklearn_forest, with_shap, 2, 40, 32
)


def once(work):
    return measure(work, repeats=1)


def paper_queries(model, trial):
    """Run Algorithm 1 with three attack seeds and the paper's budgets, and count its queries."""
    test, rng = trial.split.test, np.random.default_rng(SEED)
    frame = test.frame.filter(test.attack & model.judge(test.frame).alert)
    cohort = cohort_of(trial.job.policies[0], frame.sample(ATTACKED_FLOWS, seed=SEED))
    rows, total = np.tile(np.arange(ATTACKED_FLOWS), 3), 0
    oracle = Oracle(cohort, model, rows, model.judge(cohort.frame).score[rows])
    for budget in (0.2, 0.5, 0.8):
        attack_once(coordinate_descent, oracle, budget, np.ones(len(rows), bool), None, rng)
        total += int(oracle.queries.sum())
    return total


class OurRun:
    """Every stage in full. It records how much work each stage holds, for the stacks."""

    def __init__(self, path):
        request = Request(Settings(), [(None, DETECTOR)], ["paper"], seeds=[SEED])
        ready = prepare(hedgerow.read_flows(path), request)
        self.trial = trial = Trial(ready.plan, SEED)
        trial.job.predicts_classes = False
        self.evaluations, searching, alerts = [], [], Holdout.alerts

        def recorded(holdout, columns, trees):
            self.evaluations.append((holdout, columns, trees))
            searching.append(once(lambda: alerts(holdout, columns, trees)))
            return searching[-1].result

        network = once(lambda: fit_cnn(trial.job))
        with patch.object(Holdout, "alerts", recorded):
            fitted = once(lambda: trial.fit(ready.candidates[0])[0])
        model, test = fitted.result, trial.split.test
        self.scorer, search = model.heads[0].scorer, sum(one.seconds for one in searching)
        clean = once(lambda: [model.judge(test.frame) for _ in range(1 + NOISE_RUNS)])
        attack = once(lambda: paper_queries(model, trial))
        self.scored_rows = len(test) * (1 + NOISE_RUNS) + attack.result
        latents = self.scorer.latents(test.frame[:EXPLAINED_ROWS])
        explained = once(lambda: self.scorer.forest.shap(latents))
        self.seconds = [
            network.seconds,
            search,
            fitted.seconds - search,
            clean.seconds + attack.seconds,
            explained.seconds,
        ]


def stack_seconds(stack, ours):
    """Each stage's extrapolated time. Fails unless the stack's results agree with Hedgerow's."""
    scorer, roles, selected = ours.scorer, ours.trial.job.roles, list(ours.scorer.selected)
    fit, held, test = roles.fit.as_in_paper(), roles.selection.as_in_paper(), ours.trial.split.test
    x = np.ascontiguousarray(network_input(scorer.encoder, fit.frame))
    latents, held_latents, test_latents = (scorer.latents(one.frame) for one in (fit, held, test))

    trained = cnn_peers.epoch(stack.network, x, fit.attack)
    agree(trained.result[0], cnn_peers.epoch(Cnn, x, fit.attack).result[0], 5e-3)
    yield trained.seconds * len(fit) * scorer.facts().epochs

    step = len(ours.evaluations) / stack.sampled_masks
    sampled = [ours.evaluations[int((n + 0.5) * step)] for n in range(stack.sampled_masks)]
    tables = [(latents[:, columns], held_latents[:, columns]) for _, columns, _ in sampled]
    search = peer_evaluations(stack.forest, tables, fit.attack)
    scores = [holdout.scores(columns, SEARCH_TREES) for holdout, columns, _ in sampled]
    as_accurate(held.attack, search.result, scores)
    yield search.seconds / SEARCH_TREES * sum(trees for *_, trees in ours.evaluations)

    chosen, asked = (np.ascontiguousarray(one[:, selected]) for one in (latents, test_latents))
    final = once(lambda: stack.forest(stack.sampled_trees).fit(chosen, fit.attack))
    scale = FOREST_TREES / stack.sampled_trees
    yield final.seconds * scale

    network, sample = trained.result[1], x[: cnn_peers.SCORED_ROWS]
    outputs = stack.outputs(network, sample)[1].per(len(sample))
    expected = network.by_windows(torch.from_numpy(sample)).detach()
    agree(outputs.result[:, :LATENTS], expected[:, :LATENTS], 1e-3)
    votes = measure(lambda: final.result.predict_proba(asked)[:, 1], budget=1).per(len(asked))
    as_accurate(test.attack, [votes.result], [scorer.forest.predict(test_latents)])
    yield (outputs.seconds + votes.seconds * scale) * ours.scored_rows

    explain, rows = stack.explainer(final.result), asked[: stack.sampled_explanations]
    explained = once(lambda: explain(rows)).per(len(rows))
    agree(explained.result, Forest.from_sklearn(as_sklearn(final.result)).shap(rows), 1e-5)
    yield explained.seconds * scale * EXPLAINED_ROWS


def whole_audit(path, **options):
    with tempfile.TemporaryDirectory() as out:
        started = time.perf_counter()
        hedgerow.audit(path, detectors=DETECTOR, policies="paper", seeds=SEED, out=out, **options)
        return time.perf_counter() - started


def main():
    if not (path := data_file("unsw-nb15/UNSW_NB15_testing-set.csv.gz")):
        return
    torch.set_num_threads(THREADS)
    whole_audit(path, quick=True)  # compiles
    audit, ours, stacks = whole_audit(path), OurRun(path), {}
    for stack in (FASTEST, PLAIN):
        with peer(stack.name):
            stacks[stack.name] = list(stack_seconds(stack, ours))

    table("The paper's protocol by stage (stacks extrapolated)", "stage", "Hedgerow", *stacks)
    for stage, *seconds in zip(STAGES, ours.seconds, *stacks.values(), strict=True):
        line(stage, *map(duration, seconds))
    print(f"\n{len(ours.evaluations):,} IWHO evaluations, {ours.scored_rows:,} rows scored.")
    heading("The paper's protocol, one seed")
    for name, seconds in stacks.items():
        row("The same stages", name, sum(seconds), sum(ours.seconds), "asserted for each stage")
        row("Our whole audit", name, sum(seconds), audit, "asserted for each stage")


if __name__ == "__main__":
    main()
