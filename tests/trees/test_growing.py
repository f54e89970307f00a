import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score

from hedgerow.core.errors import InputError
from hedgerow.trees import Holdout, bin_columns, grow_forest, holdout_scores
from hedgerow.trees.kernels.grow import Grower, bootstrap


def test_values_that_many_rows_share_lose_nothing():
    values = np.array([-np.inf, -1e30, 0, 5e-324, 1, np.nextafter(1, 2), 1e30, np.inf])
    for column in (values, np.arange(256)):
        codes = bin_columns(column.repeat(10)[:, None]).codes.ravel()
        assert codes.tolist() == np.arange(len(column)).repeat(10).tolist()


def test_a_heavy_value_is_nearly_alone_and_a_thin_tail_is_not_lumped():
    rng = np.random.default_rng(0)
    column = np.concatenate(
        [np.full(30_000, 60.0), rng.uniform(0, 99, 9000), np.logspace(3, 9, 200)]
    )
    codes = bin_columns(column[:, None]).codes.ravel()
    assert (np.diff(codes[np.argsort(column)].astype(int)) >= 0).all()
    assert np.count_nonzero(codes == codes[0]) < 30_020
    assert len(set(codes[-200:])) >= 10
    assert len(set(codes)) >= 250


def test_as_accurate_as_scikit_learn(table):
    x, y = table
    ours = grow_forest(bin_columns(x[:900]), y[:900], trees=200, seed=0).predict(x[900:])
    model = RandomForestClassifier(200, class_weight="balanced", random_state=0)
    theirs = model.fit(x[:900], y[:900]).predict_proba(x[900:])[:, 1]
    assert roc_auc_score(y[900:], ours) > roc_auc_score(y[900:], theirs) - 0.01
    assert np.corrcoef(ours, theirs)[0, 1] > 0.97


def test_holdout_scores_are_the_forests_predictions_at_any_thread_count(table, threads):
    x, y = table
    binned, options = bin_columns(x[:1400]), {"trees": 9, "seed": 3, "columns": [4, 0, 3, 2]}
    results = []
    for count in (1, 3):
        threads(count)
        forest = grow_forest(binned, y[:1400], **options)
        scores = holdout_scores(binned, y[:1400], binned.apply(x[1400:]), **options)
        assert np.abs(scores - forest.predict(x[1400:])).max() < 1e-11
        results.append(np.concatenate([scores, forest.margin(x)]))
    assert np.array_equal(*results)
    assert np.flatnonzero(forest.used_features).tolist() == [0, 2, 3, 4]


@pytest.mark.parametrize("count", [1, 3])
def test_dropping_settled_rows_changes_no_alert(table, threads, count):
    x, y = table
    threads(count)
    binned = bin_columns(x[:900])
    holdout = Holdout(binned, y[:900], binned.apply(x[900:]), seed=3)
    for trees, columns in [(1, [0]), (2, [1, 2]), (25, [0, 3, 4]), (10, [2]), (25, [1, 2])]:
        forest = grow_forest(binned, y[:900], trees=trees, seed=3, columns=columns)
        scores = holdout.scores(columns, trees)
        assert np.abs(scores - forest.predict(x[900:])).max() < 1e-11
        assert np.array_equal(holdout.alerts(columns, trees), scores >= 0.5)


@pytest.mark.parametrize(("rows", "width"), [(40, 3), (40, 20), (600, 2), (600, 7), (600, 13)])
def test_the_root_has_the_best_gini_split(rows, width):
    rng = np.random.default_rng(rows + width)
    x = rng.integers(0, 8, (rows, width)).astype(float)
    y = x[:, -1] + x[:, 0] + rng.normal(0, 3, rows) > 7
    binned = bin_columns(x)
    signed = np.where(y, 1 / y.sum(), -1 / (~y).sum())
    drawn = bootstrap(signed, np.uint64(5))
    row, weight = drawn.samples >> 32, (drawn.samples & 0xFFFFFFFF) >> 1

    def impurity(column, cut):
        left = binned.codes[row, column] <= cut
        sides = [np.bincount(y[row][side], weight[side], 2) for side in (left, ~left)]
        return sum(side.prod() / max(side.sum(), 1) for side in sides)

    columns, cuts, *_ = Grower(binned.codes.T, np.arange(width), tries=width).tree(drawn)
    least = min(impurity(column, cut) for column in range(width) for cut in range(8))
    assert impurity(columns[0], cuts[0]) == pytest.approx(least)


def test_one_useful_column_among_constant_ones_is_always_found():
    x = np.zeros((300, 50))
    x[:, 31] = np.arange(300) % 10
    y = x[:, 31] % 2
    assert np.allclose(grow_forest(bin_columns(x), y, trees=5, seed=0).predict(x), y)


def test_classes_are_balanced_and_weights_count_within_them():
    x = np.repeat([[0.0], [1.0], [0.0], [1.0]], [900, 900, 100, 100], axis=0)
    y = np.arange(2000) >= 1800
    even = grow_forest(bin_columns(x), y, trees=100, seed=0)
    assert even.predict([[0], [1]]) == pytest.approx([0.5, 0.5], abs=0.02)
    weights = np.where(np.arange(2000) >= 1900, 3.0, 1.0)
    tilted = grow_forest(bin_columns(x), y, trees=100, seed=0, weights=weights)
    assert tilted.predict([[0], [1]]) == pytest.approx([1 / 3, 0.6], abs=0.02)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": [1, 1, 1, 1]}, "both classes"),
        ({"y": [0, 1, 2, 1]}, "each 0 or 1"),
        ({"weights": [1, -1, 1, 1]}, "not negative"),
        ({"columns": [2]}, "between 0 and 1"),
        ({"columns": []}, "at least one column"),
        ({"trees": 0}, "at least one tree"),
    ],
)
def test_bad_arguments_are_refused(change, message):
    options = {"y": [0, 1, 0, 1], "trees": 2, "seed": 0} | change
    with pytest.raises(InputError, match=message):
        grow_forest(bin_columns(np.eye(4, 2)), **options)


def test_nan_and_unbinned_rows_are_refused():
    with pytest.raises(InputError, match="holds NaN"):
        bin_columns([[0.0], [np.nan]])
    with pytest.raises(InputError, match=r"binned\.apply"):
        holdout_scores(bin_columns(np.eye(2)), [0, 1], np.eye(2), trees=1, seed=0)
