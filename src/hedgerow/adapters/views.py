"""A pipeline's trees as trees on flow columns. Steps that never fall go into the thresholds."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import polars as pl

from hedgerow.adapters.pipelines import Lineage, Shape
from hedgerow.adapters.rising import last_where
from hedgerow.core.arrays import Floats, Ints
from hedgerow.flows.encoding import TreeView
from hedgerow.trees import Forest
from hedgerow.trees.rewriting import before_rising_steps


class _Curves:
    """The flow columns that reach the trees through rising steps, and those steps as they run."""

    def __init__(
        self,
        encode: Callable[[pl.DataFrame], Floats],
        lineages: Sequence[Lineage],
        names: Sequence[str],
        flow: pl.DataFrame,
    ) -> None:
        self._encode, self._flow, self._lineages = encode, flow, lineages
        self.source_of = {i: one.column for i, one in enumerate(lineages) if one.column in names}
        self._floors = {
            name: max(one.finite_above for one in lineages if one.column == name) for name in names
        }
        self._harmless = {name: max(floor, 0.0) + 1 for name, floor in self._floors.items()}

    def _at(self, values: Mapping[str, Floats], rows: int) -> Floats:
        """The matrix for a real flow, with these values in place of its own."""
        flows = self._flow[np.zeros(rows, int)].with_columns(**self._harmless)
        flows = flows.with_columns(pl.Series(n, v, nan_to_null=True) for n, v in values.items())
        with np.errstate(all="ignore"):
            return self._encode(flows)

    def missing(self) -> dict[int, float]:
        (row,) = self._at(dict.fromkeys(self._floors, np.array([np.nan])), 1)
        return {index: row[index] for index in self.source_of}

    def undefined(self) -> dict[int, tuple[float, float]]:
        edges = {index: self._lineages[index].undefined_to for index in self.source_of}
        edges = {index: edge for index, edge in edges.items() if edge > -np.inf}
        (row,) = self._at({self.source_of[i]: np.array([edge]) for i, edge in edges.items()}, 1)
        return {index: (edge, row[index]) for index, edge in edges.items()}

    def inverse(self, features: Ints, thresholds: Floats) -> Floats:
        """Every threshold is searched for at once: each has a row of its own in its flow column."""
        if not len(features):
            return thresholds
        pairs, places = np.unique(np.c_[features, thresholds], axis=0, return_inverse=True)
        feature, threshold = pairs[:, 0].astype(int), pairs[:, 1]
        source = np.array([self.source_of[index] for index in feature])
        searches = {name: np.flatnonzero(source == name) for name in self._floors}
        row, rows = np.zeros(len(pairs), int), max(map(len, searches.values()))
        for own in searches.values():
            row[own] = np.arange(len(own))

        def stays_left(values: Floats) -> np.ndarray:
            columns = {
                name: np.pad(
                    values[own], (0, rows - len(own)), constant_values=self._harmless[name]
                )
                for name, own in searches.items()
            }
            return self._at(columns, rows)[row, feature] <= threshold

        start = np.array([self._floors[name] for name in source])
        return last_where(stays_left, start)[places.ravel()]

    def encode(self, frame: pl.DataFrame) -> Floats:
        """The pipeline's matrix, with the flows' own values in these columns."""
        matrix = self._encode(frame.with_columns(**self._harmless))
        for index, name in self.source_of.items():
            matrix[:, index] = frame[name].to_numpy()
        return matrix


def view_through(
    forest: Forest,
    encode: Callable[[pl.DataFrame], Floats],
    lineages: Sequence[Lineage],
    flows: pl.DataFrame,
) -> TreeView:
    """`encode` makes the forest's matrix, and `flows` are some that it takes."""
    sources = tuple(one.column for one in lineages)
    ways = {name: {one for one in lineages if one.column == name} for name in sources}
    shapes = {name: max(one.shape for one in own) for name, own in ways.items()}
    # One search serves all that is made of a flow column, so they must share a domain.
    stepped = frozenset(
        name
        for name, own in ways.items()
        if shapes[name] == Shape.ANY or len({one.finite_above for one in own}) > 1
    )
    rising = [name for name in ways if shapes[name] == Shape.RISING and name not in stepped]
    if not rising:
        return TreeView(forest, encode, sources, stepped)
    curves = _Curves(encode, lineages, rising, flows.head(1))
    forest = before_rising_steps(forest, curves.inverse, curves.missing(), curves.undefined())
    return TreeView(forest, curves.encode, sources, stepped)
