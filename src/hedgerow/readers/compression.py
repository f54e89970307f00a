"""gzip, bzip2, xz and zstd, told from their first bytes, and the limit on what they expand to."""

import bz2
import gzip
import io
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import IO, Any, NamedTuple

from hedgerow.core.errors import InputError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_EXPANSION = 500
DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError)
_EXPANSION_CHECKED_FROM = 64 * 2**20


class Codec(NamedTuple):
    name: str
    suffixes: tuple[str, ...]
    magic: bytes  # a pattern
    open: Callable[[Any], Any]  # takes a path or a stream


CODECS = (
    Codec("gzip", (".gz",), rb"\x1f\x8b", gzip.open),
    Codec("bzip2", (".bz2",), rb"BZh[1-9](1AY&SY|\x17rE8P\x90)", bz2.open),
    Codec("xz", (".xz",), rb"\xfd7zXZ\0", lzma.open),
    # pzstd begins with a skippable frame.
    Codec("zstd", (".zst", ".zstd"), rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", zstd.open),
)
_SUFFIX = re.compile("|".join(rf"\{end}$" for one in CODECS for end in one.suffixes), re.I)


def codec_of(head: bytes) -> Codec | None:
    return next((one for one in CODECS if re.match(one.magic, head)), None)


def plain_name(name: str) -> str:
    """Without the suffix that compressing it added."""
    return _SUFFIX.sub("", name)


def spellings(path: Path) -> list[Path]:
    """The path, and what compressing the file might have made of it."""
    return [path, *(Path(f"{path}{suffix}") for codec in CODECS for suffix in codec.suffixes)]


@dataclass
class ExpansionLimit:
    """What one file may expand to, all the files inside it together."""

    name: str
    packed_bytes: int
    unpacked_bytes: int = 0

    def require_room(self, more: int = 0) -> None:
        most = max(_EXPANSION_CHECKED_FROM, MAX_EXPANSION * self.packed_bytes)
        if self.unpacked_bytes + more > most:
            raise InputError(
                f"{self.name} expands to more than {MAX_EXPANSION} times its size; "
                "unpack it yourself if that is intended."
            )

    def read(self, stream: IO[bytes], size: int) -> Iterator[bytes]:
        while chunk := stream.read(size):
            self.unpacked_bytes += len(chunk)
            self.require_room()
            yield chunk


class _ChunkStream(io.RawIOBase):
    def __init__(self, content: Iterator[bytes]) -> None:
        self._content, self._rest = content, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._content, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count


def as_stream(content: Iterator[bytes]) -> IO[bytes]:
    return io.BufferedReader(_ChunkStream(content), 2**18)


def decompressed(
    content: Iterator[bytes], name: str, limit: ExpansionLimit, size: int
) -> Iterator[bytes]:
    """The same bytes if they are not compressed."""
    head = next(content, b"")
    content = chain([head] if head else [], content)
    if not (codec := codec_of(head)):
        yield from content
        return
    try:
        with codec.open(as_stream(content)) as stream:
            yield from limit.read(stream, size)
    except DAMAGE as error:
        raise InputError(f"{name} is not a whole {codec.name} file ({error}).") from None
