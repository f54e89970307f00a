"""Files that are read to their end, in order: archives, captures, Parquet, a folder or a glob."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from hedgerow.gateway.sources.feed import CHUNK_BYTES, Feed, Source
from hedgerow.gateway.sources.rotation import digest
from hedgerow.readers.batch import Batch
from hedgerow.readers.formats import is_read_whole, read_file
from hedgerow.readers.streams import chunks

_NAMING_BYTES = 2**16


class FinishedFiles(Source):
    """A file is known by its first bytes, so it is not read again once renamed or compressed."""

    def __init__(self, paths: list[Path], saved: dict[str, Any]) -> None:
        # For each file, the rows read, and its size when it was last read to the end.
        self._saved = {str(key): (int(rows), int(size)) for key, (rows, size) in saved.items()}
        self._progress: dict[str, tuple[int, int]] = {}
        self._malformed = 0
        self._batches = (batch for path in paths for batch in self._unread(path))

    def take_malformed(self) -> int:
        count, self._malformed = self._malformed, 0
        return count

    def _lines(self, path: Path) -> Iterator[Batch]:
        feed = Feed(path.name)
        for chunk in chunks(path, CHUNK_BYTES):
            yield from feed.take(chunk)
            self._malformed += feed.take_malformed()
        yield from feed.finish()
        self._malformed += feed.take_malformed()

    def _unread(self, path: Path) -> Iterator[Batch]:
        head, size = next(chunks(path, _NAMING_BYTES), b""), path.stat().st_size
        key, rows = digest(head), 0
        done, size_then = self._progress[key] = self._saved.get(key, (0, -1))
        if size == size_then:
            return
        for batch in read_file(path) if is_read_whole(head) else self._lines(path):
            unread = batch.frame.slice(max(0, done - rows))
            rows += batch.frame.height
            self._progress[key] = max(done, rows), -1
            yield replace(batch, frame=unread)
        self._progress[key] = max(done, rows), size

    def read(self) -> list[Batch] | None:
        batch = next(self._batches, None)
        self.ended = batch is None
        return [batch] if batch else []

    def position(self) -> dict[str, Any]:
        files = self._progress if self.ended else self._saved | self._progress
        return {"files": {key: list(progress) for key, progress in files.items()}}
