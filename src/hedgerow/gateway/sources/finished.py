"""Files that are read to their end, in order: archives, captures, Parquet, a folder or a glob."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from hedgerow.gateway.sources.feed import CHUNK_BYTES, Feed, Source
from hedgerow.gateway.sources.rotation import age_order, digest
from hedgerow.readers.batch import Batch
from hedgerow.readers.finding import Found, contents
from hedgerow.readers.formats import is_read_whole, read_file
from hedgerow.readers.repeats import without_repeats
from hedgerow.readers.streams import InputFile

_NAMING_BYTES = 2**16


class FinishedFiles(Source):
    """A file is known by its first bytes, so it is not read again once renamed or compressed."""

    def __init__(self, found: Found, saved: dict[str, Any]) -> None:
        # For each file, the rows read, and its size when it was last read to the end.
        self._saved = {str(key): (int(rows), int(size)) for key, (rows, size) in saved.items()}
        self._progress: dict[str, tuple[int, int]] = {}
        self._malformed = 0
        # The sort is stable, so an archive's members keep their order.
        files = contents(sorted(found.files, key=lambda file: age_order(file.path)), CHUNK_BYTES)
        batches = (batch for file, content in files for batch in self._unread(file, content))
        self._batches = without_repeats(batches, found.logs)

    def take_malformed(self) -> int:
        count, self._malformed = self._malformed, 0
        return count

    def _lines(self, file: InputFile, content: Iterator[bytes]) -> Iterator[Batch]:
        feed = Feed(file.name, header=file.header)
        for chunk in content:
            yield from feed.take(chunk)
            self._malformed += feed.take_malformed()
        yield from feed.finish()
        self._malformed += feed.take_malformed()

    def _unread(self, file: InputFile, content: Iterator[bytes]) -> Iterator[Batch]:
        head, size = next(content, b""), file.path.stat().st_size
        key, rows, content = digest(head[:_NAMING_BYTES]), 0, chain([head], content)
        done, size_then = self._progress[key] = self._saved.get(key, (0, -1))
        if size == size_then:
            return
        for batch in (read_file if is_read_whole(head) else self._lines)(file, content):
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
