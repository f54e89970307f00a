"""Random forests on binned columns: Gini, bootstrap, sqrt features, no limit on depth."""

import threading
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from hedgerow.core.arrays import Bools, Floats, Ints
from hedgerow.core.errors import InputError
from hedgerow.core.threads import parallel_map, thread_count
from hedgerow.trees.binning import Binned
from hedgerow.trees.forest import Forest
from hedgerow.trees.nodes import Nodes

if TYPE_CHECKING:
    from hedgerow.trees.kernels.grow import Bootstrap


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
    from hedgerow.trees.kernels.grow import Grower, bootstrap

    chosen, seeds = _checked_columns(binned, columns), _tree_seeds(seed, trees)
    if not 0 <= split_power <= 1:
        raise InputError("`split_power` must be from 0 to 1.")
    codes, signed = _by_column(binned.codes), _signed_weights(len(binned.codes), y, weights)
    waiting, by_number = iter(range(trees)), {}

    def work(_thread: int) -> None:
        grower = Grower(codes, chosen, int(len(chosen) ** split_power))
        for tree in waiting:
            by_number[tree] = grower.tree(bootstrap(signed, seeds[tree]))

    parallel_map(work, range(min(trees, thread_count())))
    grown = [by_number[tree] for tree in range(trees)]
    feature, cut, left, cover, share = (np.concatenate(part) for part in zip(*grown, strict=True))
    split = feature >= 0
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


class Holdout:
    """Forests on many sets of columns, judged on held-out rows that come from `binned.apply`.

    No forest is built, a branch that no held-out row reaches is not grown, and each tree's
    bootstrap sample is drawn only once.
    """

    def __init__(self, binned: Binned, y: ArrayLike, held: Ints, *, seed: int) -> None:
        if held.dtype != np.uint8 or held.ndim != 2 or held.shape[1] != len(binned.edges):
            raise InputError("The held-out rows must come from `binned.apply`.")
        self._binned, self._seed = binned, seed
        self._codes, self._held = _by_column(binned.codes), _by_column(held)
        self._signed = _signed_weights(len(binned.codes), y, None)
        self._drawn: dict[np.uint64, Bootstrap] = {}

    def scores(self, columns: ArrayLike | None, trees: int) -> Floats:
        """(rows,) what `grow_forest` with the same arguments would predict."""
        return self._vote(columns, trees, until_majority=False)

    def alerts(self, columns: ArrayLike | None, trees: int) -> Bools:
        """(rows,) `scores >= 0.5`, sooner: a row is dropped once no later tree can change that."""
        return self._vote(columns, trees, until_majority=True) >= 0.5

    def _vote(self, columns: ArrayLike | None, trees: int, *, until_majority: bool) -> Floats:
        from hedgerow.trees.kernels.grow import FULL_VOTE, Grower, bootstrap

        chosen = _checked_columns(self._binned, columns)
        waiting, lock = iter(_tree_seeds(self._seed, trees)), threading.Lock()
        votes, majority = np.zeros(self._held.shape[1], np.int64), trees * FULL_VOTE // 2
        asked, to_come = np.arange(len(votes)), trees * FULL_VOTE

        def work(_thread: int) -> None:
            nonlocal asked, to_come
            grower = Grower(self._codes, chosen, int(len(chosen) ** 0.5), self._held)
            for seed in waiting:
                if seed not in self._drawn:
                    self._drawn[seed] = bootstrap(self._signed, seed)
                given = grower.votes(self._drawn[seed], asked)
                with lock:
                    votes[:] += given
                    to_come -= FULL_VOTE
                    if until_majority and to_come <= majority:
                        asked = np.flatnonzero((votes < majority) & (votes + to_come >= majority))

        parallel_map(work, range(min(trees, thread_count())))
        return votes / (FULL_VOTE * trees)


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

    `held` comes from `binned.apply`. To try many sets of columns, use `Holdout`.

    >>> x = np.random.default_rng(0).normal(size=(200, 3))
    >>> binned = hedgerow.trees.bin_columns(x)
    >>> held = binned.apply([[2, 0, 0], [-2, 0, 0]])
    >>> (holdout_scores(binned, x[:, 0] > 0, held, trees=20, seed=0) > 0.5).tolist()
    [True, False]
    """
    return Holdout(binned, y, held, seed=seed).scores(columns, trees)


def _by_column(codes: Ints) -> Ints:
    return np.require(codes.T, np.uint8, ["C", "W"])


def _tree_seeds(seed: int, trees: int) -> Ints:
    if trees < 1:
        raise InputError("A forest needs at least one tree.")
    return np.random.SeedSequence(seed).generate_state(trees, np.uint64)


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
