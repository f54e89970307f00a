"""A Forest on flow columns and on quantities derived from them: what `hardened` comes to."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from hedgerow.core.arrays import Floats
from hedgerow.flows.encoding import Encoder, TreeView
from hedgerow.flows.quantities import Quantity
from hedgerow.model.tree_scorer import TreeScorer, require_width

_LOWEST = -1e30  # for a missing quantity, which can then only rise


def encode(encoder: Encoder, quantities: Sequence[Quantity], frame: pl.DataFrame) -> Floats:
    derived = [np.nan_to_num(one(frame), nan=_LOWEST) for one in quantities]
    return np.vstack([encoder(frame).T, *derived]).T


@dataclass(frozen=True)
class HardenedScorer(TreeScorer):
    stored_as = "hardened-trees"

    quantities: tuple[Quantity, ...]

    def __post_init__(self) -> None:
        require_width(self.forest, len(self.encoder.sources) + len(self.quantities))

    def _encode(self, frame: pl.DataFrame) -> Floats:
        return encode(self.encoder, self.quantities, frame)

    def margin(self, frame: pl.DataFrame) -> Floats:
        return self.forest.margin(self._encode(frame))

    def tree_view(self) -> TreeView:
        """A quantity's attribution goes to the first column behind it."""
        sources = (*self.encoder.sources, *(one.columns[0] for one in self.quantities))
        places = dict(enumerate(self.quantities, len(self.encoder.sources)))
        return TreeView(self.forest, self._encode, sources, quantities=places)
