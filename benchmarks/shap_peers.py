"""Other TreeSHAP libraries, each made to explain the same scikit-learn forest.

Each function returns another, from float32 rows to (rows, columns) SHAP values for class 1.
Only XGBoost can use more than one thread. XGBoost 3.4 and shapiq 1.8 need Python 3.12.
"""

import json

import numpy as np

from benchmarks.trees_workloads import node_table
from hedgerow.trees import Forest


def with_shap(model):
    import shap

    explainer = shap.TreeExplainer(model)
    return lambda x: explainer.shap_values(x, check_additivity=False)[:, :, 1]


def with_shapiq(model):
    import shapiq

    explainer = shapiq.TreeExplainer(model, max_order=1, index="SV", class_index=1)
    return lambda x: [one.get_n_order_values(1) for one in explainer.explain_X(x.astype(float))]


def _xgboost_tree(number, nodes, columns):
    split, zeros = nodes["feature"] >= 0, np.zeros(len(nodes), int)
    parents, inner = np.full(len(nodes), 2**31 - 1), np.flatnonzero(split)
    parents[nodes["left"][split]] = parents[nodes["left"][split] + 1] = inner
    # XGBoost goes left when a value is below the threshold, and scikit-learn when it is not above.
    conditions = np.where(split, np.nextafter(nodes["threshold"], np.inf), nodes["value"])
    arrays = {
        "left_children": np.where(split, nodes["left"], -1),
        "right_children": np.where(split, nodes["left"] + 1, -1),
        "parents": parents,
        "split_indices": nodes["feature"].clip(min=0),
        "split_conditions": conditions,
        "sum_hessian": nodes["cover"],
        "base_weights": nodes["value"],
        "loss_changes": zeros.astype(float),
        "default_left": zeros,
        "split_type": zeros,
    }
    unused = ["categories", "categories_nodes", "categories_segments", "categories_sizes"]
    sizes = {"num_nodes": len(nodes), "num_feature": columns, "size_leaf_vector": 1}
    return {
        "id": number,
        "tree_param": {name: str(size) for name, size in sizes.items()},
        **{name: array.tolist() for name, array in arrays.items()},
        **{name: [] for name in unused},
    }


def with_xgboost(model, threads=1):
    """XGBoost reads only its own models, so the forest's trees are put into one of those."""
    import xgboost

    forest = Forest.from_sklearn(model)
    nodes, width = node_table(forest), forest.n_features
    rows = xgboost.DMatrix(np.eye(2, width), [0, 1])
    stored = json.loads(xgboost.train({"base_score": 0}, rows, forest.n_trees).save_raw("json"))
    stored["learner"]["gradient_booster"]["model"]["trees"] = [
        _xgboost_tree(number, tree, width)
        for number, tree in enumerate(np.split(nodes, np.flatnonzero(nodes["node"] == 0)[1:]))
    ]
    booster = xgboost.Booster(
        {"nthread": threads}, model_file=bytearray(json.dumps(stored), "ascii")
    )
    return lambda x: booster.predict(xgboost.DMatrix(x), pred_contribs=True)[:, :-1]


EXPLAINERS = {"xgboost": with_xgboost, "shapiq": with_shapiq, "shap": with_shap}
