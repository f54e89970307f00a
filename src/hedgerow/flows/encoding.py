"""Flow columns to a matrix, with everything fitted on training rows."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import polars as pl

from hedgerow.flows.categories import category_codes
from hedgerow.core.arrays import Floats
from hedgerow.core.coarse import coarse_quantile, fewest_flows
from hedgerow.core.validation import Positive, StrictModel
from hedgerow.flows.guess import MAX_CATEGORIES
from hedgerow.flows.quantities import Quantity
from hedgerow.flows.values import Kind
from hedgerow.readers.names import folded

if TYPE_CHECKING:
    from hedgerow.trees import Forest


class NumberCode(StrictModel):
    name: str
    fill: float
    centre: float = 0.0
    scale: Positive = 1.0

    def coarsened(self, known: Floats) -> Self:
        if self.fill >= (lowest := known.min()):
            fill = coarse_quantile(known, 0.5)
        else:  # still below every value, but by a power of ten
            fill = -(10.0 ** min(math.ceil(math.log10(1 - 2 * min(lowest, 0))), 308))
        # A mean and a deviation in full would give away a flow that outweighs all the others.
        digits = 1 - math.floor(math.log10(self.scale))
        centre, scale = round(self.centre, digits), round(self.scale, digits)
        return self.model_copy(update={"fill": fill, "centre": centre, "scale": scale})


class CategoryCode(StrictModel):
    name: str
    values: list[str]  # folded; any other value sets no column
    fill: str | None = None


def commonest_values(text: pl.Series, fewest: int = 1, most: int = MAX_CATEGORIES) -> list[str]:
    """Folded values with at least `fewest` rows, commonest first."""
    counts = pl.select(value=folded(pl.lit(text.drop_nulls()))).to_series().value_counts()
    ranked = counts.filter(pl.col("count") >= fewest).sort(
        ["count", "value"], descending=[True, False]
    )
    return ranked["value"].head(most).to_list()


def shared_values(text: pl.Series) -> list[str]:
    """The values that enough flows have for a model file to name them, commonest first."""
    return commonest_values(text, fewest_flows(len(text)))


def _varies(values: pl.Series) -> bool:
    return values.n_unique() > 1


class Encoder(StrictModel):
    """Numbers first, then one column for each category. Constant columns are left out."""

    numbers: list[NumberCode]
    categories: list[CategoryCode]

    @classmethod
    def as_in_paper(cls, frame: pl.DataFrame, kinds: Mapping[str, Kind], *, scaled: bool) -> Self:
        """Missing values become the median or the mode; numbers are standardised if `scaled`."""
        numbers, categories = [], []
        for name, kind in kinds.items():
            if kind == "category":
                if len(values := commonest_values(frame[name])) > 1:
                    categories.append(
                        CategoryCode(name=name, values=sorted(values), fill=values[0])
                    )
            elif _varies(known := frame[name].drop_nulls()):
                fill = float(np.median(known.to_numpy()))
                filled = frame[name].fill_null(fill).to_numpy()
                size = float(np.abs(filled).max())  # so that squares of huge values stay finite
                centre, scale = (filled / size).mean() * size, (filled / size).std() * size
                spread = {"centre": centre, "scale": scale or 1.0} if scaled else {}
                numbers.append(NumberCode(name=name, fill=fill, **spread))
        return cls(numbers=numbers, categories=categories)

    @classmethod
    def for_trees(
        cls, frame: pl.DataFrame, kinds: Mapping[str, Kind], *, lowest: Collection[str] = ()
    ) -> Self:
        """Numbers as they are. A missing one is put below the rest, where a split can tell it.

        A column with none missing in training falls back on its median, unless it is in `lowest`.
        """
        numbers, categories = [], []
        for name, kind in kinds.items():
            if not _varies(frame[name]):
                continue
            if kind == "category":
                if values := commonest_values(frame[name], fewest=2):
                    categories.append(CategoryCode(name=name, values=sorted(values)))
                continue
            known = frame[name].drop_nulls().to_numpy()
            below = known.min() - max(1.0, abs(known.min()) / 2)
            apart = frame[name].has_nulls() or name in lowest
            numbers.append(NumberCode(name=name, fill=below if apart else np.median(known)))
        return cls(numbers=numbers, categories=categories)

    def coarsened(self, frame: pl.DataFrame) -> Self:
        """With nothing left in it that singles out one of the flows that it was fitted on."""
        numbers = [
            one.coarsened(known.to_numpy())
            for one in self.numbers
            if len(known := frame[one.name].drop_nulls()) >= fewest_flows(frame.height)
        ]
        categories = [
            CategoryCode(name=one.name, values=sorted(values), fill=one.fill and values[0])
            for one in self.categories
            if (values := shared_values(frame[one.name]))
        ]
        return type(self)(numbers=numbers, categories=categories)

    @cached_property
    def sources(self) -> tuple[str, ...]:
        """The flow column behind each matrix column."""
        groups = [(code.name,) * len(code.values) for code in self.categories]
        return sum(groups, tuple(code.name for code in self.numbers))

    def __call__(self, frame: pl.DataFrame) -> Floats:
        """(rows, len(sources)) in float64, column-major."""
        matrix = np.zeros((frame.height, len(self.sources)), order="F")
        for column, number in zip(matrix.T, self.numbers, strict=False):
            values = frame.get_column(number.name)
            column[:] = (values.fill_null(number.fill) if values.has_nulls() else values).to_numpy()
            if number.scale != 1 or number.centre != 0:
                column -= number.centre
                column /= number.scale
        start = len(self.numbers)
        for category in self.categories:
            text = frame.get_column(category.name)
            codes = category_codes(text, category.values, category.fill or "")
            known = np.flatnonzero(codes >= 0)
            matrix[known, start + codes[known]] = 1
            start += len(category.values)
        return matrix


@dataclass(frozen=True)
class TreeView:
    """A Forest on flow columns. Offering one buys a detector exact SHAP and proofs.

    Each matrix column depends on one flow column, and on a numeric one as `a * value + b`.
    """

    forest: "Forest"
    encode: Callable[[pl.DataFrame], Floats]
    sources: tuple[str, ...]
    stepped: frozenset[str] = frozenset()  # numeric columns that are encoded some other way
    quantities: Mapping[int, Quantity] = field(default_factory=dict)  # matrix columns that are such
