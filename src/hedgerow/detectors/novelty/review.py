"""What training took to be normal but may be an infection, and the operator's verdict on it."""

import hashlib
import json
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

import polars as pl

from hedgerow.core.quantities import percent, span
from hedgerow.detectors.novelty.baseline import HABIT, Device, Doubt, Flag, Habit, HabitKey
from hedgerow.detectors.novelty.identity import is_mac, is_random_mac
from hedgerow.detectors.novelty.kinds import ABUSED
from hedgerow.detectors.novelty.strangers import HALF_HOUR, ONE_MEETING
from hedgerow.flows.connections import NTP

MAX_FLAGS = 50  # of one device
_MAX_MAKES = 200  # that are told apart under one maker's prefix
_ALIKE = 0.5  # the share of their services and peers that devices of one model have in common
_SWEEP_PEERS, _SWEEP_FAILURES = 100, 20
_ENOUGH_MEETINGS = 10

_col = pl.col


def _traits(device: Device) -> frozenset[tuple[str, str | None]]:
    """Services, and their steady peers. The addresses behind a name differ from twin to twin."""
    return frozenset(
        (habit.habit, peer)
        for habit in device.habits
        for peer in (
            None,
            *habit.domains,
            *(one for one in habit.networks if "/" not in one or one in habit.unnamed),
        )
    )


def with_makes(devices: Mapping[str, Device]) -> dict[str, Device]:
    """Devices are of one model if they share a maker's prefix, where it shows, and most habits."""
    ids = pl.Series("id", list(devices), pl.String).to_frame()
    prefixes = ids.select(pl.when(is_mac(_col("id"))).then(_col("id").str.head(8))).to_series()
    traits = {
        id_: _traits(one) for id_, one in devices.items() if one.habits and not one.general_purpose
    }
    prefix_of = dict(zip(devices, prefixes, strict=True))
    makes: dict[str, int] = {}
    leaders: dict[str | None, list[str]] = {}
    for id_ in sorted(traits, key=lambda id_: (len(traits[id_]), id_)):
        own, peers = traits[id_], leaders.setdefault(prefix_of[id_], [])
        likeness = {one: len(own & traits[one]) / len(own | traits[one]) for one in peers}
        if likeness and max(likeness.values()) >= _ALIKE:
            makes[id_] = makes[max(likeness, key=likeness.__getitem__)]
        elif len(peers) < _MAX_MAKES:
            makes[id_] = len(makes)
            peers.append(id_)
    return {id_: one.model_copy(update={"make": makes.get(id_)}) for id_, one in devices.items()}


def _flag(device: str, reason: Doubt, habit: Habit | None, peer: str | None, text: str) -> Flag:
    service, serves = (habit.habit, habit.serves) if habit else (None, False)
    name = hashlib.sha256(json.dumps([device, reason, service, serves, peer]).encode())
    return Flag(
        id=name.hexdigest()[:16],
        reason=reason,
        service=service,
        serves=serves,
        peer=peer,
        text=text,
    )


def _steady_peers(seen: pl.DataFrame) -> dict[HabitKey, list[tuple[str, float]]]:
    """For each habit, the outside peers that it met at a steady interval or without a break."""
    calls = seen.lazy().filter("traffic", ~_col("peer_local"), ~_col("upkeep"), ~_col("serves"))
    gap = _col("time").diff()
    gap = gap.filter(gap >= ONE_MEETING)
    half = _col("time") // HALF_HOUR
    table = (
        calls.filter(_col("service") != NTP, ~_col("general") | _col("domain").is_null())
        .group_by(*HABIT, key=pl.coalesce("domain", "network"))
        .agg(
            interval=gap.median(),
            is_steady=(gap.len() >= _ENOUGH_MEETINGS)
            & (((gap / gap.median() - 1).abs() < 0.25).mean() >= 0.6),
            is_constant=half.n_unique()
            >= pl.max_horizontal(_ENOUGH_MEETINGS, 0.8 * (half.max() - half.min())),
        )
    )
    steady = table.filter(_col("is_steady") | _col("is_constant")).sort("key").collect()
    return steady.select(*HABIT, "key", _col("interval").fill_null(0)).rows_by_key(HABIT)


@dataclass
class Calls:
    """What flags need of the flows, beside the habits that were learnt from them."""

    steady: dict[HabitKey, list[tuple[str, float]]] = field(default_factory=dict)
    unanswered: dict[str, int] = field(default_factory=dict)  # each device's targets
    has_names: bool = False

    def add(self, seen: pl.DataFrame) -> None:
        """Takes all the rows of some devices."""
        calls = seen.lazy().filter(
            "is_first", ~_col("serves"), _col("peer_name").is_null(), _col("service") != NTP
        )
        targets = calls.group_by("device_id", "peer", "service").agg(_col("failed").all()).collect()
        self.unanswered.update(targets.group_by("device_id").agg(_col("failed").sum()).rows())
        self.steady |= _steady_peers(seen)
        self.has_names |= seen["has_names"].any()


def _is_failing(habit: Habit) -> bool:
    return 2 * habit.failures > habit.flows


def _device_flags(id_: str, device: Device, unanswered: int, is_random: bool) -> Iterator[Flag]:
    if unanswered >= _SWEEP_FAILURES and not device.general_purpose:
        yield _flag(
            id_,
            "scan",
            None,
            None,
            f"{unanswered:,} addresses and ports never answered it, as in a scan",
        )
    elif (peers := device.outbound[1]) >= _SWEEP_PEERS and not device.general_purpose:
        yield _flag(id_, "scan", None, None, f"it had {peers:,} peers in a minute, as in a scan")
    if device.general_purpose and not is_random:
        yield _flag(
            id_,
            "odd",
            None,
            None,
            "it keeps meeting new names, so it is taken for a phone or a computer",
        )


def _habit_flags(
    id_: str,
    habit: Habit,
    steady: list[tuple[str, float]],
    twins: int,
    users: Counter[tuple[str, str | None]],
    has_names: bool,
) -> Iterator[Flag]:
    """`users` counts, among the `twins` of its model, those that have each trait."""
    service = habit.habit
    outside = [one for one in (*habit.networks, *habit.visited) if "/" in one]

    def is_odd(peer: str | None) -> bool:
        return twins >= 3 and 3 * users[service, peer] <= twins

    if service in ABUSED:
        yield _flag(id_, "abused", habit, None, f"{ABUSED[service]} is a favourite of botnets")
    elif habit.serves and outside:
        yield _flag(id_, "exposed", habit, None, "it is open to the Internet")
    elif habit.flows >= _SWEEP_FAILURES and _is_failing(habit):
        yield _flag(
            id_,
            "failing",
            habit,
            None,
            f"{percent(habit.failures / habit.flows)} of its flows failed",
        )
    elif is_odd(None):
        yield _flag(
            id_, "odd", habit, None, f"few or none of the {twins - 1} devices like it use this"
        )
    for peer, interval in steady:
        is_shared = users[service, peer] > max(1, twins / 2)
        if not is_shared or (has_names and "/" in peer and not service.endswith("/53")):
            pace = f"every {span(interval)}" if interval else "without a break"
            yield _flag(id_, "beacon", habit, peer, f"it calls {peer} {pace}")
    for domain in habit.domains:
        if is_odd(domain) and not is_odd(None) and domain not in dict(steady):
            yield _flag(
                id_,
                "odd",
                habit,
                domain,
                f"few or none of the {twins - 1} devices like it call {domain}",
            )


def with_flags(devices: Mapping[str, Device], calls: Calls) -> dict[str, Device]:
    devices = with_makes(devices)
    twins = Counter[int | None](one.make for one in devices.values() if one.make is not None)
    users: dict[int | None, Counter[tuple[str, str | None]]] = {None: Counter()}
    for one in devices.values():
        if one.make is not None:
            users.setdefault(one.make, Counter()).update(_traits(one))
    random = set(pl.DataFrame({"id": list(devices)}).filter(is_random_mac(_col("id")))["id"])
    for id_, one in devices.items():
        flags = list(_device_flags(id_, one, calls.unanswered.get(id_, 0), id_ in random))
        for habit in one.habits:
            steady = calls.steady.get((id_, habit.serves, habit.habit), [])
            flags += _habit_flags(
                id_, habit, steady, twins[one.make], users[one.make], calls.has_names
            )
        if len(flags) > MAX_FLAGS:
            rest = _flag(
                id_, "odd", None, None, f"it has {len(flags):,} doubtful habits, too many to list"
            )
            flags = [rest, *flags[: MAX_FLAGS - 1]]
        devices[id_] = one.model_copy(update={"flags": flags})
    return devices


def _without(device: Device, flag: Flag) -> Device:
    """The device as it would have been learnt without what the flag is on."""
    if flag.peer:
        return device  # the checks refuse that peer
    if flag.service:
        habits = [
            one for one in device.habits if (one.habit, one.serves) != (flag.service, flag.serves)
        ]
        return device.model_copy(update={"habits": habits})
    habits = [one for one in device.habits if not _is_failing(one)]
    bare = {"outbound": (0, 0, 0), "peaks": {}, "general_purpose": False}
    return device.model_copy(update=bare | {"habits": habits})


def reviewed(device: Device, approved: Collection[str], rejected: Collection[str]) -> Device:
    flags = [
        flag.model_copy(update={"rejected": True}) if flag.id in rejected else flag
        for flag in device.flags
        if flag.id in rejected or flag.id not in approved
    ]
    for flag in (flag for flag in flags if flag.rejected):
        device = _without(device, flag)
    return device.model_copy(update={"flags": flags})
