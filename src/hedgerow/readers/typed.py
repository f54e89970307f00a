"""Sources that carry their own types: Polars and pandas frames, and Parquet files."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from hedgerow.core.errors import InputError
from hedgerow.readers.batch import Batch, Origin
from hedgerow.readers.names import clean_header
from hedgerow.readers.streams import InputFile

BATCH_CELLS = 8_000_000


def is_parquet(head: bytes) -> bool:
    return head.startswith(b"PAR1")


def in_batches(table: pl.LazyFrame | pl.DataFrame, name: str) -> Iterator[Batch]:
    names = clean_header(table.collect_schema().names(), name)
    origin, step = Origin(name), BATCH_CELLS // max(len(names), 16)
    rows = table.lazy().select(pl.len()).collect().item()
    for start in range(0, max(rows, 1), step):
        part = table.slice(start, step)
        frame = part.collect() if isinstance(part, pl.LazyFrame) else part
        frame.columns = names
        frame = frame.with_columns(pl.col(pl.Duration).dt.total_nanoseconds() / 1e9)
        yield Batch(frame, origin, start)


def _from_pandas(frame: Any) -> pl.DataFrame:
    """Column by column, since Polars' own conversion needs PyArrow and refuses mixed columns."""
    columns = {}
    for index, name in enumerate(clean_header(map(str, frame.columns), "the frame")):
        values = frame.iloc[:, index]
        if values.dtype.kind in "iufbMm" and values.to_numpy().dtype != object:
            array = values.to_numpy()
            is_time = array.dtype.kind in "Mm"  # Polars takes only some of their units
            columns[name] = pl.Series(
                array.astype(f"{array.dtype.kind}8[ns]") if is_time else array
            )
        else:
            text = values.astype("string").to_numpy(dtype=object, na_value=None)
            columns[name] = pl.Series(text.tolist(), dtype=pl.String)
    return pl.DataFrame(columns)


def is_frame(source: object) -> bool:
    return isinstance(source, pl.DataFrame | pl.LazyFrame) or hasattr(source, "iloc")


def read_frame(frame: Any) -> Iterator[Batch]:
    return in_batches(_from_pandas(frame) if hasattr(frame, "iloc") else frame, "the frame")


def read_parquet(file: InputFile, content: Iterator[bytes]) -> Iterator[Batch]:
    with file.on_disk(content) as path:
        try:
            yield from in_batches(pl.scan_parquet(path, glob=False), file.name)
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
            raise InputError(f"{file.name} is not a whole Parquet file.") from None
