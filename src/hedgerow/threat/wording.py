"""Budgets and evasions in physical units."""

import numpy as np

from hedgerow.core.arrays import Floats, Ints
from hedgerow.core.quantities import number, quantity
from hedgerow.threat.cohort import Cohort
from hedgerow.threat.oracle import Target, confirmed
from hedgerow.threat.policy import UNBOUNDED, Mutable, Policy

_BISECTIONS = 10  # on a log scale, over nine powers of ten


def budget_name(policy: Policy, budget: float) -> str:
    if not policy.relative or budget == 0:
        return f"ε = {number(budget)}"
    return "unbounded" if budget >= UNBOUNDED else f"+{number(100 * budget)}%"


def budget_in_units(policy: Policy, budget: float) -> str:
    if policy.relative and budget >= UNBOUNDED:
        return "any amount more of " + ", ".join(column.name for column in policy.mutable)

    def allowance(column: Mutable) -> str:
        step = budget * (column.floor if policy.relative else column.high - column.low)
        shown = quantity(np.floor(step) if column.whole else step, column.unit)
        return f"{column.name} {'+' if column.up_only else '±'}{shown}"

    steps = ", ".join(map(allowance, policy.mutable))
    return (
        f"{number(100 * budget)}% of the flow's own value, or at least {steps}"
        if policy.relative
        else steps
    )


def noise_in_units(policy: Policy, sigma: float) -> str:
    if policy.relative:
        return f"each value multiplied or divided by about {number(np.exp(sigma))}"
    return ", ".join(f"{c.name} ±{quantity(sigma * c.deviation, c.unit)}" for c in policy.mutable)


def smallest_changes(cohort: Cohort, target: Target, rows: Ints, values: Floats) -> Floats:
    """Evasions with each column in turn put back, wholly or in part, as far as they still work."""
    budget, original, values = cohort.policy.budgets[-1], cohort.original[rows], values.copy()
    box = cohort.box(budget).take(rows)

    def try_step(column: int, step: Floats) -> np.ndarray:
        proposed = values.copy()
        proposed[:, column] = original[:, column] + step
        proposed = cohort.project(rows, proposed, box)
        works = confirmed(cohort, target, rows, proposed, budget)
        values[works] = proposed[works]
        return works

    for column, mutable in enumerate(cohort.policy.mutable):
        enough = (values - original)[:, column]
        too_little = np.where(try_step(column, 0 * enough), np.nan, enough * 1e-9)
        for _ in range(_BISECTIONS if np.isfinite(too_little).any() else 0):
            middle = np.nan_to_num(np.sign(enough) * np.sqrt(enough * too_little))
            works = try_step(column, middle)
            enough = np.where(works, middle, enough)
            too_little = np.where(works, too_little, middle)
        # A sender cannot time a nanosecond: show a step that it could take, if that works too.
        step = (values - original)[:, column]
        try_step(column, np.sign(step) * np.maximum(np.abs(step), mutable.floor / 1_000))
    for column in range(values.shape[1]):
        try_step(column, np.zeros(len(rows)))
    return values


def _one_change(column: Mutable, old: float, new: float) -> str:
    amount = quantity(abs(new - old), column.unit)
    if column.unit == "s" and abs(new - old) < 0.1:
        amount = quantity(1e3 * abs(new - old), "ms")
    if column.up_only and column.unit in ("s", "ms", "us"):
        return f"wait {amount} longer ({column.name})"
    if new > old and column.unit in ("bytes", "packets"):
        return f"add {amount} ({column.name})"
    if number(old) == number(new):
        return f"{'raise' if new > old else 'lower'} {column.name} by {amount}"
    return f"change {column.name} from {number(old)} to {quantity(new, column.unit)}"


def change_in_words(policy: Policy, old: Floats, new: Floats) -> str:
    """For example, "wait 0.4 s longer (dur) and add 37 bytes (sbytes)"."""
    steps = [
        _one_change(column, before, after)
        for column, before, after in zip(policy.mutable, old, new, strict=True)
        if abs(after - before) > 0
    ]
    return " and ".join(filter(None, [", ".join(steps[:-1]), *steps[-1:]]))
