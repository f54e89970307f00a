"""Alerts grouped by device and kind. Time is the flows' own, so replays group alike."""

import hashlib
import json
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields, replace
from functools import reduce
from operator import or_
from typing import Literal

import polars as pl
from pydantic import Field

from hedgerow.core.sketch import sketch_bits
from hedgerow.core.validation import StrictModel

MAX_OPEN = 1_000  # of one kind; further devices share one incident
MAX_LISTED = 20
MAX_EXPLAINED = 5
MAX_TEXT = 100
MANY = "*"
REPORTED_ONCE = "new-device"
_MAX_ANNOUNCED = 20_000
_FIRST_UPDATE, _LONGEST_SILENCE, _NEWS_DELAY = 3_600.0, 86_400.0, 300.0
_LATEST_ARRIVAL = 30 * 86_400
_LATEST_TIME = 253_402_300_799  # the end of the year 9999

Action = Literal["opened", "updated", "closed"]


@dataclass(slots=True)
class Alert:
    row: int
    kind: str
    device: str
    peer: str
    service: str
    inbound: bool
    is_first: bool  # or else a later record of a long flow
    score: float
    size: float
    start: float
    end: float
    clock: float
    peer_bit: int
    device_bit: int


@dataclass(slots=True)
class Incident:
    """Where `device` is MANY, `peers` and `sketch` hold the devices."""

    id: str
    device: str
    kind: str
    inbound: bool
    start: float
    end: float
    touched: float  # the clock at its latest alert
    touched_wall: float
    reported: float  # the clock at its latest record
    update_after: float = _FIRST_UPDATE
    has_news: bool = False
    records: int = 0
    flows: int = 0
    bytes: float = 0
    score: float = 0
    sketch: int = 0
    peers: dict[str, int] = field(default_factory=dict)
    services: dict[str, int] = field(default_factory=dict)
    reasons: list[str] = field(default_factory=list)

    def take(self, alert: Alert, now: float) -> None:
        is_shared = self.device == MANY
        _count(self.peers, alert.device if is_shared else alert.peer)
        _count(self.services, alert.service)
        self.sketch |= alert.device_bit if is_shared else alert.peer_bit
        self.flows += alert.is_first or not self.flows
        self.bytes += alert.size
        self.touched, self.touched_wall = alert.clock, now
        if alert.start < self.start:
            self.start = alert.start
        if alert.end > self.end:
            self.end = alert.end
        if alert.score > self.score:
            self.score = alert.score


Change = tuple[Action, Incident]
Key = tuple[str, bool]


class SavedIncidents(StrictModel):
    hash: Literal["polars", "blake2b"] = "polars"  # of the sketches; format 1 does not say
    clock: float = 0  # the latest start of any flow
    announced: list[str] = Field(default_factory=list)
    open: list[Incident] = Field(default_factory=list)


def _resketch(one: Incident) -> None:
    """Migrates state format 1. Past MAX_LISTED the peers are not known, so the old bits stay."""
    if len(one.peers) < MAX_LISTED:
        one.sketch = reduce(or_, sketch_bits(pl.Series(list(one.peers), dtype=pl.String)), 0)


class Incidents:
    def __init__(self, quiet_seconds: float, saved: SavedIncidents | None = None) -> None:
        saved = saved or SavedIncidents()
        self._quiet, self._clock = quiet_seconds, saved.clock
        self._announced = OrderedDict.fromkeys(saved.announced)
        # By kind, and then in the order of their latest alerts.
        self._open: dict[str, OrderedDict[Key, Incident]] = {}
        for one in saved.open:
            if saved.hash == "polars":
                _resketch(one)
            self._open.setdefault(one.kind, OrderedDict())[one.device, one.inbound] = one
        self._changes: list[Change] = []

    def __len__(self) -> int:
        return sum(map(len, self._open.values()))

    def save(self) -> SavedIncidents:
        return SavedIncidents(
            hash="blake2b",
            clock=self._clock,
            announced=list(self._announced),
            open=[one for group in self._open.values() for one in group.values()],
        )

    def take_changes(self) -> list[Change]:
        changes, self._changes = self._changes, []
        return changes

    def _report(self, action: Action, one: Incident, clock: float) -> None:
        one.records, one.reported, one.has_news = one.records + 1, clock, False
        # The copy shares `reasons`, which are filled in when the batch is done.
        self._changes.append(
            (action, replace(one, peers=dict(one.peers), services=dict(one.services)))
        )

    def _close_while(
        self, group: OrderedDict[Key, Incident], is_over: Callable[[Incident], bool]
    ) -> None:
        while group and is_over(oldest := next(iter(group.values()))):
            group.popitem(last=False)
            self._report("closed", oldest, oldest.touched)

    def _close_quiet(self, group: OrderedDict[Key, Incident], clock: float) -> None:
        self._close_while(group, lambda one: clock - one.touched > self._quiet)

    def close_idle(self) -> None:
        """By the wall clock, for when no flows come to move their own on."""
        now = time.time()
        for group in self._open.values():
            self._close_while(group, lambda one: now - one.touched_wall > self._quiet)

    def close_all(self) -> None:
        for group in self._open.values():
            self._close_while(group, lambda _: True)

    def _find(self, kind: str, key: Key, start: float, clock: float) -> Incident | None:
        """The incident that an alert joins, which may be new. None if it is no longer news."""
        if (group := self._open.get(kind)) is None:
            group = self._open[kind] = OrderedDict()
        if one := group.get(key):
            if clock - one.touched <= self._quiet and start - one.end <= self._quiet:
                group.move_to_end(key)
                return one
            self._report("closed", group.pop(key), clock)
        if kind == REPORTED_ONCE and key[0] in self._announced:
            return None
        if len(group) >= MAX_OPEN and key[0] != MANY:
            if clock - next(iter(group.values())).touched <= self._quiet:
                return self._find(kind, (MANY, False), start, clock)
            self._close_quiet(group, clock)
        if kind == REPORTED_ONCE and key[0] != MANY:
            self._announced[key[0]] = None
            if len(self._announced) > _MAX_ANNOUNCED:
                self._announced.popitem(last=False)
        name = hashlib.sha256(json.dumps([*key, kind, start, clock]).encode()).hexdigest()[:32]
        one = group[key] = Incident(name, key[0], kind, key[1], start, start, clock, 0, clock)
        return one

    def add(
        self, times: pl.Series, alerts: pl.DataFrame, explain: Callable[[list[int]], list[str]]
    ) -> None:
        """`times` has every flow of a batch, and `alerts` are those with a `kind`, by `row`."""
        now = time.time()
        times = times.fill_null(now).clip(0, _LATEST_TIME)
        if len(times) and (times < self._clock - _LATEST_ARRIVAL).all():
            self.close_all()  # a wrong date put the clock ahead, where it would stand still
            self._clock = 0
        clocks = times.cum_max().clip(self._clock)
        unexplained: dict[int, Incident] = {}
        for alert in _in_turn(alerts, times, clocks):
            one = self._find(alert.kind, (alert.device, alert.inbound), alert.start, alert.clock)
            if one is None:
                continue
            if alert.service not in one.services and len(one.services) < MAX_EXPLAINED:
                unexplained[alert.row], one.has_news = one, True
            one.take(alert, now)
            if not one.records:
                self._report("opened", one, alert.clock)
            elif alert.clock - one.reported >= (_NEWS_DELAY if one.has_news else one.update_after):
                one.update_after = min(2 * one.update_after, _LONGEST_SILENCE)
                self._report("updated", one, alert.clock)
        reasons = explain(list(unexplained)) if unexplained else []
        for one, reason in zip(unexplained.values(), reasons, strict=True):
            if (text := reason[: 4 * MAX_TEXT]) not in one.reasons:
                one.reasons.append(text)
        self._clock = clocks[-1] if len(clocks) else self._clock
        for group in self._open.values():
            self._close_quiet(group, self._clock)


def _in_turn(alerts: pl.DataFrame, times: pl.Series, clocks: pl.Series) -> Iterator[Alert]:
    starts = times.gather(alerts["row"])
    table = alerts.with_columns(
        pl.col("device", "peer", "service").str.head(MAX_TEXT),
        is_first=pl.col("earlier") == 0,
        size=pl.col("sent") + pl.col("received") - pl.col("earlier"),
        start=starts,
        end=(pl.col("duration") + starts).clip(0, _LATEST_TIME),
        clock=clocks.gather(alerts["row"]),
    )
    columns = [table[item.name].to_list() for item in fields(Alert)[:-2]]
    return map(Alert, *columns, sketch_bits(table["peer"]), sketch_bits(table["device"]))


def _count(counts: dict[str, int], name: str) -> None:
    if name in counts:
        counts[name] += 1
    elif len(counts) < MAX_LISTED:
        counts[name] = 1
