"""The columns that a model reads, and how they were read in training."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Self

import polars as pl
from pydantic import Field, model_validator

from hedgerow.core.arrays import Ints
from hedgerow.core.coarse import FEWEST_FLOWS
from hedgerow.core.errors import InputError, listed
from hedgerow.core.options import option
from hedgerow.core.validation import StrictModel
from hedgerow.flows.dataset import Flows, adapted
from hedgerow.flows.exporters import is_export
from hedgerow.flows.history import history_columns
from hedgerow.flows.layout import matching
from hedgerow.flows.portable import KINDS, portable_profile
from hedgerow.flows.profile import PolicySpec, Profile
from hedgerow.flows.protocols import as_numbers, names_protocol, spelt_like
from hedgerow.flows.values import Kind, typed
from hedgerow.model.columns import ColumnSummary
from hedgerow.model.scorer import Tuned
from hedgerow.readers.batch import Batch

_FEWEST_ANSWERED = 20
_ALWAYS_SET = ("duration", "orig_bytes", "resp_bytes", "src_bytes", "dst_bytes")  # once answered


def _is_lost(flows: pl.DataFrame, name: str) -> bool:
    """Zeek leaves sizes and durations unset where nothing came back, and there they mean 0.

    A column that is unset for many answered flows too has lost its values, and stays empty.
    """
    if flows[name].null_count() < max(flows.height, _FEWEST_ANSWERED):
        return False
    replies = [flows[one] for one in matching(["resp_pkts", "dst_pkts"], flows.columns)]
    return any(one.dtype.is_numeric() and (one > 0).sum() >= _FEWEST_ANSWERED for one in replies)


class InputSchema(StrictModel):
    columns: Annotated[dict[str, Kind], Field(min_length=1)]
    profile: Profile
    source: str  # the format of the training flows: table, zeek, suricata or packets
    seed: int
    summaries: dict[str, ColumnSummary] = {}  # of the columns that varied in training
    tuned: dict[str, Tuned] = {}

    @model_validator(mode="after")
    def _summarises_its_columns(self) -> Self:
        for name, summary in self.summaries.items():
            other = summary.values if self.columns.get(name) == "number" else summary.span
            if name not in self.columns or other:
                raise ValueError(f"the summary of {listed([name])} does not match its columns")
        return self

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
            if matching([name], [*KINDS, "conn_state"])
        }
        changes = {"title": "novelty", "aliases": aliases, "policies": {}}
        return cls(
            columns={name: KINDS[name] for name in history_columns(flows)},
            profile=base.model_copy(update=changes),
            source=flows.first.origin.format,
            seed=seed,
        )

    def with_columns(self, columns: Mapping[str, Kind]) -> Self:
        return self.model_copy(update={"columns": dict(columns), "summaries": {}})

    def summarising(self, flows: pl.DataFrame, count: Ints | None = None) -> Self:
        """With a summary of each of its columns that these training flows have."""
        repeated = flows.clear() if count is None else flows.filter(count >= FEWEST_FLOWS)
        found = {n: ColumnSummary.of(flows[n], repeated[n]) for n in self.columns if n in flows}
        return self.model_copy(update={"summaries": {n: one for n, one in found.items() if one}})

    @property
    def reads_identifiers(self) -> bool:
        """Whether a model of it may hold addresses."""
        return bool(matching(self.profile.identifiers, self.columns))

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

    def read(
        self, batch: Batch, summaries: Mapping[str, ColumnSummary] | None = None
    ) -> pl.DataFrame:
        """The model's columns from a batch, typed as they were in training."""
        batch = adapted(batch, self.profile)
        try:
            cells = batch.columns(list(self.columns))
        except InputError as error:
            trained_on = self.profile.title or f"a {self.source}"
            is_log = (
                batch.origin.format != "table" or is_export(batch)
            ) and self.profile.name != "portable"
            fix = (
                f"; a model trained with {option('profile', 'portable')} reads any source" * is_log
            )
            raise InputError(
                f"{str(error)[:-1]}, which this model ({trained_on}) needs{fix}."
            ) from None
        summaries = summaries or self.summaries
        for name in filter(names_protocol, self.columns):
            if self.columns[name] == "number":
                cells = cells.with_columns(as_numbers(cells[name]))
            elif summary := summaries.get(name):
                cells = cells.with_columns(spelt_like(cells[name], summary.values))
        flows = typed(replace(batch, frame=cells), self.columns)
        lost = [
            name
            for name in self.zeroed
            if name in summaries and name in _ALWAYS_SET and _is_lost(flows, name)
        ]
        return flows.with_columns(
            flows[n].fill_null(0.0)
            for n in self.zeroed
            if n not in lost and self.columns[n] == "number"
        )

    @property
    def zeroed(self) -> list[str]:
        return matching(self.profile.zero_when_unset, self.columns)
