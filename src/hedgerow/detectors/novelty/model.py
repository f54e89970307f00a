"""The `novelty` model. Unlike the others, it judges each flow in the light of those before it."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np
import polars as pl
from pydantic import Field, JsonValue, model_validator

from hedgerow.core.arrays import Bools
from hedgerow.core.errors import listed
from hedgerow.core.options import option
from hedgerow.core.progress import log
from hedgerow.core.validation import Positive, StrictModel
from hedgerow.detectors.novelty.baseline import Baseline
from hedgerow.detectors.novelty.checks import STRONGEST_POSSIBLE
from hedgerow.detectors.novelty.judging import Judge
from hedgerow.detectors.novelty.kinds import KINDS
from hedgerow.detectors.novelty.learning import ROWS_AT_ONCE
from hedgerow.detectors.novelty.listing import listing
from hedgerow.detectors.novelty.review import reviewed
from hedgerow.detectors.novelty.state import NoveltyState
from hedgerow.detectors.novelty.verdicts import NoveltyVerdicts
from hedgerow.flows.addresses import Networks, pack
from hedgerow.flows.connections import OPTIONAL, REQUIRED, judging_time, observe
from hedgerow.flows.context import in_context
from hedgerow.flows.dataset import adapted
from hedgerow.flows.labels import Classes
from hedgerow.flows.portable import available, portable
from hedgerow.model.columns import ColumnSummary
from hedgerow.model.contract import Model
from hedgerow.model.fit import Misfit, column_misfits
from hedgerow.model.manifest import WITHOUT_DEFAULTS
from hedgerow.model.schema import InputSchema
from hedgerow.model.scorer import Facts
from hedgerow.model.verdicts import Verdicts
from hedgerow.readers.batch import Batch
from hedgerow.readers.events import INTERIM


class NoveltyParameters(StrictModel):
    input_schema: InputSchema = Field(alias="card")
    local_net: Annotated[list[str], Field(min_length=1)]
    baseline: Baseline
    cut: Positive = 1.0  # the strength from which a flow alerts
    benign: str = "benign"
    ranges: dict[str, tuple[float, float]]  # the middle 90% of training, to notice drift

    @model_validator(mode="after")
    def _has_its_columns(self) -> Self:
        columns = set(self.input_schema.columns)
        if not set(self.ranges) | set(REQUIRED) <= columns <= {*REQUIRED, *OPTIONAL}:
            raise ValueError("its columns are not those of a novelty model")
        Networks(self.local_net)
        return self


@dataclass(frozen=True, repr=False)
class NoveltyModel(Model[NoveltyState]):
    stored_as = "novelty"
    is_sequential = True

    parameters: Annotated[NoveltyParameters, Field(alias="learnt"), WITHOUT_DEFAULTS]
    cautions: Annotated[tuple[str, ...], Field(exclude=True)] = field(default=())  # from training

    def __repr__(self) -> str:
        return f"<Model 'novelty' of {len(self.parameters.baseline.devices)} devices>"

    @property
    def detector(self) -> str:
        return "novelty"

    @property
    def schema(self) -> InputSchema:
        return self.parameters.input_schema

    @property
    def classes(self) -> Classes:
        return Classes((self.parameters.benign, *KINDS), 1)

    @property
    def threshold(self) -> float:
        return self.parameters.cut / (1 + self.parameters.cut)

    def at_threshold(self, threshold: float) -> Self:
        cut = threshold / (1 - threshold) if threshold < 1 else 2 * STRONGEST_POSSIBLE
        return replace(self, parameters=self.parameters.model_copy(update={"cut": cut}))

    @cached_property
    def local_networks(self) -> Networks:
        return Networks(self.parameters.local_net)

    @cached_property
    def _judge(self) -> Judge:
        if "ts" in self.schema.columns and not self.parameters.baseline.seconds:
            log.info("This model has no limits for an hour or a day. Train it again to add them.")
        return Judge(self.parameters.baseline)

    def with_baseline(self, baseline: Baseline) -> Self:
        return replace(self, parameters=self.parameters.model_copy(update={"baseline": baseline}))

    def reviewed(self, approved: Collection[str], rejected: Collection[str]) -> Self:
        """An approved habit counts as any other, and a rejected one alerts. By their flags' ids."""
        baseline = self.parameters.baseline
        devices = {id_: reviewed(one, approved, rejected) for id_, one in baseline.devices.items()}
        return self.with_baseline(baseline.model_copy(update={"devices": devices}))

    def new_state(self, saved: JsonValue = None) -> NoveltyState:
        return NoveltyState(self.parameters.baseline, saved)

    def read(self, batch: Batch) -> pl.DataFrame:
        """The portable columns that it needs, and times even if it was trained without them.

        The batch's events follow its flows.
        """
        batch = adapted(batch, self.schema.profile)
        names = list(dict.fromkeys([*self.schema.columns, *available(batch)]))
        return in_context(batch, portable(batch, names))

    def misfits(self, flows: pl.DataFrame) -> set[Misfit]:
        """Every device is a new category, and so is every service, so those are not compared."""
        needed = {name: ColumnSummary(gaps=0.01) for name in self.schema.columns}
        needed |= dict.fromkeys(("id.orig_h", "id.resp_h", "proto"), ColumnSummary())
        if "coarse_state" in needed:
            needed["coarse_state"] = ColumnSummary(values=["answered", "rejected", "unanswered"])
        # Events have no sizes and no state, and say nothing of whether the flows do.
        traffic = (
            flows.filter(pl.col("event").fill_null(INTERIM) == INTERIM)
            if "event" in flows
            else flows
        )
        found = column_misfits(traffic, needed) if traffic.height else set()
        if any(one.column in REQUIRED for one in found):
            return found
        for some in (flows.head(100), flows):
            ends = pl.concat([some["id.orig_h"], some["id.resp_h"]]).unique()
            if self.local_networks.hold(pack(ends)).any():
                return found
        problem = (
            f"no flow has an address in {listed(self.parameters.local_net)}, so none can be "
            f"judged; train with {option('local_net')} set to the farm's own networks"
        )
        return found | {Misfit(problem, fewest_rows=2)}

    def unjudged(self, flows: pl.DataFrame, verdicts: Verdicts) -> Bools:
        assert isinstance(verdicts, NoveltyVerdicts)
        return ~verdicts.has_device & verdicts.is_flow

    def judge(self, flows: pl.DataFrame, state: NoveltyState | None = None) -> NoveltyVerdicts:
        state, parameters = state or self.new_state(), self.parameters
        order = np.argsort(judging_time(flows).to_numpy(), kind="stable")
        runs = np.split(order, range(ROWS_AT_ONCE, len(order), ROWS_AT_ONCE))
        seen = (observe(flows[rows], self.local_networks) for rows in runs)
        parts = [self._judge(part, state, parameters.cut) for part in seen]
        return NoveltyVerdicts(flows, order, parts, parameters.cut, self.classes, parameters.ranges)

    def facts(self) -> Facts:
        return Facts(notes=list(self.cautions))

    def log_what_was_learnt(self) -> None:
        for line in listing(self.parameters.baseline):
            log.info(line)
        for caution in self.cautions:
            log.warning(caution)
