"""Syslog: RFC 5424 over UDP or TCP, or on a local socket the short form that journald parses."""

import errno
import fcntl
import os
import select
import socket
import sys
import termios
import time
from datetime import UTC, datetime

from hedgerow.core.errors import InputError
from hedgerow.core.progress import log
from hedgerow.gateway.delivery.sinks import Sink
from hedgerow.gateway.endpoints import host_and_port
from hedgerow.gateway.store.queues import Queued

_PRIORITY = "<28>"  # facility daemon, level warning
_TIMEOUT, _RETRY_SECONDS = 1.0, 5.0


def _was_closed(link: socket.socket) -> bool:
    """A syslog server never speaks, so there is something to read only if it has hung up."""
    try:
        return bool(select.select([link], [], [], 0)[0]) and not link.recv(4096)
    except OSError:
        return True


def _await_acknowledgement(link: socket.socket) -> None:
    """A write to a dead connection succeeds. Only the server's ACK shows that it has arrived."""
    deadline = time.monotonic() + _TIMEOUT
    while sys.platform == "linux" and any(fcntl.ioctl(link, termios.TIOCOUTQ, bytes(4))):
        if code := link.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            raise OSError(code, os.strerror(code))
        if time.monotonic() > deadline:
            raise TimeoutError("no acknowledgement")
        time.sleep(0.002)


class SyslogSink(Sink):
    name = "syslog"

    def __init__(self, address: str) -> None:
        self._scheme, _, rest = address.rpartition("://")
        self._address: str | tuple[str, int] = address
        if not address.startswith("/"):
            if self._scheme not in ("", "udp", "tcp"):
                raise InputError(
                    "--syslog takes a socket's path, udp://HOST:PORT or tcp://HOST:PORT."
                )
            self._address = host_and_port(rest, "--syslog", 514)
        self._link: socket.socket | None = None
        self._retry_at = 0.0

    def _message(self, record: str) -> bytes:
        if isinstance(self._address, str):
            return f"{_PRIORITY}hedgerow[{os.getpid()}]: {record}".encode()
        stamp, host = datetime.now(UTC).isoformat(timespec="milliseconds"), socket.gethostname()
        return f"{_PRIORITY}1 {stamp} {host or '-'} hedgerow {os.getpid()} - - {record}".encode()

    def _open(self, family: int, kind: int, address: str | tuple) -> socket.socket:
        self.close()
        self._link = socket.socket(family, kind)
        self._link.settimeout(_TIMEOUT)
        self._link.connect(address)
        return self._link

    def _connect(self) -> socket.socket:
        if isinstance(self._address, str):
            try:
                return self._open(socket.AF_UNIX, socket.SOCK_DGRAM, self._address)
            except OSError as error:
                if error.errno != errno.EPROTOTYPE:
                    raise
                return self._open(socket.AF_UNIX, socket.SOCK_STREAM, self._address)
        if self._scheme == "tcp":
            self.close()
            self._link = socket.create_connection(self._address, _TIMEOUT)
            return self._link
        family, kind, _, _, address = socket.getaddrinfo(*self._address, type=socket.SOCK_DGRAM)[0]
        return self._open(family, kind, address)

    def send(self, oldest: list[Queued]) -> list[int]:
        sent: list[int] = []
        if time.monotonic() < self._retry_at:
            return sent
        try:
            link = self._link if self._link and not _was_closed(self._link) else self._connect()
            if link.type == socket.SOCK_STREAM:
                link.sendall(b"".join(self._message(record) + b"\n" for _, record in oldest))
                if self._scheme == "tcp":
                    _await_acknowledgement(link)
                sent = [number for number, _ in oldest]
            else:
                for number, record in oldest:
                    link.send(self._message(record))
                    sent.append(number)
            self._retry_at = 0.0
        except OSError as error:
            if not self._retry_at:
                log.warning(
                    f"Syslog is away ({error.strerror or error}); records wait in the queue."
                )
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            self.close()
        return sent

    def close(self) -> None:
        if self._link:
            self._link.close()
        self._link = None
