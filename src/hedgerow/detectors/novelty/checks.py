"""Flows against the baseline. Each check gives a strength, and 1 is where it starts to alert."""

import numpy as np
import polars as pl

from hedgerow.detectors.novelty.baseline import HABIT, Baseline, with_habit
from hedgerow.detectors.novelty.state import NoveltyState
from hedgerow.detectors.novelty.windows import MEASURES

# A flow that fails several checks is put down to the first.
KINDS = ("fan-out", "rate", "new-device", "new-service", "new-peer", "failures", "size")
STRENGTHS = [f"strength.{kind}" for kind in KINDS]
BURSTS = {"fan-out": "peers", "failures": "failures", "rate": "flows"}
BURST_FACTOR = 3
BURST_FLOORS = {"flows": 60, "peers": 20, "failures": 20}
SIZE_LIMITS = {"sent": (5, 20_000), "received": (10, 1_000_000)}  # a factor, and a floor in bytes
ENOUGH_FLOWS = 20  # of one habit, before its peers and sizes are trusted
STRONGEST_POSSIBLE = 1e12
_NEW_DEVICE = 1.5
# With a server that it knows, a client may change transport: DNS to TCP, HTTPS to and from QUIC.
_FALLBACKS = {"udp/53": "tcp/53", "tcp/443": "udp/443", "udp/443": "tcp/443"}

_col = pl.col
_HABIT_COLUMNS: dict[str, pl.DataType] = {
    **dict.fromkeys(("device", "habit"), pl.String()),
    **dict.fromkeys(("serves", "rotates_local", "rotates_outside"), pl.Boolean()),
    **dict.fromkeys(("flows", "sent", "received", "duration"), pl.Float64()),
    "networks": pl.List(pl.String),
}
_RENAMED = {"flows": "habit_flows", "sent": "most_sent", "received": "most_received"}
_RENAMED |= {"duration": "longest", "networks": "network"}


def _size_strength(measure: str) -> pl.Expr:
    """Few flows say little about the largest, and a longer flow may carry more in proportion."""
    factor, floor = SIZE_LIMITS[measure]
    doubt = 1 + ENOUGH_FLOWS / _col("habit_flows").clip(1)
    longer = (_col("duration") / _col("longest").clip(60)).clip(1)
    return _col(measure) / (factor * doubt * longer * _col(f"most_{measure}")).clip(floor)


def _strengths() -> dict[str, pl.Expr]:
    news = _col("known") & ~_col("upkeep")
    rotates = pl.when("peer_local").then("rotates_local").otherwise("rotates_outside")
    familiar = _col("met").is_not_null() | (_col("shared").is_not_null() & ~_col("peer_local"))
    stranger = news & ~rotates & ~familiar
    # A service seen in several outside networks is found by name, and may well move again.
    spread = pl.when("peer_local").then(1).otherwise(_col("outside_networks").clip(1) ** 3)
    never_used = 1.5 + (1 + _col("device_flows") / _col("device_habits").clip(1)).log10()
    bursts = {
        kind: _col(measure) / (BURST_FACTOR * _col(f"most_{measure}")).clip(BURST_FLOORS[measure])
        for kind, measure in BURSTS.items()
    }
    return bursts | {
        "failures": bursts["failures"] * _col("failed"),
        "new-device": pl.when(_col("arrival") == "new-device").then(_NEW_DEVICE),
        "new-service": pl.when(
            (news & _col("habit_flows").is_null()) | (stranger & _col("fallback"))
        )
        .then(never_used)
        .when(_col("arrival") == "new-service")
        .then(_NEW_DEVICE),
        "new-peer": pl.when(stranger & ~_col("fallback")).then(
            (_col("habit_flows") / (ENOUGH_FLOWS * spread)).sqrt().clip(0, 2)
        ),
        "size": pl.max_horizontal(map(_size_strength, SIZE_LIMITS)),
        **{way: _size_strength(way) for way in SIZE_LIMITS},
    }


def _habit_table(baseline: Baseline) -> pl.DataFrame:
    rows = [
        {"device": address, **habit.model_dump()}
        for address, device in baseline.devices.items()
        for habit in device.habits
    ]
    habits = pl.DataFrame(rows, _HABIT_COLUMNS).rename(_RENAMED)
    outside = _col("network").list.eval(pl.element().str.contains("/", literal=True)).list.sum()
    habits = habits.with_columns(fallback=False, outside_networks=outside.cast(pl.Float64))
    fallbacks = habits.filter(_col("habit").is_in(list(_FALLBACKS))).with_columns(
        _col("habit").replace(_FALLBACKS), fallback=True
    )
    return pl.concat([habits, fallbacks]).unique(HABIT, keep="first")


class BaselineChecks:
    """The baseline as tables to join."""

    def __init__(self, baseline: Baseline) -> None:
        devices = baseline.devices
        habits = _habit_table(baseline)
        peers = (
            habits.filter(_col("network").list.len() > 0)
            .select(*HABIT, "network")
            .explode("network")
        )
        self._habits = habits.drop("network")
        self._met = peers.unique().with_columns(met=True)
        self._shared = peers.select("habit", "network").unique().with_columns(shared=True)
        self._common = habits["habit"].unique().implode()
        self._roaming = (
            habits.select("device", "serves", family=_col("habit").str.head(4))
            .with_columns(lowest=habits["habit"].str.extract(r"/(\d{1,5})\+$").cast(pl.Int32))
            .drop_nulls()
            .unique(["device", "serves", "family"], keep="first")
        )
        peaks = [f"most_{measure}" for measure in MEASURES]
        self._devices = pl.DataFrame(
            [
                (address, inbound, True, one.flows, len(one.habits), *peak)
                for address, one in devices.items()
                for inbound, peak in ((False, one.outbound), (True, one.inbound))
            ],
            ["device", "inbound", "known", "device_flows", "device_habits", *peaks],
            orient="row",
        )
        # A new device is held to the busiest of the known ones.
        self._busiest = self._devices.select(peaks).max().row(0, named=True)

    def __call__(self, seen: pl.DataFrame, state: NoveltyState) -> pl.DataFrame:
        """The observed flows, with what was found out about each, and a strength for each kind."""
        table = with_habit(seen, self._roaming).lazy()
        for other, keys in (
            (self._devices, ["device", "inbound"]),
            (self._habits, HABIT),
            (self._met, [*HABIT, "network"]),
            (self._shared, ["habit", "network"]),
        ):
            table = table.join(other.lazy(), on=keys, how="left", maintain_order="left")
        found = table.with_columns(
            *(_col(name).fill_null(most) for name, most in self._busiest.items()),
            known=_col("known").fill_null(False),
            common=_col("upkeep") | _col("habit").is_in(self._common),
        ).collect()
        # A probe of an address that nothing answers for does not show a device.
        newcomer = found["ours"] & ~found["known"] & ~(found["inbound"] & found["failed"])
        countable = found["time"].is_not_null() & (found["earlier"] == 0)  # a long flow, once
        counts = np.zeros((found.height, len(MEASURES)), np.int64)
        for windows, chosen in ((state.known, found["known"]), (state.unknown, newcomer)):
            if (timed := chosen & countable).any():
                counted = found.select("device", "inbound", "time", "peer", "failed").filter(timed)
                counts[timed.to_numpy()] = windows.count(counted)
        arrival = pl.repeat(None, found.height, dtype=pl.String, eager=True)
        if newcomer.any():
            kinds = pl.Series(state.arrivals(found.filter(newcomer)), dtype=pl.String)
            arrival = arrival.scatter(newcomer.arg_true(), kinds)
        found = found.with_columns(arrival=arrival, **dict(zip(MEASURES, counts.T, strict=True)))
        return found.with_columns(
            value.fill_null(0.0).clip(0, STRONGEST_POSSIBLE).alias(f"strength.{name}")
            for name, value in _strengths().items()
        )
