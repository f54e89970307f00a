"""What a detector must provide so that farms can share codes in place of flows."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from hedgerow.core.arrays import Floats
from hedgerow.sharing.randomised_response import RandomisedResponse


class Coder(ABC):
    """A detector in two halves: the farm runs `code`, and the service runs `assess_code`."""

    @abstractmethod
    def code(self, frame: pl.DataFrame) -> np.ndarray:
        """(rows, width), with no noise."""

    @abstractmethod
    def assess_code(self, code: np.ndarray) -> tuple[Floats, Floats]:
        """The margin, and (rows, classes) probabilities."""

    @property
    @abstractmethod
    def width(self) -> int: ...

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """Hexadecimal digits that differ between coders, and survive saving and loading."""

    @property
    def mechanism(self) -> RandomisedResponse | None:
        """The noise on a code that is one symbol. A code with none is unprotected."""
        return None


@dataclass(frozen=True)
class Preceded(Coder):
    """A coder on flows that must first be made into its own columns."""

    prepare: Callable[[pl.DataFrame], pl.DataFrame]
    inner: Coder

    def code(self, frame: pl.DataFrame) -> np.ndarray:
        return self.inner.code(self.prepare(frame))

    def assess_code(self, code: np.ndarray) -> tuple[Floats, Floats]:
        return self.inner.assess_code(code)

    @property
    def width(self) -> int:
        return self.inner.width

    @property
    def fingerprint(self) -> str:
        return self.inner.fingerprint

    @property
    def mechanism(self) -> RandomisedResponse | None:
        return self.inner.mechanism
