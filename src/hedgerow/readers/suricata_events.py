"""Events from Suricata's dns, tls, dhcp, modbus and mqtt records."""

from typing import Any

import polars as pl

from hedgerow.readers.conn import iso_seconds
from hedgerow.readers.events import (
    DHCP_SERVER_PORT,
    DNS_PORT,
    EVENTS,
    MAX_HOST_NAMES,
    MAX_NAME,
    MODBUS_PORT,
    MQTT_PORT,
    as_events,
    counted_events,
    is_ip_address,
    lease_events,
    with_modbus_range,
)
from hedgerow.readers.lines import read_json_objects

_col = pl.col


def _object(*texts: str, **others: Any) -> pl.Struct:
    return pl.Struct({**dict.fromkeys(texts, pl.String), **others})


_TEXTS, _RANGE = pl.List(pl.String), _object("address", "quantity")
_RECORDS: dict[str, pl.DataType] = {
    "dns": _object(
        "type",
        "rrname",
        "rdata",
        queries=pl.List(_object("rrname")),
        answers=pl.List(_object("rdata")),
        grouped=_object(A=_TEXTS, AAAA=_TEXTS),
    ),
    "tls": _object("sni"),
    "quic": _object("sni"),
    "dhcp": _object("dhcp_type", "client_mac", "assigned_ip", "hostname"),
    "modbus": _object(request=_object("function_raw", read=_RANGE, write=_RANGE)),
    "mqtt": _object(publish=_object("topic"), subscribe=_object(topics=pl.List(_object("topic")))),
}
EVENT_TYPES = list(_RECORDS)
_COMMON = ("timestamp", "event_type", "src_ip", "src_port", "dest_ip", "dest_port", "proto")


def _field(record: str, *path: str) -> pl.Expr:
    value = _col(record)
    for name in path:
        value = value.struct.field(name)
    return value


def _each(items: pl.Expr, name: str) -> pl.Expr:
    return items.list.eval(pl.element().struct.field(name))


def _events(
    rows: pl.DataFrame, event: str, server_port: int | None = None, **columns: pl.Expr
) -> pl.DataFrame:
    """Some releases give a reply the ends of its packet, and others those of its flow."""
    is_turned = (_col("src_port") == (server_port or -1)) & (_col("dest_port") != _col("src_port"))
    ends = {
        f"id.{side}_{part}": pl.when(is_turned).then(f"{other}_{name}").otherwise(f"{own}_{name}")
        for side, own, other in (("orig", "src", "dest"), ("resp", "dest", "src"))
        for part, name in (("h", "ip"), ("p", "port"))
    }
    return rows.select("ts", "proto", event=pl.lit(event), **ends, **columns)


def _exploded(rows: pl.DataFrame, name: str) -> pl.DataFrame:
    return rows.filter(_col(name).list.len() > 0).explode(name)


def _dns(rows: pl.DataFrame) -> list[pl.DataFrame]:
    """Version 1 has a record for each answer, 2 lists or groups them, and 3 lists queries too."""
    rows = rows.filter((_col("src_port") == DNS_PORT) | (_col("dest_port") == DNS_PORT))
    name = pl.coalesce(
        _field("dns", "rrname"), _each(_field("dns", "queries"), "rrname").list.first()
    )
    asks, none = _field("dns", "type").is_in(["query", "request"]), pl.lit([], _TEXTS)
    grouped = [_field("dns", "grouped", kind).fill_null(none) for kind in ("A", "AAAA")]
    addresses = _each(_field("dns", "answers"), "rdata").fill_null(
        pl.concat_list(*grouped, _field("dns", "rdata"))
    )
    answers = _events(rows.filter(~asks), "answer", DNS_PORT, name=name, address=addresses)
    return [
        _events(rows.filter(asks), "question", DNS_PORT, name=name),
        _exploded(answers, "address").filter(is_ip_address(_col("address"))),
    ]


def _server_names(rows: pl.DataFrame) -> list[pl.DataFrame]:
    return [_events(rows, "tls", name=pl.coalesce(_field("tls", "sni"), _field("quic", "sni")))]


def _modbus(rows: pl.DataFrame) -> list[pl.DataFrame]:
    register, quantity = (
        pl.coalesce(_field("modbus", "request", access, name) for access in ("write", "read"))
        for name in ("address", "quantity")
    )
    columns = {"function": _field("modbus", "request", "function_raw"), "register": register}
    return [with_modbus_range(_events(rows, "modbus", MODBUS_PORT, **columns, quantity=quantity))]


def _mqtt(rows: pl.DataFrame) -> list[pl.DataFrame]:
    """A record has the ends of its first message, which may be the broker's."""
    source, target = _col("src_port"), _col("dest_port")
    rows = rows.filter((target == MQTT_PORT) | ((source != MQTT_PORT) & (target < source)))
    published = rows.filter(_field("mqtt", "publish").is_not_null())
    filters = _each(_field("mqtt", "subscribe", "topics"), "topic")
    return [
        _events(published, "publish", name=_field("mqtt", "publish", "topic")),
        _exploded(_events(rows, "subscribe", name=filters), "name"),
    ]


class SuricataEvents:
    """Takes one log's records in order."""

    def __init__(self) -> None:
        self._host_names = pl.DataFrame(schema={"mac": pl.String, "name": pl.String})

    def _dhcp(self, rows: pl.DataFrame) -> list[pl.DataFrame]:
        """The host name is in the client's request, which only the extended log has."""
        is_servers = _col("src_port") == DHCP_SERVER_PORT
        rows = rows.select(
            "ts",
            kind=_field("dhcp", "dhcp_type"),
            leased=_field("dhcp", "assigned_ip"),
            server=pl.when(is_servers).then("src_ip").otherwise("dest_ip"),
            mac=_field("dhcp", "client_mac"),
            name=_field("dhcp", "hostname").str.head(MAX_NAME),
        )
        rows = pl.concat([self._host_names, rows], how="diagonal")
        named = rows.select("mac", "name").drop_nulls()
        named = named.unique("mac", keep="last", maintain_order=True)
        self._host_names = named.tail(MAX_HOST_NAMES)
        rows = rows.with_columns(_col("name").forward_fill().over("mac"))
        return [lease_events(rows.filter(kind="ack"))]

    def read(self, objects: list[bytes]) -> pl.DataFrame:
        """From records whose type is one of EVENT_TYPES. One in another layout gives no event."""
        rows, _ = read_json_objects(objects, dict.fromkeys(_COMMON, pl.String()) | _RECORDS)
        rows = rows.with_columns(
            _col("src_port", "dest_port").cast(pl.Int64, strict=False),
            _col("proto").str.to_lowercase(),
            ts=iso_seconds(_col("timestamp")),
        )
        readers = {"dns": _dns, "dhcp": self._dhcp, "modbus": _modbus, "mqtt": _mqtt}
        parts = [
            as_events(part)
            for (kind,), some in rows.group_by("event_type", maintain_order=True)
            for part in readers.get(str(kind), _server_names)(some)
        ]
        events = pl.concat([pl.DataFrame(schema=EVENTS), *parts])
        return counted_events(events.sort("ts", maintain_order=True))
