"""The state file: an SQLite database of one checkpoint, queues, history and decisions.

A checkpoint and the records that led up to it are stored in one transaction, and only then are
the records sent. So after a crash a record may be sent again, unchanged, but none is lost.
One `watch` owns the file. Other commands may read it and add decisions meanwhile.
"""

import json
import os
import sqlite3
import zlib
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Literal, Self

from filelock import FileLock, Timeout

from hedgerow.core.errors import InputError
from hedgerow.core.outputs import Output, OutputKind
from hedgerow.gateway.checkpoint import Checkpoint
from hedgerow.gateway.entries import UNKNOWN_DETECTOR
from hedgerow.gateway.records import incident_record, is_incident
from hedgerow.gateway.store import database, decisions, devices, history, queues
from hedgerow.gateway.store.database import Database
from hedgerow.incidents.grouping import Incidents

FORMAT = 3
MAX_CHECKPOINT_BYTES = 256 * 2**20
_APPLICATION_ID = int.from_bytes(b"HDGW")
_SINCE_FORMAT_1 = f"""
CREATE TABLE checkpoint (only INTEGER PRIMARY KEY CHECK (only = 1), content BLOB NOT NULL);
{queues.SCHEMA}
PRAGMA application_id = {_APPLICATION_ID};
"""
_SINCE_FORMAT_3 = database.SCHEMA + history.SCHEMA + decisions.SCHEMA + devices.SCHEMA
_LOCK_SECONDS = 2
_WRITER_SECONDS = {"watch": 60, "decide": 10, "read": 10}  # to wait for another writer

# SQLite keeps the application's id at this place in its header.
STATE_FILE = OutputKind(
    "a Hedgerow state file",
    lambda head: head.startswith(b"SQLite format 3") and head[68:72] == _APPLICATION_ID.to_bytes(4),
)


def _watch_lock(path: Path) -> FileLock:
    return FileLock(f"{path.resolve()}.lock", mode=0o600)


class StateFile(ExitStack):
    """With no path it is a temporary file. Only `watch` creates one, and `read` migrates a copy."""

    def __init__(self, path: Path | None, purpose: Literal["watch", "decide", "read"]) -> None:
        super().__init__()
        self.path, self._purpose = path, purpose
        try:
            self._open()
        except BaseException as error:
            self.close()
            code = getattr(error, "sqlite_errorname", "")
            if isinstance(error, Timeout) or code == "SQLITE_BUSY":
                raise InputError(f"{path} is in use by another `hedgerow watch`.") from None
            if code in ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR"):
                raise self.damaged(error) from None
            if code:  # such as a full disk, for which removing the history is no cure
                raise InputError(f"Cannot use {path} and its folder: {error}.") from None
            raise

    def __enter__(self) -> Self:
        return self

    def damaged(self, cause: object) -> InputError:
        return InputError(
            f"{self.path} cannot be used as a state file ({str(cause).splitlines()[0]}); "
            "name another, or remove it to start afresh."
        )

    def _connect(self, address: str) -> Database:
        db = sqlite3.connect(
            address, _LOCK_SECONDS, isolation_level=None, factory=Database, uri=True
        )
        self.db = self.enter_context(closing(db))
        self.queues, self.history = queues.Queues(db), history.History(db)
        self.decisions, self.devices = decisions.Decisions(db), devices.Devices(db)
        return db

    def _claim(self, path: Path) -> None:
        Output(path, STATE_FILE).require_own()
        path.parent.mkdir(parents=True, exist_ok=True)
        self.enter_context(_watch_lock(path).acquire(_LOCK_SECONDS))
        if not path.exists():
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))  # it names the farm's devices

    def _open(self) -> None:
        path, is_owner = self.path, self._purpose == "watch"
        if path and is_owner:
            self._claim(path)
        elif path and not path.is_file():
            raise InputError(f"There is no state file {path}; `hedgerow watch --state` writes one.")
        elif path and not os.access(path, os.R_OK):
            raise InputError(f"Only the user that runs `hedgerow watch` may read {path}.")
        db = self._connect(f"{path.absolute().as_uri()}?mode=rw" if path else "")
        if path and not is_owner and not self._is_ours():
            raise InputError(f"{path} is not {STATE_FILE.name}.")
        if (found := db.one("PRAGMA user_version")) > FORMAT:
            raise InputError(
                f"{path} has state format {found}, and this release reads up to {FORMAT}; "
                "upgrade Hedgerow."
            )
        if is_owner and (verdict := db.one("PRAGMA quick_check(1)")) != "ok":
            raise self.damaged(verdict)
        if found < FORMAT:
            if path and self._purpose == "read":
                db.backup(self._connect(""))
            self._migrate()
        if self._purpose != "read":
            db.execute("PRAGMA journal_mode = WAL")  # so that readers never hold up `watch`
            db.execute(f"PRAGMA journal_size_limit = {4 * 2**20}")
            db.execute(f"PRAGMA synchronous = {'FULL' if path else 'OFF'}")
        db.execute(f"PRAGMA busy_timeout = {1_000 * _WRITER_SECONDS[self._purpose]}")

    def _is_ours(self) -> bool:
        try:
            return bool(self.db.one("PRAGMA application_id") == _APPLICATION_ID)
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorname != "SQLITE_NOTADB":
                raise
            return False

    def _migrate(self) -> None:
        """The history begins with the records that are still queued, and the open incidents."""
        db = self.db
        with db.transaction():
            if (found := db.one("PRAGMA user_version")) == FORMAT:  # another process came first
                return
            for statement in (_SINCE_FORMAT_1 * (not found) + _SINCE_FORMAT_3).split(";"):
                db.execute(statement)
            for (record,) in db.rows("SELECT record FROM queue ORDER BY number"):
                if is_incident(record):
                    self.history.add(record)
            for one in Incidents(0, self.checkpoint().incidents):
                action: Literal["opened", "updated"] = "updated" if one.records > 1 else "opened"
                self.history.refresh(incident_record(action, one, UNKNOWN_DETECTOR, {}))
            db.execute(f"PRAGMA user_version = {FORMAT}")

    def version(self) -> int:
        """It changes whenever another process has written to the file."""
        return int(self.db.one("PRAGMA data_version"))

    def is_watched(self) -> bool:
        """Whether a `watch` is running on this file now."""
        if self._purpose == "watch":
            return True
        if not (self.path and Path((lock := _watch_lock(self.path)).lock_file).exists()):
            return False
        try:
            with lock.acquire(blocking=False):
                return False
        except Timeout:
            return True

    def checkpoint(self) -> Checkpoint:
        content = self.db.one("SELECT content FROM checkpoint")
        try:
            text = (
                zlib.decompressobj().decompress(content, MAX_CHECKPOINT_BYTES) if content else "{}"
            )
            return Checkpoint.model_validate(json.loads(text))
        except (zlib.error, ValueError, TypeError) as error:
            raise self.damaged(error) from None

    def save(self, checkpoint: Checkpoint) -> None:
        content = zlib.compress(checkpoint.model_dump_json().encode(), 1)
        self.db.execute("REPLACE INTO checkpoint VALUES (1, ?)", [content])
