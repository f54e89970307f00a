"""The table of alerts: one row for each flow or event, and each kind that it raises."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields

import polars as pl

from hedgerow.core.arrays import Floats
from hedgerow.core.quantities import MINUTE
from hedgerow.flows.clock import LATEST_TIME

SEVERITIES = ("low", "medium", "high", "critical")
NOBODY = "-"  # in place of a device, a peer or a service
MANY = "*"  # in place of a device, in the incident that those beyond a limit share
MAX_TEXT = 100
MAX_LISTED = 20
_MOST_SKETCHED = 10_000  # of one turn, which fills a sketch
_FOLDED_FROM = 2_000  # alerts in one batch

# Alerts share a turn only if they agree in these.
_WHOSE = ("kind", "joins", "device_id", "inbound", "is_over")
_WHAT = ("service", "detail", "severity", "measure", "window")
# What a model need not say of its alerts.
_DEFAULTS = {
    "severity": pl.lit(SEVERITIES.index("medium")),
    "device_id": pl.col("device"),
    "peer_id": pl.col("peer"),
    **dict.fromkeys(
        ("host_name", "peer_name", "detail", "measure", "apart", "joins"), pl.lit(None, pl.String)
    ),
    **dict.fromkeys(("window", "value", "usual"), pl.lit(0.0)),
    "lingers": pl.lit(1.0),
    "is_absence": pl.lit(False),  # it was noticed at its `row`, but is not about that flow
    "is_over": pl.lit(False),
}


@dataclass(slots=True)
class Alert:
    turn: int
    index: int  # in the table
    kind: str
    severity: int
    score: float
    device_id: str
    device: str
    host_name: str | None
    peer_id: str
    peer: str
    service: str
    detail: str | None
    inbound: bool
    count: int  # of the alerts that it stands for
    flows: int  # among those; the others are events, or later pieces of long flows
    size: float
    measure: str | None
    window: float
    value: float
    usual: float
    apart: str | None  # "service", "peer_id" or "detail": another one gets an incident of its own
    joins: str | None  # another kind of incident that is the same event, if the device has one
    lingers: float  # how many times the usual quiet it takes to close its incident
    is_over: bool  # it closes its incident, as a silent device does by speaking
    start: float
    end: float
    clock: float
    sketched: list[str]  # its peers, or for a shared incident its devices


def completed(alerts: pl.DataFrame) -> pl.DataFrame:
    """With every column that allow-rules and incidents read."""
    return alerts.with_columns(**{n: one for n, one in _DEFAULTS.items() if n not in alerts})


IS_LEADING = pl.col("row").is_first_distinct() | pl.col("is_absence")
"""A flow goes to the incident of its first kind. Absences come after the flows of their row."""


def with_turns(alerts: pl.DataFrame, now: float, full: Mapping[str, list[str]]) -> pl.DataFrame:
    """The leading alerts, each with the `turn` in which it joins an incident.

    In a flood, those of one minute that would add nothing to any list share a turn. `full` has the
    kinds that can open no more incidents, with the devices that have one.
    """
    start = pl.col("time").fill_null(now).clip(0, LATEST_TIME)
    texts = pl.col("device_id", "device", "peer_id", "peer", "service").str.head(MAX_TEXT)
    kept = ["index", "row", "is_first", *(one.name for one in fields(Alert) if one.name in alerts)]
    end = (start + pl.col("duration")).clip(0, LATEST_TIME)
    leading = alerts.lazy().with_row_index().filter(IS_LEADING).select(*kept, start=start, end=end)
    table = leading.with_columns(texts, sketched="peer", turn="index").collect()
    if table.height < max(_FOLDED_FROM, MAX_LISTED * (table["start"] // MINUTE).n_unique()):
        return table
    for kind, devices in full.items():
        is_shared = (pl.col("kind") == kind) & ~pl.col("device_id").is_in(devices)
        table = table.with_columns(
            device_id=pl.when(is_shared).then(pl.lit(MANY)).otherwise("device_id"),
            sketched=pl.when(is_shared).then("device").otherwise("sketched"),
        )
    table = table.with_columns(whose=pl.struct(*_WHOSE, *_WHAT).hash())
    place = pl.struct("whose", "sketched").is_first_distinct().cum_sum().over("whose")
    table = table.with_columns(place=place).with_columns(
        place=pl.col("place").first().over("whose", "sketched").clip(0, MAX_LISTED + 1)
    )
    return table.with_columns(
        turn=pl.col("index").first().over("whose", "place", pl.col("start") // MINUTE)
    )


def in_turn(leading: pl.DataFrame, clocks: Floats) -> Iterator[Alert]:
    """Each turn as its highest alert, with its totals. `clocks` has the time at each `row`."""
    totals = (
        leading.with_row_index("at")
        .group_by("turn", maintain_order=True)
        .agg(
            pl.col("at").get(pl.col("value").arg_max().fill_null(0)),
            pl.col("start", "row").min(),
            pl.col("end", "score").max(),
            pl.col("size").sum(),
            pl.col("sketched").head(_MOST_SKETCHED),
            count=pl.len(),
            flows=pl.col("is_first").sum(),
        )
    )
    table = leading[totals["at"]].with_columns(*totals, clock=clocks[totals["row"].to_numpy()])
    return map(Alert, *(table[item.name].to_list() for item in fields(Alert)))
