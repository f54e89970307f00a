"""An object in a process of its own, whose work then runs beside ours, clear of the GIL.

`multiprocessing` would import the user's script again, and run its audit again unless that is
guarded. Pools of workers cannot send a call to the worker that holds the state for it.
"""

import logging
import logging.handlers
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

from hedgerow.core.options import are_flags_named, naming_flags
from hedgerow.core.progress import log

_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS")


def machine_memory() -> int:
    """In bytes. In a container, it is the container's limit."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limits)


class Remote:
    """Each `call` is answered once. `multiprocessing.connection.wait` takes a list of these."""

    def __init__(self, connection: Connection, process: subprocess.Popen[bytes]) -> None:
        self._connection, self._process = connection, process

    def fileno(self) -> int:
        return self._connection.fileno()

    def call(self, *arguments: object) -> None:
        with suppress(ConnectionError):  # `answer` says why
            self._connection.send(arguments)

    def answer(self) -> Any:
        """The last call's result. Its errors are raised here, and its messages logged here."""
        try:
            result, error, records = self._connection.recv()
        except (EOFError, ConnectionError):
            raise ChildProcessError(
                f"A worker process ended with status {self._process.wait()}. If memory ran out, "
                "set OMP_NUM_THREADS=1 to work in one process"
            ) from None
        for record in records:
            if log.isEnabledFor(record.levelno):
                log.handle(record)
        if error:
            raise error
        return result


@contextmanager
def remote(threads: int) -> Iterator[Remote]:
    """Its first call gives a class and its arguments. Each later one goes to that instance."""
    ours, theirs = Pipe()
    environment = dict.fromkeys(_THREAD_LIMITS, str(threads))
    environment["PYTHONPATH"] = os.pathsep.join(map(str, sys.path))
    command = [sys.executable, "-P", "-m", __name__, *["--flags"] * are_flags_named()]
    with theirs:
        process = subprocess.Popen(command, stdin=theirs.fileno(), env=os.environ | environment)
    with ours, process:
        try:
            yield Remote(ours, process)
        finally:
            process.kill()


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def _serve(connection: Connection) -> None:
    kept = logging.handlers.BufferingHandler(sys.maxsize)
    log.addHandler(kept)
    log.setLevel(logging.INFO)
    make, *arguments = connection.recv()
    target: Callable[..., object] = make(*arguments)
    while True:
        result, error, arguments = None, None, connection.recv()
        try:
            result = target(*arguments)
        except Exception as raised:
            (error := raised).add_note(traceback.format_exc())
        connection.send((result, error, kept.buffer))
        kept.flush()


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C, and ends us
    threading.Thread(target=_end_with, args=[os.getppid()], daemon=True).start()
    with suppress(EOFError, ConnectionError), naming_flags("--flags" in sys.argv):
        _serve(Connection(sys.stdin.fileno()))
