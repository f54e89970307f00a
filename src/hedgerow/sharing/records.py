"""The record map: which flow each shared id stands for. It stays on the farm, and only grows.

One JSON object to a line: `record`, the whole path of its `file`, `row` and the flow's identifiers.
"""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from hedgerow.core.files import OWNER_ONLY, naming_failures
from hedgerow.core.outputs import Output, OutputKind
from hedgerow.readers.batch import Batch
from hedgerow.sharing.codes import RECORD

_OPENING = b'{"record":"'
_ENTRY = re.compile(
    rb'\{"record":"([0-9a-f]{32})","file":"((?:[^"\\\n]++|\\["\\/bfnrt]|\\u[0-9a-f]{4})*+)","row"'
)
_RESERVED = (RECORD, "file", "row", "score", "alert", "class")


def _begins_as_map(head: bytes) -> bool:
    """A power cut may have torn the first line. Codes as JSON lines differ after the id."""
    first = re.sub(
        rb"(?<=^.{11})[0-9a-f]{1,32}", lambda id_: b"0" * len(id_[0]), head.split(b"\n")[0]
    )
    opening = _OPENING + b"0" * 32 + b'","file":'
    return bool(first) and opening.startswith(first[: len(opening)])


RECORD_MAP = OutputKind("a record map", _begins_as_map)


def _entries(records: pl.Series, batch: Batch, identifiers: list[str]) -> bytes:
    columns = {
        RECORD: records,
        "file": pl.repeat(batch.origin.location or batch.origin.name, len(records), eager=True),
        "row": batch.row_numbers(),
    }
    for values in batch.columns(identifiers):
        columns[f"input.{values.name}" if values.name in _RESERVED else values.name] = values
    return pl.DataFrame(columns).write_ndjson().encode()


@contextmanager
def appending(path: Path) -> Iterator[Callable[[pl.Series, Batch, list[str]], None]]:
    """Yields the function that adds a batch's records, and returns once they are on disk."""
    Output(path, RECORD_MAP).require_own()
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(
        path, "a+b", 0, opener=lambda name, flags: os.open(name, flags, OWNER_ONLY)
    ) as stream:
        path.chmod(OWNER_ONLY)
        if stream.tell():
            stream.seek(-1, os.SEEK_END)
            if stream.read(1) != b"\n":  # a power cut tore the last line
                stream.write(b"\n")

        def remember(records: pl.Series, batch: Batch, identifiers: list[str]) -> None:
            content = memoryview(_entries(records, batch, identifiers))
            with naming_failures(path):  # unbuffered, so that closing cannot fail again
                while content:
                    content = content[stream.write(content) :]
                os.fsync(stream.fileno())

        yield remember


def entries(path: Path) -> Iterator[tuple[bytes, bytes, bytes]]:
    """Each line's id, its file as JSON spells it, and the line. A map may hold years of records."""
    with path.open("rb") as stream:
        for line in stream:
            if found := _ENTRY.match(line):
                yield found[1], found[2], line
