"""Finding where a log went when it was rotated: renamed, copied, compressed or archived."""

import glob
import hashlib
import io
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hedgerow.readers.compression import DAMAGE, Codec, codec_of, plain_name, spellings

HEAD_BYTES = 4_096
UNREADABLE = DAMAGE
# A date, and perhaps a time of day, or else seconds since 1970.
_DATED = re.compile(r"(.*?)(?:(?:19|20)\d\d[._-]?\d\d[._-]?\d\d(?:[._:T-]?\d\d)*|\d{10})(?!\d)(.*)")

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


def neighbours(log: Path, since: float, prefix: str = "") -> Iterator[tuple[Path, os.stat_result]]:
    """The files beside the log, and in the dated folders where ZeekControl archives it."""
    folders = [log.parent]
    with suppress(OSError):
        folders += [
            folder
            for folder in log.absolute().parent.parent.glob("[12]???-??-??")
            if folder.stat().st_mtime >= since and not folder.samefile(log.parent)
        ]
    for folder in folders:
        for path in folder.glob(f"{glob.escape(prefix)}*"):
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


def rotations(log: Path, since: float) -> list[tuple[Path, float]]:
    """Rotated copies with their times, oldest first. `since` limits ZeekControl's folders."""
    found = [
        (status.st_mtime, age_order(path), path)
        for path, status in neighbours(log, since, log.stem)
        if is_rotation_of(log, path)
    ]
    return [(path, modified) for modified, _, path in sorted(found)]


def stored_as(log: Path) -> Path:
    """The log, or the compressed file that has taken its place."""
    return next(filter(Path.exists, spellings(log)), log)


def series_of(log: Path) -> tuple[Path, str, str] | None:
    """What the logs that differ only in their dates share: eve-2024-03-01.json and the next."""
    found = _DATED.fullmatch(plain_name(log.name))
    return (log.absolute().parent, found[1], found[2]) if found else None


def next_in_series(log: Path, last: Path | None) -> Path | None:
    """The first log of a later date that has been written to, unless `log` is the last to read."""
    if not (series := series_of(log)) or (last and log.name >= plain_name(last.name)):
        return None
    later = (
        path
        for path in log.parent.glob(f"{glob.escape(series[1])}*")
        if plain_name(path.name) > log.name and series_of(path) == series and head_of(path)
    )
    return min(later, key=lambda path: (plain_name(path.name), path.name), default=None)
