"""What an attack is given: a way to ask for scores, which projects and counts every question."""

from functools import partial
from typing import Protocol

import numpy as np
import polars as pl

from hedgerow.core.arrays import Bools, Floats, Ints
from hedgerow.threat.answers import Answers
from hedgerow.threat.cohort import Box, Cohort

MAX_QUERIES = 128


class Judgement(Protocol):
    @property
    def score(self) -> Floats: ...

    @property
    def alert(self) -> Bools: ...


class Target(Protocol):
    """A detector as an attacker sees it. Every Model is one."""

    @property
    def threshold(self) -> float: ...

    def judge(self, flows: pl.DataFrame) -> Judgement: ...


def _judge(cohort: Cohort, target: Target, rows: Ints, values: Floats) -> tuple[Floats, Bools]:
    verdicts = target.judge(cohort.flows(rows, values))
    return verdicts.score, verdicts.alert


def lowest(values: Floats, scores: Floats) -> tuple[Floats, Floats]:
    """Of each slot's turns, the first with the lowest score."""
    best = np.arange(len(scores)), scores.argmin(axis=1)
    return values[best], scores[best]


class Oracle:
    """One attack's progress on some flows of a cohort, kept from each budget to the next.

    Attacks address flows by slot. A flow may fill several slots, for repeated attempts.
    """

    def __init__(self, cohort: Cohort, target: Target, rows: Ints, scores: Floats) -> None:
        self.cohort, self.target, self.rows = cohort, target, rows
        self.original = cohort.original[rows]
        self.best, self.best_score = self.original.copy(), scores.copy()
        self.evaded = np.zeros(len(rows), bool)
        self.rejected = 0
        self.score_moved = False
        self._first_score = scores
        self._answers = Answers(len(rows), partial(_judge, cohort, target))
        self.open(0.0, self.evaded)

    def open(
        self,
        budget: float,
        wanted: Bools,
        max_queries: int = MAX_QUERIES,
        only: Bools | None = None,
    ) -> None:
        """Start on a budget, with a fresh allowance of queries for the `wanted` slots.

        With `only`, the other mutable values stay as they came.
        """
        self.budget = budget
        self.box = self.cohort.practical(self.cohort.box(budget).take(self.rows), self.rows)
        if only is not None:
            self.box = Box(*(np.where(only, end, self.original) for end in self.box))
        self.queries = np.zeros(len(self.rows), np.int64)
        self._allowance = max_queries * (wanted & (self.box.upper > self.box.lower).any(axis=1))

    def active(self) -> Ints:
        """Slots that are still detected and have queries left."""
        return np.flatnonzero(~self.evaded & (self.queries < self._allowance))

    def ask(self, slots: Ints, proposed: Floats, known: Floats) -> tuple[Floats, Floats]:
        """The projected proposals and their scores, one for each of `slots`, which differ.

        A proposal is rejected, at no cost and with an infinite score, if it projects onto
        `known`. So is one for a slot that is no longer active.
        """
        values, scores = self.ask_in_turn(slots, proposed[:, None], known)
        return values[:, 0], scores[:, 0]

    def ask_in_turn(self, slots: Ints, proposed: Floats, known: Floats) -> tuple[Floats, Floats]:
        """As if each turn of the (slots, turns, values) proposals were asked after the last.

        They are scored in one batch, as much of a batch's cost does not depend on its size.
        """
        left = (self._allowance[slots] - self.queries[slots]) * ~self.evaded[slots]
        own = np.broadcast_to(slots[:, None], proposed.shape[:2])
        live, values = np.broadcast_to(left[:, None] > 0, own.shape), proposed.copy()
        if live.any():
            box = self.box.take(own[live])
            values[live] = self.cohort.project(self.rows[own[live]], proposed[live], box)
        new = ((values != known[:, None]) & ~np.isnan(values)).any(axis=2)
        live = new.cumsum(axis=1) - new < left[:, None]
        scores, missed, asked = np.full(own.shape, np.inf), np.zeros(own.shape, bool), live & new
        if asked.any():
            scores[asked], alerts = self._answers(self.rows[own[asked]], values[asked])
            missed[asked] = ~alerts
        live &= missed.cumsum(axis=1) == missed  # up to the first success
        scores[~live], asked = np.inf, live & new
        self.rejected += int((live & ~new).sum())
        self.queries[slots] += asked.sum(axis=1)
        self.evaded[slots] |= missed.any(axis=1)
        self.score_moved |= bool((scores[asked] != self._first_score[own[asked]]).any())
        self.keep_if_better(slots, *lowest(values, scores))
        return values, scores

    def keep_if_better(self, slots: Ints, values: Floats, scores: Floats) -> None:
        better = scores < self.best_score[slots]
        self.best[slots[better]], self.best_score[slots[better]] = values[better], scores[better]

    def copy_progress(self, source: Ints, slots: Ints) -> None:
        """Each of `slots` goes on from where its `source` has got to."""
        for state in (self.best, self.best_score, self.evaded):
            state[slots] = state[source]

    def close(self) -> None:
        """Recheck each success against the policy and the scorer, and drop any that fails."""
        slots = np.flatnonzero(self.evaded & (self.queries > 0))
        real = confirmed(self.cohort, self.target, self.rows[slots], self.best[slots], self.budget)
        failed = slots[~real]
        self.evaded[failed] = False
        self.best[failed], self.best_score[failed] = (
            self.original[failed],
            self._first_score[failed],
        )
        self.rejected += len(failed)


class Search(Protocol):
    def __call__(self, oracle: Oracle, benign: Floats, rng: np.random.Generator) -> None:
        """Spend the open budget's queries. `benign` holds mutable values of benign flows."""


def confirmed(cohort: Cohort, target: Target, rows: Ints, values: Floats, budget: float) -> Bools:
    """Which of these changes the policy allows and the detector misses."""
    valid = cohort.is_valid(rows, values, budget)
    if valid.any():
        valid[valid] = ~_judge(cohort, target, rows[valid], values[valid])[1]
    return valid
