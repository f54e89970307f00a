import itertools
import math
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import shap
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier

import hedgerow
from hedgerow.core.errors import InputError
from hedgerow.trees import Forest


@pytest.fixture(scope="module")
def forest(table):
    return Forest.from_sklearn(RandomForestClassifier(10, random_state=0).fit(*table))


def one_tree(feature, left, thresholds, values, cover):
    feature = np.int32(feature)
    return Forest.from_arrays(
        {
            "n_features": np.int64(feature.max() + 1),
            "base": np.float64(0),
            "logistic": np.False_,
            "tree_start": np.int32([0, len(feature)]),
            "feature": feature,
            "cover": np.float32(cover),
            "left": np.int32(left),
            "missing_left": np.zeros(len(left), bool),
            "threshold_count": np.ones(len(left), np.int32),
            "thresholds": np.float64(thresholds),
            "leaf_values": np.float64(values),
        }
    )


def chain(features, rng):
    """Each split's left child is a leaf, and its right child is the next split."""
    depth = len(features)
    feature, cover = np.full(2 * depth + 1, -1), np.zeros(2 * depth + 1)
    feature[:-1:2] = features
    cover[1::2], cover[-1] = rng.integers(0, 50, depth), 7
    cover[::2] = np.cumsum([7, *cover[-2::-2]])[::-1]
    values = rng.normal(size=depth + 1)
    return one_tree(feature, np.arange(1, 2 * depth, 2), rng.normal(-2, 1, depth), values, cover)


@pytest.mark.parametrize(
    "model",
    [
        RandomForestClassifier(6, class_weight="balanced", random_state=0),
        RandomForestClassifier(6, min_samples_leaf=8, random_state=0),
        GradientBoostingClassifier(n_estimators=10),
    ],
)
def test_shap_equals_the_shap_library(table, model):
    x, y = table
    forest, explainer = Forest.from_sklearn(model.fit(x, y)), shap.TreeExplainer(model)
    expected = explainer.shap_values(x[:150]).reshape(150, 7, -1)[:, :, -1]
    assert np.abs(forest.shap(x[:150]) - expected).max() < 1e-7
    assert forest.expected_margin == pytest.approx(np.ravel(explainer.expected_value)[-1])


def test_shap_equals_the_definition():
    rng = np.random.default_rng(0)
    forest, row = chain([0, 1, 0, 2, 3, 1, 0, 4, 2], rng), rng.normal(-1, 1, 5)
    arrays = forest.to_arrays()
    feature, cover = arrays["feature"], arrays["cover"].astype(float)

    def worth(known):
        total = arrays["leaf_values"][-1]
        for split in reversed(range(9)):
            left = cover[2 * split + 1] / cover[2 * split]
            if feature[2 * split] in known:
                left = row[feature[2 * split]] <= arrays["thresholds"][split]
            total = left * arrays["leaf_values"][split] + (1 - left) * total
        return total

    expected = np.zeros(5)
    for order in itertools.permutations(range(5)):
        for place, player in enumerate(order):
            expected[player] += worth(order[: place + 1]) - worth(order[:place])
    assert np.abs(forest.shap([row])[0] - expected / math.factorial(5)).max() < 1e-13


@pytest.mark.parametrize("features", [150, 9])
def test_shap_adds_up_at_depth_150(features):
    rng = np.random.default_rng(0)
    forest = chain(np.arange(150) % features, rng)
    x = rng.normal(size=(100, features)) + np.linspace(-1, 6, 100)[:, None]
    assert forest.margin(x)[-1] == forest.to_arrays()["leaf_values"][-1]
    total = forest.expected_margin + forest.shap(x).sum(axis=1)
    assert np.abs(total - forest.margin(x)).max() < 1e-11


def test_more_thresholds_on_one_feature_than_sixteen_bits_hold():
    """A search tree over 0..2^17 - 1 that returns its input."""
    depth = 17
    spans = [2 ** (depth - level) for level in range(depth)]
    thresholds = np.concatenate([np.arange(span / 2 - 0.5, 2**depth, span) for span in spans])
    splits, x = len(thresholds), np.arange(2.0**depth)
    feature, cover = np.repeat([0, -1], [splits, len(x)]), np.ones(splits + len(x))
    forest = one_tree(feature, 2 * np.arange(splits) + 1, thresholds, x, cover)
    assert np.array_equal(forest.margin(x[:, None]), x)


def test_results_do_not_depend_on_threads_batches_or_memory_order(table, forest, threads):
    x = table[0].astype(np.float32)
    threads(1)
    margins, values = forest.margin(x), forest.shap(x[:300])
    threads(3)
    for rows in (x, np.asfortranarray(x, np.float64), x[::-1].copy()[::-1], x[:1], x[:129], x[:0]):
        assert np.array_equal(forest.margin(rows), margins[: len(rows)])
        assert np.array_equal(forest.shap(rows[:300]), values[: len(rows)])


def test_arrays_and_pickles_round_trip(table, forest):
    for copy in (Forest.from_arrays(forest.to_arrays()), pickle.loads(pickle.dumps(forest))):
        assert np.array_equal(copy.margin(table[0]), forest.margin(table[0]))
        assert (copy.n_trees, copy.n_features, copy.link) == (10, 7, "identity")
    with pytest.raises(ValueError, match="read-only"):
        forest.to_arrays()["left"][0] = 0


@pytest.mark.parametrize("x", [np.zeros(7), np.zeros((2, 6)), [["a"] * 7]])
def test_tables_are_checked(forest, x):
    for method in (forest.margin, forest.shap):
        with pytest.raises(InputError, match="Expected a table"):
            method(x)


@pytest.mark.parametrize(
    ("name", "index", "value", "message"),
    [
        ("left", 1, 0, "not after its parent"),
        ("left", 0, 2**31 - 1, "not after its parent"),
        ("left", 0, 3, "exactly one parent"),
        ("feature", 0, 7, "unknown feature"),
        ("feature", 0, -1, "wrong length"),
        ("tree_start", 1, -5, "empty or too large"),
        ("tree_start", -1, 10**6, "outside any tree"),
        ("threshold_count", 0, 0, "no threshold"),
        ("threshold_count", 0, 2, "wrong length"),
        ("thresholds", 0, np.nan, "not a number"),
        ("leaf_values", 0, np.inf, "not finite"),
        ("leaf_values", slice(None), 1e308, "not finite"),
        ("cover", 0, -1, "cover"),
        ("n_features", (), 2**40, "number of features"),
    ],
)
def test_damaged_values_are_refused(forest, name, index, value, message):
    arrays = {key: array.copy() for key, array in forest.to_arrays().items()}
    arrays[name][index] = value
    with pytest.raises(InputError, match=message):
        Forest.from_arrays(arrays)


def test_damaged_shapes_and_types_are_refused(forest):
    arrays = forest.to_arrays()
    for name, array in arrays.items():
        others = {key: value for key, value in arrays.items() if key != name}
        for damaged in ({}, {name: array[None]}, {name: array.astype(np.int8)}):
            with pytest.raises(InputError, match=name):
                Forest.from_arrays(others | damaged)
        with pytest.raises(InputError):
            Forest.from_arrays(others | {name: array.ravel()[1:]})


FIRST_RUN = """
import logging, sys
from hedgerow.trees import Forest
print(sorted({"sklearn", "lightgbm", "xgboost", "scipy", "polars"} & set(sys.modules)))
logging.basicConfig(format="%(message)s", stream=sys.stdout)
logging.getLogger("hedgerow").setLevel("INFO")
import pickle
print(pickle.load(sys.stdin.buffer).margin([[0.0] * 7])[0])
"""


def test_compiling_is_announced_once_and_needs_no_writable_folder(forest, tmp_path):
    """Files stand where the cache folders would be made, which stops even the superuser."""
    shutil.copytree(
        Path(hedgerow.__file__).parent,
        tmp_path / "hedgerow",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    blocked = tmp_path / "hedgerow" / "trees" / "kernels" / "__pycache__"
    blocked.touch()

    def run(cache):
        places = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(cache))
        return (
            subprocess.run(
                [sys.executable, "-c", FIRST_RUN],
                input=pickle.dumps(forest),
                env=os.environ | places | {"PYTHONPATH": str(tmp_path)},
                stdout=subprocess.PIPE,
                check=True,
            )
            .stdout.decode()
            .splitlines()
        )

    answer = str(forest.margin([[0.0] * 7])[0])
    imported, message, margin = run(blocked)
    assert (imported, margin) == ("[]", answer)
    assert "NUMBA_CACHE_DIR" in message
    assert "only once" in run(tmp_path / "cache")[1]
    assert run(tmp_path / "cache") == ["[]", answer]
