"""Bars against a device's normal. Places are percentages, so that a chart fits any screen."""

import time
from dataclasses import dataclass

from hedgerow.core.quantities import HOUR
from hedgerow.gateway.entries import Entry, Evidence
from hedgerow.gateway.state import StateFile
from hedgerow.gateway.store.devices import Total
from hedgerow.gateway.words import terms

_HOURS, _HOURS_BEFORE, _HOURS_AFTER = 48, 12, 6
_FEWEST_POINTS = 4
_TOTALS: dict[str, Total] = {"flows": "flows", "bytes sent": "sent", "bytes received": "received"}


@dataclass(frozen=True)
class Bar:
    height: float
    is_marked: bool
    label: str


@dataclass(frozen=True)
class Chart:
    """With no `ends` it is a comparison, whose bars lie flat under their labels."""

    title: str
    bars: list[Bar]
    ends: tuple[str, str] | None = None
    top: str = ""
    usual: float | None = None
    usual_label: str = ""


def _share(value: float, top: float) -> float:
    """Anything at all is visible."""
    return round(max(100 * value / top, 1.5), 1) if value > 0 else 0


def _comparison(title: str, rows: list[tuple[str, float]]) -> Chart:
    top = max(value for _, value in rows)
    bars = [Bar(_share(value, top), bool(at), label) for at, (label, value) in enumerate(rows)]
    return Chart(title, bars)


def _over_time(
    title: str, measure: str, points: list[tuple[float, float, bool]], usual: float | None
) -> Chart:
    top = max(usual or 0, *(value for _, value, _ in points))
    bars = [
        Bar(_share(value, top), is_marked, f"{terms.when(at)}: {terms.amount(measure, value)}")
        for at, value, is_marked in points
    ]
    return Chart(
        title,
        bars,
        (terms.when(points[0][0]), terms.when(points[-1][0])),
        terms.amount(measure, top),
        None if usual is None else _share(usual, top),
        terms.amount(measure, usual or 0),
    )


def _of_evidence(evidence: Evidence) -> Chart:
    measure = evidence.measure
    title = terms.measure_title(measure) + terms.within(evidence.window)
    if len(evidence.series) >= _FEWEST_POINTS and measure != "seconds" and evidence.peak > 0:
        points = [(at, value, True) for at, value in evidence.series]
        return _over_time(
            f"{title}, as a running total" if evidence.window else title,
            measure,
            points,
            evidence.usual,
        )
    rows = [("Normally at most", evidence.usual), ("This time", evidence.peak)]
    return _comparison(
        title, [(f"{label}: {terms.amount(measure, value)}", value) for label, value in rows]
    )


def activity_chart(state: StateFile, device: str, entry: Entry | None = None) -> Chart | None:
    """Its traffic by the hour: around an incident, or else of late."""
    last = now = int(time.time() // HOUR)
    marked = range(0)
    if entry:
        marked = range(int(entry.start // HOUR), int(entry.end // HOUR) + 1)
        last = min(marked[-1] + _HOURS_AFTER, marked[0] + _HOURS - _HOURS_BEFORE)
        last = max(marked[0], min(last, now))
    hours = range(last - _HOURS + 1, last + 1)
    measure = entry.evidence.measure if entry and entry.evidence else "flows"
    measure = measure if measure in _TOTALS else "flows"
    totals = state.devices.by_hour(device, _TOTALS[measure], hours[0], hours[-1])
    if not any(totals.values()):
        return None
    summary = state.devices.summary(device)
    usual = (summary["busiest_hour"][_TOTALS[measure]] if summary else 0) or None
    points = [(float(HOUR * hour), totals.get(hour, 0), hour in marked) for hour in hours]
    return _over_time(f"{terms.measure_title(measure)}, hour by hour", measure, points, usual)


def incident_charts(state: StateFile, entry: Entry) -> list[Chart]:
    first = _of_evidence(entry.evidence) if entry.evidence else None
    if not first and entry.kind.startswith("new-") and entry.kind != "new-device":
        now = "Now: once" if entry.flows == 1 else f"Now: {entry.flows:,} times", float(entry.flows)
        first = _comparison("How often it does this", [("Normally: never", 0.0), now])
    return [chart for chart in (first, activity_chart(state, entry.device_id, entry)) if chart]
