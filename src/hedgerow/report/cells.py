"""Tables whose cells keep their numbers, so that the page and the CSV files agree."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import polars as pl

from hedgerow.auditing.results import Estimate
from hedgerow.core.quantities import percent
from hedgerow.report.markup import PlainTable

NumberFormat = Callable[[float], str]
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
    shown: NumberFormat = decimals
    deviation: float | None = None
    upper: float | None = None  # a proved bound, where the value is a bound from below
    interval: tuple[float, float] | None = None  # 95%
    fails: bool = False

    @classmethod
    def of(cls, estimate: Estimate | None, shown: NumberFormat, fails: bool = False) -> "Number":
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
        is_number = [isinstance(cell, Number) for cell in self.rows[0]]
        rows = [
            [f"{cell} {cell.aside}".strip() if isinstance(cell, Number) else cell for cell in row]
            for row in self.rows
        ]
        return PlainTable(self.title, self.caption, self.columns, rows, is_number)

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
