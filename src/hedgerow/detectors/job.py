"""What a detector is given to fit on."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from hedgerow.detectors.settings import Settings
from hedgerow.flows.roles import TrainingRoles
from hedgerow.flows.values import Kind
from hedgerow.model.schema import InputSchema
from hedgerow.threat.policy import Policy

Made = TypeVar("Made")


class _SharedParts:
    """Fitted parts by key. A worker's threads share them, so each key has a lock."""

    def __init__(self) -> None:
        self._made: dict[Hashable, tuple[Any, float]] = {}
        self._locks: defaultdict[Hashable, threading.Lock] = defaultdict(threading.Lock)
        self._lock, self._thread = threading.Lock(), threading.local()

    def clock(self) -> float:
        return time.perf_counter() + getattr(self._thread, "saved_seconds", 0.0)

    def get(self, key: Hashable, make: Callable[[], Made]) -> Made:
        start = self.clock()
        with self._lock:
            lock = self._locks[key]
        with lock:
            if key not in self._made:
                made = make()
                self._made[key] = made, self.clock() - start
        made, seconds = self._made[key]
        self._thread.saved_seconds = start + seconds - time.perf_counter()
        return made


@dataclass
class Job:
    """One seed's training rows and settings. Detectors that share a part fit it once."""

    roles: TrainingRoles
    schema: InputSchema
    policies: list[Policy]
    settings: Settings
    local_net: Sequence[str] = ()
    # A job whose training rows are all training rows here too, for `costly` parts.
    earlier: "Job | None" = None
    predicts_classes: bool = True  # off for refits that are only asked for their alerts
    # With tuning, the job that this one was copied from by `replace`, or else itself.
    origin: "Job | None" = field(default=None, repr=False, compare=False)
    _parts: _SharedParts = field(default_factory=_SharedParts, init=False, repr=False)

    def __post_init__(self) -> None:
        if self.settings.tune:
            self.origin = self.origin or self

    @property
    def columns(self) -> dict[str, Kind]:
        return self.schema.columns

    @property
    def seed(self) -> int:
        return self.schema.seed

    def clock(self) -> float:
        """Seconds, counting each reused part as if this thread had fitted it again."""
        return self._parts.clock()

    def once(self, key: Hashable, make: Callable[["Job"], Made], *, costly: bool = False) -> Made:
        """`make(job)`, remembered under `key`. A `costly` part comes from the earlier job."""
        if costly and self.earlier:
            return self.earlier.once(key, make)
        return self._parts.get(key, lambda: make(self))
