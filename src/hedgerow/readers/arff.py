"""Weka's ARFF, dense or sparse. Its rows are respelt as CSV, line for line, and read as that."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import polars as pl

from hedgerow.core.errors import InputError
from hedgerow.readers.batch import Batch
from hedgerow.readers.delimited import Header, read_rows
from hedgerow.readers.lines import BOM
from hedgerow.readers.names import MAX_COLUMNS, UNNAMED
from hedgerow.readers.streams import InputFile, line_blocks

_QUOTED = rb"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(rb"@attribute\s+(%b|[^\s{]+)\s*(\S.*)" % _QUOTED, re.IGNORECASE)
_CELL = re.compile(rb"""\s*+(%b|[^,'"%%]*+)\s*+(,|%%.*|$)""" % _QUOTED)
_SPARSE_CELL = re.compile(rb"""\s*+(\d{1,9})\s++(%b|[^,'"}]++)\s*+([,}])""" % _QUOTED)
_PLAIN_QUOTES = re.compile(rb"(?<![^,\n])'([^,'\n]*+)'(?![^,\r\n])")


def is_arff(head: bytes) -> bool:
    return bool(re.match(rb"(?i)(?:\s++|%[^\n]*+)*+@relation\s", head.removeprefix(BOM)))


def _unquoted(cell: bytes) -> bytes:
    if cell.startswith((b"'", b'"')):
        return re.sub(rb"\\(['\"\\%])", rb"\1", cell[1:-1])
    return cell.strip()


def _dense(line: bytes) -> list[bytes] | None:
    cells, at = [], 0
    while found := _CELL.match(line, at):
        cells.append(_unquoted(found[1]))
        if found[2] != b",":
            return cells
        at = found.end()
    return None


def _sparse(line: bytes, defaults: list[bytes]) -> list[bytes] | None:
    cells, at = list(defaults), 1
    while (found := _SPARSE_CELL.match(line, at)) and int(found[1]) < len(cells):
        cells[int(found[1])], at = _unquoted(found[2]), found.end()
        if found[3] == b"}":
            return cells
    return cells if at == 1 and line[1:].strip() == b"}" else None


def _as_csv(
    blocks: Iterator[bytes], defaults: list[bytes], name: str, before: int
) -> Iterator[bytes]:
    for block in blocks:
        if b"'" in block and not any(mark in block for mark in (b'"', b"%", b"{", b"\\")):
            simple = _PLAIN_QUOTES.sub(rb"\1", block)
            block = block if b"'" in simple else simple
        if any(mark in block for mark in (b"'", b'"', b"%", b"{")):
            lines = [line.strip() for line in block.split(b"\n")]
            for index, line in enumerate(lines):
                cells = _sparse(line, defaults) if line.startswith(b"{") else _dense(line)
                if cells is None:
                    raise InputError(
                        f"Line {before + index + 1:,} of {name} is not a row of ARFF; "
                        "mend or remove it."
                    )
                quoted = (b'"%b"' % cell.replace(b'"', b'""') if cell else b"" for cell in cells)
                lines[index] = b",".join(quoted)
            block = b"\n".join(lines)
        before += block.count(b"\n")
        yield block


def _default(kind: bytes) -> bytes:
    """What a sparse row leaves out: 0, or the first of a nominal attribute's values."""
    values = _dense(kind[1:].rpartition(b"}")[0]) if kind.startswith(b"{") else None
    return values[0] if values else b"0"


def read_arff(file: InputFile, content: Iterator[bytes]) -> Iterator[Batch]:
    blocks, name = line_blocks(content, file.name), file.name
    names: list[str] = []
    defaults: list[bytes] = []
    number = 0
    for block in blocks:
        for found in re.finditer(rb"[^\n]*\n|[^\n]+", block):
            line, number = found[0].removeprefix(BOM).strip(), number + 1
            if line.lower().startswith(b"@data") and len(names) > 1:
                rows = _as_csv(chain([block[found.end() :]], blocks), defaults, name, number)
                for batch in read_rows(rows, Header(",", names, number), name):
                    known = pl.when(pl.all().str.strip_chars() != "?").then(pl.all())
                    yield replace(batch, frame=batch.frame.select(known))
                return
            attribute = _ATTRIBUTE.fullmatch(line)
            if attribute and not attribute[2].lower().startswith(b"relational"):
                names.append(_unquoted(attribute[1]).decode(errors="replace").strip() or UNNAMED)
                defaults.append(_default(attribute[2]))
                if len(names) > MAX_COLUMNS:
                    raise InputError(f"{name} has over {MAX_COLUMNS:,} attributes, the limit.")
            elif line and not line.lower().startswith((b"%", b"@relation")):
                raise InputError(f"Line {number:,} of {name} is not an attribute of a flat table.")
    raise InputError(f"{name} ends before its @data line.")
