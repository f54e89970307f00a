"""A Forest on encoded flow columns: what `forest`, `booster` and `hardened` come to."""

from dataclasses import dataclass

import polars as pl

from hedgerow.core.arrays import Floats
from hedgerow.flows.encoding import Encoder, TreeView
from hedgerow.model.manifest import StoredForest
from hedgerow.model.scorer import Facts, Scorer
from hedgerow.trees import Forest


def require_width(forest: Forest, width: int) -> None:
    if forest.n_features != width:
        raise ValueError("a forest does not match its columns")


@dataclass(frozen=True)
class TreeScorer(Scorer):
    stored_as = "trees"

    encoder: Encoder
    forest: StoredForest

    def __post_init__(self) -> None:
        require_width(self.forest, len(self.encoder.sources))

    @property
    def gives_logits(self) -> bool:
        return self.forest.link == "logistic"

    def margin(self, frame: pl.DataFrame) -> Floats:
        return self.forest.margin(self.encoder(frame))

    def tree_view(self) -> TreeView:
        return TreeView(self.forest, self.encoder, self.encoder.sources)

    def facts(self) -> Facts:
        return Facts(input_dimension=self.forest.n_features, forest_bytes=self.forest.nbytes)
