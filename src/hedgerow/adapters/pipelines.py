"""Tracing a scikit-learn pipeline's matrix back to flow columns, so that its trees can be used."""

from typing import Any

import numpy as np
from sklearn import preprocessing
from sklearn.base import OneToOneFeatureMixin
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline

from hedgerow.trees import UnsupportedModel

_AFFINE = (
    preprocessing.StandardScaler,
    preprocessing.MinMaxScaler,
    preprocessing.MaxAbsScaler,
    preprocessing.RobustScaler,
)


def _chosen(step: ColumnTransformer, columns: Any) -> list[int]:
    names = list(getattr(step, "feature_names_in_", ()))
    chosen = columns if isinstance(columns, slice) else np.atleast_1d(columns)
    if not isinstance(chosen, slice) and chosen.dtype.kind in "UO":
        return [names.index(name) for name in chosen]
    if not isinstance(chosen, slice) and not len(chosen):
        return []
    if isinstance(chosen, slice) and (
        isinstance(chosen.start, str) or isinstance(chosen.stop, str)
    ):
        raise UnsupportedModel("Its ColumnTransformer picks columns by a slice of names.")
    return list(np.arange(step.n_features_in_)[chosen])


def _one_hot_sources(step: preprocessing.OneHotEncoder, sources: list[str]) -> list[str]:
    names = list(getattr(step, "feature_names_in_", [f"x{i}" for i in range(len(sources))]))
    owners = [
        max((name for name in names if out.startswith(f"{name}_")), key=len)
        for out in step.get_feature_names_out()
    ]
    return [sources[names.index(owner)] for owner in owners]


def trace(step: Any, sources: list[str], stepped: set[str]) -> list[str]:
    """The flow column behind each output. Those not changed as `a * x + b` go into `stepped`."""
    identity = isinstance(step, preprocessing.FunctionTransformer) and step.func is None
    if step in (None, "passthrough") or identity or not sources:
        return sources
    if step == "drop":
        return []
    if isinstance(step, Pipeline):
        for _, inner in step.steps:
            sources = trace(inner, sources, stepped)
        return sources
    if isinstance(step, ColumnTransformer):
        return [
            source
            for _, inner, columns in step.transformers_
            for source in trace(inner, [sources[i] for i in _chosen(step, columns)], stepped)
        ]
    if isinstance(step, _AFFINE) and not getattr(step, "clip", False):
        return sources
    if hasattr(step, "get_support"):
        return [source for source, kept in zip(sources, step.get_support(), strict=True) if kept]
    if isinstance(step, SimpleImputer) and len(step.get_feature_names_out()) == len(sources):
        if step.missing_values is not None and step.missing_values == step.missing_values:
            stepped.update(sources)  # it replaces an ordinary value, not NaN
        return sources
    stepped.update(sources)
    if isinstance(step, preprocessing.OneHotEncoder):
        return _one_hot_sources(step, sources)
    if isinstance(step, OneToOneFeatureMixin) and not isinstance(step, preprocessing.Normalizer):
        return sources
    raise UnsupportedModel(f"Its {type(step).__name__} step may mix columns.")
