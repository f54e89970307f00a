"""Flows under a policy. Cohorts are the only code that builds or validates a changed flow."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import polars as pl

from hedgerow.core.arrays import Bools, Floats, Ints
from hedgerow.threat import formula
from hedgerow.threat.formula import Interval, Operation, Trend
from hedgerow.threat.policy import Follower, Policy

_ALL = slice(None)
RELABELLED_AT_UNIT_NOISE = 0.25  # the share of categories that noise of sigma 1 draws afresh
_METER_ROUNDING = 1e-5  # meters keep rates in float32, and print six decimals

Columns = Mapping[str, Floats | pl.Series]


class Box(NamedTuple):
    """Closed bounds on the mutable values, each (rows, values). NaN marks a missing value."""

    lower: Floats
    upper: Floats

    def take(self, rows: Ints | Bools) -> "Box":
        return Box(self.lower[rows], self.upper[rows])


class Options(NamedTuple):
    """The other values that a category may take."""

    values: tuple[str, ...]
    allowed: Bools  # (rows, values)
    may_stay: Bools  # (rows,)
    anything: Bools  # (rows,) it may also take a value that is not listed


class Inequality(NamedTuple):
    """`sum(weight * column) >= least` in every changed flow. It does not bind where that is NaN."""

    weights: tuple[tuple[str, float], ...]
    least: Floats


class _FollowerFit(NamedTuple):
    """For each flow, follower = gain * formula + offset. `base` is the formula as the flow came."""

    base: Floats
    gain: Floats
    offset: Floats


class Cohort:
    """Attacks hand in the mutable values; everything else follows or is kept."""

    def __init__(self, policy: Policy, frame: pl.DataFrame) -> None:
        self.policy, self.frame = policy, frame
        self.names = [column.name for column in policy.mutable]
        self._derived = [one for one in policy.followers if one.formula is not None]
        terms = {name for one in self._derived for name in formula.columns_of(one.formula or 0.0)}
        own = (one.name for one in policy.mutable if not one.choices and one.name in frame)
        needed = {*own, *terms, *(one.name for one in policy.followers)}
        self._values = {name: frame[name].to_numpy() for name in needed}
        self.original = self.values_of(frame)
        self.whole = self._each("whole") & (self.original == np.round(self.original))
        self.is_category = np.array([bool(column.choices) for column in policy.mutable])
        self.fits = {one.name: self._fit(one) for one in self._derived}
        self._boxes: dict[float, Box] = {}

    def __len__(self) -> int:
        return self.frame.height

    def _each(self, field: str) -> np.ndarray:
        return np.array([getattr(column, field) for column in self.policy.mutable])

    def values_of(self, frame: pl.DataFrame) -> Floats:
        """(rows, names): the mutable values of any flows, as they stand."""
        kept = np.zeros(frame.height)
        return np.column_stack(
            [kept if one.choices else frame[one.name].to_numpy() for one in self.policy.mutable]
        )

    @property
    def moving(self) -> list[str]:
        """The numeric columns that can change."""
        own = (name for name in self.names if name in self._values)
        return [*own, *(one.name for one in self.policy.followers)]

    @property
    def bounded(self) -> set[str]:
        """The followers that a box bounds, though they have no formula."""
        return set(self._direct_reach(np.zeros(1, int), self.box(0.0).take(np.zeros(1, int))))

    def _fit(self, follower: Follower) -> _FollowerFit:
        """Tables seldom satisfy a formula exactly, so a flow gets the formula's change.

        That is a factor for a quotient, and a difference otherwise.
        """
        assert follower.formula is not None
        old = self._values[follower.name]
        base = np.broadcast_to(formula.evaluate(follower.formula, self._values), old.shape)
        quotient = isinstance(follower.formula, Operation) and follower.formula.operator == "/"
        by_factor = quotient & (base > 0) & (old > 0)
        gain = np.divide(old, base, out=np.ones(len(old)), where=by_factor)
        holds = np.abs(old - base) <= 2 * np.spacing(np.abs(old))
        if follower.is_metered and follower.whole:  # the difference is only the meter's rounding
            holds |= np.abs(old - base) < 1
            gain[holds] = 1
        return _FollowerFit(
            base, gain, np.where(by_factor | holds | np.isnan(old), 0.0, old - base)
        )

    def _follow(self, follower: Follower, rows: Ints, result: Floats) -> Floats:
        """The follower's value for a changed result of its formula. Never decreasing in it."""
        fit, old = self.fits[follower.name], self._values[follower.name][rows]
        with np.errstate(over="ignore"):
            value = fit.gain[rows] * result + fit.offset[rows]
        if follower.whole:
            value = np.where(old == np.round(old), np.round(value), value)
        value = np.where(result > fit.base[rows], np.fmax(value, old), np.fmin(value, old))
        value = np.clip(value, -np.inf if follower.signed else np.fmin(old, 0), None)
        return np.where((result == fit.base[rows]) | np.isnan(result), old, value)

    def _limits(self) -> Box:
        """The training bounds, widened to hold each flow so that no change is no change."""
        high = np.where(self._each("capped"), self._each("high"), np.inf)
        return Box(np.minimum(self._each("low"), self.original), np.maximum(high, self.original))

    def snapped(self, box: Box, rows: Ints | slice = _ALL) -> Box:
        """With the bounds of counts moved inward to whole numbers."""
        return Box(
            np.where(self.whole[rows], np.ceil(box.lower), box.lower),
            np.where(self.whole[rows], np.floor(box.upper), box.upper),
        )

    def _new_box(self, budget: float) -> Box:
        scale, span = self._each("scale"), self._each("high") - self._each("low")
        relative = budget * np.maximum(np.abs(self.original), self._each("floor"))
        step = np.where(
            scale == "relative", relative, np.where(scale == "any", budget > 0, budget) * span
        )
        limits = self._limits()
        lower = np.where(self._each("up_only"), self.original, self.original - step)
        return self.snapped(
            Box(np.maximum(lower, limits.lower), np.minimum(self.original + step, limits.upper))
        )

    def box(self, budget: float) -> Box:
        if budget not in self._boxes:
            self._boxes[budget] = self._new_box(budget)
        return self._boxes[budget]

    def practical(self, box: Box, rows: Ints) -> Box:
        """The part of a box worth searching, which ends well past the training values."""
        usual = np.maximum(self._each("high"), self._each("floor"))
        far = 100 * np.maximum(usual, np.abs(self.original[rows]))
        return self.snapped(Box(box.lower, np.minimum(box.upper, far)), rows)

    def _clipped(self, rows: Ints, values: Floats, box: Box) -> Floats:
        values = np.where(np.isnan(values), self.original[rows], values)
        return np.clip(np.where(self.whole[rows], np.round(values), values), box.lower, box.upper)

    def project(self, rows: Ints, values: Floats, box: Box) -> Floats:
        """The nearest allowed values. `box` has one row for each of `rows`."""
        return self._clipped(rows, values, box)

    def _noisy_values(self, sigma: float, rng: np.random.Generator) -> Floats:
        noise, scale = sigma * rng.standard_normal(self.original.shape), self._each("scale")
        values = np.where(
            scale == "relative",
            self.original * np.exp(noise),
            self.original + noise * self._each("deviation"),
        )
        for index in np.flatnonzero(self.is_category):
            drawn = rng.integers(len(self.policy.mutable[index].choices), size=len(self)) + 1
            values[:, index] = drawn * (rng.random(len(self)) < sigma * RELABELLED_AT_UNIT_NOISE)
        return self._clipped(np.arange(len(self)), values, self.snapped(self._limits()))

    def noisy(self, sigma: float, rng: np.random.Generator) -> pl.DataFrame:
        """Every flow with Gaussian noise either way: on a log scale where budgets are relative."""
        return self.flows(np.arange(len(self)), self._noisy_values(sigma, rng))

    def _set_directly(self, rows: Ints, values: Floats) -> dict[str, Floats | pl.Series]:
        """The changed columns that need no formula."""
        columns: dict[str, Floats | pl.Series] = {}
        for one, column in zip(self.policy.mutable, values.T, strict=True):
            if one.name in self._values:
                columns[one.name] = column
            elif one.name in self.frame:
                chosen = pl.Series([None, *one.choices], dtype=pl.String).gather(column.astype(int))
                columns[one.name] = chosen.fill_null(self.frame[one.name].gather(rows))
        return columns

    def changed(self, rows: Ints, values: Floats) -> dict[str, Floats | pl.Series]:
        """Every column that attacks move."""
        columns = self._set_directly(rows, values)
        current = {name: column[rows] for name, column in self._values.items()}
        current |= {name: one for name, one in columns.items() if isinstance(one, np.ndarray)}
        for follower in self._derived:
            result = formula.evaluate(follower.formula or 0.0, current)
            columns[follower.name] = current[follower.name] = self._follow(follower, rows, result)
        return columns

    def with_columns(self, rows: Ints, columns: Columns) -> pl.DataFrame:
        frame = self.frame[rows]
        places = {name: index for index, name in enumerate(frame.columns)}
        for name, values in columns.items():
            if isinstance(values, np.ndarray):
                column = pl.Series(name, values.astype(float, copy=False), nan_to_null=True)
            else:
                column = values.alias(name)
            frame.replace_column(places[name], column)
        return frame

    def flows(self, rows: Ints, values: Floats) -> pl.DataFrame:
        return self.with_columns(rows, self.changed(rows, values))

    def is_valid(self, rows: Ints, values: Floats, budget: float) -> Bools:
        allowed = self.project(rows, values, self.box(budget).take(rows))
        valid = ((values == allowed) | (np.isnan(values) & np.isnan(allowed))).all(axis=1)
        for column in self.changed(rows, allowed).values():
            if isinstance(column, np.ndarray):
                valid &= ~np.isinf(column)
        return np.asarray(valid)

    # What proofs must allow for.

    def is_still(self, rows: Ints, box: Box) -> Bools:
        """Where the box holds only the flow as it came."""
        still = (box.lower == self.original[rows]) & (box.upper == self.original[rows])
        return np.asarray((still | np.isnan(box.lower)).all(axis=1))

    def _direct_reach(self, rows: Ints, box: Box) -> dict[str, Interval]:
        """Bounds on the columns that need no formula, where more is known than their trends."""
        bounds, moves = {}, ~self.is_still(rows, box)
        for one, low, high in zip(self.policy.mutable, box.lower.T, box.upper.T, strict=True):
            if one.name in self._values:
                if one.open_ended and not one.up_only:
                    low = np.where(moves & (low <= one.low), -np.inf, low)
                if one.open_ended:
                    high = np.where(moves & (high >= one.high), np.inf, high)
                bounds[one.name] = low, high
        return bounds

    def _by_trend(self, one: Follower, rows: Ints, still: Bools) -> Interval:
        old = self._values[one.name][rows]
        least = np.fmin(old, -np.inf if one.signed else 0.0)
        is_known = ~np.isnan(old)
        least = np.where(is_known & (Trend.DOWN not in one.trend), old, least)
        most = np.where(is_known & (Trend.UP not in one.trend), old, np.inf)
        return np.where(still, old, least), np.where(still, old, most)

    def _by_formula(
        self, one: Follower, rows: Ints, bounds: Mapping[str, Interval], still: Bools
    ) -> Interval:
        ends = formula.bound(one.formula or 0.0, bounds)
        low, high = (self._follow(one, rows, end) for end in ends)
        if one.is_metered:  # the meter computes it afresh, so allow for that and for its rounding
            with np.errstate(invalid="ignore"):
                slack = [_METER_ROUNDING * (1 + np.abs(end)) + one.whole for end in ends]
                low = np.where(
                    still,
                    low,
                    np.fmin(low, np.maximum(ends[0] - slack[0], -np.inf if one.signed else 0)),
                )
                high = np.where(still, high, np.fmax(high, ends[1] + slack[1]))
        # An end that is still missing stands at the formula's value for the original.
        base = np.where(np.isnan(low) & np.isnan(high), np.nan, self.fits[one.name].base[rows])
        return np.where(np.isnan(low), base, low), np.where(np.isnan(high), base, high)

    def reach(self, rows: Ints, box: Box) -> dict[str, Interval]:
        """Bounds on every numeric column that can move while the mutable values stay in `box`."""
        still, known = self.is_still(rows, box), self._direct_reach(rows, box)
        bounds = {
            name: (column[rows], column[rows]) for name, column in self._values.items()
        } | known
        for one in (one for one in self.policy.followers if one.name not in known):
            if one.exact_formula is None:
                bounds[one.name] = self._by_trend(one, rows, still)
            else:
                bounds[one.name] = self._by_formula(one, rows, bounds, still)
        return {name: bounds[name] for name in self.moving}

    def options(self, rows: Ints, box: Box) -> dict[str, Options]:
        """The same for every category that can move."""
        moves, never = ~self.is_still(rows, box), np.zeros(len(rows), bool)
        found = {
            name: Options((), never[:, None][:, :0], ~never, moves)
            for name in self.policy.free_categories
        }
        for one, low, high in zip(self.policy.mutable, box.lower.T, box.upper.T, strict=True):
            if one.choices and one.name in self.frame:
                numbers = np.arange(1, len(one.choices) + 1)
                allowed = (low[:, None] <= numbers) & (numbers <= high[:, None])
                # The last choice stands in proofs for every value that training did not show.
                found[one.name] = Options(one.choices, allowed, low == 0, allowed[:, -1])
        return found

    def inequalities(self, rows: Ints) -> list[Inequality]:
        return []
