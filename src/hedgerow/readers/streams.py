"""Bytes from a file or standard input, decompressed, and in blocks of whole lines."""

import select
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from hedgerow.core.errors import InputError, naming_read_errors
from hedgerow.core.files import naming_failures
from hedgerow.readers.batch import Origin
from hedgerow.readers.compression import ExpansionLimit, decompressed

STDIN = Path("-")
BLOCK_BYTES = 16 * 2**20
MAX_LINE_BYTES = 2**20


@dataclass(frozen=True)
class InputFile:
    """A file on disk, standard input, or a member of an archive."""

    path: Path
    name: str  # for messages
    members: tuple[str, ...] = ()  # the way to it through archives, the outermost first
    is_plain: bool = False  # whether `path` holds its very bytes, for a library to open
    header: tuple[str, ...] = ()  # the user's names for the columns of delimited text
    is_capture: bool = False  # where it can be read again, and so merged with others
    with_context: bool = False

    def origin(self) -> Origin:
        return Origin(self.name, location=self.location, with_context=self.with_context)

    @property
    def location(self) -> str:
        if self.path == STDIN:
            return self.name
        return "/".join([str(self.path.absolute()), *self.members])

    @contextmanager
    def on_disk(self, content: Iterator[bytes], suffix: str = "") -> Iterator[Path]:
        """For libraries that seek. If need be, `content` goes to a file only the user can read."""
        if self.is_plain:
            yield self.path
            return
        with tempfile.NamedTemporaryFile(suffix=suffix) as copy:
            with naming_failures(copy.name):
                copy.writelines(content)
                copy.flush()
            yield Path(copy.name)


def display_name(path: Path) -> str:
    return "standard input" if path == STDIN else path.name


def _piped_chunks() -> Iterator[bytes]:
    """Whatever has arrived, so that a slow sender's rows are not held back."""
    pipe = sys.stdin.buffer
    while chunk := bytearray(pipe.read1()):  # type: ignore[union-attr]
        while len(chunk) < BLOCK_BYTES and select.select([pipe], [], [], 0.02)[0]:
            more = pipe.read1(BLOCK_BYTES)  # type: ignore[union-attr]
            if not more:
                break
            chunk += more
        yield bytes(chunk)


def _stored_chunks(path: Path, size: int) -> Iterator[bytes]:
    with naming_read_errors(path), path.open("rb") as stream:
        while chunk := stream.read(size):
            yield chunk


def chunks(path: Path, size: int = BLOCK_BYTES) -> Iterator[bytes]:
    is_file = path != STDIN and path.is_file()
    limit = ExpansionLimit(display_name(path), path.stat().st_size if is_file else 0)

    def packed() -> Iterator[bytes]:
        for chunk in _piped_chunks() if path == STDIN else _stored_chunks(path, size):
            limit.packed_bytes += 0 if is_file else len(chunk)
            yield chunk

    return decompressed(packed(), limit.name, limit, size)


def line_blocks(source: Iterator[bytes], name: str) -> Iterator[bytes]:
    """The same bytes, cut only after a line feed. The last block may lack one."""
    carried = b""
    for chunk in source:
        if b"\n" not in chunk:  # old Mac files end their lines with a carriage return alone
            chunk = chunk.replace(b"\r", b"\n")
        block = carried + chunk
        _refuse_long_lines(block, name)
        end = block.rfind(b"\n") + 1
        carried = block[end:]
        if end:
            yield block[:end]
    if carried:
        yield carried


def _refuse_long_lines(block: bytes, name: str) -> None:
    start = 0
    while len(block) - start > MAX_LINE_BYTES:
        start = block.rfind(b"\n", start, start + MAX_LINE_BYTES + 1) + 1
        if not start:
            raise InputError(f"{name} has a line of over {MAX_LINE_BYTES:,} bytes, the limit.")
