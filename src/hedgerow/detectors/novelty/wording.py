"""Why a flow alerts, in an operator's words."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from hedgerow.core.quantities import HOUR, WINDOW_NAMES, quantity, span
from hedgerow.detectors.novelty.kinds import LOGINS

Row = Mapping[str, Any]
_NOUNS = {"failures": "failed flows", "targets": "different addresses and ports"}


def _name(row: Row, names: Mapping[str, str]) -> str:
    return (
        names.get(row["device_id"]) or names.get(row["device"]) or row["host_name"] or row["device"]
    )


def _burst_name(row: Row) -> str:
    if row["kind"] == "failures":
        return ""
    if row["kind"] == "fan-out" or row["is_scanning"]:
        return ", as in a scan"
    return ", as in a brute force" if row["service"] in LOGINS else ", as in a flood"


def _pace(row: Row) -> str:
    return f"every {span(row['interval'])}" if row["interval"] else "again and again"


def _measured(row: Row, device: str, peer: str) -> str:
    kind, service, measure = row["kind"], row["service"], row["measure"]
    amount = f"{row['value']:,.0f} {_NOUNS.get(measure, measure)}"
    size, window = quantity(round(row["value"]), "bytes"), WINDOW_NAMES.get(row["window"])
    usual = f"{'usually' if row['known'] else 'other devices'} at most {row['usual']:,.0f}"
    toward = f"{'from' if row['serves'] else 'to'} {peer}"
    match kind:
        case "size":
            return f"{device} {measure.split()[1]} {size} in one {service} flow, {usual} bytes"
        case "leak":
            sent = f"{size} over {service} in {window}"
            return f"a leak: {device} sent {sent}, lately to {peer}, {usual} bytes"
        case "scan":
            probes = row["hour_probes" if row["window"] == HOUR else "day_probes"]
            of_service = f" that do not answer on {service}" * (probes == row["value"])
            return f"a scan: {device} tried {amount} in {window}, {usual}{of_service}"
        case "flood" | "brute-force":
            had = f"{amount} of {service} in {window}"
            return f"a {kind.replace('-', ' ')}: {device} had {had}, lately {toward}, {usual}"
        case "dns-tunnel":
            count = row["hour_names" if row["window"] == HOUR else "day_names"]
            return (
                f"a DNS tunnel: {device} asked for {count:,} names of {amount} in {window}, "
                f"such as {row['name'][-80:]}, {usual} characters"
            )
    way = " from outside" * row["inbound"]
    return f"{device} had {amount}{way} in a minute, {usual}{_burst_name(row)}"


def _phrase(row: Row, names: Mapping[str, str]) -> str:
    device, service, detail = _name(row, names), row["service"], row["detail"]
    peer = names.get(row["peer_id"]) or names.get(row["peer"]) or row["peer_name"] or row["peer"]
    sender, server = (peer, device) if row["serves"] else (device, peer)
    verb, toward = ("served", "to") if row["serves"] else ("used", "with")
    match row["kind"]:
        case "silence":
            state = "was silent" if row["is_over"] else "has been silent"
            return (
                f"{device} {state} for {span(row['value'])}, usually at most {span(row['usual'])}"
            )
        case "new-device":
            return f"{device} is a new device, {'serving' if row['serves'] else 'using'} {service}"
        case "new-service":
            again = f" before, and now uses it {_pace(row)}, like a beacon" * (
                (row["half_hours"] or 0) > 2
            )
            return f"{device} has never {verb} {service}{again}"
        case "new-peer":
            return f"{device} has never {verb} {service} {toward} {peer}"
        case "beacon":
            count = f": {row['value']:,.0f} times so far" * (row["value"] > 1)
            return f"a beacon: {device} calls {peer} on {service} {_pace(row)}{count}"
        case "new-write" | "new-command":
            return f"{sender} has never sent the Modbus command '{detail}' to {server}"
        case "new-topic":
            action, _, topic = detail.partition(" ")
            did = "published" if action == "publish" else "subscribed"
            return f"{sender} has never {did} to the MQTT topic '{topic}'"
    return _measured(row, device, peer)


def phrases(alerts: pl.DataFrame, names: Mapping[str, str]) -> list[str]:
    return [_phrase(row, names) for row in alerts.iter_rows(named=True)]


def passing(row: Row, names: Mapping[str, str]) -> str:
    if not row["ours"]:
        return "neither end is a local address, so it is not judged"
    return f"within what is normal for {_name(row, names)}"
