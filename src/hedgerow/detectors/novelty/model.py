"""The `novelty` model. Unlike the others, it judges each flow in the light of those before it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np
import polars as pl
from pydantic import Field, JsonValue, model_validator

from hedgerow.core.arrays import Bools, Ints
from hedgerow.core.errors import listed
from hedgerow.core.options import option
from hedgerow.core.progress import log
from hedgerow.core.validation import Positive, StrictModel
from hedgerow.detectors.novelty.baseline import Baseline
from hedgerow.detectors.novelty.checks import KINDS, STRENGTHS, STRONGEST_POSSIBLE, BaselineChecks
from hedgerow.detectors.novelty.state import NoveltyState
from hedgerow.detectors.novelty.wording import listing, reason
from hedgerow.flows.addresses import Networks, pack
from hedgerow.flows.connections import OPTIONAL, REQUIRED, observe
from hedgerow.flows.dataset import adapted
from hedgerow.flows.labels import Classes
from hedgerow.flows.portable import available, portable
from hedgerow.flows.roles import TrainingRoles
from hedgerow.model.columns import ColumnSummary
from hedgerow.model.contract import Model
from hedgerow.model.fit import Misfit, column_misfits
from hedgerow.model.manifest import WITHOUT_DEFAULTS
from hedgerow.model.schema import InputSchema
from hedgerow.model.scorer import Facts
from hedgerow.model.verdicts import Explanation, Verdicts, outside_ranges
from hedgerow.readers.batch import Batch

_JUDGED_AT_ONCE = 100_000  # bounds the memory of the joins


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
    def _checks(self) -> BaselineChecks:
        return BaselineChecks(self.parameters.baseline)

    def new_state(self, saved: JsonValue = None) -> NoveltyState:
        return NoveltyState(saved, self.parameters.baseline.devices)

    def read(self, batch: Batch) -> pl.DataFrame:
        """The portable columns that it needs, and times even if it was trained without them."""
        batch = adapted(batch, self.schema.profile)
        return portable(batch, list(dict.fromkeys([*self.schema.columns, *available(batch)])))

    def misfits(self, flows: pl.DataFrame) -> set[Misfit]:
        """Every device is a new category, and so is every service, so those are not compared."""
        needed = {name: ColumnSummary(gaps=0.01) for name in self.schema.columns}
        needed |= dict.fromkeys(("id.orig_h", "id.resp_h", "proto"), ColumnSummary())
        if "coarse_state" in needed:
            needed["coarse_state"] = ColumnSummary(values=["answered", "rejected", "unanswered"])
        found = column_misfits(flows, needed)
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
        assert isinstance(verdicts, _NoveltyVerdicts)
        return ~verdicts.has_device

    def judge(self, flows: pl.DataFrame, state: NoveltyState | None = None) -> Verdicts:
        state = state or self.new_state()
        parts = list(flows.iter_slices(_JUDGED_AT_ONCE)) or [flows]
        checked = [self._checks(observe(part, self.local_networks), state) for part in parts]
        return _NoveltyVerdicts(self, flows, pl.concat(checked))

    def facts(self) -> Facts:
        return Facts(notes=list(self.cautions))

    def review(self, roles: TrainingRoles) -> None:
        for line in listing(self.parameters.baseline):
            log.info(line)
        for caution in self.cautions:
            log.warning(caution)


class _NoveltyVerdicts(Verdicts):
    def __init__(self, model: NoveltyModel, flows: pl.DataFrame, checked: pl.DataFrame) -> None:
        self._parameters, self._flows, self._checked = model.parameters, flows, checked
        strengths = checked.select(STRENGTHS).to_numpy()
        strongest = strengths.max(axis=1)
        self._failed = strengths >= model.parameters.cut  # (flows, KINDS)
        self.score, self.alert = strongest / (1 + strongest), np.asarray(self._failed.any(axis=1))
        self.classes, self.has_device = model.classes, checked["ours"].to_numpy()

    @cached_property
    def class_index(self) -> Ints:
        return np.where(self.alert, 1 + self._failed.argmax(axis=1), 0)

    def raised(self, rows: Ints) -> dict[str, Bools]:
        return dict(zip(KINDS, self._failed[rows].T, strict=True))

    def explain(self, rows: Ints, device_names: Mapping[str, str] | None = None) -> Explanation:
        chosen = self._checked[rows]
        phrases = [
            reason(flow, np.compress(failed, KINDS).tolist(), device_names or {})
            for flow, failed in zip(chosen.iter_rows(named=True), self._failed[rows], strict=True)
        ]
        return Explanation(pl.Series("reasons", phrases, pl.String), chosen.select(STRENGTHS))

    def caveats(self, attack: Bools) -> list[str]:
        if 2 * self._failed[attack, KINDS.index("new-device")].sum() <= attack.sum():
            return []
        return ["Most attacks came from addresses that were new, so finding them is trivial."]

    def unusual(self) -> dict[str, Bools]:
        ours, known = self._checked["ours"].to_numpy(), self._checked["known"].to_numpy()
        return outside_ranges(self._flows, self._parameters.ranges) | {
            "have no local address at either end": ~ours,
            "are of devices that training did not show": ours & ~known,
        }
