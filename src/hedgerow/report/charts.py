"""Drawing charts, for the page and as files. Users' text is never read as mathematics."""

import io
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator, PercentFormatter

from hedgerow.auditing.stages.attribution import Contribution
from hedgerow.core.progress import printable

# Okabe and Ito's colours, then two of Tol's. Each also has a marker, so colour is never alone.
_COLOURS = (
    "#0072B2",
    "#56B4E9",
    "#CC79A7",
    "#E69F00",
    "#D55E00",
    "#009E73",
    "#000000",
    "#882255",
    "#777777",
)
_MARKERS = (
    ("o", "●"),
    ("s", "■"),
    ("^", "▲"),
    ("D", "◆"),
    ("v", "▼"),
    ("P", "✚"),
    ("X", "✖"),
    ("*", "★"),
)
_STYLE: dict[Any, object] = {
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
    "text.parse_math": False,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#777777",
    "axes.grid": True,
    "grid.color": "#e8e8e4",
}


class SeriesStyle(NamedTuple):
    colour: str
    marker: str
    glyph: str


def style_of(index: int) -> SeriesStyle:
    return SeriesStyle(_COLOURS[index % len(_COLOURS)], *_MARKERS[index % len(_MARKERS)])


@dataclass(frozen=True)
class Line:
    series: int
    x: Sequence[float]
    y: Sequence[float]
    error: Sequence[float] | None = None
    upper: Sequence[float] | None = None  # shades the band up to here
    dashed: bool = False
    has_markers: bool = True


class Mark(NamedTuple):
    series: int
    x: float
    y: float
    hollow: bool = False


@dataclass(frozen=True)
class Drawing(ABC):
    """One of a report's figures."""

    key: str  # names its files
    title: str

    @abstractmethod
    def _standalone(self) -> Figure:
        """With its title and legend."""

    def image(self, kind: str) -> bytes:
        """As `svg`, `pdf` or `png`."""
        undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(kind)
        with matplotlib.rc_context(_STYLE | {"svg.hashsalt": self.key}):
            figure = self._standalone()
            figure.savefig(file := io.BytesIO(), format=kind, metadata=undated, bbox_inches="tight")
        return file.getvalue()

    def _repr_svg_(self) -> str:
        return self.image("svg").decode()


@dataclass(frozen=True)
class Bars(Drawing):
    items: Sequence[Contribution]
    caption: str = ""
    signed: bool = False

    def _standalone(self) -> Figure:
        figure = Figure(figsize=(4.2, 0.6 + 0.24 * len(self.items)))
        axes = figure.add_subplot(title=printable(self.title), xlabel="Shapley value")
        values = [one.value for one in self.items]
        axes.barh(
            range(len(values)),
            values,
            color=[_COLOURS[4 if self.signed and value > 0 else 0] for value in values],
            tick_label=[printable(one.name) for one in self.items] or None,
            zorder=2,
        )
        axes.invert_yaxis()
        return figure


@dataclass(frozen=True)
class Chart(Drawing):
    names: Sequence[str]  # by series
    x_label: str
    y_label: str
    lines: list[Line] = field(default_factory=list)
    x_ticks: dict[float, str] | None = None
    log_x: bool = False
    shares: bool = False  # the y axis runs from 0% to 100%
    level: float | None = None  # a dashed line across the chart
    marks: list[Mark] = field(default_factory=list)
    goal: tuple[float, float] | None = None  # shades what lies left of this point and above it

    @property
    def series(self) -> list[int]:
        return sorted({one.series for one in self.lines} | {one.series for one in self.marks})

    def _draw_data(self, axes: Axes) -> None:
        for line in self.lines:
            style = style_of(line.series)
            axes.errorbar(
                line.x,
                line.y,
                line.error,
                color=style.colour,
                marker=style.marker if line.has_markers else None,
                markersize=4.5,
                markevery=max(1, len(line.x) // 6),
                linewidth=1.4,
                elinewidth=0.8,
                linestyle="--" if line.dashed else "-",
            )
            if line.upper:
                axes.fill_between(line.x, line.y, line.upper, color=style.colour, alpha=0.15, lw=0)
        for mark in self.marks:
            style = style_of(mark.series)
            face, size = ("white", 9) if mark.hollow else (style.colour, 6.5)
            axes.plot(mark.x, mark.y, style.marker, color=style.colour, mfc=face, ms=size, zorder=3)

    def _figure(self) -> Figure:
        figure = Figure(figsize=(4.2, 3.0))
        axes = figure.add_axes((0.155, 0.16, 0.78, 0.81), xlabel=self.x_label, ylabel=self.y_label)
        self._draw_data(axes)
        if self.level is not None:
            axes.axhline(self.level, color="#777777", linestyle="--", linewidth=1)
        if self.log_x:
            axes.set_xscale("log")
            axes.xaxis.set_minor_locator(NullLocator())
        if self.x_ticks:
            axes.set_xticks(list(self.x_ticks), list(self.x_ticks.values()))
        if self.shares:
            axes.set_ylim(-0.04, 1.04)
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        if self.goal:
            left, right = axes.get_xlim()
            left = axes.set_xlim(min(left, 0.7 * self.goal[0]), right)[0]  # even with no mark in it
            axes.fill_between((left, self.goal[0]), self.goal[1], 1.04, color="#dcefe0", zorder=0)
        return figure

    def _standalone(self) -> Figure:
        figure = self._figure()
        (axes,) = figure.axes
        axes.set_title(printable(self.title))
        styles = [style_of(series) for series in self.series]
        axes.legend(
            [Line2D([], [], color=style.colour, marker=style.marker) for style in styles],
            [printable(self.names[series]) for series in self.series],
            loc="upper left",
            bbox_to_anchor=(1, 1),
            frameon=False,
        )
        return figure

    def svg(self) -> Markup:
        """For the page, which gives the title and the legend as text."""
        with matplotlib.rc_context(_STYLE | {"svg.hashsalt": self.key}):
            blank = dict.fromkeys(("Date", "Creator", "Format", "Type"))
            text = io.StringIO()
            self._figure().savefig(text, format="svg", metadata=blank, transparent=True)
        drawing = text.getvalue()
        box = re.search(r'viewBox="[^"]*"', drawing)
        body = re.sub(
            r'<g id="[^"]*"', "<g", drawing[drawing.index(">", drawing.index("<svg")) + 1 :]
        )
        body = re.sub(r"<style.*?</style>", "", body, flags=re.DOTALL)
        label = Markup.escape(self.title)
        return Markup(f'<svg role="img" {box.group() if box else ""} aria-label="{label}">{body}')
