"""What `watch` notes for the operator beside its records: who was heard, and how much."""

import time
from collections.abc import Callable, Iterable, Sequence

import polars as pl

from hedgerow.core.quantities import HOUR, span
from hedgerow.flows.clock import LATEST_TIME, Clock
from hedgerow.gateway.state import StateFile
from hedgerow.gateway.store.devices import MAX_STRANGERS
from hedgerow.gateway.words.status import SENSOR_SILENT_SECONDS
from hedgerow.incidents.incident import Incident

_STRANGERS_AT_ONCE = 50  # once the list is full, so that forged addresses push out little else
_MAX_UNSAVED_HOURS = 50_000
_REFRESH_SECONDS = 2.0
_CLOCK_STEP = 300  # seconds of traffic, after which what is stored is out of date

_col = pl.col


def _by_hour(rows: pl.LazyFrame) -> pl.LazyFrame:
    return rows.group_by("device_id", "hour", maintain_order=True).agg(
        _col("flows", "sent", "received").sum(), _col("heard").max(), _col("device").last()
    )


class Journal:
    """It is stored with the checkpoint, so a flow that is read again after a crash counts once."""

    def __init__(self, state: StateFile, recent: Sequence[float]) -> None:
        """`recent` has the times of the latest flows before this start."""
        self._state, self._started = state, time.time()
        self.last_flow: float | None = state.db.fact("last_flow")
        self._is_silent: bool = state.db.fact("is_silent", False)
        self._clock = Clock(recent)
        self._saved_clock = self._clock.now
        self._hours: pl.DataFrame | None = None
        self._answered: dict[str, float] = {}
        self._watched: set[int] = set()
        self._refreshed, self._refresh_due = 0.0, 0.0
        self.recall_devices()

    def recall_devices(self) -> None:
        devices = self._state.devices.all()
        strangers = sum(not one.is_known for one in devices.values())
        self._followed = set(devices)
        self._room = self._room_at_first = max(_STRANGERS_AT_ONCE, MAX_STRANGERS - strangers)

    def count(self, activity: pl.DataFrame, times: pl.Series) -> None:
        """`activity` has the flows of devices, and `times` those of all flows."""
        now = self.last_flow = time.time()
        times = times.fill_null(now).clip(0, LATEST_TIME)
        self._clock.advance(times.tail(len(self._clock.recent)))
        hours = (times // HOUR).cast(pl.Int64).unique()
        self._watched.update(hours.head(_MAX_UNSAVED_HOURS - len(self._watched)))
        if self._room:
            present = activity["device_id"].unique(maintain_order=True)
            strangers = present.filter(~present.is_in(list(self._followed))).head(self._room)
            self._followed.update(strangers)
            self._room -= len(strangers)
        followed, start = list(self._followed), _col("time").fill_null(now).clip(0, LATEST_TIME)
        timed = activity.lazy().with_columns(heard=(start + _col("duration")).clip(0, now))
        own = timed.filter(_col("device_id").is_in(followed)).select(
            "device_id",
            hour=(start // HOUR).cast(pl.Int64),
            flows=_col("is_first").cast(pl.Int64),
            sent=_col("sent").cast(pl.Float64),
            received=_col("received").cast(pl.Float64),
            heard="heard",
            device="device",
        )
        both = own if self._hours is None else pl.concat([self._hours.lazy(), own])
        self._hours = _by_hour(both).collect().tail(_MAX_UNSAVED_HOURS)
        answers = timed.filter("peer_local", "answered", _col("peer_id").is_in(followed))
        self._answered.update(answers.group_by("peer_id").agg(_col("heard").max()).collect().rows())

    def is_behind(self) -> bool:
        return self._clock.now - self._saved_clock > _CLOCK_STEP

    def sensor_news(self) -> tuple[str, str] | None:
        """A notice's action and message, when flows have stopped or have begun again."""
        last = self.last_flow or 0
        if self._is_silent and last > self._started:
            self._is_silent = False
            return "sensor-back", "Flows are arriving again."
        if not self._is_silent and time.time() - max(last, self._started) > SENSOR_SILENT_SECONDS:
            self._is_silent, self._started = True, time.time()
            return "sensor-silent", (
                f"No flow has arrived for {span(SENSOR_SILENT_SECONDS)}, "
                "so nothing would be noticed. Check the sensor and its network cable."
            )
        return None

    def show_notice(self, action: str, message: str) -> None:
        db = self._state.db
        db.set_fact("notices", db.fact("notices", {}) | {action: [time.time(), message]})

    def clear_notices(self) -> None:
        """They are about the model and the allow-list, which have just been loaded."""
        self._state.db.set_fact("notices", {})

    def is_refresh_due(self) -> bool:
        return time.monotonic() >= self._refresh_due

    def refresh(self, incidents: Iterable[Incident], record: Callable[[Incident], str]) -> None:
        """Brings the history up to date with the open incidents that have grown."""
        start, since, self._refreshed = time.monotonic(), self._refreshed, time.time()
        for one in incidents:
            if one.touched_wall >= since:
                self._state.history.refresh(record(one))
                if one.host_name:
                    self._state.devices.announce(one.device_id, one.host_name)
        took = time.monotonic() - start
        self._refresh_due = start + max(_REFRESH_SECONDS, 20 * took)

    def save(self) -> None:
        db, devices = self._state.db, self._state.devices
        db.set_fact("last_flow", self.last_flow)
        db.set_fact("is_silent", self._is_silent)
        if self._hours is not None:
            self._saved_clock = self._clock.now
            db.set_fact("clock", self._saved_clock)  # by which the history tells what has stopped
            latest = self._hours.sort("heard").unique("device_id", keep="last")
            devices.hear(latest.select("device_id", "device", "heard").rows(), self._answered)
            devices.count(self._hours.drop("heard", "device").rows())
            devices.mark_watched(sorted(self._watched))
            self._hours, self._answered, self._watched = None, {}, set()
            if self._room < self._room_at_first:
                self.recall_devices()
