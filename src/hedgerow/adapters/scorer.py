"""Someone else's scoring function, held to the contract."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from hedgerow.adapters.candidate import Candidate
from hedgerow.core.arrays import Floats
from hedgerow.core.errors import InputError
from hedgerow.detectors.job import Job
from hedgerow.detectors.training import assemble
from hedgerow.flows.dataset import Flows
from hedgerow.flows.encoding import TreeView
from hedgerow.flows.values import Kind
from hedgerow.model.flow_model import FlowModel
from hedgerow.model.head import Head, margins
from hedgerow.model.scorer import Facts, Scorer, sigmoid
from hedgerow.trees import Forest

_PARITY_ROWS = 2_000
_PARITY_TOLERANCE = 1e-5
_BACKWARDS_BELOW = 0.2  # AUC
NO_TREES = "No exact SHAP and no proof."
_REVERSED = "Its output is highest for benign flows, so it was read as the chance of benign."


def as_pandas(frame: pl.DataFrame) -> Any:
    import pandas

    return pandas.DataFrame({values.name: values.to_numpy() for values in frame})


@dataclass(frozen=True)
class FunctionScorer(Scorer):
    name: str
    function: Callable[[pl.DataFrame], Any]
    columns: tuple[str, ...]
    notes: tuple[str, ...] = ()

    @property
    def gives_logits(self) -> bool:
        return False

    def margin(self, frame: pl.DataFrame) -> Floats:
        try:
            scores = np.asarray(self.function(frame.select(self.columns)), dtype=np.float64)
        except InputError:
            raise
        except Exception as error:
            cause = " ".join(str(error).split())[:300]
            raise InputError(
                f"The detector {self.name} failed on the flows with {type(error).__name__}: {cause}"
            ) from error
        if scores.ndim == 2 and scores.shape[1] in (1, 2):
            scores = scores[:, -1]
        if scores.shape != (frame.height,) or not ((scores >= 0) & (scores <= 1)).all():
            raise InputError(
                f"The detector {self.name} must give one score from 0 to 1 for each row."
            )
        return scores

    def facts(self) -> Facts:
        return Facts(notes=list(self.notes))


@dataclass(frozen=True)
class ImportedTrees(Scorer):
    view: TreeView
    notes: tuple[str, ...] = ()

    @property
    def gives_logits(self) -> bool:
        return self.view.forest.link == "logistic"

    def margin(self, frame: pl.DataFrame) -> Floats:
        return self.view.forest.margin(self.view.encode(frame))

    def tree_view(self) -> TreeView:
        return self.view

    def facts(self) -> Facts:
        forest, notes = self.view.forest, list(self.notes)
        return Facts(input_dimension=forest.n_features, forest_bytes=forest.nbytes, notes=notes)


def for_other_class(forest: Forest) -> Forest:
    """The same trees, giving the chance of the class that they took as negative."""
    arrays = forest.to_arrays()
    base = np.asarray((0.0 if forest.link == "logistic" else 1.0) - arrays["base"])
    return Forest.from_arrays(arrays | {"base": base, "leaf_values": -arrays["leaf_values"]})


def _reversed(scorer: Scorer) -> Scorer:
    if isinstance(scorer, FunctionScorer):
        return replace(
            scorer,
            function=lambda frame: 1 - scorer.margin(frame),
            notes=(*scorer.notes, _REVERSED),
        )
    assert isinstance(scorer, ImportedTrees)
    return ImportedTrees(
        replace(scorer.view, forest=for_other_class(scorer.view.forest)), (_REVERSED,)
    )


def _runs_backwards(scorer: Scorer, job: Job) -> bool:
    """Whether it ranks benign flows far above attacks, as when `normal` was its class 1."""
    from sklearn.metrics import roc_auc_score

    rows = job.roles.selection
    return bool(roc_auc_score(rows.attack, margins(scorer, rows.frame)) < _BACKWARDS_BELOW)


def with_trees(plain: FunctionScorer, find: Callable[[], TreeView], frame: pl.DataFrame) -> Scorer:
    """The model's trees, if they can be read and give its own scores; or else the reason."""
    sample = frame.sample(min(frame.height, _PARITY_ROWS), seed=0)
    theirs = plain.margin(sample)
    try:
        trees = ImportedTrees(find())
    except ValueError as error:
        return replace(plain, notes=(f"{NO_TREES} {error}",))
    ours = sigmoid(trees.margin(sample)) if trees.gives_logits else trees.margin(sample)
    if np.abs(ours - theirs).max() > _PARITY_TOLERANCE:
        return replace(plain, notes=(f"{NO_TREES} Its trees alone do not give its scores.",))
    return trees


def already_fitted(
    name: str,
    about: str,
    make: Callable[[Job], Scorer],
    needs: Mapping[str, Kind],
    threshold: float = 0.5,
    *,
    may_reverse: bool = True,
) -> Candidate:
    """Used with no calibration, at its own threshold.

    A classifier's classes are often just 0 and 1, which does not say which is the attack.
    """

    def build(job: Job) -> FlowModel:
        head = Head(make(job), None, threshold)
        if may_reverse and _runs_backwards(head.scorer, job):
            head = Head(_reversed(head.scorer), None, max(1 - threshold, 1e-9))
        return assemble(name, replace(job, schema=job.schema.with_columns(needs)), [head])

    return Candidate(name, about, build, already_fitted=True, needs=dict(needs))


def from_function(function: Callable[[Any], Any], name: str, flows: Flows) -> Candidate:
    """It gets the features as a pandas frame if the flows came as one, and else as Polars."""
    call = (lambda frame: function(as_pandas(frame))) if flows.table.from_pandas else function
    scorer = FunctionScorer(name, call, tuple(flows.features))
    about = "Your scoring function"
    return already_fitted(name, about, lambda _job: scorer, flows.features, may_reverse=False)
