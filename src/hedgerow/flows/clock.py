"""The time that the flows show. A gateway may boot with no clock, so no one flow is believed."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from hedgerow.core.arrays import Floats

LATEST_TIME = 253_402_300_799  # the end of the year 9999
_WITNESSES = 5


class Clock:
    """The median of the latest five times. It follows a clock that is reset either way."""

    def __init__(self, recent: Sequence[float] = ()) -> None:
        self.recent = [*[0.0] * _WITNESSES, *recent][-_WITNESSES:]

    @property
    def now(self) -> float:
        return sorted(self.recent)[_WITNESSES // 2]

    def advance(self, times: pl.Series) -> Floats:
        """Its reading after each of these times, none of which is null."""
        known = np.concatenate([self.recent, times.to_numpy()])
        self.recent = known[-_WITNESSES:].tolist()
        return pl.Series(known).rolling_median(_WITNESSES).to_numpy()[_WITNESSES:]
