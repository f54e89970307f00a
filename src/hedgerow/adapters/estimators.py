"""A fitted scikit-learn estimator or pipeline: its scores, its own decisions and its trees."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from sklearn.base import is_outlier_detector
from sklearn.compose import ColumnTransformer
from sklearn.svm import SVC, NuSVC

from hedgerow.adapters.boosters import inputs_of
from hedgerow.adapters.candidate import Candidate
from hedgerow.adapters.fitted import GivenModel, already_fitted
from hedgerow.adapters.hardening import Hardened
from hedgerow.adapters.inputs import (
    InputFeed,
    Inputs,
    as_models_words,
    for_scikit_learn,
    kinds_of,
    locate,
    readable_columns,
)
from hedgerow.adapters.libraries import (
    EstimatorParts,
    is_lightgbm,
    is_trees,
    is_xgboost,
    nested_steps,
    parts_of,
    without_name_warnings,
)
from hedgerow.adapters.pipelines import Lineage, Shape, dense, trace, transformed
from hedgerow.adapters.scorer import ForeignModel, from_logits
from hedgerow.adapters.views import view_through
from hedgerow.core.arrays import Floats
from hedgerow.flows.dataset import Flows
from hedgerow.flows.encoding import TreeView
from hedgerow.flows.layout import matching
from hedgerow.flows.values import as_text, present, share_of_numbers
from hedgerow.model.scorer import sigmoid
from hedgerow.trees import Forest, UnsupportedModel
from hedgerow.trees.importers.xgboost import best_rounds
from hedgerow.trees.rewriting import with_missing_at

METHODS = ("predict_proba", "decision_function", "predict")


def _method(estimator: Any, parts: EstimatorParts) -> str:
    """The method whose output its `predict` goes by."""
    asked = getattr(parts.thresholder, "response_method", "auto")
    if asked != "auto":
        return str(asked)
    if isinstance(parts.last, SVC | NuSVC) and not parts.thresholder:
        # Its probabilities come from a second fit, and among many classes it takes a vote.
        return "decision_function" if len(parts.last.classes_) == 2 else "predict"
    return next(method for method in METHODS if hasattr(estimator, method))


def _threshold(
    estimator: Any, wrapper: Any, method: str, labels: list[object]
) -> tuple[float, int]:
    """Its threshold as a probability, and the class that it is for."""
    if wrapper is None:
        own = getattr(estimator, "best_threshold_", getattr(estimator, "threshold", None))
        is_usable = isinstance(own, float | np.floating) and 0 < own <= 1 and len(labels) == 2
        return float(own) if own and is_usable and method == "predict_proba" else 0.5, 1
    if hasattr(wrapper, "best_threshold_"):
        own, positive = wrapper.best_threshold_, wrapper._curve_scorer._get_pos_label()
    else:
        own, positive = wrapper.threshold, wrapper.pos_label
    if isinstance(own, str):
        own = 0.5
    elif method == "decision_function":
        own = sigmoid(np.array(own, float))
    return float(own), 1 if positive is None else labels.index(positive)


def _forest(trees: Any, gets_sparse: bool = False) -> Forest:
    if is_lightgbm(trees):
        return Forest.from_lightgbm(trees)
    if not is_xgboost(trees):
        return Forest.from_sklearn(trees)
    forest = Forest.from_xgboost(best_rounds(trees.get_booster()))
    # XGBoost reads as missing its `missing` value, and what a sparse matrix leaves out.
    sentinels = np.array([trees.missing, 0 if gets_sparse else None], float)
    for sentinel in np.unique(sentinels[~np.isnan(sentinels)]):
        forest = with_missing_at(forest, sentinel, range(forest.n_features))
    return forest


def _hardened_view(model: Hardened, feed: InputFeed) -> TreeView:
    inputs = model.inputs_
    ours = dict(zip(inputs.kinds, feed.sources, strict=True))
    derived = [one.renamed(ours) for one in inputs.quantities]
    return TreeView(
        _forest(model.estimator_),
        lambda frame: inputs(feed(frame)),
        (*(ours[name] for name in inputs.sources), *(one.columns[0] for one in derived)),
        quantities=dict(enumerate(derived, len(inputs.sources))),
    )


def _tree_view(parts: EstimatorParts, feed: InputFeed, flows: pl.DataFrame) -> TreeView:
    steps, last, _ = parts
    if isinstance(last, Hardened):
        if steps:
            raise UnsupportedModel("It has steps before the hardened estimator.")
        return _hardened_view(last, feed)

    def matrix(frame: pl.DataFrame) -> Any:
        return transformed(steps, feed(frame))

    is_number = {n: flows[n].dtype != pl.String and n not in feed.coded for n in feed.sources}
    inputs = [Lineage(name, Shape.SAME if is_number[name] else Shape.ANY) for name in feed.sources]
    lineages = trace(steps, inputs)
    forest = _forest(last, hasattr(matrix(flows.head(5)), "toarray"))
    return view_through(forest, lambda frame: dense(matrix(frame)), lineages, flows)


def _calling(estimator: Any, method: str, feed: InputFeed) -> Callable[[pl.DataFrame], Any]:
    def call(frame: pl.DataFrame) -> Any:
        with without_name_warnings():
            return getattr(estimator, method)(feed(frame))

    return call


def as_foreign_model(estimator: Any, name: str, feed: InputFeed) -> ForeignModel:
    parts = parts_of(estimator)
    method, predict = _method(estimator, parts), _calling(estimator, "predict", feed)
    respond = _calling(estimator, method, feed)
    labels = list(getattr(parts.last, "classes_", getattr(estimator, "classes_", ())))
    is_hardened = isinstance(parts.last, Hardened)
    model = ForeignModel(
        name,
        tuple(dict.fromkeys(feed.sources)),
        respond,
        trees=partial(_tree_view, parts, feed) if is_hardened or is_trees(parts.last) else None,
        in_float32=is_xgboost(parts.last.estimator_ if is_hardened else parts.last),
    )
    if hasattr(parts.last, "__sklearn_tags__") and is_outlier_detector(parts.last):
        # Its function is positive for the usual rows, which it labels 1.
        return replace(
            model,
            outputs=lambda frame: sigmoid(-respond(frame)),
            labels=("benign", "attack"),
            predict=lambda frame: np.where(predict(frame) == 1, "benign", "attack"),
        )
    if method == "predict" and not labels:  # a regressor, whose prediction is its score
        return replace(model, outputs=lambda frame: np.clip(respond(frame), 0, 1))

    def outputs(frame: pl.DataFrame) -> Floats:
        found = respond(frame)
        if method == "predict":
            return np.asarray(found)[:, None] == np.array(labels)
        return from_logits(found) if method == "decision_function" else found

    labels = labels or [0, 1]
    threshold, positive = _threshold(estimator, parts.thresholder, method, labels)
    return replace(
        model,
        outputs=outputs,
        labels=labels,
        predict=predict if hasattr(estimator, "predict") else None,
        threshold=threshold,
        positive=positive,
    )


def _codes_taken_as_numbers(columns: list[str], parts: EstimatorParts, flows: Flows) -> list[str]:
    """Categories such as protocol numbers, which we hold as text and pandas would not."""
    encoders = [step for step in nested_steps(parts.steps) if hasattr(step, "categories_")]
    words = {v for step in encoders for own in step.categories_ for v in own if isinstance(v, str)}
    found = []
    for name in (name for name, kind in kinds_of(columns, flows).items() if kind == "category"):
        cells = as_text(flows.first.columns([name]).to_series().unique()).drop_nulls()
        if not cells.cast(pl.Float64, strict=False).has_nulls() and not set(cells) & words:
            found.append(name)
    return found


def _are_numbers_and_gaps(words: list[str]) -> bool:
    """Other words came from a step of its own, such as binning, which takes the numbers."""
    cells = present(pl.Series(words, dtype=pl.String))
    return len(cells) < len(words) and share_of_numbers(cells) == 1


def _words_by_column(parts: EstimatorParts) -> dict[str, list[str]]:
    """For numbers that its encoders were given as text. A histogram booster has its own encoder."""
    found = {}
    for step in nested_steps([*parts.steps, getattr(parts.last, "_preprocessor", None)]):
        names = (
            () if isinstance(step, ColumnTransformer) else getattr(step, "feature_names_in_", ())
        )
        for listings in (getattr(one, "categories_", ()) for one in nested_steps([step])):
            if len(listings) == len(names):
                for name, own in zip(names, listings, strict=True):
                    found[str(name)] = [word for word in own if isinstance(word, str)]
    return {name: words for name, words in found.items() if _are_numbers_and_gaps(words)}


def _feed(given: GivenModel) -> InputFeed:
    estimator, flows, parts = given.own.model, given.flows, parts_of(given.own.model)
    if not parts.steps and (is_lightgbm(parts.last) or is_xgboost(parts.last)):
        booster = parts.last.booster_ if is_lightgbm(parts.last) else parts.last.get_booster()
        return inputs_of(booster, given).feed()
    holders = (estimator, *parts.steps[:1], *(() if parts.steps else [parts.last]))
    own = [str(one) for holder in holders for one in getattr(holder, "feature_names_in_", ())]
    own = list(dict.fromkeys(own))
    widths = [one.n_features_in_ for one in holders if hasattr(one, "n_features_in_")]
    if not own and widths:
        return Inputs.of(given.names(range(widths[0])), flows, given.name).feed()
    own = own or list(given.own.columns or flows.features)
    names = given.names(own)
    if len(matching(names, readable_columns(flows))) < len(names):
        feed = Inputs.of(names, flows, given.name).feed()
        return replace(
            feed, call=lambda rows: for_scikit_learn(pl.from_numpy(feed(rows), own, orient="row"))
        )
    sources = list(locate(names, flows, given.name).values())
    renamed = [pl.col(source).alias(name) for source, name in zip(sources, own, strict=True)]
    if isinstance(parts.last, Hardened) and not parts.steps:  # it types its own columns
        return InputFeed(lambda frame: frame.select(renamed), sources)
    numbers = pl.col(_codes_taken_as_numbers(sources, parts, flows)).cast(pl.Float64, strict=False)
    words = _words_by_column(parts)
    as_words = {
        source: words[name]
        for source, name in zip(sources, own, strict=True)
        if name in words and readable_columns(flows)[source] == "number"
    }

    def call(frame: pl.DataFrame) -> Any:
        texts = (as_models_words(frame[name], known) for name, known in as_words.items())
        return for_scikit_learn(frame.with_columns(numbers, *texts).select(renamed))

    return InputFeed(call, sources, frozenset(as_words))


def from_estimator(given: GivenModel) -> Candidate:
    feed = _feed(given)
    model = as_foreign_model(given.own.model, given.name, feed)
    needs = kinds_of(feed.sources, given.flows)
    return already_fitted(given, "Your fitted estimator", needs, lambda _flows: model)
