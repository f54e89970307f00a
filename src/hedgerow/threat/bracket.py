"""Evasion from both sides, over nested budgets: attacks from below, and proofs from above."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hedgerow.core.arrays import Bools, Floats, Ints
from hedgerow.core.progress import track
from hedgerow.threat.attacks.registry import ATTACKS, Attack
from hedgerow.threat.certifier import CertifiableHead
from hedgerow.threat.cohort import Cohort
from hedgerow.threat.oracle import Oracle, Search, Target, confirmed, lowest
from hedgerow.threat.proof import Prover
from hedgerow.trees.certifying import DEFAULT_EFFORT

_LEAST_BUDGET_IN_PAPER = 0.2
_FIRST_BATCH = 48
_MOST_UNDECIDED = 0.25  # each such flow takes the whole effort, so smaller budgets go first
_SPOT_CHECKS = 32  # flows that are attacked even when proved safe, as a check on the proof


class ProofEffort(NamedTuple):
    leaves: int  # examined for one flow, at most
    worthwhile: float  # the share of a batch that must be settled for the next to be tried
    halvings: int = 0


_QUICK = ProofEffort(DEFAULT_EFFORT // 50, 0.04)
_THOROUGH = ProofEffort(DEFAULT_EFFORT, 0.04, halvings=8)
# Under actions most of the gap lies in columns that have no formula, which no effort narrows.
_MODERATE = ProofEffort(DEFAULT_EFFORT // 10, 0.3)


@dataclass(frozen=True)
class BudgetResult:
    """What is known at one budget, for each flow of the cohort."""

    budget: float
    by_paper: Bools  # (attack seeds, flows): evaded by a published attack
    evaded: Bools
    safe: Bools | None  # None where there is no proof
    queries: float  # the published attacks' mean, over the flows that they attacked at this budget
    rejected: int


@dataclass(frozen=True)
class Bracket:
    results: list[BudgetResult]
    values: Floats  # for each evaded flow, the first change that did it
    score_moved: bool
    contradictions: int  # flows both proved safe and evaded, which must be none


def usable_heads(cohort: Cohort, heads: Sequence[CertifiableHead]) -> list[CertifiableHead]:
    if not cohort.policy.is_provable:
        return []
    return [head for head in heads if not head.view.stepped & set(cohort.moving)]


def attack_once(
    search: Search,
    oracle: Oracle,
    budget: float,
    wanted: Bools,
    benign: Floats,
    rng: np.random.Generator,
) -> None:
    oracle.open(budget, wanted)
    search(oracle, benign, rng)
    oracle.close()


def _growing_batches(rows: Ints) -> Iterator[Ints]:
    size = _FIRST_BATCH
    while len(rows):
        yield rows[:size]
        rows, size = rows[size:], 4 * size


class _BudgetSweep:
    def __init__(
        self, cohort: Cohort, target: Target, heads: Sequence[CertifiableHead], attack_seeds: int
    ) -> None:
        rows, scores = np.arange(len(cohort)), target.judge(cohort.frame).score
        self.cohort, self.target = cohort, target
        self.oracles: dict[Attack, Oracle] = {}
        for attack in ATTACKS.values():
            runs = attack_seeds if attack.published else 1
            # A flow's runs lie side by side, where a detector can share their work.
            self.oracles[attack] = Oracle(cohort, target, rows.repeat(runs), scores.repeat(runs))
        self.prover = Prover(cohort, target, heads) if heads else None
        self.evaded, self.values = np.zeros(len(rows), bool), cohort.original.copy()
        self.too_hard = np.zeros(len(rows), bool)
        self.spot_checked, self.attack_seeds = rows < _SPOT_CHECKS, attack_seeds

    def record(self, rows: Ints, values: Floats) -> None:
        new = ~self.evaded[rows]
        self.values[rows[new]], self.evaded[rows[new]] = values[new], True

    def try_values(self, values: Floats, budget: float) -> None:
        rows = np.flatnonzero(~self.evaded & (values != self.cohort.original).any(axis=1))
        if not len(rows):
            return
        values = self.cohort.project(rows, values[rows], self.cohort.box(budget).take(rows))
        real = confirmed(self.cohort, self.target, rows, values, budget)
        self.record(rows[real], values[real])

    def proved(self, among: Bools, budget: float, effort: ProofEffort) -> Bools:
        safe = np.zeros(len(among), bool)
        if not self.prover:
            return safe
        for rows in _growing_batches(np.flatnonzero(among & ~self.evaded & ~self.too_hard)):
            decided = self.prover.prove(rows, budget, effort.leaves, effort.halvings)
            safe[rows] = decided.safe
            self.too_hard[rows] |= decided.hopeless
            self.record(rows[decided.evaded], decided.values[decided.evaded])
            if (decided.safe | decided.evaded).mean() < effort.worthwhile:
                break
        return safe

    def prove_at_largest(self) -> tuple[Bools, Floats]:
        """The flows that are safe at every budget, and the values that get others past at last."""
        safe, values = np.zeros(len(self.evaded), bool), self.cohort.original.copy()
        if not self.prover:
            return safe, values
        policy = self.cohort.policy
        effort = _QUICK if policy.actions else _THOROUGH
        for rows in _growing_batches(np.arange(len(safe))):
            decided = self.prover.prove(rows, policy.budgets[-1], effort.leaves)
            safe[rows], values[rows] = decided.safe, decided.values
            undecided = ~(decided.safe | decided.evaded | decided.hopeless)
            is_costly = effort is _THOROUGH and undecided.mean() > _MOST_UNDECIDED
            if is_costly or decided.safe.mean() < effort.worthwhile:
                break
        return safe, values

    def _run_published(
        self, attack: Attack, budget: float, wanted: Bools, benign: Floats, rng: np.random.Generator
    ) -> None:
        """Below the paper's own budgets there is one run, which stands for each attack seed."""
        oracle = self.oracles[attack]
        slots = np.arange(len(oracle.rows))
        runs = slots if budget >= _LEAST_BUDGET_IN_PAPER else slots - slots % self.attack_seeds
        attack_once(
            attack.search, oracle, budget, wanted[oracle.rows] & (runs == slots), benign, rng
        )
        oracle.copy_progress(runs, slots)

    def _run_own(
        self, attack: Attack, budget: float, wanted: Bools, benign: Floats, rng: np.random.Generator
    ) -> None:
        """It goes on from the best that any attack has found."""
        oracle = self.oracles[attack]
        for other in self.oracles.values():
            by_flow = other.best.reshape(len(wanted), -1, other.best.shape[1])
            values, scores = lowest(by_flow, other.best_score.reshape(len(wanted), -1))
            oracle.keep_if_better(oracle.rows, values, np.where(self.evaded, np.inf, scores))
        attack_once(attack.search, oracle, budget, wanted & ~self.evaded, benign, rng)

    def run_attacks(
        self, published: bool, budget: float, safe: Bools, benign: Floats, rng: np.random.Generator
    ) -> None:
        run = self._run_published if published else self._run_own
        for attack, oracle in self.oracles.items():
            if attack.published == published:
                run(attack, budget, ~safe | self.spot_checked, benign, rng)
                self.record(oracle.rows[oracle.evaded], oracle.best[oracle.evaded])

    def at_budget(
        self, budget: float, always_safe: Bools, benign: Floats, rng: np.random.Generator
    ) -> BudgetResult:
        """Cheap proofs, then the searches, then costly proofs on what is left."""
        published = [oracle for attack, oracle in self.oracles.items() if attack.published]
        rejected_before = sum(oracle.rejected for oracle in published)
        safe = always_safe | (budget == 0)  # every flow of the cohort is detected as it stands
        safe |= self.proved(~safe, budget, _QUICK)
        self.run_attacks(True, budget, safe, benign, rng)
        self.run_attacks(False, budget, safe, benign, rng)
        safe |= self.proved(~safe, budget, _MODERATE if self.cohort.policy.actions else _THOROUGH)
        # A flow left undecided in a smaller box will not be proved in a larger one.
        self.too_hard |= ~safe & ~self.evaded
        queries = np.concatenate([oracle.queries[oracle.queries > 0] for oracle in published])
        by_paper = np.any([oracle.evaded for oracle in published], axis=0)
        return BudgetResult(
            budget=budget,
            by_paper=by_paper.reshape(-1, self.attack_seeds).T,
            evaded=self.evaded.copy(),
            safe=safe if self.prover else None,
            queries=float(queries.mean()) if len(queries) else 0.0,
            rejected=sum(oracle.rejected for oracle in published) - rejected_before,
        )


def bracket(
    cohort: Cohort,
    target: Target,
    heads: Sequence[CertifiableHead],
    benign: Floats,
    attack_seeds: int,
    rng: np.random.Generator,
    hints: Sequence[Floats] = (),
) -> Bracket:
    """Every flow of the cohort must be detected as it stands. The first result is at budget 0.

    Each of `hints` has values for every flow, which are tried first at the largest budget.
    """
    sweep, budgets = (
        _BudgetSweep(cohort, target, heads, attack_seeds),
        (0.0, *cohort.policy.budgets),
    )
    always_safe, witnesses = sweep.prove_at_largest()
    results = []
    for budget in track(budgets, cohort.policy.name):
        for values in (witnesses, *hints) if budget == budgets[-1] else ():
            sweep.try_values(values, budget)
        results.append(sweep.at_budget(budget, always_safe, benign, rng))
    proved, contradicted = always_safe.copy(), np.zeros(len(cohort), bool)
    for result in reversed(results):  # safe in a box is safe in every smaller one
        if result.safe is not None:
            proved |= result.safe
            contradicted |= proved & result.evaded
            result.safe[:] = proved & ~result.evaded
    moved = any(oracle.score_moved for oracle in sweep.oracles.values())
    return Bracket(results, sweep.values, moved, int(contradicted.sum()))
