"""scikit-learn's trees. The classic ones cast inputs to float32; the histogram booster does not."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hedgerow.core.arrays import Floats, Ints
from hedgerow.trees.importers import UnsupportedModel
from hedgerow.trees.importers.assemble import (
    ImportedTree,
    assemble,
    below,
    bit_positions,
    through_float32,
)
from hedgerow.trees.nodes import Nodes


def read_sklearn(model: Any) -> Nodes:
    name = type(model).__name__
    if (read := _reader_of(model)) is None:
        raise UnsupportedModel(f"{name} is not one of scikit-learn's tree classifiers.")
    if not hasattr(model, "classes_"):
        raise UnsupportedModel(f"The {name} is not fitted.")
    if getattr(model, "n_outputs_", 1) != 1 or len(model.classes_) != 2:
        raise UnsupportedModel(f"The {name} does not have exactly one output of two classes.")
    return read(model)


def is_sklearn_trees(model: Any) -> bool:
    return _reader_of(model) is not None


def _reader_of(model: Any) -> Callable[[Any], Nodes] | None:
    from sklearn import ensemble, tree

    readers = {
        tree.DecisionTreeClassifier: _read_forest,
        ensemble.RandomForestClassifier: _read_forest,
        ensemble.ExtraTreesClassifier: _read_forest,
        ensemble.GradientBoostingClassifier: _read_booster,
        ensemble.HistGradientBoostingClassifier: _read_histogram_booster,
    }
    return next((read for kind, read in readers.items() if isinstance(model, kind)), None)


def _classic_tree(tree: Any, value: Floats) -> ImportedTree:
    return ImportedTree(
        left=tree.children_left,
        right=tree.children_right,
        feature=tree.feature,
        threshold=through_float32(tree.threshold),
        missing_left=tree.missing_go_to_left.astype(np.bool_),
        value=value,
        cover=tree.weighted_n_node_samples,
    )


def _read_forest(model: Any) -> Nodes:
    members = [member.tree_ for member in getattr(model, "estimators_", [model])]
    trees = []
    for member in members:
        weights = member.value[:, 0]
        total = np.maximum(weights.sum(axis=1), np.finfo(np.float64).tiny)
        trees.append(_classic_tree(member, weights[:, 1] / total / len(members)))
    return assemble(trees, n_features=model.n_features_in_, base=0.0, logistic=False)


def _read_booster(model: Any) -> Nodes:
    if model.init not in (None, "zero"):
        raise UnsupportedModel("The booster starts from another model's predictions.")
    # The exponential loss's probability is the sigmoid of twice the raw output.
    scale = 2.0 if model.loss == "exponential" else 1.0
    base = scale * model._raw_predict_init(np.zeros((1, model.n_features_in_))).item()
    members = [member.tree_ for member in model.estimators_[:, 0]]
    rate = scale * model.learning_rate
    trees = [_classic_tree(member, rate * member.value[:, 0, 0]) for member in members]
    return assemble(trees, n_features=model.n_features_in_, base=base, logistic=True)


def _read_histogram_booster(model: Any) -> Nodes:
    source, categories = np.arange(model.n_features_in_), []
    if model.is_categorical_ is not None:
        # It moves the categorical columns to the front, and numbers each one's values.
        source = np.argsort(~model.is_categorical_, kind="stable")
        categories = model._preprocessor.named_transformers_["encoder"].categories_
        if any(values.dtype.kind not in "iuf" for values in categories):
            raise UnsupportedModel("The booster's categories are not numbers.")
    trees = [_histogram_tree(member, source, categories) for (member,) in model._predictors]
    base = model._baseline_prediction.item()
    return assemble(trees, n_features=model.n_features_in_, base=base, logistic=True)


def _histogram_tree(member: Any, source: Ints, categories: list[np.ndarray]) -> ImportedTree:
    nodes = member.nodes
    tree = ImportedTree(
        left=np.where(nodes["is_leaf"], -1, nodes["left"].astype(np.int64)),
        right=nodes["right"].astype(np.int64),
        feature=source[nodes["feature_idx"]],
        threshold=nodes["num_threshold"],
        missing_left=nodes["missing_go_to_left"].astype(np.bool_),
        value=nodes["value"],
        cover=nodes["count"].astype(np.float64),
    )
    for node in np.flatnonzero(nodes["is_categorical"]).tolist():
        # Any value but a known category goes the way of NaN, so only the others flip the side.
        known = categories[nodes["feature_idx"][node]].astype(np.float64)
        members = bit_positions(member.raw_left_cat_bitsets[nodes["bitset_idx"][node]])
        goes_left, missing_left = np.isin(np.arange(len(known)), members), tree.missing_left[node]
        others = known[(goes_left != missing_left) & ~np.isnan(known)]
        tree.split_on_set(node, np.setxor1d(below(others), others), lowest_left=bool(missing_left))
    return tree
