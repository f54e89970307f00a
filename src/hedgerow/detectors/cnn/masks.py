"""IWHO-Lite: wild horses search binary masks, and larger forests judge the best again."""

from collections.abc import Callable

import numpy as np

from hedgerow.core.arrays import Bools, Floats
from hedgerow.core.progress import bar
from hedgerow.detectors.cnn.iwho import Herd
from hedgerow.detectors.settings import SearchSettings
from hedgerow.model.scorer import sigmoid

BOUND = 4.0


def as_mask(position: Floats, rng: np.random.Generator) -> Bools:
    mask = sigmoid(position) > rng.random(len(position))
    mask[position.argmax()] |= not mask.any()
    return mask


def search_mask(
    cost: Callable[[Bools, int], float],
    dimensions: int,
    settings: SearchSettings,
    rng: np.random.Generator,
) -> Bools:
    """The mask of lowest `cost(mask, trees)`. Only costs at one forest size are compared."""
    moves = settings.restarts * settings.horses * (settings.iterations + 1)
    rounds = (
        (2 * settings.trees, settings.finalists),
        (4 * settings.trees, -(-settings.finalists // 3)),
    )
    costs: dict[bytes, float] = {}
    total = moves * settings.trees + sum(trees * kept for trees, kept in rounds)
    with bar("Choosing latents", total) as advance:

        def position_cost(position: Floats) -> float:
            mask = as_mask(position, rng)
            if (key := mask.tobytes()) not in costs:
                costs[key] = cost(mask, settings.trees)
            advance(settings.trees)
            return costs[key]

        for _ in range(settings.restarts):
            Herd(position_cost, dimensions, BOUND, settings.horses, rng).run(settings.iterations)
        for trees, kept in rounds:
            best = sorted(costs, key=costs.__getitem__)[:kept]
            costs = {key: cost(np.frombuffer(key, bool), trees) for key in best}
            advance(trees * kept)
    return np.frombuffer(min(costs, key=costs.__getitem__), bool)
