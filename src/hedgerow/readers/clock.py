"""How far a stream of records has come, in a way that no single wrong time can move."""

import numpy as np

from hedgerow.core.arrays import Floats

WITNESSES = 5  # a capture may hold each packet twice, so two times in a row may be wrong


def steady_times(times: Floats) -> Floats:
    """For each record, the median of the times around it. There must be at least one."""
    around = np.pad(times, WITNESSES // 2, "reflect")
    windows = np.lib.stride_tricks.sliding_window_view(around, WITNESSES)
    return np.sort(windows, axis=1)[:, WITNESSES // 2]


def latest_time(times: Floats) -> float:
    """The time at the end of these records."""
    return float(steady_times(times[-WITNESSES:])[-min(len(times), WITNESSES // 2 + 1)])
