"""The records of nfdump and of Suricata's netflow output, in one form for pairing, and back."""

from abc import ABC, abstractmethod
from dataclasses import replace

import polars as pl

from hedgerow.flows.exporter_records import ExporterRecords
from hedgerow.flows.exporters import REPLY_FLAGS, nfdump_duration, nfdump_ports
from hedgerow.flows.guess import named_like_label
from hedgerow.flows.values import as_text
from hedgerow.readers.batch import Batch
from hedgerow.readers.conn import ONE_WAY_FLAGS, coarse_state, is_refusal

PAIRING_COLUMNS = pl.Schema(
    {
        **dict.fromkeys(("source", "target", "proto", "label", "flag_text"), pl.String()),
        **dict.fromkeys(("source_port", "target_port", "start", "end"), pl.Float64()),
        **dict.fromkeys(("packets", "bytes"), pl.Float64()),
        "flags": pl.Int64(),
        "one_way": pl.Boolean(),
    }
)
ENDPOINT_COLUMNS = ("source", "target", "source_port", "target_port", "proto", "label")


def _view(rows: int, **columns: pl.Series | None) -> pl.DataFrame:
    known = {name: values for name, values in columns.items() if values is not None}
    absent = pl.repeat(None, rows, eager=True)
    return pl.DataFrame(
        {name: known.get(name, absent).cast(kind) for name, kind in PAIRING_COLUMNS.items()}
    )


class OneWayFormat(ABC):
    @abstractmethod
    def view(self, batch: Batch) -> pl.DataFrame:
        """The records in the columns of PAIRING_COLUMNS."""

    @abstractmethod
    def joined(self, batch: Batch, own: pl.DataFrame, reply: pl.DataFrame) -> Batch:
        """The originators' records with their replies, whose view is null where there is none.

        The two views come without ENDPOINT_COLUMNS.
        """


def _span(own: pl.DataFrame, reply: pl.DataFrame) -> pl.Series:
    end = pl.select(pl.max_horizontal(own["end"], reply["end"])).to_series()
    return (end - own["start"]).round(6)


class _Suricata(OneWayFormat):
    def view(self, batch: Batch) -> pl.DataFrame:
        frame = batch.frame
        flags = frame.get_column(ONE_WAY_FLAGS, default=pl.repeat(None, frame.height, eager=True))
        return _view(
            frame.height,
            source=frame["id.orig_h"],
            target=frame["id.resp_h"],
            source_port=frame["id.orig_p"],
            target_port=frame["id.resp_p"],
            proto=frame["proto"],
            start=frame["ts"],
            end=frame["ts"] + frame["duration"].fill_null(0),
            packets=frame["orig_pkts"],
            bytes=frame["orig_ip_bytes"],
            flags=flags,
            one_way=flags.is_not_null(),
        )

    def joined(self, batch: Batch, own: pl.DataFrame, reply: pl.DataFrame) -> Batch:
        frame, paired = batch.frame.drop(ONE_WAY_FLAGS, strict=False), reply["start"].is_not_null()
        state = coarse_state(reply["packets"], is_refusal(own["flags"], reply["flags"]))
        frame = frame.with_columns(
            duration=_span(own, reply).zip_with(paired, frame["duration"]),
            resp_pkts=reply["packets"].fill_null(frame["resp_pkts"]),
            resp_ip_bytes=reply["bytes"].fill_null(frame["resp_ip_bytes"]),
            coarse_state=state.fill_null(frame["coarse_state"]),
        )
        return replace(batch, frame=frame)


class _Nfdump(OneWayFormat):
    def view(self, batch: Batch) -> pl.DataFrame:
        records = ExporterRecords(batch)
        proto = records.protocol("pr")
        assert proto is not None
        source_port, target_port = nfdump_ports(records, proto)
        start = records.seconds(records.spelling("ts") or "")
        label = next((values for values in batch.frame if named_like_label(values.name)), None)
        return _view(
            batch.frame.height,
            source=records.text("sa"),
            target=records.text("da"),
            source_port=source_port,
            target_port=target_port,
            proto=proto,
            label=None if label is None else as_text(label),
            start=start,
            end=start + records.filled(nfdump_duration(records)),
            packets=records.number("ipkt"),
            bytes=records.number("ibyt"),
            flags=records.flags("flg"),
            flag_text=records.text("flg"),
            one_way=records.filled(records.number("opkt")) == 0,
        )

    def joined(self, batch: Batch, own: pl.DataFrame, reply: pl.DataFrame) -> Batch:
        records, paired = ExporterRecords(batch), reply["start"].is_not_null()
        columns = {
            records.spelling(name) or added: values.fill_null(records.filled(records.number(name)))
            for name, added, values in (
                ("opkt", "out_packets", reply["packets"]),
                ("obyt", "out_bytes", reply["bytes"]),
            )
        }
        duration = nfdump_duration(records)
        if duration is not None:
            name = records.spelling("td") or "duration"
            columns[name] = _span(own, reply).zip_with(paired, duration)
        columns[REPLY_FLAGS] = reply["flag_text"]
        if (earlier := records.text(REPLY_FLAGS)) is not None:
            columns[REPLY_FLAGS] = reply["flag_text"].fill_null(earlier)
        return replace(batch, frame=batch.frame.with_columns(**columns))


SURICATA, NFDUMP = _Suricata(), _Nfdump()


def one_way_format_of(batch: Batch) -> OneWayFormat | None:
    """The exporter, if its records may each hold only one direction."""
    if batch.origin.format == "suricata":
        return SURICATA
    is_table = batch.origin.format in ("table", "nfdump")
    return NFDUMP if is_table and ExporterRecords(batch).exporter == "nfdump" else None
