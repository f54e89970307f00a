"""Local differential privacy for a code that is one symbol."""

import math
import os
from dataclasses import dataclass

import numpy as np

from hedgerow.core.arrays import Floats, Ints


def _secret_uniform(count: int) -> Floats:
    """From the operating system, as anyone who knew a seed could take the noise off."""
    return (np.frombuffer(os.urandom(8 * count), np.uint64) >> np.uint64(11)) / 2**53


@dataclass(frozen=True)
class RandomisedResponse:
    symbols: int
    epsilon: float

    @property
    def truth_probability(self) -> float:
        """How often the true symbol is sent: e^epsilon times as often as any one other."""
        return 1 / (1 + (self.symbols - 1) * math.exp(-self.epsilon))

    def __call__(self, true: np.ndarray) -> Ints:
        """Each symbol as it is, or else any other with equal chance."""
        lie, pick = _secret_uniform(2 * true.size).reshape(2, *true.shape)
        others = (true + 1 + (pick * (self.symbols - 1)).astype(np.int64)) % self.symbols
        return np.where(lie < self.truth_probability, true, others)

    def describe(self) -> str:
        return (
            f"Each record is one of {self.symbols} symbols. At epsilon {self.epsilon:g} the true "
            f"one is sent {self.truth_probability:.2%} of the time."
        )
