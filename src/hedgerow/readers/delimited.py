"""CSV and TSV as people save them, read as text in blocks so that memory stays flat."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import polars as pl

from hedgerow.core.errors import InputError
from hedgerow.core.options import option
from hedgerow.readers.batch import Batch, Origin
from hedgerow.readers.grid import HEADER_SEARCH_ROWS, find_header, text_cells, without_filler
from hedgerow.readers.headerless import published_names
from hedgerow.readers.lines import BOM
from hedgerow.readers.names import clean_header
from hedgerow.readers.nfdump import without_summaries
from hedgerow.readers.streams import BLOCK_BYTES, MAX_LINE_BYTES

SEPARATORS = (",", ";", "\t", "|")


@dataclass(frozen=True)
class Header:
    separator: str
    cells: list[str]
    lines: int  # those up to and including the header; 0 if the file has none
    agreeing: int = 0  # sampled rows that are as wide


def _records(block: bytes, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each record with the number of its last line."""
    text = io.StringIO(block.decode("utf-8-sig", errors="replace"), newline="\n")
    reader = csv.reader(text, delimiter=separator)
    try:
        for cells in reader:
            yield reader.line_num, cells
    except csv.Error:
        return


def _header_with(separator: str, head: bytes) -> Header | None:
    records = list(islice(_records(head, separator), HEADER_SEARCH_ROWS))
    index = find_header([cells for _, cells in records])
    if index is None:
        return None
    lines, cells = records[index]
    agreeing = sum(len(row) >= len(cells) for _, row in records[index:])
    return Header(separator, cells, lines, agreeing)


def first_row(block: bytes) -> tuple[str, list[str]]:
    """The separator that divides the first row most, and that row's cells."""
    line = block[:MAX_LINE_BYTES].lstrip().partition(b"\n")[0]
    rows = {mark: next(_records(line, mark), (0, []))[1] for mark in SEPARATORS}
    return max(rows.items(), key=lambda item: len(item[1]))


def read_header(block: bytes, name: str, given: Sequence[str] = ()) -> Header:
    """`given` are the user's names for the columns of a file that has no header."""
    head = block[: 2 * MAX_LINE_BYTES]
    if b"\0" in head[:1000]:
        raise InputError(f"{name} is not UTF-8 text; save it as CSV in UTF-8.")
    separator, cells = first_row(head)
    if given and (len(cells) < len(given) or "".join(cells[len(given) :]).strip()):
        raise InputError(
            f"{name} has {len(cells):,} columns, and {option('names')} has {len(given):,} names."
        )
    if names := given or published_names(cells):
        return Header(separator, list(names), 0)
    marks = [mark for mark in SEPARATORS if mark.encode() in head]
    if found := [header for mark in marks if (header := _header_with(mark, head))]:
        return max(found, key=lambda header: header.agreeing * len(header.cells))
    # The first row may be a title, or a row of data with an odd cell.
    records = list(islice(_records(head, separator), HEADER_SEARCH_ROWS))
    if known := next(filter(None, (published_names(cells) for _, cells in records)), None):
        full = (line for line, cells in records if sum(map(bool, cells)) > len(known) // 4)
        return Header(separator, known, next(full) - 1)
    raise InputError(
        f"{name} has no header row: expected column names separated by commas, semicolons, "
        f"tabs or bars. If it has only data, name the columns with {option('names')}."
    )


def _outside_quotes(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """The blocks, joined where a quoted cell runs from one into the next."""
    carried = b""
    for block in blocks:
        carried += block
        if b'"' not in carried or carried.count(b'"') % 2 == 0 or len(carried) > 4 * BLOCK_BYTES:
            yield carried
            carried = b""
    if carried:
        yield carried


def _refuse_ragged(block: bytes, header: Header, name: str, lines_before: int) -> None:
    """A row with too few or too many cells has shifted its values into other columns."""
    width = len(header.cells)
    named = max(i for i, cell in enumerate(header.cells) if cell.strip()) + 1
    for line, cells in _records(block, header.separator):
        if "".join(cells).strip() and (len(cells) < named or "".join(cells[width:]).strip()):
            raise InputError(
                f"Line {lines_before + line:,} of {name} has {len(cells)} "
                f"{'cell' if len(cells) == 1 else 'cells'} where the header has {width}; "
                "mend or remove it."
            )


def _refuse_stray_quote(block: bytes, separator: str, name: str, lines_before: int) -> None:
    """A quotation mark that no later one closes, at the end of a cell, swallows whole rows."""
    mark = re.escape(separator.encode())
    cell = rb'(?<![^%b\n]) *"(?:[^"]|"")*+"(?= *(?:%b|\r?$))' % (mark, mark)
    whole_cells, at = re.compile(rb'(?:%b|[^" ]++| )*+' % cell, re.MULTILINE), 0
    while (found := whole_cells.match(block, at)) and found.end() < len(block):
        start = block.rfind(b"\n", 0, found.end()) + 1
        at = block.find(b"\n", found.end()) + 1 or len(block)
        if block.count(b'"', start, at) % 2:
            line = lines_before + block.count(b"\n", 0, start) + 1
            raise InputError(
                f"Line {line:,} of {name} has a quotation mark that is not closed; "
                "remove it, or put the cell in quotation marks and double it."
            )


def parse_block(
    block: bytes, header: Header, names: list[str], origin: str, line: int
) -> pl.DataFrame:
    block = without_summaries(block, header.cells)
    try:
        frame, is_too_long = text_cells(block, header.separator, names)
    except pl.exceptions.PolarsError:
        _refuse_stray_quote(block, header.separator, origin, line)
        _refuse_ragged(block, header, origin, line)
        raise InputError(
            f"{origin} has an unbalanced quotation mark after line {line:,}."
        ) from None
    if b'"' in block and frame.height < block.count(b"\n"):
        _refuse_stray_quote(block, header.separator, origin, line)
    frame = without_filler(frame, header.cells)
    expected = frame.height * (len(names) - 1)
    may_be_short = frame[names[-1]].has_nulls() and (
        b'"' in block or block.count(header.separator.encode()) != expected
    )
    if is_too_long.any() or may_be_short:
        _refuse_ragged(block, header, origin, line)
    return frame


def read_delimited(
    blocks: Iterator[bytes], name: str, given: Sequence[str] = ()
) -> Iterator[Batch]:
    first = next(blocks, b"")
    # The header is told from the row below it, so wait for two lines.
    while first.find(b"\n") == first.rfind(b"\n") and (more := next(blocks, b"")):
        first += more
    if not first.strip(b" \t\r\n" + BOM):
        raise InputError(f"{name} is empty.")
    first = first.removeprefix(BOM)
    header = read_header(first, name, given)
    body = b"".join(first.split(b"\n", header.lines)[header.lines :])
    yield from read_rows(_outside_quotes(chain([body], blocks)), header, name)


def read_rows(blocks: Iterator[bytes], header: Header, name: str) -> Iterator[Batch]:
    """A batch for each block of the lines below the header."""
    names = clean_header(header.cells, name)
    origin, rows, lines = Origin(name), 0, header.lines
    for block in blocks:
        frame = parse_block(block, header, names, name, lines)
        yield Batch(frame, origin, rows)
        rows += frame.height
        lines += block.count(b"\n")
