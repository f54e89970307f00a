"""The stored form of an ensemble: a few flat arrays, and the checks that make them safe to walk.

There is one kind of split. It has one or more rising thresholds, and a value goes right when an
odd number of them lie below it. One threshold is the usual `x <= t` test; several describe a set
of categories, or a band around zero. Importers fold their library's rounding into the thresholds,
so every kernel compares doubles and knows nothing of where the model came from.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from hedgerow.core.arrays import Bools, Floats, Ints
from hedgerow.core.errors import InputError

LinkName = Literal["identity", "logistic"]

MOST = 1 << 24
"""The limit on features, and on the nodes of one tree: each is packed into 24 bits."""

_VECTORS = {
    "tree_start": np.int32,
    "feature": np.int32,
    "left": np.int32,
    "cover": np.float32,
    "missing_left": np.bool_,
    "threshold_count": np.int32,
    "thresholds": np.float64,
    "leaf_values": np.float64,
}
_SCALARS = {"n_features": np.int64, "base": np.float64, "logistic": np.bool_}


@dataclass(frozen=True, eq=False)
class Nodes:
    """The margin of a row is `base` plus one leaf value from each tree, added in tree order."""

    n_features: int
    base: float
    logistic: bool
    tree_start: Ints
    """(trees + 1,) each tree's root, then the number of nodes."""
    feature: Ints
    """(nodes,) what the node splits on, or -1 for a leaf."""
    cover: Floats
    """(nodes,) the training weight that reached the node."""
    left: Ints
    """(splits,) the left child, counted from the tree's root. The right child follows it."""
    missing_left: Bools
    """(splits,) whether NaN goes left."""
    threshold_count: Ints
    """(splits,) how many of `thresholds` belong to the split."""
    thresholds: Floats
    leaf_values: Floats

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Every field as an array of its stored type, which shares memory where it can."""
        kinds = _VECTORS | _SCALARS
        return {name: np.asarray(getattr(self, name), kind) for name, kind in kinds.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Nodes":
        """A checked, read-only copy. No kernel can leave its arrays on nodes that pass."""
        fields: dict[str, Any] = {}
        for name, kind in _VECTORS.items():
            fields[name] = _field(arrays, name, kind, ndim=1).copy()
            fields[name].flags.writeable = False
        for name, kind in _SCALARS.items():
            fields[name] = _field(arrays, name, kind, ndim=0).item()
        nodes = cls(**fields)
        _check_sizes(nodes)
        _check_children(nodes)
        _check_numbers(nodes)
        return nodes

    @property
    def tree_of_node(self) -> Ints:
        sizes = np.diff(self.tree_start)
        return np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise InputError(f"The stored trees are damaged: {problem}.")


def _field(arrays: Mapping[str, np.ndarray], name: str, kind: type, ndim: int) -> np.ndarray:
    _require(name in arrays, f"the array {name!r} is missing")
    array = np.asarray(arrays[name])
    _require(array.dtype == kind, f"{name!r} is not of type {np.dtype(kind)}")
    _require(array.ndim == ndim, f"{name!r} does not have {ndim} dimensions")
    return array


def _check_sizes(nodes: Nodes) -> None:
    start, count = nodes.tree_start.astype(np.int64), len(nodes.feature)
    _require(0 < nodes.n_features <= MOST, "the number of features is out of range")
    _require(len(start) > 1 and start[0] == 0 and start[-1] == count, "nodes lie outside any tree")
    sizes = np.diff(start)
    _require(sizes.min() > 0 and sizes.max() <= MOST, "a tree is empty or too large")
    known = nodes.feature.min() >= -1 and nodes.feature.max() < nodes.n_features
    _require(known, "a split is on an unknown feature")
    splits = int(np.count_nonzero(nodes.feature >= 0))
    counted = (nodes.threshold_count > 0) & (nodes.threshold_count < 1 << 16)
    _require(counted.all(), "a split has no threshold, or too many")
    lengths = {
        "cover": count,
        "left": splits,
        "missing_left": splits,
        "threshold_count": splits,
        "thresholds": nodes.threshold_count.sum(dtype=np.int64),
        "leaf_values": count - splits,
    }
    for name, length in lengths.items():
        _require(len(getattr(nodes, name)) == length, f"{name!r} has the wrong length")


def _check_children(nodes: Nodes) -> None:
    """Children that follow their parent rule out cycles; one parent each rules out sharing."""
    splits = np.flatnonzero(nodes.feature >= 0)
    tree = nodes.tree_of_node[splits]
    left = nodes.left.astype(np.int64) + nodes.tree_start[tree]
    inside = (left > splits) & (left + 1 < nodes.tree_start[tree + 1])
    _require(inside.all(), "a child is not after its parent in the same tree")
    reached = np.concatenate([nodes.tree_start[:-1], left, left + 1])
    parents = np.bincount(reached, minlength=len(nodes.feature))
    _require((parents == 1).all(), "a node does not have exactly one parent")


def _check_numbers(nodes: Nodes) -> None:
    with np.errstate(over="ignore"):
        largest = abs(nodes.base) + np.abs(nodes.leaf_values).sum()
    _require(np.isfinite(largest), "the sum of the leaf values is not finite")
    _require((np.isfinite(nodes.cover) & (nodes.cover >= 0)).all(), "a cover is out of range")
    _require(not np.isnan(nodes.thresholds).any(), "a threshold is not a number")
    rising = nodes.thresholds[1:] > nodes.thresholds[:-1]
    rising[np.cumsum(nodes.threshold_count)[:-1] - 1] = True
    _require(rising.all(), "a split's thresholds do not rise")
