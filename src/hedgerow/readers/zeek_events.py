"""Events from the logs that Zeek writes beside conn.log, in TSV or JSON."""

import re
from collections.abc import Callable, Mapping

import polars as pl

from hedgerow.readers.batch import Origin
from hedgerow.readers.conn import ENDS, UNSET, typed_records
from hedgerow.readers.events import (
    DNS_PORT,
    MODBUS_FUNCTIONS,
    as_events,
    counted_events,
    is_ip_address,
    joined_events,
    lease_events,
    with_modbus_range,
)
from hedgerow.readers.lines import BOM, LineParser, Parsed, json_objects, read_json_objects
from hedgerow.readers.zeek import ZeekText, is_zeek_text

_col = pl.col
_LISTS = ("answers", "topics")
_TEXTS = ["proto", "query", "server_name", "assigned_addr", "assigned_ip", "server_addr", "mac"]
_TEXTS += ["host_name", "func", "pdu_type", "request_response", "network_direction", "address"]
_TEXTS += ["quantity", "from_client", "topic", "action"]
_FIELDS = ("ts", *ENDS, *_TEXTS, *_LISTS)
_JSON = {name: pl.List(pl.String) if name in _LISTS else pl.String() for name in _FIELDS}
_CODES = {name: code for code, name in MODBUS_FUNCTIONS.items()}


def _unescaped(text: str) -> str:
    raw = re.sub(
        rb"\\\\|\\x([0-9a-f]{2})",
        lambda found: bytes.fromhex(found[1].decode()) if found[1] else b"\\",
        text.encode(),
    )
    return raw.decode(errors="backslashreplace")


def _events(rows: pl.DataFrame, event: str, **columns: pl.Expr | str) -> pl.DataFrame:
    proto = _col("proto").fill_null("tcp")
    return rows.select("ts", *ENDS, "row", proto, event=pl.lit(event), **columns)


def _dns(rows: pl.DataFrame) -> pl.DataFrame:
    rows = rows.filter(_col("id.resp_p") == DNS_PORT)
    answers = rows.filter(_col("answers").list.len() > 0).explode("answers")
    answers = answers.filter(is_ip_address(_col("answers")))
    parts = [
        _events(rows, "question", name="query"),
        _events(answers, "answer", name="query", address="answers"),
    ]
    return pl.concat(parts, how="diagonal").sort("row", maintain_order=True)


def _dhcp(rows: pl.DataFrame) -> pl.DataFrame:
    leased = pl.coalesce("assigned_addr", "assigned_ip")  # the latter before Zeek 2.6
    server = pl.coalesce("server_addr", "id.resp_h")
    return lease_events(rows.select("ts", "mac", leased=leased, server=server, name="host_name"))


def _modbus(rows: pl.DataFrame) -> pl.DataFrame:
    """Releases of Zeek and of CISA's package mark responses in different ways, or not at all."""
    direction = pl.coalesce("pdu_type", "request_response", "network_direction", pl.lit(""))
    name = _col("func").str.strip_suffix("_EXCEPTION")
    number = name.str.extract(r"^unknown-(\d{1,3})$").cast(pl.Int64) % 128
    return with_modbus_range(
        _events(
            rows.filter(~direction.str.to_lowercase().str.starts_with("resp")),
            "modbus",
            function=name.replace_strict(_CODES, default=number, return_dtype=pl.Int64),
            register=_col("address"),
            quantity=_col("quantity"),
        )
    )


def _subscriptions(rows: pl.DataFrame) -> pl.DataFrame:
    is_wanted = (_col("action") == "MQTT::SUBSCRIBE") & (_col("topics").list.len() > 0)
    return _events(rows.filter(is_wanted).explode("topics"), "subscribe", name="topics")


SIDE_LOGS: dict[str, Callable[[pl.DataFrame], pl.DataFrame]] = {
    "dhcp": _dhcp,
    "dns": _dns,
    "ssl": lambda rows: _events(rows, "tls", name="server_name"),
    "modbus": _modbus,
    "modbus_detailed": _modbus,
    "mqtt_publish": lambda rows: _events(
        rows.filter(_col("from_client").is_in(["T", "true"])), "publish", name="topic"
    ),
    "mqtt_subscribe": _subscriptions,
}


def joined_logs(events: Mapping[str, pl.DataFrame]) -> pl.DataFrame | None:
    """From each log's events of one stretch of time. Both Modbus logs may have a request."""
    if "modbus" in events and "modbus_detailed" in events:
        plain = events["modbus"].join(
            events["modbus_detailed"], [*ENDS, "function"], "anti", maintain_order="left"
        )
        events = {**events, "modbus": plain}
    return joined_events(events.values())


def _as_events(rows: pl.DataFrame, kind: str) -> pl.DataFrame:
    events = as_events(SIDE_LOGS[kind](rows.with_row_index("row")))
    escaped = events["name"].filter(events["name"].str.contains("\\", literal=True)).unique()
    plain = _col("name").replace(escaped, pl.Series(map(_unescaped, escaped), dtype=pl.String))
    return counted_events(events.with_columns(plain) if len(escaped) else events)


def events_of_json(objects: list[bytes], kind: str) -> tuple[pl.DataFrame, list[int]]:
    """The events, and the indices of the objects that are malformed."""
    schema = _JSON | {name.replace(".", "_"): pl.String() for name in ENDS}
    cells, refused = read_json_objects(objects, schema)
    ends = (pl.coalesce(name, name.replace(".", "_")) for name in ENDS)
    times, is_bad = typed_records(cells.select("ts"))
    ports = _col("id.orig_p", "id.resp_p").cast(pl.Int64, strict=False)
    rows = cells.with_columns(*times, *ends).with_columns(ports).filter(~is_bad)
    return _as_events(rows, kind), refused + is_bad.arg_true().to_list()


def _events_of_text(frame: pl.DataFrame, kind: str) -> pl.DataFrame:
    def column(name: str) -> pl.Expr:
        if name not in frame.columns:
            return pl.lit(None, _JSON[name])
        if frame.schema[name] != pl.String:
            return _col(name)
        text = pl.when(~_col(name).is_in([UNSET, "(empty)"])).then(name)
        return text.str.split(",") if name in _LISTS else text

    rows = frame.with_columns(column(name).alias(name) for name in _FIELDS)
    return _as_events(rows.cast({"id.resp_p": pl.Int64}), kind)


class SideLog(LineParser):
    """Its frames are events. `kind` is one of SIDE_LOGS."""

    def __init__(self, origin: Origin, kind: str) -> None:
        super().__init__(origin)
        self._kind, self._text = kind, ZeekText(origin, is_conn=False)

    @property
    def header(self) -> bytes:
        return self._text.header

    def parse(self, block: bytes) -> Parsed:
        is_json = block.removeprefix(BOM).lstrip().startswith(b"{")
        if is_zeek_text(block) or (self.header and not is_json):
            frames, malformed = self._text.parse(block)
            return Parsed([_events_of_text(frame, self._kind) for frame in frames], malformed)
        objects, _, malformed = json_objects(block)
        events, refused = events_of_json(objects, self._kind)
        return Parsed([events], malformed + refused)
