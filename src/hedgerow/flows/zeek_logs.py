"""Made-up flows and events, written as the JSON logs that Zeek would keep of them."""

from pathlib import Path

import polars as pl

from hedgerow.readers.conn import COUNTS, ENDS, PORTS
from hedgerow.readers.events import MODBUS_FUNCTIONS

_col = pl.col
_ID = (
    _col("ts"),
    pl.format("C{}x{}", (_col("ts") * 1e3).cast(pl.Int64), "id.orig_h").alias("uid"),
    *ENDS,
)


def _logs(rows: pl.DataFrame) -> dict[str, pl.DataFrame]:
    def of(event: str | None) -> pl.DataFrame:
        return rows.filter(_col("event").eq_missing(event))

    asked = ["ts", *ENDS, "name"]
    answers = of("answer").group_by(asked).agg(answers="address")
    state = _col("coarse_state").replace({"answered": "SF", "unanswered": "S0", "rejected": "REJ"})
    return {
        "dhcp": of("lease").select(
            "ts",
            server_addr="id.resp_h",
            mac="orig_mac",
            host_name="name",
            assigned_addr="id.orig_h",
            msg_types=pl.lit(["REQUEST", "ACK"]),
        ),
        "dns": of("question")
        .join(answers, asked, "left", maintain_order="left")
        .select(*_ID, "proto", "answers", query="name", qtype_name=pl.lit("A")),
        "ssl": of("tls").select(*_ID, server_name="name"),
        "modbus_detailed": of("modbus").select(
            *_ID,
            "quantity",
            func=_col("function").replace_strict(MODBUS_FUNCTIONS, default=None),
            address="register",
        ),
        "mqtt_publish": of("publish").select(*_ID, from_client=True, topic="name"),
        "mqtt_subscribe": of("subscribe").select(
            *_ID, action=pl.lit("MQTT::SUBSCRIBE"), topics=pl.concat_list("name")
        ),
        "conn": of(None).select(
            *_ID,
            "proto",
            "duration",
            *COUNTS,
            conn_state=state,
            orig_l2_addr="orig_mac",
            resp_l2_addr="resp_mac",
        ),
    }


def write_logs(rows: pl.DataFrame, folder: Path) -> None:
    """Appends to the logs in `folder`, and to conn.log last, so that `watch` can follow them."""
    folder.mkdir(parents=True, exist_ok=True)
    whole = _col(*PORTS, *COUNTS, "function", "register", "quantity").cast(pl.Int64)
    for name, log in _logs(rows.with_columns(whole)).items():
        if log.height:
            with (folder / f"{name}.log").open("ab") as stream:
                log.write_ndjson(stream)
