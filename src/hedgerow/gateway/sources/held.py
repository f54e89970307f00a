"""Rows that a source has read and not yet given, as JSON for its position."""

from typing import Any

import polars as pl

from hedgerow.readers.batch import Batch, Origin

_TYPES = {str(kind): kind for kind in (pl.Float64, pl.Int64, pl.String)}


def saved_frame(frame: pl.DataFrame) -> dict[str, Any]:
    return {
        values.name: [str(values.dtype), values.to_list()]
        if str(values.dtype) in _TYPES
        else ["String", values.cast(pl.String).to_list()]
        for values in frame
        if not values.dtype.is_nested()
    }


def restored_frame(saved: dict[str, Any]) -> pl.DataFrame:
    return pl.DataFrame([pl.Series(n, cells, _TYPES[kind]) for n, (kind, cells) in saved.items()])


def saved_batch(batch: Batch) -> dict[str, Any]:
    origin = batch.origin
    return {"name": origin.name, "format": origin.format, "columns": saved_frame(batch.frame)}


def restored_batch(saved: dict[str, Any]) -> Batch:
    return Batch(restored_frame(saved["columns"]), Origin(saved["name"], saved["format"]))
