"""The one ensemble type that every tree model is turned into."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from hedgerow.core.arrays import Bools, Floats, Ints
from hedgerow.core.threads import parallel_map
from hedgerow.trees import layout
from hedgerow.trees.certifying import DEFAULT_EFFORT, Certificates, Link, certify
from hedgerow.trees.importers.lightgbm import read_lightgbm
from hedgerow.trees.importers.sklearn import read_sklearn
from hedgerow.trees.importers.xgboost import read_xgboost
from hedgerow.trees.nodes import LinkName, Nodes
from hedgerow.trees.tables import as_table, row_blocks

if TYPE_CHECKING:
    from hedgerow.trees.kernels.paths import Paths

_BLOCK_CODES = 1 << 18
"""Codes in one block of rows: few enough to stay in a core's cache."""


class Forest:
    """An immutable ensemble of trees with one output.

    Inputs are (rows, n_features) arrays of float32 or float64 in any memory order, and may hold
    NaN and infinities. Results do not depend on the batch size or the number of threads.

    >>> from sklearn.ensemble import RandomForestClassifier
    >>> x = np.random.default_rng(0).normal(size=(200, 3))
    >>> forest = Forest.from_sklearn(RandomForestClassifier(10).fit(x, x[:, 0] > 0))
    >>> np.allclose(forest.expected_margin + forest.shap(x).sum(axis=1), forest.predict(x))
    True
    """

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._nodes = Nodes.from_arrays(arrays)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Forest":
        """The inverse of `to_arrays`. Raises `InputError` unless the arrays are sound trees.

        >>> Forest.from_arrays(forest.to_arrays()).n_trees
        10
        """
        return cls(arrays)

    @classmethod
    def from_sklearn(cls, model: Any) -> "Forest":
        """From a fitted binary decision tree, random forest, extra trees or gradient booster.

        >>> from sklearn.tree import DecisionTreeClassifier
        >>> Forest.from_sklearn(DecisionTreeClassifier().fit(x, y)).n_trees
        1
        """
        return cls(read_sklearn(model).to_arrays())

    @classmethod
    def from_lightgbm(cls, model: Any, class_index: int | None = None) -> "Forest":
        """From a LightGBM booster, its scikit-learn wrapper, or the text of a model file.

        `class_index` picks one class's margin from a multiclass model.

        >>> import lightgbm
        >>> Forest.from_lightgbm(lightgbm.LGBMClassifier(n_estimators=5, verbose=-1).fit(x, y)).link
        'logistic'
        """
        return cls(read_lightgbm(model, class_index).to_arrays())

    @classmethod
    def from_xgboost(cls, model: Any, class_index: int | None = None) -> "Forest":
        """From an XGBoost booster, its scikit-learn wrapper, or the text of a JSON model file.

        `class_index` picks one class's margin from a multiclass model.

        >>> import xgboost
        >>> Forest.from_xgboost(xgboost.XGBClassifier(n_estimators=5).fit(x, y)).n_trees
        5
        """
        return cls(read_xgboost(model, class_index).to_arrays())

    def to_arrays(self) -> dict[str, np.ndarray]:
        """The whole model as plain arrays, for storage.

        >>> forest.to_arrays()["feature"].shape == (forest.n_nodes,)
        True
        """
        return self._nodes.to_arrays()

    def __reduce__(self) -> tuple[Callable[..., "Forest"], tuple[dict[str, np.ndarray]]]:
        return Forest, (self.to_arrays(),)

    def __repr__(self) -> str:
        sizes = f"{self.n_trees} trees, {self.n_nodes} nodes, {self.n_features} features"
        return f"<Forest: {sizes}, {self.link} link>"

    @property
    def n_features(self) -> int:
        return self._nodes.n_features

    @property
    def n_trees(self) -> int:
        return len(self._nodes.tree_start) - 1

    @property
    def n_nodes(self) -> int:
        return len(self._nodes.feature)

    @property
    def nbytes(self) -> int:
        """The size of the stored arrays."""
        return sum(array.nbytes for array in self.to_arrays().values())

    @property
    def link(self) -> LinkName:
        """What turns the margin into a probability."""
        return "logistic" if self._nodes.logistic else "identity"

    @property
    def used_features(self) -> Bools:
        """(n_features,) whether any split reads the feature."""
        return np.diff(self._graph.edge_start) > 0

    @property
    def expected_margin(self) -> float:
        """The mean margin over the training rows, as the trees' covers record them."""
        return self._expected_margin

    def margin(self, x: ArrayLike) -> Floats:
        """(rows,) the raw output: log-odds under the logistic link.

        >>> forest.margin(x).shape
        (200,)
        """
        from hedgerow.trees.kernels import route

        table = as_table(x, self.n_features)
        coder, routes = self._routes
        margins = np.empty(len(table))

        def fill(rows: slice) -> None:
            route.margins(routes, self._codes(table[rows]), margins[rows])

        most = min(4096, max(route.ROWS, _BLOCK_CODES // max(1, len(coder.source))))
        parallel_map(fill, row_blocks(len(table), multiple=route.ROWS, most=most))
        return margins

    def predict(self, x: ArrayLike) -> Floats:
        """(rows,) the probability of the positive class.

        >>> (forest.predict([[2, 0, 0], [-2, 0, 0]]) > 0.5).tolist()
        [True, False]
        """
        margins = self.margin(x)
        if self._nodes.logistic:
            return 1 / (1 + np.exp(-np.maximum(margins, -700)))
        return np.clip(margins, 0, 1)

    def shap(self, x: ArrayLike) -> Floats:
        """(rows, n_features) exact path-dependent TreeSHAP values of the margin.

        >>> int(np.abs(forest.shap(x)).mean(axis=0).argmax())
        0
        """
        from hedgerow.trees.kernels import shap

        table = as_table(x, self.n_features)
        model = self._graph, self._routes[1], self._paths
        values = np.empty(table.shape)

        def fill(rows: slice) -> None:
            values[rows] = shap.explain(*model, self._codes(table[rows]), rows.stop - rows.start)

        parallel_map(fill, row_blocks(len(table), multiple=shap.ROWS, most=4 * shap.ROWS))
        return values

    def certify(
        self,
        lower: ArrayLike,
        upper: ArrayLike,
        cut: float,
        *,
        start: ArrayLike | None = None,
        links: Sequence[Link] = (),
        effort: int = DEFAULT_EFFORT,
    ) -> Certificates:
        """For each row, prove `margin >= cut` throughout its box, or find a point where it fails.

        `lower` and `upper` are (rows, n_features) closed bounds, which may be infinite. NaN in
        both means that the value is missing and stays so. Only points that satisfy `links` count.
        Witnesses lie as near to `start` (by default, zero) as their region allows. `effort` caps
        the work on one row, roughly in leaves examined; a row that needs more is left undecided.

        >>> forest.certify([[1, -1, -1], [-1, -1, -1]], [[2, 1, 1], [2, 1, 1]], 0.5).safe.tolist()
        [True, False]
        """
        return certify(self._graph, lower, upper, cut, start, links, effort)

    def _codes(self, block: Floats) -> Ints:
        from hedgerow.trees.kernels import route

        return route.encode(self._routes[0], np.ascontiguousarray(block.T[self._used], np.float64))

    @cached_property
    def _used(self) -> Ints:
        return np.flatnonzero(self.used_features)

    @cached_property
    def _graph(self) -> layout.SplitGraph:
        return layout.build_graph(self._nodes)

    @cached_property
    def _routes(self) -> tuple[layout.Coder, layout.Routes]:
        return layout.build_routes(self._nodes, self._graph)

    @cached_property
    def _shares(self) -> Floats:
        return layout.child_shares(self._nodes, self._graph)

    @cached_property
    def _expected_margin(self) -> float:
        return layout.expected_margin(self._graph, self._shares)

    @cached_property
    def _paths(self) -> "Paths":
        from hedgerow.trees.kernels.paths import list_paths

        return list_paths(self._graph, self._shares)
