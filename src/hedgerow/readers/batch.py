"""A run of rows as a reader found them, with enough about their origin to name a bad one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from hedgerow.core.arrays import Bools, Ints
from hedgerow.core.errors import InputError, listed
from hedgerow.readers.names import by_key, column_key


@dataclass
class Origin:
    """One file or frame. `decimal_mark` is settled by the first numbers that show it."""

    name: str
    format: str = "table"
    decimal_mark: str | None = None
    location: str = ""  # the file's whole path
    with_context: bool = False  # whether its reader is to give events and hardware addresses


@dataclass(frozen=True)
class Batch:
    frame: pl.DataFrame
    origin: Origin
    rows_before: int = 0
    positions: Ints | None = None  # each row's place in the file, once some have been taken out
    events: pl.DataFrame | None = None  # typed context that comes with these rows, if asked for
    skipped_packets: int = 0  # since the last batch, which are in no flow

    def row_numbers(self) -> Ints:
        """Among the file's data rows, counted from 1."""
        if self.positions is not None and len(self.positions) == self.frame.height:
            return self.positions + 1
        return self.rows_before + 1 + np.arange(self.frame.height)

    def filter(self, keep: Bools) -> "Batch":
        if keep.all():
            return self
        return replace(self, frame=self.frame.filter(keep), positions=self.row_numbers()[keep] - 1)

    def columns(self, names: Sequence[str]) -> pl.DataFrame:
        """These columns, spelt and ordered as asked, however the file spells and orders them."""
        present = by_key(self.frame.columns)
        missing = [name for name in names if column_key(name) not in present]
        if missing:
            noun = "column" if len(missing) == 1 else "columns"
            raise InputError(f"{self.origin.name} lacks the {noun} {listed(missing, 50)}.")
        return pl.DataFrame({name: self.frame[present[column_key(name)]] for name in names})

    def where(self, row: int) -> str:
        return f"data row {self.row_numbers()[row]:,} of {self.origin.name}"
