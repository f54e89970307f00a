"""Naming a file, and writing it so that a full disk or Ctrl-C leaves the earlier one whole."""

import os
import re
import secrets
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, count
from pathlib import Path
from typing import BinaryIO

OWNER_ONLY = 0o600


def free_file_name(text: str, is_taken: Callable[[str], bool], longest: int | None = None) -> str:
    """The text with what a file name cannot hold replaced, and numbered if it is taken.

    >>> free_file_name("my model", {"my-model"}.__contains__)
    'my-model-2'
    """
    stem = re.sub(r"[^\w.-]+", "-", text)[:longest]
    numbered = (f"{stem}-{number}" for number in count(2))
    return next(name for name in chain([stem], numbered) if not is_taken(name))


@contextmanager
def naming_failures(target: object, *stand_ins: Path) -> Iterator[None]:
    """The system names no file when a write fails, or names a draft that the user never saw."""
    try:
        yield
    except OSError as error:
        if error.filename is not None and Path(str(error.filename)) not in stand_ins:
            raise
        cause = error.strerror or str(error)
        raise OSError(error.errno, cause, str(target)) from None


def _keep_readers(earlier: Path, draft: Path) -> None:
    """A private file that was opened to one group, as for a service, stays open to it."""
    with suppress(FileNotFoundError, PermissionError):
        status = earlier.stat()
        if stat.S_IMODE(status.st_mode) & 0o047 == stat.S_IRGRP:
            os.chown(draft, -1, status.st_gid)
            draft.chmod(OWNER_ONLY | stat.S_IRGRP)


@contextmanager
def replacing(
    path: Path, *, before_swap: Callable[[Path], None] | None = None, private: bool = False
) -> Iterator[BinaryIO]:
    """A stream whose bytes replace `path` only if the block ends without an error."""
    if path.exists() and not path.is_file():  # a pipe or a device cannot be swapped
        with naming_failures(path), path.open("wb") as stream:
            yield stream
        return
    real, mode = path.resolve(), OWNER_ONLY if private else 0o666
    draft = real.with_name(f".{real.name[:60]}.{secrets.token_hex(4)}.partial")
    with naming_failures(path, draft, *real.parents):
        real.parent.mkdir(parents=True, exist_ok=True)
        try:
            with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            if private:
                _keep_readers(real, draft)
            if before_swap:
                before_swap(draft)
            draft.replace(real)
        finally:
            draft.unlink(missing_ok=True)


def write_whole(path: Path, content: bytes | str) -> None:
    with replacing(path) as stream:
        stream.write(content.encode() if isinstance(content, str) else content)
