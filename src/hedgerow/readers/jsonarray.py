"""A JSON array of flat objects, or several end to end, read a record at a time."""

import codecs
import json
import re
from collections.abc import Iterator
from itertools import chain

from hedgerow.core.errors import InputError
from hedgerow.readers.batch import Batch
from hedgerow.readers.jsonlines import JsonLines
from hedgerow.readers.lines import BOM, read_log
from hedgerow.readers.nfdump import NO_FLOWS
from hedgerow.readers.streams import MAX_LINE_BYTES, InputFile

_BLOCK_CHARACTERS = 32 * 2**20
# nfdump writes its remark inside the array.
_BETWEEN_RECORDS = re.compile(rf"(?:[\s,\[\]]|{NO_FLOWS.decode()})*+")


def is_json_array(head: bytes) -> bool:
    """Older releases of nfdump leave out the brackets."""
    start = head[:4096].removeprefix(BOM)
    opening = rb'\s*\[(\s|[\[\]]|%b)*+\{\s*"|\s*\{\s*\n\s*"type" : "FLOW"' % NO_FLOWS
    return bool(re.match(opening, start))


def _as_lines(content: Iterator[bytes], name: str) -> Iterator[bytes]:
    decode = json.JSONDecoder().raw_decode
    text, lines, size, records, depth = "", [], 0, 0, 0
    for chunk in chain(codecs.iterdecode(content, "utf-8-sig", "replace"), [None]):
        text, at = text + (chunk or ""), 0
        while gap := _BETWEEN_RECORDS.match(text, at):
            depth += gap[0].count("[") - gap[0].count("]")
            if (at := gap.end()) == len(text):
                break
            try:
                record, end = decode(text, at)
            except (ValueError, RecursionError):
                if chunk is not None and len(text) - at <= MAX_LINE_BYTES:
                    break  # the rest of it may be in the next chunk
                record = None
            if not isinstance(record, dict):
                raise InputError(
                    f"{name} is not valid JSON: record {records + 1:,} is not a whole object "
                    f"of at most {MAX_LINE_BYTES:,} bytes."
                )
            lines.append(text[at:end].replace("\n", " "))
            size, records, at = size + end - at, records + 1, end
        text = text[at:]
        if lines and (size >= _BLOCK_CHARACTERS or chunk is None):
            yield "\n".join([*lines, ""]).encode()
            lines, size = [], 0
    if depth:
        raise InputError(f"{name} is not valid JSON: it is cut short after record {records:,}.")


def read_json_array(file: InputFile, content: Iterator[bytes]) -> Iterator[Batch]:
    return read_log(JsonLines(file.origin()), _as_lines(content, file.name))
