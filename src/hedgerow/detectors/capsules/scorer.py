"""The trained pipeline without PyTorch, in its two halves: flows to codes, and codes to classes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
import polars as pl
from pydantic import PositiveInt

from hedgerow.core.arrays import Floats
from hedgerow.detectors.capsules.codebook import nearest
from hedgerow.detectors.capsules.mapping import FeatureMap
from hedgerow.detectors.networks.graph import OnnxGraph, StoredGraph, by_blocks, finite
from hedgerow.detectors.settings import Epsilon
from hedgerow.model.archive import fingerprint
from hedgerow.model.manifest import StoredArray, nested
from hedgerow.model.scorer import Facts, Scorer
from hedgerow.sharing.coder import Coder
from hedgerow.sharing.randomised_response import RandomisedResponse

_LEAST_ODDS = 1e-30


def _assessment(probabilities: Floats, benign: int) -> tuple[Floats, Floats]:
    attack, rest = probabilities[:, benign:].sum(axis=1), probabilities[:, :benign].sum(axis=1)
    return np.log((attack + _LEAST_ODDS) / (rest + _LEAST_ODDS)), probabilities


class CodeScorer(Scorer, Coder):
    """A scorer that sees a flow only through its code.

    Stored codes carry a digest of its manifest, so a subclass's fields and their order are fixed.
    """

    def assess(self, frame: pl.DataFrame) -> tuple[Floats, Floats]:
        return self.assess_code(self.code(frame))

    def margin(self, frame: pl.DataFrame) -> Floats:
        return self.assess(frame)[0]

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self)


@dataclass(frozen=True, repr=False)
class CapsuleScorer(CodeScorer):
    stored_as = "capsules"

    mapping: FeatureMap
    encode: StoredGraph
    code_width: PositiveInt
    classify: StoredGraph
    classes: int
    benign: int  # how many of the classes, from the first, are benign
    is_encoded: bool  # or else its "code" is the columns themselves, and is never shared
    training: Facts

    def __post_init__(self) -> None:
        if not 0 < self.benign < self.classes:
            raise ValueError("its classes do not add up")

    @property
    def width(self) -> int:
        return self.code_width

    @property
    def class_count(self) -> int:
        return self.classes

    @cached_property
    def _graphs(self) -> tuple[OnnxGraph, OnnxGraph]:
        return OnnxGraph(self.encode, self.code_width), OnnxGraph(self.classify, self.classes)

    def code(self, frame: pl.DataFrame) -> Floats:
        return finite(by_blocks(self._graphs[0], self.mapping(frame)))

    def assess_code(self, code: Floats) -> tuple[Floats, Floats]:
        logits = finite(by_blocks(self._graphs[1], code)).astype(np.float64)
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return _assessment(odds / odds.sum(axis=1, keepdims=True), self.benign)

    def coder(self) -> Coder | None:
        return self if self.is_encoded else None

    def facts(self) -> Facts:
        return self.training.updated(selected_columns=[one.name for one in self.mapping.scales])


@dataclass(frozen=True, eq=False)
class PrivateScorer(CodeScorer):
    """The whole network runs on the farm. The service only looks the symbol up."""

    stored_as = "private"

    codebook: StoredArray  # (symbols, classes) probabilities
    network: Annotated[CapsuleScorer, nested(CapsuleScorer)]
    epsilon: Epsilon

    def __post_init__(self) -> None:
        codebook = self.codebook
        fits = codebook.shape[1:] == (self.network.classes,) and len(codebook) > 1
        if not fits or not ((codebook >= 0) & (codebook <= 1)).all():
            raise ValueError("its codebook does not match its classes")

    @property
    def width(self) -> int:
        return 1

    @property
    def class_count(self) -> int:
        return self.network.classes

    @property
    def mechanism(self) -> RandomisedResponse:
        return RandomisedResponse(len(self.codebook), self.epsilon)

    def code(self, frame: pl.DataFrame) -> np.ndarray:
        return nearest(self.network.assess(frame)[1], self.codebook, self.network.benign)[:, None]

    def assess_code(self, code: np.ndarray) -> tuple[Floats, Floats]:
        return _assessment(self.codebook[code[:, 0]].astype(np.float64), self.network.benign)

    def coder(self) -> Coder:
        return self

    def facts(self) -> Facts:
        note = f"{self.mechanism.describe()} An audit's rates include that noise."
        return self.network.facts().updated(notes=[note])
