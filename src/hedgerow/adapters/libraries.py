"""Telling what kind of estimator an object is, by its type and scikit-learn's tags."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import get_tags

from hedgerow.trees import Forest
from hedgerow.trees.importers.sklearn import is_sklearn_trees


def is_instance(given: object, library: str, *classes: str) -> bool:
    """An object of an optional library exists only if that library has been imported."""
    module = sys.modules.get(library)
    return module is not None and isinstance(given, tuple(getattr(module, one) for one in classes))


def last_step(estimator: Any) -> Any:
    return last_step(estimator[-1]) if isinstance(estimator, Pipeline) else estimator


def tree_importer(estimator: Any) -> Callable[[Any], Forest] | None:
    """What reads the trees of the estimator's last step, if that step is made of trees."""
    last = last_step(estimator)
    if is_instance(last, "lightgbm", "LGBMModel"):
        return Forest.from_lightgbm
    if is_instance(last, "xgboost", "XGBModel"):
        return Forest.from_xgboost
    return Forest.from_sklearn if is_sklearn_trees(last) else None


def _works_on_columns(step: Any) -> bool:
    """Whether it chooses columns, encodes text, or is the user's own code, which may do either."""
    if isinstance(step, FunctionTransformer):
        return step.func is not None and not isinstance(step.func, np.ufunc)
    if isinstance(named := getattr(step, "categorical_features", None), list | tuple):
        return any(isinstance(one, str) for one in named)
    if not hasattr(step, "transform") or isinstance(step, Pipeline):
        return False
    is_users_own = not type(step).__module__.startswith("sklearn.")
    return (
        is_users_own or isinstance(step, ColumnTransformer) or get_tags(step).input_tags.categorical
    )


def takes_frame(estimator: Any, *, has_text: bool, has_gaps: bool) -> bool:
    """Whether an unfitted estimator is given the flow columns, and not the encoded matrix."""
    parts = [one for one in estimator.get_params().values() if hasattr(one, "fit")]
    if any(map(_works_on_columns, [estimator, *parts])):
        return True
    imputes = any(isinstance(one, SimpleImputer | KNNImputer) for one in parts)
    wraps_another = isinstance(estimator, Pipeline) or hasattr(estimator, "estimator")
    return wraps_another and not has_text and (imputes or not has_gaps)
