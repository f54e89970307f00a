"""The state file: an SQLite database with one checkpoint, and the records yet to be delivered.

A checkpoint and the records that led up to it are stored in one transaction, and only then are
the records sent. So after a crash a record may be sent again, unchanged, but none is lost.
"""

import json
import os
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hedgerow.core.errors import InputError
from hedgerow.core.outputs import Output, OutputKind
from hedgerow.gateway.checkpoint import Checkpoint

FORMAT = 2
MAX_CHECKPOINT_BYTES = 256 * 2**20
_APPLICATION_ID = int.from_bytes(b"HDGW")
_SCHEMA = f"""
CREATE TABLE checkpoint (only INTEGER PRIMARY KEY CHECK (only = 1), content BLOB NOT NULL);
CREATE TABLE queue (
  number INTEGER PRIMARY KEY AUTOINCREMENT, sink TEXT NOT NULL, record TEXT NOT NULL
);
CREATE INDEX queue_by_sink ON queue (sink, number);
CREATE TABLE dropped (sink TEXT PRIMARY KEY, records INTEGER NOT NULL);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT};
"""

Queued = tuple[int, str]
# SQLite keeps the application's id at this place in its header.
STATE_FILE = OutputKind(
    "a Hedgerow state file",
    lambda head: head.startswith(b"SQLite format 3") and head[68:72] == _APPLICATION_ID.to_bytes(4),
)


class StateFile:
    """With no path it is a temporary file, which SQLite removes."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        if path:
            Output(path, STATE_FILE).require_own()
        if path and not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))  # it names the farm's devices
        try:
            self._db = sqlite3.connect(
                path.absolute() if path else "", timeout=2, isolation_level=None
            )
            self._prepare()
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise InputError(f"{path} is in use by another `hedgerow watch`.") from None
            raise self.damaged(error) from None

    def damaged(self, cause: object) -> InputError:
        return InputError(
            f"{self.path} cannot be used as a state file ({str(cause).splitlines()[0]}); "
            "name another, or remove it to start afresh."
        )

    def _one(self, query: str, *values: object) -> Any:
        row = self._db.execute(query, values).fetchone()
        return row[0] if row else None

    def _prepare(self) -> None:
        self._db.execute("PRAGMA locking_mode = EXCLUSIVE")
        self._db.execute("PRAGMA journal_size_limit = 0")
        if not self._one("PRAGMA page_count"):
            self._db.executescript(f"BEGIN EXCLUSIVE; {_SCHEMA} COMMIT;")
        if (found := self._one("PRAGMA user_version")) > FORMAT:
            raise InputError(
                f"{self.path} has state format {found}, and this release reads up to {FORMAT}; "
                "upgrade Hedgerow."
            )
        with self._transaction():  # takes the lock, which is then kept
            if (verdict := self._one("PRAGMA quick_check(1)")) != "ok":
                raise self.damaged(verdict)

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        self._db.execute("BEGIN EXCLUSIVE")
        with self._db:
            yield

    def checkpoint(self) -> Checkpoint:
        content = self._one("SELECT content FROM checkpoint")
        try:
            text = (
                zlib.decompressobj().decompress(content, MAX_CHECKPOINT_BYTES) if content else "{}"
            )
            return Checkpoint.model_validate(json.loads(text))
        except (zlib.error, ValueError, TypeError) as error:
            raise self.damaged(error) from None

    def commit(
        self,
        checkpoint: Checkpoint | None,
        records: Sequence[str],
        limits: Mapping[str, int | None],
    ) -> dict[str, int]:
        """Queue the records for each sink in `limits`. Returns how many old ones each dropped."""
        dropped = {}
        with self._transaction():
            if checkpoint is not None:
                content = zlib.compress(checkpoint.model_dump_json().encode(), 1)
                self._db.execute(f"PRAGMA user_version = {FORMAT}")
                self._db.execute("REPLACE INTO checkpoint VALUES (1, ?)", [content])
            for sink, limit in limits.items() if records else ():
                rows = ((sink, record) for record in records)
                self._db.executemany("INSERT INTO queue (sink, record) VALUES (?, ?)", rows)
                if limit is not None and (excess := self.waiting(sink) - limit) > 0:
                    self._remove(number for number, _ in self.oldest(sink, excess))
                    total = self.dropped(sink) + excess
                    self._db.execute("REPLACE INTO dropped VALUES (?, ?)", [sink, total])
                    dropped[sink] = excess
        return dropped

    def waiting(self, sink: str) -> int:
        return int(self._one("SELECT count(*) FROM queue WHERE sink = ?", sink))

    def oldest(self, sink: str, most: int) -> list[Queued]:
        query = "SELECT number, record FROM queue WHERE sink = ? ORDER BY number LIMIT ?"
        return self._db.execute(query, [sink, most]).fetchall()

    def _remove(self, numbers: Iterable[int]) -> None:
        self._db.executemany(
            "DELETE FROM queue WHERE number = ?", ((number,) for number in numbers)
        )

    def delivered(self, numbers: Iterable[int]) -> None:
        with self._transaction():
            self._remove(numbers)

    def dropped(self, sink: str) -> int:
        """Records lost to an overflow that has not been reported yet."""
        return int(self._one("SELECT records FROM dropped WHERE sink = ?", sink) or 0)

    def report_overflow(self, sink: str, notice: str, sinks: Iterable[str]) -> None:
        with self._transaction():
            self._db.execute("DELETE FROM dropped WHERE sink = ?", [sink])
            rows = ((name, notice) for name in sinks)
            self._db.executemany("INSERT INTO queue (sink, record) VALUES (?, ?)", rows)
