"""Tracing a scikit-learn pipeline's matrix back to flow columns, so that its trees can be used."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import partial
from typing import Any

import numpy as np
from sklearn import preprocessing
from sklearn.base import OneToOneFeatureMixin
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline

from hedgerow.adapters.rising import as_rising, domain_of
from hedgerow.trees import UnsupportedModel

_SCALERS = (
    preprocessing.StandardScaler,
    preprocessing.MinMaxScaler,
    preprocessing.MaxAbsScaler,
    preprocessing.RobustScaler,
)


class Shape(IntEnum):
    """How a matrix column depends on its flow column. Each shape includes those before it."""

    SAME = 0
    LINEAR = 1
    RISING = 2
    ANY = 3


@dataclass(frozen=True)
class Lineage:
    """Where a matrix column comes from."""

    column: str
    shape: Shape = Shape.SAME
    undefined_to: float = -np.inf  # values up to this become NaN, as under a logarithm
    finite_above: float = -np.inf

    def then(self, shape: Shape) -> "Lineage":
        return replace(self, shape=max(self.shape, shape))


def _shaped(inputs: Sequence[Lineage], shape: Shape) -> list[Lineage]:
    return [one.then(shape) for one in inputs]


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


def _side_by_side(step: ColumnTransformer, inputs: list[Lineage]) -> list[Lineage]:
    outputs = []
    for name, inner, columns in step.transformers_:
        weight = (step.transformer_weights or {}).get(name, 1)
        shape = Shape.SAME if weight == 1 else Shape.LINEAR if weight > 0 else Shape.ANY
        outputs += _shaped(trace([inner], [inputs[i] for i in _chosen(step, columns)]), shape)
    return outputs


def _one_hot(step: preprocessing.OneHotEncoder, inputs: list[Lineage]) -> list[Lineage]:
    counts = step._n_features_outs  # names cannot tell `a` = `b_c` from `a_b` = `c`
    return _shaped([inputs[i] for i in np.repeat(range(len(inputs)), counts)], Shape.ANY)


def _imputed(step: SimpleImputer, inputs: list[Lineage]) -> list[Lineage]:
    kept = [i for i, fill in enumerate(step.statistics_) if fill == fill]
    marked = list(step.indicator_.features_) if step.add_indicator else []
    replaces_a_number = isinstance(step.missing_values, int | float) and not np.isnan(
        step.missing_values
    )
    outputs = [inputs[i] for i in kept] + _shaped([inputs[i] for i in marked], Shape.LINEAR)
    return _shaped(outputs, Shape.ANY) if replaces_a_number else outputs


def _through_function(step: Any, inputs: list[Lineage]) -> list[Lineage]:
    if step.func is None:
        return inputs
    if curve := as_rising(partial(step.func, **step.kw_args or {})):
        undefined_to, finite_above = domain_of(curve)
        if finite_above == -np.inf:
            return _shaped(inputs, Shape.RISING)
        # Where its domain ends is known only if it is given the flow's own values.
        return [
            Lineage(one.column, Shape.RISING, undefined_to, finite_above)
            if one.shape == Shape.SAME
            else one.then(Shape.ANY)
            for one in inputs
        ]
    if isinstance(step.func, np.ufunc) and step.func.nin == 1:
        return _shaped(inputs, Shape.ANY)
    raise UnsupportedModel("Its FunctionTransformer step may mix columns.")


def _through(step: Any, inputs: list[Lineage]) -> list[Lineage]:
    if step in (None, "passthrough") or not inputs:
        return inputs
    if step == "drop":
        return []
    if isinstance(step, Pipeline):
        return trace([inner for _, inner in step.steps], inputs)
    if isinstance(step, ColumnTransformer):
        return _side_by_side(step, inputs)
    if isinstance(step, preprocessing.FunctionTransformer):
        return _through_function(step, inputs)
    if isinstance(step, _SCALERS):
        return _shaped(inputs, Shape.RISING if getattr(step, "clip", False) else Shape.LINEAR)
    if isinstance(step, preprocessing.QuantileTransformer) or (
        isinstance(step, preprocessing.PowerTransformer) and step.method == "yeo-johnson"
    ):
        return _shaped(inputs, Shape.RISING)
    if hasattr(step, "get_support"):
        return [one for one, kept in zip(inputs, step.get_support(), strict=True) if kept]
    if isinstance(step, SimpleImputer):
        return _imputed(step, inputs)
    if isinstance(step, preprocessing.OneHotEncoder):
        return _one_hot(step, inputs)
    keeps_apart = isinstance(step, OneToOneFeatureMixin) and type(step).__module__.startswith(
        "sklearn."
    )
    if keeps_apart and not isinstance(step, preprocessing.Normalizer):
        return _shaped(inputs, Shape.ANY)
    raise UnsupportedModel(f"Its {type(step).__name__} step may mix columns.")


def trace(steps: Sequence[Any], inputs: list[Lineage]) -> list[Lineage]:
    """The lineage of each column that comes out of these fitted steps."""
    for step in steps:
        inputs = _through(step, inputs)
    return inputs


def transformed(steps: Sequence[Any], inputs: Any) -> Any:
    for step in steps:
        inputs = step.transform(inputs)
    return inputs


def dense(matrix: Any) -> np.ndarray:
    """A copy in float64."""
    return np.array(matrix.toarray() if hasattr(matrix, "toarray") else matrix, np.float64)
