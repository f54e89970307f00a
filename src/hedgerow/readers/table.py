"""Rows that can be read in batches, more than once, without being held in memory."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby, islice
from typing import Any

from hedgerow.core.errors import InputError
from hedgerow.core.forks import require_working_threads
from hedgerow.core.options import option
from hedgerow.core.progress import bar, log
from hedgerow.readers.archives import contents
from hedgerow.readers.batch import Batch, Origin
from hedgerow.readers.captures.reading import read_captures
from hedgerow.readers.events import with_events, without_context
from hedgerow.readers.finding import Found, find_files
from hedgerow.readers.formats import read_file
from hedgerow.readers.repeats import without_repeats
from hedgerow.readers.side_logs import with_side_logs
from hedgerow.readers.streams import STDIN, InputFile
from hedgerow.readers.typed import is_frame, read_frame


def _records(files: Sequence[InputFile], classes: Mapping[str, str]) -> Iterator[Batch]:
    runs = groupby(files, lambda file: file.is_capture and (classes.get(file.location),))
    for are_captures, run in runs:
        if are_captures:
            yield from read_captures(list(run))
        else:
            for file, content in contents(list(run)):
                yield from read_file(file, content)


class BatchSource:
    """Reads its first batch at once, so that a bad file fails where it is named."""

    def __init__(
        self,
        source: Any,
        header: Sequence[str] = (),
        refine: Callable[[Iterator[Batch]], Iterator[Batch]] = iter,
        classes: Callable[[Sequence[InputFile]], Mapping[str, str]] = lambda _: {},
    ) -> None:
        """`source` is a path, a glob, a folder, a list of those, or a Polars or pandas frame.

        `header` names the columns of delimited text, and `refine` makes flows of the records.
        Captures are merged, unless `classes` gives them different ones, by their locations.
        """
        require_working_threads()
        self._read: Callable[[bool], Iterator[Batch]]  # with context, or without
        if is_frame(source):
            if header:
                raise InputError(f"{option('names')} is for files; a frame has its own names.")
            found, self.names = Found(), ["the frame"]
            self._read = lambda _: refine(read_frame(source))
        else:
            given = source if isinstance(source, list | tuple) else [source]
            if not all(isinstance(item, str | os.PathLike) for item in given):
                raise InputError(
                    "Flows must be a path, a list of paths, or a Polars or pandas frame, "
                    f"not {type(source).__name__}."
                )
            found = find_files(given, header)
            self.names = [file.name for file in found.files]

            def read(with_context: bool) -> Iterator[Batch]:
                files = [replace(file, with_context=with_context) for file in found.files]
                batches = without_repeats(refine(_records(files, classes(files))), found.logs)
                return with_side_logs(batches, found) if with_context else batches

            self._read = read
        self.files, self.left_out = found.files, found.left_out
        self.paths = list(dict.fromkeys(file.path for file in found.files))
        for note in found.notes():
            log.warning(note)
        self.can_be_reread = all(path != STDIN and path.is_file() for path in self.paths)
        self.from_pandas = hasattr(source, "iloc")
        self._has_context = bool(found.logs) or any(file.is_capture for file in found.files)
        # What can be read only once is read with context, in case that is asked for later.
        reading = self._read(not self.can_be_reread)
        self._first, self._skipped = next(reading), 1
        while self._first.frame.is_empty() and (later := next(reading, None)):
            self._first, self._skipped = with_events(later, self._first.events), self._skipped + 1
        self.first = without_context(self._first)
        self._unread: Iterator[Batch] | None = reading
        self._is_one_batch = False

    def batches(self, *, context: bool = False) -> Iterator[Batch]:
        """With `context`, batches have events and hardware addresses, and some may have no rows."""
        if context and self._has_context and self.can_be_reread:
            reading = self._read(True)
            yield (first := next(reading))
            yield from self._counted(reading, first.origin)
            return
        yield self._first if context else self.first
        if self._is_one_batch:
            return
        rest, self._unread = self._unread, None
        if rest is None:
            if not self.can_be_reread:
                raise InputError("This needs to read the flows twice; save them to a file first.")
            rest = islice(self._read(False), self._skipped, None)
        only, rest = True, rest if context else map(without_context, rest)
        for batch in self._counted(rest, self.first.origin):
            only = False
            yield batch
        self._is_one_batch = only

    def _counted(self, batches: Iterator[Batch], origin: Origin) -> Iterator[Batch]:
        with bar("Reading flows", len(self.files) if len(self.files) > 1 else None) as advance:
            for batch in batches:
                advance(batch.origin is not origin)
                origin = batch.origin
                if batch.frame.height or batch.events is not None:
                    yield batch
