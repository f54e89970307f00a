"""The table of alerts: one row for each flow or event, and each kind that it raises."""

from collections.abc import Iterator
from dataclasses import dataclass, fields

import polars as pl

from hedgerow.core.arrays import Floats
from hedgerow.core.sketch import sketch_bits
from hedgerow.flows.clock import LATEST_TIME

SEVERITIES = ("low", "medium", "high", "critical")
NOBODY = "-"  # in place of a device, a peer or a service
MAX_TEXT = 100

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
    is_first: bool  # or else an event, or a later piece of a long flow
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
    peer_bit: int


def completed(alerts: pl.DataFrame) -> pl.DataFrame:
    """With every column that allow-rules and incidents read."""
    return alerts.with_columns(**{n: one for n, one in _DEFAULTS.items() if n not in alerts})


IS_LEADING = pl.col("row").is_first_distinct() | pl.col("is_absence")
"""A flow goes to the incident of its first kind. Absences come after the flows of their row."""


def in_turn(alerts: pl.DataFrame, clocks: Floats, now: float) -> Iterator[Alert]:
    """Each flow under its first kind. `clocks` has the time at each `row`."""
    start = pl.col("time").fill_null(now).clip(0, LATEST_TIME)
    table = (
        alerts.with_row_index()
        .filter(IS_LEADING)
        .with_columns(
            pl.col("device_id", "device", "peer_id", "peer", "service").str.head(MAX_TEXT),
            start=start,
            end=(start + pl.col("duration")).clip(0, LATEST_TIME),
        )
    )
    columns = [table[item.name].to_list() for item in fields(Alert)[:-2]]
    return map(Alert, *columns, clocks[table["row"]].tolist(), sketch_bits(table["peer"]))
