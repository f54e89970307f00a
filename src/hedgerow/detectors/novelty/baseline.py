"""What was normal in training: each device's habits and its busiest minute."""

from typing import Annotated, Self

import numpy as np
import polars as pl
from pydantic import Field

from hedgerow.core.errors import InputError
from hedgerow.core.options import option
from hedgerow.core.validation import StrictModel
from hedgerow.detectors.novelty.windows import MEASURES, RateWindows
from hedgerow.flows.connections import EPHEMERAL_FROM, NTP

MAX_DEVICES = 20_000
MAX_HABITS = 500_000
HABIT = ["device", "serves", "habit"]
# From this port up, a device that has used so many different ports is taken to use any.
_ROAMING = {EPHEMERAL_FROM: 3, 1024: 50}
_STEADY_OUTSIDE_NETWORKS = 4  # more is a pool

Amount = Annotated[float, Field(ge=0)]
Count = Annotated[int, Field(ge=0, lt=2**62)]


class Habit(StrictModel):
    """One service that a device uses, or serves to the outside."""

    habit: str
    serves: bool
    flows: Count
    failures: Count
    sent: Amount  # the most in one flow, as are the next two
    received: Amount
    duration: Amount
    networks: list[str]  # its steady peers: local addresses, and outside networks
    rotates_local: bool
    rotates_outside: bool


class Device(StrictModel):
    flows: Count
    outbound: tuple[Count, Count, Count]  # the most flows, peers and failures in a minute
    inbound: tuple[Count, Count, Count]
    habits: list[Habit]


class Baseline(StrictModel):
    devices: Annotated[dict[str, Device], Field(min_length=1, max_length=MAX_DEVICES)]

    @classmethod
    def learn(cls, seen: pl.DataFrame) -> Self:
        """From observed flows in time order, of which at least one is `ours`."""
        seen = seen.filter("ours")
        answering = seen.filter(
            "peer_local", ~pl.col("failed"), ~pl.col("peer").str.ends_with(".255")
        )
        acting = seen.filter(~(pl.col("inbound") & pl.col("failed")))
        addresses = pl.concat([acting["device"], answering["peer"]]).unique().sort()
        if len(addresses) > MAX_DEVICES:
            raise InputError(
                f"The flows show {len(addresses):,} devices, and the limit is {MAX_DEVICES:,}; "
                f"narrow {option('local_net')}."
            )
        if addresses.is_empty():
            raise InputError(
                f"No local address sent or answered a flow; check {option('local_net')}."
            )
        flows, peaks = dict(seen["device"].value_counts().rows()), _peaks(seen)
        habits = _habits(seen)
        return cls(
            devices={
                address: Device(
                    flows=flows.get(address, 0),
                    outbound=peaks.get((address, False), (0, 0, 0)),
                    inbound=peaks.get((address, True), (0, 0, 0)),
                    habits=habits.get(address, []),
                )
                for address in addresses
            }
        )


def with_habit(seen: pl.DataFrame, roaming: pl.DataFrame) -> pl.DataFrame:
    """Adds `habit`: the service, or a range such as udp/1024+ where `roaming` has its `lowest`."""
    seen = seen.with_columns(habit="service")
    if roaming.is_empty():
        return seen
    any_port = pl.format("{}{}+", "family", "lowest")
    return (
        seen.with_columns(family=pl.col("service").str.head(4))
        .join(roaming, on=["device", "serves", "family"], how="left", maintain_order="left")
        .with_columns(
            habit=pl.when(pl.col("port") >= pl.col("lowest")).then(any_port).otherwise("habit")
        )
        .drop("family", "lowest")
    )


def _roaming(seen: pl.DataFrame) -> pl.DataFrame:
    """Media streams and peer-to-peer links pick ports at random. A scan's failures do not count."""
    ports = (
        seen.filter(~pl.col("failed") | (pl.col("port") >= EPHEMERAL_FROM), ~pl.col("upkeep"))
        .select("device", "serves", "port", family=pl.col("service").str.head(4))
        .filter(pl.col("family").is_in(["tcp/", "udp/"]))
        .unique()
    )
    ranges = [
        pl.when((pl.col("port") >= lowest).sum() >= enough).then(lowest)
        for lowest, enough in sorted(_ROAMING.items())
    ]
    return ports.group_by("device", "serves", "family").agg(lowest=pl.coalesce(ranges)).drop_nulls()


def _peers(seen: pl.DataFrame) -> pl.DataFrame:
    """Peers rotate if new ones were still turning up in the later half of a habit's flows."""
    order = pl.int_range(pl.len()).over(HABIT)
    firsts = (
        seen.with_columns(late=2 * order >= pl.len().over(HABIT))
        .group_by(*HABIT, "peer_local", "network")
        .agg(pl.col("late").all())
    )
    local, late = pl.col("peer_local"), pl.col("late")
    rotates_local = (local & late).sum() >= 2
    rotates_outside = (~local & late).any() | ((~local).sum() > _STEADY_OUTSIDE_NETWORKS)
    rotates_outside |= pl.col("habit").first() == NTP
    steady = (local & ~rotates_local) | (~local & ~rotates_outside)
    return firsts.group_by(HABIT).agg(
        networks=pl.col("network").filter(steady).sort(),
        rotates_local=rotates_local,
        rotates_outside=rotates_outside,
    )


def _habits(seen: pl.DataFrame) -> dict[str, list[Habit]]:
    seen = with_habit(seen.filter(~(pl.col("inbound") & pl.col("failed"))), _roaming(seen))
    table = seen.group_by(HABIT).agg(
        pl.col("sent", "received", "duration").max(),
        flows=pl.len(),
        failures=pl.col("failed").sum(),
    )
    if table.height > MAX_HABITS:
        raise InputError(
            f"The devices used {table.height:,} services in all, and the limit is {MAX_HABITS:,}; "
            "train on days without port scans."
        )
    table = table.join(_peers(seen), on=HABIT).sort(
        "flows", *HABIT, descending=[True, *[False] * 3]
    )
    habits: dict[str, list[Habit]] = {}
    for row in table.iter_rows(named=True):
        habits.setdefault(row.pop("device"), []).append(Habit(**row))
    return habits


def _peaks(seen: pl.DataFrame) -> dict[tuple[str, bool], tuple[int, int, int]]:
    timed, windows = seen.filter(pl.col("time").is_not_null()), RateWindows()
    counts = [windows.count(part) for part in timed.iter_slices(100_000)]
    if not counts:
        return {}
    measured = timed.select("device", "inbound").hstack(
        pl.from_numpy(np.concatenate(counts), schema=list(MEASURES), orient="row")
    )
    return {row[:2]: row[2:] for row in measured.group_by("device", "inbound").max().rows()}
