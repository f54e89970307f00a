"""An exporter's batch, read by the column names of its profile."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache

import polars as pl

from hedgerow.core.errors import InputError
from hedgerow.core.quantities import DAY
from hedgerow.flows.profile import recognise
from hedgerow.flows.protocols import as_portable
from hedgerow.flows.times import as_seconds
from hedgerow.flows.values import as_text, typed
from hedgerow.readers.batch import Batch
from hedgerow.readers.conn import ACK, FIN, PSH, RST, SYN
from hedgerow.readers.names import by_key, column_key

_SPREADSHEET_1970 = 25_569  # days
_FLAG_LETTERS = {"F": FIN, "S": SYN, "R": RST, "P": PSH, "A": ACK}


@lru_cache(maxsize=64)
def _layout(columns: tuple[str, ...]) -> tuple[str, dict[str, str]]:
    """The built-in profile, and the table's name for the key of each of its columns."""
    present = by_key(columns)
    if not (profile := recognise(columns)):
        return "", present
    # Anyone's table may have `packets` and `bytes`, and they need not be of one direction.
    if profile.name == "nfdump" and not {"ipkt", "in_pkts", "firstseen"} & set(present):
        return "", present
    for name, aliases in profile.aliases.items():
        found = [present[key] for key in map(column_key, [name, *aliases]) if key in present]
        present |= {column_key(name): found[0]} if found else {}
    return profile.name, present


@dataclass(frozen=True)
class ExporterRecords:
    """An exporter's batch, by the names in its profile. A column that it lacks is None."""

    batch: Batch

    @property
    def exporter(self) -> str:
        return _layout(tuple(self.batch.frame.columns))[0]

    def spelling(self, *names: str) -> str | None:
        """The table's own name for the first of these that it has."""
        present = _layout(tuple(self.batch.frame.columns))[1]
        return next((present[key] for key in map(column_key, names) if key in present), None)

    def text(self, *names: str) -> pl.Series | None:
        return as_text(self.batch.frame[own]) if (own := self.spelling(*names)) else None

    def number(self, *names: str) -> pl.Series | None:
        if not (own := self.spelling(*names)):
            return None
        return typed(self._with_decimal_mark, {own: "number"}).to_series()

    @cached_property
    def _with_decimal_mark(self) -> Batch:
        """Whether `1.500` packets is a thousand and more shows only in a column of fractions."""
        if own := self.spelling("td", "dur", "Flow_IAT_Mean", "src2dst_mean_ps"):
            typed(self.batch, {own: "number"})
        return self.batch

    def time(self, *names: str, day_first: bool = False) -> pl.Series | None:
        """Text that is no clear time stays text, and is refused by whatever needs the time."""
        if not (own := self.spelling(*names)):
            return None
        with suppress(InputError):
            return self.seconds(own, day_first=day_first)
        return self.batch.frame[own]

    def seconds(self, own: str, *, day_first: bool = False) -> pl.Series:
        times = as_seconds(self.batch.frame[own], day_first=day_first)
        # Argus may write a Unix time. From the others, a small number is a spreadsheet's date.
        if self.exporter != "argus" and times.is_between(_SPREADSHEET_1970, 80_000).all():
            return ((times - _SPREADSHEET_1970) * DAY).round(3)
        return times

    def protocol(self, *names: str) -> pl.Series | None:
        return None if (text := self.text(*names)) is None else as_portable(text)

    def filled(self, values: pl.Series | None) -> pl.Series:
        """With 0 for what is missing."""
        if values is None:
            return pl.zeros(self.batch.frame.height, pl.Float64, eager=True)
        return values.fill_null(0)

    def flags(self, *names: str) -> pl.Series:
        """TCP's flags as bits, from a number or from letters such as `...AP.S.`."""
        if (text := self.text(*names)) is None:
            return self.filled(None).cast(pl.Int64)
        bits = {one: _flag_bits(one) for one in text.drop_nulls().unique()}
        return text.replace_strict(bits, default=0, return_dtype=pl.Int64).cast(pl.Int64)


def _flag_bits(text: str) -> int:
    with suppress(ValueError, OverflowError):
        return (int(text, 16) if text.lower().startswith("0x") else int(float(text))) & 0xFF
    return sum(bit for letter, bit in _FLAG_LETTERS.items() if letter in text.upper())
