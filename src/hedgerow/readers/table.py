"""Rows that can be read in batches, more than once, without being held in memory."""

import os
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

from hedgerow.core.errors import InputError
from hedgerow.core.forks import require_working_threads
from hedgerow.core.options import option
from hedgerow.core.progress import bar, log
from hedgerow.readers.batch import Batch
from hedgerow.readers.finding import Found, contents, find_files
from hedgerow.readers.formats import read_file
from hedgerow.readers.repeats import without_repeats
from hedgerow.readers.streams import STDIN, InputFile
from hedgerow.readers.typed import is_frame, read_frame


def _records(files: Sequence[InputFile]) -> Iterator[Batch]:
    for file, content in contents(files):
        yield from read_file(file, content)


class BatchSource:
    """Reads its first batch at once, so that a bad file fails where it is named."""

    def __init__(
        self,
        source: Any,
        header: Sequence[str] = (),
        refine: Callable[[Iterator[Batch]], Iterator[Batch]] = iter,
    ) -> None:
        """`source` is a path, a glob, a folder, a list of those, or a Polars or pandas frame.

        `header` names the columns of delimited text, and `refine` makes flows of the records.
        """
        require_working_threads()
        self._read: Callable[[], Iterator[Batch]]
        if is_frame(source):
            if header:
                raise InputError(f"{option('names')} is for files; a frame has its own names.")
            found, self.names = Found(), ["the frame"]
            self._read = lambda: refine(read_frame(source))
        else:
            given = source if isinstance(source, list | tuple) else [source]
            if not all(isinstance(item, str | os.PathLike) for item in given):
                raise InputError(
                    "Flows must be a path, a list of paths, or a Polars or pandas frame, "
                    f"not {type(source).__name__}."
                )
            found = find_files(given, header)
            self.names = [file.name for file in found.files]
            self._read = lambda: without_repeats(refine(_records(found.files)), found.logs)
        self.files, self.left_out = found.files, found.left_out
        self.paths = list(dict.fromkeys(file.path for file in found.files))
        for note in found.notes():
            log.warning(note)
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
        with bar("Reading flows", len(self.files) if len(self.files) > 1 else None) as advance:
            for batch in rest:
                advance(batch.origin is not origin)
                only, origin = False, batch.origin
                if not batch.frame.is_empty():
                    yield batch
        self._is_one_batch = only
