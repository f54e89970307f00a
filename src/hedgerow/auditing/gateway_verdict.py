"""The verdict on a detector that raises incidents, which is what its operator would see."""

from collections.abc import Iterator
from typing import NamedTuple, Self

from hedgerow.auditing.detector_results import DetectorResults
from hedgerow.auditing.results import Failure
from hedgerow.auditing.stages.gateway import GatewayDetails
from hedgerow.core.quantities import number, percent, roughly

MOST_FALSE_INCIDENTS = 0.1  # for each device and day
LEAST_FOUND = 0.5
FEWEST_DEVICE_DAYS = 10  # with fewer, a single incident would break the limit


class GatewayResults(NamedTuple):
    false_incidents: int
    device_days: float
    found: float  # the share of planted attacks, at their usual intensity

    @classmethod
    def of(cls, detector: DetectorResults) -> Self | None:
        if not (details := detector.details(GatewayDetails)):
            return None
        found = detector.mean("gateway", "scenes_found") or 0.0
        return cls(sum(details.false_incidents.values()), details.device_days, found)

    def failures(self) -> Iterator[Failure]:
        if self.device_days < FEWEST_DEVICE_DAYS:
            yield Failure(
                check="too little traffic",
                finding=f"was tested on only {roughly(self.device_days)} device-days of traffic, "
                f"where {FEWEST_DEVICE_DAYS} are needed",
            )
        elif (false := self.false_incidents / self.device_days) > MOST_FALSE_INCIDENTS:
            yield Failure(
                check="false incidents",
                finding=f"raises {roughly(false)} false incidents for each device in a day, where "
                f"the limit is {MOST_FALSE_INCIDENTS}",
            )
        if self.found < LEAST_FOUND:
            finding = f"finds only {percent(self.found)} of the attacks that were planted"
            yield Failure(check="planted attacks", finding=finding)

    def reason_to_ship(self) -> str:
        return (
            f"It finds {percent(self.found)} of the attacks that were planted in your traffic at "
            "their usual pace. Slower ones may be missed."
        )

    def daily_cost(self) -> str:
        days = number(self.device_days)
        return f"False incidents: {self.false_incidents:,} in {days} device-days."
