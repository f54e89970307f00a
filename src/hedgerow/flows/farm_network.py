"""A simulated farm network of 40 devices, with all the context that a capture would give.

Leases change, phones come and go and draw new hardware addresses, visitors call, and the clouds'
servers move. It shows the gateway at work, and backs no claim about real traffic.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from hedgerow.core.arrays import Floats
from hedgerow.core.quantities import DAY, HOUR, MINUTE
from hedgerow.flows.made_up import Host, flows, look_ups, rows
from hedgerow.readers.events import DHCP_CLIENT_PORT

START = 1_717_200_000.0
_LEASE_DAYS, _PHONE_MAC_DAYS, _VISITOR_DAYS, _UPDATE_DAYS = 6, 14, 5, 120  # on average
_ROUTER: Host = ("10.20.0.1", "00:00:5e:00:53:01")
_SITES = 3_000


@dataclass(frozen=True)
class _Device:
    role: str
    number: int
    mac: str
    address: str | None  # None if it takes a lease

    @property
    def name(self) -> str:
        return f"{self.role} {self.number}"

    @property
    def host_name(self) -> str:
        return self.name.lower().replace(" ", "-")


# How many there are, their maker's prefix, and the network of their fixed addresses.
_ROLES = {
    "Broker": (1, "00:1b:01", "10.20.0.1"),
    "Irrigation controller": (1, "00:1b:02", "10.20.0.2"),
    "Valve": (6, "00:1b:03", "10.20.0.3"),
    "Soil sensor": (18, "00:1b:04", None),
    "Weather station": (2, "00:1b:05", None),
    "Camera": (4, "00:1b:06", None),
    "Feeder": (4, "00:1b:07", None),
    "Phone": (3, "da:a1:19", None),
}
_DEVICES = [
    _Device(role, number, f"{prefix}:00:00:{number:02x}", fixed and f"{fixed}{number}")
    for role, (count, prefix, fixed) in _ROLES.items()
    for number in range(1, count + 1)
]
DEVICE_NAMES = {_ROUTER[0]: "Router"} | {one.mac: one.name for one in _DEVICES}
_BROKER, _VALVES = _DEVICES[0], [one for one in _DEVICES if one.role == "Valve"]


def _cloud(names: pl.Series, times: Floats, moves_every: float) -> pl.Series:
    """Each name's address at each time, in the range that is reserved for benchmarks."""
    codes = np.array(
        [sum(ord(c) * 31**i for i, c in enumerate(name[:12])) % 9_973 for name in names]
    )
    place = (codes + times // moves_every).astype(np.int64) * 2_654_435_761 % (512 * 250)
    return pl.Series(
        [f"198.{18 + at // 64_000}.{at // 250 % 256}.{1 + at % 250}" for at in place],
        dtype=pl.String,
    )


class _Farm:
    def __init__(self, days: float, seed: int, start: float) -> None:
        self.rng, self.start, self.end = np.random.default_rng(seed), start, start + days * DAY
        self.visitors = {
            _Device(
                "Visitor", number, f"f2:00:00:00:{number // 256:02x}:{number % 256:02x}", None
            ): when
            for number, when in enumerate(self.at_random(_VISITOR_DAYS * DAY), 1)
        }
        self.leases = self._leases()

    def at_random(self, mean_gap: float) -> Floats:
        count = self.rng.poisson((self.end - self.start) / mean_gap)
        return np.sort(self.rng.uniform(self.start, self.end, count))

    def every(self, seconds: float) -> Floats:
        times = np.arange(self.start + 30 + self.rng.uniform(0, seconds), self.end - 30, seconds)
        return times + self.rng.uniform(0, 3, len(times))

    def about(self, median: float, spread: float, times: Floats) -> Floats:
        return self.rng.lognormal(np.log(median), spread, len(times))

    def _leases(self) -> dict[_Device, list[tuple[float, str, str]]]:
        """When each device took which address, under which hardware address.

        The pool is small, so an address that one device gives up soon goes to another.
        """
        leased = [one for one in _DEVICES if not one.address]
        moves = [(self.start, one) for one in leased] + [
            (when, one) for one, when in self.visitors.items()
        ]
        moves += [(when, one) for one in leased for when in self.at_random(_LEASE_DAYS * DAY)]
        free = [
            f"10.20.{1 + n // 250}.{1 + n % 250}"
            for n in range(len(leased) + len(self.visitors) + 3)
        ]
        leases: dict[_Device, list[tuple[float, str, str]]] = {}
        for when, one in sorted(moves, key=lambda move: move[0]):
            turn = int((when - self.start) // (_PHONE_MAC_DAYS * DAY)) * (one.role == "Phone")
            held = leases.setdefault(one, [])
            held.append((when, free.pop(0), f"{one.mac[:9]}{turn % 256:02x}{one.mac[11:]}"))
            free += [address for _, address, _ in held[-2:-1]]
        return leases

    def host(self, device: _Device, times: Floats) -> Host:
        if device.address:
            return device.address, device.mac
        since, addresses, macs = map(pl.Series, zip(*self.leases[device], strict=True))
        turn = (np.searchsorted(since.to_numpy(), times, "right") - 1).clip(0)
        return addresses.gather(turn), macs.gather(turn)

    def lease_events(self, device: _Device) -> pl.DataFrame:
        times = np.array([when for when, _, _ in self.leases[device]])
        more: dict[str, Any] = {
            "id.orig_p": DHCP_CLIENT_PORT,
            "event": "lease",
            "name": device.host_name,
            "count": 1,
        }
        return rows(times, self.host(device, times), (_ROUTER[0], None), "udp/67", **more)

    def calls(
        self,
        device: _Device,
        times: Floats,
        name: str | list[str],
        service: str,
        sent: float,
        received: float,
        spread: float = 0.3,
    ) -> Iterator[pl.DataFrame]:
        """A look-up, and then a flow to the address that it gave. One in a hundred fails."""
        names = pl.Series([name] * len(times) if isinstance(name, str) else name, dtype=pl.String)
        client, address = (
            self.host(device, times),
            _cloud(names, times, 150 if service == "udp/123" else 2 * DAY),
        )
        yield look_ups(times, client, _ROUTER, names, address)
        back = self.about(received, spread, times) * (self.rng.random(len(times)) > 0.01)
        up = np.where(back > 0, self.about(sent, spread, times) + back / 40, 60)
        yield flows(
            times + 0.05, client, (address, _ROUTER[1]), service, up, back, 0.2 + (up + back) / 2e5
        )

    def asks(
        self, device: _Device, server: _Device, times: Floats, service: str, **message: Any
    ) -> Iterator[pl.DataFrame]:
        ends = (times, self.host(device, times), self.host(server, times), service)
        yield flows(*ends, self.about(420, 0.1, times), self.about(260, 0.1, times))
        if message:
            yield rows(*ends, count=1, **message)

    def publishes(self, device: _Device, seconds: float) -> Iterator[pl.DataFrame]:
        topic = f"farm/{device.host_name}/state"
        return self.asks(
            device, _BROKER, self.every(seconds), "tcp/1883", event="publish", name=topic
        )

    def browses(self, device: _Device, times: Floats) -> Iterator[pl.DataFrame]:
        for service, share in (("tcp/443", 1), ("udp/443", 3), ("tcp/5223", 20), ("tcp/80", 25)):
            sites = self.rng.zipf(1.2, len(some := times[::share])) % _SITES
            names = [f"{site}-site.example" for site in sites]
            yield from self.calls(device, some + share / 10, names, service, 3_000, 60_000, 1.5)

    def traffic(self, device: _Device) -> Iterator[pl.DataFrame]:
        role, maker = device.role, f"{device.role.split()[0].lower()}-maker.example"
        if not device.address:
            yield self.lease_events(device)
        if role == "Visitor":
            times = self.visitors[device] + np.sort(self.rng.uniform(20, 3 * HOUR, 150))
            yield from self.browses(device, times[times < self.end])
        elif role == "Phone":
            times = self.at_random(2 * MINUTE)
            times = times[(times % DAY > 7 * HOUR) & (times % DAY < 19 * HOUR)]
            yield from self.browses(device, times)
            yield from self.asks(device, _BROKER, times[::40] + 1, "tcp/8123")
        elif role != "Valve":
            yield from self.calls(
                device, self.every(4 * HOUR), "time.ntp-pool.example", "udp/123", 76, 76, 0
            )
            yield from self.calls(
                device, self.every(6 * HOUR), f"api.{maker}", "tcp/443", 1_100, 4_200
            )
            updates = self.at_random(_UPDATE_DAYS * DAY)
            yield from self.calls(device, updates, f"updates.{maker}", "tcp/443", 900, 2e6)
        if role in ("Soil sensor", "Feeder", "Weather station"):
            yield from self.publishes(device, 10 * MINUTE)
        if role == "Camera":
            yield from self.calls(
                device, self.every(10 * MINUTE), f"live.{maker}", "tcp/443", 900, 700
            )
            yield from self.calls(
                device, self.at_random(HOUR), f"clips.{maker}", "tcp/443", 9e5, 5e3, 0.8
            )
        if role == "Irrigation controller":
            yield from self.asks(
                device,
                _BROKER,
                self.every(HOUR),
                "tcp/1883",
                event="subscribe",
                name="farm/+/state",
            )
            for valve in _VALVES:
                for seconds, function, quantity in ((5 * MINUTE, 3, 8), (12 * HOUR, 5, 1)):
                    request = {"function": function, "register": 0, "quantity": quantity}
                    yield from self.asks(
                        device, valve, self.every(seconds), "tcp/502", event="modbus", **request
                    )


def simulate_network(days: float, seed: int = 0, start: float = START) -> pl.DataFrame:
    """Benign flows and events, in time order."""
    farm = _Farm(days, seed, start)
    parts = [part for device in (*_DEVICES, *farm.visitors) for part in farm.traffic(device)]
    return pl.concat(parts).sort("ts", maintain_order=True)
