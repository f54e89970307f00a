"""From a history of flows and events to a baseline.

The history stays in temporary files. What depends on the order of all rows reads it in runs of
time, and what needs all of a device's rows reads a few devices at a time.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import polars as pl

from hedgerow.core.errors import InputError
from hedgerow.core.options import option
from hedgerow.core.quantities import HOUR, MINUTE
from hedgerow.detectors.novelty.baseline import (
    HABIT,
    MAX_DEVICES,
    MAX_HABITS,
    Baseline,
    Context,
    Device,
    Habit,
)
from hedgerow.detectors.novelty.habits import commonest, learn_habits, learn_roaming, with_habit
from hedgerow.detectors.novelty.identity import Directory, first_directory, is_random_mac
from hedgerow.detectors.novelty.measures import (
    BY_DEVICE,
    BY_HABIT,
    BY_MINUTE,
    SCALES,
    is_habitual,
    measured,
)
from hedgerow.detectors.novelty.review import Calls, with_flags
from hedgerow.detectors.novelty.silence import longest_gaps, outage_seconds
from hedgerow.detectors.novelty.windows import Windows
from hedgerow.flows.addresses import Networks
from hedgerow.flows.connections import judging_time, observe
from hedgerow.flows.sorting import sorted_by
from hedgerow.flows.spool import Partitions, Spool, in_runs

ROWS_AT_ONCE = 50_000  # bounds the memory of the joins
_MOST_PARTS = 64
_GENERAL_DOMAINS, _GENERAL_LATE_DOMAINS = 25, 5
_VARIED_DOMAINS, _AWAY = 10, 6 * HOUR

_col = pl.col
_SHOWS: dict[Context, pl.Expr] = {
    "names": _col("event").is_in(["answer", "tls"]),
    "questions": _col("event") == "question",
    "hardware addresses": _col("device_id") != _col("device"),
    "host names": _col("host_name").is_not_null(),
    "modbus": _col("event") == "modbus",
    "mqtt": _col("event").is_in(["publish", "subscribe"]),
}
_UNLEARNT = ("answer", "mac", "peer_mac", "source_port", "earlier")
_outside_name = pl.coalesce("asked", pl.when(_col("traffic")).then("domain"))


def _parts(seen: Spool) -> int:
    return min(1 + seen.rows // ROWS_AT_ONCE, _MOST_PARTS)


def in_judging_order(history: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    return in_runs(sorted_by(judging_time, history), ROWS_AT_ONCE)


def identified(
    history: Iterable[pl.DataFrame], local: Networks, prior: Baseline | None = None
) -> tuple[Iterator[pl.DataFrame], Directory]:
    """A whole history in runs of time as its devices saw it, and who has which address.

    The directory follows the runs as they are taken.
    """
    observed = Spool(observe(run, local) for run in in_judging_order(history))
    directory = Directory(first_directory(observed, _parts(observed)), prior)
    return map(directory.identify, observed), directory


def has_habits(seen: Spool) -> bool:
    return any(run.select(is_habitual.any()).item() for run in seen)


def _ours(seen: Spool) -> Iterator[pl.DataFrame]:
    return in_runs((run.drop(_UNLEARNT).filter("ours") for run in seen), ROWS_AT_ONCE)


def _latest(ends: pl.LazyFrame) -> pl.LazyFrame:
    """Each device's latest address, with IPv4 before IPv6, and its latest host name."""
    is_v6 = _col("device").str.contains(":", literal=True)
    return ends.group_by("device_id").agg(
        _col("device", "time").sort_by(~is_v6, "time").last(), _col("host_name").drop_nulls().last()
    )


def _hosts(seen: pl.DataFrame) -> pl.DataFrame:
    """Each local host that sent or answered something."""
    is_answer = _col("peer_local") & _col("traffic") & ~_col("failed") & ~_col("to_group")
    acting = seen.lazy().filter(~(_col("inbound") & _col("failed")))
    ends = [
        seen.lazy().filter(is_answer).select("time", device_id="peer_id", device="peer"),
        acting.select("time", "device_id", "device", "host_name"),
    ]
    return _latest(pl.concat(ends, how="diagonal")).collect()


def _devices(hosts: list[pl.DataFrame]) -> pl.DataFrame:
    devices = _latest(pl.concat(hosts).lazy()).collect()
    if devices.height > MAX_DEVICES:
        raise InputError(
            f"The flows show {devices.height:,} devices, and the limit is {MAX_DEVICES:,}; "
            f"narrow {option('local_net')}."
        )
    if devices.is_empty():
        raise InputError(f"No local address sent or answered a flow; check {option('local_net')}.")
    address = pl.when(_col("device") != _col("device_id")).then("device")
    return devices.sort("device_id").select("device_id", address.alias("address"), "host_name")


def _domains(seen: pl.DataFrame) -> pl.DataFrame:
    """Each device's domains, and how many of them it met only in its later half."""
    name = _col("domain")
    late = name.is_first_distinct() & (2 * pl.int_range(pl.len()) >= pl.len())
    named = seen.select("device_id", domain=_outside_name).drop_nulls()
    return named.group_by("device_id").agg(domains=commonest(name), late_domains=late.sum())


def _with_roles(seen: pl.DataFrame) -> list[str]:
    """Whoever is at either end of a habit that is more than upkeep."""
    rows = seen.lazy().filter(~_col("upkeep"), is_habitual)
    ends = rows.select("device_id", "peer_id").unique().collect()
    return [*ends["device_id"].unique(), *ends["peer_id"].unique()]


def _general_purpose(table: pl.DataFrame, roles: set[str], gaps: Mapping[str, float]) -> list[str]:
    """Phones and computers. One that training saw little of shows itself by coming and going."""
    domains, is_random = _col("domains").list.len().fill_null(0), is_random_mac(_col("device_id"))
    is_away = ~_col("device_id").is_in([id_ for id_, gap in gaps.items() if gap < _AWAY])
    never_settles = (domains >= _GENERAL_DOMAINS) & (_col("late_domains") >= _GENERAL_LATE_DOMAINS)
    is_varied = (domains >= _VARIED_DOMAINS) & (is_random | (is_away & (_col("late_domains") > 0)))
    has_role = _col("device_id").is_in(list(roles))
    only_joined = is_random & is_away & ~has_role & _col("host_name").is_not_null()
    return table.filter(never_settles | is_varied | only_joined)["device_id"].to_list()


def _peaks(runs: Iterable[pl.DataFrame], seconds: float) -> pl.DataFrame:
    """The most of each measure, by habit and direction."""
    windows, keys, measures = Windows(), [*HABIT, "inbound"], [*BY_MINUTE, *BY_HABIT, *BY_DEVICE]
    parts = (measured(run, windows).group_by(keys).agg(_col(measures).max()) for run in runs)
    # A total over less than a whole window is scaled up to one.
    shortfall = {scale: max(1, whole / max(seconds, MINUTE)) for scale, whole in SCALES.items()}
    return pl.concat(parts).with_columns(
        _col(name) * shortfall[name.partition("_")[0]] for name in BY_HABIT
    )


def _most(table: pl.DataFrame, keys: list[str], measures: tuple[str, ...]) -> dict[Any, Any]:
    most = table.group_by(keys).agg(_col(measures).max())
    return most.rows_by_key(keys, named=True, unique=True)


def _busiest_hours(seen: pl.DataFrame) -> dict[str, Any]:
    share = HOUR / _col("duration").clip(HOUR)
    rows = seen.select("device_id", "time", "duration", "is_first", "sent", "received")
    hours = rows.group_by("device_id", _col("time") // HOUR).agg(
        _col("is_first").sum(), (_col("sent", "received") * share).sum()
    )
    return hours.drop("time").group_by("device_id").max().rows_by_key("device_id", unique=True)


class _Totals:
    """What each device did in all, which can be told before its habits are."""

    def __init__(self, parts: Partitions, roaming: pl.DataFrame) -> None:
        self.roles: set[str] = set()
        self.busiest_hours: dict[str, Any] = {}
        self.flows: dict[str, int] = {}
        self.context: set[Context] = set()
        self.has_times, hosts, domains, habits = False, [], [], 0
        for part in parts:
            hosts.append(_hosts(part))
            domains.append(_domains(part))
            self.roles.update(_with_roles(part))
            self.busiest_hours |= _busiest_hours(part)
            self.flows.update(part.group_by("device_id").agg(_col("is_first").sum()).rows())
            shown = part.select(test.any().alias(name) for name, test in _SHOWS.items())
            self.context.update(name for name in _SHOWS if shown[name].item())
            self.has_times |= part["time"].count() > 0
            habitual = with_habit(part, roaming).lazy().filter(is_habitual)
            habits += habitual.select(HABIT).unique().collect().height
        self.devices = _devices(hosts).join(
            pl.concat(domains), "device_id", "left", maintain_order="left"
        )
        if habits > MAX_HABITS:
            raise InputError(
                f"The devices used {habits:,} services in all, and the limit is {MAX_HABITS:,}; "
                "train on days without port scans."
            )


def learn(seen: Spool, directory: Directory, prior: Baseline | None = None) -> Baseline:
    """From what `identified` gives, of which at least one row is `ours`."""
    outage = outage_seconds(seen)
    gaps, seconds = longest_gaps(seen, outage)
    parts = Partitions(_ours(seen), "device_id", _parts(seen))
    roaming = learn_roaming(parts, prior)
    totals = _Totals(parts, roaming)
    general = _general_purpose(totals.devices, totals.roles, gaps)
    general += [id_ for id_, one in prior.devices.items() if one.general_purpose] if prior else []

    def as_known(rows: pl.DataFrame) -> pl.DataFrame:
        return with_habit(rows, roaming).with_columns(
            known=True,
            general=_col("device_id").is_in(general),
            usual_domain="asked",
            stage=pl.lit(None, pl.String),
        )

    peaks = _peaks(map(as_known, _ours(seen)), seconds)
    by_habit, by_device = _most(peaks, HABIT, BY_HABIT), _most(peaks, ["device_id"], BY_DEVICE)
    by_minute, idle = _most(peaks, ["device_id", "inbound"], BY_MINUTE), dict.fromkeys(BY_MINUTE, 0)
    habits: dict[str, list[Habit]] = {}
    calls = Calls()
    for part in map(as_known, parts):
        habits |= learn_habits(part, by_habit)
        calls.add(part)
    devices = {
        id_: Device(
            flows=totals.flows.get(id_, 0),
            outbound=tuple(by_minute.get((id_, False), idle).values()),
            inbound=tuple(by_minute.get((id_, True), idle).values()),
            habits=habits.get(id_, []),
            address=address,
            host_name=host_name,
            general_purpose=id_ in general,
            domains=domains or [],
            peaks=by_device.get(id_, {}),
            busiest_hour=totals.busiest_hours.get(id_, (0, 0, 0)),
            longest_gap=None if id_ in general else gaps.get(id_),
        )
        for id_, address, host_name, domains, _ in totals.devices.rows()
    }
    return Baseline(
        devices=with_flags(devices, calls),
        seconds=max(seconds, 1) if totals.has_times else 0,
        outage=outage,
        context=[name for name in _SHOWS if name in totals.context],
        routers=directory.routers,
        leases={address: mac for address, mac in directory.leases.items() if mac in devices},
    )
