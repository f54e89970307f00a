"""The worst case of a forest when each feature may move without limit in known directions."""

import numpy as np

from hedgerow.core.arrays import Bools, Floats, Ints
from hedgerow.trees.forest import Forest


def _leaf_boxes(feature: Ints, left: Ints, threshold: Floats, width: int) -> tuple[Floats, Floats]:
    """(leaves, width) bounds of one tree: a leaf takes the values above `low`, up to `high`."""
    low, high = np.full((len(feature), width), -np.inf), np.full((len(feature), width), np.inf)
    for node, child, cut in zip(np.flatnonzero(feature >= 0), left, threshold, strict=True):
        low[child : child + 2], high[child : child + 2] = low[node], high[node]
        column = feature[node]
        high[child, column], low[child + 1, column] = (
            min(cut, high[node, column]),
            max(cut, low[node, column]),
        )
    return low[feature < 0], high[feature < 0]


def worst_case(forest: Forest, can_rise: Bools, can_fall: Bools) -> Forest:
    """The same trees, with each leaf lowered to the lowest that a row in it could move to.

    Its margin is a lower bound on the forest's, whatever a row without NaN does. If no leaf had
    to be lowered, the forest itself is returned: that proves that no move lowers its margin.
    """
    arrays = forest.to_arrays()
    if (arrays["threshold_count"] != 1).any():
        raise ValueError("its trees split on sets of values")
    starts, values = arrays["tree_start"], arrays["leaf_values"].copy()
    splits_before = np.concatenate([[0], np.cumsum(arrays["feature"] >= 0)])[starts]
    for tree in range(forest.n_trees):
        feature = arrays["feature"][starts[tree] : starts[tree + 1]]
        splits = slice(splits_before[tree], splits_before[tree + 1])
        leaves = slice(starts[tree] - splits.start, starts[tree + 1] - splits.stop)
        used = np.unique(feature[feature >= 0])
        local = np.where(feature >= 0, np.searchsorted(used, feature), -1)
        low, high = _leaf_boxes(
            local, arrays["left"][splits], arrays["thresholds"][splits], len(used)
        )
        reachable = np.ones((len(low), len(low)), bool)  # from the row's leaf to the column's
        for place, column in enumerate(used):
            overlaps_upward = low[None, :, place] < high[:, None, place]
            reachable &= (overlaps_upward | can_rise[column]) & (
                overlaps_upward.T | can_fall[column]
            )
        own = values[leaves]
        values[leaves] = np.minimum(own, np.where(reachable, own, np.inf).min(axis=1))
    if np.array_equal(values, arrays["leaf_values"]):
        return forest
    return Forest.from_arrays(arrays | {"leaf_values": values})
