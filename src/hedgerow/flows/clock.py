"""The time that the flows show. A gateway may boot with no clock, so no one flow is believed."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from hedgerow.core.arrays import Floats
from hedgerow.readers.clock import MEDIAN_WINDOW

LATEST_TIME = 253_402_300_799  # the end of the year 9999


class Clock:
    """The median of the latest five times. It follows a clock that is reset either way."""

    def __init__(self, recent: Sequence[float] = ()) -> None:
        self.recent = [*[0.0] * MEDIAN_WINDOW, *recent][-MEDIAN_WINDOW:]

    @property
    def now(self) -> float:
        return sorted(self.recent)[MEDIAN_WINDOW // 2]

    def advance(self, times: pl.Series) -> Floats:
        """Its reading after each of these times, none of which is null."""
        known = np.concatenate([self.recent, times.to_numpy()])
        self.recent = known[-MEDIAN_WINDOW:].tolist()
        return pl.Series(known).rolling_median(MEDIAN_WINDOW).to_numpy()[MEDIAN_WINDOW:]
