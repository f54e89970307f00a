"""Incidents and notices as JSON in Elastic Common Schema's names. docs/gateway.md lists them."""

import json
import time
import uuid
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from hedgerow.core.outputs import OutputKind
from hedgerow.core.quantities import quantity
from hedgerow.core.sketch import distinct
from hedgerow.flows.addresses import is_address
from hedgerow.incidents.alerts import MANY, MAX_LISTED, NOBODY, SEVERITIES
from hedgerow.incidents.incident import Action, Incident

ECS_VERSION = "8.11.0"
_EVENT_TYPES = {"opened": "start", "updated": "info", "closed": "end"}
_ECS_SEVERITIES = (21, 47, 73, 99)  # Elastic Security's numbers for SEVERITIES


def _begins_as_ours(head: bytes) -> bool:
    """Other programs write Elastic Common Schema too. A power cut may have torn the first line."""
    first, opening = head.partition(b"\n")[0], b'{"@timestamp":"'
    if not first or not opening.startswith(first[: len(opening)]):
        return False
    return b'"module":"hedgerow"' in first or not first.rstrip().endswith(b"}")


INCIDENT_LOG = OutputKind("a file of Hedgerow's incidents", _begins_as_ours)


def _iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds")[:-6] + "Z"


def _line(message: str, event: dict[str, Any], **fields: Any) -> str:
    """Plain ASCII on one line, so that no text from a flow can act on a terminal or a log."""
    record = {
        "@timestamp": _iso(time.time()),
        "ecs": {"version": ECS_VERSION},
        "message": message,
        "event": event | {"module": "hedgerow"},
        **{name: value for name, value in fields.items() if value},
    }
    return json.dumps(record, separators=(",", ":"))


def _end(address: str) -> dict[str, Any]:
    """Elasticsearch drops a record whose `ip` is not one."""
    if address in (NOBODY, MANY):
        return {}
    return {"address": address} | ({"ip": address} if is_address(address) else {})


def _ranked(counts: Mapping[str, int]) -> list[str]:
    return sorted((name for name in counts if name != NOBODY), key=lambda name: -counts[name])


def _totals(one: Incident, count: int) -> str:
    if one.measure == "seconds":
        return ""  # a silence has no flows
    totals = [f"{one.flows:,} flows" if one.flows > 1 else "1 flow"]
    if one.flows > 1 or one.measure:
        totals += [quantity(round(one.bytes), "bytes")] * (one.bytes > 0)
        totals += [f"{count:,} {'devices' if one.device == MANY else 'peers'}"] * (count > 1)
    return "".join(f", {total}" for total in totals)


def _evidence(one: Incident) -> dict[str, Any]:
    if not one.measure:
        return {}
    evidence = {"measure": one.measure, "window": one.window, "peak": one.peak, "usual": one.usual}
    series = [[round(when), round(value)] for when, value in one.series]
    return {"evidence": evidence | {"series": series}}


def _raised(one: Incident) -> list[dict[str, Any]]:
    names = ("kind", "measure", "window", "peak")
    checks = (check if check[1] else (check[0], None, None, None) for check in one.raised)
    return [dict(zip(names, check, strict=True)) for check in checks]


def incident_record(action: Action, one: Incident, detector: str, names: Mapping[str, str]) -> str:
    listed, services = _ranked(one.peers), _ranked(one.services)
    count = len(listed)
    if count == MAX_LISTED:
        count = max(count, min(one.flows, int(distinct(one.sketch.bit_count()))))
    details: dict[str, Any] = {"kind": one.kind, "flows": max(1, one.flows)}
    details |= {"severity": SEVERITIES[one.severity], "inbound": one.inbound}
    if one.device == MANY:
        who, source, destination = "many devices", {}, {}
        details |= {"devices": listed, "device_count": count}
    else:
        unnamed = "the network" if one.device == NOBODY else one.device
        who = names.get(one.device_id) or names.get(one.device) or one.host_name or unnamed
        source, destination = _end(one.device), _end(listed[0] if listed else NOBODY)
        details |= {"device": one.device, "name": who, "peers": listed, "peer_count": count}
        details |= {"device_id": one.device_id, "peer_ids": _ranked(one.peer_ids)}
        details |= {"host_name": one.host_name} if one.host_name else {}
    if one.inbound:
        source, destination = destination, source
    network: dict[str, Any] = {"bytes": int(min(one.bytes, 2**62))}
    if services:
        network["transport"], _, port = services[0].partition("/")
        if port.isdecimal() and destination:
            destination["port"] = int(port)
    details |= {"services": services, "details": _ranked(one.details), "reasons": one.reasons}
    details |= {"sides": one.sides, "raised": _raised(one)}
    if largest := max((peak for _, measure, _, peak in one.raised if not measure), default=0):
        details["largest_flow"] = int(min(largest, 2**62))  # see `detection.with_sizes`
    peak_and_latest = "; ".join(dict.fromkeys([one.reasons[0], one.reasons[-1]]))
    return _line(
        f"{one.kind} on {who} {action}{_totals(one, count)}: {peak_and_latest}",
        {
            "id": one.id,
            "kind": "alert",
            "category": ["intrusion_detection", "network"],
            "type": [_EVENT_TYPES[action]],
            "action": f"incident-{action}",
            "dataset": "hedgerow.incident",
            "sequence": one.records,
            "start": _iso(one.start),
            "end": _iso(one.end),
            "reason": " | ".join(one.reasons),
            "risk_score": round(100 * one.score, 1),
            "severity": _ECS_SEVERITIES[one.severity],
        },
        rule={"name": one.kind, "ruleset": detector},
        source=source,
        destination=destination,
        network=network,
        related={"ip": [address for address in (one.device, *listed) if is_address(address)]},
        hedgerow=details | _evidence(one),
    )


def is_incident(record: str) -> bool:
    """Text from a flow cannot pass for this, as its quotes are escaped."""
    return '"dataset":"hedgerow.incident"' in record


def notice_record(action: str, message: str, **details: Any) -> str:
    event = {"id": uuid.uuid4().hex, "kind": "event", "type": ["info"], "action": action}
    return _line(message, event | {"dataset": "hedgerow.notice"}, hedgerow=details)
