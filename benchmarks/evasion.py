"""The multi-scale search beside Algorithm 1 and ART's HopSkipJump, at equal queries.

Every attack starts cold, on the same flows, through the same policy and scorer, and a flow counts
as evaded at its first query that raises no alert. This compares strength only: ART attacks one
flow at a time, so a timing would measure how it is called.
"""

import logging

import numpy as np

import hedgerow
from benchmarks.harness import data_file, line, peer, table
from hedgerow.auditing.plan import Request, prepare
from hedgerow.auditing.trial import Trial
from hedgerow.detectors.settings import Settings
from hedgerow.threat.attacks.registry import ATTACKS
from hedgerow.threat.bracket import attack_once
from hedgerow.threat.cohorts import cohort_of
from hedgerow.threat.oracle import MAX_QUERIES, Oracle

TABLES = {
    "UNSW-NB15": "unsw-nb15/UNSW_NB15_testing-set.csv.gz",
    "ToN-IoT": "ton-iot/train_test_network.csv.gz",
    "RT-IoT2022": "rt-iot2022/RT_IOT2022.csv.gz",
    "NF-BoT-IoT": "bot-iot/NF-BoT-IoT-v2_reduced.csv.gz",
}
DETECTORS = ["forest", "booster", "cnn-rf", "scae-agru"]
BUDGETS = {"paper": 0.2, "padding": 10.0, "header": 1.0}
FLOWS, SEED = 100, 2027


class Finished(Exception):
    """The flow is evaded or its queries are spent."""


def hop_skip_jump(oracle, _benign, _rng):
    """ART attacks one flow at a time, in the unit cube that stands for its box."""
    from art.attacks.evasion import HopSkipJump
    from art.estimators.classification import BlackBoxClassifier

    for slot in oracle.active():
        lower, upper = (np.nan_to_num(side[slot]) for side in oracle.box)
        start = (np.nan_to_num(oracle.original[slot]) - lower) / np.maximum(upper - lower, 1e-300)
        start, slots = start.astype(np.float32)[None], np.array([slot])

        def labels(points, slots=slots, lower=lower, upper=upper, start=start):
            for point in (point for point in points if (point != start[0]).any()):
                oracle.ask(slots, (lower + point * (upper - lower))[None], np.nan * start)
                if slots[0] not in oracle.active():
                    raise Finished
            return np.tile([0, 1], (len(points), 1))

        classifier = BlackBoxClassifier(labels, start.shape[1:], 2, clip_values=(0, 1))
        try:
            HopSkipJump(classifier, norm=np.inf, init_size=MAX_QUERIES, verbose=False).generate(
                start
            )
        except Finished:
            continue


def run(attack, trial, model, policy):
    """The finished oracle."""
    test, fit, rng = trial.split.test, trial.job.roles.fit, np.random.default_rng(SEED)
    detected = np.flatnonzero(test.attack & model.judge(test.frame).alert)
    cohort = cohort_of(policy, test.frame[rng.permutation(detected)[:FLOWS]])
    benign = cohort.values_of(fit.frame.filter(~fit.attack))
    rows = np.arange(len(cohort))
    oracle = Oracle(cohort, model, rows, model.judge(cohort.frame).score)
    attack_once(attack, oracle, BUDGETS[policy.name], np.ones(len(rows), bool), benign, rng)
    return oracle


def evaded(oracle, queries=MAX_QUERIES):
    return f"{np.mean(oracle.evaded & (oracle.queries <= queries)):.0%}"


def main():
    logging.getLogger("art").setLevel(logging.ERROR)
    attacks = "HopSkipJump", "Algorithm 1", "search", "search, 64 queries"
    table(f"Evaded, of {FLOWS} flows", "data", "detector", "policy", *attacks)
    for title, name in TABLES.items():
        if not (path := data_file(name)):
            continue
        request = Request(Settings.of(quick=True), [(None, one) for one in DETECTORS], seeds=[SEED])
        ready = prepare(hedgerow.read_flows(path), request)
        trial = Trial(ready.plan, SEED)
        trial.job.predicts_classes = False
        for candidate in ready.candidates:
            model, _ = trial.fit(candidate)
            for policy in (one for one in trial.job.policies if one.name in BUDGETS):
                paper, search = (run(a.search, trial, model, policy) for a in ATTACKS.values())
                theirs = "-"
                with peer("ART"):
                    theirs = evaded(run(hop_skip_jump, trial, model, policy))
                cells = [title, candidate.name, policy.name, theirs, evaded(paper), evaded(search)]
                line(*cells, evaded(search, MAX_QUERIES // 2))


if __name__ == "__main__":
    main()
