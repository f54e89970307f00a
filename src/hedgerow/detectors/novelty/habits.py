"""Learning each device's habits: its services, their peers, and their largest flows."""

from collections.abc import Iterable

import polars as pl

from hedgerow.detectors.novelty.baseline import HABIT, Baseline, Habit, HabitKey
from hedgerow.detectors.novelty.commands import learn_commands, learn_topics
from hedgerow.detectors.novelty.measures import is_habitual
from hedgerow.detectors.novelty.strangers import HALF_HOUR
from hedgerow.flows.connections import EPHEMERAL_FROM, NTP

MAX_PEERS = 512  # of each sort that a habit or a device keeps
# From this port up, a device that has used so many different ports is taken to use any.
_ROAMING = {EPHEMERAL_FROM: 3, 1024: 50}
_ONE_OFF_PORTS = 5  # of UDP that show the same, as media streams often draw from below 32768
_FAMILY = ["device_id", "serves", "family"]
_STEADY_OUTSIDE_NETWORKS = 4  # more is a pool

_col = pl.col


def with_habit(seen: pl.DataFrame, roaming: pl.DataFrame) -> pl.DataFrame:
    """Adds `habit`: the service, or a range such as udp/1024+ where `roaming` has its `lowest`."""
    seen = seen.with_columns(habit="service")
    if roaming.is_empty():
        return seen
    any_port = pl.format("{}{}+", "family", "lowest")
    return (
        seen.with_columns(family=_col("service").str.head(4))
        .join(roaming, on=_FAMILY, how="left", maintain_order="left")
        .with_columns(
            habit=pl.when(_col("port") >= _col("lowest")).then(any_port).otherwise("habit")
        )
        .drop("family", "lowest")
    )


def known_roaming(baseline: Baseline) -> pl.DataFrame:
    habits = pl.DataFrame(
        [
            (id_, one.serves, one.habit)
            for id_, device in baseline.devices.items()
            for one in device.habits
        ],
        dict(zip(HABIT, (pl.String, pl.Boolean, pl.String), strict=True)),
        orient="row",
    )
    lowest = _col("habit").str.extract(r"/(\d{1,5})\+$").cast(pl.Int32)
    ranges = habits.select(*HABIT[:2], family=_col("habit").str.head(4), lowest=lowest)
    return ranges.drop_nulls().group_by(_FAMILY).min()


def _roaming(seen: pl.DataFrame) -> pl.DataFrame:
    """Media streams and peer-to-peer links pick ports at random.

    A scan's failures do not count, but a UDP stream may go one way.
    """
    port = _col("port")
    ports = (
        seen.lazy()
        .filter(is_habitual, port >= min(_ROAMING), ~_col("upkeep"))
        .group_by("device_id", "serves", "port", family=_col("service").str.head(4))
        .agg(_col("failed").all(), flows=_col("is_first").sum())
        .filter(_col("family").is_in(["tcp/", "udp/"]))
        .collect()
    )
    is_one_off = (_col("family") == "udp/") & (_col("flows") <= 1)
    draws_low = (is_one_off.sum() >= _ONE_OFF_PORTS) & (is_one_off & (port < EPHEMERAL_FROM)).any()
    counts = ~_col("failed") | (port >= EPHEMERAL_FROM)
    ranges = [pl.when(draws_low).then(min(_ROAMING))] + [
        pl.when((counts & (port >= lowest)).sum() >= enough).then(lowest)
        for lowest, enough in sorted(_ROAMING.items())
    ]
    return ports.group_by(_FAMILY).agg(lowest=pl.coalesce(ranges)).drop_nulls()


def learn_roaming(parts: Iterable[pl.DataFrame], prior: Baseline | None) -> pl.DataFrame:
    """Each part has all the rows of some devices."""
    known = [known_roaming(prior)] if prior else []
    return pl.concat([*known, *map(_roaming, parts)]).group_by(_FAMILY).min()


def _peers(seen: pl.LazyFrame) -> pl.LazyFrame:
    """Peers rotate if new ones were still turning up in the later half of a habit's flows."""
    order = pl.int_range(pl.len()).over(HABIT)
    firsts = (
        seen.select(*HABIT, "peer_local", "network", "domain", "time", "has_names")
        .with_columns(late=2 * order >= pl.len().over(HABIT))
        .group_by(*HABIT, "peer_local", "network", maintain_order=True)
        .agg(
            _col("late").all(),
            _col("has_names").any(),
            is_unnamed=_col("domain").is_null().all(),
            lasts=(_col("time") // HALF_HOUR).n_unique() > 1,
        )
    )
    local, late, network = _col("peer_local"), _col("late"), _col("network")
    rotates_local = (local & late).sum() >= 2
    rotates_outside = (~local & late).any() | ((~local).sum() > _STEADY_OUTSIDE_NETWORKS)
    rotates_outside |= _col("habit").first() == NTP
    steady = (local & ~rotates_local) | (~local & ~rotates_outside)
    unnamed = ~local & _col("is_unnamed")
    return firsts.group_by(HABIT).agg(
        networks=network.filter(steady).sort(),
        rotates_local=rotates_local,
        rotates_outside=rotates_outside,
        visited=network.filter(~steady).tail(MAX_PEERS),
        unnamed=network.filter(unnamed).tail(MAX_PEERS),
        looks_up=_col("has_names").any() & ~(unnamed & late & _col("lasts")).any(),
    )


def commonest(values: pl.Expr) -> pl.Expr:
    """The distinct values, by how often they occur."""
    present = values.drop_nulls()
    ranked = present.unique(maintain_order=True).sort_by(
        present.unique_counts(), descending=True, maintain_order=True
    )
    return ranked.head(MAX_PEERS)


def learn_habits(
    seen: pl.DataFrame, peaks: dict[HabitKey, dict[str, float]]
) -> dict[str, list[Habit]]:
    rows = seen.lazy().filter(is_habitual)
    table = (
        rows.group_by(HABIT)
        .agg(
            _col("sent", "received", "duration").max(),
            flows=_col("is_first").sum().clip(1),
            failures=(_col("failed") & _col("is_first")).sum(),
            domains=commonest(_col("domain")),
        )
        .collect()
    )
    table = table.join(_peers(rows).collect(), on=HABIT).sort(
        "flows", *HABIT, descending=[True, *[False] * 3]
    )
    commands, topics = learn_commands(seen), learn_topics(seen)
    habits: dict[str, list[Habit]] = {}
    for row in table.iter_rows(named=True):
        key = row.pop("device_id"), row["serves"], row["habit"]
        habits.setdefault(key[0], []).append(
            Habit(
                **row,
                peaks=peaks.get(key, {}),
                commands=commands.get(key, []),
                topics=topics.get(key, []),
            )
        )
    return habits
