"""A source's records as conversations. Those that wait for a reply are part of the position."""

import time
from dataclasses import replace
from typing import Any

import polars as pl

from hedgerow.flows.pairing import Pairer
from hedgerow.flows.tidying import tidied
from hedgerow.gateway.sources.feed import Source
from hedgerow.gateway.sources.held import restored_batch, saved_batch
from hedgerow.readers.batch import Batch
from hedgerow.readers.lines import read_skipping_bad_rows

IDLE_SECONDS = 5.0  # with nothing to read, after which no reply is waited for


class Conversations(Source):
    def __init__(self, records: Source, saved: dict[str, Any]) -> None:
        self._records, self._pairer = (
            records,
            Pairer(list(map(restored_batch, saved.get("held", [])))),
        )
        self._malformed, self._read_at = 0, time.monotonic()

    def take_malformed(self) -> int:
        count, self._malformed = self._malformed, 0
        return count + self._records.take_malformed()

    def position(self) -> dict[str, Any]:
        held = {"held": list(map(saved_batch, self._pairer.held))} if self._pairer.held else {}
        return self._records.position() | held

    def _take(self, batch: Batch) -> list[Batch]:
        def take(frame: pl.DataFrame) -> list[Batch]:
            return self._pairer.take(Batch(frame, batch.origin))

        parts, refused = read_skipping_bad_rows(tidied(batch).frame, take)
        self._malformed += len(refused)
        flows = [one for part in parts for one in part]
        first, *others = flows or [Batch(batch.frame.clear(), batch.origin)]
        return [replace(first, events=batch.events, skipped_packets=batch.skipped_packets), *others]

    def read(self) -> list[Batch] | None:
        batches = self._records.read()
        self.ended = self._records.ended
        ready = [one for batch in batches or () for one in self._take(batch)]
        if any(batch.frame.height for batch in batches or ()):
            self._read_at = time.monotonic()
        if self.ended or time.monotonic() - self._read_at >= IDLE_SECONDS:
            ready += self._pairer.flush()
        return ready or (None if batches is None else [])

    def stop(self) -> list[Batch]:
        """What still waits, for a stop with no state file to keep it in."""
        return self._pairer.flush()
