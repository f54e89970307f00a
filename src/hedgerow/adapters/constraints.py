"""What to hold someone else's trees to, and the settings of each library that do it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline, make_pipeline

from hedgerow.adapters.libraries import (
    is_lightgbm,
    is_xgboost,
    parts_of,
)
from hedgerow.core.errors import InputError
from hedgerow.detectors.hardened import columns_to_change, hardened_inputs, why_not_hardened
from hedgerow.detectors.job import Job
from hedgerow.flows.quantities import Quantity
from hedgerow.flows.values import Kind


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
    """The settings that make these trees monotone, or None if there are none.

    Those that go by a column's position, or that send some number the way of NaN, are undone.
    """
    if not hasattr(trees, "__sklearn_tags__") or not is_classifier(trees):
        return None
    own = trees.get_params()
    undone: dict[str, Any] = {"interaction_constraints": None}
    if is_xgboost(trees) and own["booster"] != "gblinear":
        settings = {"monotone_constraints": tuple(signs)}
        undone |= {"missing": np.nan, "feature_types": None, "feature_weights": None}
        undone |= {"objective": "binary:logistic", "num_class": None} if _is_multi(own) else {}
    elif is_lightgbm(trees):
        settings = {"monotone_constraints": tuple(signs)}
        undone |= {"zero_as_missing": False, "linear_tree": False, "categorical_feature": None}
        undone |= {"objective": "binary", "num_class": None} if _is_multi(own) else {}
    elif "monotonic_cst" in own:
        settings = {"monotonic_cst": tuple(signs)}
        undone = {"categorical_features": None, "interaction_cst": None}
    else:
        return None
    return {key: value for key, value in undone.items() if key in own} | settings


def _is_multi(settings: dict[str, Any]) -> bool:
    return str(settings["objective"]).startswith("multi")


def hardenable(estimator: Any) -> Any | None:
    """An unfitted copy, out of any search or wrapper, if its trees take monotone constraints."""
    steps, last, _ = parts_of(estimator)
    if monotone_settings(last, []) is None:
        return None
    is_plain = estimator is last or (isinstance(estimator, Pipeline) and estimator[-1] is last)
    return clone(estimator if is_plain else make_pipeline(*steps, last))
