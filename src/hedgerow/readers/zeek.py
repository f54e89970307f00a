"""Zeek's conn.log, as TSV under a header of `#` lines, or as JSON records."""

import re
from collections.abc import Collection

import polars as pl

from hedgerow.core.errors import InputError, listed
from hedgerow.readers.batch import Origin
from hedgerow.readers.conn import COUNTS, ENDS, UNSET, typed_records
from hedgerow.readers.grid import text_cells
from hedgerow.readers.lines import BOM, LineParser, Parsed
from hedgerow.readers.names import by_key, clean_header, column_key

# JSON leaves out what is unset, so these are columns whether or not a record shows them.
STANDARD = ["ts", "uid", *ENDS, "proto", "service", "duration", "orig_bytes", "resp_bytes"]
STANDARD += ["conn_state", "local_orig", "local_resp", "missed_bytes", "history", *COUNTS]
STANDARD += ["tunnel_parents"]
_SPELLINGS = by_key(STANDARD)
_SHOWS_FLOWS = {"conn_state", "orig_pkts", "flow_duration"}
_DIRECTIVE = re.compile(rb"^(#[^\n]*\n?)", re.MULTILINE)
_KNOWN = re.compile(rb"#(separator|unset_field|path|fields)[^\w](.*?)\r?\n", re.DOTALL)
_LABEL_GAP = b"   "  # IoT-23 joins its labels to the last field with this


def is_zeek_text(head: bytes) -> bool:
    return bool(re.match(rb"\s*#(separator |fields\t)", head.removeprefix(BOM)))


def _spelt(name: str) -> str:
    return _SPELLINGS.get(column_key(name), name)


def require_conn(names: Collection[str], origin: Origin, path: str = "") -> None:
    if not _SHOWS_FLOWS & set(map(column_key, names)):
        kind = f"Zeek's {listed([path])} log" if path else "a Zeek log without connection records"
        raise InputError(f"{origin.name} is {kind}; flows are in conn.log.")


class ZeekText(LineParser):
    """A header may come at any line, as it does where logs were joined end to end."""

    def __init__(self, origin: Origin, *, is_conn: bool = True) -> None:
        super().__init__(origin)
        origin.format, self._is_conn = "zeek", is_conn
        self._directives: dict[bytes, bytes] = {}
        self._separator, self._unset, self._path = b"\t", UNSET, ""
        self._names: list[str] = []
        self._joined_labels = False

    @property
    def header(self) -> bytes:
        return b"".join(self._directives.values())

    def parse(self, block: bytes) -> Parsed:
        block = block.removeprefix(BOM)
        parsed, line = Parsed([], []), 0
        for piece in _DIRECTIVE.split(block) if b"#" in block else [block]:
            if piece.startswith(b"#"):
                if self._obey(piece):
                    parsed.frames.append(self._rows(b"")[0])
            elif piece.strip() and self._names:
                frame, malformed = self._rows(piece)
                parsed.frames.append(frame)
                parsed.malformed.extend(line + index for index in malformed)
            else:
                parsed.malformed.extend(
                    line + index for index, text in enumerate(piece.split(b"\n")) if text.strip()
                )
            line += piece.count(b"\n")
        filled = [frame for frame in parsed.frames if frame.height]
        return Parsed(filled or parsed.frames[-1:], parsed.malformed)

    def _obey(self, line: bytes) -> bool:
        """Take in one `#` line. True if it names the columns."""
        if not (found := _KNOWN.fullmatch(line)):
            return False
        key, value = found.groups()
        if key == b"separator":
            self._set_separator(value.strip(b" "))
        elif key == b"unset_field":
            self._unset = value.decode(errors="replace").strip() or UNSET
        elif key == b"path":
            self._path = value.decode(errors="replace").strip()
        else:
            self._set_fields(value.strip())
        self._directives.pop(key, None)
        self._directives[key] = line
        return key == b"fields"

    def _set_separator(self, value: bytes) -> None:
        escaped = re.fullmatch(rb"\\x([0-9a-fA-F]{2})", value)
        separator = bytes.fromhex(escaped[1].decode()) if escaped else value
        if not re.fullmatch(rb"[\x01-\x09\x1c-\x20!$%&*,;@^|~]", separator):
            raise InputError(
                f"{self.origin.name} has the separator {listed([value.decode(errors='replace')])}, "
                "which cannot be read; write the log with tabs."
            )
        self._separator = separator

    def _set_fields(self, value: bytes) -> None:
        self._joined_labels = _LABEL_GAP in value
        cells = value.replace(_LABEL_GAP, self._separator).split(self._separator)
        names = clean_header((cell.decode(errors="replace") for cell in cells), self.origin.name)
        if self._is_conn:
            require_conn(names, self.origin, self._path)
        self._names = list(map(_spelt, names))

    def _rows(self, body: bytes) -> tuple[pl.DataFrame, list[int]]:
        if self._joined_labels:
            body = body.replace(_LABEL_GAP, self._separator)
        width = len(self._names)
        numbered = [str(index) for index in range(width)]
        cells, is_too_long = text_cells(body, self._separator.decode(), numbered, quote=None)
        frame, bad = typed_records(
            cells.select(
                pl.when(pl.nth(index) != self._unset).then(pl.nth(index)).alias(name)
                for index, name in enumerate(self._names)
            )
        )
        if cells[numbered[-1]].has_nulls():  # an empty last field, or a line that is too short
            lines = body.split(b"\n")[: cells.height]
            bad |= pl.Series([line.count(self._separator) < width - 1 for line in lines])
        if not (bad := bad | is_too_long).any():
            return frame, []
        blank = cells.select(pl.all_horizontal(pl.all().str.strip_chars().fill_null("") == ""))
        return frame.filter(~bad), (is_too_long | (bad & ~blank.to_series())).arg_true().to_list()


def _as_in_tsv(name: str) -> pl.Expr:
    text = pl.col(name)
    if name in ("local_orig", "local_resp"):
        return text.replace({"true": "T", "false": "F"})
    if name == "tunnel_parents":
        return text.str.replace_all(r'[\[\]" ]', "").replace("", "(empty)")
    return pl.when(text != UNSET).then(text).alias(name)


def zeek_records(cells: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series]:
    """JSON values, read as text, typed as the same log's TSV would be."""
    cells = cells.rename(_spelt)
    cells = cells.with_columns(
        pl.lit(None, pl.String).alias(name) for name in STANDARD if name not in cells.columns
    )
    extra = [name for name in cells.columns if name not in STANDARD and not name.startswith("_")]
    frame, bad = typed_records(cells.select(map(_as_in_tsv, [*STANDARD, *extra])))
    # A stream of all of Zeek's logs names each record's log in `_path`.
    wanted = (cells["_path"] == "conn").fill_null(True) if "_path" in cells.columns else True
    return frame.filter(~bad & wanted), bad & wanted
