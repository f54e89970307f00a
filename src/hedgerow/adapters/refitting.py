"""An unfitted scikit-learn estimator or pipeline: fitted and calibrated for each seed."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import get_tags

from hedgerow.adapters.classes import ClassReading
from hedgerow.adapters.constraints import plan_for
from hedgerow.adapters.estimators import as_foreign_model
from hedgerow.adapters.hardening import Hardened
from hedgerow.adapters.inputs import InputFeed, for_scikit_learn
from hedgerow.adapters.libraries import (
    evaluation_set,
    expects_classes,
    is_lightgbm,
    is_trees,
    is_xgboost,
    parts_of,
    takes_frame,
)
from hedgerow.adapters.scorer import ForeignClasses, ForeignScorer, cause_of
from hedgerow.core.arrays import Ints
from hedgerow.core.errors import InputError, listed
from hedgerow.detectors.job import Job
from hedgerow.detectors.training import assemble
from hedgerow.flows.encoding import Encoder
from hedgerow.flows.roles import stratified_sample
from hedgerow.flows.rows import Rows
from hedgerow.flows.values import Kind
from hedgerow.model.flow_model import FlowModel
from hedgerow.model.thresholds import calibrated

_MAX_CLASS_CELLS = 200_000  # rows times classes
_LIGHTGBM_PATIENCE = ("early_stopping_round", "early_stopping_rounds", "n_iter_no_change")


def _stops_early(last: Any) -> bool:
    if isinstance(last, Hardened):
        return _stops_early(parts_of(last.estimator).last)
    options = last.get_params()
    if is_xgboost(last):
        return bool(options["early_stopping_rounds"] or options["callbacks"])
    if is_lightgbm(last):
        return any(map(options.get, (*_LIGHTGBM_PATIENCE, "early_stopping")))
    return (
        options.get("early_stopping") is True and "X_val" in inspect.signature(last.fit).parameters
    )


def _fit(estimator: Any, x: Any, y: Ints, held: Any, held_y: Ints) -> Any:
    """Early stopping gets the held rows, through any steps before it."""
    if isinstance(estimator, Pipeline) and _stops_early(parts_of(estimator).last):
        if len(estimator) > 1:
            steps = estimator[:-1]
            x, held = steps.fit_transform(x, y), steps.transform(held)
            estimator.steps[:-1] = steps.steps
        _fit(estimator[-1], x, y, held, held_y)
        return estimator
    if _stops_early(estimator):
        return estimator.fit(x, y, **evaluation_set(estimator, held, held_y))
    return estimator.fit(x, y)


def _fitted(
    estimator: Any, feed: InputFeed, job: Job, rows: Rows, *, by_class: bool
) -> tuple[Any, Ints]:
    """A fresh copy, fitted, and the class or side that each of its outputs stands for."""
    fresh, held = clone(estimator), job.roles.selection.distinct()
    y, held_y = (one.class_index if by_class else one.attack.astype(int) for one in (rows, held))
    present, known = np.unique(y), np.isin(held_y, y)
    settings = {key: job.seed for key in fresh.get_params() if key.endswith("random_state")}
    if expects_classes(last := parts_of(fresh).last):
        last.set_params(num_class=len(present))
    y, held_y = np.searchsorted(present, y), np.searchsorted(present, held_y[known])
    x, held_x = feed(rows.frame), feed(held.frame.filter(known))
    return _fit(fresh.set_params(**settings), x, y, held_x, held_y), present


def _by_class(estimator: Any, name: str, feed: InputFeed, job: Job, rows: Rows) -> ForeignScorer:
    fitted, present = _fitted(estimator, feed, job, rows, by_class=True)
    reading = ClassReading(present >= rows.classes.benign, rows.classes, tuple(present))
    return ForeignScorer.of(as_foreign_model(fitted, name, feed), reading, rows.frame)


def _class_model(estimator: Any, name: str, feed: InputFeed, job: Job) -> ForeignClasses | None:
    """A second copy, fitted on the classes, so that the first keeps its proofs."""
    classes = job.roles.fit.classes
    if classes.are_plain or not job.predicts_classes or not hasattr(estimator, "__sklearn_tags__"):
        return None
    if not is_classifier(estimator) or not get_tags(estimator).classifier_tags.multi_class:
        return None
    size, rng = _MAX_CLASS_CELLS // len(classes.names), np.random.default_rng(job.seed)
    try:
        scorer = _by_class(estimator, name, feed, job, stratified_sample(job.roles.fit, size, rng))
    except Exception:  # a setting for two classes, such as a metric; each library has its errors
        return None
    model, reading = scorer.model, scorer.reading
    return ForeignClasses(lambda frame: reading.by_class(model.probabilities(frame)))


def _feed(estimator: Any, job: Job, rows: Rows) -> tuple[InputFeed, str, str]:
    """What it is given, that in words, and advice for when it cannot be fitted on it."""
    columns, parts = list(job.columns), parts_of(estimator)
    has_gaps = any(rows.frame[column].has_nulls() for column in columns)
    text = [column for column, kind in job.columns.items() if kind == "category"]
    if takes_frame(estimator, has_text=bool(text), has_gaps=has_gaps):
        advice = f" Encode or drop the text columns ({listed(text)}) in its first step."
        if isinstance(estimator, Hardened):  # it takes text, and Polars
            return InputFeed(lambda frame: frame.select(columns), columns), "the flow columns", ""
        feed = InputFeed(lambda frame: for_scikit_learn(frame.select(columns)), columns)
        return feed, "the flow columns", advice if text else ""
    # A step such as a logarithm is meant for the flows' own units.
    in_units = is_trees(parts.last) or any(isinstance(s, FunctionTransformer) for s in parts.steps)
    encoder = Encoder.as_in_paper(rows.frame, job.columns, scaled=not in_units)
    advice = " To get the flow columns by name, begin a pipeline with a ColumnTransformer."
    return InputFeed(encoder, list(encoder.sources)), "the encoded flows", advice


def refit(estimator: Any, name: str, job: Job) -> FlowModel:
    rows = job.roles.fit.distinct()
    feed, given, advice = _feed(estimator, job, rows)
    try:
        if expects_classes(parts_of(estimator).last):
            scorer = _by_class(estimator, name, feed, job, job.roles.fit)
        else:
            fitted, sides = _fitted(estimator, feed, job, rows, by_class=False)
            reading = ClassReading(sides == 1, rows.classes)
            scorer = ForeignScorer.of(as_foreign_model(fitted, name, feed), reading, rows.frame)
    except InputError:
        raise
    except Exception as error:  # each library has errors of its own
        raise InputError(
            f"{name} could not be fitted on {given}: {cause_of(error)}.{advice}"
        ) from error
    model = assemble(name, job, [calibrated(job.roles, scorer)])
    if scorer.class_count:
        return model
    return replace(model, class_predictor=_class_model(estimator, name, feed, job))


def refit_hardened(estimator: Any, name: str, needs: Mapping[str, Kind], job: Job) -> FlowModel:
    """`needs` are the columns that a fitted estimator reads. An unfitted one gets the features."""
    hardened = Hardened(estimator, plan_for(job))
    return refit(hardened, name, replace(job, schema=job.schema.with_columns(needs or job.columns)))
