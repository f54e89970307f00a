"""Files that are read to their end, in order: archives, captures, Parquet, a folder or a glob."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, groupby
from typing import Any

import polars as pl

from hedgerow.gateway.sources.feed import CHUNK_BYTES, Feed, Source
from hedgerow.gateway.sources.rotation import age_order, digest
from hedgerow.readers.archives import contents
from hedgerow.readers.batch import Batch
from hedgerow.readers.captures.reading import read_captures
from hedgerow.readers.formats import is_read_whole, read_file
from hedgerow.readers.repeats import without_repeats
from hedgerow.readers.streams import InputFile

_NAMING_BYTES = 2**16
_UNFINISHED = -1


def _own_feed(file: InputFile) -> Feed:
    return Feed(file.name, header=file.header, with_context=file.with_context)


def _naming(head: bytes) -> str:
    return digest(head[:_NAMING_BYTES])


def was_read(file: InputFile, saved: dict[str, Any]) -> bool:
    """Whether a position that FinishedFiles gave has this file as read to its end."""
    heads = (next(content, b"") for _, content in contents([file], _NAMING_BYTES))
    return bool(saved) and saved.get(_naming(next(heads)), [0, 0])[1] == file.path.stat().st_size


class FinishedFiles(Source):
    """A file is known by its first bytes, so it is not read again once renamed or compressed."""

    def __init__(
        self,
        files: Sequence[InputFile],
        logs: Sequence[str],
        saved: dict[str, Any],
        feed: Callable[[InputFile], Feed] = _own_feed,
    ) -> None:
        # For each file, the rows read (of a capture, the bytes), and its size when it was last
        # read to the end. Events have an entry of their own, and so have merged captures' rows.
        self._saved = {str(key): (int(rows), int(size)) for key, (rows, size) in saved.items()}
        self._progress: dict[str, tuple[int, int]] = {}
        self._malformed, self._feed = 0, feed
        # The sort is stable, so an archive's members keep their order.
        files = sorted(files, key=lambda file: age_order(file.path))
        self._batches = without_repeats(self._read(files), logs)

    def take_malformed(self) -> int:
        count, self._malformed = self._malformed, 0
        return count

    def _read(self, files: Sequence[InputFile]) -> Iterator[Batch]:
        for are_captures, run in groupby(files, lambda file: file.is_capture):
            if are_captures:
                yield from self._captures(list(run))
            else:
                for file, content in contents(list(run), CHUNK_BYTES):
                    yield from self._file(file, content)

    def _lines(self, file: InputFile, content: Iterator[bytes]) -> Iterator[Batch]:
        feed = self._feed(file)
        for chunk in content:
            yield from feed.take(chunk)
            self._malformed += feed.take_malformed()
        yield from feed.finish()
        self._malformed += feed.take_malformed()

    def _earlier(self, key: str) -> tuple[int, int]:
        return self._progress.setdefault(key, self._saved.get(key, (0, _UNFINISHED)))

    def _unread(self, key: str, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Counts the rows and the events under `key`, and leaves out those counted before."""
        counts = Counter[str]()

        def unread(rows: pl.DataFrame, key: str) -> pl.DataFrame:
            done, start = self._earlier(key)[0], counts[key]
            counts[key] += rows.height
            self._progress[key] = max(done, counts[key]), _UNFINISHED
            return rows.slice(max(0, done - start))

        for batch in batches:
            events = None if batch.events is None else unread(batch.events, f"{key} events")
            yield replace(batch, frame=unread(batch.frame, key), events=events)

    def _file(self, file: InputFile, content: Iterator[bytes]) -> Iterator[Batch]:
        head, size = next(content, b""), file.path.stat().st_size
        key, read = _naming(head), read_file if is_read_whole(head) else self._lines
        if f"{key} events" in self._saved:
            self._earlier(f"{key} events")
        if size != self._earlier(key)[1]:
            yield from self._unread(key, read(file, chain([head], content)))
            self._progress[key] = self._progress[key][0], size

    def _captures(self, files: list[InputFile]) -> Iterator[Batch]:
        """Those that are new or have grown, merged. None is finished until all of them are."""
        unread = {}
        for file, content in contents(files, _NAMING_BYTES):
            key, size = _naming(next(content, b"")), file.path.stat().st_size
            if size != self._earlier(key)[1]:
                unread[file] = key, size
        if not unread:
            return
        offsets = {file.location: self._progress[key][0] for file, (key, _) in unread.items()}
        merge = digest(repr([(key, self._progress[key]) for key, _ in unread.values()]).encode())
        yield from self._unread(merge, read_captures(list(unread), offsets))
        for file, (key, size) in unread.items():
            self._progress[key] = offsets[file.location], size

    def read(self) -> list[Batch] | None:
        batch = next(self._batches, None)
        self.ended = batch is None
        return [batch] if batch else []

    def position(self) -> dict[str, Any]:
        files = self._progress if self.ended else self._saved | self._progress
        return {"files": {key: list(progress) for key, progress in files.items()}}
