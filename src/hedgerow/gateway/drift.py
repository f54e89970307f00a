"""Noticing when most traffic no longer looks like what the model was trained on."""

from collections.abc import Mapping

from pydantic import ConfigDict, Field

from hedgerow.core.quantities import DAY, HOUR, percent
from hedgerow.core.validation import StrictModel

FEWEST_FLOWS, MOST_FLOWS, WINDOW_SECONDS = 1_000, 100_000, HOUR
# In training, at most a tenth of the flows lie outside each usual range.
DRIFTED, RECOVERED = 0.5, 0.25
_SILENCE_SECONDS = DAY


class Drift(StrictModel):
    """Counts over one window: an hour of flows, or longer until there are enough."""

    model_config = ConfigDict(frozen=False)

    start: float | None = None
    latest: float = 0
    flows: int = 0
    unusual: dict[str, int] = Field(default={})
    share: float = 0  # the highest, in the last full window
    drifting: bool = False
    noticed: float | None = None

    def add(self, flows: int, unusual: Mapping[str, int], first: float, last: float) -> str | None:
        """The notice, if these flows end a window in which drift began."""
        self.start, self.latest = first if self.start is None else self.start, last
        self.flows += flows
        for way, count in unusual.items():
            self.unusual[way] = self.unusual.get(way, 0) + count
        is_full = abs(last - self.start) >= WINDOW_SECONDS or self.flows >= MOST_FLOWS
        return self.end_window() if is_full else None

    def end_window(self) -> str | None:
        if self.flows < FEWEST_FLOWS:
            return None
        flows, shares = self.flows, {way: count / self.flows for way, count in self.unusual.items()}
        self.start, self.flows, self.unusual = None, 0, {}
        self.share = max(shares.values(), default=0)
        self.drifting &= self.share > RECOVERED
        is_too_soon = (
            self.noticed is not None and abs(self.latest - self.noticed) < _SILENCE_SECONDS
        )
        if self.share <= DRIFTED or self.drifting or is_too_soon:
            return None
        self.drifting, self.noticed = True, self.latest
        worst = sorted((way for way in shares if shares[way] > DRIFTED), key=shares.__getitem__)
        found = "; ".join(f"{percent(shares[way])} {way}" for way in worst[::-1][:3])
        return (
            f"Traffic has drifted from what the model was trained on. Of the last {flows:,} flows, "
            f"{found}. If the change is expected, train again."
        )
