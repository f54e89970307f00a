"""Making evasions cheap: as few actions as will do, and as little of each."""

import numpy as np

from hedgerow.core.arrays import Floats, Ints
from hedgerow.threat.attacks.multiscale import multiscale_search
from hedgerow.threat.cohort import Cohort
from hedgerow.threat.oracle import Oracle, Target, confirmed

_BISECTIONS = 10  # on a log scale, over nine powers of ten
_QUERIES_ALONE = 32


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

    def drop_what_is_needless() -> None:
        for column in np.flatnonzero((np.abs(values - original) > 0).any(axis=0)):
            try_step(int(column), np.zeros(len(rows)))

    drop_what_is_needless()
    for column, mutable in enumerate(cohort.policy.mutable):
        enough = (values - original)[:, column]
        if mutable.choices or not (np.abs(enough) > 0).any():
            continue
        too_little = np.where(try_step(column, 0 * enough), np.nan, enough * 1e-9)
        for _ in range(_BISECTIONS if np.isfinite(too_little).any() else 0):
            middle = np.nan_to_num(np.sign(enough) * np.sqrt(enough * too_little))
            works = try_step(column, middle)
            enough = np.where(works, middle, enough)
            too_little = np.where(works, too_little, middle)
        # A sender cannot time a nanosecond: show a step that it could take, if that works too.
        step = (values - original)[:, column]
        try_step(column, np.sign(step) * np.maximum(np.abs(step), mutable.floor / 1_000))
    drop_what_is_needless()
    return values


def single_actions(
    cohort: Cohort, target: Target, rows: Ints, benign: Floats, rng: np.random.Generator
) -> dict[str, Oracle]:
    """For each action, a short search of these flows that takes no other."""
    actions, scores = (
        [one.action for one in cohort.policy.mutable],
        target.judge(cohort.frame[rows]).score,
    )
    found = {}
    for action in dict.fromkeys(actions):
        oracle = found[action] = Oracle(cohort, target, rows, scores)
        only = np.array(actions) == action
        oracle.open(cohort.policy.budgets[-1], np.ones(len(rows), bool), _QUERIES_ALONE, only)
        multiscale_search(oracle, benign, rng)
        oracle.close()
    return found
