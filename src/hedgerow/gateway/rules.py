"""An allow rule, and the narrowest one that covers an incident."""

import math
import re
import time
from datetime import UTC, date, datetime, timedelta
from typing import Annotated, Any, Self

import tomli_w
from pydantic import AfterValidator, AwareDatetime, BeforeValidator, Field, model_validator

from hedgerow.core.quantities import DAY, HOUR, MINUTE
from hedgerow.core.validation import Positive, StrictModel
from hedgerow.detectors.novelty.kinds import KINDS
from hedgerow.flows.clock import LATEST_TIME
from hedgerow.gateway.entries import HEADROOM, NO_DEVICE, Entry, Side
from hedgerow.incidents.alerts import MAX_LISTED

MAX_NAME = 64
ENDLESS = "meetings"  # an allowed peer may be met any number of times, unless a limit says not
HARDWARE_ADDRESS = re.compile(r"([0-9a-f]{2}[:-]){5}[0-9a-f]{2}", re.IGNORECASE)
_SUSTAINED_SECONDS, _LOGGING_SECONDS = 600, 300
_OCCASIONAL_MEETINGS = 12
_PROBING = {"fan-out", "scan", "failures"}
_PROBE_BYTES = 300  # a handshake and a reset
_ORDINARY_BYTES, _ORDINARY_FLOWS = 10_000, 20  # in one flow, and in a minute
_LONGER_WINDOWS = {("flows", MINUTE): HOUR} | {
    (measure, HOUR): DAY for measure in ("bytes sent", "characters", "targets")
}
_PORTS = re.compile(r"(tcp|udp)/(\d{1,5})(?:-(\d{1,5}))?", re.ASCII)
_PORTLESS = ("icmp", "unknown_transport", "igmp", "gre", "esp", "ah", "sctp", "vrrp", "ospf")


def port_range(service: str) -> tuple[str, int, int] | None:
    """The protocol, and the lowest and highest port."""
    found = _PORTS.fullmatch(service)
    return (found[1], int(found[2]), int(found[3] or found[2])) if found else None


def _services(texts: list[str] | None) -> list[str] | None:
    for text in texts or ():
        ports = port_range(text)
        if not (text in _PORTLESS or (ports and ports[1] <= ports[2] < 2**16)):
            raise ValueError("a service is such as tcp/443, udp/5000-5100 or icmp")
    return texts


def _moment(given: Any) -> Any:
    """A date lasts to its end. Both it and a time with no zone are local."""
    if isinstance(given, str):
        given = (datetime if len(given) > 10 else date).fromisoformat(given)
    if type(given) is date:
        given = datetime(given.year, given.month, given.day, 23, 59, 59)
    return given.astimezone() if isinstance(given, datetime) and not given.tzinfo else given


_ONE_OR_MORE = BeforeValidator(lambda given: [given] if isinstance(given, str) else given)
Text = Annotated[str, Field(min_length=1, max_length=400)]
Texts = Annotated[list[Text], Field(min_length=1, max_length=100), _ONE_OR_MORE]
Moment = Annotated[AwareDatetime | None, BeforeValidator(_moment)]


class Limit(StrictModel):
    measure: str
    window: Annotated[int, Field(ge=0)]  # seconds, or 0 for a single flow
    most: Positive


class AllowRule(StrictModel):
    """Matches an alert that agrees with every field given. Of a list, any one will do."""

    device: Text | None = None
    kind: Texts | None = None
    peer: Texts | None = None
    side: Side | None = None
    inbound: bool | None = None
    service: Texts | None = None
    detail: Texts | None = None
    limits: Annotated[list[Limit], Field(max_length=100)] | None = None
    flow_bytes: Annotated[int, Field(ge=1, lt=2**63)] | None = None
    flows_per_minute: Annotated[int, Field(ge=1, lt=2**63)] | None = None
    began_by: Moment = None
    expires: Moment = None
    note: str = ""

    @model_validator(mode="after")
    def _narrow(self) -> Self:
        if not (self.device or self.peer or self.service or self.kind):
            raise ValueError("a rule with no device, peer, service or kind would allow everything")
        return self

    def has_expired(self) -> bool:
        return self.expires is not None and self.expires.timestamp() < time.time()

    def toml(self) -> str:
        """As it would stand in an allow-list."""
        fields = {
            name: value[0]
            if name != "limits" and isinstance(value, list) and not value[1:]
            else value
            for name, value in self.model_dump(exclude_defaults=True).items()
        }
        return "[[allow]]\n" + tomli_w.dumps(fields).replace("[[limits]]", "[[allow.limits]]")


class WrittenRule(AllowRule):
    """A person may mistype a service, whereas traffic may name any protocol."""

    service: Annotated[Texts | None, AfterValidator(_services)] = None


def _whole(values: list[str]) -> list[str] | None:
    """A record lists only so many. If it may have left some out, a rule cannot name them."""
    return sorted(values) if 0 < len(values) < MAX_LISTED else None


def _lasted(entry: Entry) -> float:
    """Or 0, if it is too brief to show a pace, or has stopped. It may stay open for a day more."""
    lasted = entry.end - entry.start
    goes_on = entry.quiet_for <= HEADROOM * lasted / entry.flows + _LOGGING_SECONDS
    return lasted if entry.is_open and goes_on and lasted >= _SUSTAINED_SECONDS else 0


def _limits(entry: Entry, kinds: list[str]) -> list[Limit]:
    peaks: dict[tuple[str, int], float] = {}
    for one in entry.raised:
        if not (one.measure and one.peak) or one.measure == ENDLESS:
            continue
        window = int(one.window or 0)
        totals = {window: one.peak}
        longer, lasted = _LONGER_WINDOWS.get((one.measure, window)), _lasted(entry)
        if longer and lasted:  # at this pace, it will go on to fill the windows
            pace = one.peak / min(window, lasted)
            totals |= {seconds: pace * seconds for seconds in (window, longer) if seconds > lasted}
        for seconds, total in totals.items():
            peaks[one.measure, seconds] = max(total, peaks.get((one.measure, seconds), 0))
    is_steady = entry.quiet_for < HOUR or any(one.kind == "beacon" for one in entry.raised)
    if entry.is_novelty and "beacon" in kinds and not is_steady:  # a visit is not a habit
        peaks[ENDLESS, DAY] = max(_OCCASIONAL_MEETINGS, entry.flows)
    return [
        Limit(measure=measure, window=window, most=math.ceil(HEADROOM * peak))
        for (measure, window), peak in sorted(peaks.items())
    ]


def _kinds(entry: Entry) -> list[str]:
    """Those that its flows raised, and those that the same behaviour would come back as."""
    kinds = {entry.kind, *(one.kind for one in entry.raised)}
    for kind in kinds & KINDS.keys() if entry.is_novelty else ():
        if _lasted(entry) or (kind in ("new-peer", "beacon") and entry.sides != ["inside"]):
            kinds.update(set(KINDS[kind].also) - {"size"})  # which no pace leads to
    return sorted(kinds, key=lambda kind: (kind != entry.kind, kind))


def _bounds(entry: Entry, kinds: list[str], lists_all: bool) -> dict[str, int]:
    """For what the checks do not measure, so that something far larger is still reported."""
    bounds, largest = {}, HEADROOM * (entry.largest_flow or entry.bytes)
    if not entry.is_measured:  # no peak is known, but none is above the total
        bounds["flow_bytes"] = max(_ORDINARY_BYTES, largest)
        bounds["flows_per_minute"] = max(_ORDINARY_FLOWS, HEADROOM * entry.flows)
    if entry.largest_flow and (not lists_all or _PROBING & set(kinds)):
        bounds["flow_bytes"] = max(_PROBE_BYTES, largest)  # to knock at a door is not to go in
    return {name: min(most, 2**62) for name, most in bounds.items()}


def narrowest_rule(entry: Entry, days: int | None = None) -> AllowRule | None:
    """None if the incident is not one device's, as any rule for it would hide other devices'."""
    if entry.device_id in NO_DEVICE:
        return None
    now = datetime.now().astimezone().replace(microsecond=0)
    fields: dict[str, Any] = {"device": entry.device_id, "kind": _kinds(entry)}
    fields["expires"] = now + timedelta(days) if days else None
    if entry.is_silent:  # nobody knows yet how long it will last
        began_by = datetime.fromtimestamp(min(int(entry.start) + 1, LATEST_TIME), UTC)
        return AllowRule(**fields, began_by=began_by)
    peers, services = _whole(entry.peers), _whole(entry.services)
    if entry.kind == "new-device" and "outside" in entry.sides:
        # A phone meets ever more sites. After an hour, a service that others lack counts as new.
        fields["kind"], peers = [entry.kind, "new-service"] if services else [entry.kind], None
    else:
        lists_all = max(len(entry.peers), len(entry.services)) < MAX_LISTED
        fields |= _bounds(entry, fields["kind"], lists_all)
    return AllowRule(
        **fields,
        peer=peers,
        side=entry.sides[0] if len(entry.sides) == 1 else None,  # any server can claim any name
        inbound=entry.inbound,
        service=services,
        detail=_whole(entry.details),
        limits=_limits(entry, fields["kind"]) or None,
    )
