"""Carrying a cohort's boxes into one forest's coordinates, and its witnesses back.

The forest's certifier sees plain boxes and linear equations. Whatever cannot be put so is widened,
which can only add to what it must rule out, so a proof stands. A witness may not.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from hedgerow.core.arrays import Bools, Floats, Ints
from hedgerow.flows.encoding import TreeView
from hedgerow.threat.cohort import Box, Cohort, Options
from hedgerow.threat.formula import Trend, linear_weights
from hedgerow.threat.policy import quantity_trend
from hedgerow.trees import Certificates, Forest, Link

HUGE = 1e36  # stands for infinity on its way through an encoder


@dataclass(frozen=True)
class CertifiableHead:
    """Trees that raise an alert wherever their margin is at least `cut`."""

    view: TreeView
    cut: float


class Finding(NamedTuple):
    safe: Bools
    suspect: Bools  # the certifier found a region that evades
    point: Floats
    region: Box
    loose: dict[str, Floats]  # the witness's values of the columns that attacks leave alone


class Certifier:
    def __init__(self, cohort: Cohort, head: CertifiableHead) -> None:
        self.cohort, self.head, self.view = cohort, head, head.view
        # A derived quantity is bounded as itself, and not through the columns behind it.
        self.sources = np.array(head.view.sources, dtype=object)
        self.sources[list(head.view.quantities)] = None
        self.encoded = head.view.encode(cohort.frame)
        probe = dict.fromkeys(cohort.moving, np.array([0.0, 1.0]))
        self.intercept, one = head.view.encode(cohort.with_columns(np.zeros(2, int), probe))
        self.slope = one - self.intercept
        self._codes: dict[tuple[str, tuple[str, ...]], Floats] = {}

    def _columns(self, name: str) -> Ints:
        """The matrix columns that are straight-line functions of this numeric flow column."""
        return np.flatnonzero((self.sources == name) & (self.slope != 0))

    def _place(self, name: str) -> int | None:
        """The matrix column that is this flow column, unchanged."""
        same = (self.sources == name) & (self.slope == 1) & (self.intercept == 0)
        return int(same.argmax()) if same.any() else None

    def _formula_links(self, rows: Ints, box: Box) -> Iterator[Link]:
        cohort = self.cohort
        for follower in cohort.policy.followers:
            formula = None if follower.is_metered else follower.exact_formula
            weights = linear_weights(formula) if formula is not None else None
            moved = {n: w for n, w in (weights or {}).items() if n in cohort.moving}
            places = [self._place(name) for name in (follower.name, *moved)]
            if not moved or None in places or not set(moved) <= set(cohort.names):
                continue
            index, weight = [cohort.names.index(n) for n in moved], np.array([*moved.values()])
            fit, old = cohort.fits[follower.name], cohort.frame[follower.name].to_numpy()[rows]
            rest = fit.base[rows] - (cohort.original[rows][:, index] * weight).sum(axis=1)
            offset = fit.offset[rows] + rest
            ends = box.lower[:, index] * weight, box.upper[:, index] * weight
            least = np.minimum(*ends).sum(axis=1)
            # The sum does not hold for a flow where the follower is rounded or stopped at zero.
            exact = ~np.isnan(old) & (follower.signed | (least + offset >= np.minimum(old, 0)))
            if follower.whole:
                exact &= cohort.whole[rows][:, index].all(axis=1) & (offset == np.round(offset))
                exact &= (weight == np.round(weight)).all()
            target, *terms = (place for place in places if place is not None)
            yield Link(target, tuple(terms), tuple(weight), np.where(exact, offset, np.nan))

    def _slack_links(self, rows: Ints) -> Iterator[Link]:
        """Each inequality as an equation whose target, an added feature, is at least 0."""
        slack = self.view.forest.n_features
        for weights, least in self.cohort.inequalities(rows):
            places = [self._place(name) for name, _ in weights]
            if None not in places and len(set(places)) == len(places):
                sources = tuple(place for place in places if place is not None)
                offset = np.where(np.isfinite(least), -least, np.nan)
                yield Link(slack, sources, tuple(weight for _, weight in weights), offset)
                slack += 1

    @cached_property
    def _forest(self) -> Forest:
        """With room for the slack of each inequality."""
        forest, added = self.view.forest, len([*self._slack_links(np.zeros(1, int))])
        if not added:
            return forest
        return Forest.from_arrays(
            forest.to_arrays() | {"n_features": np.asarray(forest.n_features + added)}
        )

    def _numbers(self, rows: Ints, box: Box) -> Box:
        reach, ends = self.cohort.reach(rows, box), []
        for side in (0, 1):
            bounds = {name: np.clip(both[side], -HUGE, HUGE) for name, both in reach.items()}
            end = np.array(self.view.encode(self.cohort.with_columns(rows, bounds)))
            for name, both in reach.items():
                beyond = both[side] * (2 * side - 1) > HUGE
                for column in self._columns(name):
                    end[beyond, column] = np.inf * np.sign(self.slope[column]) * (2 * side - 1)
            ends.append(end)
        lower, upper, start = np.minimum(*ends), np.maximum(*ends), self.encoded[rows]
        # A follower that was missing may stay so, and then has the encoder's stand-in.
        for name in (one.name for one in self.cohort.policy.followers):
            cells = np.ix_(self.cohort.frame[name].is_null().to_numpy()[rows], self.sources == name)
            lower[cells] = np.fmin(lower[cells], start[cells])
            upper[cells] = np.fmax(upper[cells], start[cells])
        return Box(lower, upper)

    def _encoded_values(self, name: str, values: tuple[str, ...]) -> Floats:
        """(values, the category's matrix columns), and NaN if the model refuses such a value."""
        if (name, values) not in self._codes:
            codes = np.full((len(values), (self.sources == name).sum()), np.nan)
            for code, value in zip(codes, values, strict=True):
                try:
                    flow = self.cohort.with_columns(np.zeros(1, int), {name: pl.Series([value])})
                    code[:] = self.view.encode(flow)[0, self.sources == name]
                except ValueError:
                    continue
            self._codes[name, values] = codes
        return self._codes[name, values]

    def _category(self, name: str, options: Options, rows: Ints) -> Box:
        """Bounds that hold the encoding of each value that it may take."""
        own = np.where(
            options.may_stay[:, None], self.encoded[rows][:, self.sources == name], np.nan
        )
        lower, upper, anything = own, own, options.anything
        for allowed, code in zip(
            options.allowed.T, self._encoded_values(name, options.values), strict=True
        ):
            anything = anything | (allowed & np.isnan(code).any())
            taken = np.where(allowed[:, None], code, np.nan)
            lower, upper = np.fmin(lower, taken), np.fmax(upper, taken)
        return Box(
            np.where(anything[:, None], -np.inf, lower), np.where(anything[:, None], np.inf, upper)
        )

    def _encoded_box(self, rows: Ints, box: Box) -> tuple[Box, Bools]:
        """The box in the forest's coordinates, and the rows that a box cannot describe."""
        (lower, upper), start = self._numbers(rows, box), self.encoded[rows]
        for name, options in self.cohort.options(rows, box).items():
            if (columns := self.sources == name).any():
                lower[:, columns], upper[:, columns] = self._category(name, options, rows)
        moves = ~self.cohort.is_still(rows, box)
        for column, quantity in self.view.quantities.items():
            trend = quantity_trend(quantity, [self.cohort.policy])
            lower[:, column] = np.where(moves & (Trend.DOWN in trend), -np.inf, start[:, column])
            upper[:, column] = np.where(moves & (Trend.UP in trend), np.inf, start[:, column])
        return Box(lower, upper), np.asarray((np.isnan(start) & ~np.isnan(lower)).any(axis=1))

    def _decoded(self, found: Certificates) -> list[dict[str, Floats]]:
        """The witness and the two ends of its region, in the flow columns' own units."""
        point, lower, upper = {}, {}, {}
        for name in self.cohort.moving:
            for column in self._columns(name)[:1]:
                parts = (found.witness, found.witness_lower, found.witness_upper)
                at, *ends = (
                    (part[:, column] - self.intercept[column]) / self.slope[column]
                    for part in parts
                )
                point[name], lower[name], upper[name] = at, np.minimum(*ends), np.maximum(*ends)
        return [point, lower, upper]

    def _as_values(
        self, rows: Ints, columns: dict[str, Floats], default: dict[str, Floats]
    ) -> Floats:
        known = {name: np.where(np.isnan(one), default[name], one) for name, one in columns.items()}
        finite = {name: np.clip(one, -HUGE, HUGE) for name, one in (default | known).items()}
        return self.cohort.values_of(self.cohort.with_columns(rows, finite))

    def __call__(self, rows: Ints, box: Box, effort: int) -> Finding:
        cohort, (encoded, undescribed) = self.cohort, self._encoded_box(rows, box)
        slack = np.zeros((len(rows), self._forest.n_features - self.view.forest.n_features))
        found = self._forest.certify(
            np.hstack([encoded.lower, slack]),
            np.hstack([encoded.upper, slack + np.inf]),
            self.head.cut,
            start=np.hstack([self.encoded[rows], slack]),
            links=[*self._formula_links(rows, box), *self._slack_links(rows)],
            effort=effort,
        )
        safe = found.safe & ~undescribed
        if not found.evaded.any():
            return Finding(safe, found.evaded, box.lower, box, {})
        (at, low, high), reach = self._decoded(found), cohort.reach(rows, box)
        own = {name: cohort.frame[name].to_numpy()[rows] for name in reach}
        lower, upper = (
            self._as_values(rows, ends, {name: both[side] for name, both in reach.items()})
            for side, ends in enumerate((low, high))
        )
        # A value that no column shows, such as a category, may be anything in the box.
        is_shown = np.array([name in reach for name in cohort.names]) | (lower != upper)
        region = Box(
            np.where(is_shown, np.clip(np.fmin(lower, upper), *box), box.lower),
            np.where(is_shown, np.clip(np.fmax(lower, upper), *box), box.upper),
        )
        point = np.clip(self._as_values(rows, at, own), *box)
        unknown = {
            one.name for one in cohort.policy.followers if one.exact_formula is None
        } - cohort.bounded
        return Finding(
            safe, found.evaded, point, region, {name: at[name] for name in unknown & set(at)}
        )
