"""Context: what a source shows beside its flows, in one form for packets, Zeek and Suricata.

An event is a row with a time and two ends, like a flow. Only sequential models ask for events.
"""

from collections.abc import Iterable
from dataclasses import replace

import polars as pl

from hedgerow.readers.batch import Batch
from hedgerow.readers.conn import COUNTS, ENDS, PORTS

INTERIM = "interim"  # a piece of a conversation that goes on
MACS = ("orig_mac", "resp_mac")
CONTEXT: dict[str, pl.DataType] = {
    **dict.fromkeys(("event", *MACS, "name", "address"), pl.String()),
    **dict.fromkeys(("since", "function", "register", "quantity", "count"), pl.Float64()),
}
EVENTS: dict[str, pl.DataType] = {
    "ts": pl.Float64(),
    **{name: pl.Float64() if name in PORTS else pl.String() for name in ENDS},
    **dict.fromkeys(("proto", "coarse_state"), pl.String()),
    **dict.fromkeys(("duration", *COUNTS), pl.Float64()),
    **CONTEXT,
}
# A captured flow's row has the whole flow, and in these columns what no interim event has told.
LAST_PIECE = {name: f"last_piece.{name}" for name in ("ts", "duration", *COUNTS, "since")}
MAX_NAME = 255  # characters
MAX_HOST_NAMES = 4_096  # that wait for their leases
DNS_PORT, DHCP_SERVER_PORT, DHCP_CLIENT_PORT, MODBUS_PORT, MQTT_PORT = 53, 67, 68, 502, 1883

# By the names that Zeek gives them.
MODBUS_FUNCTIONS = {
    1: "READ_COILS",
    2: "READ_DISCRETE_INPUTS",
    3: "READ_HOLDING_REGISTERS",
    4: "READ_INPUT_REGISTERS",
    5: "WRITE_SINGLE_COIL",
    6: "WRITE_SINGLE_REGISTER",
    7: "READ_EXCEPTION_STATUS",
    8: "DIAGNOSTICS",
    9: "PROGRAM_484",
    10: "POLL_484",
    11: "GET_COMM_EVENT_COUNTER",
    12: "GET_COMM_EVENT_LOG",
    13: "PROGRAM_584_984",
    14: "POLL_584_984",
    15: "WRITE_MULTIPLE_COILS",
    16: "WRITE_MULTIPLE_REGISTERS",
    17: "REPORT_SLAVE_ID",
    18: "PROGRAM_884_U84",
    19: "RESET_COMM_LINK_884_U84",
    20: "READ_FILE_RECORD",
    21: "WRITE_FILE_RECORD",
    22: "MASK_WRITE_REGISTER",
    23: "READ_WRITE_MULTIPLE_REGISTERS",
    24: "READ_FIFO_QUEUE",
    40: "PROGRAM_CONCEPT",
    41: "MULTIPLE_FUNCTION_CODES",
    43: "ENCAP_INTERFACE_TRANSPORT",
    90: "PROGRAM_UNITY",
    91: "OBJECT_MESSAGING",
    125: "FIRMWARE_REPLACEMENT",
    126: "PROGRAM_584_984_2",
    127: "REPORT_LOCAL_ADDRESS",
}
MODBUS_WRITES = (5, 6, 15, 16, 21, 22, 23)
MODBUS_RANGES, MODBUS_SINGLES = (1, 2, 3, 4, 15, 16, 23), (5, 6, 22)  # by what they address


def hardware_address(text: pl.Expr) -> pl.Expr:
    """In one spelling. Null unless it is a single interface's."""
    mac = text.cast(pl.String).str.to_lowercase().str.replace_all("-", ":", literal=True)
    is_unicast = mac.str.contains(r"^[0-9a-f][02468ace](:[0-9a-f]{2}){5}$")
    return pl.when(is_unicast & (mac != "00:00:00:00:00:00")).then(mac)


def as_events(rows: pl.DataFrame) -> pl.DataFrame:
    """In the columns of EVENTS, with null for those that the rows lack."""
    absent = (pl.lit(None).alias(name) for name in EVENTS if name not in rows.columns)
    return rows.with_columns(absent).select(*EVENTS).cast(pl.Schema(EVENTS))


def counted_events(rows: pl.DataFrame) -> pl.DataFrame:
    """Messages as events: names in one spelling, and the repeats of each second in one row."""
    name, event = pl.col("name").str.head(MAX_NAME), pl.col("event")
    is_domain = event.is_in(["question", "answer", "tls"])
    name = pl.when(is_domain).then(name.str.to_lowercase().str.strip_chars_end(".")).otherwise(name)
    rows = as_events(rows).with_columns(name=pl.when(name != "").then(name))
    rows = rows.drop_nulls(["ts", "id.orig_h", "id.resp_h"])
    rows = rows.filter(~is_domain | pl.col("name").is_not_null())
    keys = [*ENDS, "proto", "event", "orig_mac", "name", "address"]
    keys += ["function", "register", "quantity"]
    groups = rows.group_by(*keys, second=pl.col("ts").floor(), maintain_order=True)
    return as_events(
        groups.agg(pl.col("ts").first().round(6), count=pl.col("count").fill_null(1).sum())
    )


def joined_events(parts: Iterable[pl.DataFrame | None]) -> pl.DataFrame | None:
    filled = [part for part in parts if part is not None and part.height]
    return pl.concat(filled) if filled else None


def with_events(batch: Batch, *earlier: pl.DataFrame | None) -> Batch:
    return replace(batch, events=joined_events([*earlier, batch.events]))


def without_context(batch: Batch) -> Batch:
    """The batch as its reader would have given it, had no context been asked for."""
    is_ours = batch.origin.format in ("packets", "suricata")
    added = [*MACS, *LAST_PIECE.values()] if is_ours else []
    return replace(batch, frame=batch.frame.drop(added, strict=False), events=None)


def lease_events(leases: pl.DataFrame) -> pl.DataFrame:
    """From the columns `ts`, `leased`, `server`, `mac` and `name`."""
    ends = (pl.col("leased"), pl.lit(DHCP_CLIENT_PORT), pl.col("server").fill_null("0.0.0.0"))
    return leases.filter(pl.col("leased") != "0.0.0.0").select(
        "ts",
        "name",
        **dict(zip(ENDS, (*ends, pl.lit(DHCP_SERVER_PORT)), strict=True)),
        proto=pl.lit("udp"),
        event=pl.lit("lease"),
        orig_mac=hardware_address(pl.col("mac")),
    )


def with_modbus_range(requests: pl.DataFrame) -> pl.DataFrame:
    """Numbers for the function and its range, where logs differ in what they leave unset."""
    function, register, quantity = (
        pl.col(name).cast(pl.Int64, strict=False) for name in ("function", "register", "quantity")
    )
    is_single = function.is_in(MODBUS_SINGLES) & register.is_not_null()
    has_range = function.is_in(MODBUS_RANGES)
    return requests.filter(function.is_not_null()).with_columns(
        function,
        register=pl.when(is_single | has_range).then(register),
        quantity=pl.when(is_single).then(1).when(has_range).then(quantity),
    )


def is_ip_address(text: pl.Expr) -> pl.Expr:
    return text.str.contains(r"^(\d{1,3}(\.\d{1,3}){3}|[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]*)$")
