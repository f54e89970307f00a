"""The registry of file formats. A format is told from a file's first bytes, not from its name."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain

from hedgerow.core.errors import InputError
from hedgerow.readers.archives import is_archive
from hedgerow.readers.arff import is_arff, read_arff
from hedgerow.readers.batch import Batch, Origin
from hedgerow.readers.captures.frames import is_capture
from hedgerow.readers.captures.reading import read_capture
from hedgerow.readers.delimited import read_delimited
from hedgerow.readers.jsonarray import is_json_array, read_json_array
from hedgerow.readers.jsonlines import JsonLines, is_json_lines
from hedgerow.readers.lines import LineParser, read_log
from hedgerow.readers.streams import InputFile, line_blocks
from hedgerow.readers.typed import is_parquet, read_parquet
from hedgerow.readers.unreadable import refuse_unreadable
from hedgerow.readers.workbooks import is_workbook, read_workbook
from hedgerow.readers.zeek import ZeekText, is_zeek_text


@dataclass(frozen=True)
class FileFormat:
    """Read from start to end. `read` gets the file, and its bytes in chunks."""

    recognises: Callable[[bytes], bool]
    read: Callable[[InputFile, Iterator[bytes]], Iterator[Batch]]
    suffixes: tuple[str, ...] = ()  # of the files to take from a folder


@dataclass(frozen=True)
class LogFormat:
    """One record to a line, so that `watch` can follow it as it grows."""

    recognises: Callable[[bytes], bool]
    parser: Callable[[Origin], LineParser]
    suffixes: tuple[str, ...] = ()

    def read(self, file: InputFile, content: Iterator[bytes]) -> Iterator[Batch]:
        return read_log(self.parser(file.origin()), line_blocks(content, file.name))


# The first that recognises a file reads it. What none recognises is delimited text.
FORMATS: dict[str, FileFormat | LogFormat] = {
    "parquet": FileFormat(is_parquet, read_parquet, (".parquet", ".pq")),
    "workbook": FileFormat(is_workbook, read_workbook, (".xlsx",)),
    "capture": FileFormat(is_capture, read_capture, (".pcap", ".pcapng", ".cap")),
    "arff": FileFormat(is_arff, read_arff, (".arff",)),
    "json-array": FileFormat(is_json_array, read_json_array),
    "zeek": LogFormat(is_zeek_text, ZeekText),
    "json-lines": LogFormat(is_json_lines, JsonLines),
}
_DELIMITED_SUFFIXES = (".csv", ".tsv", ".binetflow")


def known_suffixes() -> set[str]:
    return {*_DELIMITED_SUFFIXES, *(suffix for one in FORMATS.values() for suffix in one.suffixes)}


def format_of(head: bytes) -> FileFormat | LogFormat | None:
    return next((one for one in FORMATS.values() if one.recognises(head)), None)


def is_read_whole(head: bytes) -> bool:
    """Whether a file that begins so is anything but one record to a line."""
    return isinstance(format_of(head), FileFormat)


def log_parser(head: bytes, origin: Origin) -> LineParser | None:
    """The parser for a log that begins with `head`, unless it is delimited text."""
    found = format_of(head)
    return found.parser(origin) if isinstance(found, LogFormat) else None


def read_file(file: InputFile, content: Iterator[bytes]) -> Iterator[Batch]:
    """At least one batch."""
    head = next(content, b"")
    refuse_unreadable(head, file.name)
    if is_archive(head):
        raise InputError(f"{file.name} is an archive; save it, and give the file's name.")
    content = chain([head], content)
    if found := format_of(head):
        batches = found.read(file, content)
    else:
        batches = read_delimited(line_blocks(content, file.name), file.name, file.header)
    del head
    for batch in batches:
        batch.origin.location = file.location
        yield batch
