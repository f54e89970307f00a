"""The upper end of the bracket: flows that no change within a budget can get past the trees.

A certifier's witness may be no flow that the sender can make, so each is rebuilt through the
policy and rescored. Where one fails, the box is halved, which narrows the followers' intervals.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hedgerow.core.arrays import Bools, Floats, Ints
from hedgerow.threat.certifier import HUGE, CertifiableHead, Certifier, Finding
from hedgerow.threat.cohort import Box, Cohort
from hedgerow.threat.formula import columns_of, linear_weights
from hedgerow.threat.oracle import Target, confirmed

_GUESSES = 6  # points tried in each witness's box
_EFFORT_IN_HALVES = 1_000_000  # halving is for spurious witnesses, not for hard searches
_MOST_BOXES = 12  # open at once for one flow


class Decisions(NamedTuple):
    safe: Bools
    evaded: Bools
    values: Floats  # where evaded, the mutable values that do it
    hopeless: Bools  # no effort could prove it safe, in this box or a larger one


class Prover:
    """A flow is safe in a box if any one head is sure to alert all over it."""

    def __init__(self, cohort: Cohort, target: Target, heads: Sequence[CertifiableHead]) -> None:
        self.cohort, self.target = cohort, target
        self._certifiers = [Certifier(cohort, head) for head in heads]
        formulas = [one.exact_formula for one in cohort.policy.followers if one.exact_formula]
        curved = {n for one in formulas if linear_weights(one) is None for n in columns_of(one)}
        self._worth_halving = np.array(
            [c.name in curved or c.whole or len(heads) > 1 for c in cohort.policy.mutable]
        )
        self._floor = np.array([column.floor for column in cohort.policy.mutable]) / 100

    def _guesses(self, rows: Ints, finding: Finding, box: Box) -> list[Floats]:
        """The witness, rounded into its region; then points further inside that region."""
        region = self.cohort.snapped(finding.region, rows)
        nearest = np.clip(finding.point, region.lower, np.maximum(*region))
        span = np.clip(
            np.minimum(region.upper, 1e3 * (np.abs(nearest) + 1)) - region.lower, 0, None
        )
        rng = np.random.default_rng(0)
        inward = nearest + 1e-6 * (region.lower + span / 2 - nearest)
        spread = [
            region.lower + span * rng.random(len(self._floor)) ** 3 for _ in range(_GUESSES - 2)
        ]
        return [self.cohort.project(rows, guess, box) for guess in (nearest, inward, *spread)]

    def _halves(self, rows: Ints, box: Box) -> Box:
        """Each box cut, on a log scale, across its widest column: all low halves, then all high."""
        start = np.abs(box.lower) + self._floor
        reach = self.cohort.practical(box, rows).upper - box.lower
        width = np.nan_to_num(np.log1p(np.maximum(reach, 0) / start)) * self._worth_halving
        each, column = np.arange(len(rows)), width.argmax(axis=1)
        cut = (box.lower + start * np.expm1(width / 2))[each, column]
        whole = self.cohort.whole[rows, column]
        low, high = box.upper.copy(), box.lower.copy()
        low[each, column] = np.minimum(np.where(whole, np.floor(cut), cut), low[each, column])
        high[each, column] = np.minimum(low[each, column] + whole, box.upper[each, column])
        return Box(np.concatenate([box.lower, high]), np.concatenate([low, box.upper]))

    def _evades_loosely(self, rows: Ints, values: Floats, loose: dict[str, Floats]) -> Bools:
        """Whether the free followers get these flows past, in which case no proof can exist."""
        finite = {name: np.clip(column, -HUGE, HUGE) for name, column in loose.items()}
        columns = self.cohort.changed(rows, values) | finite
        return ~self.target.judge(self.cohort.with_columns(rows, columns)).alert

    def _realise(self, rows: Ints, finding: Finding, box: Box, budget: float) -> Decisions:
        """What becomes of one certifier's witnesses when they are rebuilt as real flows."""
        guesses, values = self._guesses(rows, finding, box), self.cohort.original[rows]
        evaded, hopeless = np.zeros(len(rows), bool), np.zeros(len(rows), bool)
        for guess in guesses:
            if len(tried := np.flatnonzero(finding.suspect & ~evaded)):
                real = tried[confirmed(self.cohort, self.target, rows[tried], guess[tried], budget)]
                evaded[real], values[real] = True, guess[real]
        if finding.loose and (left := finding.suspect & ~evaded).any():
            loose = {name: column[left] for name, column in finding.loose.items()}
            hopeless[left] = self._evades_loosely(rows[left], guesses[0][left], loose)
        return Decisions(finding.safe, evaded, values, hopeless)

    def _examine(self, rows: Ints, box: Box, budget: float, effort: int) -> tuple[Decisions, Bools]:
        """The decision in each box, and whether halving it might still settle it."""
        safe, evaded, suspect, hopeless = (np.zeros(len(rows), bool) for _ in range(4))
        values = self.cohort.original[rows]
        for certify in self._certifiers:
            if not len(left := np.flatnonzero(~safe & ~evaded)):
                break
            finding = certify(rows[left], box.take(left), effort)
            safe[left] = finding.safe
            if finding.suspect.any():
                found = self._realise(rows[left], finding, box.take(left), budget)
                evaded[left], values[left] = found.evaded, found.values
                suspect[left] |= finding.suspect
                hopeless[left] |= found.hopeless
        return Decisions(safe, evaded, values, hopeless), suspect & ~hopeless

    def prove(self, rows: Ints, budget: float, effort: int, halvings: int = 0) -> Decisions:
        """Rows that come back neither safe nor evaded are undecided."""
        evaded, undecided, hopeless = (np.zeros(len(rows), bool) for _ in range(3))
        values = self.cohort.original[rows]
        owner, box = np.arange(len(rows)), self.cohort.box(budget).take(rows)
        for left in reversed(range(1 + halvings * self._worth_halving.any())):
            if not len(owner):
                break
            decided, hopeful = self._examine(rows[owner], box, budget, effort)
            effort = min(effort, _EFFORT_IN_HALVES)
            evaded[owner[decided.evaded]] = True
            values[owner[decided.evaded]] = decided.values[decided.evaded]
            hopeless[owner[decided.hopeless]] = True
            unsettled = ~decided.safe & ~evaded[owner]
            crowded = np.bincount(owner[unsettled], minlength=len(rows))[owner] > _MOST_BOXES // 2
            undecided[owner[unsettled & (~hopeful | crowded | (left == 0))]] = True
            again = unsettled & ~undecided[owner]
            owner, box = np.tile(owner[again], 2), self._halves(rows[owner[again]], box.take(again))
        return Decisions(~evaded & ~undecided, evaded, values, hopeless)
