"""What to hold someone else's trees to, and the settings of each library that do it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline, make_pipeline

from hedgerow.adapters.libraries import expects_classes, is_lightgbm, is_xgboost, parts_of
from hedgerow.core.errors import InputError
from hedgerow.detectors.hardened import columns_to_change, hardened_inputs, why_not_hardened
from hedgerow.detectors.job import Job
from hedgerow.flows.quantities import Quantity
from hedgerow.flows.values import Kind

# Settings that go by a column's position, send some number the way of NaN, or make leaves slope.
_UNDONE: dict[str, object] = {
    "categorical_feature": None,
    "categorical_features": None,
    "feature_types": None,
    "feature_weights": None,
    "interaction_constraints": None,
    "interaction_cst": None,
    "linear_tree": False,
    "missing": np.nan,
    "zero_as_missing": False,
}


@dataclass(frozen=True)
class HardeningPlan:
    """What a table's policies leave to learn from. It holds no flow."""

    fixed: tuple[str, ...]  # columns that no action moves
    rising: tuple[str, ...]  # columns that a sender can only raise
    dropped: tuple[str, ...]
    quantities: dict[Quantity, bool] = field(repr=False)  # each with whether it can rise
    features: dict[str, Kind] = field(repr=False)
    zeroed: tuple[str, ...] = field(repr=False)
    benign: tuple[str, ...] = field(repr=False)  # the table's labels for benign flows


def plan_for(job: Job, benign: Sequence[str] = ()) -> HardeningPlan:
    if why := why_not_hardened(job):
        raise InputError(f"Nothing can be hardened for this table: {why}.")
    dropped, rising = columns_to_change(job)
    encoder, quantities, can_rise = hardened_inputs(job)
    return HardeningPlan(
        fixed=tuple(name for name in job.columns if name not in (*dropped, *rising)),
        rising=tuple(rising),
        dropped=tuple(dropped),
        quantities=dict(zip(quantities, can_rise[len(encoder.sources) :], strict=True)),
        features=job.columns,
        zeroed=tuple(job.schema.zeroed),
        benign=tuple(benign),
    )


def monotone_settings(trees: Any, signs: list[int]) -> dict[str, Any] | None:
    """The settings that make these trees monotone, or None if there are none."""
    if not hasattr(trees, "__sklearn_tags__") or not is_classifier(trees):
        return None
    own = trees.get_params()
    if "monotonic_cst" in own:
        settings = {"monotonic_cst": tuple(signs)}
    elif is_lightgbm(trees) or (is_xgboost(trees) and own["booster"] != "gblinear"):
        settings = {"monotone_constraints": tuple(signs)}
    else:
        return None
    undone = dict(_UNDONE)
    if expects_classes(trees):
        undone |= dict.fromkeys(("num_class", "eval_metric", "metric", "class_weight"))
        undone["objective"] = "binary" if is_lightgbm(trees) else "binary:logistic"
    return {key: value for key, value in undone.items() if key in own} | settings


def hardenable(estimator: Any) -> Any | None:
    """An unfitted copy, out of any search or wrapper, if its trees take monotone constraints."""
    steps, last, _ = parts_of(estimator)
    if monotone_settings(last, []) is None:
        return None
    is_plain = estimator is last or (isinstance(estimator, Pipeline) and estimator[-1] is last)
    return clone(estimator if is_plain else make_pipeline(*steps, last))
