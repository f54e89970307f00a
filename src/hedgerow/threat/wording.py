"""Budgets and evasions in physical units."""

import numpy as np

from hedgerow.core.arrays import Floats
from hedgerow.core.quantities import number, percent, quantity
from hedgerow.threat.cohort import RELABELLED_AT_UNIT_NOISE
from hedgerow.threat.conversation import (
    CLOSING,
    DURATION,
    OPTIONS,
    PACKETS,
    PADDED,
    PIECES,
    REPLIES,
    REPLY_OPTIONS,
)
from hedgerow.threat.policy import UNBOUNDED, Mutable, Policy

ACTION_NAMES = {
    "wait": "waiting",
    "pad": "padding its packets",
    "send": "sending more packets",
    "close": "closing differently",
    "header": "setting header fields",
    "pace": "changing its pace",
}
_TOTALS = {
    DURATION: "duration",
    PADDED: "payload",
    PACKETS: "packets",
    REPLIES: "empty replies",
    REPLY_OPTIONS: "options in those replies",
    CLOSING: "how it closes",
    OPTIONS: "TCP options",
    PIECES: "pieces",
}


def label(column: Mutable) -> str:
    return _TOTALS.get(column.name, column.name)


def budget_name(policy: Policy, budget: float) -> str:
    if not policy.is_provable:
        return f"{number(budget)} pieces" if budget else "whole"
    if not policy.relative or budget == 0:
        return f"ε = {number(budget)}"
    return "unbounded" if budget >= UNBOUNDED else f"+{number(100 * budget)}%"


def budget_in_units(policy: Policy, budget: float) -> str:
    if not policy.is_provable:
        return f"up to {number(max(budget, 1))} equal pieces"
    if budget >= UNBOUNDED:
        return "any change that it allows to " + ", ".join(map(label, policy.mutable))

    def allowance(column: Mutable) -> str:
        if column.scale == "any" or column.name == REPLIES:
            return f"{label(column)} freely" if budget else f"{label(column)} unchanged"
        step = budget * (column.floor if column.scale == "relative" else column.high - column.low)
        shown = quantity(np.floor(step) if column.whole else step, column.unit)
        return f"{label(column)} {'+' if column.up_only else '±'}{shown}"

    steps = ", ".join(map(allowance, policy.mutable))
    return (
        f"{number(100 * budget)}% of the flow's own value, or at least {steps}"
        if policy.relative
        else steps
    )


def noise_in_units(policy: Policy, sigma: float) -> str:
    scales = {one.scale for one in policy.mutable}
    parts = [f"amounts multiplied or divided by about {number(np.exp(sigma))}"] * (
        "relative" in scales
    )
    parts += [
        f"{label(one)} drawn afresh in {percent(sigma * RELABELLED_AT_UNIT_NOISE)} of flows"
        if one.choices
        else f"{label(one)} ±{quantity(sigma * one.deviation, one.unit)}"
        for one in policy.mutable
        if one.choices or (one.scale == "range" and one.deviation)
    ]
    return ", ".join(parts)


def _total_changed(column: Mutable, step: float, amount: str) -> str:
    if column.name == CLOSING:
        closing = column.choices[int(step) - 1]
        return "never close" if closing == "never" else f"close {closing}"
    return {
        DURATION: f"wait {amount} longer",
        PADDED: f"pad by {amount}",
        PACKETS: f"send {number(step)} more packet{'s' * (step != 1)}",
        REPLIES: f"draw {number(step)} empty {'reply' if step == 1 else 'replies'}",
        REPLY_OPTIONS: f"have each of those carry {amount} of options",
        OPTIONS: f"{'add' if step > 0 else 'drop'} {amount} of TCP options",
        PIECES: f"cut it into {number(step + 1)} pieces",
    }[column.name]


def _one_change(column: Mutable, old: float, new: float) -> str:
    amount = quantity(abs(new - old), column.unit)
    if column.unit == "s" and abs(new - old) < 0.1:
        amount = quantity(1e3 * abs(new - old), "ms")
    if column.name in _TOTALS:
        return _total_changed(column, float(new - old), amount)
    if column.choices:
        return f"change {column.name} to {column.choices[int(new) - 1]}"
    if column.up_only and column.unit in ("s", "ms", "us"):
        return f"wait {amount} longer ({column.name})"
    if new > old and column.unit in ("bytes", "packets"):
        return f"add {amount} ({column.name})"
    if number(old) == number(new):
        return f"{'raise' if new > old else 'lower'} {column.name} by {amount}"
    return f"change {column.name} from {number(old)} to {quantity(new, column.unit)}"


def change_in_words(policy: Policy, old: Floats, new: Floats) -> str:
    """For example, "wait 0.4 s longer and pad by 37 bytes"."""
    steps = [
        _one_change(column, before, after)
        for column, before, after in zip(policy.mutable, old, new, strict=True)
        if abs(after - before) > 0
    ]
    return " and ".join(filter(None, [", ".join(steps[:-1]), *steps[-1:]]))
