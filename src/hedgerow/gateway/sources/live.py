"""Flows from a network interface. What passes while `watch` is down is not seen."""

import time

import numpy as np

from hedgerow.core.progress import log
from hedgerow.core.quantities import HOUR
from hedgerow.gateway.sources.feed import Source
from hedgerow.readers.batch import Batch, Origin
from hedgerow.readers.captures.frames import FRAME, Frames
from hedgerow.readers.captures.interface import Interface
from hedgerow.readers.captures.meter import BATCH_ROWS, Meter

_RELEASE_SECONDS = 0.5
_COMPLAINT_SECONDS = HOUR


class LiveCapture(Source):
    def __init__(self, name: str, interim: int, *, with_context: bool) -> None:
        self._meter = Meter(Origin(name, with_context=with_context), interim)
        self._meter.take(Frames(b"", np.zeros(0, FRAME)))  # compiles before any packet waits
        self._interface = Interface(name)
        self._released_at: float | None = None
        self._complained_at = -float("inf")

    def close(self) -> None:
        self._interface.close()

    def take_malformed(self) -> int:
        return 0

    def _release(self) -> list[Batch]:
        batch = self._meter.release()
        if batch.skipped_packets and time.monotonic() - self._complained_at > _COMPLAINT_SECONDS:
            self._complained_at, causes = time.monotonic(), self._meter.faults_in_words()
            log.warning(f"Packets of {batch.origin.name} that are in no flow so far: {causes}.")
        return [batch]

    def read(self) -> list[Batch] | None:
        meter, now = self._meter, time.monotonic()
        if self._released_at is None:  # an empty batch shows whether the model has its columns
            self._released_at = now
            return self._release()
        if frames := self._interface.read():
            meter.take(frames)
        if meter.waiting >= BATCH_ROWS or now - self._released_at > _RELEASE_SECONDS:
            meter.faults += {"dropped, as they came too fast": self._interface.take_dropped()}
            # While packets wait in the ring, the system's clock is ahead of the flows.
            if not meter.end_idle(None if frames else time.time()):
                self._released_at = now
            if meter.waiting:
                return self._release()
        return [] if frames else None
