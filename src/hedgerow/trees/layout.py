"""What the kernels walk, derived from the stored nodes on first use.

A feature's distinct thresholds, its *edges*, cut its axis into *cells*: a value's cell is the
number of edges below it. The certifier works on cells. Prediction and SHAP work on *codes*: each
row becomes a few 16-bit numbers such that every split, whatever it does with missing values and
categories, is the one test `codes[column] > cut`.
"""

from typing import NamedTuple

import numpy as np

from hedgerow.core.arrays import Bools, Floats, Ints
from hedgerow.trees.nodes import Nodes

TOP_CODE = 0xFFFF
SMALL_TREE = 256
"""Trees of at most this many nodes are swept whole."""
SWEPT_SHARE = 1 / 64
"""In larger trees, sweeping a split pays when this share of the rows reaches it."""


class SplitGraph(NamedTuple):
    """The trees with one entry for each node, and thresholds as ranks among the edges."""

    base: float
    tree_start: Ints
    feature: Ints
    left: Ints
    """The left child's index among all nodes. A leaf has its own."""
    value: Floats
    missing_left: Bools
    rank_start: Ints
    """(nodes + 1,) each node's slice of `ranks`."""
    ranks: Ints
    edge_start: Ints
    """(features + 1,) each feature's slice of `edges`."""
    edges: Floats


class Coder(NamedTuple):
    """A column's code is the number of `pool[start:stop]` below the value, masked by `keep`."""

    source: Ints
    """The column's feature, as an index among the used features."""
    start: Ints
    stop: Ints
    keep: Ints
    missing: Ints
    """The code of NaN."""
    pool: Floats


class Routes(NamedTuple):
    """The trees as tests on codes."""

    base: float
    tree_start: Ints
    steps: Ints
    """(nodes,) left child within the tree << 40 | column << 16 | cut. Leaves loop on themselves."""
    value: Floats
    swept_start: Ints
    """(trees + 1,) each tree's slice of `swept`."""
    swept: Ints
    """The splits that many rows reach, counted from their root, parents first."""


def build_graph(nodes: Nodes) -> SplitGraph:
    count, split = len(nodes.feature), nodes.feature >= 0
    left = np.arange(count, dtype=np.int32)
    left[split] = nodes.left + nodes.tree_start[nodes.tree_of_node[split]]
    value, missing_left = np.zeros(count), np.zeros(count, np.bool_)
    value[~split], missing_left[split] = nodes.leaf_values, nodes.missing_left
    rank_start = np.zeros(count + 1, np.int32)
    rank_start[1:][split] = nodes.threshold_count

    owner = np.repeat(nodes.feature[split], nodes.threshold_count).astype(np.int64)
    numbers, number = np.unique(nodes.thresholds, return_inverse=True)
    pairs, pair = np.unique(owner << 32 | number, return_inverse=True)
    edge_start = np.searchsorted(pairs >> 32, np.arange(nodes.n_features + 1))
    return SplitGraph(
        base=nodes.base,
        tree_start=nodes.tree_start,
        feature=nodes.feature,
        left=left,
        value=value,
        missing_left=missing_left,
        rank_start=np.cumsum(rank_start, dtype=np.int32),
        ranks=(pair - edge_start[owner]).astype(np.int32),
        edge_start=edge_start,
        edges=numbers[pairs & 0xFFFFFFFF],
    )


def build_routes(nodes: Nodes, graph: SplitGraph) -> tuple[Coder, Routes]:
    counts = np.diff(graph.rank_start)
    plain, several = np.flatnonzero(counts == 1), np.flatnonzero(counts > 1)
    column = np.zeros(len(counts), np.int64)
    cut = np.full(len(counts), TOP_CODE, np.int64)
    bands, column[plain], cut[plain] = _band_columns(graph, plain)
    sets, set_column, set_edges = _set_columns(graph, several)
    column[several], cut[several] = len(bands) + set_column, 0
    feature, *rest = np.concatenate([bands, sets]).T.copy()
    source = np.searchsorted(np.flatnonzero(np.diff(graph.edge_start)), feature)
    coder = Coder._make([source, *rest, np.concatenate([graph.edges, set_edges])])

    tree = nodes.tree_of_node
    root = nodes.tree_start[tree]
    left = (graph.left - root).astype(np.int64)
    steps = (left << 40 | column << 16 | cut).view(np.uint64)
    small = (np.diff(nodes.tree_start) <= SMALL_TREE)[tree]
    busy = nodes.cover >= SWEPT_SHARE * nodes.cover[root]
    swept = np.flatnonzero((counts > 0) & (small | busy) & (left < TOP_CODE))
    swept_start = np.searchsorted(swept, nodes.tree_start)
    local = (swept - root[swept]).astype(np.uint16)
    return coder, Routes(nodes.base, nodes.tree_start, steps, graph.value, swept_start, local)


def _band_columns(graph: SplitGraph, splits: Ints) -> tuple[Ints, Ints, Ints]:
    """Columns for one-threshold splits, and each split's column and cut.

    Splits share a column when they agree on the feature, on the side that NaN takes, and on the
    band of 65,535 edges that their threshold is in.
    """
    band, cut = np.divmod(graph.ranks[graph.rank_start[splits]], TOP_CODE)
    key = graph.feature[splits].astype(np.int64) << 32 | band << 1 | graph.missing_left[splits]
    keys, column = np.unique(key, return_inverse=True)
    feature = keys >> 32
    start = graph.edge_start[feature] + ((keys & 0xFFFFFFFF) >> 1) * TOP_CODE
    stop = np.minimum(start + TOP_CODE, graph.edge_start[feature + 1])
    keep, missing = np.full_like(keys, TOP_CODE), np.where(keys & 1, 0, TOP_CODE)
    return np.column_stack([feature, start, stop, keep, missing]), column, cut


def _set_columns(graph: SplitGraph, splits: Ints) -> tuple[Ints, Ints, Floats]:
    """A column of parities for each distinct several-threshold split, and the edges they count."""
    known: dict[tuple[int, bool, bytes], int] = {}
    columns: list[tuple[int, ...]] = []
    column, edges = [], [np.empty(0)]
    start = len(graph.edges)
    for node in splits.tolist():
        feature, missing_left = int(graph.feature[node]), bool(graph.missing_left[node])
        ranks = graph.ranks[graph.rank_start[node] : graph.rank_start[node + 1]]
        key = (feature, missing_left, ranks.tobytes())
        if key not in known:
            known[key] = len(columns)
            columns.append((feature, start, start + len(ranks), 1, int(not missing_left)))
            edges.append(graph.edges[graph.edge_start[feature] + ranks])
            start += len(ranks)
        column.append(known[key])
    table = np.array(columns, np.int64).reshape(-1, 5)
    return table, np.array(column, np.int64), np.concatenate(edges)


def child_shares(nodes: Nodes, graph: SplitGraph) -> Floats:
    """(nodes,) the share of its parent's training weight that each node got; 1 for a root."""
    left = graph.left[nodes.feature >= 0]
    cover = nodes.cover.astype(np.float64)
    both = cover[left] + cover[left + 1]
    shares = np.ones(len(cover))
    for child in (left, left + 1):
        shares[child] = np.divide(cover[child], both, out=np.full(len(both), 0.5), where=both > 0)
    return shares


def expected_margin(graph: SplitGraph, shares: Floats) -> float:
    """Each leaf's value times the share of the training weight that reaches it, summed."""
    total, nodes, reach = graph.base, graph.tree_start[:-1], np.ones(len(graph.tree_start) - 1)
    while len(nodes):
        total += float((reach * graph.value[nodes]).sum())
        split = graph.feature[nodes] >= 0
        left = graph.left[nodes[split]]
        nodes = np.concatenate([left, left + 1])
        reach = np.tile(reach[split], 2) * shares[nodes]
    return total


class Equations(NamedTuple):
    """Links as `sum(weight * x[feature]) + offset = 0`. Each one's last term is its target."""

    start: Ints
    feature: Ints
    weight: Floats
