"""How far a stream of records has come, in a way that no single wrong time can move."""

import numpy as np

from hedgerow.core.arrays import Floats

MEDIAN_WINDOW = 5  # a capture may hold each packet twice, so two wrong times may come together


def steady_times(times: Floats) -> Floats:
    """For each record, the median of the times around it. There must be at least one."""
    around = np.pad(times, MEDIAN_WINDOW // 2, "reflect")
    windows = np.lib.stride_tricks.sliding_window_view(around, MEDIAN_WINDOW)
    return np.sort(windows, axis=1)[:, MEDIAN_WINDOW // 2]


def latest_time(times: Floats) -> float:
    """The time at the end of these records."""
    return float(steady_times(times[-MEDIAN_WINDOW:])[-min(len(times), MEDIAN_WINDOW // 2 + 1)])
