"""Algorithm 1 of the stress-testing paper: nested, constrained coordinate score descent."""

import numpy as np

from hedgerow.core.arrays import Floats
from hedgerow.threat.oracle import Oracle, lowest

RESTARTS = 3
STEP_FRACTIONS = (0.5, 0.25, 0.125)  # one for each sweep
_SIGNS = np.array([1, -1])


def coordinate_descent(oracle: Oracle, benign: Floats, rng: np.random.Generator) -> None:
    """The first start is the best point of the last budget; the others are uniform in the box."""
    lower, upper = oracle.box
    reach = np.maximum(upper - oracle.original, oracle.original - lower)
    for restart in range(RESTARTS):
        if not len(slots := oracle.active()):
            return
        point, score = oracle.best[slots], oracle.best_score[slots]
        if restart:
            anywhere = lower[slots] + rng.random(point.shape) * (upper - lower)[slots]
            point, score = oracle.ask(slots, anywhere, np.full_like(point, np.nan))
        for fraction in STEP_FRACTIONS:
            for columns in rng.random(point.shape).argsort(axis=1).T:
                proposed = np.repeat(point[:, None], len(_SIGNS), axis=1)
                steps = fraction * reach[slots, columns, None] * _SIGNS
                proposed[np.arange(len(slots)), :, columns] += steps
                values, scores = lowest(*oracle.ask_in_turn(slots, proposed, point))
                better = scores < score
                point[better], score[better] = values[better], scores[better]
