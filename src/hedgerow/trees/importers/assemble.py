"""What every importer shares: folding rounding into thresholds, and ordering the nodes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from hedgerow.core.arrays import Bools, Floats, Ints
from hedgerow.trees.importers import UnsupportedModel
from hedgerow.trees.nodes import Nodes


@dataclass(frozen=True)
class ImportedTree:
    """One tree in its library's own numbering, with an entry for each node. Node 0 is the root."""

    left: Ints
    """Negative for a leaf."""
    right: Ints
    feature: Ints
    threshold: Floats
    """Doubles up to and including this go left."""
    missing_left: Bools
    value: Floats
    cover: Floats
    flips: dict[int, Floats] = field(default_factory=dict)
    """The rising thresholds of the splits that have several. The lowest values go left."""

    def split_on_set(self, node: int, flips: Floats, *, lowest_left: bool) -> None:
        """Make the node change side just above each of `flips`."""
        self.flips[node] = flips if len(flips) else np.array([np.inf])
        if not lowest_left:
            self.left[node], self.right[node] = self.right[node], self.left[node]
            self.missing_left[node] = not self.missing_left[node]


def below(values: ArrayLike) -> Floats:
    """The next smaller doubles."""
    return np.nextafter(np.asarray(values, np.float64), -np.inf)


def through_float32(threshold: ArrayLike, *, strict: bool = False) -> Floats:
    """The largest doubles x for which `float32(x) <= threshold`, or `<` if strict."""
    limit = below(threshold) if strict else np.asarray(threshold, np.float64)
    with np.errstate(over="ignore"):
        near = limit.astype(np.float32)
        last = np.where(near > limit, np.nextafter(near, np.float32(-np.inf)), near)
        pair = np.array([last, np.nextafter(last, np.float32(np.inf))], np.float64)
        # Rounding treats infinity as the next power of two.
        middle = pair.clip(-(2.0**128), 2.0**128).mean(axis=0)
        edge = np.where(middle.astype(np.float32) > last, below(middle), middle)
    return np.where(limit == np.inf, np.inf, edge)


def run_bounds(members: Iterable[int]) -> Floats:
    """For each run of consecutive whole numbers: its first, and one past its last."""
    inside = set(members)
    return np.array(sorted(inside ^ {member + 1 for member in inside}), np.float64)


def bit_positions(words: ArrayLike) -> list[int]:
    """The members of a bit set held in 32-bit words."""
    octets = np.ascontiguousarray(words, "<u4").view(np.uint8)
    return np.flatnonzero(np.unpackbits(octets, bitorder="little")).tolist()


def chosen_class(class_index: int | None, outputs: int) -> int:
    """Which of a model's outputs to read."""
    if class_index is None and outputs > 1:
        raise UnsupportedModel(f"The model has {outputs} classes; pick one with class_index.")
    if not 0 <= (class_index or 0) < outputs:
        raise UnsupportedModel(f"The model has no output number {class_index}.")
    return class_index or 0


def assemble(
    trees: Sequence[ImportedTree], *, n_features: int, base: float, logistic: bool
) -> Nodes:
    """The trees in breadth-first order, which puts siblings side by side."""
    if not trees:
        raise UnsupportedModel("The model has no trees.")

    def joined(name: str) -> np.ndarray:
        return np.concatenate([getattr(tree, name) for tree in trees])

    sizes = [len(tree.left) for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]])
    owner = np.repeat(np.arange(len(trees)), sizes)
    children = np.column_stack([joined("left"), joined("right")])
    is_split = children[:, 0] >= 0
    order = _breadth_first(roots, children + roots[owner, None], is_split)
    order = order[np.argsort(owner[order], kind="stable")]
    tree_start = np.searchsorted(owner[order], np.arange(len(trees) + 1))
    splits = order[is_split[order]]
    # In breadth-first order, a tree's k-th split has the children 2k + 1 and 2k + 2.
    ordinal = np.arange(len(splits)) - np.searchsorted(owner[splits], owner[splits])
    flips = {
        root + node: several
        for root, tree in zip(roots.tolist(), trees, strict=True)
        for node, several in tree.flips.items()
    }
    counts, thresholds = _thresholds(splits, joined("threshold"), flips)
    return Nodes(
        n_features=n_features,
        base=base,
        logistic=logistic,
        tree_start=tree_start,
        feature=np.where(is_split, joined("feature").astype(np.int64), -1)[order],
        cover=joined("cover")[order],
        left=2 * ordinal + 1,
        missing_left=joined("missing_left")[splits],
        threshold_count=counts,
        thresholds=thresholds,
        leaf_values=joined("value")[order[~is_split[order]]],
    )


def _breadth_first(roots: Ints, children: Ints, is_split: Bools) -> Ints:
    levels, seen = [roots], 0
    while len(level := levels[-1]):
        seen += len(level)
        if seen > len(is_split):
            raise UnsupportedModel("The model's nodes do not form trees.")
        levels.append(children[level[is_split[level]]].ravel())
    return np.concatenate(levels)


def _thresholds(splits: Ints, single: Floats, flips: dict[int, Floats]) -> tuple[Ints, Floats]:
    several = np.flatnonzero(np.isin(splits, list(flips)))
    counts = np.ones(len(splits), np.int64)
    counts[several] = [len(flips[node]) for node in splits[several]]
    thresholds = np.repeat(single[splits], counts)
    for node, stop in zip(splits[several], np.cumsum(counts)[several], strict=True):
        thresholds[stop - len(flips[node]) : stop] = flips[node]
    return counts, thresholds
