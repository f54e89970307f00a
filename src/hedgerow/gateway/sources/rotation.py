"""Finding where a log went when it was rotated: renamed, copied, compressed or archived."""

import hashlib
import io
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hedgerow.readers.compression import DAMAGE, Codec, codec_of, plain_name

HEAD_BYTES = 4_096
UNREADABLE = DAMAGE

Stream = io.BufferedIOBase | io.FileIO


def codec_at(path: Path) -> Codec | None:
    with path.open("rb") as stream:
        return codec_of(stream.read(16))


def open_log(path: Path) -> Stream:
    return codec.open(path) if (codec := codec_at(path)) else io.FileIO(path)


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def head_of(path: Path) -> bytes:
    """Empty if it cannot be read, as happens in the middle of a rotation."""
    with suppress(*UNREADABLE), open_log(path) as stream:
        return stream.read(HEAD_BYTES)
    return b""


def neighbours(log: Path, since: float) -> Iterator[tuple[Path, os.stat_result]]:
    """The files beside the log, and in the dated folders where ZeekControl archives it."""
    folders = [log.parent]
    with suppress(OSError):
        folders += [
            folder
            for folder in log.absolute().parent.parent.glob("[12]???-??-??")
            if folder.stat().st_mtime >= since and not folder.samefile(log.parent)
        ]
    for folder in folders:
        for path in folder.glob("*"):
            with suppress(OSError):
                if path.is_file():
                    yield path, path.stat()


def is_rotation_of(log: Path, other: Path) -> bool:
    """For conn.log: conn.log.1, conn.log-20240131.gz, conn.10:00:00-11:00:00.log.gz and so on."""
    stem, suffix, stamp = re.escape(log.stem), re.escape(log.suffix), r"[._-]\d[\d._:T+-]*"
    return bool(re.fullmatch(rf"{stem}({suffix}{stamp}|{stamp}{suffix})", plain_name(other.name)))


def age_order(path: Path) -> tuple[str, int]:
    """By name, except that conn.log.2 comes before conn.log.1, and that before conn.log."""
    name = plain_name(str(path))
    numbered = re.fullmatch(r"(.*)\.(\d{1,3})", name)
    return (numbered[1], -int(numbered[2])) if numbered else (name, 0)


def rotations(log: Path, since: float) -> list[Path]:
    """Rotated copies that were written to at or after `since`, oldest first."""
    found = [
        (status.st_mtime, age_order(path), path)
        for path, status in neighbours(log, since)
        if status.st_mtime >= since and is_rotation_of(log, path)
    ]
    return [path for *_, path in sorted(found)]
