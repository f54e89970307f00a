"""Whether an observer who holds the model file can tell which flows it was trained on."""

from collections import defaultdict
from collections.abc import Collection, Iterator

import numpy as np
import polars as pl

from hedgerow.auditing.stages.contract import StageInput
from hedgerow.core.arrays import Bools, Floats
from hedgerow.detectors.capsules.scorer import PrivateScorer
from hedgerow.flows.rows import Rows
from hedgerow.model.class_predictor import ClassPredictor
from hedgerow.model.flow_model import FlowModel
from hedgerow.model.head import margins
from hedgerow.model.manifest import Members
from hedgerow.readers.names import folded
from hedgerow.trees import Forest

METRICS = (
    *("members_matched", "others_matched", "match_advantage"),
    *("membership_auc", "members_found"),
)
_FLOWS_FOR_EACH = 10  # of each kind, for each of the effort's explained rows
_FEWEST_FLOWS = 3_000
_RARE = 5  # a value that this many of the flows share points to none of them
_NEIGHBOURS = 3
_ACCUSED = 0.01  # the share of other flows that the attack by scores may take for members
_NOT_VALUES = ("name", "gaps", "levels", "centre", "scale")


def _cells(
    part: object, columns: Collection[str], column: str = ""
) -> Iterator[tuple[str, object]]:
    """Every number and text that a manifest holds under the name of a column."""
    if isinstance(part, dict):
        named = part["name"] if isinstance(part.get("name"), str) else column
        for key, inner in part.items():
            if key in columns or key not in _NOT_VALUES:
                yield from _cells(inner, columns, key if key in columns else named)
    elif isinstance(part, list):
        for inner in part:
            yield from _cells(inner, columns, column)
    elif column in columns and part is not None:
        yield column, part


def _forests(model: FlowModel, flows: pl.DataFrame) -> Iterator[tuple[list[Forest], Floats]]:
    """Its forests, with the flows as they see them."""
    for scorer in (head.scorer for head in model.heads):
        if view := scorer.tree_view() or scorer.latent_view():
            yield [view.forest], view.encode(flows)
    if isinstance(predictor := model.class_predictor, ClassPredictor):
        yield list(predictor.forests), predictor.encoder(flows)


def _thresholds(forests: list[Forest]) -> tuple[np.ndarray, Floats]:
    """The feature of each threshold, and the threshold."""
    parts = [forest.to_arrays() for forest in forests]
    features = [one["feature"][one["feature"] >= 0].repeat(one["threshold_count"]) for one in parts]
    return np.concatenate(features), np.concatenate([one["thresholds"] for one in parts])


def _among(values: Floats, stored: Floats) -> Bools:
    """To within the last bits, which LightGBM moves."""
    slack = 1e-13 * np.abs(values)
    return stored.searchsorted(values - slack) < stored.searchsorted(values + slack, "right")


def _numbers_matched(column: Floats, stored: Floats) -> Bools:
    """The rare values that are stored, or that have a stored number midway to a neighbour."""
    values, which, counts = np.unique(column.astype(float), return_inverse=True, return_counts=True)
    stored = np.unique(stored)
    matched = _among(values, stored)
    # Midway between whole numbers is where any threshold on them falls, whoever was a member.
    if not (np.nan_to_num(values) % 1 == 0).all():
        for step in range(1, _NEIGHBOURS + 1):
            midway = _among(values[:-step] / 2 + values[step:] / 2, stored)
            matched[:-step] |= midway
            matched[step:] |= midway
    return (matched & (counts < _RARE))[which]


def _text_matched(column: pl.Series, stored: list[str]) -> Bools:
    own, known = folded(pl.first()), folded(pl.lit(pl.Series(stored, dtype=pl.String)))
    matched = own.is_in(known.implode()) & (pl.len().over(own) < _RARE)
    return column.to_frame().select(matched.fill_null(False)).to_series().to_numpy()


def exact_matches(model: FlowModel, flows: pl.DataFrame) -> Bools:
    """The flows that the file singles out: by a rare value, or by holding the whole flow."""
    flows = flows.select(list(model.schema.columns))
    stored = defaultdict(list)
    for name, cell in _cells(Members().add_part(model), model.schema.columns):
        stored[name].append(cell)
    marked = np.isin(flows.hash_rows(), model.typical_flows().hash_rows())
    for values in flows:
        cells = stored[values.name]
        if values.dtype == pl.String:
            marked |= _text_matched(values, [cell for cell in cells if isinstance(cell, str)])
        else:
            numbers = np.array([cell for cell in cells if isinstance(cell, float | int)], float)
            marked |= _numbers_matched(values.to_numpy(), numbers)
    for forests, matrix in _forests(model, flows):
        features, thresholds = _thresholds(forests)
        for feature in np.unique(features):
            marked |= _numbers_matched(matrix[:, feature], thresholds[features == feature])
    return marked


def _confidences(model: FlowModel, rows: Rows) -> Iterator[Floats]:
    """How sure each part of the model is of each flow's true label, or of its true class."""
    odds = [model.class_predictor.probabilities(rows.frame)] if model.class_predictor else []
    for scorer in (head.scorer for head in model.heads):
        # The file holds the whole network, and not only its symbols.
        scorer = scorer.network if isinstance(scorer, PrivateScorer) else scorer
        yield np.where(rows.attack, 1, -1) * margins(scorer, rows.frame)
        if (own := scorer.assess(rows.frame)[1]) is not None:
            odds.append(own)
    for one in odds:
        yield one[np.arange(len(rows)), rows.class_index]


def _by_scores(model: FlowModel, rows: Rows, is_member: Bools) -> dict[str, float]:
    """Confidence is ranked within each class, as some classes are easier than others."""
    from sklearn.metrics import roc_auc_score, roc_curve

    areas, found = [], []
    for confidence in _confidences(model, rows):
        table = pl.DataFrame({"sure": confidence, "class": rows.class_index})
        rank = table.select((pl.col("sure").rank() / pl.len()).over("class")).to_series()
        accused, caught, _ = roc_curve(is_member, rank)
        areas.append(roc_auc_score(is_member, rank))
        found.append(np.interp(_ACCUSED, accused, caught))
    return {"membership_auc": float(max(areas)), "members_found": float(max(found))}


def membership(model: FlowModel, members: Rows, others: Rows) -> dict[str, float]:
    """Both attacks, on as many members as others of each class, so that the class tells nothing."""
    kept: list[list[np.ndarray]] = [[], []]
    for index in np.intersect1d(members.class_index, others.class_index):
        places = [np.flatnonzero(rows.class_index == index) for rows in (members, others)]
        for side, found in zip(kept, places, strict=True):
            side.append(found[: min(map(len, places))])
    if not kept[0]:
        return {}
    both = members.take(np.concatenate(kept[0])).joined(others.take(np.concatenate(kept[1])))
    is_member = np.arange(len(both)) < len(both) // 2
    marked = exact_matches(model, both.frame)
    own, other = float(marked[is_member].mean()), float(marked[~is_member].mean())
    matches = {"members_matched": own, "others_matched": other, "match_advantage": own - other}
    return matches | _by_scores(model, both, is_member)


def assess_membership(case: StageInput) -> dict[str, float]:
    """For a detector that was fitted here, whose members are known, and that has a model file."""
    is_saved = all(head.scorer.stored_as for head in case.model.heads)
    if not (case.refit and is_saved and isinstance(case.model, FlowModel)):
        return {}
    most = max(_FEWEST_FLOWS, _FLOWS_FOR_EACH * case.effort.explained_rows)
    members = case.sample(case.job.roles.fit.distinct(), most, "members")
    return membership(case.model, members, case.sample(case.test, most, "others"))
