"""Choosing the kind of source for what `watch` was given."""

import socket
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from hedgerow.core.errors import InputError
from hedgerow.gateway.sources.feed import Feed, Source
from hedgerow.gateway.sources.finished import FinishedFiles
from hedgerow.gateway.sources.follow import FollowedLog
from hedgerow.gateway.sources.pipe import Pipe
from hedgerow.gateway.sources.rotation import age_order, head_of
from hedgerow.readers.finding import find_files
from hedgerow.readers.formats import is_read_whole
from hedgerow.readers.packets import meter_parser, metering


def _can_grow(path: Path) -> bool:
    return path.suffix.lower() != ".gz" and not is_read_whole(head_of(path))


def open_source(
    given: str, saved: dict[str, Any], stack: ExitStack, *, once: bool, waits: bool, interim: int
) -> Source:
    """`saved` is an earlier `position`. With `waits`, a later run may see a last line finished."""
    path = Path(given).expanduser()
    if given == "-":
        return Pipe(sys.stdin.fileno(), Feed("standard input"))
    if path.is_fifo() or path.is_char_device():
        return Pipe(stack.enter_context(path.open("rb", buffering=0)).fileno(), Feed(path.name))
    if not path.exists() and given in [name for _, name in socket.if_nameindex()]:
        if once:
            raise InputError(f"The interface {given} has no end for --once to stop at.")
        records = stack.enter_context(metering(given, given, interim))
        return Pipe(records.fileno(), Feed(given, meter_parser(given)))
    if path.is_dir() and not once and len(inside := find_files([path])) == 1:
        path = inside[0]  # such as Zeek's logs/current
    resumes = saved.get("log", {}).get("path") == str(path.absolute())
    if (resumes and not path.exists()) or (path.is_file() and _can_grow(path)):
        log = FollowedLog(path, saved["log"] if resumes else None, once=once, waits=waits)
        stack.callback(log.close)
        return log
    return FinishedFiles(sorted(find_files([given]), key=age_order), saved.get("files", {}))
