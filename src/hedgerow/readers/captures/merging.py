"""Several captures as one, in order of time. A capture is opened only when its time has come."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hedgerow.core.arrays import Floats
from hedgerow.readers.captures.frames import Frames, joined_frames
from hedgerow.readers.clock import steady_times


@dataclass
class _Capture:
    rest: Iterator[Frames]
    held: Frames
    times: Floats  # of the held frames. They never fall, so that a file keeps its own order

    @classmethod
    def continuing(cls, frames: Iterator[Frames]) -> "_Capture | None":
        if (held := next(frames, None)) is None:
            return None
        return cls(frames, held, np.maximum.accumulate(steady_times(held.places["time"])))

    def take_until(self, time: float) -> tuple[Frames, Floats]:
        count, (data, places) = np.searchsorted(self.times, time, "right"), self.held
        taken = Frames(data, places[:count]), self.times[:count]
        self.held, self.times = Frames(data, places[count:]), self.times[count:]
        return taken


def merged(captures: Sequence[tuple[float, Iterator[Frames]]]) -> Iterator[Frames]:
    """Each capture comes with the time of its first packet."""
    waiting = sorted(captures, key=lambda capture: capture[0])[::-1]
    opened: list[_Capture] = []
    while waiting or opened:
        until = min((capture.times[-1] for capture in opened), default=np.inf)
        if waiting and waiting[-1][0] <= until:
            opened += filter(None, [_Capture.continuing(waiting.pop()[1])])
            continue
        parts = [capture.take_until(until) for capture in opened if capture.times[0] <= until]
        data, places = joined_frames([frames for frames, _ in parts])
        order = np.argsort(np.concatenate([times for _, times in parts]), kind="stable")
        yield Frames(data, places[order])
        later = (one if len(one.times) else _Capture.continuing(one.rest) for one in opened)
        opened = list(filter(None, later))
