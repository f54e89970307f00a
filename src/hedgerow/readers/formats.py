"""The registry of file formats. A format is told from a file's first bytes, not from its name."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from hedgerow.readers.batch import Batch, Origin
from hedgerow.readers.delimited import read_delimited
from hedgerow.readers.jsonlines import JsonLines, is_json_array, is_json_lines, read_json_array
from hedgerow.readers.lines import LineParser, read_log
from hedgerow.readers.packets import is_capture, read_capture
from hedgerow.readers.streams import chunks, display_name, line_blocks
from hedgerow.readers.typed import is_parquet, is_workbook, read_parquet, read_workbook
from hedgerow.readers.zeek import ZeekText, is_zeek_text


@dataclass(frozen=True)
class FileFormat:
    """Read from start to end. `read` gets the path, and the file's bytes in chunks."""

    recognises: Callable[[bytes], bool]
    read: Callable[[Path, Iterator[bytes]], Iterator[Batch]]
    suffixes: tuple[str, ...] = ()  # of the files to take from a folder


@dataclass(frozen=True)
class LogFormat:
    """One record to a line, so that `watch` can follow it as it grows."""

    recognises: Callable[[bytes], bool]
    parser: Callable[[Origin], LineParser]
    suffixes: tuple[str, ...] = ()

    def read(self, path: Path, content: Iterator[bytes]) -> Iterator[Batch]:
        name = display_name(path)
        return read_log(self.parser(Origin(name)), line_blocks(content, name))


# The first that recognises a file reads it. What none recognises is delimited text.
FORMATS: dict[str, FileFormat | LogFormat] = {
    "parquet": FileFormat(is_parquet, lambda path, _: read_parquet(path), (".parquet", ".pq")),
    "workbook": FileFormat(is_workbook, lambda path, _: read_workbook(path), (".xlsx",)),
    "capture": FileFormat(is_capture, read_capture, (".pcap", ".pcapng", ".cap")),
    "json-array": FileFormat(is_json_array, read_json_array),
    "zeek": LogFormat(is_zeek_text, ZeekText),
    "json-lines": LogFormat(is_json_lines, JsonLines),
}
_DELIMITED_SUFFIXES = (".csv", ".tsv")


def known_suffixes() -> set[str]:
    return {*_DELIMITED_SUFFIXES, *(suffix for one in FORMATS.values() for suffix in one.suffixes)}


def _format_of(head: bytes) -> FileFormat | LogFormat | None:
    return next((one for one in FORMATS.values() if one.recognises(head)), None)


def is_read_whole(head: bytes) -> bool:
    """Whether a file that begins so is anything but one record to a line."""
    return isinstance(_format_of(head), FileFormat)


def log_parser(head: bytes, name: str) -> LineParser | None:
    """The parser for a log that begins with `head`, unless it is delimited text."""
    found = _format_of(head)
    return found.parser(Origin(name)) if isinstance(found, LogFormat) else None


def read_file(path: Path) -> Iterator[Batch]:
    """At least one batch."""
    name, rest = display_name(path), chunks(path)
    head = next(rest, b"")
    content, found = chain([head], rest), _format_of(head)
    return found.read(path, content) if found else read_delimited(line_blocks(content, name), name)
