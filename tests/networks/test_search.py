"""IWHO on problems whose answers are known, and beside random search."""

from collections import Counter

import numpy as np
import pytest

from hedgerow.detectors.cnn.iwho import Herd
from hedgerow.detectors.cnn.masks import as_mask, search_mask
from hedgerow.detectors.settings import SearchSettings

CENTRE = np.array([1.5, -2.0, 0.7, 2.5, -1.1])


def sphere(position):
    return float(((position - CENTRE) ** 2).sum())


@pytest.mark.parametrize("seed", range(5))
def test_finds_the_centre_of_a_shifted_sphere(seed):
    rng, seen = np.random.default_rng(seed), []
    herd = Herd(lambda x: seen.append(x.copy()) or sphere(x), 5, 4.0, 16, rng)
    herd.run(150)
    assert len(seen) == 16 * 151
    assert np.abs(seen).max() <= 4
    assert herd.lowest == sphere(herd.best) == min(map(sphere, seen))
    assert herd.lowest < 0.02
    assert herd.lowest < min(map(sphere, rng.uniform(-4, 4, (len(seen), 5)))) / 10


def planted(dimensions, rng):
    wanted = rng.permutation(dimensions) < dimensions // 4
    return lambda mask, _trees=0: float((mask != wanted).sum())


@pytest.mark.parametrize("seed", range(5))
def test_comes_within_one_bit_of_a_planted_subset(seed):
    """Bits are drawn afresh at every move, so an exact hit takes luck."""
    cost = planted(16, rng := np.random.default_rng(seed))
    assert cost(search_mask(cost, 16, SearchSettings(), rng)) <= 1


@pytest.mark.parametrize("seed", range(5))
def test_beats_as_many_random_masks(seed):
    cost = planted(128, rng := np.random.default_rng(seed))
    found = search_mask(cost, 128, SearchSettings(), rng)
    assert cost(found) < min(map(cost, rng.random((3 * 16 * 26, 128)) < 0.5))


def test_spends_the_papers_budget_and_lets_the_largest_forest_decide():
    rng, calls = np.random.default_rng(0), {}

    def cost(mask, trees):
        key = mask.tobytes(), trees
        assert key not in calls
        calls[key] = rng.random() + trees  # comparing across sizes would favour 25 trees
        return calls[key]

    found = search_mask(cost, 128, SearchSettings(), rng)
    assert Counter(trees for _, trees in calls) == {25: 3 * 16 * 26, 50: 12, 100: 4}
    assert calls[found.tobytes(), 100] == min(v for (_, trees), v in calls.items() if trees == 100)


def test_bits_follow_the_sigmoid_and_a_mask_is_never_empty():
    rng, position = np.random.default_rng(0), np.array([-2.0, 0.0, 2.0, 9.0])
    rates = np.mean([as_mask(position, rng) for _ in range(4000)], axis=0)
    np.testing.assert_allclose(rates, 1 / (1 + np.exp(-position)), atol=0.03)
    assert as_mask(np.array([-90.0, -80.0, -99.0]), rng).tolist() == [False, True, False]
