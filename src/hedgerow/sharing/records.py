"""The record map: which flow each shared id stands for. It stays on the farm, and only grows.

One JSON object to a line: `record`, `file`, `row` and the flow's identifiers.
"""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import polars as pl

from hedgerow.core.errors import InputError
from hedgerow.core.outputs import Output, OutputKind
from hedgerow.core.progress import log
from hedgerow.flows.dataset import Flows
from hedgerow.readers.batch import Batch
from hedgerow.sharing.codes import RECORD

OWNER_ONLY = 0o600
_OPENING = b'{"record":"'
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
        "file": pl.repeat(batch.origin.name, len(records), eager=True),
        "row": batch.rows_before + 1 + np.arange(len(records)),
    }
    for values in batch.columns(identifiers):
        columns[f"input.{values.name}" if values.name in _RESERVED else values.name] = values
    return pl.DataFrame(columns).write_ndjson().encode()


@contextmanager
def appending(path: Path) -> Iterator[Callable[[pl.Series, Batch, list[str]], None]]:
    """Yields the function that adds a batch's records, and returns once they are on disk."""
    Output(path, RECORD_MAP).require_own()
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "a+b", opener=lambda name, flags: os.open(name, flags, OWNER_ONLY)) as stream:
        path.chmod(OWNER_ONLY)
        if stream.tell():
            stream.seek(-1, os.SEEK_END)
            if stream.read(1) != b"\n":  # a power cut tore the last line
                stream.write(b"\n")

        def remember(records: pl.Series, batch: Batch, identifiers: list[str]) -> None:
            stream.write(_entries(records, batch, identifiers))
            stream.flush()
            os.fsync(stream.fileno())

        yield remember


def _look_up(path: Path, wanted: set[str]) -> pl.DataFrame:
    """The map is read a line at a time, as it may hold years of records."""
    keys, found = {record.encode() for record in wanted}, []
    with path.open("rb") as stream:
        for line in stream:
            if line[len(_OPENING) :].partition(b'"')[0] in keys:
                with suppress(ValueError):  # a torn line, whose code was never sent
                    found.append(json.loads(line))
    if not found:
        return pl.DataFrame(schema={RECORD: pl.String, "file": pl.String, "row": pl.Int64})
    return pl.DataFrame(found, infer_schema_length=None, strict=False)


def trace_alerts(scores: Flows, path: Path) -> pl.DataFrame:
    """The alerts among the service's scores, each with its flow's file, row and identifiers."""
    if not (path.is_file() and path.stat().st_size and Output(path, RECORD_MAP).is_own()):
        raise InputError(f"{path} is not a record map; `hedgerow encode` says where it wrote one.")
    parts = []
    for batch in scores.batches():
        table = batch.columns(["score", "alert", "class", RECORD]).cast(pl.String)
        parts.append(table.filter(pl.col("alert").str.to_lowercase().is_in(["true", "1"])))
    alerts = pl.concat(parts).with_columns(pl.col("score").cast(float, strict=False), alert=True)
    known = _look_up(path, set(alerts[RECORD].drop_nulls()))
    traced = alerts.join(known, on=RECORD, maintain_order="left")
    if unknown := alerts.height - traced.height:
        log.warning(f"{unknown:,} alerts are not in {path.name}, and were left out.")
    return traced
