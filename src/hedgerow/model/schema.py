"""The columns that a model reads, and how they were read in training."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Self

import polars as pl
from pydantic import Field

from hedgerow.core.errors import InputError
from hedgerow.core.options import option
from hedgerow.core.validation import StrictModel
from hedgerow.flows.dataset import Flows, adapted
from hedgerow.flows.history import history_columns
from hedgerow.flows.layout import matching
from hedgerow.flows.portable import KINDS, portable_profile
from hedgerow.flows.profile import PolicySpec, Profile
from hedgerow.flows.values import Kind, typed
from hedgerow.readers.batch import Batch


class InputSchema(StrictModel):
    columns: Annotated[dict[str, Kind], Field(min_length=1)]
    profile: Profile
    source: str  # the format of the training flows: table, zeek, suricata or packets
    seed: int

    @classmethod
    def of(cls, flows: Flows, seed: int) -> Self:
        source = flows.first.origin.format
        return cls(columns=flows.features, profile=flows.profile, source=source, seed=seed)

    @classmethod
    def of_history(cls, flows: Flows, seed: int) -> Self:
        """Whatever the source, a history has the portable columns, under the user's aliases too."""
        base = portable_profile()
        aliases = base.aliases | {
            name: base.aliases.get(name, []) + more
            for name, more in flows.base_profile.aliases.items()
        }
        changes = {"title": "novelty", "aliases": aliases, "policies": {}}
        return cls(
            columns={name: KINDS[name] for name in history_columns(flows)},
            profile=base.model_copy(update=changes),
            source=flows.first.origin.format,
            seed=seed,
        )

    def with_columns(self, columns: Mapping[str, Kind]) -> Self:
        return self.model_copy(update={"columns": dict(columns)})

    def with_policies(self, policies: Mapping[str, PolicySpec]) -> Self:
        profile = self.profile.model_copy(update={"policies": dict(policies)})
        return self.model_copy(update={"profile": profile})

    @property
    def dtypes(self) -> dict[str, pl.DataType]:
        return {n: pl.Float64() if k == "number" else pl.String() for n, k in self.columns.items()}

    def identifiers(self, flows: Flows) -> list[str]:
        """The input's identifier columns. Refuses, by name, flows that lack one of the model's."""
        self.read(replace(flows.first, frame=flows.first.frame.clear()))
        return flows.identifiers_beside(self.columns, self.profile.identifiers)

    def read(self, batch: Batch) -> pl.DataFrame:
        """The model's columns from a batch, typed as they were in training."""
        batch = adapted(batch, self.profile)
        try:
            batch.columns(list(self.columns))
        except InputError as error:
            trained_on = self.profile.title or f"a {self.source}"
            is_log = batch.origin.format != "table" and self.profile.name != "portable"
            fix = (
                f"; a model trained with {option('profile', 'portable')} reads any source" * is_log
            )
            raise InputError(
                f"{str(error)[:-1]}, which this model ({trained_on}) needs{fix}."
            ) from None
        return typed(batch, self.columns, matching(self.profile.zero_when_unset, self.columns))
