"""From what a file holds to one row for each flow, whatever profile then reads it."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from hedgerow.flows.exporter_records import ExporterRecords
from hedgerow.flows.pairing import paired
from hedgerow.flows.values import as_text
from hedgerow.readers.batch import Batch
from hedgerow.readers.names import by_key, column_key

# IoT-23 joins these with spaces, and tables that were made from its logs keep them so.
_JOINED = ("tunnel_parents", "label", "detailed-label")


def tidied(batch: Batch) -> Batch:
    if batch.origin.format != "table":
        return batch
    present = by_key(batch.frame.columns)
    if (joined := present.get(column_key(" ".join(_JOINED)))) and "label" not in present:
        cells = as_text(batch.frame[joined]).str.extract_groups(r"^(?:(\S+)\s+)??(\S+)\s+(\S+)$")
        parts = cells.struct.rename_fields(list(_JOINED)).struct.unnest()
        batch = replace(batch, frame=batch.frame.drop(joined).with_columns(parts))
    records = ExporterRecords(batch)
    if records.exporter == "argus":  # whose management records describe the sensor
        proto = pl.col(records.spelling("proto") or "").cast(pl.String).str.strip_chars()
        is_flow = batch.frame.select(proto.str.to_lowercase().ne_missing("man")).to_series()
        return batch.filter(is_flow.to_numpy())
    return batch


def as_conversations(batches: Iterator[Batch]) -> Iterator[Batch]:
    return paired(map(tidied, batches))
