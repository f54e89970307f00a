"""Grids of text cells: reading them, finding the header, and dropping rows that hold no flow."""

import re
from collections import Counter
from collections.abc import Sequence

import polars as pl

HEADER_SEARCH_ROWS = 100
_BLANK = ["", "-"]
_TOTAL = r"(?i)^(grand |sub)?(totals?|sum):?$"
_NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")
_ADDRESS_OR_TIME = re.compile(r"\d{1,3}(\.\d{1,3}){3}|[\d/-]{8,10}[ T]\d\d?:\d\d.*")


def _filled(row: Sequence[str | None]) -> list[str]:
    return [cell.strip() for cell in row if cell and cell.strip()]


def _looks_like_names(cells: list[str]) -> bool:
    if any(map(_ADDRESS_OR_TIME.fullmatch, cells)):
        return False
    numbers = [cell for cell in cells if _NUMBER.fullmatch(cell)]
    counted_columns = len(numbers) > 2 and numbers == [str(i) for i in range(len(numbers))]
    return counted_columns or 4 * len(numbers) < len(cells)


def find_header(rows: Sequence[Sequence[str | None]]) -> int | None:
    """The first row that is about as full as the rows of data, if it holds names."""
    widths = Counter(len(cells) for cells in map(_filled, rows) if len(cells) > 1)
    if not widths:
        return None
    usual = max(widths, key=lambda width: (widths[width], width))
    for index, cells in enumerate(map(_filled, rows)):
        if len(cells) > max(1, 0.7 * usual):
            return index if _looks_like_names(cells) else None
    return None


def without_filler(frame: pl.DataFrame, header: Sequence[str | None]) -> pl.DataFrame:
    """The rows of a frame of text, less empty ones, repeats of the header, and totals."""
    cells = [pl.nth(i).str.strip_chars(" \t\r\ufeff").fill_null("") for i in range(frame.width)]
    names = [(name or "").strip().lower() for name in header]
    # Two columns find the few suspects, so that ordinary rows cost almost nothing.
    first, *_, last = [i for i, name in enumerate(names) if name]
    total = cells[first].str.contains(_TOTAL)
    ends = (cells[i].str.to_lowercase().is_in([*_BLANK, names[i]]) for i in (first, last))
    suspects = frame.select(pl.all_horizontal(ends) | total).to_series()
    if not suspects.any():
        return frame
    empty = pl.all_horizontal(cell.is_in(_BLANK) for cell in cells)
    repeated = pl.all_horizontal(
        cell.str.to_lowercase() == name for cell, name in zip(cells, names, strict=True)
    )
    total &= pl.any_horizontal(cell == "" for cell in cells)
    filler = frame.filter(suspects).select(empty | repeated | total).to_series()
    return frame.filter(~suspects.scatter(suspects.arg_true(), filler))


def text_cells(
    lines: bytes, separator: str, names: Sequence[str], quote: str | None = '"'
) -> tuple[pl.DataFrame, pl.Series]:
    """Delimited lines as text, and which of them have a cell past the last name."""
    spare = "\0"
    # The added first line sets the width, which Polars would take from a row that may be empty.
    frame = pl.read_csv(
        (separator * len(names) + "\n").encode() + lines,
        has_header=False,
        separator=separator,
        quote_char=quote,
        schema=dict.fromkeys([*names, spare], pl.String),
        encoding="utf8-lossy",
        truncate_ragged_lines=True,
    )[1:]
    return frame.drop(spare), frame[spare].is_not_null()
