"""Moving records from the state file's queues to their sinks."""

import time
from collections.abc import Sequence

from hedgerow.core.progress import log
from hedgerow.gateway.checkpoint import Checkpoint
from hedgerow.gateway.delivery.sinks import Sink
from hedgerow.gateway.metrics import Metrics
from hedgerow.gateway.records import notice_record
from hedgerow.gateway.state import StateFile

_AT_ONCE = 500


class Outbox:
    def __init__(
        self, state: StateFile, sinks: Sequence[Sink], limit: int, metrics: Metrics
    ) -> None:
        self._state, self._sinks, self._metrics = state, sinks, metrics
        self._limits = {sink.name: limit if sink.can_be_away else None for sink in sinks}
        self._overflowed = {sink.name for sink in sinks if state.dropped(sink.name)}
        self.waiting: dict[str, int] = {}
        for sink in sinks:
            metrics.dropped.labels(sink.name)  # so that it is served, as 0, from the start
        self._recount()

    def _recount(self) -> None:
        for name in self._limits:
            self.waiting[name] = self._state.waiting(name)
            self._metrics.queued.labels(name).set(self.waiting[name])

    def commit(self, checkpoint: Checkpoint | None, records: Sequence[str]) -> None:
        for name, count in self._state.commit(checkpoint, records, self._limits).items():
            self._metrics.dropped.labels(name).inc(count)
            if name not in self._overflowed:
                log.warning(f"The {name} queue is full, so its oldest records are being dropped.")
            self._overflowed.add(name)
        self._recount()

    def _report_overflow(self, name: str) -> None:
        count = self._state.dropped(name)
        message = f"{count:,} records were dropped because the {name} queue was full."
        log.warning(message)
        notice = notice_record("queue-overflow", message, sink=name, dropped=count)
        self._state.report_overflow(name, notice, self._limits)
        self._overflowed.remove(name)

    def pump(self) -> bool:
        """Deliver what can be delivered now. True if anything was."""
        moved = False
        for sink in self._sinks:
            while self.waiting[sink.name] and (
                done := sink.send(self._state.oldest(sink.name, _AT_ONCE))
            ):
                self._state.delivered(done)
                self._metrics.delivered.labels(sink.name).inc(len(done))
                if sink.name in self._overflowed and not self._state.waiting(sink.name):
                    self._report_overflow(sink.name)
                self._recount()
                moved = True
        return moved

    def drain(self, patience: float) -> None:
        """Deliver until the queues are empty, or nothing has moved for `patience` seconds."""
        until = time.monotonic() + patience
        while any(self.waiting.values()) and time.monotonic() < until:
            if self.pump():
                until = time.monotonic() + patience
            else:
                time.sleep(0.01)
        for name in sorted(self._overflowed):
            log.warning(
                f"{self._state.dropped(name):,} records were dropped from the {name} queue."
            )
