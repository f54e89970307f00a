"""A policy from a profile, tied to the columns and the training values of one table."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from hedgerow.core.errors import InputError, listed
from hedgerow.core.options import option
from hedgerow.core.validation import read_toml, validated
from hedgerow.flows.dataset import Flows
from hedgerow.flows.layout import matching
from hedgerow.flows.profile import Change, PolicySpec
from hedgerow.flows.values import Kind
from hedgerow.readers.names import by_key, column_key
from hedgerow.threat.formula import Formula, Trend, columns_of, parse, trend_of

PolicyName = str | os.PathLike[str]  # a built-in policy, or a TOML file
UNBOUNDED = 1e30  # a budget past any value in a table, which JSON can still hold
DEFAULT_BUDGETS = {
    "range": (0.001, 0.01, 0.05, 0.2, 0.5, 0.8),
    "relative": (0.1, 1.0, 10.0, UNBOUNDED),
}
_FLOORS = {"s": 0.1, "ms": 100.0, "us": 100_000.0, "bytes": 100.0, "packets": 1.0}


@dataclass(frozen=True)
class Mutable:
    """A column that the sender sets. A relative budget is a multiple of max(|value|, floor)."""

    name: str
    up_only: bool
    low: float
    high: float
    capped: bool  # the profile gave the bounds, so they hold for relative budgets too
    floor: float
    deviation: float
    whole: bool
    unit: str


@dataclass(frozen=True)
class Follower:
    """A column that moves when the sender's do. With no formula, proofs leave it free."""

    name: str
    formula: Formula | None
    only_rises: bool
    whole: bool
    signed: bool


@dataclass(frozen=True)
class Policy:
    name: str
    about: str
    relative: bool
    budgets: tuple[float, ...]
    mutable: tuple[Mutable, ...]
    followers: tuple[Follower, ...]
    absent: tuple[str, ...]  # mutable columns that the table lacks


def trends(policies: Sequence[Policy]) -> dict[str, Trend]:
    """How each column can move for a sender who combines all of these policies."""
    moves: dict[str, Trend] = {}
    for column in (column for policy in policies for column in policy.mutable):
        own = Trend.UP if column.up_only else Trend.EITHER
        moves[column.name] = moves.get(column.name, Trend.FIXED) | own
    for _ in policies:  # once for each, as one policy's follower may feed another's formula
        for follower in (follower for policy in policies for follower in policy.followers):
            own = Trend.UP if follower.only_rises else Trend.EITHER
            if follower.formula is not None:
                own = trend_of(follower.formula, moves)
            moves[follower.name] = moves.get(follower.name, Trend.FIXED) | own
    return moves


def choose_policies(flows: Flows, asked: Sequence[PolicyName]) -> dict[str, PolicySpec]:
    """The policies named, as built-in names or TOML files; or all of the profile's."""
    profile, chosen = flows.profile, {}
    for name in map(str, asked):
        if name in profile.policies:
            chosen[name] = profile.policies[name]
        elif (path := Path(name)).is_file():
            chosen[path.stem] = validated(PolicySpec, read_toml(path), path.name)
        else:
            have = ", ".join(profile.policies) or f"none; see {option('mutable')}"
            raise InputError(
                f"{listed([name])} is neither a policy file nor a policy for this table ({have})."
            )
    numbers = [name for name, kind in flows.features.items() if kind == "number"]
    for name, spec in chosen.items():
        if not matching(spec.change, numbers):
            raise InputError(f"The policy {listed([name])} changes none of this table's numbers.")
    return chosen if asked else dict(profile.policies)


def _is_whole(values: pl.Series, unit: str) -> bool:
    return unit != "s" and bool((values == values.round()).all())


def _mutable(values: pl.Series, change: Change, unit: str) -> Mutable:
    known = values.drop_nulls().to_numpy() if values.null_count() < len(values) else np.zeros(1)
    low, high = change.bounds or (float(known.min()), float(known.max()))
    positive = np.abs(known[known != 0])
    usual = float(np.median(positive)) if len(positive) else 1.0
    return Mutable(
        name=values.name,
        up_only=change.direction == "up",
        low=low,
        high=high,
        capped=change.bounds is not None,
        floor=change.floor or _FLOORS.get(unit, usual),
        deviation=float(np.clip(known, -1e150, 1e150).std()),
        whole=_is_whole(values, unit),
        unit=unit,
    )


def _followers(
    spec: PolicySpec, frame: pl.DataFrame, numbers: dict[str, str], units: Mapping[str, str]
) -> tuple[Follower, ...]:
    set_directly = {numbers[key] for key in map(column_key, spec.change) if key in numbers}
    rules = {
        numbers[column_key(n)]: rule for n, rule in spec.follow.items() if column_key(n) in numbers
    }
    pending = set(rules) - set_directly
    moved, followers = set(set_directly), []
    for name in (name for name in rules if name not in set_directly):
        try:
            formula = None if rules[name] in ("free", "rises") else parse(rules[name], numbers)
        except KeyError:
            formula = None  # the table lacks one of its terms
        if formula is not None and (early := columns_of(formula) & pending):
            raise InputError(f"The formula for {listed([name])} must come after {listed(early)}.")
        pending.remove(name)
        if formula is None or columns_of(formula) & moved:
            moved.add(name)
            whole = _is_whole(frame[name], units.get(column_key(name), ""))
            signed = bool((frame[name] < 0).any())
            followers.append(Follower(name, formula, rules[name] == "rises", whole, signed))
    return tuple(followers)


def bind_policies(
    specs: Mapping[str, PolicySpec],
    training: pl.DataFrame,
    kinds: Mapping[str, Kind],
    units: Mapping[str, str],
) -> list[Policy]:
    """Those policies that have a mutable column among the table's numeric features."""
    numbers = by_key(name for name, kind in kinds.items() if kind == "number")
    units = {column_key(name): unit for name, unit in units.items()}
    policies = []
    for name, spec in specs.items():
        changes = {column_key(column): change for column, change in spec.change.items()}
        mutable = tuple(
            _mutable(training[numbers[key]], change, units.get(key, ""))
            for key, change in changes.items()
            if key in numbers
        )
        if mutable:
            policies.append(
                Policy(
                    name=name,
                    about=spec.about,
                    relative=spec.scale == "relative",
                    budgets=tuple(sorted(set(spec.budgets or DEFAULT_BUDGETS[spec.scale]))),
                    mutable=mutable,
                    followers=_followers(spec, training, numbers, units),
                    absent=tuple(one for one in spec.change if column_key(one) not in numbers),
                )
            )
    return policies
