"""LightGBM's text model. It compares doubles, and reads anything within 1e-35 of zero as zero."""

from typing import Any

import numpy as np

from hedgerow.core.arrays import Floats
from hedgerow.trees.importers import UnsupportedModel
from hedgerow.trees.importers.assemble import (
    ImportedTree,
    assemble,
    below,
    bit_positions,
    chosen_class,
    run_bounds,
)
from hedgerow.trees.nodes import Nodes

_ZERO = float(np.float32(1e-35))
_UNDER_ZERO = float(below(-_ZERO))
_CATEGORICAL, _DEFAULT_LEFT = 1, 2
_NOTHING_MISSING, _ZERO_MISSING = 0, 1
_LOGISTIC = {"binary", "cross_entropy", "multiclassova"}
_IDENTITY = {"multiclass", "regression", "regression_l1", "huber", "fair", "quantile", "mape"}


def read_lightgbm(model: Any, class_index: int | None) -> Nodes:
    booster = getattr(model, "booster_", model)
    text = booster.model_to_string() if hasattr(booster, "model_to_string") else booster
    if not isinstance(text, str) or "end of trees" not in text:
        raise UnsupportedModel("This is not a fitted LightGBM model.")
    try:
        return _parse(text, class_index)
    except UnsupportedModel:
        raise
    except (KeyError, IndexError, ValueError) as error:
        raise UnsupportedModel("The LightGBM model's text is damaged.") from error


def _parse(text: str, class_index: int | None) -> Nodes:
    head, *blocks = text.partition("end of trees")[0].split("\nTree=")
    header = _fields(head)
    objective, *options = header.get("objective", "custom").split()
    if objective not in _LOGISTIC | _IDENTITY or "sqrt" in options:
        raise UnsupportedModel(f"LightGBM's objective {objective!r} gives no known probability.")
    outputs = int(header["num_tree_per_iteration"])
    blocks = blocks[chosen_class(class_index, outputs) :: outputs]
    # The sigmoid's slope and a random forest's averaging are folded into the leaves.
    slopes = [float(item.partition(":")[2]) for item in options if item.startswith("sigmoid:")]
    scale = (slopes or [1.0])[0] / (max(1, len(blocks)) if "average_output" in header else 1)
    return assemble(
        [_tree(_fields(block), scale) for block in blocks],
        n_features=int(header["max_feature_idx"]) + 1,
        base=0.0,
        logistic=objective in _LOGISTIC,
    )


def _fields(block: str) -> dict[str, str]:
    return dict(line.partition("=")[::2] for line in block.splitlines())


def _tree(fields: dict[str, str], scale: float) -> ImportedTree:
    """LightGBM numbers splits and leaves apart. Here the leaves follow the splits."""
    if fields.get("is_linear", "0") != "0":
        raise UnsupportedModel("The model has linear trees, whose leaves are not constants.")

    def numbers(name: str, kind: type = np.int64) -> np.ndarray:
        return np.array(fields[name].split(), kind)

    values = numbers("leaf_value", np.float64) * scale
    splits = len(values) - 1

    def padded(of_splits: np.ndarray, fill: int = 0) -> np.ndarray:
        return np.concatenate([of_splits, np.full(len(values), fill, of_splits.dtype)])

    def children(name: str) -> np.ndarray:
        child = numbers(name)
        return padded(np.where(child < 0, splits + ~child, child), -1)

    decision, written = numbers("decision_type"), numbers("threshold", np.float64)
    categorical, missing = (decision & _CATEGORICAL) > 0, decision >> 2 & 3
    default_left = (decision & _DEFAULT_LEFT) > 0
    zero_left = written >= 0
    at_zero = np.where(zero_left, _ZERO, _UNDER_ZERO)
    threshold = np.where(np.abs(written) <= _ZERO, at_zero, written)
    missing_left = np.where(missing == _NOTHING_MISSING, zero_left, default_left) & ~categorical
    cover = [numbers("internal_count"), numbers("leaf_count")] if splits else [np.ones(1)]
    tree = ImportedTree(
        left=children("left_child"),
        right=children("right_child"),
        feature=padded(numbers("split_feature")),
        threshold=padded(threshold),
        missing_left=padded(missing_left),
        value=np.concatenate([np.zeros(splits), values]),
        cover=np.concatenate(cover).astype(np.float64),
    )
    zero_crosses = (missing == _ZERO_MISSING) & (default_left != zero_left) & ~categorical
    for node in np.flatnonzero(zero_crosses).tolist():
        flips = sorted({float(threshold[node])} ^ {_UNDER_ZERO, _ZERO})
        tree.split_on_set(node, np.array(flips), lowest_left=True)
    if categorical.any():
        bounds, words = numbers("cat_boundaries"), numbers("cat_threshold")
        for node in np.flatnonzero(categorical).tolist():
            index = int(written[node])
            members = bit_positions(words[bounds[index] : bounds[index + 1]])
            tree.split_on_set(node, _category_flips(members), lowest_left=False)
    return tree


def _category_flips(members: list[int]) -> Floats:
    """LightGBM truncates towards zero, so category 0 starts just above -1."""
    bounds = run_bounds(members)
    return np.where(bounds == 0, -1.0, below(bounds))
