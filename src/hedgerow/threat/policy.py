"""A policy, tied to the columns and the training values of one table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from hedgerow.flows.meanings import OUTCOME
from hedgerow.flows.quantities import Quantity
from hedgerow.threat.formula import Formula, Trend, trend_of
from hedgerow.threat.layout import Layout

UNBOUNDED = 1e30  # a budget past any value in a table, which JSON can still hold


@dataclass(frozen=True)
class Mutable:
    """A value that the sender sets: a column, or one of the totals in `threat/conversation.py`.

    A budget is a share of the range, or a multiple of max(|value|, floor) if the scale is
    relative. On the scale "any", every budget above 0 allows the whole range.
    """

    name: str
    scale: Literal["range", "relative", "any"]
    low: float
    high: float
    up_only: bool = False
    capped: bool = True  # or else a relative budget may pass `high`
    open_ended: bool = False  # attacks keep within the bounds, but proofs go past them
    floor: float = 1.0
    deviation: float = 0.0
    whole: bool = False
    unit: str = ""
    action: str = ""
    choices: tuple[str, ...] = ()  # for a category: 0 keeps it, and 1 takes the first of these


@dataclass(frozen=True)
class Follower:
    """A numeric column that moves when the sender acts."""

    name: str
    formula: Formula | None = None
    trend: Trend = Trend.EITHER  # all that proofs know of it, unless its formula is exact
    is_estimate: bool = False  # attacks use its formula, and proofs do not
    is_metered: bool = False  # a meter computes it by this formula, and rounds it
    whole: bool = False
    signed: bool = False

    @property
    def exact_formula(self) -> Formula | None:
        return None if self.is_estimate else self.formula


@dataclass(frozen=True)
class Policy:
    name: str
    about: str
    relative: bool
    budgets: tuple[float, ...]
    mutable: tuple[Mutable, ...]
    followers: tuple[Follower, ...]
    fixed: tuple[str, ...]  # the features that a proof assumes no change to
    absent: tuple[str, ...] = ()  # mutable columns that the table lacks
    # The rest is for a policy of actions, which works on the columns' meanings.
    actions: frozenset[str] = frozenset()
    layout: Layout | None = None
    free_categories: tuple[str, ...] = ()  # attacks leave them alone, and proofs do not
    seen_states: frozenset[str] = frozenset()  # in training, as they are spelt there
    invariants: Mapping[Quantity, Trend] = field(default_factory=dict)

    @property
    def is_provable(self) -> bool:
        """Pieces of a flow are other flows, of which a proof says nothing."""
        return "split" not in self.actions


def trends(policies: Sequence[Policy]) -> dict[str, Trend]:
    """How each column can move for a sender who combines all of these policies."""
    policies = [policy for policy in policies if policy.is_provable]
    moves: dict[str, Trend] = {}

    def add(name: str, trend: Trend) -> None:
        moves[name] = moves.get(name, Trend.FIXED) | trend

    for policy in policies:
        for column in policy.mutable:
            add(column.name, Trend.UP if column.up_only else Trend.EITHER)
        for name in policy.free_categories:
            add(name, Trend.EITHER)
        if policy.layout and policy.layout.state and "close" in policy.actions:
            add(policy.layout.state, Trend.EITHER)
    for _ in policies:  # once for each, as one policy's follower may feed another's formula
        for follower in (follower for policy in policies for follower in policy.followers):
            formula = follower.exact_formula
            add(follower.name, follower.trend if formula is None else trend_of(formula, moves))
    return moves


def quantity_trend(quantity: Quantity, policies: Sequence[Policy]) -> Trend:
    """A policy of actions knows its own invariants. Under any other, the columns decide."""
    provable = [policy for policy in policies if policy.is_provable]
    if quantity.name == OUTCOME:
        moves = trends([policy for policy in provable if not policy.actions])
        return Trend.EITHER if any(map(moves.get, quantity.columns)) else Trend.FIXED
    trend = Trend.FIXED
    for policy in (policy for policy in provable if quantity in policy.invariants):
        trend |= policy.invariants[quantity]
    moves = trends([policy for policy in provable if quantity not in policy.invariants])
    for name, weight in quantity.weights:
        own = moves.get(name, Trend.FIXED)
        trend |= own if weight > 0 else own.reversed()
    if quantity.condition and moves.get(quantity.condition.column):
        return Trend.EITHER
    return trend


def left_alone(policy: Policy) -> list[str]:
    """The numeric columns that can move, though attacks do not know by how much."""
    layout = policy.layout

    def is_metered(name: str) -> bool:
        one = layout.meanings.get(name) if layout and layout.physical else None
        return bool(one and (one.is_total or one.statistic in ("min", "max", "std", "variance")))

    return [f.name for f in policy.followers if f.formula is None and not is_metered(f.name)]
