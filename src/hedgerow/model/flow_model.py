"""The Model of every detector that judges each flow on its own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np
import polars as pl
from pydantic import Field, JsonValue, model_validator

from hedgerow.core.arrays import Bools, Floats, Ints
from hedgerow.core.progress import log, track
from hedgerow.core.quantities import percent
from hedgerow.explain.benign_summary import BenignSummary
from hedgerow.explain.conversion import SHAP_PREFIX
from hedgerow.explain.reasons import reasons
from hedgerow.explain.shapley import permutation_attributions, tree_attributions
from hedgerow.flows.labels import Classes
from hedgerow.flows.roles import TrainingRoles
from hedgerow.flows.rows import group_numbers
from hedgerow.model.class_predictor import ClassModel, ClassPredictor
from hedgerow.model.contract import Model, State
from hedgerow.model.head import Head, in_chunks, margins
from hedgerow.model.manifest import WITHOUT_DEFAULTS, nested
from hedgerow.model.schema import InputSchema
from hedgerow.model.scorer import Facts
from hedgerow.model.verdicts import Explanation, Verdicts, outside_ranges
from hedgerow.sharing.coder import Coder

_EXPLAINED_AT_ONCE = 1_024
_DEDUPLICATED_FROM = 8_192  # rows; in a smaller batch the search costs more than it saves
_LITTLE_SKILL = 0.2  # recall less the false-alarm rate


def _distinct(frame: pl.DataFrame) -> tuple[pl.DataFrame, Ints]:
    """Floods repeat one flow many times, and it need be judged only once."""
    if frame.height < _DEDUPLICATED_FROM:
        return frame, np.arange(frame.height)
    first, group = group_numbers(frame.hash_rows().to_numpy())
    return (frame if len(first) == frame.height else frame[first]), group


@dataclass(frozen=True)
class NoState(State):
    """It keeps what another model saved, so that `watch` loses nothing when models are swapped."""

    saved: JsonValue = None

    def save(self) -> JsonValue:
        return self.saved


@dataclass(frozen=True, repr=False)
class FlowModel(Model[NoState]):
    """Alerts when any head does. Scores are on the first head's scale."""

    stored_as = "flow-model"

    name: Annotated[str, Field(alias="detector")]
    input_schema: Annotated[InputSchema, Field(alias="card"), WITHOUT_DEFAULTS]
    layers: Annotated[tuple[Head, ...], Field(alias="heads", min_length=1)]
    class_names: Annotated[tuple[str, ...], Field(alias="classes")]
    benign_classes: int
    class_predictor: Annotated[
        Annotated[ClassModel, nested(ClassPredictor)] | None, Field(alias="namer")
    ]
    benign_summary: Annotated[BenignSummary, Field(alias="usual")]

    @model_validator(mode="after")
    def _parts_fit_together(self) -> Self:
        """A model that loads must score, so its parts are tried on its typical flows."""
        count, predictor = len(self.class_names), self.class_predictor
        assert predictor is None or isinstance(predictor, ClassPredictor)  # no other is stored
        counts = (self.heads[0].scorer.class_count, predictor and len(predictor.forests))
        if not 0 < self.benign_classes < count or not set(counts) <= {None, count}:
            raise ValueError("its classes do not add up")
        try:
            self.judge(typical := self.typical_flows())
            if predictor:
                predictor.encoder(typical)
        except pl.exceptions.PolarsError:
            raise ValueError("its parts do not match its columns") from None
        return self

    def __repr__(self) -> str:
        return f"<Model {self.detector!r} on {len(self.schema.columns)} columns>"

    @property
    def detector(self) -> str:
        return self.name

    @property
    def schema(self) -> InputSchema:
        return self.input_schema

    @property
    def heads(self) -> tuple[Head, ...]:
        return self.layers

    def with_heads(self, heads: Sequence[Head]) -> Self:
        return replace(self, layers=tuple(heads))

    @property
    def classes(self) -> Classes:
        return Classes(self.class_names, self.benign_classes)

    @property
    def predicts_classes(self) -> bool:
        has_predictor = self.class_predictor or self.heads[0].scorer.class_count
        return bool(has_predictor) and not self.classes.are_plain

    @property
    def threshold(self) -> float:
        return self.heads[0].threshold

    def at_threshold(self, threshold: float) -> Self:
        first, *others = self.heads
        knots = [0, self.threshold, 1]
        moved = [
            replace(head, threshold=float(np.interp(threshold, knots, [0, head.threshold, 1])))
            for head in others
        ]
        return self.with_heads([replace(first, threshold=threshold), *moved])

    def new_state(self, saved: JsonValue = None) -> NoState:
        return NoState(saved)

    def judge(self, flows: pl.DataFrame, state: NoState | None = None) -> Verdicts:
        distinct, group = _distinct(flows)
        margin, odds = zip(*map(self.heads[0].scorer.assess, in_chunks(distinct)), strict=True)
        probabilities = None if odds[0] is None else np.concatenate(odds)
        return _FlowVerdicts(self, distinct, group, np.concatenate(margin), probabilities)

    def coder(self) -> Coder | None:
        decides_alone = len(self.heads) == 1 and not self.class_predictor
        return self.heads[0].scorer.coder() if decides_alone else None

    def judge_codes(self, codes: np.ndarray) -> Verdicts:
        coder = self.coder()
        assert coder
        return _FlowVerdicts(self, pl.DataFrame(), np.arange(len(codes)), *coder.assess_code(codes))

    def typical_flows(self) -> pl.DataFrame:
        return self.benign_summary.frame(self.schema.dtypes)

    def uncalibrated(self, flows: pl.DataFrame) -> Floats | None:
        first, *others = self.heads
        if others or not first.calibration:
            return None
        return first.uncalibrated(margins(first.scorer, flows))

    def facts(self) -> Facts:
        first, *others = (head.scorer.facts() for head in self.heads)
        if tuned := self.schema.tuned:
            notes = [*(first.notes or ()), *(one.describe(name) for name, one in tuned.items())]
            first = first.updated(tuned=tuned, notes=notes)
        if first.forest_bytes is None:
            return first
        return first.updated(forest_bytes=sum(one.forest_bytes or 0 for one in (first, *others)))

    def review(self, roles: TrainingRoles) -> None:
        held = roles.selection.distinct()
        verdicts = self.judge(held.frame)
        caught, flagged = verdicts.alert[held.attack].mean(), verdicts.alert[~held.attack].mean()
        log.info(
            f"On the selection rows it catches {percent(caught)} of attacks and flags "
            f"{percent(flagged)} of benign flows. An audit gives a proper test."
        )
        for proof in (head.proof for head in self.heads if head.proof):
            log.info(
                f"Verified: a proved alert survives any change under {', '.join(proof.policies)}. "
                f"Assumed fixed: {', '.join(proof.assumed_fixed) or 'no column'}."
            )
        proved = caught if verdicts.proved is None else verdicts.proved[held.attack].mean()
        if caught - flagged < _LITTLE_SKILL:
            log.warning(f"This {self.detector} model is little better than guessing.")
        elif proved < caught / 2:
            log.warning(
                f"Its policies leave too little to learn from: only {percent(proved)} of attacks "
                "are caught with a proof against evasion."
            )


class _FlowVerdicts(Verdicts):
    """`flows` are the distinct ones, and `group` gives each row's place among them."""

    def __init__(
        self,
        model: FlowModel,
        flows: pl.DataFrame,
        group: Ints,
        margin: Floats,
        class_probabilities: Floats | None,
    ) -> None:
        self._model, self._flows, self._group = model, flows, group
        self._class_probabilities, self.classes = class_probabilities, model.classes
        first, *others = model.heads
        scores = [first.probability(margin), *(head.scores(flows) for head in others)]
        heads = list(zip(model.heads, scores, strict=True))
        rescaled = (head.on_scale(own, first.threshold) for head, own in heads[1:])
        self._by_head = np.stack([scores[0], *rescaled])
        self.score = self._by_head.max(axis=0)[group]
        self.alert = first.alerts(self.score)
        if proved := [head.proved_alerts(flows, own) for head, own in heads if head.proved]:
            self.proved = np.any(proved, axis=0)[group]

    @cached_property
    def _distinct_alert(self) -> Bools:
        return self._model.heads[0].alerts(self._by_head.max(axis=0))

    def _class_odds(self, places: Ints) -> Floats | None:
        if (predictor := self._model.class_predictor) and len(places):
            parts = in_chunks(self._flows[places])
            return np.concatenate([predictor.probabilities(part) for part in parts])
        return None if self._class_probabilities is None else self._class_probabilities[places]

    def class_probabilities(self) -> Floats | None:
        return self._class_odds(self._group)

    @cached_property
    def class_index(self) -> Ints:
        alert = self._distinct_alert
        index = np.where(alert, self.classes.benign, 0)
        is_attack = np.arange(len(self.classes.names)) >= self.classes.benign
        unsure = np.flatnonzero(np.where(alert, is_attack.sum(), (~is_attack).sum()) > 1)
        if (odds := self._class_odds(unsure)) is not None:
            index[unsure] = np.where(is_attack == alert[unsure, None], odds, -1).argmax(axis=1)
        return index[self._group]

    def _attributions(self, flows: pl.DataFrame, leading: Ints) -> Floats:
        """(rows, columns) Shapley values of the margin of each flow's highest-scoring head."""
        values = np.zeros(flows.shape)
        for index in np.unique(leading):
            scorer, own = self._model.heads[index].scorer, flows.filter(leading == index)
            if view := scorer.tree_view():
                values[leading == index] = tree_attributions(view, own, flows.columns)
            else:
                references = self._model.benign_summary.frame(flows.schema)
                values[leading == index] = permutation_attributions(scorer.margin, own, references)
        return values

    def base_values(self) -> Floats:
        typical, scorers = self._model.typical_flows(), [one.scorer for one in self._model.heads]
        bases = [
            view.forest.expected_margin if (view := one.tree_view()) else one.margin(typical).mean()
            for one in scorers
        ]
        return np.array(bases)[self._by_head.argmax(axis=0)[self._group]]

    def explain(self, rows: Ints, device_names: Mapping[str, str] | None = None) -> Explanation:
        model, places = self._model, self._group[rows]
        chosen = self._flows.select(list(model.schema.columns))[places]
        first, group = group_numbers(chosen.hash_rows().to_numpy())
        flows, places = chosen[first], places[first]
        leading, values = self._by_head[:, places].argmax(axis=0), np.zeros(flows.shape)
        for start in track(range(0, flows.height, _EXPLAINED_AT_ONCE), "Explaining"):
            part = slice(start, start + _EXPLAINED_AT_ONCE)
            values[part] = self._attributions(flows[part], leading[part])
        alerts, units = self._distinct_alert[places], model.schema.profile.units
        phrases = reasons(flows, values, alerts, model.benign_summary, units)
        return Explanation(
            pl.Series("reasons", phrases, pl.String).gather(group),
            pl.DataFrame(
                {SHAP_PREFIX + name: values[group, i] for i, name in enumerate(flows.columns)}
            ),
        )

    def unusual(self) -> dict[str, Bools]:
        found = outside_ranges(self._flows, self._model.benign_summary.ranges)
        return {way: outside[self._group] for way, outside in found.items()}
