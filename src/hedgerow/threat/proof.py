"""The upper end of the bracket: flows that no change within a budget can get past the trees.

The forest's certifier sees plain boxes, in which a follower may take any value that interval
arithmetic allows. That can only widen what it must rule out, so a proof stands. Its witnesses
may not, so each is rebuilt through the policy and rescored. Where one fails, the box is halved,
which narrows the followers' intervals.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hedgerow.core.arrays import Bools, Floats, Ints
from hedgerow.flows.encoding import TreeView
from hedgerow.threat.cohort import Box, Cohort
from hedgerow.threat.formula import columns_of, linear_weights
from hedgerow.threat.oracle import Target, confirmed
from hedgerow.trees import Certificates, Link

_HUGE = 1e36  # stands for infinity on its way through an encoder
_GUESSES = 6  # points tried in each witness's box
_EFFORT_IN_HALVES = 1_000_000  # halving is for spurious witnesses, not for hard searches
_MOST_BOXES = 12  # open at once for one flow


@dataclass(frozen=True)
class CertifiableHead:
    """Trees that raise an alert wherever their margin is at least `cut`."""

    view: TreeView
    cut: float


class Outcome(NamedTuple):
    safe: Bools
    evaded: Bools
    values: Floats  # where evaded, the mutable values that do it
    hopeless: Bools  # no effort could prove it safe, in this box or a larger one


class _Finding(NamedTuple):
    safe: Bools
    suspect: Bools  # the certifier found a region that evades
    point: Floats
    region: Box
    loose: dict[str, Floats]  # the witness's values of the followers that have no formula


def moving_columns(cohort: Cohort) -> list[str]:
    return [*cohort.names, *(one.name for one in cohort.policy.followers)]


class _Certifier:
    """Carries boxes into one forest's coordinates, and witnesses back."""

    def __init__(self, cohort: Cohort, head: CertifiableHead) -> None:
        self.cohort, self.head = cohort, head
        self.sources = np.array(head.view.sources)
        self.encoded = head.view.encode(cohort.frame)
        probe = dict.fromkeys(moving_columns(cohort), np.array([0.0, 1.0]))
        self.intercept, one = head.view.encode(cohort.with_columns(np.zeros(2, int), probe))
        self.slope = one - self.intercept

    def _place(self, name: str) -> int | None:
        """The matrix column that is this flow column, unchanged."""
        same = (self.sources == name) & (self.slope == 1) & (self.intercept == 0)
        return int(same.argmax()) if same.any() else None

    def _links(self, rows: Ints, box: Box) -> list[Link]:
        cohort, links = self.cohort, []
        for follower in cohort.policy.followers:
            weights = linear_weights(follower.formula) if follower.formula is not None else None
            moved = {n: w for n, w in (weights or {}).items() if n in moving_columns(cohort)}
            places = [self._place(name) for name in (follower.name, *moved)]
            if not moved or None in places or not set(moved) <= set(cohort.names):
                continue
            index, weight = [cohort.names.index(n) for n in moved], np.array([*moved.values()])
            link, old = cohort.links[follower.name], cohort.frame[follower.name].to_numpy()[rows]
            rest = link.base[rows] - (cohort.original[rows][:, index] * weight).sum(axis=1)
            offset = link.offset[rows] + rest
            least = np.minimum(box.lower[:, index] * weight, box.upper[:, index] * weight).sum(
                axis=1
            )
            # The sum does not hold for a flow where the follower is rounded or stopped at zero.
            exact = ~np.isnan(old) & (follower.signed | (least + offset >= np.minimum(old, 0)))
            if follower.whole:
                exact &= cohort.whole[rows][:, index].all(axis=1) & (offset == np.round(offset))
                exact &= (weight == np.round(weight)).all()
            target, *terms = (place for place in places if place is not None)
            links.append(Link(target, tuple(terms), tuple(weight), np.where(exact, offset, np.nan)))
        return links

    def _encoded_box(self, rows: Ints, box: Box) -> tuple[Box, Bools]:
        """The box in the forest's coordinates, and the rows that a box cannot describe."""
        reach, ends = self.cohort.reach(rows, box), []
        for side in (0, 1):
            bounds = {name: np.clip(both[side], -_HUGE, _HUGE) for name, both in reach.items()}
            end = np.array(self.head.view.encode(self.cohort.with_columns(rows, bounds)))
            for name, both in reach.items():
                for column in np.flatnonzero((self.sources == name) & (self.slope != 0)):
                    beyond = np.abs(both[side]) > _HUGE
                    outward = np.inf * np.sign(self.slope[column]) * (2 * side - 1)
                    far = np.sign(both[side]) == 2 * side - 1
                    end[beyond & far, column] = outward
            ends.append(end)
        lower, upper = np.minimum(*ends), np.maximum(*ends)
        # A follower that was missing may stay so, and then has the encoder's stand-in.
        start = self.encoded[rows]
        for name in (one.name for one in self.cohort.policy.followers):
            cells = np.ix_(self.cohort.frame[name].is_null().to_numpy()[rows], self.sources == name)
            lower[cells] = np.fmin(lower[cells], start[cells])
            upper[cells] = np.fmax(upper[cells], start[cells])
        return Box(lower, upper), np.asarray((np.isnan(start) & ~np.isnan(lower)).any(axis=1))

    def __call__(self, rows: Ints, box: Box, effort: int) -> _Finding:
        encoded, undescribed = self._encoded_box(rows, box)
        found = self.head.view.forest.certify(
            *encoded,
            self.head.cut,
            start=self.encoded[rows],
            links=self._links(rows, box),
            effort=effort,
        )
        point = np.clip(self.cohort.original[rows], *box)
        lower, upper = box.lower.copy(), box.upper.copy()
        for index, name in enumerate(self.cohort.names):
            for at, *ends in self._decoded(name, found):
                point[:, index] = np.where(np.isfinite(at), at, point[:, index])
                lower[:, index] = np.fmax(lower[:, index], np.minimum(*ends))
                upper[:, index] = np.fmin(upper[:, index], np.maximum(*ends))
        free = [one.name for one in self.cohort.policy.followers if one.formula is None]
        loose = {name: at for name in free for at, *_ in self._decoded(name, found)}
        return _Finding(found.safe & ~undescribed, found.evaded, point, Box(lower, upper), loose)

    def _decoded(self, name: str, found: Certificates) -> Iterator[list[Floats]]:
        """The witness and the two ends of its region, in this flow column's own units."""
        for column in np.flatnonzero((self.sources == name) & (self.slope != 0)):
            parts = (found.witness, found.witness_lower, found.witness_upper)
            yield [
                (part[:, column] - self.intercept[column]) / self.slope[column] for part in parts
            ]


class Prover:
    """A flow is safe in a box if any one head is sure to alert all over it."""

    def __init__(self, cohort: Cohort, target: Target, heads: Sequence[CertifiableHead]) -> None:
        self.cohort, self.target = cohort, target
        self._certifiers = [_Certifier(cohort, head) for head in heads]
        formulas = [one.formula for one in cohort.policy.followers if one.formula is not None]
        curved = {n for one in formulas if linear_weights(one) is None for n in columns_of(one)}
        self._worth_halving = np.array(
            [c.name in curved or c.whole or len(heads) > 1 for c in cohort.policy.mutable]
        )
        self._floor = np.array([column.floor for column in cohort.policy.mutable]) / 100

    def _guesses(self, rows: Ints, finding: _Finding, box: Box) -> list[Floats]:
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
        columns = self.cohort.changed(rows, values) | loose
        finite = {name: np.clip(column, -_HUGE, _HUGE) for name, column in columns.items()}
        return ~self.target.judge(self.cohort.with_columns(rows, finite)).alert

    def _examine(self, rows: Ints, box: Box, budget: float, effort: int) -> tuple[Outcome, Bools]:
        """The outcome in each box, and whether halving it might still settle it."""
        safe, evaded, hopeful, hopeless = (np.zeros(len(rows), bool) for _ in range(4))
        values = self.cohort.original[rows]
        for certify in self._certifiers:
            if not len(open_ := np.flatnonzero(~safe & ~evaded)):
                break
            finding = certify(rows[open_], box.take(open_), effort)
            safe[open_], hopeful[open_] = finding.safe, hopeful[open_] | finding.suspect
            guesses = self._guesses(rows[open_], finding, box.take(open_))
            for guess in guesses:
                tried = finding.suspect & ~evaded[open_]
                real = confirmed(self.cohort, self.target, rows[open_[tried]], guess[tried], budget)
                evaded[open_[tried][real]], values[open_[tried][real]] = True, guess[tried][real]
            if finding.loose and (left := finding.suspect & ~evaded[open_]).any():
                loose = {name: column[left] for name, column in finding.loose.items()}
                hopeless[open_[left]] |= self._evades_loosely(
                    rows[open_[left]], guesses[0][left], loose
                )
        return Outcome(safe, evaded, values, hopeless), hopeful & ~hopeless

    def prove(self, rows: Ints, budget: float, effort: int, halvings: int = 0) -> Outcome:
        """Rows that come back neither safe nor evaded are undecided."""
        evaded, undecided, hopeless = (np.zeros(len(rows), bool) for _ in range(3))
        values = self.cohort.original[rows]
        owner, box = np.arange(len(rows)), self.cohort.box(budget).take(rows)
        for left in reversed(range(1 + halvings * self._worth_halving.any())):
            if not len(owner):
                break
            outcome, hopeful = self._examine(rows[owner], box, budget, effort)
            effort = min(effort, _EFFORT_IN_HALVES)
            evaded[owner[outcome.evaded]] = True
            values[owner[outcome.evaded]] = outcome.values[outcome.evaded]
            hopeless[owner[outcome.hopeless]] = True
            unsettled = ~outcome.safe & ~evaded[owner]
            crowded = np.bincount(owner[unsettled], minlength=len(rows))[owner] > _MOST_BOXES // 2
            undecided[owner[unsettled & (~hopeful | crowded | (left == 0))]] = True
            again = unsettled & ~undecided[owner]
            owner, box = np.tile(owner[again], 2), self._halves(rows[owner[again]], box.take(again))
        return Outcome(~evaded & ~undecided, evaded, values, hopeless)
