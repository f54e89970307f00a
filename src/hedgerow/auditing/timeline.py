"""What a table's times say: which flows came later, and how many a day brings."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import polars as pl

from hedgerow.core.arrays import Bools, Floats
from hedgerow.core.errors import InputError
from hedgerow.core.options import option
from hedgerow.core.quantities import DAY, HOUR
from hedgerow.core.validation import StrictModel
from hedgerow.flows.census import Census
from hedgerow.flows.roles import TEST_SHARE
from hedgerow.flows.rows import Rows
from hedgerow.flows.times import as_seconds
from hedgerow.readers.conn import epoch_seconds

ASSUMED_FLOWS_PER_DAY = 100_000


def _seconds(frame: pl.DataFrame, column: str | None) -> Floats | None:
    """None unless every row has a time that can be read in only one way."""
    if column is None:
        return None
    try:
        times = as_seconds(frame[column])
    except InputError:
        return None
    if times.has_nulls() or times.n_unique() < 2:
        return None
    return times.to_frame().select(epoch_seconds(pl.first())).to_series().to_numpy()


@dataclass(frozen=True)
class LaterFlows:
    """The last 30% of each class's distinct flows, each placed by its first row."""

    is_later: Bools
    time_column: str | None  # or else they are the last in the files

    @classmethod
    def of(cls, rows: Rows, column: str | None) -> Self:
        seconds = _seconds(rows.frame, column)
        place = pl.Series(np.arange(len(rows)) if seconds is None else seconds)
        table = pl.DataFrame({"place": place, "class": rows.class_index})
        earlier = pl.col("place").rank("ordinal") - 1
        is_later = table.select((earlier >= (1 - TEST_SHARE) * pl.len()).over("class"))
        return cls(is_later.to_series().to_numpy(), None if seconds is None else column)


def _benign_flows_per_day(census: Census, column: str | None) -> float | None:
    """A pause of over an hour is taken as a gap in the capture."""
    benign = census.labelling.classes.benign
    seconds = _seconds(census.sample.filter(census.sample_class_index < benign), column)
    if seconds is None:
        return None
    pauses = np.diff(np.sort(seconds))
    captured = float(pauses[pauses <= HOUR].sum())
    return DAY * sum(census.class_rows[:benign]) / captured if captured >= HOUR else None


class Traffic(StrictModel):
    """The traffic that daily costs are worked out for."""

    attack_rate: float
    flows_per_day: float
    source: Literal["given", "measured", "assumed"]  # of `flows_per_day`

    @classmethod
    def of(
        cls, census: Census, column: str | None, attack_rate: float, flows_per_day: float | None
    ) -> Self:
        if flows_per_day is not None:
            return cls(attack_rate=attack_rate, flows_per_day=flows_per_day, source="given")
        if measured := _benign_flows_per_day(census, column):
            rounded = float(f"{measured:.2g}")
            return cls(attack_rate=attack_rate, flows_per_day=rounded, source="measured")
        return cls(attack_rate=attack_rate, flows_per_day=ASSUMED_FLOWS_PER_DAY, source="assumed")

    def false_alerts(self, fpr: float) -> float:
        return self.flows_per_day * (1 - self.attack_rate) * fpr

    def alerts(self, fpr: float, recall: float) -> float:
        return self.false_alerts(fpr) + self.flows_per_day * self.attack_rate * recall

    def precision(self, fpr: float, recall: float) -> float:
        alerts = self.alerts(fpr, recall)
        return 1 - self.false_alerts(fpr) / alerts if alerts else 0.0


def require_traffic(attack_rate: float, flows_per_day: float | None) -> None:
    if not 0 < attack_rate < 1:
        raise InputError(
            f"{option('attack_rate')} is the share of flows that are attacks, above 0 and "
            f"below 1, not {attack_rate}."
        )
    if flows_per_day is not None and not 0 < flows_per_day < np.inf:
        raise InputError(f"{option('flows_per_day')} must be above 0, not {flows_per_day}.")
