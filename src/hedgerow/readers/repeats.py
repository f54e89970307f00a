"""Connections that more than one log holds, as when Zeek writes both TSV and JSON."""

import tempfile
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hedgerow.core.progress import log
from hedgerow.readers.batch import Batch, Origin
from hedgerow.readers.conn import ENDS

_ROUNDING = 1e-3  # seconds


class _Run(NamedTuple):
    """The sorted hashes of one batch, as they lie in the scratch file."""

    origin: Origin
    earliest: float
    latest: float
    offset: int
    rows: int


def without_repeats(batches: Iterator[Batch], logs: Sequence[str]) -> Iterator[Batch]:
    """The batches, less the connections of an earlier log. `logs` has each log's format.

    Hashes are kept on disk, and looked up only where times overlap, so that memory stays flat.
    """
    if len(logs) < 2:
        yield from batches
        return
    by_uid = set(logs) == {"zeek"}  # whose logs may round one time differently
    runs: list[_Run] = []
    repeats: dict[str, int] = {}
    with tempfile.TemporaryFile() as scratch:
        for batch in batches:
            frame = batch.frame
            is_log = batch.origin.format in logs and {"ts", *ENDS} <= set(frame.columns)
            if not is_log or frame.is_empty():
                yield batch
                continue
            has_uid = by_uid and "uid" in frame and not frame["uid"].has_nulls()
            key = ["uid" if has_uid else "ts", *ENDS, "proto"]
            hashes = frame.select(name for name in key if name in frame).hash_rows().to_numpy()
            times, keep = frame["ts"].to_numpy(), np.ones(frame.height, bool)
            own = _Run(
                batch.origin,
                times.min() - _ROUNDING,
                times.max() + _ROUNDING,
                scratch.tell(),
                frame.height,
            )
            for run in runs:
                if (
                    run.origin is own.origin
                    or run.latest < own.earliest
                    or run.earliest > own.latest
                ):
                    continue
                rows = np.flatnonzero((times >= run.earliest) & (times <= run.latest))
                known = np.memmap(scratch, np.uint64, "r", run.offset, run.rows)
                nearest = np.searchsorted(known, hashes[rows]).clip(max=run.rows - 1)
                keep[rows] &= known[nearest] != hashes[rows]
            scratch.seek(own.offset)
            scratch.write(np.sort(hashes).tobytes())
            scratch.flush()
            runs.append(own)
            if count := int((~keep).sum()):
                repeats[batch.origin.name] = repeats.get(batch.origin.name, 0) + count
            yield batch.filter(keep)
    for name, count in repeats.items():
        log.warning(f"{count:,} connections of {name} are in an earlier log too, and count once.")
