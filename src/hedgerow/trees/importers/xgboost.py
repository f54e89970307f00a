"""XGBoost's JSON model. It casts inputs to float32, and sends `x < threshold` left."""

import json
import math
from typing import Any

import numpy as np

from hedgerow.trees.importers import UnsupportedModel
from hedgerow.trees.importers.assemble import (
    ImportedTree,
    assemble,
    chosen_class,
    run_bounds,
    through_float32,
)
from hedgerow.trees.nodes import Nodes

_FROM_PROBABILITY = {"binary:logistic", "reg:logistic"}
_LOGISTIC = {*_FROM_PROBABILITY, "binary:logitraw"}
_IDENTITY = {"multi:softprob", "multi:softmax", "reg:squarederror"}


def read_xgboost(model: Any, class_index: int | None) -> Nodes:
    if hasattr(model, "get_booster"):
        model = _booster_of(model)
    text = model.save_raw("json") if hasattr(model, "save_raw") else model
    try:
        return _parse(json.loads(text)["learner"], class_index)
    except UnsupportedModel:
        raise
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise UnsupportedModel("This is not a fitted XGBoost model.") from error


def _booster_of(wrapper: Any) -> Any:
    if wrapper.missing is not None and not np.isnan(wrapper.missing):
        raise UnsupportedModel(f"The model reads {wrapper.missing} as missing, in place of NaN.")
    return best_rounds(wrapper.get_booster())


def best_rounds(booster: Any) -> Any:
    """The trees that a wrapper predicts with: after early stopping, not all of them."""
    best = booster.attr("best_iteration")
    return booster if best is None else booster[: int(best) + 1]


def _parse(learner: dict[str, Any], class_index: int | None) -> Nodes:
    booster, settings = learner["gradient_booster"], learner["learner_model_param"]
    objective = learner["objective"]["name"]
    if booster["name"] == "gblinear":
        raise UnsupportedModel("The model is linear, and has no trees.")
    if objective not in _LOGISTIC | _IDENTITY:
        raise UnsupportedModel(f"XGBoost's objective {objective!r} gives no known probability.")
    outputs = max(int(settings["num_class"]), int(settings.get("num_target", 1)))
    output = chosen_class(class_index, outputs)
    model = booster.get("gbtree", booster)["model"]
    weights = booster.get("weight_drop") or model.get("weight_drop") or [1] * len(model["trees"])
    trees = zip(model["trees"], model["tree_info"], weights, strict=True)
    bases = np.array(settings["base_score"].strip("[]").split(","), np.float32)
    base = float(bases[output % len(bases)])
    return assemble(
        [_tree(tree, weight) for tree, group, weight in trees if group == output],
        n_features=int(settings["num_feature"]),
        base=math.log(base) - math.log1p(-base) if objective in _FROM_PROBABILITY else base,
        logistic=objective in _LOGISTIC,
    )


def _tree(fields: dict[str, Any], weight: float) -> ImportedTree:
    if int(fields["tree_param"].get("size_leaf_vector", 1)) > 1:
        raise UnsupportedModel("The model's leaves hold several outputs each.")
    numbers = np.array(fields["split_conditions"], np.float32).astype(np.float64)
    tree = ImportedTree(
        left=np.array(fields["left_children"]),
        right=np.array(fields["right_children"]),
        feature=np.array(fields["split_indices"]),
        threshold=through_float32(numbers, strict=True),
        missing_left=np.array(fields["default_left"], np.bool_),
        value=numbers * weight,
        cover=np.array(fields["sum_hessian"], np.float64),
    )
    for index, node in enumerate(fields.get("categories_nodes", ())):
        start, size = fields["categories_segments"][index], fields["categories_sizes"][index]
        bounds = run_bounds(fields["categories"][start : start + size])
        tree.split_on_set(node, through_float32(bounds, strict=True), lowest_left=True)
    return tree
