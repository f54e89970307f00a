"""Values derived from flow columns because no action of a sender can lower them."""

from collections.abc import Mapping
from typing import Self

import numpy as np
import polars as pl

from hedgerow.core.arrays import Floats
from hedgerow.core.validation import StrictModel
from hedgerow.flows.categories import category_codes


class Condition(StrictModel):
    """Whether a category is among some values. A missing one neither is nor is not."""

    column: str
    among: tuple[str, ...]  # folded
    negated: bool = False

    def holds(self, frame: pl.DataFrame) -> np.ndarray:
        text = frame.get_column(self.column)
        text = text if text.dtype == pl.String else text.cast(pl.String)
        holds = (category_codes(text, self.among) >= 0) != self.negated
        return np.asarray(holds & text.is_not_null().to_numpy() if text.has_nulls() else holds)


class Quantity(StrictModel):
    """A weighted sum of columns, or 1 with no weights. It is 0 where its condition fails."""

    name: str
    weights: tuple[tuple[str, float], ...] = ()
    sign_only: bool = False  # 1 where the sum is above 0, and otherwise 0
    condition: Condition | None = None

    @property
    def columns(self) -> list[str]:
        return [name for name, _ in self.weights] + (
            [self.condition.column] if self.condition else []
        )

    def renamed(self, names: Mapping[str, str]) -> Self:
        condition = self.condition and self.condition.model_copy(
            update={"column": names[self.condition.column]}
        )
        weights = tuple((names[name], weight) for name, weight in self.weights)
        return self.model_copy(update={"weights": weights, "condition": condition})

    def __call__(self, frame: pl.DataFrame) -> Floats:
        """(rows,), with NaN where a column of the sum is missing."""
        total = np.full(frame.height, 0.0 if self.weights else 1.0)
        with np.errstate(over="ignore", invalid="ignore"):
            for name, weight in self.weights:
                total += weight * frame.get_column(name).to_numpy()
        if self.sign_only:
            total = np.where(np.isnan(total), np.nan, total > 0)
        return np.where(self.condition.holds(frame), total, 0.0) if self.condition else total
