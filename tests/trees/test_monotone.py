from itertools import product

import lightgbm
import numpy as np
import pytest

from hedgerow.trees import Forest
from hedgerow.trees.monotone import worst_case

GRID = np.array(list(product(range(5), repeat=3)), float)


def boosted(seed, **parameters):
    rng = np.random.default_rng(seed)
    labels = GRID[:, 0] + rng.normal(0, 3, len(GRID)) > 2
    parameters |= {"objective": "binary", "min_data_in_leaf": 2, "verbosity": -1}
    return Forest.from_lightgbm(lightgbm.train(parameters, lightgbm.Dataset(GRID, labels), 8))


@pytest.mark.parametrize("seed", range(12))
def test_no_allowed_move_gets_below_the_worst_case(seed):
    forest, (rises, falls) = boosted(seed), np.random.default_rng(seed).random((2, 3)) < 0.5
    step = GRID[None] - GRID[:, None]
    allowed = (((step <= 0) | rises) & ((step >= 0) | falls)).all(axis=2)
    lowest = np.where(allowed, forest.margin(GRID), np.inf).min(axis=1)
    assert (worst_case(forest, rises, falls).margin(GRID) <= lowest + 1e-12).all()


def test_only_a_monotone_forest_is_its_own_worst_case():
    rises, falls = np.array([True, False, False]), np.zeros(3, bool)
    monotone, free = boosted(0, monotone_constraints=[1, 0, 0]), boosted(0)
    assert worst_case(monotone, rises, falls) is monotone
    assert worst_case(monotone, falls, rises) is not monotone
    assert worst_case(free, rises, falls) is not free
