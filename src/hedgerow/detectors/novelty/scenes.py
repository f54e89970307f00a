"""Attacks as rows, to plant in a device's benign traffic. Nothing is ever sent.

The quiet ones keep to a service that the device already uses. `intensity` multiplies a scene's
pace, or the length of a silence.
"""

import ipaddress
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from hedgerow.core.arrays import Floats
from hedgerow.core.quantities import HOUR, MINUTE
from hedgerow.detectors.novelty.baseline import Device, Habit
from hedgerow.detectors.novelty.kinds import MODBUS
from hedgerow.detectors.novelty.learning import identified
from hedgerow.detectors.novelty.model import NoveltyModel
from hedgerow.flows.connections import NTP, judging_time
from hedgerow.flows.made_up import Host, flows, look_ups, rows

SCENE_SECONDS = 6 * HOUR
_ATTACKER, _ATTACKER_NAME = "203.0.113.66", "cdn.attacker.example"
_UPKEEP = ("udp/53", "udp/67", NTP, "icmp")

_col = pl.col


@dataclass(frozen=True)
class Victim:
    """A device at the time when a scene starts."""

    device: Device
    start: float
    own: pl.DataFrame  # its rows of the history, as `identified` gives them
    names: bool  # whether the source shows DNS

    def times(self, every: float, seconds: float = SCENE_SECONDS) -> Floats:
        """With a jitter of a fifth, as malware has, so that no steady beat gives it away."""
        steps = np.arange(0, seconds, every)
        return self.start + steps + np.random.default_rng(0).uniform(0, every / 5, len(steps))

    def host(self, times: Floats) -> Host:
        """Its address at each time, and its hardware address if the source shows it."""
        own = self.own.filter("traffic", ~_col("to_group"))
        own = own if own.height else self.own
        at = (np.searchsorted(own["time"].to_numpy(), times) - 1).clip(0)
        return own["device"].gather(at), own["mac"].gather(at)

    def usual(self, condition: pl.Expr) -> tuple[str, Host] | None:
        """The service that it uses most of those that meet the condition, and a peer of that."""
        known = [one.habit for one in self.device.habits if not one.serves]
        calls = self.own.filter("traffic", ~_col("serves"), ~_col("to_group"), condition)
        calls = calls.filter(_col("service").is_in(known))
        if calls.is_empty():
            return None
        ranks = sorted(
            calls["service"].value_counts().rows(),
            key=lambda one: (one[0] in _UPKEEP, -one[1], one[0]),
        )
        calls = calls.filter(service=ranks[0][0])
        near = calls.row(max(0, int((calls["time"] <= self.start).sum()) - 1), named=True)
        return near["service"], (near["peer"], near["peer_mac"])

    def outward(self, make: Callable[[str, Host], pl.DataFrame]) -> pl.DataFrame | None:
        found = self.usual(~_col("peer_local"))
        return make(*found) if found else None

    def asks(self, times: Floats, name: object, address: str | None = None) -> pl.DataFrame | None:
        found = self.usual(_col("service") == "udp/53")
        return (
            look_ups(times, self.host(times), found[1], name, address)
            if found and self.names
            else None
        )

    def neighbours(self, count: int) -> Host:
        """Addresses of its own /16, far from its own."""
        own = ipaddress.ip_address(self.host(np.array([self.start]))[0][0])
        return [str(type(own)(int(own) ^ (0x4001 + n))) for n in range(count)], None

    def habit(self, service: str) -> Habit | None:
        return next((one for one in self.device.habits if one.habit == service), None)


def _to_attacker(victim: Victim, every: float, sent: float) -> pl.DataFrame | None:
    times = victim.times(every)
    return victim.outward(
        lambda service, peer: flows(
            times, victim.host(times), (_ATTACKER, peer[1]), service, sent, 300
        )
    )


def _beacon_by_address(victim: Victim, intensity: float) -> pl.DataFrame | None:
    return _to_attacker(victim, 10 * MINUTE / intensity, 300)


def _beacon_by_name(victim: Victim, intensity: float) -> pl.DataFrame | None:
    asked = victim.asks(victim.times(10 * MINUTE / intensity) - 0.1, _ATTACKER_NAME, _ATTACKER)
    calls = _beacon_by_address(victim, intensity)
    return None if asked is None or calls is None else pl.concat([asked, calls])


def _slow_leak(victim: Victim, intensity: float) -> pl.DataFrame | None:
    return _to_attacker(victim, 5 * MINUTE / intensity, 15_000)


def _leak_to_usual_peer(victim: Victim, intensity: float) -> pl.DataFrame | None:
    times = victim.times(MINUTE / intensity)
    return victim.outward(
        lambda service, peer: flows(times, victim.host(times), peer, service, 15_000, 300)
    )


def _slow_scan(victim: Victim, intensity: float) -> pl.DataFrame | None:
    if not (found := victim.usual(_col("port") > 0)):
        return None
    times = victim.times(4 * MINUTE / intensity)
    return flows(times, victim.host(times), victim.neighbours(len(times)), found[0], 60, 0, 0)


def _telnet_sweep(victim: Victim, intensity: float) -> pl.DataFrame:
    times = victim.times(1 / intensity, 250 / intensity)
    return flows(times, victim.host(times), victim.neighbours(len(times)), "tcp/23", 60, 0, 0)


def _dns_tunnel(victim: Victim, intensity: float) -> pl.DataFrame | None:
    times, rng = victim.times(2 * MINUTE / intensity), np.random.default_rng(0)
    return victim.asks(times, [f"{rng.bytes(20).hex()}.{_ATTACKER_NAME}" for _ in times])


def _brute_force(victim: Victim, intensity: float) -> pl.DataFrame:
    times = victim.times(MINUTE / intensity, HOUR / min(intensity, 1))
    target = victim.neighbours(1)[0][0], None
    return flows(times, victim.host(times), target, "tcp/22", 1_500, 2_100, 2)


def _flood(victim: Victim, intensity: float) -> pl.DataFrame | None:
    if not (found := victim.usual(_col("port") > 0)):
        return None
    times = victim.times(1.5 / intensity, HOUR)
    return flows(times, victim.host(times), found[1], found[0], 120, 60)


def _message(victim: Victim, service: str, intensity: float, **message: Any) -> pl.DataFrame | None:
    habit, found = victim.habit(service), victim.usual(_col("service") == service)
    if not (found and habit and (habit.commands or habit.topics)):
        return None
    times = victim.times(HOUR / intensity)
    ends = (times, victim.host(times), found[1], service)
    return pl.concat([flows(*ends, 400, 260), rows(*ends, count=1, **message)])


def _modbus_write(victim: Victim, intensity: float) -> pl.DataFrame | None:
    return _message(
        victim, MODBUS, intensity, event="modbus", function=6, register=4_000, quantity=1
    )


def _new_topic(victim: Victim, intensity: float) -> pl.DataFrame | None:
    return _message(victim, "tcp/1883", intensity, event="publish", name="valves/all/open")


SILENCE_SCENE = "silence"
ADDING: dict[str, Callable[[Victim, float], pl.DataFrame | None]] = {
    "beacon by address": _beacon_by_address,
    "beacon by name": _beacon_by_name,
    "slow scan": _slow_scan,
    "slow leak": _slow_leak,
    "leak to a usual peer": _leak_to_usual_peer,
    "dns tunnel": _dns_tunnel,
    "telnet sweep": _telnet_sweep,
    "brute force": _brute_force,
    "flood": _flood,
    "modbus write": _modbus_write,
    "new topic": _new_topic,
}
SCENES = [*ADDING, SILENCE_SCENE]


class Planter:
    """A benign history in time order, ready to have scenes planted in it."""

    def __init__(self, model: NoveltyModel, history: pl.DataFrame) -> None:
        self._baseline = model.parameters.baseline
        self.history = history.sort(judging_time(history), maintain_order=True)
        self.seen = pl.concat(identified([self.history], model.local_networks, self._baseline)[0])

    def victim(self, device_id: str, start: float) -> Victim | None:
        own = self.seen.filter("ours", _col("time").is_not_null(), device_id=device_id).sort("time")
        if own.is_empty() or device_id not in self._baseline.devices:
            return None
        return Victim(
            self._baseline.devices[device_id], start, own, "questions" in self._baseline.context
        )

    def silence_seconds(self, device_id: str, intensity: float) -> float:
        """Four times the device's longest gap, and at least the length of any other scene."""
        gap = self._baseline.devices[device_id].longest_gap
        return intensity * max(SCENE_SECONDS, 4 * (gap or 0))

    def silenced(self, lengths: Mapping[str, float], start: float) -> pl.DataFrame:
        """Without each device's rows for so many seconds. A flow that was going on ends."""
        ends = (
            self.seen[end].replace_strict(lengths, default=None, return_dtype=pl.Float64)
            for end in ("device_id", "peer_id")
        )
        seconds, history = pl.select(pl.max_horizontal(ends)).to_series(), self.history
        if "duration" in history:
            cut = pl.when(seconds.is_not_null() & (_col("ts") < start)).then(start - _col("ts"))
            history = history.with_columns(_col("duration").clip(upper_bound=cut.fill_null(np.inf)))
        return history.filter(~(_col("ts") - start).is_between(0, seconds).fill_null(False))

    def plant(
        self, scene: str, device_id: str, start: float, intensity: float = 1
    ) -> pl.DataFrame | None:
        """The history with the scene in it. None if the device lacks what the scene needs."""
        if scene == SILENCE_SCENE:
            seconds = self.silence_seconds(device_id, intensity)
            return self.silenced({device_id: seconds}, start)
        victim = self.victim(device_id, start)
        added = ADDING[scene](victim, intensity) if victim else None
        return None if added is None else with_rows(self.history, added)


def with_rows(history: pl.DataFrame, added: pl.DataFrame) -> pl.DataFrame:
    both = pl.concat([history, added], how="diagonal_relaxed").select(history.columns)
    return both.sort("ts", maintain_order=True)
