"""A model that is already fitted: used as it is, once our alerts are seen to be its own."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from hedgerow.adapters.candidate import Candidate
from hedgerow.adapters.classes import NAME_THEM, ClassReading, class_key
from hedgerow.adapters.inputs import as_pandas, kinds_of, locate
from hedgerow.adapters.own_model import OwnModel
from hedgerow.adapters.scorer import ForeignModel, ForeignScorer
from hedgerow.adapters.unset import UnsetRule
from hedgerow.core.errors import InputError
from hedgerow.detectors.job import Job
from hedgerow.detectors.training import assemble
from hedgerow.flows.dataset import Flows
from hedgerow.flows.rows import Rows
from hedgerow.flows.values import Kind
from hedgerow.model.flow_model import FlowModel
from hedgerow.model.head import Head, in_chunks

_BACKWARDS_BELOW = 0.2  # AUC
_SAMPLE_ROWS = 30_000
_NUMBERED = ("0", "1")


@dataclass(frozen=True)
class GivenModel:
    """A user's model, with its name in the audit and the flows that it is to read."""

    own: OwnModel
    name: str
    flows: Flows

    def names(self, inputs: Iterable[object]) -> list[str]:
        """The model's own names for its inputs, or their numbers, unless the user named them."""
        own, named = list(map(str, inputs)), list(self.own.columns)
        if named and len(named) != len(own):
            raise InputError(f"{self.name} takes {len(own)} inputs, but {len(named)} were named.")
        return named or own


def _checked(head: Head, scorer: ForeignScorer, rows: Rows) -> Head:
    """Stops unless the head alerts on exactly those flows that the model calls attacks."""
    from sklearn.metrics import roc_auc_score

    model, reading, scores = scorer.model, scorer.reading, head.scores(rows.frame)
    chosen = np.concatenate([model.choices(part) for part in in_chunks(rows.frame)])
    if differing := int((head.alerts(scores) != reading.attack[chosen]).sum()):
        raise InputError(
            f"{model.name} cannot be audited as it is: on {differing:,} of {len(rows):,} flows, "
            "its `predict` disagrees with its scores and threshold. Wrap it in a function that "
            "gives 0.5 or more exactly where it alerts."
        )
    if reading.assumption:
        if reading.attack[np.bincount(chosen[rows.benign], minlength=1).argmax()]:
            raise InputError(
                f"Cannot tell which of {model.name}'s classes is benign. {reading.assumption} "
                f"But it then calls benign flows attacks; {NAME_THEM}."
            )
        return replace(head, scorer=scorer.noting(reading.assumption))
    if 0 < rows.attack.mean() < 1 and roc_auc_score(rows.attack, scores) < _BACKWARDS_BELOW:
        is_numbered = tuple(map(class_key, model.labels or _NUMBERED)) == _NUMBERED
        advice = f" If its classes were misread, {NAME_THEM}." if is_numbered else ""
        return replace(head, scorer=scorer.noting(f"It scores benign flows above attacks.{advice}"))
    return head


def already_fitted(
    given: GivenModel,
    about: str,
    needs: Mapping[str, Kind],
    describe: Callable[[pl.DataFrame], ForeignModel],
    *,
    is_function: bool = False,
) -> Candidate:
    """`describe` gets real flows. A function scores attacks, on flows as we read them."""
    name, named, benign = given.name, given.own.classes, given.flows.label_rule.benign
    unset = UnsetRule.of(given.flows, () if is_function else needs)
    needs = {**needs, **dict.fromkeys(unset.anchors.values(), "number")}

    def build(job: Job) -> FlowModel:
        rows = job.roles.fit
        sample = rows.frame.gather_every(1 + len(rows) // _SAMPLE_ROWS)
        model = unset.applied(describe(sample), sample)
        count = model.probabilities(rows.frame.head(2)).shape[1]
        labels = named or (("benign", "attack") if is_function else model.labels or range(count))
        if len(labels) != count:
            raise InputError(f"{name} gives {count} classes, not {len(labels)}; {NAME_THEM}.")
        reading = ClassReading.of(labels, rows.classes, benign, name)
        head = ForeignScorer.of(model, reading, rows.frame).at_own_threshold()
        assert isinstance(head.scorer, ForeignScorer)
        on_its_columns = replace(job, schema=job.schema.with_columns(needs))
        built = assemble(name, on_its_columns, [_checked(head, head.scorer, rows)])
        return replace(built, class_names=reading.classes.names)

    return Candidate(name, about, build, already_fitted=True, needs=dict(needs))


def from_function(given: GivenModel) -> Candidate:
    """It gets the features as a pandas frame if the flows came as one, and else as Polars."""
    function, flows = given.own.model, given.flows
    columns = locate(given.own.columns, flows, given.name).values() or flows.features
    needs, as_pandas_frame = kinds_of(columns, flows), flows.table.from_pandas

    def outputs(frame: pl.DataFrame) -> Any:
        return function(as_pandas(frame) if as_pandas_frame else frame)

    model = ForeignModel(given.name, tuple(needs), outputs, alerts_on_tie=True)
    return already_fitted(
        given, "Your scoring function", needs, lambda _flows: model, is_function=True
    )
