"""A second model that predicts the class, for detectors that only say benign or attack."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import polars as pl

from hedgerow.core.arrays import Floats
from hedgerow.flows.encoding import Encoder
from hedgerow.model.manifest import Stored, StoredForest
from hedgerow.model.tree_scorer import require_width


class ClassModel(Stored, ABC):
    @abstractmethod
    def probabilities(self, frame: pl.DataFrame) -> Floats:
        """(rows, classes)."""


@dataclass(frozen=True)
class ClassPredictor(ClassModel):
    stored_as = "namer"

    encoder: Encoder
    forests: tuple[StoredForest, ...]  # one for each class

    def __post_init__(self) -> None:
        for forest in self.forests:
            require_width(forest, len(self.encoder.sources))

    def probabilities(self, frame: pl.DataFrame) -> Floats:
        matrix = self.encoder(frame)
        margins = np.column_stack([forest.margin(matrix) for forest in self.forests])
        odds = np.exp(margins - margins.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)
