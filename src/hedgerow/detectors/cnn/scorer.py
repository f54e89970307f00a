"""The trained CNN without PyTorch, alone or with a forest on its latents."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from hedgerow.core.arrays import Floats
from hedgerow.detectors.cnn.windows import InputWindows
from hedgerow.detectors.networks.graph import OnnxGraph, StoredGraph, by_blocks, finite
from hedgerow.flows.encoding import Encoder
from hedgerow.model.manifest import StoredForest
from hedgerow.model.scorer import Facts, LatentView, Scorer
from hedgerow.model.tree_scorer import require_width

CHANNELS, LATENTS = 64, 128
_MOST_DEVIATIONS = 1e6  # keeps the squares in layer norm within float32
_BLOCK_ROWS = 256
_ENCODED_AT_ONCE = 16_384


def network_input(encoder: Encoder, frame: pl.DataFrame) -> Floats:
    """(rows, inputs) in float32, and bounded."""
    x = np.empty((frame.height, len(encoder.sources)), np.float32, order="F")
    for start in range(0, frame.height, _ENCODED_AT_ONCE):
        rows = slice(start, start + _ENCODED_AT_ONCE)
        with np.errstate(over="ignore"):
            np.clip(encoder(frame[rows]), -_MOST_DEVIATIONS, _MOST_DEVIATIONS, out=x[rows])
    return x


@dataclass(frozen=True, repr=False)
class CnnScorer(Scorer):
    stored_as = "cnn"

    encoder: Encoder
    by_window: StoredGraph
    from_pooled: StoredGraph
    training: Facts
    forest: StoredForest | None = None  # on all the latents, of which it splits only on `selected`
    selected: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if not self.encoder.sources or not set(self.selected) <= set(range(LATENTS)):
            raise ValueError("its network does not match its columns")
        if self.forest:
            require_width(self.forest, LATENTS)

    @property
    def gives_logits(self) -> bool:
        return self.forest is None

    @cached_property
    def _graphs(self) -> tuple[OnnxGraph, OnnxGraph]:
        return OnnxGraph(self.by_window, CHANNELS), OnnxGraph(self.from_pooled, LATENTS + 1)

    def _outputs(self, frame: pl.DataFrame) -> Floats:
        by_window, from_pooled = self._graphs

        def block(x: Floats) -> Floats:
            windows = InputWindows.of(x)
            return finite(from_pooled(windows.pool(by_window(windows.taps))))

        return by_blocks(block, network_input(self.encoder, frame), _BLOCK_ROWS)

    def latents(self, frame: pl.DataFrame) -> Floats:
        """(rows, LATENTS)."""
        return self._outputs(frame)[:, :LATENTS]

    def margin(self, frame: pl.DataFrame) -> Floats:
        if self.forest:
            return self.forest.margin(self.latents(frame))
        return self._outputs(frame)[:, LATENTS].astype(np.float64)

    def latent_view(self) -> LatentView | None:
        return LatentView(self.forest, self.latents, self.selected) if self.forest else None

    def facts(self) -> Facts:
        if not self.forest:
            return self.training
        return self.training.updated(
            selected_latents=len(self.selected), forest_bytes=self.forest.nbytes
        )
