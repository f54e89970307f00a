"""The columns of a connection record, and their types, whichever log they came from."""

from typing import TypeVar

import polars as pl

Values = TypeVar("Values", pl.Series, pl.Expr)

UNSET = "-"
OTHER_PROTOCOL = "unknown_transport"  # Zeek's name for any but TCP, UDP and ICMP
PORTS = ("id.orig_p", "id.resp_p")
COUNTS = ("orig_pkts", "orig_ip_bytes", "resp_pkts", "resp_ip_bytes")
ENDS = ("id.orig_h", "id.orig_p", "id.resp_h", "id.resp_p")
PORTABLE = ("ts", *ENDS, "proto", "duration", *COUNTS, "coarse_state")
EARLIER = "earlier_bytes"  # in live capture, what a long flow's earlier records held
ONE_WAY_FLAGS = "one_way_flags"  # the TCP flags of a record that holds one direction; else null
FIN, SYN, RST, PSH, ACK = 0x01, 0x02, 0x04, 0x08, 0x10
ETHERNET_BYTES, VLAN_TAG_BYTES = 14, 4
EPHEMERAL_FROM = 32_768  # the ports that clients are given
IDLE_SECONDS = 60  # after which a captured flow ends
_NUMBERS = {"ts", "duration", "orig_bytes", "resp_bytes", "missed_bytes", EARLIER, *PORTS, *COUNTS}
_REQUIRED = {"ts", "id.orig_h", "id.resp_h"}
MAX_EPOCH_SECONDS = 1e11  # the year 5138; a larger time is in a finer unit


def has_flag(flags: Values, flag: int) -> Values:
    return (flags & flag) > 0


def is_refusal(sent: Values, reply: Values) -> Values:
    """From each side's TCP flags: whether a SYN got a reset."""
    return has_flag(sent, SYN) & has_flag(reply, RST) & ~has_flag(reply, SYN)


def coarse_state(reply: Values, refused: Values | bool) -> pl.Expr:
    """`reply` is the packets or bytes that came back."""
    return (
        pl.when(refused)
        .then(pl.lit("rejected"))
        .when(reply == 0)
        .then(pl.lit("unanswered"))
        .when(reply > 0)
        .then(pl.lit("answered"))
    )


def epoch_seconds(time: pl.Expr) -> pl.Expr:
    """A Unix time in seconds, or in milli-, micro- or nanoseconds, as seconds."""
    unit = pl.lit(1.0)
    for finer in (1e3, 1e6, 1e9):
        unit = pl.when(time >= MAX_EPOCH_SECONDS * finer / 1e3).then(finer).otherwise(unit)
    return time / unit


def iso_seconds(text: pl.Expr) -> pl.Expr:
    """ISO 8601 with an offset or Z, as seconds since 1970; null for anything else."""
    time = text.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f%#z", strict=False, time_unit="us")
    return time.dt.epoch("us") / 1e6


def _number(name: str, cells: pl.DataFrame) -> pl.Expr:
    # Cast here, as an expression would parse the text again for each use of it.
    value = pl.lit(cells[name].cast(pl.Float64, strict=False))
    if name == "ts":
        value = epoch_seconds(value)
        if cells[name].str.contains("T", literal=True).any():
            value = value.fill_null(iso_seconds(pl.col(name)))
    if name in PORTS:
        return pl.when(value.is_between(0, 65535)).then(value).cast(pl.Int64, strict=False)
    if name in ("ts", "duration"):
        value = value.round(6)  # Zeek's TSV has six decimals, and its JSON has all of them
    # A clock that steps back gives a negative duration.
    return pl.when(value.is_finite() & (value >= 0).or_(name == "duration")).then(value)


def typed_records(cells: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series]:
    """From text with null for unset: typed rows, and which of them are malformed."""
    frame = cells.select(
        (_number(name, cells) if name in _NUMBERS else pl.col(name).fill_null(UNSET)).alias(name)
        for name in cells.columns
    )
    bad = pl.repeat(False, cells.height, eager=True)
    for values in cells:
        if values.name in _REQUIRED:
            bad |= values.is_null()
        if values.name in _NUMBERS and frame[values.name].null_count() > values.null_count():
            bad |= frame[values.name].is_null() & values.is_not_null()
    return frame, bad
