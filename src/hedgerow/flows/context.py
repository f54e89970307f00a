"""Flows and their events in one typed frame, as a sequential model takes them."""

import polars as pl

from hedgerow.readers.batch import Batch
from hedgerow.readers.events import CONTEXT, LAST_PIECE, MACS, hardware_address
from hedgerow.readers.names import by_key

is_flow = pl.col("event").is_null()
# Ours, Zeek's, NFStream's, Argus's and nfdump's names.
_MAC_KEYS = (
    ("orig_mac", "orig_l2_addr", "src_mac", "srcmac", "ismc", "in_src_mac"),
    ("resp_mac", "resp_l2_addr", "dst_mac", "dstmac", "idmc", "in_dst_mac"),
)


def _hardware(cells: pl.DataFrame) -> list[pl.Series]:
    present, columns = by_key(cells.columns), []
    for name, keys in zip(MACS, _MAC_KEYS, strict=True):
        if found := next((present[key] for key in keys if key in present), None):
            given = cells[found].cast(pl.String)
            spelt = pl.select(hardware_address(pl.lit(distinct := given.unique()))).to_series()
            columns.append(given.replace(distinct, spelt).alias(name))
    return columns


def in_context(batch: Batch, flows: pl.DataFrame) -> pl.DataFrame:
    """The batch's typed `flows` with the columns of CONTEXT, and then its events.

    A captured flow keeps only its last piece, as the others have come as interim events.
    """
    cells = batch.frame
    flows = flows.with_columns(pl.lit(None, kind).alias(name) for name, kind in CONTEXT.items())
    pieces = [
        cells[column].alias(name)
        for name, column in LAST_PIECE.items()
        if column in cells.columns and name in flows.columns
    ]
    flows = flows.with_columns(*_hardware(cells), *pieces)
    if batch.events is None:
        return flows
    shared = (name for name in batch.events.columns if name in flows.columns)
    return pl.concat([flows, batch.events.select(shared)], how="diagonal_relaxed")
