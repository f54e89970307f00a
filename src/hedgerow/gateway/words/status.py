"""Whether all is well. The page, the digest and Home Assistant all ask here."""

import time
from dataclasses import dataclass
from typing import Self

from hedgerow.core.quantities import MINUTE
from hedgerow.gateway.state import StateFile
from hedgerow.gateway.store.history import WAITING
from hedgerow.gateway.words import terms
from hedgerow.incidents.alerts import SEVERITIES

SENSOR_SILENT_SECONDS = 30 * MINUTE


@dataclass(frozen=True)
class Status:
    is_watched: bool
    last_flow: float | None
    waiting: dict[str, int]  # by severity, the worst first

    @classmethod
    def of(cls, state: StateFile) -> Self:
        tally = sorted(state.history.tally(WAITING, "severity").items(), reverse=True)
        waiting = {SEVERITIES[rank]: count for rank, (count, _) in tally}
        return cls(state.is_watched(), state.db.fact("last_flow"), waiting)

    @property
    def blindness(self) -> tuple[str, str] | None:
        """Why nothing would be noticed now, and what to do."""
        if not self.is_watched:
            return "Hedgerow is not watching", "Its watch service has stopped. Restart the gateway."
        check = "Check that the sensor is running, and that its network cable is plugged in."
        if self.last_flow is None:
            return "No traffic has been seen yet", check
        if time.time() - self.last_flow > SENSOR_SILENT_SECONDS:
            return (
                "The sensor has gone quiet",
                f"It was last heard {terms.ago(self.last_flow)}. {check}",
            )
        return None

    @property
    def headline(self) -> str:
        if count := sum(self.waiting.values()):
            return f"{terms.counted(count, 'thing')} need{'s' * (count == 1)} a look"
        return self.blindness[0] if self.blindness else "All is well"
