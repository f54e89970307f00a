"""Why a flow alerts, and what training took to be normal, in an operator's words."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hedgerow.core.quantities import percent, quantity
from hedgerow.detectors.novelty.baseline import Baseline, Device, Habit
from hedgerow.detectors.novelty.checks import BURSTS

_LISTED_DEVICES, _LISTED_HABITS, _LISTED_PEERS = 200, 12, 3
_NOUNS = {"flows": "flows", "peers": "peers", "failures": "failed flows"}
_ABUSED = {"tcp/23": "Telnet", "tcp/2323": "Telnet", "tcp/6667": "IRC", "tcp/5555": "ADB"}
_SWEEP_PEERS = 100


def _phrase(kind: str, flow: Mapping[str, Any], names: Mapping[str, str]) -> str:
    device, peer = (names.get(flow[end], flow[end]) for end in ("device", "peer"))
    service = flow["service"]
    if measure := BURSTS.get(kind):
        count, most = flow[measure], flow[f"most_{measure}"]
        way = " from outside" if flow["inbound"] else ""
        usual = "usually at most" if flow["known"] else "other devices at most"
        return f"{device} had {count:,} {_NOUNS[measure]}{way} in a minute, {usual} {most:,}"
    if kind == "new-device":
        return f"{device} is a new device, {'serving' if flow['serves'] else 'using'} {service}"
    verb = "served" if flow["serves"] else "used"
    if kind == "new-service":
        return f"{device} has never {verb} {service}"
    if kind == "new-peer":
        return f"{device} has never {verb} {service} {'to' if flow['serves'] else 'with'} {peer}"
    way = max(("sent", "received"), key=lambda way: flow[f"strength.{way}"])
    size, most = (quantity(flow[name], "bytes") for name in (way, f"most_{way}"))
    return f"{device} {way} {size} in one {service} flow, usually at most {most}"


def reason(flow: Mapping[str, Any], failed: Sequence[str], names: Mapping[str, str]) -> str:
    """For one judged flow, each check that it `failed`, or else why it passes."""
    if failed:
        return "; ".join(_phrase(kind, flow, names) for kind in failed)
    if not flow["ours"]:
        return "neither end is a local address, so it is not judged"
    return f"within what is normal for {names.get(flow['device'], flow['device'])}"


def _doubt(habit: Habit) -> str:
    if habit.habit in _ABUSED:
        return f"{_ABUSED[habit.habit]} is a favourite of botnets"
    if habit.flows >= 20 and 2 * habit.failures > habit.flows:
        return f"{percent(habit.failures / habit.flows)} of them failed"
    return ""


def _habit_line(habit: Habit) -> str:
    peers = habit.networks[:_LISTED_PEERS]
    if more := len(habit.networks) - len(peers):
        peers.append(f"{more:,} more")
    peers += ["changing local peers"] * habit.rotates_local
    peers += ["changing outside peers"] * habit.rotates_outside
    line = f"  {'serves' if habit.serves else 'uses'} {habit.habit} with {', '.join(peers)}: "
    line += f"{habit.flows:,} flow{'s' * (habit.flows != 1)}"
    line += f", sending up to {quantity(habit.sent, 'bytes')}"
    return line + (f"  CHECK: {doubt}" if (doubt := _doubt(habit)) else "")


def _device_lines(address: str, device: Device) -> Iterator[str]:
    flows, peers, failures = device.outbound
    if not device.habits:
        yield f"{address} only answers other devices"
        return
    line = address
    if flows:
        line += f": in a minute, flows up to {flows:,}, peers {peers:,}, failures {failures:,}"
    yield line + ("  CHECK: so many peers suggest a scan" if peers >= _SWEEP_PEERS else "")
    habits = sorted(device.habits, key=lambda habit: not _doubt(habit))
    yield from map(_habit_line, habits[:_LISTED_HABITS])
    if rest := habits[_LISTED_HABITS:]:
        yield f"  and {len(rest):,} more: {', '.join(habit.habit for habit in rest[:40])}"


def listing(baseline: Baseline) -> Iterator[str]:
    """Devices with something to check come first."""
    yield "Taken to be normal. An infection that is already here will not be reported, so read it:"
    described = [list(_device_lines(*item)) for item in baseline.devices.items()]
    described.sort(key=lambda lines: (not any("CHECK" in line for line in lines), len(lines) == 1))
    for lines in described[:_LISTED_DEVICES]:
        yield from lines
    if more := len(described[_LISTED_DEVICES:]):
        yield f"and {more:,} more devices, which the model file's manifest.json lists."
