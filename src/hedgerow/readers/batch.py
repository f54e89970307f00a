"""A run of rows as a reader found them, with enough about their origin to name a bad one."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from hedgerow.core.errors import InputError, listed
from hedgerow.readers.names import by_key, column_key


@dataclass
class Origin:
    """One file or frame. `decimal_mark` is settled by the first numbers that show it."""

    name: str
    format: str = "table"
    decimal_mark: str | None = None


@dataclass(frozen=True)
class Batch:
    frame: pl.DataFrame
    origin: Origin
    rows_before: int = 0

    def columns(self, names: Sequence[str]) -> pl.DataFrame:
        """These columns, spelt and ordered as asked, however the file spells and orders them."""
        present = by_key(self.frame.columns)
        missing = [name for name in names if column_key(name) not in present]
        if missing:
            noun = "column" if len(missing) == 1 else "columns"
            raise InputError(f"{self.origin.name} lacks the {noun} {listed(missing, 50)}.")
        return pl.DataFrame({name: self.frame[present[column_key(name)]] for name in names})

    def where(self, row: int) -> str:
        return f"data row {self.rows_before + row + 1:,} of {self.origin.name}"
