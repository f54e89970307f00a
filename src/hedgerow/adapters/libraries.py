"""Telling what kind of estimator an object is, by its type and scikit-learn's tags."""

import inspect
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from sklearn.compose import ColumnTransformer
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from hedgerow.adapters.rising import as_rising
from hedgerow.trees.importers.sklearn import is_sklearn_trees


class EstimatorParts(NamedTuple):
    """An estimator, taken out of its pipelines, searches and wrappers."""

    steps: list[Any]  # the transformers that an input goes through when it predicts
    last: Any
    thresholder: Any = None  # the wrapper that sets its threshold


def parts_of(estimator: Any) -> EstimatorParts:
    if isinstance(estimator, FrozenEstimator):
        return parts_of(estimator.estimator)
    if isinstance(estimator, Pipeline):
        steps = [step for _, step in estimator.steps[:-1] if hasattr(step, "transform")]
        inner = parts_of(estimator[-1])
        return inner._replace(steps=steps + inner.steps)
    if isinstance(estimator, FixedThresholdClassifier | TunedThresholdClassifierCV):
        inner = parts_of(getattr(estimator, "estimator_", estimator.estimator))
        return inner._replace(thresholder=estimator)
    if hasattr(estimator, "best_estimator_"):
        return parts_of(estimator.best_estimator_)
    return EstimatorParts([], estimator)


def nested_steps(steps: list[Any]) -> Iterator[Any]:
    """These fitted steps, and all that they hold."""
    for step in steps:
        yield step
        inner = getattr(step, "steps", None) or getattr(step, "transformers_", ())
        yield from nested_steps([one[1] for one in inner])


def is_instance(given: object, library: str, *classes: str) -> bool:
    """An object of an optional library exists only if that library has been imported."""
    module = sys.modules.get(library)
    return module is not None and isinstance(given, tuple(getattr(module, one) for one in classes))


def is_lightgbm(given: object) -> bool:
    return is_instance(given, "lightgbm", "LGBMModel")


def is_xgboost(given: object) -> bool:
    return is_instance(given, "xgboost", "XGBModel")


def is_trees(given: object) -> bool:
    return is_lightgbm(given) or is_xgboost(given) or is_sklearn_trees(given)


def is_fitted(estimator: Any) -> bool:
    if isinstance(estimator, FixedThresholdClassifier) and is_fitted(estimator.estimator):
        return True
    try:
        if hasattr(estimator, "fit") and hasattr(estimator, "get_params"):
            check_is_fitted(estimator)
    except NotFittedError:
        return False
    return True


def expects_classes(booster: Any) -> bool:
    """Whether XGBoost or LightGBM was told that there are many classes."""
    objective = getattr(booster, "objective", None)
    return isinstance(objective, str) and objective.startswith(("multi", "softmax", "ova", "ovr"))


def evaluation_set(estimator: Any, x: Any, y: Any) -> dict[str, Any]:
    """The options of its `fit` that give it these rows to stop early on."""
    options = inspect.signature(estimator.fit).parameters
    if "X_val" in options:
        return {"X_val": x, "y_val": y}
    if "eval_X" in options:
        return {"eval_X": x, "eval_y": y}
    return {"eval_set": [(x, y)]} | ({"verbose": False} if "verbose" in options else {})


@contextmanager
def without_name_warnings() -> Iterator[None]:
    """LightGBM makes up names for a matrix's columns, and then warns that a matrix lacks them."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        yield


def _works_on_columns(step: Any) -> bool:
    """Whether it chooses columns, encodes text, or is the user's own code, which may do either."""
    if isinstance(step, FunctionTransformer):
        is_arithmetic = hasattr(step.func, "nin") or as_rising(step.func)
        return step.func is not None and not is_arithmetic
    if isinstance(named := getattr(step, "categorical_features", None), list | tuple):
        return any(isinstance(one, str) for one in named)
    if type(step).__module__.startswith("hedgerow."):  # ours read flow columns
        return True
    if not hasattr(step, "transform") or isinstance(step, Pipeline):
        return False
    is_users_own = not type(step).__module__.startswith("sklearn.")
    return (
        is_users_own or isinstance(step, ColumnTransformer) or get_tags(step).input_tags.categorical
    )


def _estimators_in(estimator: Any) -> list[Any]:
    return [one for one in estimator.get_params().values() if hasattr(one, "fit")]


def takes_text(estimator: Any) -> bool:
    return any(map(_works_on_columns, [estimator, *_estimators_in(estimator)]))


def takes_frame(estimator: Any, *, has_text: bool, has_gaps: bool) -> bool:
    """Whether an unfitted estimator is given the flow columns, and not the encoded matrix."""
    if takes_text(estimator):
        return True
    imputes = any(isinstance(one, SimpleImputer | KNNImputer) for one in _estimators_in(estimator))
    wraps_another = isinstance(estimator, Pipeline) or hasattr(estimator, "estimator")
    return wraps_another and not has_text and (imputes or not has_gaps)
