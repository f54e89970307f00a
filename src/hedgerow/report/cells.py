"""Tables whose cells keep their numbers, so that the page and the CSV files agree."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import chain, count

import polars as pl

from hedgerow.auditing.figures import DetectorFigures
from hedgerow.auditing.results import Estimate, OwnDetails, Results
from hedgerow.auditing.summary import Lookup
from hedgerow.core.quantities import percent
from hedgerow.report.markup import PlainTable

Shown = Callable[[float], str]
NOT_ASSESSED = "–"
# The parts of a number, by the ending of their column's name in a frame.
_PARTS = {
    "": "value",
    " std": "deviation",
    " proved bound": "upper",
    " low": "low",
    " high": "high",
}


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
    interval: tuple[float, float] | None = None  # 95%
    fails: bool = False

    @classmethod
    def of(cls, estimate: Estimate | None, shown: Shown, fails: bool = False) -> "Number":
        if estimate is None:
            return cls(None)
        return cls(estimate.value, shown, interval=(estimate.low, estimate.high), fails=fails)

    @property
    def low(self) -> float | None:
        return self.interval[0] if self.interval else None

    @property
    def high(self) -> float | None:
        return self.interval[1] if self.interval else None

    def __str__(self) -> str:
        return NOT_ASSESSED if self.value is None else self.shown(self.value)

    @property
    def aside(self) -> str:
        parts = [f"± {self.shown(self.deviation)}"] if self.deviation else []
        parts += ["({} to {})".format(*map(self.shown, self.interval))] if self.interval else []
        return " ".join(parts + ([] if self.upper is None else [f"≤ {percent(self.upper)}"]))


Cell = str | Number


@dataclass(frozen=True)
class Table:
    """One of a report's tables."""

    key: str  # names its files
    title: str
    caption: str
    columns: list[str]
    rows: list[list[Cell]] = field(default_factory=list)

    def only(self, detector: str) -> "Table":
        """One detector's rows, without the column that names it."""
        rows = [row[1:] for row in self.rows if row[0] == detector]
        return replace(self, columns=self.columns[1:], rows=rows)

    def _as_text(self) -> PlainTable:
        is_figure = [isinstance(cell, Number) for cell in self.rows[0]]
        rows = [
            [f"{cell} {cell.aside}".strip() if isinstance(cell, Number) else cell for cell in row]
            for row in self.rows
        ]
        return PlainTable(self.title, self.caption, self.columns, rows, is_figure)

    def to_markdown(self) -> str:
        return self._as_text().markdown()

    def to_latex(self) -> str:
        """It needs the package booktabs."""
        return self._as_text().latex()

    def frame(self) -> pl.DataFrame:
        columns: dict[str, pl.Series] = {}
        for name, cells in zip(self.columns, zip(*self.rows, strict=True), strict=True):
            if not all(isinstance(cell, Number) for cell in cells):
                columns[name] = pl.Series([str(cell) for cell in cells])
                continue
            for suffix, part in _PARTS.items():
                values = pl.Series([getattr(cell, part) for cell in cells], dtype=pl.Float64)
                if not suffix or values.null_count() < len(values):
                    columns[name + suffix] = values
        return pl.DataFrame(columns)


def _slugs(names: list[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for name in dict.fromkeys(names):
        stem = re.sub(r"[^\w.-]+", "-", name)[:60]
        taken = {slug.lower() for slug in found.values()}  # as some file systems ignore case
        numbered = chain([stem], (f"{stem}-{number}" for number in count(2)))
        found[name] = next(slug for slug in numbered if slug.lower() not in taken)
    return found


class View:
    """Results, arranged for look-up."""

    def __init__(self, results: Results) -> None:
        self.results, self.lookup = results, Lookup(results.summary)
        self.data, self.policies = results.data, results.policies
        self.names = [one.name for one in results.detectors]
        self.figures = {
            one.name: DetectorFigures(one, results, self.lookup) for one in results.detectors
        }
        stages = (row.stage for row in results.summary)
        self._slugs = _slugs([*self.names, *(one.name for one in self.policies), *stages])

    def key(self, stem: str, name: str) -> str:
        """For a table or a figure of one detector, policy or stage. It is safe as a file name."""
        return f"{stem}-{self._slugs[name]}"

    def estimate(
        self, detector: str, stage: str, metric: str, shown: Shown, level: float | None = None
    ) -> Number:
        """With its interval, where the results have one."""
        where = (detector, stage, metric, None, level)
        return Number(self.lookup.mean(*where), shown, interval=self.lookup.interval(*where))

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
