"""scikit-learn estimators and pipelines: refitted for each seed, or used as they were fitted."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import polars as pl
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from hedgerow.adapters.candidate import Candidate
from hedgerow.adapters.inputs import Inputs, locate, offered
from hedgerow.adapters.libraries import last_step, takes_frame, tree_importer
from hedgerow.adapters.pipelines import trace
from hedgerow.adapters.scorer import (
    FunctionScorer,
    already_fitted,
    as_pandas,
    for_other_class,
    with_trees,
)
from hedgerow.core.arrays import Floats
from hedgerow.core.errors import InputError, listed
from hedgerow.detectors.job import Job
from hedgerow.detectors.training import assemble
from hedgerow.flows.dataset import Flows
from hedgerow.flows.encoding import Encoder, TreeView
from hedgerow.flows.labels import is_benign_word, label_key
from hedgerow.flows.layout import matching
from hedgerow.model.flow_model import FlowModel
from hedgerow.model.scorer import Scorer, sigmoid
from hedgerow.model.thresholds import calibrated
from hedgerow.trees import Forest

METHODS = ("predict_proba", "decision_function", "predict")
Feed = Callable[[pl.DataFrame], Any]


def name_of(estimator: Any) -> str:
    return type(last_step(estimator)).__name__


def _native(frame: pl.DataFrame) -> Any:
    """pandas where it is installed, as parts of scikit-learn take nothing else."""
    return as_pandas(frame) if find_spec("pandas") else frame


def _native_columns(columns: list[str], frame: pl.DataFrame) -> Any:
    return _native(frame.select(columns))


def _attack_classes(estimator: Any, name: str, job: Job) -> np.ndarray:
    keys = [label_key(str(value)) for value in getattr(estimator, "classes_", (0, 1))]
    if keys in (["0", "1"], ["false", "true"]):
        return np.array([False, True])
    classes = job.roles.fit.classes
    known = set(map(label_key, classes.names[: classes.benign]))
    attack = np.array([key not in known and not is_benign_word(key) for key in keys])
    if attack.all() or not attack.any():
        raise InputError(f"Cannot tell which of {name}'s classes ({listed(keys)}) is benign.")
    return attack


def _chance_of_attack(estimator: Any, attack: np.ndarray, inputs: Any) -> Floats:
    if hasattr(estimator, "predict_proba"):
        return np.clip(np.asarray(estimator.predict_proba(inputs))[:, attack].sum(axis=1), 0, 1)
    if hasattr(estimator, "decision_function") and len(attack) == 2:
        # An outlier detector's function is positive for the usual rows.
        rises = attack[1] and hasattr(estimator, "classes_")
        return sigmoid(np.asarray(estimator.decision_function(inputs)) * (1 if rises else -1))
    predicted = np.asarray(estimator.predict(inputs))
    if not hasattr(estimator, "classes_"):
        return np.clip(predicted, 0, 1)
    return np.isin(predicted, estimator.classes_[attack]).astype(float)


def _tree_view(
    estimator: Any,
    read: Callable[[Any], Forest],
    feed: Feed,
    sources: list[str],
    attack: np.ndarray,
) -> TreeView:
    stepped: set[str] = set()
    steps: list[Any] = []
    last = estimator
    while isinstance(last, Pipeline):
        steps, last = steps + [step for _, step in last.steps[:-1]], last[-1]
    for step in steps:
        sources = trace(step, sources, stepped)
    forest = read(last)
    forest = for_other_class(forest) if attack[0] else forest

    def encode(frame: pl.DataFrame) -> Floats:
        matrix = feed(frame)
        for step in steps:
            matrix = matrix if step in (None, "passthrough") else step.transform(matrix)
        return np.asarray(matrix.toarray() if hasattr(matrix, "toarray") else matrix, np.float64)

    return TreeView(forest, encode, tuple(sources), frozenset(stepped))


def _scorer(estimator: Any, name: str, feed: Feed, sources: list[str], job: Job) -> Scorer:
    attack = _attack_classes(estimator, name, job)
    columns = tuple(dict.fromkeys(sources))
    plain = FunctionScorer(
        name, lambda rows: _chance_of_attack(estimator, attack, feed(rows)), columns
    )
    if (read := tree_importer(estimator)) is None:
        return plain

    def find() -> TreeView:
        view = _tree_view(estimator, read, feed, sources, attack)
        view.encode(job.roles.fit.frame.head(5))  # text that reaches the trees raises ValueError
        return view

    return with_trees(plain, find, job.roles.fit.frame)


def _seeded(estimator: Any, seed: int) -> Any:
    fresh = clone(estimator)
    return fresh.set_params(
        **{key: seed for key in fresh.get_params() if key.endswith("random_state")}
    )


def _refit(estimator: Any, name: str, job: Job) -> FlowModel:
    rows, sources = job.roles.fit.distinct(), list(job.columns)
    has_gaps = any(rows.frame[column].has_nulls() for column in sources)
    feed: Feed
    text = [column for column, kind in job.columns.items() if kind == "category"]
    if takes_frame(estimator, has_text=bool(text), has_gaps=has_gaps):
        feed, given = partial(_native_columns, sources), "the flow columns"
        advice = f" Encode or drop the text columns ({listed(text)}) in its first step." * bool(
            text
        )
    else:
        encoder = Encoder.as_in_paper(rows.frame, job.columns, scaled=not tree_importer(estimator))
        feed, sources, given = encoder, list(encoder.sources), "the encoded flows"
        advice = " To get the flow columns by name, begin a pipeline with a ColumnTransformer."
    try:
        fitted = _seeded(estimator, job.seed).fit(feed(rows.frame), rows.attack.astype(int))
    except (ValueError, TypeError, LookupError) as error:
        cause = " ".join(str(error).split())[:300].rstrip(".")
        raise InputError(f"{name} could not be fitted on {given}: {cause}.{advice}") from error
    return assemble(name, job, [calibrated(job.roles, _scorer(fitted, name, feed, sources, job))])


def _is_fitted(estimator: Any) -> bool:
    try:
        if hasattr(estimator, "fit") and hasattr(estimator, "get_params"):
            check_is_fitted(estimator)
    except NotFittedError:
        return False
    return True


def _feed_of_fitted(estimator: Any, name: str, flows: Flows) -> tuple[Feed, list[str]]:
    names = [str(one) for one in getattr(estimator, "feature_names_in_", ())]
    if not names and not hasattr(estimator, "n_features_in_"):
        names = list(flows.features)
    if names and len(matching(names, offered(flows))) == len(names):
        found = locate(names, flows, name)
        return lambda frame: _native(pl.DataFrame({a: frame[b] for a, b in found.items()})), [
            *found.values()
        ]
    inputs = Inputs.of(names or [f"x{i}" for i in range(estimator.n_features_in_)], flows, name)
    sources = [one.column for one in inputs.each]
    if not names:
        return inputs, sources
    return lambda frame: _native(pl.from_numpy(inputs(frame), names, orient="row")), sources


def from_estimator(estimator: Any, name: str, flows: Flows) -> Candidate:
    if not _is_fitted(estimator):
        return Candidate(
            name, "Your estimator, refitted for each seed", partial(_refit, estimator, name)
        )
    feed, sources = _feed_of_fitted(estimator, name, flows)
    own = getattr(estimator, "best_threshold_", getattr(estimator, "threshold", None))
    return already_fitted(
        name,
        "Your fitted estimator",
        partial(_scorer, estimator, name, feed, sources),
        {column: offered(flows)[column] for column in sources},
        own if isinstance(own, float) and 0 < own <= 1 else 0.5,
    )
