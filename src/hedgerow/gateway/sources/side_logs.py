"""Zeek's conn log with the events of the logs beside it, each of which has its own position."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import polars as pl

from hedgerow.gateway.sources.feed import Source
from hedgerow.gateway.sources.held import restored_batch, restored_frame, saved_batch, saved_frame
from hedgerow.readers.batch import Batch, Origin
from hedgerow.readers.conn import PORTABLE
from hedgerow.readers.events import EVENTS
from hedgerow.readers.side_logs import Backlog

_NO_FLOWS = pl.DataFrame(schema=EVENTS).select(PORTABLE)


def saved_side_log(saved: dict[str, Any], kind: str) -> dict[str, Any]:
    return dict(saved.get("side_logs", {}).get(kind, {}))


def _next_events(log: Source) -> pl.DataFrame | None:
    if log.ended or (batches := log.read()) is None:
        return None
    return pl.concat([pl.DataFrame(schema=EVENTS), *(batch.frame for batch in batches)])


class WithSideLogs(Source):
    def __init__(self, conn: Source, logs: Mapping[str, Source], saved: dict[str, Any]) -> None:
        self._conn, self._logs = conn, logs
        held = {kind: saved_side_log(saved, kind).get("events") for kind in logs}
        self._backlog = Backlog(
            {kind: partial(_next_events, log) for kind, log in logs.items()},
            {kind: restored_frame(events) for kind, events in held.items() if events},
        )
        self._behind = list(map(restored_batch, saved.get("behind_side_logs", [])))

    def take_malformed(self) -> int:
        return sum(log.take_malformed() for log in (self._conn, *self._logs.values()))

    def position(self) -> dict[str, Any]:
        places = {kind: log.position() for kind, log in self._logs.items()}
        for kind, events in self._backlog.held.items():
            places[kind] |= {"events": saved_frame(events)} if events.height else {}
        behind = list(map(saved_batch, self._behind))
        return self._conn.position() | {"side_logs": places, "behind_side_logs": behind}

    def read(self) -> list[Batch] | None:
        if not (self._behind or self._conn.ended) and (batches := self._conn.read()) is not None:
            self._behind = batches
            if not batches:
                return []
        ready = []
        while self._behind:
            batch, rest = self._backlog.accompany(self._behind.pop(0))
            ready.append(batch)
            if rest:  # whose position is stored with it
                self._behind.insert(0, rest)
                break
        if ready:
            return ready
        if (events := self._backlog.rest()) is not None:
            return [Batch(_NO_FLOWS, Origin("the logs beside conn.log", "zeek"), events=events)]
        self.ended = self._conn.ended
        return None
