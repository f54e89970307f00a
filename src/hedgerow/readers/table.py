"""Rows that can be read in batches, more than once, without being held in memory."""

import os
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any

from hedgerow.core.errors import InputError
from hedgerow.core.progress import bar
from hedgerow.readers.batch import Batch
from hedgerow.readers.finding import find_files
from hedgerow.readers.formats import read_file
from hedgerow.readers.streams import STDIN, display_name
from hedgerow.readers.typed import is_frame, read_frame


class BatchSource:
    """Reads its first batch at once, so that a bad file fails where it is named."""

    def __init__(self, source: Any) -> None:
        """`source` is a path, a glob, a folder, a list of those, or a Polars or pandas frame."""
        self._read: Callable[[], Iterator[Batch]]
        if is_frame(source):
            self.paths, self.names = [], ["the frame"]
            self._read = lambda: read_frame(source)
        else:
            given = source if isinstance(source, list | tuple) else [source]
            if not all(isinstance(item, str | os.PathLike) for item in given):
                raise InputError(
                    "Flows must be a path, a list of paths, or a Polars or pandas frame, "
                    f"not {type(source).__name__}."
                )
            self.paths = find_files(given)
            self.names = [display_name(path) for path in self.paths]
            self._read = lambda: chain.from_iterable(map(read_file, self.paths))
        self.can_be_reread = all(path != STDIN and path.is_file() for path in self.paths)
        self.from_pandas = hasattr(source, "iloc")
        reading = self._read()
        self.first, self._skipped = next(reading), 1
        while self.first.frame.is_empty() and (later := next(reading, None)):
            self.first, self._skipped = later, self._skipped + 1
        self._unread: Iterator[Batch] | None = reading
        self._is_one_batch = False

    def batches(self) -> Iterator[Batch]:
        yield self.first
        if self._is_one_batch:
            return
        rest, self._unread = self._unread, None
        if rest is None:
            if not self.can_be_reread:
                raise InputError("This needs to read the flows twice; save them to a file first.")
            rest = islice(self._read(), self._skipped, None)
        only, origin = True, self.first.origin
        with bar("Reading flows", len(self.paths) if len(self.paths) > 1 else None) as advance:
            for batch in rest:
                advance(batch.origin is not origin)
                only, origin = False, batch.origin
                if not batch.frame.is_empty():
                    yield batch
        self._is_one_batch = only
