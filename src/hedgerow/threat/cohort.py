"""Flows under a policy. This is the only code that builds or validates a changed flow."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import polars as pl

from hedgerow.core.arrays import Bools, Floats, Ints
from hedgerow.threat import formula
from hedgerow.threat.formula import Interval, Operation
from hedgerow.threat.policy import Follower, Policy

_ALL = slice(None)


class Box(NamedTuple):
    """Closed bounds on the mutable columns, each (rows, columns). NaN marks a missing value."""

    lower: Floats
    upper: Floats

    def take(self, rows: Ints | Bools) -> "Box":
        return Box(self.lower[rows], self.upper[rows])


class _FollowerFit(NamedTuple):
    """For each flow, follower = gain * formula + offset. `base` is the formula as the flow came."""

    base: Floats
    gain: Floats
    offset: Floats


class Cohort:
    """Attacks hand in values for the mutable columns; everything else follows or is kept."""

    def __init__(self, policy: Policy, frame: pl.DataFrame) -> None:
        self.policy, self.frame = policy, frame
        self.names = [column.name for column in policy.mutable]
        self._derived = [one for one in policy.followers if one.formula is not None]
        terms = {name for one in self._derived for name in formula.columns_of(one.formula or 0.0)}
        needed = {*self.names, *terms, *(one.name for one in policy.followers)}
        self._values = {name: frame[name].to_numpy() for name in needed}
        self.original = np.column_stack([self._values[name] for name in self.names])
        self.whole = self._each("whole") & (self.original == np.round(self.original))
        self.links = {one.name: self._link(one) for one in self._derived}

    def __len__(self) -> int:
        return self.frame.height

    def _each(self, field: str) -> np.ndarray:
        return np.array([getattr(column, field) for column in self.policy.mutable])

    def _link(self, follower: Follower) -> _FollowerFit:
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
        return _FollowerFit(
            base, gain, np.where(by_factor | holds | np.isnan(old), 0.0, old - base)
        )

    def _follow(self, follower: Follower, rows: Ints, result: Floats) -> Floats:
        """The follower's value for a changed result of its formula. Never decreasing in it."""
        link, old = self.links[follower.name], self._values[follower.name][rows]
        with np.errstate(over="ignore"):
            value = link.gain[rows] * result + link.offset[rows]
        if follower.whole:
            value = np.where(old == np.round(old), np.round(value), value)
        value = np.where(result > link.base[rows], np.fmax(value, old), np.fmin(value, old))
        value = np.clip(value, -np.inf if follower.signed else np.fmin(old, 0), None)
        return np.where((result == link.base[rows]) | np.isnan(result), old, value)

    def _limits(self) -> Box:
        """The training bounds, widened to hold each flow so that no change is no change."""
        high = self._each("high")
        if self.policy.relative:
            high = np.where(self._each("capped"), high, np.inf)
        return Box(np.minimum(self._each("low"), self.original), np.maximum(high, self.original))

    def snapped(self, box: Box, rows: Ints | slice = _ALL) -> Box:
        """With the bounds of counts moved inward to whole numbers."""
        return Box(
            np.where(self.whole[rows], np.ceil(box.lower), box.lower),
            np.where(self.whole[rows], np.floor(box.upper), box.upper),
        )

    def box(self, budget: float) -> Box:
        if self.policy.relative:
            step = budget * np.maximum(np.abs(self.original), self._each("floor"))
        else:
            step = budget * (self._each("high") - self._each("low"))
        limits = self._limits()
        lower = np.where(self._each("up_only"), self.original, self.original - step)
        return self.snapped(
            Box(np.maximum(lower, limits.lower), np.minimum(self.original + step, limits.upper))
        )

    def practical(self, box: Box, rows: Ints) -> Box:
        """The part of a box worth searching, which ends well past the training values."""
        usual = np.maximum(self._each("high"), self._each("floor"))
        far = 100 * np.maximum(usual, np.abs(self.original[rows]))
        return self.snapped(Box(box.lower, np.minimum(box.upper, far)), rows)

    def project(self, rows: Ints, values: Floats, box: Box) -> Floats:
        """The nearest allowed values. `box` has one row for each of `rows`."""
        values = np.where(np.isnan(values), self.original[rows], values)
        return np.clip(np.where(self.whole[rows], np.round(values), values), box.lower, box.upper)

    def noisy(self, sigma: float, rng: np.random.Generator) -> pl.DataFrame:
        """Every flow with Gaussian noise either way: on a log scale under a relative policy."""
        noise = sigma * rng.standard_normal(self.original.shape)
        if self.policy.relative:
            values = self.original * np.exp(noise)
        else:
            values = self.original + noise * self._each("deviation")
        rows = np.arange(len(self))
        return self.flows(rows, self.project(rows, values, self.snapped(self._limits())))

    def changed(self, rows: Ints, values: Floats) -> dict[str, Floats]:
        """The mutable columns and those that have a formula."""
        current = {name: column[rows] for name, column in self._values.items()}
        current |= dict(zip(self.names, values.T, strict=True))
        for follower in self._derived:
            result = formula.evaluate(follower.formula or 0.0, current)
            current[follower.name] = self._follow(follower, rows, result)
        return {name: current[name] for name in (*self.names, *self.links)}

    def with_columns(self, rows: Ints, columns: Mapping[str, Floats]) -> pl.DataFrame:
        frame = self.frame[rows]
        for name, values in columns.items():
            column = pl.Series(name, values, dtype=pl.Float64, nan_to_null=True)
            frame.replace_column(frame.get_column_index(name), column)
        return frame

    def flows(self, rows: Ints, values: Floats) -> pl.DataFrame:
        return self.with_columns(rows, self.changed(rows, values))

    def is_valid(self, rows: Ints, values: Floats, budget: float) -> Bools:
        box = self.box(budget).take(rows)
        inside = (values >= box.lower) & (values <= box.upper)
        inside &= ~self.whole[rows] | (values == np.round(values))
        inside |= np.isnan(values) & np.isnan(self.original[rows])
        finite = ~np.isinf(np.column_stack(list(self.changed(rows, values).values())))
        return np.asarray(inside.all(axis=1) & finite.all(axis=1))

    def reach(self, rows: Ints, box: Box) -> dict[str, Interval]:
        """Bounds on every column that can move while the mutable ones stay in `box`."""
        bounds = {name: (column[rows],) * 2 for name, column in self._values.items()}
        bounds |= dict(zip(self.names, zip(box.lower.T, box.upper.T, strict=True), strict=True))
        still = (box.lower == self.original[rows]) & (box.upper == self.original[rows])
        still = (still | np.isnan(box.lower)).all(axis=1)
        for one in self.policy.followers:
            old = self._values[one.name][rows]
            if one.formula is None:
                least = np.fmin(old, -np.inf if one.signed else 0.0)
                least = np.where(one.only_rises & ~np.isnan(old), old, least)
                bounds[one.name] = np.where(still, old, least), np.where(still, old, np.inf)
            else:
                low, high = (
                    self._follow(one, rows, end) for end in formula.bound(one.formula, bounds)
                )
                # An end that is still missing stands at the formula's value for the original.
                base = np.where(
                    np.isnan(low) & np.isnan(high), np.nan, self.links[one.name].base[rows]
                )
                bounds[one.name] = (
                    np.where(np.isnan(low), base, low),
                    np.where(np.isnan(high), base, high),
                )
        return {
            name: bounds[name] for name in (*self.names, *(f.name for f in self.policy.followers))
        }
