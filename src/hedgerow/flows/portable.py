"""The portable columns: those that mean the same in Zeek, Suricata and packet captures."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

import polars as pl

from hedgerow.core.errors import InputError
from hedgerow.flows.dataset import Flows, adapted
from hedgerow.flows.layout import matching
from hedgerow.flows.profile import Profile, load_profile
from hedgerow.flows.times import as_seconds
from hedgerow.flows.values import Kind, typed
from hedgerow.readers.batch import Batch
from hedgerow.readers.conn import COUNTS, EARLIER, PORTABLE, PORTS, epoch_seconds

_TEXTS = ("id.orig_h", "id.resp_h", "proto", "coarse_state")
KINDS: dict[str, Kind] = {
    name: "category" if name in _TEXTS else "number" for name in (*PORTABLE, EARLIER)
}


@cache
def portable_profile() -> Profile:
    return load_profile("portable")


def available(batch: Batch) -> list[str]:
    """The portable columns that a source has, or that can be made from it."""
    empty = adapted(replace(batch, frame=batch.frame.clear()), portable_profile())
    return [name for name in KINDS if matching([name], empty.frame.columns)]


def portable(batch: Batch, names: Sequence[str]) -> pl.DataFrame:
    """These portable columns, typed. `ts` is in seconds, and `proto` in lower case."""
    return typed_portable(adapted(batch, portable_profile()), names)


def typed_portable(batch: Batch, names: Sequence[str]) -> pl.DataFrame:
    """The same, for a batch that already has the portable profile's names."""
    cells = batch.columns(names)
    if "ts" in names and not cells["ts"].dtype.is_numeric():
        cells = cells.with_columns(ts=as_seconds(cells["ts"]))
    frame = typed(replace(batch, frame=cells), {name: KINDS[name] for name in names}, ["duration"])
    for port in (frame[name] for name in PORTS if name in names):
        if len(odd := (port % 1 != 0).arg_true()):
            raise InputError(
                f"The port in {batch.where(odd[0])} is {port[odd[0]]:g}; "
                "write ports as whole numbers, with no thousands separators."
            )
    return frame.with_columns(ts=epoch_seconds(pl.col("ts"))) if "ts" in names else frame


def portable_tables(flows: Flows) -> Iterator[pl.DataFrame]:
    """Each batch's portable columns, then its labels. Times and addresses may be absent."""
    present = available(flows.first)
    names = [name for name in PORTABLE if name in present or name in portable_profile().only]
    # A binetflow file does not say how many of its packets went each way.
    has_sizes = {"orig_ip_bytes", "resp_ip_bytes"} <= set(present)
    unknown = [name for name in COUNTS if name not in present and has_sizes]
    whole = [name for name in names if name in PORTS + COUNTS]
    labels = flows.label_rule.columns
    for batch in flows.batches():
        table = portable(batch, [name for name in names if name not in unknown])
        table = table.with_columns(**dict.fromkeys(unknown, pl.lit(None))).select(names)
        table = table.with_columns(pl.col(whole).cast(pl.Int64, strict=False))
        yield table.hstack(batch.columns(labels)) if labels else table
