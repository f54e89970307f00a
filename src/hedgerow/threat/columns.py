"""A column as a policy holds it: one that the sender sets, or one that follows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from hedgerow.core.errors import InputError, listed
from hedgerow.flows.encoding import commonest_values
from hedgerow.flows.meanings import SIZES, Meaning
from hedgerow.flows.profile import Change
from hedgerow.readers.names import by_key, folded
from hedgerow.threat.formula import Formula, Operation, columns_of, parse, weighted_sum
from hedgerow.threat.layout import Layout
from hedgerow.threat.policy import Follower, Mutable

_FLOORS = {"s": 0.1, "ms": 100.0, "us": 100_000.0, "bytes": 100.0, "packets": 1.0}


def _is_whole(values: pl.Series, unit: str) -> bool:
    return unit != "s" and bool((values == values.round()).all())


def mutable_of(values: pl.Series, change: Change, scale: str, unit: str) -> Mutable:
    if values.dtype == pl.String:
        common = folded(pl.col(values.name)).is_in(commonest_values(values))
        choices = tuple(values.to_frame().filter(common).to_series().unique().sort())
        return Mutable(values.name, "any", 0, len(choices), whole=True, choices=choices or ("",))
    known = values.drop_nulls().to_numpy() if values.null_count() < len(values) else np.zeros(1)
    low, high = change.bounds or (float(known.min()), float(known.max()))
    positive = np.abs(known[known != 0])
    usual = float(np.median(positive)) if len(positive) else 1.0
    return Mutable(
        name=values.name,
        scale="relative" if scale == "relative" else "range",
        up_only=change.direction == "up",
        low=low,
        high=high,
        capped=change.bounds is not None or scale != "relative",
        floor=change.floor or _FLOORS.get(unit, usual),
        deviation=float(np.clip(known, -1e150, 1e150).std()),
        whole=_is_whole(values, unit),
        unit=unit,
    )


def follower_of(values: pl.Series, layout: Layout, **rule: Any) -> Follower:
    whole, signed = _is_whole(values, layout.units[values.name]), bool((values < 0).any())
    return Follower(values.name, whole=whole, signed=signed, **rule)


def formula_of(one: Meaning, layout: Layout, name: str) -> tuple[Formula, bool] | None:
    """A column's formula in other columns, and whether it is only an estimate."""
    if one.formula:
        numbers = by_key(column for column, kind in layout.kinds.items() if kind == "number")
        try:
            return parse(one.formula, numbers), one.is_estimate
        except KeyError:
            return None  # the table lacks one of its terms
    packets, amount = (weighted_sum(layout.total(m, one.side)) for m in ("packets", one.measure))
    if one.statistic == "mean" and one.measure in SIZES and packets and amount:
        return Operation("/", amount, packets), False
    # Meters differ in which packets and which span of time these count.
    if clock := layout.column("duration", one.side) or layout.column("duration"):
        seconds = Operation("*", layout.seconds_in(clock), clock)
        if one.statistic == "rate" and amount:
            return Operation("/", amount, seconds), True
        if one.statistic == "mean" and packets and one.measure == "gap":
            gaps = Operation("*", layout.seconds_in(name), Operation("-", packets, 1.0))
            return Operation("/", seconds, gaps), True
    return None


def formula_followers(layout: Layout, frame: pl.DataFrame, moved: set[str]) -> Iterator[Follower]:
    """Columns whose meanings give them a formula, each after its terms. Adds them to `moved`."""
    found = {name: formula_of(one, layout, name) for name, one in layout.meanings.items()}
    pending = {name: rule for name, rule in found.items() if rule and name not in moved}
    while pending:
        ready = [
            name for name, (formula, _) in pending.items() if not columns_of(formula) & set(pending)
        ]
        if not ready:
            raise InputError(
                f"The formulas for {listed(pending)} depend on each other in a circle."
            )
        for name in ready:
            formula, is_estimate = pending.pop(name)
            if columns_of(formula) & moved:
                moved.add(name)
                yield follower_of(
                    frame[name], layout, formula=formula, is_estimate=is_estimate, is_metered=True
                )
