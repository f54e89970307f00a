"""Feature mapping, selection and scaling: the privacy paper's sections 3.2 to 3.4."""

from array import array
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Self

import numpy as np
import polars as pl
from pydantic import Field, model_validator

from hedgerow.core.arrays import Floats, Ints
from hedgerow.core.coarse import coarse_cuts, coarse_quantile
from hedgerow.core.validation import StrictModel
from hedgerow.flows.categories import category_codes
from hedgerow.flows.encoding import Encoder, shared_values
from hedgerow.flows.rows import Rows
from hedgerow.flows.values import Kind

_STEPS = 255
_INFORMATION_BINS = 64
_LARGEST = 1e300  # so that the gap between two knots is finite

Level = Annotated[float, Field(ge=0, le=1)]


def _quantile_steps(numbers: Floats, count: Ints) -> tuple[Floats, Floats]:
    """Knots and levels of a staircase, with one step for each coarse bin.

    A bin's level is the mean of its rank among the rows and among the bins. The second keeps rare
    values apart in a column that is nearly all zeros.
    """
    if not len(cuts := coarse_cuts(numbers, _STEPS)):
        return np.zeros(1), np.zeros(1)
    counts = np.bincount(cuts.searchsorted(numbers, "right"), count)
    ranks = (counts.cumsum() - counts / 2) / counts.sum() + np.arange(len(counts)) / len(counts)
    return cuts.repeat(2), ((ranks - ranks[0]) / np.ptp(ranks)).repeat(2)[1:-1]


class Scale(StrictModel):
    """One column onto [0, 1], along straight lines between knots."""

    name: str
    fill: float = 0.0
    values: list[str] | None = None  # for a category: numbered from 1, with 0 for any other
    knots: Annotated[tuple[float, ...], Field(min_length=1)] = (0.0,)
    levels: tuple[Level, ...] = (0.0,)

    @model_validator(mode="after")
    def _paired(self) -> Self:
        if len(self.knots) != len(self.levels) or sorted(self.knots) != list(self.knots):
            raise ValueError("a scale's knots are out of order")
        return self

    @cached_property
    def _line(self) -> "tuple[array[float], array[float]]":
        """NumPy reads these in place, where it would convert tuples for every batch."""
        return array("d", self.knots), array("d", self.levels)

    def numbers(self, frame: pl.DataFrame) -> Floats:
        if self.values is not None:
            return category_codes(frame.get_column(self.name), self.values) + 1.0
        values = frame.get_column(self.name).to_numpy()
        return np.where(np.isnan(values), self.fill, values)

    def fitted(self, rows: Rows, *, quantiles: bool) -> Self:
        numbers = self.numbers(rows.frame).clip(-_LARGEST, _LARGEST)
        if quantiles and self.values is None:
            knots, levels = _quantile_steps(numbers, rows.count)
        else:
            if self.values is None:
                knots = np.unique([coarse_quantile(numbers, end) for end in (0, 1)])
            else:
                knots = np.unique([numbers.min(), numbers.max()])
            levels = np.arange(len(knots), dtype=float)
        return self.model_validate(dict(self, knots=knots.tolist(), levels=levels.tolist()))

    def __call__(self, frame: pl.DataFrame) -> Floats:
        return np.interp(self.numbers(frame), *self._line)


def varying_scales(rows: Rows, kinds: Mapping[str, Kind], *, quantiles: bool = True) -> list[Scale]:
    """A fitted scale for each column that varies. Categories are numbered commonest first."""
    encoder = Encoder.for_trees(rows.frame, kinds).coarsened(rows.frame)
    scales = [Scale(name=number.name, fill=number.fill) for number in encoder.numbers]
    scales += [
        Scale(name=category.name, values=shared_values(rows.frame[category.name]))
        for category in encoder.categories
    ]
    return [scale.fitted(rows, quantiles=quantiles) for scale in scales]


def mutual_information(numbers: Floats, class_index: Ints, weight: Floats) -> float:
    """Equation 1 in nats, over quantile bins."""
    from sklearn.metrics import mutual_info_score

    values, bins = np.unique(numbers, return_inverse=True)
    if len(values) > _INFORMATION_BINS:
        bins = coarse_cuts(numbers, _INFORMATION_BINS - 1).searchsorted(numbers)
    table = np.zeros((bins.max() + 1, class_index.max() + 1))
    np.add.at(table, (bins, class_index), weight)
    return float(mutual_info_score(None, None, contingency=table.round()))


class FeatureMap(StrictModel):
    """The columns that say most about the class, the most telling first."""

    scales: Annotated[list[Scale], Field(min_length=1)]

    @classmethod
    def fit(cls, rows: Rows, kinds: Mapping[str, Kind], *, most: int, quantiles: bool) -> Self:
        scales, weight = varying_scales(rows, kinds, quantiles=quantiles), rows.weight
        scales.sort(
            key=lambda one: -mutual_information(one.numbers(rows.frame), rows.class_index, weight)
        )
        return cls(scales=scales[:most])

    def __call__(self, frame: pl.DataFrame) -> Floats:
        """(rows, len(scales)) in float32."""
        return np.stack([scale(frame) for scale in self.scales], dtype=np.float32).T.clip(0, 1)
