"""The baseline as tables, joined to each row. No flagged habit is extended to another device."""

from collections.abc import Iterable
from typing import Any

import polars as pl

from hedgerow.detectors.novelty.baseline import HABIT, Baseline, Device, Habit
from hedgerow.detectors.novelty.habits import known_roaming, with_habit
from hedgerow.detectors.novelty.identity import is_random_mac
from hedgerow.detectors.novelty.measures import BY_DEVICE, BY_HABIT, BY_MINUTE

# With a server that it knows, a client may change transport: DNS to TCP, HTTPS to and from QUIC.
_FALLBACKS = {"udp/53": "tcp/53", "tcp/443": "udp/443", "udp/443": "tcp/443"}

_col = pl.col
_TEXTS = ("device_id", "habit", "network", "domain", "peer_key")
_TRUTHS = (
    "serves",
    "inbound",
    "general",
    "rotates_local",
    "rotates_outside",
    "looks_up",
    "met_unnamed",
)


def _table(columns: list[str], rows: Iterable[tuple[Any, ...]]) -> pl.DataFrame:
    schema = {
        n: pl.String if n in _TEXTS else pl.Boolean if n in _TRUTHS else pl.Float64 for n in columns
    }
    return pl.DataFrame(list(rows), schema, orient="row")


def _most(measures: Iterable[str]) -> list[str]:
    return [f"most_{measure}" for measure in measures]


def _device_table(baseline: Baseline) -> pl.DataFrame:
    columns = ["device_id", "inbound", "general", "device_flows", "device_habits"]
    rows = (
        (
            id_,
            inbound,
            one.general_purpose,
            one.flows,
            len(one.habits),
            *minute,
            *(one.peaks.get(n, 0) for n in BY_DEVICE),
        )
        for id_, one in baseline.devices.items()
        for inbound, minute in ((False, one.outbound), (True, one.inbound))
    )
    return _table([*columns, *_most(BY_MINUTE), *_most(BY_DEVICE)], rows).with_columns(known=True)


def _habit_table(habits: list[tuple[str, Device, Habit]]) -> pl.DataFrame:
    columns = [*HABIT, "rotates_local", "rotates_outside", "looks_up", "habit_flows"]
    columns += [
        "most_sent",
        "most_received",
        "longest",
        "outside_networks",
        "habit_domains",
        *_most(BY_HABIT),
    ]
    rows = (
        (
            *(id_, one.serves, one.habit, one.rotates_local, one.rotates_outside, one.looks_up),
            *(one.flows, one.sent, one.received, one.duration, sum("/" in n for n in one.networks)),
            len(one.domains),
            *(one.peaks.get(name, 0) for name in BY_HABIT),
        )
        for id_, _, one in habits
    )
    return _table(columns, rows)


def _with_fallbacks(table: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    others = table.filter(_col("habit").is_in(list(_FALLBACKS))).with_columns(
        _col("habit").replace(_FALLBACKS)
    )
    both = pl.concat([table.with_columns(fallback=False), others.with_columns(fallback=True)])
    return both.unique(keys, keep="first")


def _domain_table(baseline: Baseline) -> pl.DataFrame:
    """A device may call what others of its model call."""
    of_make: dict[int | None, set[str]] = {}
    for device in (one for one in baseline.devices.values() if one.make is not None):
        of_make.setdefault(device.make, set()).update(
            domain
            for one in device.habits
            for domain in one.domains
            if not device.is_flagged(one, domain)
        )
    pairs = (
        (id_, domain)
        for id_, one in baseline.devices.items()
        for domain in {*one.domains, *of_make.get(one.make, ())}
    )
    return _table(["device_id", "domain"], pairs)


def _looked_up(rows: pl.DataFrame, table: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """The table's other columns, for each row. Only the keys go through the join, for speed."""
    if table.is_empty() or not rows[keys[-1]].count():
        return table.drop(keys).clear(rows.height)
    return rows.select(keys).join(table, keys, "left", maintain_order="left").drop(keys)


class Lookups:
    def __init__(self, baseline: Baseline) -> None:
        devices = baseline.devices
        habits = [(id_, device, one) for id_, device in devices.items() for one in device.habits]
        met = (
            (id_, one.serves, one.habit, network, network in unnamed)
            for id_, _, one in habits
            for unnamed in [set(one.unnamed)]
            for network in (*one.networks, *one.visited)
        )
        shared = (
            (one.habit, network)
            for _, device, one in habits
            for network in one.networks
            if not any(device.is_flagged(one, peer) for peer in (network, *one.domains))
        )
        of_phones = {
            (one.habit, network)
            for _, device, one in habits
            if device.general_purpose and not device.is_flagged(one)
            for network in one.networks
        }
        refused = (
            (id_, flag.serves, flag.service, flag.peer)
            for id_, device in devices.items()
            for flag in device.flags
            if flag.rejected and flag.peer
        )
        domains, at_peer = _domain_table(baseline), [*HABIT, "network"]
        device_table, habit_table = _device_table(baseline), _habit_table(habits)
        self._joins = [
            (device_table, ["device_id", "inbound"]),
            (_with_fallbacks(habit_table, HABIT), HABIT),
            (
                _with_fallbacks(_table([*at_peer, "met_unnamed"], met), at_peer).drop("fallback"),
                at_peer,
            ),
            (
                _with_fallbacks(_table(["habit", "network"], shared), ["habit", "network"]).select(
                    "habit", "network", shared=True
                ),
                ["habit", "network"],
            ),
            (
                _table([*HABIT, "peer_key"], refused).unique().with_columns(refused=True),
                [*HABIT, "peer_key"],
            ),
            (
                _table(["habit", "network"], of_phones).with_columns(of_phones=True),
                ["habit", "network"],
            ),
            (domains.with_columns(own_domain=True), ["device_id", "domain"]),
            (
                domains.select("device_id", asked="domain", usual_domain="domain"),
                ["device_id", "asked"],
            ),
        ]
        self._roaming, self._has_names = known_roaming(baseline), "names" in baseline.context
        sound = [(device, one.habit) for _, device, one in habits if not device.is_flagged(one)]
        self._common = list({name for _, name in sound})
        self._common += [_FALLBACKS[name] for name in self._common if name in _FALLBACKS]
        self._personal = list({name for device, name in sound if device.general_purpose})
        # A new device is held to the busiest of the known ones.
        is_sound = _col("device_id").is_in(
            [id_ for id_, one in devices.items() if not one.is_suspect]
        )
        self._busiest = {
            name: table.filter(is_sound)[name].max() or 0.0
            for table, measures in (
                (device_table, (*BY_MINUTE, *BY_DEVICE)),
                (habit_table, BY_HABIT),
            )
            for name in _most(measures)
        }

    def __call__(self, seen: pl.DataFrame) -> pl.DataFrame:
        table = with_habit(seen, self._roaming)
        if not self._has_names:  # every name would be new
            table = table.with_columns(domain=pl.lit(None, pl.String), has_names=False)
        table = table.with_columns(peer_key=pl.coalesce("domain", "network"))
        table = table.hstack(
            [one for other, keys in self._joins for one in _looked_up(table, other, keys)]
        )
        known = _col("known").is_not_null()
        is_guest = is_random_mac(_col("device_id")) & bool(self._personal)
        general = _col("general").fill_null(is_guest)
        return (
            table.lazy()
            .with_columns(
                _col(
                    "shared", "of_phones", "refused", "own_domain", "fallback", "looks_up"
                ).fill_null(False),
                *(
                    pl.when(known).then(_col(name).fill_null(0)).otherwise(most).alias(name)
                    for name, most in self._busiest.items()
                ),
                known=known,
                general=general,
                usual_domain=pl.when(general).then("asked").otherwise("usual_domain"),
                common=_col("habit").is_in(self._common),
                common_to_phones=_col("habit").is_in(self._personal),
            )
            .collect()
        )
