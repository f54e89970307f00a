"""Flows from a network interface. What passes while `watch` is down is not seen."""

import time

from hedgerow.core.progress import log
from hedgerow.gateway.sources.feed import Source
from hedgerow.readers.batch import Batch, Origin
from hedgerow.readers.captures.interface import Interface
from hedgerow.readers.captures.meter import Meter

_RELEASE_SECONDS = 0.5
_RELEASE_ROWS = 20_000
_COMPLAINT_SECONDS = 3_600


class LiveCapture(Source):
    def __init__(self, name: str, interim: int, *, with_context: bool) -> None:
        self._name, self._interface = name, Interface(name)
        self._meter = Meter(Origin(name, with_context=with_context), interim)
        self._released_at, self._complained_at = time.monotonic(), -float("inf")
        self._counted = 0
        self._first: list[Batch] | None = [self._meter.release()]  # which shows the columns

    def close(self) -> None:
        self._interface.close()

    def take_malformed(self) -> int:
        meter, earlier = self._meter, self._counted
        self._counted = meter.faults.total()
        if self._counted > earlier and time.monotonic() - self._complained_at > _COMPLAINT_SECONDS:
            self._complained_at = time.monotonic()
            log.warning(f"Packets of {self._name} that are in no flow: {meter.faults_in_words()}.")
        return self._counted - earlier

    def read(self) -> list[Batch] | None:
        meter, first, self._first = self._meter, self._first, None
        if first:
            return first
        if frames := self._interface.read():
            meter.take(frames)
        if (
            meter.waiting >= _RELEASE_ROWS
            or time.monotonic() - self._released_at > _RELEASE_SECONDS
        ):
            self._released_at = time.monotonic()
            meter.faults += {"dropped, as they came too fast": self._interface.take_dropped()}
            # While packets wait in the ring, the system's clock is ahead of the flows.
            meter.end_idle(None if frames else time.time())
            if meter.waiting:
                return [meter.release()]
        return [] if frames else None
