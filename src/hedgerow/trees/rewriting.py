"""Forests that say what another says, of the other class or on other inputs."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np

from hedgerow.core.arrays import Bools, Floats, Ints
from hedgerow.trees.forest import Forest
from hedgerow.trees.importers.assemble import through_float32


class _Splits:
    """A forest's splits, with each threshold beside the number of its split."""

    def __init__(self, forest: Forest) -> None:
        self.arrays = arrays = forest.to_arrays()
        self.feature: Ints = arrays["feature"][arrays["feature"] >= 0]
        self.owner: Ints = np.repeat(np.arange(len(self.feature)), arrays["threshold_count"])
        self.thresholds: Floats = arrays["thresholds"]

    def go_right(self, values: Floats) -> Bools:
        """For one value at each split."""
        passed = np.bincount(self.owner, self.thresholds < values[self.owner], len(values))
        return np.where(np.isnan(values), ~self.arrays["missing_left"], passed % 2 == 1)

    def rebuilt(self, owner: Ints, thresholds: Floats, missing_left: Bools) -> Forest:
        """Two equal thresholds of one split cancel out. A split with none sends all left."""
        pairs, counts = np.unique(np.column_stack([owner, thresholds]), axis=0, return_counts=True)
        pairs = pairs[counts % 2 == 1]
        bare = np.setdiff1d(np.arange(len(self.feature)), pairs[:, 0])
        pairs = np.concatenate([pairs, np.column_stack([bare, np.full(len(bare), np.inf)])])
        pairs = pairs[np.argsort(pairs[:, 0], kind="stable")]
        changes = {
            "thresholds": pairs[:, 1],
            "threshold_count": np.bincount(pairs[:, 0].astype(int)).astype(np.int32),
            "missing_left": missing_left,
        }
        return Forest.from_arrays(self.arrays | changes)


def for_other_class(forest: Forest) -> Forest:
    """The same trees, giving the chance of the class that they took as negative."""
    arrays = forest.to_arrays()
    base = np.asarray((0.0 if forest.link == "logistic" else 1.0) - arrays["base"])
    return Forest.from_arrays(arrays | {"base": base, "leaf_values": -arrays["leaf_values"]})


def with_missing_at(forest: Forest, sentinel: float, features: Iterable[int]) -> Forest:
    """The same trees, for which these features are missing if they are `sentinel` in float32."""
    splits, sentinel = _Splits(forest), float(np.float32(sentinel))
    missing_left = splits.arrays["missing_left"]
    differs = splits.go_right(np.full(len(missing_left), sentinel)) == missing_left
    crossing = np.flatnonzero(differs & np.isin(splits.feature, list(features)))
    band = [through_float32(sentinel, strict=strict) for strict in (True, False)]
    return splits.rebuilt(
        np.concatenate([splits.owner, np.repeat(crossing, 2)]),
        np.concatenate([splits.thresholds, np.tile(band, len(crossing))]),
        missing_left,
    )


def before_rising_steps(
    forest: Forest,
    inverse: Callable[[Ints, Floats], Floats],
    missing: Mapping[int, float],
    undefined: Mapping[int, tuple[float, float]],
) -> Forest:
    """The same trees, on the values that some features had before a step that never falls.

    `missing` has those features, each with what the step makes of NaN. `inverse` gives, for
    features and thresholds, the largest values that come out at or below them. `undefined` has,
    for a step such as a logarithm, the largest value outside its domain and what it makes of it.
    """
    splits = _Splits(forest)

    def at_splits(by_feature: Mapping[int, float]) -> Floats:
        values = np.full(forest.n_features, np.nan)
        values[list(by_feature)] = list(by_feature.values())
        return values[splits.feature]

    thresholds, feature = splits.thresholds.copy(), splits.feature[splits.owner]
    moved = np.isin(feature, list(missing))
    thresholds[moved] = inverse(feature[moved], thresholds[moved])
    edges = at_splits({index: edge for index, (edge, _) in undefined.items()})
    outcomes = at_splits({index: outcome for index, (_, outcome) in undefined.items()})
    crossing = np.flatnonzero(~np.isnan(edges) & splits.go_right(outcomes))
    return splits.rebuilt(
        np.concatenate([splits.owner, crossing, crossing]),
        np.concatenate([thresholds, np.full(len(crossing), -np.inf), edges[crossing]]),
        ~splits.go_right(at_splits(missing)),
    )


def summing_error(forest: Forest, unit: float) -> float:
    """A bound on a margin's error, if each tree is added with a relative error of `unit`."""
    arrays = forest.to_arrays()
    first_leaf = np.concatenate([[0], np.cumsum(arrays["feature"] < 0)])[arrays["tree_start"][:-1]]
    largest = np.maximum.reduceat(np.abs(arrays["leaf_values"]), first_leaf)
    return unit * float((abs(arrays["base"]) + largest.cumsum()).sum())
