"""The Improved Wild Horse Optimizer. docs/papers.md says where each move comes from."""

import math
from collections.abc import Callable

import numpy as np

from hedgerow.core.arrays import Floats

STALLION_SHARE, MATING, RUNNING = 0.2, 0.13, 0.1
_LEAST_INERTIA, _MOST_INERTIA = 0.01, 0.99


class Herd:
    """Minimises `cost` in the box [-bound, bound]. The first horses are the stallions."""

    def __init__(
        self,
        cost: Callable[[Floats], float],
        dimensions: int,
        bound: float,
        horses: int,
        rng: np.random.Generator,
    ) -> None:
        self.cost, self.bound, self.rng = cost, bound, rng
        self.positions = rng.uniform(-bound, bound, (horses, dimensions))
        self.costs = np.array([cost(position) for position in self.positions])
        stallions = math.ceil(STALLION_SHARE * horses)
        self.groups = [np.arange(stallions + s, horses, stallions) for s in range(stallions)]
        self.best, self.lowest = self.positions[self.costs.argmin()].copy(), self.costs.min()

    def run(self, iterations: int) -> None:
        for iteration in range(1, iterations + 1):
            remaining = 1 - iteration / iterations
            for stallion, foals in enumerate(self.groups):
                for foal in foals.tolist():
                    self._place(foal, self._foal_move(foal, stallion, remaining), always=True)
                self._place(stallion, self._stallion_move(stallion, remaining), always=False)
                self._promote(stallion, foals)

    def _place(self, horse: int, position: Floats, *, always: bool) -> None:
        position = position.clip(-self.bound, self.bound)
        cost = self.cost(position)
        if always or cost < self.costs[horse]:
            self.positions[horse], self.costs[horse] = position, cost

    def _promote(self, stallion: int, foals: np.ndarray) -> None:
        rival = foals[self.costs[foals].argmin()]
        if self.costs[rival] < self.costs[stallion]:
            for values in (self.positions, self.costs):
                values[[stallion, rival]] = values[[rival, stallion]]
        if self.costs[stallion] < self.lowest:
            self.best, self.lowest = self.positions[stallion].copy(), self.costs[stallion]

    def _steps(self, remaining: float) -> tuple[Floats, Floats]:
        """Z and A. As the search goes on, more coordinates share one random step."""
        own, draw = self.rng.random((2, len(self.best)))
        z = np.where(draw < remaining, own, self.rng.random())
        return z, 2 * z * np.cos(2 * np.pi * (4 * z - 2))

    def _anywhere(self) -> Floats:
        return self.rng.uniform(-self.bound, self.bound, len(self.best))

    def _others(self, stallion: int, count: int) -> np.ndarray:
        return self.rng.choice(np.delete(np.arange(len(self.groups)), stallion), count, False)

    def _foal_move(self, foal: int, stallion: int, remaining: float) -> Floats:
        if self.rng.random() < MATING:
            groups = [self.groups[other] for other in self._others(stallion, 2)]
            return self.positions[[g[self.costs[g].argmax()] for g in groups]].mean(axis=0)
        if self.rng.random() < RUNNING:
            return self._anywhere()
        leader = self.positions[stallion]
        return leader + self._steps(remaining)[1] * (leader - self.positions[foal])

    def _inertia(self, stallion: int) -> float:
        costs = self.costs[: len(self.groups)]
        above, spread = costs[stallion] - costs.min(), costs.mean() - costs.min()
        share = above / spread if above < spread else 1.0
        return float(_LEAST_INERTIA + (_MOST_INERTIA - _LEAST_INERTIA) * share)

    def _stallion_move(self, stallion: int, remaining: float) -> Floats:
        z, a = self._steps(remaining)
        own = self.positions[stallion]
        if self.rng.random() < 0.5:
            return a * (self.best - own) + self._inertia(stallion) * self.best
        if self.rng.random() < RUNNING:
            return self._anywhere()
        rival = self.positions[self._others(stallion, 1)[0]]
        q1, q2 = self.rng.uniform(-1, 1, 2)
        return self.best - z * (q1 * own - q2 * rival)
