"""What a destination must do, and the local one: JSON lines."""

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from hedgerow.core.files import naming_failures
from hedgerow.core.outputs import Output
from hedgerow.gateway.records import INCIDENT_LOG
from hedgerow.gateway.state import StateFile
from hedgerow.gateway.store.queues import Queued


class Sink(ABC):
    name: str
    can_be_away = True  # so its queue needs a bound
    is_ending = False  # set when `watch` waits only for its queues

    def select(self, records: Sequence[str], state: StateFile) -> Sequence[str]:
        """What to queue for these records, which are not yet in the history."""
        return records

    def scheduled(self, state: StateFile) -> Sequence[str]:
        """What to queue because its time has come."""
        return ()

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
