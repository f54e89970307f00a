"""Zeek's other logs, found beside conn.log and read in step with it."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from hedgerow.core.progress import log
from hedgerow.core.quantities import DAY
from hedgerow.readers.archives import contents
from hedgerow.readers.batch import Batch
from hedgerow.readers.clock import latest_time, steady_times
from hedgerow.readers.compression import plain_name, spellings
from hedgerow.readers.events import EVENTS, with_events
from hedgerow.readers.finding import Found
from hedgerow.readers.streams import InputFile, line_blocks
from hedgerow.readers.zeek_events import SIDE_LOGS, SideLog, joined_logs

SIDE_CHUNK_BYTES = 2**20
_MOST_HELD = 20_000  # events of one log

Pull = Callable[[], pl.DataFrame | None]  # a log's next events, or None if there are none now


def beside(conn: Path, kind: str) -> Path | None:
    """What Zeek would call the log of this kind that belongs with this conn log."""
    name = re.sub(r"\.labell?ed$", "", plain_name(conn.name))
    found = re.fullmatch(r"(.*[._-])?conn([._-].*)", name)
    return conn.with_name(f"{found[1] or ''}{kind}{found[2]}") if found else None


def side_log_files(found: Found) -> dict[str, list[InputFile]]:
    """By kind: those that were found with the conn logs, and those that lie beside them."""
    files = {kind: list(found.side_logs.get(kind, ())) for kind in SIDE_LOGS}
    known = {file.path.resolve() for some in files.values() for file in some}
    for conn in (file for file in found.files if "zeek" in found.logs and not file.members):
        for kind, own in files.items():
            plain = beside(conn.path, kind)
            path = next(filter(Path.is_file, spellings(plain)), None) if plain else None
            if path and path.resolve() not in known:
                known.add(path.resolve())
                own.append(InputFile(path, path.name))
    return {kind: own for kind, own in files.items() if own}


class Backlog:
    """Events that have been read, and wait for the flows to catch up with them."""

    def __init__(self, logs: Mapping[str, Pull], held: Mapping[str, pl.DataFrame]) -> None:
        self._logs = logs
        self.held = {kind: held.get(kind, pl.DataFrame(schema=EVENTS)) for kind in logs}

    def _fill(self, kind: str, time: float) -> float:
        """Reads on to `time`, unless too much is held by then. Returns how far it came."""
        while True:
            held = self.held[kind]
            reached = latest_time(held["ts"].to_numpy()) if held.height else -np.inf
            if reached > time or held.height >= _MOST_HELD:
                return min(reached, time)
            if (more := self._logs[kind]()) is None:
                return time
            self.held[kind] = pl.concat([held, more])

    def _until(self, time: float) -> tuple[float, pl.DataFrame | None]:
        reached, due = min((self._fill(kind, time) for kind in self._logs), default=time), {}
        for kind, held in self.held.items():
            rows = (held["ts"] <= reached).arg_true()
            count = rows[-1] + 1 if len(rows) else 0  # so that an event dated ahead holds up none
            due[kind], self.held[kind] = held[:count], held[count:]
        return reached, joined_logs(due)

    def accompany(self, batch: Batch) -> tuple[Batch, Batch | None]:
        """The batch with the events up to its end. If they are too many: a part, and the rest."""
        frame = batch.frame
        if batch.origin.format != "zeek" or frame.is_empty() or "ts" not in frame.columns:
            return batch, None
        lasted = frame["duration"].fill_null(0) if "duration" in frame.columns else 0
        ends = (frame["ts"] + lasted).to_numpy()
        clock = np.maximum.accumulate(steady_times(ends))
        end = float(ends[ends <= clock[-1] + DAY].max())
        reached, events = self._until(end)
        if reached >= end:
            return with_events(batch, events), None
        is_due = np.arange(frame.height) < np.searchsorted(clock[:-1], reached)
        rest = replace(batch.filter(~is_due), events=None)
        return with_events(batch.filter(is_due), events), rest

    def rest(self) -> pl.DataFrame | None:
        """Some of the events that no flow has come for. None when there are no more."""
        while True:
            reached, events = self._until(np.inf)
            if events is not None or reached == np.inf:
                return events


def _read(files: Sequence[InputFile], kind: str) -> Iterator[pl.DataFrame]:
    for file, content in contents(files, SIDE_CHUNK_BYTES):
        parser, skipped = SideLog(file.origin(), kind), 0
        for block in line_blocks(content, file.name):
            frames, malformed = parser.parse(block)
            skipped += len(malformed)
            yield from frames
        if skipped:
            log.warning(f"{skipped:,} lines of {file.name} are malformed, and were left out.")


def with_side_logs(batches: Iterator[Batch], found: Found) -> Iterator[Batch]:
    files = side_log_files(found)
    backlog = Backlog({k: partial(next, _read(own, k), None) for k, own in files.items()}, {})
    for batch in batches:
        rest: Batch | None = batch
        while rest:
            part, rest = backlog.accompany(rest) if files else (rest, None)
            yield part
    while (events := backlog.rest()) is not None:
        yield replace(batch, frame=batch.frame.clear(), events=events)
