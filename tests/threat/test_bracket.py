"""Attacks and proofs against exhaustive enumeration, through the policy and the real scorer."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise, product
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from sklearn.ensemble import RandomForestClassifier

from hedgerow.flows.encoding import TreeView
from hedgerow.flows.profile import PolicySpec, Profile
from hedgerow.threat.answers import Answers
from hedgerow.threat.attacks.multiscale import multiscale_search
from hedgerow.threat.attacks.registry import ATTACKS
from hedgerow.threat.binding import bind_policies
from hedgerow.threat.bracket import attack_once, bracket
from hedgerow.threat.certifier import CertifiableHead
from hedgerow.threat.cheapest import smallest_changes
from hedgerow.threat.cohort import Cohort
from hedgerow.threat.oracle import MAX_QUERIES, Oracle
from hedgerow.threat.wording import change_in_words
from hedgerow.trees import Forest

SPEC = PolicySpec(
    budgets=[0.1, 0.3, 0.6],
    change={"pkts": {"direction": "up"}, "size": {}},
    follow={"total": "size + 2 * pkts", "mean": "size / pkts"},
)


@dataclass(frozen=True)
class Target:
    score: Callable
    threshold: float

    def judge(self, flows):
        score = self.score(flows)
        return SimpleNamespace(score=score, alert=score >= self.threshold)


def scene(seed, scale=1.0):
    """Whole mutable columns, so that every allowed flow can be listed."""
    rng = np.random.default_rng(seed)
    pkts, size, kept = (rng.integers(0, top, 400).astype(float) for top in (8, 16, 5))
    mean = np.divide(size, pkts, out=np.zeros(400), where=pkts > 0)
    total = np.maximum(size + 2 * pkts + rng.integers(-2, 2, 400), 0)
    frame = pl.DataFrame({"pkts": pkts, "size": size, "kept": kept, "total": total, "mean": mean})
    attack = np.sin(size / 3 + kept) + np.cos(mean) + total / 30 + rng.normal(0, 0.4, 400) > 0.5

    def encode(flows):
        return flows.to_numpy() * scale + (scale != 1)

    trees = RandomForestClassifier(6, max_depth=5, random_state=seed).fit(encode(frame), attack)
    forest = Forest.from_sklearn(trees)
    target = Target(lambda flows: forest.margin(encode(flows)), 0.45)
    (policy,) = bind_policies(
        {"p": SPEC},
        frame,
        dict.fromkeys(frame.columns, "number"),
        Profile(name="p", units={"size": "bytes"}),
    )
    cohort = Cohort(policy, frame.filter(target.score(frame) >= 0.45).head(60))
    return (
        cohort,
        target,
        CertifiableHead(TreeView(forest, encode, tuple(frame.columns)), 0.45),
        rng,
    )


def evadable(cohort, target, budget):
    found = []
    for row, (lower, upper) in enumerate(zip(*cohort.box(budget), strict=True)):
        points = np.array(
            [*product(*(np.arange(a, b + 1) for a, b in zip(lower, upper, strict=True)))]
        )
        scores = target.score(cohort.flows(np.full(len(points), row), points))
        found.append(scores.min() < target.threshold)
    return np.array(found)


@pytest.mark.parametrize(("seed", "scale"), [(0, 1.0), (1, 1.0), (2, 1.0), (3, 0.37), (4, -2.0)])
def test_the_bracket_holds_the_truth_and_is_tight(seed, scale):
    cohort, target, head, rng = scene(seed, scale)
    found = bracket(cohort, target, [head], cohort.original, 2, rng)
    assert found.contradictions == 0
    assert found.results[0].safe.all()
    assert not found.results[0].evaded.any()
    for result in found.results:
        truth = evadable(cohort, target, result.budget)
        assert not (result.evaded & ~truth).any()
        assert not (result.safe & truth).any()
        assert (result.safe | result.evaded).mean() >= 0.9
    for smaller, larger in pairwise(found.results):
        assert (larger.evaded >= smaller.evaded).all()
        assert (larger.by_paper >= smaller.by_paper).all()
    assert 0 < found.results[1].evaded.mean() < found.results[-1].evaded.mean()


@pytest.mark.parametrize("attack", ATTACKS.values(), ids=ATTACKS)
def test_every_query_is_valid_and_counted(attack):
    cohort, target, _, rng = scene(5)
    asked, rows = [], np.arange(len(cohort))
    spy = Target(lambda flows: asked.append(flows) or target.score(flows), target.threshold)
    oracle = Oracle(cohort, spy, rows, target.score(cohort.frame))
    attack_once(attack.search, oracle, 0.3, np.ones(len(rows), bool), cohort.original, rng)
    queries = pl.concat(asked[:-1])  # the last call is the recheck
    # A repeat is counted but not scored. What follows a success in its batch is the reverse.
    assert queries.height < oracle.queries.sum() + 8 * oracle.evaded.sum()
    assert oracle.queries.max() <= MAX_QUERIES
    assert (queries["size"] == queries["size"].round()).all()
    assert queries["size"].is_between(0, 15).all()

    before, after = cohort.frame, cohort.flows(rows, oracle.best)
    step = after - before
    assert (step["kept"] == 0).all()
    assert step["pkts"].is_between(0, 0.3 * 7).all()
    assert (step["size"].abs() <= 0.3 * 15).all()
    assert (after["total"] == (before["total"] + step["size"] + 2 * step["pkts"]).clip(0)).all()
    assert ((target.score(after) < target.threshold) == oracle.evaded).all()
    assert oracle.evaded.any()


@pytest.mark.parametrize("seed", range(5))
def test_asking_in_turn_is_asking_one_after_another(seed):
    cohort, target, _, rng = scene(seed)
    rows = np.arange(len(cohort))
    together, apart = (Oracle(cohort, target, rows, target.score(cohort.frame)) for _ in range(2))
    for oracle in (together, apart):
        oracle.open(0.1, rows % 7 > 0, max_queries=6)
    for _ in range(3):
        proposed = cohort.original[:, None] + rng.integers(-1, 2, (len(rows), 4, 2))
        _, scores = together.ask_in_turn(rows, proposed, cohort.original)
        for turn in range(4):
            assert (apart.ask(rows, proposed[:, turn], cohort.original)[1] == scores[:, turn]).all()
    for state in ("queries", "evaded", "best", "best_score", "rejected"):
        np.testing.assert_array_equal(getattr(together, state), getattr(apart, state))
    assert together.evaded.any()
    assert together.queries.max() == 6


def test_remembered_answers_are_the_detectors_own():
    rng, scored = np.random.default_rng(0), []

    def judge(rows, values):
        scored.append(len(rows))
        return (score := np.sin(rows + values @ [1, 10, 100])), score > 0

    answers = Answers(20, judge)
    for _ in range(50):
        rows, values = rng.integers(20, size=200), rng.integers(-1, 3, (200, 3)) * 1.0
        score, alert = answers(rows, values)
        np.testing.assert_allclose(score, np.sin(rows + values @ [1, 10, 100]))
        assert (alert == (score > 0)).all()
    assert sum(scored) < 50 * 200 / 3


def needles(score):
    """The full search and the one that gives up, on 2,000 flows of which 40 have no gap."""
    rng, rows = np.random.default_rng(0), np.arange(2_000)
    frame = pl.DataFrame({"size": rng.random(2_000), "gap": np.where(rows >= 1_960, 0.0, 0.3)})
    spec = PolicySpec(budgets=[1.0], change={"size": {}})
    kinds = dict.fromkeys(frame.columns, "number")
    (policy,) = bind_policies({"p": spec}, frame, kinds, Profile(name="p"))
    target = Target(lambda f: score((f["gap"] + (f["size"] - 0.3).abs()).to_numpy()), 0.5)
    cohort, oracles = Cohort(policy, frame), []
    for search in (multiscale_search, ATTACKS["multi-scale"].search):
        oracles.append(Oracle(cohort, target, rows, target.score(frame)))
        attack_once(search, oracles[-1], 1.0, rows >= 0, cohort.original, rng)
    return oracles


def test_no_flow_is_given_up_where_the_score_is_flat():
    full, sparing = needles(lambda distance: (distance > 0.001) * 1.0)
    assert sparing.queries[~sparing.evaded].min() == MAX_QUERIES
    assert sparing.evaded.sum() == full.evaded.sum()


def test_a_search_that_gives_up_still_finds_the_few_flows_near_the_threshold():
    full, sparing = needles(lambda distance: 0.4999 + distance / 9)
    assert full.evaded.sum() == sparing.evaded.sum() == 40
    assert sparing.queries.sum() < full.queries.sum() / 2


def test_a_success_that_does_not_repeat_is_not_counted():
    cohort, _, _, rng = scene(6)
    answers = iter([0.0])
    fickle = Target(lambda flows: np.full(flows.height, next(answers, 1.0)), 0.5)
    oracle = Oracle(cohort, fickle, np.arange(1), np.ones(1))
    attack_once(ATTACKS["multi-scale"].search, oracle, 0.6, np.ones(1, bool), cohort.original, rng)
    assert not oracle.evaded.any()


def test_examples_are_shrunk_and_put_in_words():
    cohort, _, _, _ = scene(7)
    row = np.flatnonzero(cohort.original[:, 1] == 5)[:1]
    target = Target(lambda flows: (flows["size"] < 8).to_numpy() * 1.0, 0.5)
    (values,) = smallest_changes(cohort, target, row, cohort.box(0.6).upper[row])
    assert change_in_words(cohort.policy, cohort.original[row[0]], values) == "add 3 bytes (size)"
