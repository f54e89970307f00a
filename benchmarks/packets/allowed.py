"""Whether changed flows stay within what proofs allow for."""

import numpy as np

from hedgerow.flows.quantities import Quantity
from hedgerow.threat.cohorts import cohort_of
from hedgerow.threat.formula import Trend

_ROUNDING = 1e-7  # Argus keeps its statistics in float32


def _is_below(values, least):
    with np.errstate(invalid="ignore"):
        return (values < least) & ~np.isclose(values, least, _ROUNDING, 1e-9)


def _number_escapes(old, new, bounds):
    low, high = bounds or (old, old)
    appears = np.isnan(low) & np.isnan(high) & ~np.isnan(new)
    vanishes = np.isnan(new) & ~np.isnan(old)
    return _is_below(new, low) | _is_below(high, new) | appears | vanishes


def _category_escapes(old, new, options):
    stays = old.eq_missing(new).to_numpy()
    if options is None:
        return ~stays
    is_listed = new.to_numpy()[:, None] == np.array(options.values, dtype=object)
    return ~(
        stays & options.may_stay | (is_listed & options.allowed).any(axis=1) | options.anything
    )


def escapes(policy, before, after):
    """For each column, invariant and inequality, the flows whose move `policy` forbids."""
    cohort, rows = cohort_of(policy, before), np.arange(before.height)
    box = cohort.box(policy.budgets[-1])
    reach, options, found = cohort.reach(rows, box), cohort.options(rows, box), {}
    for name in before.columns:
        old, new = before[name], after[name]
        if old.dtype.is_numeric():
            found[name] = _number_escapes(old.to_numpy(), new.to_numpy(), reach.get(name))
        else:
            found[name] = _category_escapes(old, new, options.get(name))
    for quantity, trend in policy.invariants.items():
        old, new = quantity(before), quantity(after)
        found[f"({quantity.name})"] = _is_below(new, old) | (
            _is_below(old, new) & (Trend.UP not in trend)
        )
    for weights, least in cohort.inequalities(rows):
        name = "(" + " ".join(f"{weight:+g} {column}" for column, weight in weights) + ")"
        is_lower = _is_below(Quantity(name=name, weights=weights)(after), least)
        found[name] = found.get(name, False) | is_lower
    return found
