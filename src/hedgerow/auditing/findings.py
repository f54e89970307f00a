"""What a stage returns: metrics for the summary, details for the report, notes for the reader."""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
import polars as pl
from pydantic import AliasChoices, ConfigDict, Field, InstanceOf, SerializeAsAny, field_serializer

from hedgerow.core.validation import SparseModel, StrictModel

# `class` is a keyword in Python.
ClassName = Annotated[
    str, Field(serialization_alias="class", validation_alias=AliasChoices("class", "class_name"))
]


class Details(SparseModel):
    """Each stage derives its own. Keys that only another release writes are kept as they are."""

    model_config = ConfigDict(extra="allow")


class Metric(StrictModel):
    policy: str | None
    level: float | None
    metric: str
    value: float


class Findings(StrictModel):
    model_config = ConfigDict(frozen=False)

    metrics: list[Metric] = Field(default_factory=list)
    details: SerializeAsAny[Details] | None = None
    notes: list[str] = Field(default_factory=list)
    # A row for each flow. They go with the findings, but not into results.json.
    tables: dict[str, InstanceOf[pl.DataFrame]] = Field(default_factory=dict, exclude=True)

    @field_serializer("details", mode="wrap")
    def _empty_if_absent(self, details: Details | None, serialise: Any) -> Any:
        return serialise(details) or {}

    def add(
        self,
        values: Mapping[str, float | None],
        policy: str | None = None,
        level: float | None = None,
    ) -> None:
        """A value of None or NaN was not assessed, and is left out."""
        self.metrics += [
            Metric(policy=policy, level=level, metric=metric, value=float(value))
            for metric, value in values.items()
            if value is not None and np.isfinite(value)
        ]

    def values(self, metric: str) -> list[float]:
        return [one.value for one in self.metrics if one.metric == metric]
