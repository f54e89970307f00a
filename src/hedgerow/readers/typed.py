"""Sources that carry their own types or cells: frames, Parquet files and Excel workbooks."""

import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from hedgerow.core.errors import InputError, listed
from hedgerow.readers.batch import Batch, Origin
from hedgerow.readers.grid import HEADER_SEARCH_ROWS, find_header, without_filler
from hedgerow.readers.names import clean_header
from hedgerow.readers.streams import InputFile

BATCH_CELLS = 8_000_000
MAX_WORKBOOK_BYTES = 2**30


def is_parquet(head: bytes) -> bool:
    return head.startswith(b"PAR1")


def is_workbook(head: bytes) -> bool:
    """A zip file whose first member is one of a workbook's own."""
    parts = (b"[Content_Types].xml", b"_rels/", b"docProps/", b"xl/", b"customXml/", b"mimetype")
    return head.startswith(b"PK\x03\x04") and head[30:64].startswith(parts)


def _sliced(table: pl.LazyFrame | pl.DataFrame, name: str) -> Iterator[Batch]:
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
    return _sliced(_from_pandas(frame) if hasattr(frame, "iloc") else frame, "the frame")


def read_parquet(file: InputFile, content: Iterator[bytes]) -> Iterator[Batch]:
    with file.on_disk(content) as path:
        try:
            yield from _sliced(pl.scan_parquet(path, glob=False), file.name)
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
            raise InputError(f"{file.name} is not a whole Parquet file.") from None


def _cells(book: Any, sheet: str) -> pl.DataFrame:
    """A sheet as text. Numbers are read apart, as the library rounds them in text."""
    text, exact = (
        pl.DataFrame(book.load_sheet(sheet, header_row=None, dtypes=kind))
        for kind in ("string", "float")
    )
    rounded = [
        (shown.cast(pl.Float64, strict=False) != number)
        for shown, number in zip(text, exact, strict=True)
    ]
    return pl.DataFrame(
        [
            number.cast(pl.String).zip_with(differs.fill_null(False), shown)
            for shown, number, differs in zip(text, exact, rounded, strict=True)
        ]
    )


def _sheets(path: Path, origin: str) -> dict[str, pl.DataFrame]:
    import fastexcel

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
                raise InputError(f"{origin} expands to over 1 GiB, the limit; save it as CSV.")
        book = fastexcel.read_excel(path)
        return {name: _cells(book, name) for name in book.sheet_names}
    except (zipfile.BadZipFile, fastexcel.FastExcelError):
        raise InputError(f"{origin} is not an Excel workbook that can be read.") from None


def read_workbook(file: InputFile, content: Iterator[bytes]) -> Iterator[Batch]:
    with file.on_disk(content, ".xlsx") as path:
        sheets = _sheets(path, file.name)
    tables = {}
    for name, cells in sheets.items():
        index = find_header(cells.head(HEADER_SEARCH_ROWS).rows())
        if index is not None and cells.height > index + 1:
            header = cells.row(index)
            tables[name] = without_filler(cells[index + 1 :], header)
            tables[name].columns = clean_header(header, file.name)
    if not tables:
        raise InputError(f"{file.name} has no sheet with a header row and data.")
    if len(tables) > 1:
        raise InputError(
            f"{file.name} has tables on the sheets {listed(tables)}; "
            "save the one with flows as a file of its own."
        )
    return _sliced(tables.popitem()[1], file.name)
