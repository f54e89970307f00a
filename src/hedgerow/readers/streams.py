"""Bytes from a file, a gzip file or standard input, in blocks of whole lines."""

import gzip
import select
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path

from hedgerow.core.errors import InputError

STDIN = Path("-")
BLOCK_BYTES = 16 * 2**20
MAX_LINE_BYTES = 2**20
MAX_EXPANSION = 500
_EXPANSION_CHECKED_FROM = 64 * 2**20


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


def chunks(path: Path, size: int = BLOCK_BYTES) -> Iterator[bytes]:
    if path == STDIN:
        yield from _piped_chunks()
        return
    packed = path.suffix.lower() == ".gz"
    try:
        limit = max(_EXPANSION_CHECKED_FROM, MAX_EXPANSION * path.stat().st_size)
        with gzip.open(path) if packed else path.open("rb") as stream:
            while chunk := stream.read(size):
                if packed and stream.tell() > limit:
                    raise InputError(
                        f"{path.name} expands to more than {MAX_EXPANSION} times its size; "
                        "unpack it yourself if that is intended."
                    )
                yield chunk
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path.name} is not a whole gzip file ({error}).") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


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
