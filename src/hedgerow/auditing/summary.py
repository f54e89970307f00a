"""Means and deviations between model seeds, and looking them up."""

import statistics
from collections.abc import Iterable
from typing import NamedTuple

from hedgerow.auditing.results import Run, SummaryRow
from hedgerow.auditing.stages.metrics import with_intervals


class _Key(NamedTuple):
    detector: str
    stage: str
    metric: str
    policy: str | None
    level: float | None


def summarise(runs: Iterable[Run]) -> list[SummaryRow]:
    """Stages average their own repetitions, so each seed counts once. One seed has no `std`."""
    groups: dict[_Key, list[float]] = {}
    for run in runs:
        for stage, findings in run.stages.items():
            for one in findings.metrics:
                key = _Key(run.detector, stage, one.metric, one.policy, one.level)
                groups.setdefault(key, []).append(one.value)
    return [
        SummaryRow(
            **key._asdict(),
            mean=statistics.mean(values),
            std=statistics.stdev(values) if len(values) > 1 else None,
        )
        for key, values in groups.items()
    ]


class Lookup:
    def __init__(self, summary: Iterable[SummaryRow]) -> None:
        self._rows = {_Key(r.detector, r.stage, r.metric, r.policy, r.level): r for r in summary}

    def row(
        self,
        detector: str,
        stage: str,
        metric: str,
        policy: str | None = None,
        level: float | None = None,
    ) -> SummaryRow | None:
        return self._rows.get(_Key(detector, stage, metric, policy, level))

    def mean(
        self,
        detector: str,
        stage: str,
        metric: str,
        policy: str | None = None,
        level: float | None = None,
    ) -> float | None:
        row = self.row(detector, stage, metric, policy, level)
        return row.mean if row else None

    def interval(
        self,
        detector: str,
        stage: str,
        metric: str,
        policy: str | None = None,
        level: float | None = None,
    ) -> tuple[float, float] | None:
        _, *ends = with_intervals(metric)
        low, high = (self.mean(detector, stage, name, policy, level) for name in ends)
        return None if low is None or high is None else (low, high)
