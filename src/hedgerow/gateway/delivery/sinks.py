"""What a destination must do, and the two local ones: JSON lines and syslog."""

import logging
import os
import socket
import sys
import time
from abc import ABC, abstractmethod
from datetime import UTC, datetime
from logging.handlers import SysLogHandler
from pathlib import Path

from hedgerow.core.errors import InputError
from hedgerow.core.files import naming_failures
from hedgerow.core.outputs import Output
from hedgerow.core.progress import log
from hedgerow.gateway.endpoints import host_and_port
from hedgerow.gateway.records import INCIDENT_LOG
from hedgerow.gateway.state import Queued

_SYSLOG_TIMEOUT, _SYSLOG_RETRY_SECONDS = 0.5, 5.0


class Sink(ABC):
    name: str
    can_be_away = True  # so its queue needs a bound

    @abstractmethod
    def send(self, oldest: list[Queued]) -> list[int]:
        """Offered the head of its queue; returns the numbers of records that have arrived."""


class JsonLinesSink(Sink):
    """Standard output, or a file that is reopened for each write so that it can be rotated."""

    name, can_be_away = "json", False

    def __init__(self, path: Path | None) -> None:
        self._path = None if str(path) == "-" else path
        if self._path:
            Output(self._path, INCIDENT_LOG).require_own()
        self.send([])

    def send(self, oldest: list[Queued]) -> list[int]:
        with naming_failures(self._path or "standard output"):
            self._write(oldest)
        return [number for number, _ in oldest]

    def _write(self, oldest: list[Queued]) -> None:
        if self._path is None:
            for _, record in oldest:  # one write each, so that a kill cannot tear a line
                sys.stdout.write(record + "\n")
                sys.stdout.flush()
        else:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with open(
                self._path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o640)
            ) as out:
                is_torn = out.tell() and os.pread(out.fileno(), 1, out.tell() - 1) != b"\n"
                out.write(
                    b"\n" * bool(is_torn) + "".join(f"{text}\n" for _, text in oldest).encode()
                )
                out.flush()
                if self._path.is_file():
                    os.fsync(out.fileno())


class _Handler(SysLogHandler):
    append_nul = False

    def handleError(self, record: logging.LogRecord) -> None:
        raise


class SyslogSink(Sink):
    """RFC 5424 over UDP or TCP. A local socket gets the short form, which journald can parse."""

    name = "syslog"

    def __init__(self, address: str) -> None:
        scheme, _, rest = address.rpartition("://")
        self._address: str | tuple[str, int] = address
        self._type: socket.SocketKind | None = None
        if not address.startswith("/"):
            if scheme not in ("", "udp", "tcp"):
                raise InputError(
                    "--syslog takes a socket's path, udp://HOST:PORT or tcp://HOST:PORT."
                )
            self._address = host_and_port(rest, "--syslog", 514)
            self._type = socket.SOCK_STREAM if scheme == "tcp" else socket.SOCK_DGRAM
        self._handler: _Handler | None = None
        self._retry_at = 0.0

    def _text(self, record: str) -> str:
        if self._type is None:
            return f"hedgerow[{os.getpid()}]: {record}"
        stamp = datetime.now(UTC).isoformat(timespec="milliseconds")
        ending = "\n" if self._type == socket.SOCK_STREAM else ""
        return (
            f"1 {stamp} {socket.gethostname() or '-'} hedgerow {os.getpid()} - - {record}{ending}"
        )

    def _connected(self) -> _Handler:
        if self._handler is None:
            usual = socket.getdefaulttimeout()
            socket.setdefaulttimeout(_SYSLOG_TIMEOUT)  # the handler has no timeout of its own
            try:
                self._handler = _Handler(self._address, SysLogHandler.LOG_DAEMON, self._type)
            finally:
                socket.setdefaulttimeout(usual)
        return self._handler

    def send(self, oldest: list[Queued]) -> list[int]:
        sent: list[int] = []
        if time.monotonic() < self._retry_at:
            return sent
        try:
            for number, record in oldest:
                entry = {"msg": self._text(record), "levelname": "WARNING"}
                self._connected().emit(logging.makeLogRecord(entry))
                sent.append(number)
            self._retry_at = 0.0
        except OSError as error:
            if not self._retry_at:
                log.warning(
                    f"Syslog is away ({error.strerror or error}); records wait in the queue."
                )
            self._retry_at = time.monotonic() + _SYSLOG_RETRY_SECONDS
            self.close()
        return sent

    def close(self) -> None:
        if self._handler:
            self._handler.close()
        self._handler = None
