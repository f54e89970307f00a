"""The certifier against exhaustive enumeration."""

import itertools

import lightgbm
import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier

from hedgerow.core.errors import InputError
from hedgerow.trees import Forest, Link


def random_forest(rng, *, features=4, trees=8, several=False):
    """Thresholds on whole numbers, and leaves in tenths, whose sums tie and round."""
    start, feature, left, counts, thresholds = [0], [], [], [], []
    for _ in range(trees):
        size, limit = 1, rng.integers(1, 16)
        for node in itertools.takewhile(lambda node: node < size, itertools.count()):  # noqa: B023
            splits = size < limit and (node == 0 or rng.random() < 0.8)
            feature.append(rng.integers(features) if splits else -1)
            if splits:
                left.append(size)
                counts.append(rng.integers(1, 4) if several else 1)
                thresholds.extend(np.sort(rng.choice(6, counts[-1], replace=False)))
                size += 2
        start.append(len(feature))
    return Forest.from_arrays(
        {
            "n_features": np.int64(features),
            "base": np.float64(0.3),
            "logistic": np.True_,
            "tree_start": np.int32(start),
            "feature": np.int32(feature),
            "cover": np.ones(len(feature), np.float32),
            "left": np.int32(left),
            "missing_left": rng.random(len(left)) < 0.5,
            "threshold_count": np.int32(counts),
            "thresholds": np.float64(thresholds),
            "leaf_values": rng.integers(-4, 5, len(feature) - len(left)) / 10,
        }
    )


def random_boxes(rng, rows, features):
    lower, upper = np.sort(rng.integers(-1, 8, (2, rows, features)).astype(float), axis=0)
    fixed, missing = rng.random((2, rows, features)) < [[[0.15]], [[0.05]]]
    upper[fixed] = lower[fixed]
    lower[missing] = upper[missing] = np.nan
    return lower, upper


def every_point(forest, lower, upper):
    """A point in each combination of cells that the box meets."""
    arrays = forest.to_arrays()
    owner = np.repeat(arrays["feature"][arrays["feature"] >= 0], arrays["threshold_count"])
    axes = []
    for feature, (low, high) in enumerate(zip(lower, upper, strict=True)):
        edges = arrays["thresholds"][owner == feature]
        axes.append(np.unique([high, *edges[(edges >= low) & (edges <= high)]]))
    return np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, len(axes))


def check_witnesses(forest, found, lower, upper, cut):
    for row in np.flatnonzero(found.evaded):
        chain = [lower, found.witness_lower, found.witness, found.witness_upper, upper]
        chain = np.array([part[row] for part in chain])
        assert np.array_equal(np.sort(chain, axis=0), chain, equal_nan=True)
        assert (np.isnan(chain) == np.isnan(lower[row])).all()
        assert forest.margin(every_point(forest, chain[1], chain[3])).max() < cut
    assert np.isnan(found.witness[~found.evaded]).all()


def check_exact(forest, lower, upper, start=None):
    """Cuts exactly at, and one step above, some rows' true minima."""
    boxes = zip(lower, upper, strict=True)
    least = np.array([forest.margin(every_point(forest, *box)).min() for box in boxes])
    for cut in [*least[:3], *np.nextafter(least[:3], np.inf)]:
        found = forest.certify(lower, upper, cut, start=start)
        assert np.array_equal(found.safe, least >= cut)
        assert np.array_equal(found.evaded, least < cut)
        check_witnesses(forest, found, lower, upper, cut)


@pytest.mark.parametrize("seed", range(24))
def test_random_ensembles(seed):
    rng = np.random.default_rng(seed)
    forest = random_forest(rng, trees=4 + 2 * seed, several=seed % 2)
    lower, upper = random_boxes(rng, 20, 4)
    lower[lower == -1], upper[upper == 7] = -np.inf, 1e30
    check_exact(forest, lower, upper)


def test_more_free_features_than_one_vector_holds():
    rng = np.random.default_rng(0)
    lower = rng.integers(0, 6, (12, 11)).astype(float)
    check_exact(random_forest(rng, features=11, trees=40), lower, lower + 1)


def test_float32_rounding(table):
    """Bounds a hair from the thresholds, where only the cast to float32 decides the side."""
    x, y = table[0][:120, [0, 1, 4]], table[1][:120]
    model = RandomForestClassifier(5, max_depth=4, random_state=0).fit(x, y)
    forest, rng = Forest.from_sklearn(model), np.random.default_rng(0)
    trees = [member.tree_ for member in model.estimators_]
    edges = [np.concatenate([t.threshold[t.feature == f] for t in trees]) for f in range(3)]
    bounds = np.stack([rng.choice(column, (2, 40)) for column in edges], axis=-1)
    lower, upper = np.sort(bounds * (1 + rng.integers(-3, 4, bounds.shape) * 2e-8), axis=0)
    check_exact(forest, lower, upper)
    found = forest.certify(lower, upper, 0.5)
    assert (model.predict_proba(found.witness[found.evaded])[:, 1] < 0.5).all()


@pytest.mark.parametrize("seed", range(16))
def test_links(seed):
    """Every vertex is whole, so a grid of eighths meets each cell that the links pass through."""
    rng = np.random.default_rng(seed)
    forest = random_forest(rng, trees=20, several=seed % 4 == 0)
    lower, upper = np.sort(rng.integers(0, 7, (2, 16, 4)).astype(float), axis=0)
    lower[:, 2:], upper[:, 2:] = -np.inf, np.inf
    weight, offset = rng.choice([1.0, -1.0]), rng.integers(-2, 3, 16).astype(float)
    links = [Link(2, (0, 1), (1.0, weight), offset), Link(3, (2,), (1.0,), 1.0)]
    least = np.empty(16)
    for row in range(16):
        a, b = np.meshgrid(*(np.arange(lower[row, f], upper[row, f] + 0.1, 1 / 8) for f in (0, 1)))
        total = (a + weight * b + offset[row]).ravel()
        least[row] = forest.margin(np.column_stack([a.ravel(), b.ravel(), total, total + 1])).min()
    cut = np.median(least)
    found = forest.certify(lower, upper, cut, start=lower, links=links)
    assert not (found.safe & (least < cut)).any()
    assert found.evaded[least < cut].all()
    assert found.safe[forest.certify(lower, upper, cut).safe].all()
    check_witnesses(forest, found, lower, upper, cut)
    a, b, total, more = found.witness[found.evaded].T
    assert np.allclose(total, a + weight * b + offset[found.evaded], rtol=0, atol=1e-13)
    assert np.allclose(more, total + 1, rtol=0, atol=1e-13)


def test_a_monotone_booster_is_proved_without_search(table):
    x, y = table
    model = lightgbm.LGBMClassifier(
        monotone_constraints=[1, 1, 0, 0, 1, 0, 0], verbose=-1, n_jobs=1
    )
    forest = Forest.from_lightgbm(model.fit(x, y))
    upper = x.copy()
    upper[:, [0, 1, 4]] = np.inf
    margins = forest.margin(x)
    found = forest.certify(x, upper, margins[0], start=x, effort=0)
    assert np.array_equal(found.safe, margins >= margins[0])


def test_effort_only_adds_verdicts_and_threads_change_nothing(table, threads):
    x, y = table
    forest = Forest.from_lightgbm(lightgbm.LGBMClassifier(verbose=-1, n_jobs=1).fit(x, y))
    rows = x[forest.margin(x) > 0][:60]
    results = []
    for count, effort in [(1, 0), (1, 20_000), (3, 20_000)]:
        threads(count)
        results.append(forest.certify(rows - 0.4, rows + 0.4, 0, start=rows, effort=effort))
    little, more, threaded = results
    assert more.undecided.sum() < little.undecided.sum()
    assert more.safe[little.safe].all() and more.evaded[little.evaded].all()
    assert np.array_equal(more.safe, threaded.safe)
    assert np.array_equal(more.witness, threaded.witness, equal_nan=True)
    assert np.array_equal(
        more.witness[more.evaded], rows.clip(more.witness_lower, more.witness_upper)[more.evaded]
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lower": np.full((2, 4), 2.0)}, "at most its upper bound"),
        ({"lower": np.full((2, 4), np.nan)}, "both must be NaN"),
        ({"upper": np.ones((3, 4))}, "same number of rows"),
        ({"cut": np.nan}, "must be a number"),
        ({"links": [Link(4, (0,), (1.0,))]}, "distinct features"),
        ({"links": [Link(1, (0,), ())]}, "one finite weight"),
        ({"links": [Link(1, (0,), (1.0,), np.zeros(3))]}, "offset"),
    ],
)
def test_bad_questions_are_refused(change, message):
    question = {"lower": np.zeros((2, 4)), "upper": np.ones((2, 4)), "cut": 0.0} | change
    with pytest.raises(InputError, match=message):
        random_forest(np.random.default_rng(0)).certify(**question)


@pytest.mark.parametrize("seed", range(6))
def test_links_with_awkward_numbers_are_sound(seed):
    """No sampled point on the link evades a row proved safe, and witnesses survive recomputing."""
    rng = np.random.default_rng(seed)
    forest, start = random_forest(rng, trees=30), rng.uniform(0, 5, (40, 4))
    weights = rng.uniform(-2, 2, 2)
    offset = start[:, 3] - start[:, :2] @ weights
    lower, upper = start - 1.3, start + 0.9
    lower[:, 3], upper[:, 3] = -1e30, 1e30
    points = rng.uniform(lower, upper, (2000, 40, 4))
    points[..., 3] = points[..., :2] @ weights + offset
    least = forest.margin(points.reshape(-1, 4)).reshape(2000, 40).min(axis=0)
    cut, link = np.median(least), Link(3, (0, 1), tuple(weights), offset)
    found = forest.certify(lower, upper, cut, start=start, links=[link])
    assert found.evaded[least < cut].all()
    assert not found.undecided.any()
    witness = found.witness[found.evaded]
    witness[:, 3] = witness[:, :2] @ weights + offset[found.evaded]
    assert (forest.margin(witness) < cut).all()


def test_a_link_with_a_missing_member_binds_nothing():
    rng = np.random.default_rng(0)
    forest, (lower, upper) = random_forest(rng, trees=20), random_boxes(rng, 30, 4)
    lower[:, 0] = upper[:, 0] = np.nan
    cut = np.median(forest.margin(lower)) - 0.5
    linked = forest.certify(lower, upper, cut, links=[Link(2, (0, 1), (1.0, 1.0))])
    assert np.array_equal(linked.safe, forest.certify(lower, upper, cut).safe)
    assert not linked.undecided.any()
    check_witnesses(forest, linked, lower, upper, cut)


def test_points_and_empty_batches(table):
    forest, x = random_forest(np.random.default_rng(0)), table[0][:50, :4] + 2
    assert np.array_equal(forest.certify(x, x, 0.3).safe, forest.margin(x) >= 0.3)
    assert forest.certify(x[:0], x[:0], 0.3).witness.shape == (0, 4)
