"""What a detector must provide so that farms can share codes in place of flows."""

from abc import ABC, abstractmethod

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
