"""An incident as the history holds it: its record read back, and what the operator decided."""

import hashlib
import json
import math
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, Self

from hedgerow.detectors.novelty.kinds import SILENCE
from hedgerow.incidents.alerts import MANY, NOBODY, SEVERITIES

Verdict = Literal["harmless", "real"]
Side = Literal["inside", "outside"]
HEADROOM = 2  # "harmless" covers up to this many times the peak, as no two runs are alike
UNKNOWN_DETECTOR = ""  # state formats 1 and 2 do not name it
NO_DEVICE = (MANY, NOBODY)


@dataclass(frozen=True)
class Raised:
    """A check that the incident's flows failed, and the most that it measured."""

    kind: str
    measure: str | None = None
    window: int | None = None
    peak: float | None = None


@dataclass(frozen=True)
class Evidence:
    measure: str
    window: int
    peak: float
    usual: float
    series: list[tuple[float, float]]


@dataclass(frozen=True)
class Entry:
    id: str
    kind: str
    is_novelty: bool  # or else its kind is a supervised model's class, which may have any name
    severity: str
    is_open: bool
    start: float
    end: float
    device_id: str
    address: str
    host_name: str | None
    inbound: bool
    flows: int
    bytes: int
    largest_flow: int  # in bytes, among the alerts that measure nothing; or 0
    peers: list[str]  # domains, device ids or addresses, the commonest first
    peer_count: int  # or the number of devices, where many share the incident
    sides: list[Side]
    services: list[str]
    details: list[str]
    reasons: list[str]
    raised: list[Raised]
    is_measured: bool  # so `raised` has every amount that was checked
    evidence: Evidence | None
    verdict: Verdict | None = None
    decided: float | None = None
    quiet_for: float = 0  # seconds of traffic that `watch` has seen since its end

    @classmethod
    def of(cls, text: str) -> Self:
        """The defaults are for records that an earlier release left in a queue."""
        record = json.loads(text)
        event: dict[str, Any] = record["event"]
        ours: dict[str, Any] = record["hedgerow"]
        address = ours.get("device", MANY)
        is_novelty = record["rule"]["ruleset"] in ("novelty", UNKNOWN_DETECTOR)
        return cls(
            id=event["id"],
            kind=ours["kind"],
            is_novelty=is_novelty,
            severity=ours.get("severity", "medium"),
            is_open=event["action"] != "incident-closed",
            start=datetime.fromisoformat(event["start"]).timestamp(),
            end=datetime.fromisoformat(event["end"]).timestamp(),
            device_id=ours.get("device_id", address),
            address=address,
            host_name=ours.get("host_name"),
            inbound=ours.get("inbound", record.get("destination", {}).get("address") == address),
            flows=ours["flows"],
            bytes=record["network"]["bytes"],
            largest_flow=ours.get("largest_flow", 0),
            peers=ours.get("peer_ids", ours.get("peers", [])),
            peer_count=ours.get("peer_count", ours.get("device_count", 0)),
            sides=ours.get("sides", []),
            services=ours["services"],
            details=ours.get("details", []),
            reasons=ours["reasons"],
            raised=[Raised(**one) for one in ours.get("raised", [])] or [Raised(ours["kind"])],
            is_measured=is_novelty and bool(ours.get("raised")),
            evidence=Evidence(**ours["evidence"]) if ours.get("evidence") else None,
        )

    @property
    def rank(self) -> int:
        return SEVERITIES.index(self.severity)

    @property
    def is_silent(self) -> bool:
        return self.is_novelty and self.kind == SILENCE and self.is_open

    def outline(self) -> str:
        """A digest of what the incident is about, which changes when that does, or it doubles."""
        kinds = {f"{one.kind} {math.frexp(one.peak or 0)[1]}" for one in self.raised}
        parts = [sorted(part) for part in (kinds, self.peers, self.services, self.details)]
        return hashlib.sha256(json.dumps([self.severity, parts]).encode()).hexdigest()[:16]

    def adds_to(self, earlier: "Entry") -> bool:
        """Whether someone who judged `earlier` has not seen all of this."""
        peaks = {(one.kind, one.measure, one.window): one.peak or 0 for one in earlier.raised}
        return (
            self.rank > earlier.rank
            or not set(self.peers) <= set(earlier.peers)
            or not set(self.services) <= set(earlier.services)
            or not set(self.details) <= set(earlier.details)
            or any(
                (one.peak or 0) > HEADROOM * peaks.get((one.kind, one.measure, one.window), -1)
                for one in self.raised
            )
        )
