"""Moving records from the state file's queues to their sinks."""

import time
from collections.abc import Sequence

from hedgerow.core.progress import log
from hedgerow.gateway.delivery.sinks import Sink
from hedgerow.gateway.metrics import Metrics, start_at_zero
from hedgerow.gateway.records import is_incident, notice_record
from hedgerow.gateway.state import StateFile

_AT_ONCE = 500
_SCHEDULE_SECONDS = 20


class Outbox:
    def __init__(
        self, state: StateFile, sinks: Sequence[Sink], limit: int, metrics: Metrics
    ) -> None:
        self._state, self._sinks, self._metrics = state, sinks, metrics
        self._limits = {sink.name: limit if sink.can_be_away else None for sink in sinks}
        self._overflowed = {sink.name for sink in sinks if state.queues.dropped(sink.name)}
        self.waiting: dict[str, int] = {}
        self._scheduled_at = -float("inf")
        start_at_zero(metrics.dropped, self._limits)
        start_at_zero(metrics.delivered, self._limits)
        self._recount()

    def _recount(self) -> None:
        for name in self._limits:
            self.waiting[name] = self._state.queues.waiting(name)
            self._metrics.queued.labels(name).set(self.waiting[name])

    def _queue(self, name: str, records: Sequence[str]) -> None:
        if dropped := self._state.queues.add(name, records, self._limits[name]):
            self._metrics.dropped.labels(name).inc(dropped)
            if name not in self._overflowed:
                log.warning(f"The {name} queue is full, so its oldest records are being dropped.")
            self._overflowed.add(name)

    def post(self, records: Sequence[str]) -> None:
        """Into the queues and the history. Nothing is sent until `pump`."""
        with self._state.db.transaction():
            for sink in self._sinks:
                self._queue(sink.name, sink.select(records, self._state))
            for record in filter(is_incident, records):
                self._state.history.add(record)
        self._recount()

    def post_scheduled(self) -> None:
        if time.monotonic() - self._scheduled_at >= _SCHEDULE_SECONDS:
            self._scheduled_at = time.monotonic()
            with self._state.db.transaction():
                for sink in self._sinks:
                    self._queue(sink.name, sink.scheduled(self._state))
            self._recount()

    def _report_overflow(self, name: str) -> None:
        count = self._state.queues.dropped(name)
        message = f"{count:,} records were dropped because the {name} queue was full."
        log.warning(message)
        self._overflowed.remove(name)
        with self._state.db.transaction():
            self._state.queues.forget_dropped(name)
            self.post([notice_record("queue-overflow", message, sink=name, dropped=count)])

    def pump(self) -> bool:
        """Deliver what can be delivered now. True if anything was."""
        moved = False
        for sink in self._sinks:
            while self.waiting[sink.name] and (
                done := sink.send(self._state.queues.oldest(sink.name, _AT_ONCE))
            ):
                self._state.queues.remove(done)
                self._metrics.delivered.labels(sink.name).inc(len(done))
                if sink.name in self._overflowed and not self._state.queues.waiting(sink.name):
                    self._report_overflow(sink.name)
                self._recount()
                moved = True
        return moved

    def drain(self, patience: float) -> None:
        """Deliver until the queues are empty, or nothing has moved for `patience` seconds."""
        for sink in self._sinks:
            sink.is_ending = True
        until = time.monotonic() + patience
        while any(self.waiting.values()) and time.monotonic() < until:
            if self.pump():
                until = time.monotonic() + patience
            else:
                time.sleep(0.01)
        for name in sorted(self._overflowed):
            log.warning(
                f"{self._state.queues.dropped(name):,} records were dropped from the {name} queue."
            )
