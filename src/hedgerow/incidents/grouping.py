"""Alerts grouped by device and kind. Time is the flows' own, so replays group alike."""

import hashlib
import json
import math
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from typing import Literal

import polars as pl
from pydantic import Field

from hedgerow.core.arrays import Floats
from hedgerow.core.quantities import DAY, HOUR, MINUTE
from hedgerow.core.sketch import sketch_of
from hedgerow.core.validation import StrictModel
from hedgerow.flows.clock import LATEST_TIME, Clock
from hedgerow.incidents.alerts import (
    IS_LEADING,
    MANY,
    MAX_LISTED,
    MAX_TEXT,
    NOBODY,
    Alert,
    in_turn,
    with_turns,
)
from hedgerow.incidents.incident import MAX_REASONS, Action, Incident

QUIET_SECONDS = HOUR
MAX_OPEN = 1_000  # of one kind; further devices share one incident
MAX_APART = 5  # of one kind and device; further services and peers join the latest
_LONGEST_UPDATE, _NEWS_DELAY, _SWEEP_SECONDS = DAY, 5 * MINUTE, MINUTE

Change = tuple[Action, Incident]
Explain = Callable[[pl.DataFrame], list[str]]
_Key = tuple[str, str, bool]


class SavedIncidents(StrictModel):
    hash: Literal["polars", "blake2b"] = "polars"  # of the sketches; format 1 does not say
    recent: list[float] = Field(default_factory=list)  # the clock's
    open: list[Incident] = Field(default_factory=list)
    # Formats 1 and 2 have these.
    clock: float = Field(default=0, exclude=True)
    announced: list[str] = Field(default_factory=list, exclude=True)


def _migrate(one: Incident, saved: SavedIncidents) -> None:
    """From formats 1 and 2. Past MAX_LISTED the peers are not known, so the old bits stay."""
    one.device_id, one.peer_ids = one.device, {} if one.device == MANY else dict(one.peers)
    one.touched, one.reported = min(one.touched, one.end), min(one.reported, one.end)
    if saved.hash == "polars" and len(one.peers) < MAX_LISTED:
        one.sketch = sketch_of(one.peers)


def _note_raised(
    alerts: pl.DataFrame, numbers: pl.Series, incidents: dict[int, Incident | None]
) -> None:
    """`numbers` has the incident of each leading alert, which stands for the flow's others too."""
    side = pl.when("peer_local").then(pl.lit("inside")).otherwise(pl.lit("outside"))
    peaks = alerts.group_by(
        pl.lit(numbers).gather(IS_LEADING.cum_sum() - 1),
        pl.when(pl.col("peer") != NOBODY).then(side).alias("side"),
        *("kind", "measure", "window"),
        maintain_order=True,
    ).agg(pl.col("value").max())
    for number, where, kind, measure, window, peak in peaks.rows():
        if one := incidents[number]:
            one.note((kind, measure, window), peak, where)


class Incidents:
    def __init__(
        self, quiet_seconds: float = QUIET_SECONDS, saved: SavedIncidents | None = None
    ) -> None:
        saved = saved or SavedIncidents()
        self._quiet, self._clock = quiet_seconds, Clock(saved.recent)
        self._open: dict[_Key, list[Incident]] = {}
        self._of_kind = Counter(one.kind for one in saved.open)
        for one in saved.open:
            if not one.device_id:
                _migrate(one, saved)
            self._open.setdefault((one.kind, one.device_id, one.inbound), []).append(one)
        self._changes: list[Change] = []
        self._next_sweep = 0.0
        # Reasons are worded once a batch is done. Until then, each is the index of its alert.
        self._unworded: dict[int, tuple[Incident, dict[int, int]]] = {}

    def __len__(self) -> int:
        return self._of_kind.total()

    def __iter__(self) -> Iterator[Incident]:
        return iter([one for group in self._open.values() for one in group])

    def save(self) -> SavedIncidents:
        return SavedIncidents(hash="blake2b", recent=self._clock.recent, open=list(self))

    def take_changes(self) -> list[Change]:
        changes, self._changes = self._changes, []
        return changes

    def _report(self, action: Action, one: Incident) -> None:
        one.records, one.reported, one.has_news = one.records + 1, one.touched, False
        self._changes.append((action, copy := one.copy()))
        if waiting := self._unworded.get(id(one)):
            self._unworded[id(copy)] = copy, dict(waiting[1])

    def _close(self, one: Incident) -> None:
        group = self._open[key := (one.kind, one.device_id, one.inbound)]
        group.remove(one)
        if not group:
            del self._open[key]
        self._of_kind[one.kind] -= 1
        self._report("closed", one)

    def _settle(self, one: Incident, quiet_for: float) -> None:
        if one.has_news and quiet_for >= _NEWS_DELAY - (one.touched - one.reported):
            self._report("updated", one)
        if quiet_for > self._quiet * one.lingers:
            self._close(one)

    def _due(self, one: Incident) -> float:
        closing = one.touched + self._quiet * one.lingers
        return min(closing, one.reported + _NEWS_DELAY) if one.has_news else closing

    def _sweep(self, clock: float) -> None:
        for one in self:
            self._settle(one, clock - one.touched)
        self._next_sweep = max(min(map(self._due, self), default=math.inf), clock + _SWEEP_SECONDS)

    def close_idle(self) -> None:
        """By the wall clock, for when no flows come to move their own on."""
        now = time.time()
        for one in self:
            one.touched_wall = min(one.touched_wall, now)  # the clock was set back
            self._settle(one, now - one.touched_wall)

    def close(self, ids: Collection[str]) -> None:
        for one in self:
            if one.id in ids:
                self._close(one)

    def close_all(self) -> None:
        for one in self:
            self._close(one)

    def _find(self, key: _Key, alert: Alert) -> Incident:
        """The incident that an alert joins, which may be new.

        It goes by the alert's own time, so that a wrong date touches no other alert's incident.
        """
        for one in self._open.get((alert.joins, *key[1:]), []) if alert.joins else []:
            if abs(alert.start - one.end) <= self._quiet:
                return one
        group, quiet, latest = self._open.get(key, []), self._quiet * alert.lingers, None
        for one in group:
            if alert.start - one.end <= quiet and one.start - alert.end <= quiet:
                if key[1] == MANY or one.is_about(alert):
                    return one
                latest = one
        if latest and (len(group) >= MAX_APART or alert.start - latest.start <= _NEWS_DELAY):
            return latest
        if len(group) >= MAX_APART:
            self._close(group[0])
        if self._of_kind[alert.kind] >= MAX_OPEN and key[1] != MANY:
            return self._find((alert.kind, MANY, False), alert)
        naming = [*key, alert.start, alert.clock, alert.service, alert.peer, alert.detail]
        name = hashlib.sha256(json.dumps(naming).encode()).hexdigest()[:32]
        one = Incident(name, key[1], alert.kind, key[2], alert.start, alert.start, 0, 0, 0)
        one.device_id, one.severity, one.lingers = key[1], alert.severity, alert.lingers
        self._open.setdefault(key, []).append(one)
        self._of_kind[alert.kind] += 1
        return one

    def _word_later(self, one: Incident, place: int, alert: Alert) -> None:
        if place == len(one.reasons):
            one.reasons.append("")
        self._unworded.setdefault(id(one), (one, {}))[1][place] = alert.index

    def _take(self, alert: Alert, now: float) -> Incident | None:
        key = alert.kind, alert.device_id, alert.inbound and alert.device_id != MANY
        if alert.is_over and key not in self._open:
            return None
        one = self._open[key][-1] if alert.is_over else self._find(key, alert)
        is_unexplained = not alert.measure or alert.service not in one.services
        is_news = one.take(alert, now)
        if (alert.measure and one.plot(alert)) or not one.reasons:
            self._word_later(one, 0, alert)
        elif is_news and is_unexplained:
            self._word_later(one, min(len(one.reasons), MAX_REASONS - 1), alert)
        one.has_news |= is_news
        if alert.is_over:
            self._close(one)
        elif not one.records:
            self._report("opened", one)
        elif one.touched - one.reported >= (_NEWS_DELAY if one.has_news else one.update_after):
            one.update_after = min(2 * one.update_after, _LONGEST_UPDATE)
            self._report("updated", one)
        if is_news:
            self._next_sweep = min(self._next_sweep, self._due(one))
        return one

    def _word(self, alerts: pl.DataFrame, explain: Explain) -> None:
        wanted = sorted({at for _, places in self._unworded.values() for at in places.values()})
        words = dict(zip(wanted, explain(alerts[wanted]), strict=True)) if wanted else {}
        for one, places in self._unworded.values():
            for place, index in places.items():
                one.reasons[place] = words[index][: 4 * MAX_TEXT]
            one.reasons = list(dict.fromkeys(one.reasons))
        self._unworded = {}

    def _take_all(self, alerts: pl.DataFrame, clocks: Floats, now: float) -> None:
        full = [kind for kind, count in self._of_kind.items() if count >= MAX_OPEN]
        devices = {kind: [key[1] for key in self._open if key[0] == kind] for kind in full}
        leading, joined = with_turns(alerts, now, devices), {}
        for alert in in_turn(leading, clocks):
            if alert.clock > self._next_sweep:
                self._sweep(alert.clock)
            joined[alert.turn] = self._take(alert, now)
        numbers = leading["turn"].replace_strict(list(joined), list(map(id, joined.values())))
        _note_raised(alerts, numbers, {id(one): one for one in joined.values()})

    def add(self, times: pl.Series, alerts: pl.DataFrame, explain: Explain) -> None:
        """`times` has every `row` of a batch. `explain` words some of the alerts."""
        now = time.time()
        clocks = self._clock.advance(times.fill_null(now).clip(0, LATEST_TIME))
        if alerts.height:
            self._take_all(alerts, clocks, now)
        self._sweep(self._clock.now)
        self._word(alerts, explain)
