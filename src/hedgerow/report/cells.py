"""Tables whose cells keep their numbers, so that the page and the CSV files agree."""

from collections.abc import Callable
from dataclasses import dataclass, field

import polars as pl

from hedgerow.auditing.results import OwnDetails, Results
from hedgerow.auditing.summary import Lookup
from hedgerow.core.quantities import percent

Shown = Callable[[float], str]
NOT_ASSESSED = "–"


def decimals(value: float) -> str:
    return f"{value:.3f}".replace("-0.000", "0.000")


def whole(value: float) -> str:
    return f"{value:,.0f}"


@dataclass(frozen=True)
class Number:
    value: float | None
    shown: Shown = decimals
    deviation: float | None = None
    upper: float | None = None  # a proved bound, where the value is a bound from below

    def __str__(self) -> str:
        return NOT_ASSESSED if self.value is None else self.shown(self.value)

    @property
    def aside(self) -> str:
        parts = [f"± {self.shown(self.deviation)}"] if self.deviation else []
        return " ".join(parts + ([] if self.upper is None else [f"≤ {percent(self.upper)}"]))


Cell = str | Number


@dataclass(frozen=True)
class Table:
    key: str  # names its CSV file
    title: str
    caption: str
    columns: list[str]
    rows: list[list[Cell]] = field(default_factory=list)

    def frame(self) -> pl.DataFrame:
        columns: dict[str, pl.Series] = {}
        for name, cells in zip(self.columns, zip(*self.rows, strict=True), strict=True):
            if not all(isinstance(cell, Number) for cell in cells):
                columns[name] = pl.Series([str(cell) for cell in cells])
                continue
            for suffix, part in (("", "value"), (" std", "deviation"), (" proved bound", "upper")):
                values = pl.Series([getattr(cell, part) for cell in cells], dtype=pl.Float64)
                if not suffix or values.null_count() < len(values):
                    columns[name + suffix] = values
        return pl.DataFrame(columns)


class View:
    """Results, arranged for look-up."""

    def __init__(self, results: Results) -> None:
        self.results, self.lookup = results, Lookup(results.summary)
        self.data, self.policies = results.data, results.policies
        self.names = [one.name for one in results.detectors]

    def number(
        self,
        detector: str,
        stage: str,
        metric: str,
        shown: Shown = decimals,
        at: tuple[str, float] | tuple[()] = (),
    ) -> Number:
        row = self.lookup.row(detector, stage, metric, *at)
        return Number(row.mean, shown, row.std) if row else Number(None)

    def details(self, detector: str, kind: type[OwnDetails]) -> OwnDetails | None:
        """From the first seed, which stands for the others in figures and examples."""
        return self.results.runs_of(detector)[0].details(kind)

    def each(self, kind: type[OwnDetails]) -> dict[str, OwnDetails]:
        """Those details, for every detector that has them."""
        return {name: found for name in self.names if (found := self.details(name, kind))}

    def having(self, stage: str) -> list[str]:
        measured = {row.detector for row in self.results.summary if row.stage == stage}
        return [name for name in self.names if name in measured]

    def notes(self, detector: str) -> list[str]:
        stages = [stage for run in self.results.runs_of(detector) for stage in run.stages.values()]
        return list(dict.fromkeys(note for stage in stages for note in stage.notes))
