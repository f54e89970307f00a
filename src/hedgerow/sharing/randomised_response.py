"""Local differential privacy for a code that is one symbol."""

import math
import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from hedgerow.core.arrays import Floats, Ints

DEFAULT_EPSILON = 8.0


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

    @property
    def signal(self) -> float:
        """How much likelier a symbol is when it is the true one."""
        return -math.expm1(-self.epsilon) * self.truth_probability

    def sent_share(self, true_share: float, among: int | Ints) -> Any:
        """The share of records that hold any of `among` symbols, from the share of true ones."""
        return among * math.exp(-self.epsilon) * self.truth_probability + self.signal * true_share

    def rate_before_noise(self, max_fpr: float) -> float:
        """The false-alarm rate that the noise cannot raise above `max_fpr`. It may be negative."""
        return 1 - (1 - max_fpr) / self.truth_probability

    def __call__(self, true: np.ndarray, rng: np.random.Generator | None = None) -> Ints:
        """Each symbol as it is, or else any other with equal chance. Only audits give an `rng`."""
        uniform = rng.random if rng else _secret_uniform
        lie, pick = uniform(2 * true.size).reshape(2, *true.shape)
        others = (true + 1 + (pick * (self.symbols - 1)).astype(np.int64)) % self.symbols
        return np.where(lie < self.truth_probability, true, others)

    def describe(self) -> str:
        return (
            f"Each record is one of {self.symbols} symbols. At epsilon {self.epsilon:g} the true "
            f"one is sent {self.truth_probability:.2%} of the time."
        )
