"""What training took to be normal, and what it could not see, for the operator to read."""

from collections.abc import Iterator

from hedgerow.core.progress import printable
from hedgerow.core.quantities import quantity
from hedgerow.detectors.novelty.baseline import Baseline, Device, Habit

_LISTED_DEVICES, _LISTED_HABITS, _LISTED_PEERS = 200, 12, 3
_MISSING = {
    "names": "DNS answers or TLS server names, so a service whose peers rotate accepts any",
    "questions": "DNS questions, so DNS tunnels show only by their rate",
    "hardware addresses": "hardware addresses, so a device whose lease changes is a new device",
}
_MISSING_IF_USED = {
    "modbus": ("tcp/502", "Modbus functions, so a reader that starts to write is not noticed"),
    "mqtt": ("tcp/1883", "MQTT topics, so a new topic is not noticed"),
}


def usual_peers(habit: Habit) -> list[str]:
    """Domains, local devices, and the steady networks that it did not meet by name."""
    has_names = bool(habit.domains)
    steady = [
        one for one in habit.networks if not has_names or "/" not in one or one in habit.unnamed
    ]
    return [*habit.domains, *steady]


def takes_any_outside_peer(habit: Habit) -> bool:
    """Not if its servers only move behind known domains, as a stranger is then still a beacon."""
    return habit.rotates_outside and not (habit.domains and habit.looks_up)


def _label(id_: str, device: Device) -> str:
    others = ", ".join(filter(None, (device.host_name, device.address and id_)))
    return (device.address or id_) + f" ({others})" * bool(others)


def _doubts(device: Device, habit: Habit | None) -> str:
    key = (habit.habit, habit.serves) if habit else (None, False)
    texts = [flag.text for flag in device.flags if (flag.service, flag.serves) == key]
    return f"  CHECK: {'; '.join(texts)}" * bool(texts)


def _habit_line(habit: Habit, baseline: Baseline) -> str:
    known = usual_peers(habit)
    peers = [
        (one in baseline.devices and baseline.devices[one].address) or one
        for one in known[:_LISTED_PEERS]
    ]
    if more := len(known) - len(peers):
        peers.append(f"{more:,} more")
    peers += ["changing local peers"] * habit.rotates_local
    peers += ["changing outside peers"] * takes_any_outside_peer(habit)
    line = f"  {'serves' if habit.serves else 'uses'} {habit.habit} with {', '.join(peers)}: "
    line += f"{habit.flows:,} flow{'s' * (habit.flows != 1)}"
    return line + f", sending up to {quantity(habit.sent, 'bytes')}"


def _device_lines(id_: str, device: Device, baseline: Baseline) -> Iterator[str]:
    flows, peers, failures = device.outbound
    line = _label(id_, device)
    if not device.habits:
        yield f"{line} only answers other devices"
        return
    if flows:
        line += f": in a minute, flows up to {flows:,}, peers {peers:,}, failures {failures:,}"
    yield line + ", a phone or a computer" * device.general_purpose + _doubts(device, None)
    habits = sorted(device.habits, key=lambda habit: not _doubts(device, habit))
    for habit in habits[:_LISTED_HABITS]:
        yield _habit_line(habit, baseline) + _doubts(device, habit)
    if rest := habits[_LISTED_HABITS:]:
        yield f"  and {len(rest):,} more: {', '.join(habit.habit for habit in rest[:40])}"


def _urgency(device: Device) -> tuple[bool, ...]:
    """Sound devices call home at a steady pace too, so other doubts come before that."""
    return all(one.reason == "beacon" for one in device.flags), not device.flags, not device.habits


def listing(baseline: Baseline) -> Iterator[str]:
    """Devices with something to check come first. Names from traffic are made printable."""
    yield "Taken to be normal. An infection that is already here will not be reported, so read it:"
    devices = sorted(baseline.devices.items(), key=lambda item: _urgency(item[1]))
    for id_, device in devices[:_LISTED_DEVICES]:
        yield from map(printable, _device_lines(id_, device, baseline))
    if more := len(devices[_LISTED_DEVICES:]):
        yield f"and {more:,} more devices, which `hedgerow devices` lists."
    if flags := sum(len(one.flags) for one in baseline.devices.values()):  # a long list scrolls
        yield f"Habits to check: {flags:,}. They are marked CHECK, at the top of this list."


def missing_context(baseline: Baseline) -> Iterator[str]:
    services = {habit.habit for device in baseline.devices.values() for habit in device.habits}
    relevant = _MISSING | {
        name: text for name, (port, text) in _MISSING_IF_USED.items() if port in services
    }
    if missing := [text for name, text in relevant.items() if name not in baseline.context]:
        yield from (f"The flows came without {text}." for text in missing)
        yield "A capture, all of Zeek's logs, or all of Suricata's events would show those."
