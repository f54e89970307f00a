"""Excel workbooks that have one sheet of flows."""

import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from hedgerow.core.errors import InputError, listed
from hedgerow.readers.batch import Batch
from hedgerow.readers.grid import HEADER_SEARCH_ROWS, find_header, without_filler
from hedgerow.readers.names import clean_header
from hedgerow.readers.streams import InputFile
from hedgerow.readers.typed import in_batches

MAX_WORKBOOK_BYTES = 2**30


def is_workbook(head: bytes) -> bool:
    """A zip file whose first member is one of a workbook's own."""
    parts = (b"[Content_Types].xml", b"_rels/", b"docProps/", b"xl/", b"customXml/", b"mimetype")
    return head.startswith(b"PK\x03\x04") and head[30:64].startswith(parts)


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
    return in_batches(tables.popitem()[1], file.name)
