"""Whether a file that lies in a folder or an archive holds flows, by its name and first bytes."""

import re
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Literal

from hedgerow.core.errors import InputError
from hedgerow.readers.compression import plain_name
from hedgerow.readers.conn import PORTABLE
from hedgerow.readers.delimited import first_row, read_header
from hedgerow.readers.formats import FORMATS, format_of, known_suffixes
from hedgerow.readers.headerless import published_names
from hedgerow.readers.lines import BOM
from hedgerow.readers.names import column_key
from hedgerow.readers.nfdump import NO_FLOWS
from hedgerow.readers.streams import InputFile
from hedgerow.readers.unreadable import unreadable_kind
from hedgerow.readers.zeek import STANDARD
from hedgerow.readers.zeek_events import SIDE_LOGS

HEAD_BYTES = 2**16
_WIDE = 9  # columns
_OTHER_LOG = "a Zeek log other than conn"
CONTEXT = "context for novelty"
_UNKNOWN = "not recognised as flows"

# Zeek's conn log and Suricata's eve log, current or rotated; not conn-summary or conn_long.
_NAMED = r"(.*[._-])?(%s)([._-]\d[\d._:t+z-]*)?\.(log|json|jsonl)([._-][\d._-]+|\.labell?ed)?"
_LOG_NAME, _SIDE_NAME = re.compile(_NAMED % "conn|eve"), re.compile(_NAMED % "|".join(SIDE_LOGS))
# Packages write these beside conn.log, with its columns, for connections that it also holds.
_PARTIAL_LOG = re.compile(r"(.*[._-])?(open[_-]conn|long[_-]conn|conn[_-]long|conn[_-]red)\b.*")
_FLOW_KEY = re.compile(rb'(?i)"(in_packets|orig_pkts|src_?ip|proto(col)?|duration|label)"\s*:')
_EMPTY = re.compile(rb"(\s|[\[\]]|%b|%b)*+" % (BOM, NO_FLOWS))
_FLOW_COLUMNS = {"proto", "protocol", "pr", "label"}


@dataclass(frozen=True)
class Survey:
    why_not: str | None = None
    log: Literal["zeek", "suricata"] | None = None
    columns: frozenset[str] = frozenset()  # their keys, where a glance shows them
    is_table: bool = False  # delimited text, not named as a log
    is_capture: bool = False
    side_log: str = ""  # the kind, for a Zeek log that gives context


def _zeek_log(name: str, head: bytes) -> Survey:
    path = re.search(rb'(?m)^#path\W(\w+)|"_path"\s*:\s*"(\w+)"', head)
    stated = (path[1] or path[2]).decode() if path else ""
    holds_conn = b"conn_state" in head or b"flow_duration" in head
    if _PARTIAL_LOG.fullmatch(stated) or _PARTIAL_LOG.fullmatch(name):
        return Survey(
            "interim records of connections that the conn log holds once they end", "zeek"
        )
    if holds_conn or _LOG_NAME.fullmatch(name):
        return Survey(log="zeek", columns=frozenset(map(column_key, STANDARD)))
    kind = stated or (named[2] if (named := _SIDE_NAME.fullmatch(name)) else "")
    return Survey(CONTEXT, side_log=kind) if kind in SIDE_LOGS else Survey(_OTHER_LOG)


def _table(file: InputFile, name: str, head: bytes) -> Survey:
    first = first_row(head)[1]
    is_named = PurePosixPath(name).suffix in known_suffixes() or bool(_LOG_NAME.fullmatch(name))
    if file.header and len(first) == len(file.header):
        return Survey(columns=frozenset(map(column_key, file.header)), is_table=True)
    try:
        is_wide = len(first) >= _WIDE and all(map(str.strip, first[1:]))  # so it is no title
        cells = published_names(first) or (first if is_wide else read_header(head, file.name).cells)
    except InputError:
        cells = first if b"\0" not in head else []
    keys = frozenset(map(column_key, cells))
    if is_named or published_names(first) or (len(keys) > 4 and keys & _FLOW_COLUMNS):
        return Survey(columns=keys, is_table=not _LOG_NAME.fullmatch(name))
    return Survey(_UNKNOWN)


def survey(file: InputFile, head: bytes) -> Survey:
    name = plain_name(PurePosixPath(file.location).name.lower())
    if len(head) < 100 and _EMPTY.fullmatch(head):
        return Survey("empty")
    if kind_and_fix := unreadable_kind(head):
        return Survey("; ".join(kind_and_fix))
    found = format_of(head)
    if found is None:
        return _table(file, name, head)
    if found is FORMATS["zeek"]:
        return _zeek_log(name, head)
    if found not in (FORMATS["json-lines"], FORMATS["json-array"]):
        return Survey(is_capture=found is FORMATS["capture"])
    if b'"event_type"' in head and (b'"timestamp"' in head or b'"flow"' in head):
        return Survey(log="suricata", columns=frozenset(map(column_key, PORTABLE)))
    if re.search(rb'"(id[._]orig_h|_path|uids?|fuid)"', head) and b'"coarse_state"' not in head:
        return _zeek_log(name, head)
    is_zeeks_own = re.fullmatch(r"[\w-]+(\.[\d:.-]+)?\.log", name) and b'"ts"' in head
    if is_zeeks_own and _SIDE_NAME.fullmatch(name):
        return _zeek_log(name, head)
    if _LOG_NAME.fullmatch(name) or (_FLOW_KEY.search(head) and not is_zeeks_own):
        return Survey()
    return Survey(_OTHER_LOG if is_zeeks_own else _UNKNOWN)


def is_side_table(one: Survey, widest: frozenset[str]) -> bool:
    """Such as the list of features or of devices that a data set comes with."""
    is_narrow = 0 < len(one.columns) < min(len(widest), _WIDE)
    return one.is_table and is_narrow and 4 * len(one.columns & widest) <= len(one.columns)
