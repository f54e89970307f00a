"""One JSON object to a line: Zeek's records, Suricata's events, nfdump's, or any flat table."""

import json
import re
from collections import Counter

import polars as pl

from hedgerow.core.errors import InputError
from hedgerow.readers import nfdump
from hedgerow.readers.batch import Origin
from hedgerow.readers.lines import BOM, LineParser, Parsed, read_skipping_bad_rows
from hedgerow.readers.names import MAX_COLUMNS, clean_header, column_key
from hedgerow.readers.suricata import EVE_SCHEMA, NETFLOW_SCHEMA, flow_events
from hedgerow.readers.zeek import STANDARD, require_conn, zeek_records

_FIRST_LINES = 100  # whose commonest keys tell what wrote the file
_SURVEYED_LINES = 20_000  # in all, as each takes a slow parse


def is_json_lines(head: bytes) -> bool:
    """The first line may be the tail of a record, so the second counts too."""
    return bool(re.match(rb'\s*([^\n]*\n)?[ \t]*\{\s*"', head.removeprefix(BOM)))


def _is_usable(key: str) -> bool:
    """Polars would take some names for patterns."""
    return key.isprintable() and key != "*" and not key.startswith("^")


def _keys(line: bytes) -> list[str]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return []
    return [key for key in record if _is_usable(key)] if isinstance(record, dict) else []


class JsonLines(LineParser):
    def __init__(self, origin: Origin) -> None:
        super().__init__(origin)
        self._keys: dict[str, None] = {}
        self._surveyed = 0
        self._has_netflow = False

    def parse(self, block: bytes) -> Parsed:
        lines = block.removeprefix(BOM).split(b"\n")
        numbers, malformed = [], []
        for number, line in enumerate(map(bytes.strip, lines)):
            if line.startswith(b"{") and line.endswith(b"}"):
                numbers.append(number)
            elif line:
                malformed.append(number)
        objects = [lines[number] for number in numbers]
        if not self._keys:
            shapes = Counter(tuple(keys) for keys in map(_keys, objects[:_FIRST_LINES]) if keys)
            self._keys = dict.fromkeys(max(shapes, key=shapes.__getitem__, default=()))
            self._refuse_too_many_keys()
            self.origin.format = self._format(set(map(column_key, self._keys)))
        if not self._keys or not objects:
            return Parsed([], sorted(malformed + numbers))
        self._has_netflow = self.origin.format == "suricata" and b"netflow" in block
        cells, refused = self._cells(objects)
        for index in reversed(refused):
            malformed.append(numbers.pop(index))
            del objects[index]
        if self._survey(self._with_unread_keys(objects, cells)):
            cells, _ = self._cells(objects)
        frame, bad = self._typed(cells)
        return Parsed([frame], sorted(malformed + [numbers[index] for index in bad]))

    def _cells(self, objects: list[bytes]) -> tuple[pl.DataFrame, list[int]]:
        schema = self._schema()
        parts, refused = read_skipping_bad_rows(
            objects, lambda some: pl.read_ndjson(b"\n".join(some), schema=schema)
        )
        return pl.concat([pl.DataFrame(schema=schema), *parts]), refused

    def _with_unread_keys(self, objects: list[bytes], cells: pl.DataFrame) -> list[bytes]:
        """Lines that seem to have more keys than gave a value."""
        if self.origin.format == "suricata" or self._surveyed >= _SURVEYED_LINES:
            return []
        keys = (
            pl.Series(objects, dtype=pl.Binary)
            .cast(pl.String)
            .str.count_matches('":', literal=True)
        )
        values = cells.select(pl.sum_horizontal(pl.all().is_not_null())).to_series()
        return [objects[index] for index in (keys > values).arg_true()[:_SURVEYED_LINES]]

    def _survey(self, objects: list[bytes]) -> bool:
        """True if these lines show a new key."""
        known = len(self._keys)
        self._surveyed += len(objects)
        for line in objects:
            self._keys.update(dict.fromkeys(_keys(line)))
            self._refuse_too_many_keys()
        return len(self._keys) > known

    def _refuse_too_many_keys(self) -> None:
        if len(self._keys) > MAX_COLUMNS:
            raise InputError(f"{self.origin.name} has over {MAX_COLUMNS:,} keys, the limit.")

    def _format(self, keys: set[str]) -> str:
        if {"event_type", "timestamp"} <= keys or {"event_type", "flow"} <= keys:
            return "suricata"
        if nfdump.is_record(self._keys):
            return "nfdump"
        if not {"ts", "id_orig_h"} <= keys or "coarse_state" in keys:
            return "table"
        if "_path" not in self._keys:
            require_conn(keys, self.origin)
        return "zeek"

    def _schema(self) -> dict[str, pl.DataType]:
        if self.origin.format == "suricata":
            return EVE_SCHEMA | NETFLOW_SCHEMA if self._has_netflow else EVE_SCHEMA
        names = list(self._keys)
        if self.origin.format == "nfdump":
            names += [name for name in nfdump.OPTIONAL_KEYS if name not in self._keys]
        if self.origin.format == "zeek":
            present = set(map(column_key, names))
            names += [name for name in STANDARD if column_key(name) not in present]
        return dict.fromkeys(names, pl.String())

    def _typed(self, cells: pl.DataFrame) -> tuple[pl.DataFrame, list[int]]:
        if self.origin.format != "suricata":
            cells.columns = clean_header(cells.columns, self.origin.name)
        if self.origin.format == "table":
            return cells, []
        if self.origin.format == "nfdump":
            return nfdump.as_in_csv(cells), []
        frame, bad = (zeek_records if self.origin.format == "zeek" else flow_events)(cells)
        return frame, bad.arg_true().to_list()
