"""Choosing the kind of source for what `watch` was given."""

import socket
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from hedgerow.core.errors import InputError
from hedgerow.core.progress import log
from hedgerow.gateway.sources.feed import Feed, Source
from hedgerow.gateway.sources.finished import FinishedFiles
from hedgerow.gateway.sources.follow import FollowedLog
from hedgerow.gateway.sources.pipe import Pipe
from hedgerow.gateway.sources.rotation import codec_at, head_of
from hedgerow.readers.archives import is_archive
from hedgerow.readers.finding import Found, find_files
from hedgerow.readers.formats import is_read_whole
from hedgerow.readers.packets import meter_parser, metering


def _can_grow(path: Path) -> bool:
    head = head_of(path)
    return not (codec_at(path) or is_archive(head) or is_read_whole(head))


def _found(given: str, header: Sequence[str]) -> Found:
    found = find_files([given], header)
    for note in found.notes():
        log.warning(note)
    return found


def open_source(
    given: str,
    saved: dict[str, Any],
    stack: ExitStack,
    *,
    once: bool,
    waits: bool,
    interim: int,
    header: Sequence[str] = (),
) -> Source:
    """`saved` is an earlier `position`. With `waits`, a later run may see a last line finished."""
    path = Path(given).expanduser()
    if given == "-":
        return Pipe(sys.stdin.fileno(), Feed("standard input", header=header))
    if path.is_fifo() or path.is_char_device():
        pipe = stack.enter_context(path.open("rb", buffering=0))
        return Pipe(pipe.fileno(), Feed(path.name, header=header))
    if not path.exists() and given in [name for _, name in socket.if_nameindex()]:
        if once:
            raise InputError(f"The interface {given} has no end for --once to stop at.")
        records = stack.enter_context(metering(given, given, interim))
        return Pipe(records.fileno(), Feed(given, meter_parser(given)))
    found = _found(given, header) if path.is_dir() else None
    if found and not once and len(found.files) == 1:
        path = found.files[0].path  # such as Zeek's logs/current
    resumes = saved.get("log", {}).get("path") == str(path.absolute())
    if (resumes and not path.exists()) or (path.is_file() and _can_grow(path)):
        place = saved["log"] if resumes else None
        followed = FollowedLog(path, place, once=once, waits=waits, header=header)
        stack.callback(followed.close)
        return followed
    return FinishedFiles(found or _found(given, header), saved.get("files", {}))
