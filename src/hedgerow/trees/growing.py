"""Random forests on binned columns: Gini, bootstrap, sqrt features, no limit on depth."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from hedgerow.core.arrays import Floats, Ints
from hedgerow.core.errors import InputError
from hedgerow.core.threads import parallel_map, thread_count
from hedgerow.trees.binning import Binned
from hedgerow.trees.forest import Forest
from hedgerow.trees.nodes import Nodes

if TYPE_CHECKING:
    from hedgerow.trees.kernels.grow import Grower

Result = TypeVar("Result")


def grow_forest(
    binned: Binned,
    y: ArrayLike,
    *,
    trees: int,
    seed: int,
    weights: ArrayLike | None = None,
    columns: ArrayLike | None = None,
    split_power: float = 0.5,
) -> Forest:
    """A random forest for the 0/1 labels `y`, with the two classes given equal total weight.

    `weights` scales each row within its class. `columns` lists the only columns to split on; the
    forest still takes rows of the full width. Each split tries their number to the `split_power`.

    >>> x = np.random.default_rng(0).normal(size=(200, 3))
    >>> forest = grow_forest(hedgerow.trees.bin_columns(x), x[:, 0] > 0, trees=20, seed=0)
    >>> (forest.predict([[2, 0, 0], [-2, 0, 0]]) > 0.5).tolist()
    [True, False]
    """
    chosen = _checked_columns(binned, columns)
    grown = _each_tree(
        binned, y, weights, chosen, None, trees, seed, lambda one: one.last_tree(), split_power
    )
    column, cut, left, cover, share = (np.concatenate(part) for part in zip(*grown, strict=True))
    split = column >= 0
    feature = np.where(split, chosen[column], -1)
    nodes = Nodes(
        n_features=len(binned.edges),
        base=0.0,
        logistic=False,
        tree_start=np.cumsum([0, *(len(tree[0]) for tree in grown)]),
        feature=feature,
        cover=cover,
        left=left[split],
        # Nothing was missing in training, so NaN goes with the greater weight.
        missing_left=_heavier_left(grown)[split],
        threshold_count=np.ones(np.count_nonzero(split), np.int32),
        thresholds=binned.edges[feature[split], cut[split]],
        leaf_values=share[~split] / trees,
    )
    return Forest(nodes.to_arrays())


def holdout_scores(
    binned: Binned,
    y: ArrayLike,
    held: Ints,
    *,
    trees: int,
    seed: int,
    columns: ArrayLike | None = None,
) -> Floats:
    """(rows,) what `grow_forest` with the same arguments would predict for the held-out rows.

    `held` comes from `binned.apply`. No forest is built, and a branch that no held-out row reaches
    is not grown.

    >>> x = np.random.default_rng(0).normal(size=(200, 3))
    >>> binned = hedgerow.trees.bin_columns(x)
    >>> held = binned.apply([[2, 0, 0], [-2, 0, 0]])
    >>> (holdout_scores(binned, x[:, 0] > 0, held, trees=20, seed=0) > 0.5).tolist()
    [True, False]
    """
    from hedgerow.trees.kernels.grow import FULL_VOTE

    if held.dtype != np.uint8 or held.ndim != 2 or held.shape[1] != len(binned.edges):
        raise InputError("The held-out rows must come from `binned.apply`.")
    chosen = _checked_columns(binned, columns)
    growers = _each_tree(binned, y, None, chosen, held, trees, seed, lambda one: one)
    return np.sum([grower.votes for grower in set(growers)], axis=0) / (FULL_VOTE * trees)


def _heavier_left(grown: list[tuple[np.ndarray, ...]]) -> np.ndarray:
    return np.concatenate([2 * cover[left] >= cover for _, _, left, cover, _ in grown])


def _checked_columns(binned: Binned, columns: ArrayLike | None) -> Ints:
    width = binned.codes.shape[1]
    chosen = np.arange(width) if columns is None else np.asarray(columns)
    if chosen.ndim != 1 or not chosen.size or chosen.dtype.kind not in "iu":
        raise InputError("`columns` must list at least one column by its index.")
    if chosen.min() < 0 or chosen.max() >= width:
        raise InputError(f"`columns` must be between 0 and {width - 1}.")
    return chosen.astype(np.int64)


def _signed_weights(rows: int, y: ArrayLike, weights: ArrayLike | None) -> Floats:
    """Each row's weight after balancing the classes, negated for class 0."""
    labels = np.asarray(y)
    positive = labels == 1
    if labels.shape != (rows,) or not (positive | (labels == 0)).all():
        raise InputError(f"Expected {rows} labels, each 0 or 1.")
    given = np.ones(rows) if weights is None else np.asarray(weights, np.float64)
    if given.shape != (rows,) or not (np.isfinite(given) & (given >= 0)).all():
        raise InputError(f"Expected {rows} weights, each finite and not negative.")
    given = given / (given.max() or 1)
    totals = np.bincount(positive, given, minlength=2)
    if not totals.all():
        raise InputError("A forest needs rows of both classes.")
    return given / np.where(positive, totals[1], -totals[0])


def _each_tree(
    binned: Binned,
    y: ArrayLike,
    weights: ArrayLike | None,
    columns: Ints,
    held: Ints | None,
    trees: int,
    seed: int,
    collect: Callable[["Grower"], Result],
    split_power: float = 0.5,
) -> list[Result]:
    """Grow the trees, one grower for each thread, and `collect` from the grower after each."""
    from hedgerow.trees.kernels.grow import Grower, take_columns

    if trees < 1:
        raise InputError("A forest needs at least one tree.")
    if not 0 <= split_power <= 1:
        raise InputError("`split_power` must be from 0 to 1.")
    signed = _signed_weights(len(binned.codes), y, weights)
    codes = take_columns(binned.codes, columns)
    held_codes = None if held is None else take_columns(held, columns)
    seeds = np.random.SeedSequence(seed).generate_state(trees, np.uint64)
    waiting, results = iter(range(trees)), {}

    def work(_thread: int) -> None:
        grower = Grower(codes, signed, held_codes, tries=int(len(columns) ** split_power))
        for tree in waiting:
            grower.grow(seeds[tree])
            results[tree] = collect(grower)

    parallel_map(work, range(min(trees, thread_count())))
    return [results[tree] for tree in range(trees)]
