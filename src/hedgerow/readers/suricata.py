"""The flow and netflow events of Suricata's eve.json, in the portable columns."""

import polars as pl

from hedgerow.readers.conn import (
    COUNTS,
    ETHERNET_BYTES,
    ONE_WAY_FLAGS,
    OTHER_PROTOCOL,
    PORTABLE,
    VLAN_TAG_BYTES,
    coarse_state,
    is_refusal,
    iso_seconds,
    typed_records,
)
from hedgerow.readers.events import MACS
from hedgerow.readers.names import folded

_FLOW = ("pkts_toserver", "bytes_toserver", "pkts_toclient", "bytes_toclient", "start", "end")
_PLAIN = ("event_type", "src_ip", "src_port", "dest_ip", "dest_port", "proto", "vlan")
EVE_SCHEMA: dict[str, pl.DataType] = {
    **dict.fromkeys((*_PLAIN, "icmp_type", "icmp_code"), pl.String()),
    "flow": pl.Struct(dict.fromkeys(_FLOW, pl.String)),
    "tcp": pl.Struct(dict.fromkeys(("tcp_flags_ts", "tcp_flags_tc"), pl.String)),
}
NETFLOW_SCHEMA: dict[str, pl.DataType] = {
    "netflow": pl.Struct(dict.fromkeys(("pkts", "bytes", "start", "end"), pl.String)),
    "tcp": pl.Struct(dict.fromkeys(("tcp_flags", "tcp_flags_ts", "tcp_flags_tc"), pl.String)),
}
_ETHER = ("src_macs", "dest_macs")
ETHER_SCHEMA: dict[str, pl.DataType] = {
    "ether": pl.Struct(dict.fromkeys(_ETHER, pl.List(pl.String)))
}
_PROTOCOLS = {"tcp": "tcp", "udp": "udp", "icmp": "icmp", "ipv6-icmp": "icmp"}


def _flags(field: str) -> pl.Expr:
    return pl.col("tcp").struct.field(field).str.to_integer(base=16, strict=False).fill_null(0)


def _netflow_as_flow(events: pl.DataFrame) -> pl.DataFrame:
    """Each netflow event as a flow with no reply, marked so that it is paired later."""
    is_one_way, own = pl.col("event_type") == "netflow", pl.col("netflow").struct.field
    cells = (own("pkts"), own("bytes"), pl.lit("0"), pl.lit("0"), own("start"), own("end"))
    as_flow = pl.struct(cell.alias(name) for name, cell in zip(_FLOW, cells, strict=True))
    return events.with_columns(
        pl.when(is_one_way).then(_flags("tcp_flags")).alias(ONE_WAY_FLAGS),
        flow=pl.when(is_one_way).then(as_flow).otherwise("flow"),
        event_type=pl.col("event_type").replace("netflow", "flow"),
    )


def _ip_bytes(side: str) -> pl.Expr:
    """Suricata counts whole frames. Padding in the shortest ones cannot be told, and stays."""
    tags = pl.col("vlan").str.count_matches(r"\d+").fill_null(0)
    link = (ETHERNET_BYTES + VLAN_TAG_BYTES * tags) * pl.col(f"{side}_pkts")
    return (pl.col(f"{side}_ip_bytes") - link).clip(0)


def flow_events(events: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series]:
    """The flows among the events, and which events are malformed."""
    kinds = events["event_type"].drop_nulls().unique()
    if not (tidy := pl.select(folded(pl.lit(kinds).str.strip_chars())).to_series()).equals(kinds):
        events = events.with_columns(pl.col("event_type").replace(kinds, tidy))
    marks = [ONE_WAY_FLAGS] if "netflow" in events.columns else []
    events = _netflow_as_flow(events) if marks else events
    if "ether" in events.columns:
        own = (pl.col("ether").struct.field(field).list.first() for field in _ETHER)
        events, marks = events.with_columns(**dict(zip(MACS, own, strict=True))), [*marks, *MACS]
    flow = pl.col("flow").struct.field
    cells = {
        "ts": flow("start"),
        "id.orig_h": pl.col("src_ip"),
        "id.orig_p": pl.coalesce("src_port", "icmp_type", pl.lit("0")),
        "id.resp_h": pl.col("dest_ip"),
        "id.resp_p": pl.coalesce("dest_port", "icmp_code", pl.lit("0")),
        **{name: flow(field) for name, field in zip(COUNTS, _FLOW, strict=False)},
    }
    typed, bad = typed_records(events.select(**cells))
    bad |= typed.select(pl.any_horizontal(pl.col(COUNTS).is_null())).to_series()
    refused = is_refusal(_flags("tcp_flags_ts"), _flags("tcp_flags_tc"))
    frame = typed.hstack(events.select("proto", "vlan", "flow", "tcp", *marks)).with_columns(
        proto=folded(pl.col("proto").str.strip_chars()).replace_strict(
            _PROTOCOLS, default=OTHER_PROTOCOL
        ),
        duration=(iso_seconds(flow("end")) - pl.col("ts")).round(6),
        orig_ip_bytes=_ip_bytes("orig"),
        resp_ip_bytes=_ip_bytes("resp"),
        coarse_state=coarse_state(pl.col("resp_pkts"), refused),
    )
    wanted = (events["event_type"] == "flow").fill_null(False)
    malformed = wanted & bad | events["event_type"].is_null()
    return frame.select(*PORTABLE, *marks).filter(wanted & ~bad), malformed
