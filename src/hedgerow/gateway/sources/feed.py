"""Bytes as they arrive, to batches. A half-written line waits; a malformed one is counted."""

import csv
import io
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import polars as pl

from hedgerow.core.errors import InputError
from hedgerow.readers.archives import is_archive
from hedgerow.readers.batch import Batch, Origin
from hedgerow.readers.compression import codec_of
from hedgerow.readers.delimited import parse_block, read_header
from hedgerow.readers.formats import is_read_whole, log_parser
from hedgerow.readers.jsonlines import JsonLines
from hedgerow.readers.lines import BOM, LineParser, Parsed, read_skipping_bad_rows
from hedgerow.readers.names import clean_header
from hedgerow.readers.streams import MAX_LINE_BYTES
from hedgerow.readers.unreadable import refuse_unreadable

CHUNK_BYTES = 2 * 2**20


class Source(ABC):
    ended = False

    @abstractmethod
    def read(self) -> list[Batch] | None:
        """What has arrived, without waiting for more. None if no byte has."""

    @abstractmethod
    def take_malformed(self) -> int:
        """The lines skipped since the last call."""

    def position(self) -> dict[str, Any]:
        """JSON from which `open_source` goes on after the last batch that was read."""
        return {}


class _Delimited(LineParser):
    def __init__(self, block: bytes, name: str, given: Sequence[str]) -> None:
        super().__init__(Origin(name))
        self._layout = read_header(block, name, given)
        self._names = clean_header(self._layout.cells, name)
        self._skip = self._layout.lines
        # Also for a file that has no header, as a repeat of the names is passed over.
        text = io.StringIO()
        csv.writer(text, delimiter=self._layout.separator).writerow(self._layout.cells)
        self._header = text.getvalue().encode()

    @property
    def header(self) -> bytes:
        return self._header

    def _read(self, lines: list[bytes]) -> pl.DataFrame:
        return parse_block(b"".join(lines), self._layout, self._names, self.origin.name, 0)

    def parse(self, block: bytes) -> Parsed:
        lines, self._skip = block.removeprefix(BOM).splitlines(keepends=True)[self._skip :], 0
        frames, malformed = read_skipping_bad_rows(lines, self._read)
        return Parsed([pl.concat(frames)] if frames else [], malformed)


class Feed:
    def __init__(
        self,
        name: str,
        parser: LineParser | None = None,
        header: Sequence[str] = (),
        *,
        with_context: bool = False,
    ) -> None:
        """Without a `parser`, each file's start shows which it needs.

        `header` names the columns of delimited text that has none.
        """
        self.name, self.parser, self._header = name, parser, header
        self._chooses, self._with_context = parser is None, with_context
        self.unfinished = b""
        self.rows = 0  # from the present file; a block's events count as one
        self._malformed = 0
        self._is_new_file = True
        self._in_long_line = False

    @property
    def read_size(self) -> int:
        """The bytes to read at once. A JSON record is about three times as long as a TSV one."""
        return CHUNK_BYTES * (3 if isinstance(self.parser, JsonLines) else 1)

    def take_malformed(self) -> int:
        count, self._malformed = self._malformed, 0
        return count

    def begin_file(self) -> None:
        self._malformed += bool(self.unfinished.strip())
        self.unfinished, self.rows, self._is_new_file, self._in_long_line = b"", 0, True, False

    def _choose_parser(self, block: bytes) -> LineParser:
        """A log that was truncated in place has no new header, so the last one still holds."""
        found = log_parser(block, Origin(self.name, with_context=self._with_context))
        if found:
            return self.parser if self.parser and type(self.parser) is type(found) else found
        if self.parser and not isinstance(self.parser, _Delimited):
            return self.parser
        try:
            return _Delimited(block, self.name, self._header)
        except InputError:
            if self.parser:
                return self.parser
            raise

    def _whole_lines(self, chunk: bytes) -> bytes:
        if self._in_long_line:
            _, found, chunk = chunk.partition(b"\n")
            self._in_long_line = not found
        # A power cut, or a writer that kept its offset through a truncation, leaves zero bytes.
        lines, found, self.unfinished = (
            (self.unfinished + chunk).replace(b"\0", b"").rpartition(b"\n")
        )
        if len(self.unfinished) > MAX_LINE_BYTES:
            self.unfinished, self._in_long_line = b"", True
            self._malformed += 1
        return lines + found

    def take(self, chunk: bytes) -> list[Batch]:
        if self.parser is None:
            refuse_unreadable(chunk, self.name)
        if self.parser is None and (is_read_whole(chunk) or is_archive(chunk) or codec_of(chunk)):
            raise InputError(
                f"{self.name} is not one flow to a line; give its file's name, or an interface."
            )
        block = self._whole_lines(chunk)
        if not block.strip():
            return []
        if self.parser is None or (self._is_new_file and self._chooses):
            self.parser, self._is_new_file = self._choose_parser(block), False
        frames, malformed = self.parser.parse(block)
        self._malformed += len(malformed)
        batches = [
            Batch(one, self.parser.origin, events=self.parser.take_events()) for one in frames
        ]
        self.rows += sum(one.frame.height + (one.events is not None) for one in batches)
        return batches

    def finish(self) -> list[Batch]:
        """The last line of a file that will not grow, if it has no line feed."""
        return self.take(b"\n") if self.unfinished else []
