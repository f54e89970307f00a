"""Choosing the kind of source for what `watch` was given."""

import socket
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from hedgerow.core.errors import InputError
from hedgerow.core.progress import log
from hedgerow.gateway.sources.feed import Feed, Source
from hedgerow.gateway.sources.finished import FinishedFiles, was_read
from hedgerow.gateway.sources.follow import FollowedLog
from hedgerow.gateway.sources.pipe import Pipe
from hedgerow.gateway.sources.rotation import codec_at, head_of, is_rotation_of, series_of
from hedgerow.gateway.sources.side_logs import WithSideLogs, saved_side_log
from hedgerow.readers.archives import is_archive
from hedgerow.readers.batch import Origin
from hedgerow.readers.compression import plain_name
from hedgerow.readers.finding import Found, find_files
from hedgerow.readers.formats import is_read_whole
from hedgerow.readers.side_logs import beside, side_log_files
from hedgerow.readers.streams import InputFile
from hedgerow.readers.zeek_events import SIDE_LOGS, SideLog


def _can_grow(path: Path) -> bool:
    head = head_of(path)
    return not (codec_at(path) or is_archive(head) or is_read_whole(head))


def _side_feed(kind: str, file: InputFile | Path) -> Feed:
    return Feed(file.name, SideLog(Origin(file.name), kind))


def _is_same_log(followed: Path, other: Path) -> bool:
    series = series_of(followed)
    return followed == other.absolute() or (series is not None and series == series_of(other))


def _belongs_to(followed: Path, other: Path) -> bool:
    is_near = followed.parent.parent in other.absolute().parents
    return _is_same_log(followed, other) or (is_near and is_rotation_of(followed, other))


def _first_to_follow(found: Found, saved: dict[str, Any], *, is_folder: bool) -> Path | None:
    """Of one log, as in Zeek's logs/current, or of logs whose names differ only in their dates."""
    files = sorted(found.files, key=lambda file: plain_name(str(file.path)))
    series = {series_of(file.path) for file in files}
    is_one_log = len(series) == 1 and (None not in series or (is_folder and len(files) == 1))
    if not is_one_log or not _can_grow(files[-1].path):
        return None
    return next((f for f in files if not was_read(f, saved.get("files", {}))), files[-1]).path


@dataclass(frozen=True)
class _Opener:
    saved: dict[str, Any]
    stack: ExitStack
    once: bool
    waits: bool
    header: Sequence[str]
    with_context: bool

    def feed(self, name: str) -> Feed:
        return Feed(name, header=self.header, with_context=self.with_context)

    def find(self, given: str) -> Found:
        found = find_files([given], self.header)
        for note in found.notes():
            log.warning(note)
        return found

    def _follow(self, path: Path, saved: dict[str, Any], feed: Feed, last: Path | None) -> Source:
        path = Path(saved["log"]["path"]) if "log" in saved else path
        followed = FollowedLog(
            path, saved.get("log"), once=self.once, waits=self.waits, feed=feed, last=last
        )
        return self.stack.enter_context(closing(followed))

    def follow(self, path: Path, saved: dict[str, Any], last: Path | None = None) -> Source:
        """`last` is the latest of dated logs to read."""
        conn, logs = self._follow(path, saved, self.feed(path.name), last), {}
        for kind in SIDE_LOGS if self.with_context else ():
            if other := beside(path, kind):
                own, feed = saved_side_log(saved, kind), _side_feed(kind, other)
                logs[kind] = self._follow(other, own, feed, last and beside(last, kind))
        return WithSideLogs(conn, logs, saved) if logs else conn

    def finished(self, found: Found) -> Source:
        files = [replace(file, with_context=self.with_context) for file in found.files]
        flows = FinishedFiles(files, found.logs, self.saved.get("files", {}))
        logs = {
            kind: FinishedFiles(
                own,
                (),
                saved_side_log(self.saved, kind).get("files", {}),
                partial(_side_feed, kind),
            )
            for kind, own in (side_log_files(found) if self.with_context else {}).items()
        }
        return WithSideLogs(flows, logs, self.saved) if logs else flows


def open_source(
    given: str,
    saved: dict[str, Any],
    stack: ExitStack,
    *,
    once: bool,
    waits: bool,
    interim: int,
    header: Sequence[str] = (),
    context: bool = False,
) -> Source:
    """`saved` is an earlier `position`. With `waits`, a later run may see a last line finished."""
    path, opener = Path(given).expanduser(), _Opener(saved, stack, once, waits, header, context)
    if given == "-":
        return Pipe(sys.stdin.fileno(), opener.feed("standard input"))
    if path.is_fifo() or path.is_char_device():
        pipe = stack.enter_context(path.open("rb", buffering=0))
        return Pipe(pipe.fileno(), opener.feed(path.name))
    if not path.exists() and given in [name for _, name in socket.if_nameindex()]:
        if once:
            raise InputError(f"The interface {given} has no end for --once to stop at.")
        from hedgerow.gateway.sources.live import LiveCapture

        return stack.enter_context(closing(LiveCapture(given, interim, with_context=context)))
    followed = Path(saved["log"]["path"]) if "log" in saved else None
    last = path if once else None
    if followed and _is_same_log(followed, path) and not (once and path.name < followed.name):
        return opener.follow(followed, saved, last)
    if path.is_file() and _can_grow(path):
        return opener.follow(path, {}, last)
    found = opener.find(given)
    if (
        followed
        and not path.is_file()
        and all(_belongs_to(followed, file.path) for file in found.files)
    ):
        return opener.follow(followed, saved)
    if not once and (first := _first_to_follow(found, saved, is_folder=path.is_dir())):
        return opener.follow(first, {})
    return opener.finished(found)
