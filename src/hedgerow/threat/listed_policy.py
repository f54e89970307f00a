"""Binding a policy that lists its columns, as `paper` and a user's own may."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from hedgerow.core.errors import InputError, listed
from hedgerow.flows.layout import matching
from hedgerow.flows.meanings import PAYLOAD, Meaning
from hedgerow.flows.profile import PolicySpec
from hedgerow.readers.names import by_key, column_key
from hedgerow.threat.actions import PADDING, trend_under
from hedgerow.threat.columns import follower_of, formula_followers, formula_of, mutable_of
from hedgerow.threat.formula import Trend, columns_of, parse
from hedgerow.threat.layout import Layout
from hedgerow.threat.policy import Follower, Mutable, Policy


def _listed_followers(
    spec: PolicySpec, layout: Layout, frame: pl.DataFrame, moved: set[str]
) -> Iterator[Follower]:
    numbers = by_key(name for name, kind in layout.kinds.items() if kind == "number")
    rules = {
        numbers[column_key(n)]: rule for n, rule in spec.follow.items() if column_key(n) in numbers
    }
    pending = {name: rule for name, rule in rules.items() if name not in moved}
    for name, rule in list(pending.items()):
        try:
            formula = None if rule in ("free", "rises") else parse(rule, numbers)
        except KeyError:
            formula = None  # the table lacks one of its terms
        if formula is not None and (early := columns_of(formula) & set(pending)):
            raise InputError(f"The formula for {listed([name])} must come after {listed(early)}.")
        del pending[name]
        if formula is None or columns_of(formula) & moved:
            moved.add(name)
            yield follower_of(
                frame[name],
                layout,
                formula=formula,
                trend=Trend.UP if rule == "rises" else Trend.EITHER,
            )


def _is_chosen_apart(one: Meaning) -> bool:
    """A sender chooses these one by one, so naming one does not move the others."""
    if one.measure == "duration":
        return one.is_total and one.side == "both"
    return one.is_total and one.side == "sender" and one.measure in ("packets", PAYLOAD)


def _dependants(
    mutable: Sequence[Mutable], layout: Layout, frame: pl.DataFrame, moved: set[str]
) -> Iterator[Follower]:
    """Sizes and times of the sender's that must move with the columns that a user named."""
    named = [layout.meanings[one.name] for one in mutable if one.name in layout.meanings]
    pads = any(one.is_total and one.side != "reply" for one in named)
    rises = all(column.up_only for column in mutable)
    for name, one in layout.meanings.items() if pads else ():
        if name in moved or one.side == "reply" or layout.kinds[name] != "number":
            continue
        if _is_chosen_apart(one) and layout.column(one.measure, one.side) == name:
            continue
        if (trend := trend_under(PADDING, one)) and not formula_of(one, layout, name):
            moved.add(name)
            yield follower_of(frame[name], layout, trend=trend if rises else Trend.EITHER)
    yield from formula_followers(layout, frame, moved)


def bind_columns(policy: Policy, spec: PolicySpec, layout: Layout, frame: pl.DataFrame) -> Policy:
    """A policy that lists its columns. Every other column is fixed."""
    features = by_key(layout.kinds)
    changes = {
        features[column_key(n)]: one for n, one in spec.change.items() if column_key(n) in features
    }
    mutable = [
        mutable_of(frame[name], one, spec.scale, layout.units[name])
        for name, one in changes.items()
    ]
    moved = set(changes)
    followers = [*_listed_followers(spec, layout, frame, moved)]
    if spec.follow_meanings:
        followers += _dependants(mutable, layout, frame, moved)
    listed_here = matching(spec.follow, layout.kinds)
    free = tuple(
        name for name in listed_here if layout.kinds[name] == "category" and name not in moved
    )
    return replace(
        policy,
        mutable=tuple(mutable),
        followers=tuple(followers),
        free_categories=free,
        fixed=tuple(name for name in layout.kinds if name not in {*moved, *free}),
        absent=tuple(name for name in spec.change if column_key(name) not in features),
    )
