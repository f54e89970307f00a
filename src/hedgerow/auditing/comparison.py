"""Each detector against the baseline, flow by flow, by McNemar's exact test."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import polars as pl

from hedgerow.auditing.results import Comparison
from hedgerow.auditing.stages.clean import OUTCOMES
from hedgerow.auditing.stages.evasion import STILL_CAUGHT
from hedgerow.core.arrays import Bools, Ints

SIGNIFICANCE = 0.01  # for each of five measures, so at most 5% for all
# Repeats of one flow make any difference significant, so a rate over all rows must also double,
# by a change of no less than the first of these, or else rise by the second.
_CHANGE_IN_ROWS = (0.001, 0.01)
MEASURES = {
    "fpr": "false alarms",
    "fnr": "misses",
    "fpr_rows": "false alarms over all rows",
    "fnr_rows": "misses over all rows",
    "lost": "attacks missed or evading",
}
Tables = Mapping[str, pl.DataFrame]


def _worse_by_chance(worse: int, better: int) -> float:
    """The chance of this many flows getting worse, if getting better were as likely."""
    from scipy.stats import binom

    return float(binom.sf(worse - 1, worse + better, 0.5))


def _compared(name: str, measure: str, own: Bools, other: Bools, rows: Ints) -> Comparison:
    """`own` and `other` say which flows each of the two gets wrong."""
    worse, better = int(rows[own & ~other].sum()), int(rows[other & ~own].sum())
    baseline = float(np.average(other, weights=rows))
    least = np.clip(baseline, *_CHANGE_IN_ROWS) * rows.sum() if measure.endswith("_rows") else 0
    p_value = _worse_by_chance(worse, better)
    return Comparison(
        detector=name,
        measure=measure,
        value=float(np.average(own, weights=rows)),
        baseline=baseline,
        worse=worse,
        better=better,
        p_value=p_value,
        regressed=bool(p_value < SIGNIFICANCE and worse - better > least),
    )


def _for_one_seed(name: str, own: Tables, baseline: Tables) -> Iterator[Comparison]:
    attack, rows = (own[OUTCOMES][column].to_numpy() for column in ("attack", "rows"))
    ours, theirs = (tables[OUTCOMES]["wrong"].to_numpy() for tables in (own, baseline))
    for suffix, weight in (("", np.ones_like(rows)), ("_rows", rows)):
        for measure, side in (("fpr", ~attack), ("fnr", attack)):
            if side.any() and (not suffix or rows[side].max() > 1):
                yield _compared(name, measure + suffix, ours[side], theirs[side], weight[side])
    if STILL_CAUGHT in own:
        # Both were attacked in the same order, so the shorter list is common to both.
        both = min(own[STILL_CAUGHT].height, baseline[STILL_CAUGHT].height)
        ours, theirs = (one[STILL_CAUGHT]["wrong"].to_numpy()[:both] for one in (own, baseline))
        yield _compared(name, "lost", ours, theirs, np.ones(both, int))


def compare(name: str, own: Sequence[Tables], baseline: Sequence[Tables]) -> list[Comparison]:
    """From the tables of each seed. The median seed is given, so one odd split decides nothing."""
    found = [one for pair in zip(own, baseline, strict=True) for one in _for_one_seed(name, *pair)]
    by_measure = ([one for one in found if one.measure == measure] for measure in MEASURES)
    return [
        sorted(seeds, key=lambda one: (one.regressed, -one.p_value))[len(seeds) // 2]
        for seeds in by_measure
        if seeds
    ]
