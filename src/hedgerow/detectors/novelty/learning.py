"""From a history of flows and events to a baseline."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from hedgerow.core.errors import InputError
from hedgerow.core.options import option
from hedgerow.core.quantities import HOUR, MINUTE
from hedgerow.detectors.novelty.baseline import HABIT, MAX_DEVICES, Baseline, Context, Device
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
from hedgerow.detectors.novelty.review import with_flags
from hedgerow.detectors.novelty.silence import Presence, SavedPresence, longest_gaps, outage_seconds
from hedgerow.detectors.novelty.windows import Windows
from hedgerow.flows.addresses import Networks
from hedgerow.flows.connections import judging_time, observe

ROWS_AT_ONCE = 50_000  # bounds the memory of the joins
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
_outside_name = pl.coalesce("asked", pl.when(_col("traffic")).then("domain"))


def identified(
    history: pl.DataFrame, local: Networks, prior: Baseline | None = None
) -> tuple[pl.DataFrame, Directory]:
    """A whole history in time order as its devices saw it, and who had which address at its end."""
    if not (times := judging_time(history)).is_sorted():
        history = history.sort(times, maintain_order=True)
    parts = [observe(part, local) for part in history.iter_slices(ROWS_AT_ONCE)]
    directory = Directory(first_directory(pl.concat(parts)), prior)
    return pl.concat(map(directory.identify, parts)), directory


def _devices(seen: pl.DataFrame) -> pl.DataFrame:
    """Each local host that sent or answered something, with its latest address."""
    is_answer = _col("peer_local") & _col("traffic") & ~_col("failed") & ~_col("to_group")
    acting = seen.lazy().filter(~(_col("inbound") & _col("failed")))
    ends = [
        seen.lazy().filter(is_answer).select("time", device_id="peer_id", device="peer"),
        acting.select("time", "device_id", "device", "host_name"),
    ]
    is_v6 = _col("device").str.contains(":", literal=True)
    devices = (
        pl.concat(ends, how="diagonal")
        .group_by("device_id")
        .agg(
            address=_col("device").sort_by(~is_v6, "time").last(),
            host_name=_col("host_name").drop_nulls().last(),
        )
        .collect()
    )
    if devices.height > MAX_DEVICES:
        raise InputError(
            f"The flows show {devices.height:,} devices, and the limit is {MAX_DEVICES:,}; "
            f"narrow {option('local_net')}."
        )
    if devices.is_empty():
        raise InputError(f"No local address sent or answered a flow; check {option('local_net')}.")
    return devices.sort("device_id").with_columns(
        address=pl.when(_col("address") != _col("device_id")).then("address")
    )


def _domains(seen: pl.DataFrame) -> pl.DataFrame:
    """Each device's domains, and how many of them it met only in its later half."""
    name = _col("domain")
    late = name.is_first_distinct() & (2 * pl.int_range(pl.len()) >= pl.len())
    named = seen.select("device_id", domain=_outside_name).drop_nulls()
    return named.group_by("device_id").agg(domains=commonest(name), late_domains=late.sum())


def _general_purpose(
    table: pl.DataFrame, seen: pl.DataFrame, gaps: Mapping[str, float]
) -> list[str]:
    """Phones and computers. One that training saw little of shows itself by coming and going."""
    domains, is_random = _col("domains").list.len().fill_null(0), is_random_mac(_col("device_id"))
    is_away = ~_col("device_id").is_in([id_ for id_, gap in gaps.items() if gap < _AWAY])
    never_settles = (domains >= _GENERAL_DOMAINS) & (_col("late_domains") >= _GENERAL_LATE_DOMAINS)
    is_varied = (domains >= _VARIED_DOMAINS) & (is_random | (is_away & (_col("late_domains") > 0)))
    roles = (
        seen.lazy()
        .filter(~_col("upkeep"), is_habitual)
        .select("device_id", "peer_id")
        .unique()
        .collect()
    )
    has_role = _col("device_id").is_in([*roles["device_id"].unique(), *roles["peer_id"].unique()])
    only_joined = is_random & is_away & ~has_role & _col("host_name").is_not_null()
    return table.filter(never_settles | is_varied | only_joined)["device_id"].to_list()


def _peaks(seen: pl.DataFrame, seconds: float) -> pl.DataFrame:
    """The most of each measure, by habit and direction."""
    windows, keys, measures = Windows(), [*HABIT, "inbound"], [*BY_MINUTE, *BY_HABIT, *BY_DEVICE]
    parts = (
        measured(part, windows).group_by(keys).agg(_col(measures).max())
        for part in seen.iter_slices(ROWS_AT_ONCE)
    )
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
    hours = seen.group_by("device_id", _col("time") // HOUR).agg(
        _col("is_first").sum(), (_col("sent", "received") * share).sum()
    )
    return hours.drop("time").group_by("device_id").max().rows_by_key("device_id", unique=True)


def learn(seen: pl.DataFrame, directory: Directory, prior: Baseline | None = None) -> Baseline:
    """From what `identified` gives, of which at least one row is `ours`."""
    outage = outage_seconds(seen)
    listened = Presence(SavedPresence(), outage).listen(seen["time"])[1]
    gaps, seconds = longest_gaps(seen, listened), float(listened[-1])
    seen = seen if seen["ours"].all() else seen.filter("ours")
    table = _devices(seen).join(_domains(seen), "device_id", "left", maintain_order="left")
    general = _general_purpose(table, seen, gaps)
    general += [id_ for id_, one in prior.devices.items() if one.general_purpose] if prior else []
    seen = with_habit(seen, learn_roaming(seen, prior)).with_columns(
        known=True,
        general=_col("device_id").is_in(general),
        usual_domain="asked",
        stage=pl.lit(None, pl.String),
    )
    peaks = _peaks(seen, seconds)
    habits = learn_habits(seen, _most(peaks, HABIT, BY_HABIT))
    by_minute = _most(peaks, ["device_id", "inbound"], BY_MINUTE)
    by_device, hours = _most(peaks, ["device_id"], BY_DEVICE), _busiest_hours(seen)
    flows = dict(seen.group_by("device_id").agg(_col("is_first").sum()).rows())
    idle = dict.fromkeys(BY_MINUTE, 0)
    devices = {
        id_: Device(
            flows=flows.get(id_, 0),
            outbound=tuple(by_minute.get((id_, False), idle).values()),
            inbound=tuple(by_minute.get((id_, True), idle).values()),
            habits=habits.get(id_, []),
            address=address,
            host_name=host_name,
            general_purpose=id_ in general,
            domains=domains or [],
            peaks=by_device.get(id_, {}),
            busiest_hour=hours.get(id_, (0, 0, 0)),
            longest_gap=None if id_ in general else gaps.get(id_),
        )
        for id_, address, host_name, domains, _ in table.rows()
    }
    shown = seen.select(test.any().alias(name) for name, test in _SHOWS.items()).row(0)
    return Baseline(
        devices=with_flags(devices, seen),
        seconds=max(seconds, 1) if seen["time"].count() else 0,
        outage=outage,
        context=[name for name, is_shown in zip(_SHOWS, shown, strict=True) if is_shown],
        routers=directory.routers,
        leases={address: mac for address, mac in directory.leases.items() if mac in devices},
    )
