"""Following a log as it grows, is rotated or is truncated, whether or not we were running."""

import io
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field, NonNegativeInt

from hedgerow.core.progress import log
from hedgerow.core.quantities import DAY
from hedgerow.core.validation import StrictModel
from hedgerow.gateway.sources.feed import Feed, Source
from hedgerow.gateway.sources.rotation import (
    HEAD_BYTES,
    UNREADABLE,
    Stream,
    age_order,
    digest,
    head_of,
    neighbours,
    next_in_series,
    open_log,
    rotations,
    series_of,
    stored_as,
)
from hedgerow.readers.batch import Batch
from hedgerow.readers.compression import plain_name

_LATE_COPY = DAY  # within which an older copy may yet be compressed, and so seem new
_TAIL_BYTES = 512
_REMEMBERED_FILES = 1_000
_CLOCK_SLACK = 1.0  # seconds; files are dated by a coarser clock
_SEARCH_SECONDS = 5.0  # between searches for where a missing log went


class _Place(StrictModel):
    """A file is known by what was read from it, as inodes are reused and copies get new ones."""

    model_config = ConfigDict(frozen=False, ser_json_bytes="hex", val_json_bytes="hex")

    path: str
    inode: int = 0
    offset: NonNegativeInt = 0
    head: bytes = b""
    tail: bytes = b""  # the bytes just before the offset
    modified: float = 0  # of the current log, when it was last read
    finished: list[str] = Field(default=[])  # digests of the heads of files read to their end
    knows_earlier: bool = False  # whether those include every copy that was there at the start
    rows: NonNegativeInt = 0
    header: bytes = b""
    unfinished: bytes = b""


class FollowedLog(Source):
    def __init__(
        self,
        path: Path,
        saved: Any,
        *,
        once: bool,
        waits: bool,
        feed: Feed | None = None,
        last: Path | None = None,
    ) -> None:
        """The log need not exist yet. One with a dated name goes on in the next, up to `last`."""
        path = path.with_name(plain_name(path.name)) if series_of(path) else path
        self._path, self._once, self._waits = path, once, waits
        self._feed, self._last = feed or Feed(path.name), last
        self._stream: Stream | None = None
        self._searched_at = -float("inf")
        if saved is None:
            self._place = _Place(path=str(path.absolute()), knows_earlier=True)
            self._place.modified = time.time() - _CLOCK_SLACK
            with suppress(FileNotFoundError):
                self._open(stored_as(path))
            earlier = rotations(path, self._place.modified - _LATE_COPY)[-_REMEMBERED_FILES:]
            self._place.finished = [digest(head_of(old)) for old, _ in earlier]
        else:
            self._place = _Place.model_validate(saved)
            self._feed.take(self._place.header)
            self._feed.rows, self._feed.unfinished = self._place.rows, self._place.unfinished
            self._find_place()

    def close(self) -> None:
        if self._stream:
            self._stream.close()
        self._stream = None

    def take_malformed(self) -> int:
        return self._feed.take_malformed()

    def position(self) -> dict[str, Any]:
        place, feed = self._place, self._feed
        place.rows, place.unfinished = feed.rows, feed.unfinished
        place.header = feed.parser.header if feed.parser else b""
        return {"log": place.model_dump(mode="json")}

    def _open(self, path: Path) -> None:
        self._stream, place = open_log(path), self._place
        status = os.fstat(self._stream.fileno())
        place.inode, place.offset, place.head, place.tail = status.st_ino, 0, b"", b""
        if plain_name(str(path)) == plain_name(str(self._path)):
            place.modified = status.st_mtime
        self._feed.begin_file()

    def _reopened(self, path: Path) -> bool:
        """Take up reading in this file, if it holds what was read."""
        place = self._place
        if not head_of(path).startswith(place.head):
            return False
        with suppress(*UNREADABLE):
            self._stream = open_log(path)
            self._stream.seek(place.offset - len(place.tail))
            if self._stream.read(len(place.tail)) == place.tail:
                place.inode = os.fstat(self._stream.fileno()).st_ino
                return True
        self.close()
        return False

    def _find_place(self) -> None:
        """After a restart or a truncation. Without a match, `read` opens the next unread file."""
        self.close()
        place = self._place
        nearby = list(neighbours(self._path, place.modified))
        likely = [path for path, status in nearby if status.st_ino == place.inode]
        named = [path for path, _ in nearby if path.name.startswith(self._path.stem)]
        if self._feed.rows:
            likely += named
        else:  # at most a header was read, so the content proves nothing
            likely = [] if self._unread_rotation() else [path for path in likely if path in named]
        likely.sort(key=lambda path: plain_name(path.name) != path.name)
        if not any(map(self._reopened, likely)) and self._feed.rows:
            log.warning(
                f"{self._path.name} was truncated or replaced, and no copy of it was found; "
                "any lines that had not been read are lost."
            )
            self._retire()

    def _rotations(self) -> list[Path]:
        """The copies that may hold unread lines, oldest first.

        A copy may be dated before the last read, as when the clock was set back. It counts if its
        name comes after those of all the copies that were read.
        """
        place = self._place
        copies = rotations(self._path, place.modified)
        recent = [path for path, modified in copies if modified >= place.modified]
        if len(recent) == len(copies):
            return recent
        backdated = []
        for path, modified in sorted(copies, key=lambda copy: age_order(copy[0]), reverse=True):
            if digest(head_of(path)) in place.finished:
                break
            backdated += [path] * (modified < place.modified)
        else:
            backdated *= place.knows_earlier
        return sorted(recent + backdated, key=age_order) if backdated else recent

    def _unread_rotation(self) -> Path | None:
        heads = ((path, head_of(path)) for path in self._rotations())
        unread = (path for path, head in heads if head and digest(head) not in self._place.finished)
        return next(unread, None)

    def _retire(self) -> None:
        self.close()
        self._place.finished = [
            *self._place.finished[-_REMEMBERED_FILES:],
            digest(self._place.head),
        ]
        self._feed.begin_file()

    def _open_next(self) -> None:
        is_recent = time.monotonic() - self._searched_at < _SEARCH_SECONDS
        if is_recent and not self._path.exists():
            return
        if not (path := self._unread_rotation()):
            path = stored_as(self._path)
            is_over = not path.exists() or digest(head_of(path)) in self._place.finished
            if is_over and (path := next_in_series(self._path, self._last) or path).exists():
                self._path = path.with_name(plain_name(path.name))
                self._place.path = str(self._path.absolute())
        try:
            self._open(path)
        except FileNotFoundError:
            self._searched_at = time.monotonic()
            # So that the search for a log that never comes does not grow by the day.
            self._place.modified = max(self._place.modified, time.time() - _LATE_COPY)

    def _was_truncated(self) -> bool:
        place = self._place
        if not isinstance(self._stream, io.FileIO):
            return False
        if not place.offset:  # nothing read to compare with, so only a new copy can show it
            own = os.fstat(self._stream.fileno())
            copy = own.st_mtime != place.modified and self._unread_rotation()
            return bool(copy and copy.stat().st_ino != own.st_ino)
        tail = os.pread(self._stream.fileno(), len(place.tail), place.offset - len(place.tail))
        return tail != place.tail

    def _writer_has_moved_on(self, stream: Stream) -> bool:
        """A writer keeps to a renamed file until told to reopen, so wait for the new one."""
        if next_in_series(self._path, self._last):
            return True
        own = os.fstat(stream.fileno())
        with suppress(FileNotFoundError):
            current = self._path.stat()
            if os.path.samestat(own, current):
                self._place.modified = own.st_mtime
                return False
            if current.st_size:
                return True
        later = (path for path in self._rotations() if path.stat().st_mtime > own.st_mtime)
        known = [*self._place.finished, digest(self._place.head), digest(b"")]
        with suppress(FileNotFoundError):
            return any(digest(head_of(path)) not in known for path in later)
        return False

    def _chunk(self, stream: Stream) -> bytes:
        try:
            chunk = stream.read(self._feed.read_size)
        except UNREADABLE as error:
            if isinstance(stream, io.FileIO):
                raise
            log.warning(f"A rotated copy of {self._path.name} is cut short or damaged ({error}).")
            return b""
        place = self._place
        place.offset += len(chunk)
        place.head += chunk[: HEAD_BYTES - len(place.head)]
        place.tail = (place.tail + chunk[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        return chunk

    def read(self) -> list[Batch] | None:
        if self._was_truncated():
            self._find_place()
        if self._stream is None:
            self._open_next()
        if self._stream:
            # Asked before reading, so that nothing written in between is left behind.
            moved_on = self._writer_has_moved_on(self._stream)
            if chunk := self._chunk(self._stream):
                return self._feed.take(chunk)
            if moved_on:
                last = self._feed.finish()
                self._retire()
                return last
        if not self._once:
            return None
        self.ended = True
        if self._waits and self._feed.unfinished:
            log.warning(
                f"The last line of {self._path.name} is unfinished; it waits for the next run."
            )
            return []
        return self._feed.finish()
