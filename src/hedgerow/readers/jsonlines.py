"""One JSON object to a line: Zeek's records, Suricata's events, nfdump's, or any flat table."""

import json
import re
from collections import Counter

import polars as pl

from hedgerow.core.errors import InputError
from hedgerow.readers import nfdump
from hedgerow.readers.batch import Origin
from hedgerow.readers.lines import BOM, LineParser, Parsed, json_objects, read_json_objects
from hedgerow.readers.names import MAX_COLUMNS, clean_header, column_key, is_pattern
from hedgerow.readers.suricata import ETHER_SCHEMA, EVE_SCHEMA, NETFLOW_SCHEMA, flow_events
from hedgerow.readers.suricata_events import EVENT_TYPES, SuricataEvents
from hedgerow.readers.zeek import STANDARD, require_conn, zeek_records
from hedgerow.readers.zeek_events import SIDE_LOGS, events_of_json, joined_logs

_FIRST_LINES = 100  # whose commonest keys tell what wrote the file
_SURVEYED_LINES = 20_000  # in all, as each takes a slow parse


def is_json_lines(head: bytes) -> bool:
    """The first line may be the tail of a record, so the second counts too."""
    return bool(re.match(rb'\s*([^\n]*\n)?[ \t]*\{\s*"', head.removeprefix(BOM)))


def _is_usable(key: str) -> bool:
    return key.isprintable() and not is_pattern(key)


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
        self._has_netflow = self._has_ether = False
        self._events: pl.DataFrame | None = None
        self._suricata = SuricataEvents()

    def parse(self, block: bytes) -> Parsed:
        objects, numbers, malformed = json_objects(block)
        if not self._keys:
            shapes = Counter(tuple(keys) for keys in map(_keys, objects[:_FIRST_LINES]) if keys)
            self._keys = dict.fromkeys(max(shapes, key=shapes.__getitem__, default=()))
            self._refuse_too_many_keys()
            self.origin.format = self._format(set(map(column_key, self._keys)))
        if not self._keys or not objects:
            return Parsed([], sorted(malformed + numbers))
        self._has_netflow = self.origin.format == "suricata" and b"netflow" in block
        self._has_ether = self.origin.with_context and b"_macs" in block
        cells, refused = read_json_objects(objects, self._schema())
        for index in reversed(refused):
            malformed.append(numbers.pop(index))
            del objects[index]
        if self._survey(self._with_unread_keys(objects, cells)):
            cells, _ = read_json_objects(objects, self._schema())
        if self.origin.with_context:
            self._events = self._other_records(objects, cells)
        frame, bad = self._typed(cells)
        return Parsed([frame], sorted(malformed + [numbers[index] for index in bad]))

    def take_events(self) -> pl.DataFrame | None:
        events, self._events = self._events, None
        return events

    def _other_records(self, objects: list[bytes], cells: pl.DataFrame) -> pl.DataFrame | None:
        """The events in Suricata's log, or in one stream of all of Zeek's logs."""

        def those(is_wanted: pl.Series) -> list[bytes]:
            return [objects[index] for index in is_wanted.arg_true()]

        if self.origin.format == "suricata":
            wanted = those(cells["event_type"].is_in(EVENT_TYPES))
            return self._suricata.read(wanted) if wanted else None
        if self.origin.format != "zeek" or "_path" not in cells.columns:
            return None
        kinds = (kind for kind in SIDE_LOGS if kind in cells["_path"])
        return joined_logs({k: events_of_json(those(cells["_path"] == k), k)[0] for k in kinds})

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
            schema = EVE_SCHEMA | NETFLOW_SCHEMA if self._has_netflow else EVE_SCHEMA
            return schema | ETHER_SCHEMA if self._has_ether else schema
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
