"""The evasions that an audit shows: the cheapest found, and a table of them all."""

from functools import partial

import numpy as np
import polars as pl

from hedgerow.auditing.findings import ClassName, Details
from hedgerow.core.arrays import Floats, Ints
from hedgerow.detectors.job import Job
from hedgerow.flows.rows import Rows
from hedgerow.threat.bracket import Bracket
from hedgerow.threat.cheapest import smallest_changes
from hedgerow.threat.cohort import Cohort
from hedgerow.threat.oracle import Target
from hedgerow.threat.wording import change_in_words

_EXAMPLES, _POOL = 3, 24

Cell = float | str | None


class Evasion(Details):
    class_name: ClassName
    change: str
    columns: dict[str, tuple[Cell, Cell]]  # before and after
    score_before: float
    score_after: float


def _costs(cohort: Cohort, rows: Ints, values: Floats) -> Floats:
    """One for each value that is set, and more for each tenfold that an amount grows."""
    step, mutable = np.nan_to_num(np.abs(values - cohort.original[rows])), cohort.policy.mutable
    own = np.fmax(np.abs(cohort.original[rows]), [one.floor for one in mutable])
    is_amount = np.array([one.scale == "relative" for one in mutable])
    return np.asarray(((step > 0) + is_amount * np.log10(1 + step / own)).sum(axis=1))


def _differences(
    before: pl.DataFrame, after: pl.DataFrame, row: int
) -> dict[str, tuple[Cell, Cell]]:
    cells = zip(before.columns, before.row(row), after.row(row), strict=True)
    return {name: (old, new) for name, old, new in cells if old != new}


def cheapest_examples(cohort: Cohort, target: Target, found: Bracket, flows: Rows) -> list[Evasion]:
    """Real evasions of confident alerts, of several classes. The cheapest comes first."""
    budgets_evaded = np.sum([result.evaded for result in found.results], axis=0)
    if not len(evaded := np.flatnonzero(budgets_evaded)):
        return []
    scores = target.judge(cohort.frame[evaded]).score
    confident = evaded[scores >= np.median(scores)]
    costs = _costs(cohort, confident, found.values[confident])
    rows = confident[np.lexsort((costs, -budgets_evaded[confident]))[:_POOL]]
    values = smallest_changes(cohort, target, rows, found.values[rows])
    order = np.argsort(_costs(cohort, rows, values), kind="stable")
    firsts = np.sort(np.unique(flows.class_index[rows[order]], return_index=True)[1])
    chosen = list(dict.fromkeys([*order[firsts], *order]))[:_EXAMPLES]
    rows, values = rows[chosen], values[chosen]
    before, after = cohort.frame[rows], cohort.flows(rows, values)
    scores_before, scores_after = target.judge(before).score, target.judge(after).score
    return [
        Evasion(
            class_name=flows.classes.names[flows.class_index[row]],
            change=change_in_words(cohort.policy, cohort.original[row], values[index]),
            columns=_differences(before, after, index),
            score_before=float(scores_before[index]),
            score_after=float(scores_after[index]),
        )
        for index, row in enumerate(rows)
    ]


def evading_flows(
    cohort: Cohort, target: Target, found: Bracket, flows: Rows, job: Job
) -> pl.DataFrame:
    """Every evasion that was found under one policy, each column beside its original."""
    rows = np.flatnonzero(found.results[-1].evaded)
    before, values = cohort.frame[rows], found.values[rows]
    after = cohort.flows(rows, values) if len(rows) else before
    changes = map(partial(change_in_words, cohort.policy), cohort.original[rows], values)
    sides = {"original": before, "evading": after}
    return pl.DataFrame(
        [
            pl.Series("seed", np.full(len(rows), job.seed)),
            pl.Series("policy", [cohort.policy.name] * len(rows), pl.String),
            pl.Series("class", flows.classes.names).gather(flows.class_index[rows]),
            pl.Series("change", list(changes), pl.String),
            *(
                pl.Series(name, target.judge(frame).score if len(rows) else [], pl.Float64)
                for name, frame in (("score_before", before), ("score_after", after))
            ),
            *(
                frame[name].alias(f"{side}.{name}")
                for name in job.columns
                for side, frame in sides.items()
            ),
        ]
    )
