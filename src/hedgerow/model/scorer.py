"""What a detector that judges each flow on its own must provide: a margin for each flow."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from hedgerow.core.arrays import Floats
from hedgerow.core.validation import SparseModel, StrictModel
from hedgerow.flows.encoding import TreeView
from hedgerow.model.manifest import Stored
from hedgerow.sharing.coder import Coder
from hedgerow.trees import Forest


def sigmoid(margin: Floats) -> Floats:
    """Never decreasing, in floating point too, which proofs rely on."""
    return 1 / (1 + np.exp(-np.clip(margin, -700, 700)))


class Tuned(StrictModel):
    """What one search chose. Losses are Brier scores on the selection rows."""

    trials: int
    pruned: int
    settings: dict[str, int | float]  # empty if no trial beat the untuned settings
    loss: float
    untuned_loss: float

    def describe(self, name: str) -> str:
        start = f"Tuning {name} ({self.trials} trials, {self.pruned} pruned)"
        if not self.settings:
            return f"{start} found nothing better than its settings."
        chosen = ", ".join(f"{key}={value}" for key, value in self.settings.items())
        fall = f"from {self.untuned_loss:.3g} to {self.loss:.3g}"
        return f"{start} chose {chosen}. The loss fell {fall}."


class Facts(SparseModel):
    """What the report says of a fitted detector. Each is absent where it does not apply."""

    input_dimension: int | None = None
    epochs: int | None = None
    parameters: int | None = None
    curves: dict[str, list[float]] | None = None  # loss and accuracy by epoch
    selected_columns: list[str] | None = None
    selected_latents: int | None = None
    forest_bytes: int | None = None
    mean_activation: float | None = None  # of an auto-encoder's code, after fine-tuning
    tuned: dict[str, Tuned] | None = None  # by the detector that was searched
    notes: list[str] | None = None

    def updated(self, **changes: object) -> "Facts":
        return self.model_copy(update=changes)


@dataclass(frozen=True)
class LatentView:
    """A Forest on a network's latent coordinates, of which it uses those in `selected`."""

    forest: Forest
    encode: Callable[[pl.DataFrame], Floats]
    selected: tuple[int, ...]


class Scorer(Stored, ABC):
    """A fitted detector, before calibration. Frames hold typed flow columns."""

    @property
    def gives_logits(self) -> bool:
        """If not, its margin is a probability."""
        return True

    @abstractmethod
    def margin(self, frame: pl.DataFrame) -> Floats:
        """(rows,) in float64; higher is more hostile. No row depends on another."""

    @property
    def rounding(self) -> float:
        """How far the margin may be from its trees', where another library adds them up."""
        return 0.0

    @property
    def class_count(self) -> int | None:
        """How many classes `assess` gives probabilities for, if it gives any."""
        return None

    def assess(self, frame: pl.DataFrame) -> tuple[Floats, Floats | None]:
        """The margin and, if the scorer predicts classes itself, (rows, classes) probabilities."""
        return self.margin(frame), None

    def tree_view(self) -> TreeView | None:
        return None

    def latent_view(self) -> LatentView | None:
        return None

    def coder(self) -> Coder | None:
        """Given if it decides from a code that can be shared in place of the flow."""
        return None

    def facts(self) -> Facts:
        return Facts()
