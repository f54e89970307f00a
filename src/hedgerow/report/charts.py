"""Line charts as inline SVG. Titles and legends are left to the page, where text stays text."""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import matplotlib
from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, PercentFormatter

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
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#777777",
    "axes.grid": True,
    "grid.color": "#e8e8e4",
}


class Key(NamedTuple):
    colour: str
    marker: str
    glyph: str


def key_of(index: int) -> Key:
    return Key(_COLOURS[index % len(_COLOURS)], *_MARKERS[index % len(_MARKERS)])


@dataclass(frozen=True)
class Line:
    series: int
    x: Sequence[float]
    y: Sequence[float]
    error: Sequence[float] | None = None
    upper: Sequence[float] | None = None  # shades the band up to here
    dashed: bool = False


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    y_label: str
    lines: list[Line] = field(default_factory=list)
    x_ticks: dict[float, str] | None = None
    log_x: bool = False
    shares: bool = False  # the y axis runs from 0% to 100%
    level: float | None = None  # a dashed line across the chart

    def svg(self) -> Markup:
        with matplotlib.rc_context(_STYLE | {"svg.hashsalt": self.title + self.y_label}):
            figure = Figure(figsize=(4.2, 3.0))
            axes = figure.add_axes(
                (0.155, 0.16, 0.78, 0.81), xlabel=self.x_label, ylabel=self.y_label
            )
            for line in self.lines:
                key = key_of(line.series)
                axes.errorbar(
                    line.x,
                    line.y,
                    line.error,
                    color=key.colour,
                    marker=key.marker,
                    markersize=4.5,
                    markevery=max(1, len(line.x) // 6),
                    linewidth=1.4,
                    elinewidth=0.8,
                    linestyle="--" if line.dashed else "-",
                )
                if line.upper:
                    axes.fill_between(
                        line.x, line.y, line.upper, color=key.colour, alpha=0.15, linewidth=0
                    )
            if self.level is not None:
                axes.axhline(self.level, color="#777777", linestyle="--", linewidth=1)
            if self.log_x:
                axes.set_xscale("log")
                axes.xaxis.set_minor_locator(NullLocator())
            if self.x_ticks:
                axes.set_xticks(list(self.x_ticks), list(self.x_ticks.values()))
            if self.shares:
                axes.set_ylim(-0.03, 1.03)
                axes.yaxis.set_major_formatter(PercentFormatter(1))
            blank = dict.fromkeys(("Date", "Creator", "Format", "Type"))
            figure.savefig(text := io.StringIO(), format="svg", metadata=blank, transparent=True)
        drawing = text.getvalue()
        box = re.search(r'viewBox="[^"]*"', drawing)
        body = re.sub(
            r'<g id="[^"]*"', "<g", drawing[drawing.index(">", drawing.index("<svg")) + 1 :]
        )
        body = re.sub(r"<style.*?</style>", "", body, flags=re.DOTALL)
        label = Markup.escape(self.title)
        return Markup(f'<svg role="img" {box.group() if box else ""} aria-label="{label}">{body}')
