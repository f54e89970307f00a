"""Checking a finished forest against policies with no budget, for every flow at once."""

from collections.abc import Sequence

import numpy as np

from hedgerow.flows.encoding import TreeView
from hedgerow.flows.policies import PAPER, SENDER
from hedgerow.threat.formula import Trend
from hedgerow.threat.policy import Policy, quantity_trend, trends
from hedgerow.trees import Forest
from hedgerow.trees.monotone import worst_case


def input_trends(view: TreeView, policies: Sequence[Policy]) -> list[Trend]:
    """How each of the forest's inputs can move. With no policy, nothing is known of any."""
    if not policies:
        return [Trend.EITHER] * len(view.sources)
    moves = trends(policies)
    return [
        quantity_trend(view.quantities[place], policies)
        if place in view.quantities
        else moves.get(name, Trend.FIXED)
        for place, name in enumerate(view.sources)
    ]


def under_attack(view: TreeView, policies: Sequence[Policy]) -> Forest:
    """A forest whose margin no sender can get below. It is the view's own if that is so."""
    found = input_trends(view, policies)
    can_rise, can_fall = (np.array([way in one for one in found]) for way in (Trend.UP, Trend.DOWN))
    return worst_case(view.forest, can_rise, can_fall)


def assumed_fixed(view: TreeView, policies: Sequence[Policy]) -> list[str]:
    """The flow columns that the forest reads, and that these policies take to be out of reach."""
    behind = (name for one in view.quantities.values() for name in one.columns)
    moves = trends(policies)
    read = dict.fromkeys((*view.sources, *behind)) if policies else {}
    return [name for name in read if not moves.get(name)]


def policies_to_prove(policies: Sequence[Policy]) -> list[Policy]:
    """`paper` makes flows that no packets could, so `sender` takes its place where both apply."""
    left_out = PAPER if any(policy.name == SENDER for policy in policies) else None
    return [policy for policy in policies if policy.is_provable and policy.name != left_out]
