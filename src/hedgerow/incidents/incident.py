"""One incident: who, what, its totals and its peak, in bounded memory."""

from dataclasses import dataclass, field, replace
from typing import Literal, Self

from hedgerow.core.quantities import HOUR
from hedgerow.core.sketch import is_full, sketch_of
from hedgerow.incidents.alerts import MANY, MAX_LISTED, SEVERITIES, Alert

MAX_REASONS = 5
MAX_POINTS = 48

Action = Literal["opened", "updated", "closed"]


def _count(counts: dict[str, int], name: str, count: int) -> bool:
    """Whether the name has just been added."""
    if name in counts:
        counts[name] += count
    elif len(counts) < MAX_LISTED:
        counts[name] = count
        return True
    return False


@dataclass(slots=True)
class Incident:
    """Where `device` is MANY, `peers` and `sketch` hold the devices."""

    id: str
    device: str  # its address at the latest alert
    kind: str
    inbound: bool
    start: float
    end: float
    touched: float  # the time of its latest alert
    touched_wall: float
    reported: float  # the time of its latest record
    update_after: float = HOUR
    has_news: bool = False
    records: int = 0
    flows: int = 0
    bytes: float = 0
    score: float = 0
    sketch: int = 0
    peers: dict[str, int] = field(default_factory=dict)
    services: dict[str, int] = field(default_factory=dict)
    reasons: list[str] = field(default_factory=list)  # the first is of the peak
    device_id: str = ""
    host_name: str | None = None
    severity: int = SEVERITIES.index("medium")
    lingers: float = 1
    peer_ids: dict[str, int] = field(default_factory=dict)
    details: dict[str, int] = field(default_factory=dict)
    measure: str | None = None
    window: float = 0
    peak: float = 0
    usual: float = 0
    series: list[tuple[float, float]] = field(default_factory=list)
    step: float = 1  # seconds to a point of the series
    # Of every kind that its flows raised, its own or not: the measure, the window and the peak.
    raised: list[tuple[str, str | None, float, float]] = field(default_factory=list)
    sides: list[str] = field(default_factory=list)  # "inside" or "outside", for its peers

    def copy(self) -> Self:
        """It shares `raised` and `sides`, which are filled in when a batch is done."""
        return replace(
            self,
            peers=dict(self.peers),
            services=dict(self.services),
            reasons=list(self.reasons),
            peer_ids=dict(self.peer_ids),
            details=dict(self.details),
            series=list(self.series),
        )

    def is_about(self, alert: Alert) -> bool:
        if alert.apart == "service":
            return alert.service in self.services
        if alert.apart == "peer_id":
            return alert.peer_id in self.peer_ids or alert.peer in self.peers
        return alert.apart is None or alert.detail in self.details

    def take(self, alert: Alert, now: float) -> bool:
        """Adds to the totals. Returns whether the alert brings something that was not listed."""
        if self.device == MANY != alert.device_id:
            self.sketch |= sketch_of([alert.device])
        elif (alert.count > 1 or alert.peer not in self.peers) and not is_full(self.sketch):
            self.sketch |= sketch_of(alert.sketched)
        is_news = _count(self.services, alert.service, alert.count)
        if self.device == MANY:
            _count(self.peers, alert.device, alert.count)
        else:
            _count(self.peers, alert.peer, alert.count)
            is_news |= _count(self.peer_ids, alert.peer_id, alert.count)
            self.device, self.host_name = alert.device, alert.host_name
        if alert.detail:
            is_news |= _count(self.details, alert.detail, alert.count)
        if alert.severity > self.severity:
            self.severity, is_news = alert.severity, True
        self.flows += alert.flows
        self.bytes += alert.size
        self.touched, self.touched_wall = max(alert.clock, alert.start), now
        if alert.start < self.start:
            self.start = alert.start
        if alert.end > self.end:
            self.end = alert.end
        if alert.score > self.score:
            self.score = alert.score
        return is_news

    def note(self, check: tuple[str, str | None, float], peak: float, side: str | None) -> None:
        peaks = {one[:3]: one[3] for one in self.raised}
        peaks[check] = max(peak, peaks.get(check, 0))
        self.raised[:] = [(*key, most) for key, most in peaks.items()]
        if side and side not in self.sides:
            self.sides.append(side)

    def plot(self, alert: Alert) -> bool:
        """Adds to the series. Returns whether the alert is the new peak."""
        if (alert.measure, alert.window) != (self.measure, self.window):
            if self.measure and alert.window <= self.window:
                return False  # the series keeps to the longest window, which has the totals
            self.measure, self.window, self.peak, self.series = alert.measure, alert.window, 0, []
        series = self.series
        if not series or alert.end - series[-1][0] >= self.step:
            series.append((alert.end, alert.value))
        elif alert.value > series[-1][1]:
            series[-1] = series[-1][0], alert.value
        if len(series) >= MAX_POINTS:
            pairs = zip(series[::2], series[1::2], strict=False)
            self.series = [(first[0], max(first[1], second[1])) for first, second in pairs]
            self.step = (series[-1][0] - series[0][0]) / len(self.series)
        if is_peak := alert.value > self.peak:
            self.peak, self.usual = alert.value, alert.usual
        return is_peak
