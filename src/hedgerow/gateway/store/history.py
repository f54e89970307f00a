"""Past and open incidents. Each has a narrow row to search by, and its latest record."""

import json
import time
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from hedgerow.core.errors import InputError, listed
from hedgerow.core.quantities import DAY
from hedgerow.gateway.entries import Entry, Verdict
from hedgerow.gateway.store.database import Database
from hedgerow.incidents.alerts import SEVERITIES

SCHEMA = """
CREATE TABLE incidents (
  number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, device TEXT NOT NULL,
  severity INTEGER NOT NULL, start REAL NOT NULL, end REAL NOT NULL, is_open INTEGER NOT NULL,
  written REAL NOT NULL, size INTEGER NOT NULL, verdict TEXT, decided REAL
);
CREATE INDEX incidents_by_start ON incidents (start);
CREATE INDEX incidents_by_device ON incidents (device, start, severity, verdict, is_open, written);
CREATE INDEX incidents_by_severity ON incidents (severity, start, end, verdict, is_open, written);
CREATE INDEX incidents_open ON incidents (verdict) WHERE is_open;
CREATE TABLE records (number INTEGER PRIMARY KEY, sent BLOB NOT NULL, since BLOB);
"""

MAX_INCIDENTS, MAX_BYTES = 200_000, 200 * 2**20
LOW_WAITS_DAYS = 7
_PRUNE_EVERY = 1_000
_SHORTEST_PREFIX = 4
_UPSERT = """
INSERT INTO incidents (id, device, severity, start, end, is_open, written, size)
VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET
  severity = excluded.severity, start = excluded.start, end = excluded.end,
  is_open = excluded.is_open, written = excluded.written, size = excluded.size
"""
_CLOCK = "(SELECT value FROM facts WHERE name = 'clock')"
_ENTRY = f"coalesce(since, sent), is_open, verdict, decided, coalesce({_CLOCK} - end, 0)"


@dataclass(frozen=True)
class Selection:
    """Which incidents. `waiting` are those that the operator should still look at."""

    device: str | None = None
    between: tuple[float, float] | None = None
    written_after: float | None = None
    waiting: bool = False
    verdict: str | None = None

    def sql(self) -> tuple[str, list[Any]]:
        terms: dict[str, list[Any]] = {"TRUE": []}
        if self.device is not None:
            terms["device = ?"] = [self.device]
        if self.between:
            terms["end >= ? AND +start < ?"] = list(self.between)  # + rules out the slower index
        if self.written_after is not None:
            terms["written > ?"] = [self.written_after]
        if self.verdict:
            terms["verdict = ?"] = [self.verdict]
        if self.waiting:
            undecided = "verdict IS NULL AND (is_open OR +severity > 0 OR written > ?)"
            recently = time.time() - LOW_WAITS_DAYS * DAY
            terms[f"({undecided} OR verdict = 'real' AND is_open)"] = [recently]
        return " AND ".join(terms), [value for values in terms.values() for value in values]


WAITING = Selection(waiting=True)


def _entry(
    content: bytes, is_open: int, verdict: Verdict | None, decided: float | None, quiet_for: float
) -> Entry:
    entry = Entry.of(zlib.decompress(content).decode())
    return replace(
        entry, is_open=bool(is_open), verdict=verdict, decided=decided, quiet_for=quiet_for
    )


class History:
    def __init__(self, database: Database) -> None:
        self._db, self._until_pruning = database, 0

    def _write(self, entry: Entry, text: str) -> tuple[int, bytes]:
        db, content = self._db, zlib.compress(text.encode(), 1)
        verdict = db.one("SELECT verdict FROM incidents WHERE id = ?", entry.id)
        if verdict == "harmless" and entry.adds_to(self.find(entry.id)):
            db.execute(
                "UPDATE incidents SET verdict = NULL, decided = NULL WHERE id = ?", [entry.id]
            )
        values = (entry.device_id, entry.rank, entry.start, entry.end, entry.is_open)
        db.execute(_UPSERT, [entry.id, *values, time.time(), len(content)])
        return db.one("SELECT number FROM incidents WHERE id = ?", entry.id), content

    def add(self, text: str) -> None:
        """A record that is sent. If it shows more than was marked harmless, that is asked again."""
        self._db.execute(
            "REPLACE INTO records VALUES (?, ?, NULL)", self._write(Entry.of(text), text)
        )
        self._until_pruning -= 1
        if self._until_pruning < 0:
            self._until_pruning = _PRUNE_EVERY
            self._prune()

    def refresh(self, text: str) -> None:
        """How an open incident stands now, since its records come hours apart."""
        number, content = self._write(Entry.of(text), text)
        self._db.execute(
            "INSERT INTO records VALUES (?1, ?2, NULL) "
            "ON CONFLICT (number) DO UPDATE SET since = ?2",
            [number, content],
        )

    def _prune(self) -> None:
        """A flood of trivial incidents must not push out those that matter."""
        db = self._db
        [(count, size)] = db.rows("SELECT count(*), total(size) FROM incidents")
        count, size = count + _PRUNE_EVERY, size * (1 + _PRUNE_EVERY / count)  # by the next turn
        if count <= MAX_INCIDENTS and size <= MAX_BYTES:
            return
        excess = max(count - MAX_INCIDENTS, int(count * (1 - MAX_BYTES / size)) + 1)
        doomed = db.rows(
            "SELECT number FROM incidents WHERE NOT is_open "
            "ORDER BY verdict IS NOT NULL, severity, number LIMIT ?",
            excess,
        )
        for table in ("incidents", "records"):
            db.executemany(f"DELETE FROM {table} WHERE number = ?", doomed)
        db.set_fact("forgotten", self.forgotten + len(doomed))

    @property
    def forgotten(self) -> int:
        """How many incidents have been removed to keep within the limits."""
        return int(self._db.fact("forgotten", 0))

    def open_ids(self, verdict: str) -> set[str]:
        query = "SELECT id FROM incidents WHERE is_open AND verdict = ?"
        return {name for (name,) in self._db.rows(query, verdict)}

    def close_all_but(self, ids: set[str]) -> None:
        """Bad input stops `watch` with records but no checkpoint, so nothing would close them."""
        stale = [
            row
            for row in self._db.rows("SELECT id FROM incidents WHERE is_open")
            if row[0] not in ids
        ]
        self._db.executemany("UPDATE incidents SET is_open = 0 WHERE id = ?", stale)

    def last_sent(self, incident: str) -> Entry | None:
        query = "SELECT sent FROM incidents JOIN records USING (number) WHERE id = ?"
        content = self._db.one(query, incident)
        return Entry.of(zlib.decompress(content).decode()) if content else None

    def find(self, prefix: str) -> Entry:
        """By its id, or by the start of that."""
        found = self._db.rows(
            f"SELECT {_ENTRY} FROM incidents JOIN records USING (number) "
            "WHERE id BETWEEN ?1 AND ?1 || 'g' LIMIT 2",
            prefix.lower(),
        )
        if not found or len(prefix) < _SHORTEST_PREFIX:
            raise InputError(f"There is no incident {listed([prefix])}.")
        if len(found) > 1:
            raise InputError(f"Several incidents begin with {listed([prefix])}; give more of it.")
        return _entry(*found[0])

    def entries(
        self, which: Selection, most: int, skip: int = 0, worst: bool = False
    ) -> list[Entry]:
        """The latest first, or with `worst` the most severe."""
        where, values = which.sql()
        order = "severity DESC, start DESC" if worst else "start DESC"
        chosen = f"SELECT number FROM incidents WHERE {where} ORDER BY {order} LIMIT ? OFFSET ?"
        query = f"SELECT {_ENTRY} FROM incidents JOIN records USING (number) "
        query += f"WHERE number IN ({chosen}) ORDER BY {order}"
        return [_entry(*row) for row in self._db.rows(query, *values, most, skip)]

    def tally(self, which: Selection, by: str) -> dict[Any, tuple[int, int]]:
        """For each value of a column: how many incidents, and the rank of the worst."""
        where, values = which.sql()
        query = f"SELECT {by}, count(*), max(severity) FROM incidents WHERE {where} GROUP BY {by}"
        return {key: (count, worst) for key, count, worst in self._db.rows(query, *values)}

    def outcomes(self, which: Selection) -> list[tuple[int, int, int]]:
        """For each severity: how many were marked real, marked harmless, and not marked."""
        where, values = which.sql()
        sums = "sum(verdict IS 'real'), sum(verdict IS 'harmless'), sum(verdict IS NULL)"
        query = f"SELECT severity, {sums} FROM incidents WHERE {where} GROUP BY severity"
        found = {row[0]: row[1:] for row in self._db.rows(query, *values)}
        return [found.get(rank, (0, 0, 0)) for rank in range(len(SEVERITIES))]

    def count(self, which: Selection) -> int:
        where, values = which.sql()
        return int(self._db.one(f"SELECT count(*) FROM incidents WHERE {where}", *values))

    def records(self, which: Selection) -> Iterator[str]:
        """Each incident's latest record, as it was sent but for any verdict, the earliest first."""
        where, values = which.sql()
        query = f"SELECT sent, verdict FROM incidents JOIN records USING (number) WHERE {where}"
        for content, verdict in self._db.execute(f"{query} ORDER BY start", values):
            text = zlib.decompress(content).decode()
            if verdict:
                (record := json.loads(text))["hedgerow"]["verdict"] = verdict
                text = json.dumps(record, separators=(",", ":"))
            yield text

    def spans_not_harmless(self) -> list[tuple[str, float, float, bool]]:
        """The device, start and end of each, and whether it is open."""
        return self._db.rows(
            "SELECT device, start, end, is_open FROM incidents WHERE verdict IS NOT 'harmless'"
        )
