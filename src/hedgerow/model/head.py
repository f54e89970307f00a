"""A scorer with its calibration and its threshold."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import polars as pl
from pydantic import Field

from hedgerow.core.arrays import Bools, Floats
from hedgerow.model.calibration import Sigmoid
from hedgerow.model.manifest import Stored, nested
from hedgerow.model.scorer import Scorer, sigmoid

_CHUNK_ROWS = 32_768  # bounds the memory of an encoded matrix


def in_chunks(frame: pl.DataFrame) -> list[pl.DataFrame]:
    return list(frame.iter_slices(_CHUNK_ROWS)) if frame.height > _CHUNK_ROWS else [frame]


def margins(scorer: Scorer, frame: pl.DataFrame) -> Floats:
    return np.concatenate([scorer.margin(part) for part in in_chunks(frame)])


@dataclass(frozen=True)
class Proof(Stored):
    """What a head's alerts were verified against."""

    policies: tuple[str, ...]
    assumed_fixed: tuple[str, ...]
    # The least that a sender can bring the head's margin to, unless that is the margin itself.
    worst_case: Annotated[Scorer, nested(Scorer)] | None = None


@dataclass(frozen=True)
class Head(Stored):
    """Without a calibration, its score is the scorer's own probability."""

    scorer: Annotated[Scorer, nested(Scorer)]
    calibration: Sigmoid | None
    threshold: Annotated[float, Field(gt=0, lt=2)]
    proved: bool = False  # it marks the alerts that survive any change that its policies allow
    proof: Proof | None = None

    def uncalibrated(self, margin: Floats) -> Floats:
        return sigmoid(margin) if self.scorer.gives_logits else margin

    def probability(self, margin: Floats) -> Floats:
        return self.calibration(margin) if self.calibration else self.uncalibrated(margin)

    def scores(self, frame: pl.DataFrame) -> Floats:
        return self.probability(margins(self.scorer, frame))

    def alerts(self, scores: Floats) -> Bools:
        return scores >= self.threshold

    def proved_alerts(self, frame: pl.DataFrame, scores: Floats) -> Bools:
        if self.proof and self.proof.worst_case:
            scores = self.probability(margins(self.proof.worst_case, frame))
        return self.alerts(scores)

    def cut(self) -> float:
        """The lowest margin of its trees that is sure to alert."""
        low, high = -1e6, 1e6
        while low < (middle := (low + high) / 2) < high:
            alerts = self.alerts(self.probability(np.array([middle])))[0]
            low, high = (low, middle) if alerts else (middle, high)
        return high + self.scorer.rounding

    def on_scale(self, scores: Floats, threshold: float) -> Floats:
        """The scores stretched so that this head's threshold falls on another."""
        room = max(1 - self.threshold, 1e-12)
        above = threshold + (scores - self.threshold) * (1 - threshold) / room
        below = np.minimum(scores * threshold / self.threshold, np.nextafter(threshold, 0))
        return np.where(self.alerts(scores), np.minimum(above, 1), below)
