"""What a detector relies on: in flow columns, and in latent coordinates as the paper has it."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from hedgerow.auditing.findings import Details, Findings
from hedgerow.auditing.stages.contract import StageInput
from hedgerow.core.arrays import Floats
from hedgerow.core.validation import StrictModel
from hedgerow.explain.shapley import faithfulness
from hedgerow.model.contract import Model
from hedgerow.model.scorer import LatentView
from hedgerow.trees import Forest

METRICS = ("additivity_error", "fall_top_columns", "fall_random_columns")
ADDITIVITY_TOLERANCE = 1e-6
_CHECKED_ROWS = 200
_RESET_COLUMNS = 3


class Contribution(StrictModel):
    name: str
    value: float


class AttributionDetails(Details):
    rows: int
    exact: bool
    columns: list[Contribution]
    latent: list[Contribution] | None = None


def checked_shap(forest: Forest, matrix: Floats) -> tuple[Floats, float]:
    """TreeSHAP and its largest error in adding up (equation 11). There is no fallback."""
    values = forest.shap(matrix)
    error = float(np.abs(forest.expected_margin + values.sum(axis=1) - forest.margin(matrix)).max())
    if not error <= ADDITIVITY_TOLERANCE:
        raise ArithmeticError(
            f"TreeSHAP does not add up to the forest's output (off by {error:.2g})"
        )
    return values, error


def latent_shap(view: LatentView, frame: pl.DataFrame) -> tuple[list[str], Floats, float]:
    values, error = checked_shap(view.forest, view.encode(frame))
    if values.shape[1] != len(view.selected):
        values = values[:, list(view.selected)]
    return [f"z{index:03d}" for index in view.selected], values, error


def latent_view(model: Model) -> LatentView | None:
    return model.heads[0].scorer.latent_view() if model.heads else None


def strongest(names: Sequence[str], values: Floats, most: int = 15) -> list[Contribution]:
    order = np.argsort(-np.abs(values), kind="stable")[:most]
    return [Contribution(name=names[i], value=float(values[i])) for i in order if values[i]]


def assess_attribution(case: StageInput) -> Findings:
    model, findings, columns = case.model, Findings(), list(case.model.schema.columns)
    frame = case.sample(case.test, case.effort.explained_rows, "explained").frame.select(columns)
    verdicts = model.judge(frame)
    values = verdicts.explain(np.arange(frame.height)).evidence.to_numpy()
    trees, by_latent = model.heads[0].scorer.tree_view() if model.heads else None, None
    if latent := latent_view(model):
        names, shares, error = latent_shap(latent, frame)
        by_latent = strongest(names, np.abs(shares).mean(axis=0))
        findings.add({"additivity_error": error})
    elif trees:
        _, error = checked_shap(trees.forest, trees.encode(frame.head(_CHECKED_ROWS)))
        findings.add({"additivity_error": error})
    findings.details = AttributionDetails(
        rows=frame.height,
        exact=trees is not None,
        columns=strongest(columns, np.abs(values).mean(axis=0)),
        latent=by_latent,
    )

    alerts = np.flatnonzero(verdicts.alert)[:_CHECKED_ROWS]
    if len(alerts) and len(columns) > 1:
        by_top, at_random = faithfulness(
            lambda flows: model.judge(flows).score,
            frame[alerts],
            values[alerts],
            model.typical_flows(),
            min(_RESET_COLUMNS, len(columns) // 2),
        )
        findings.add({"fall_top_columns": by_top, "fall_random_columns": at_random})
        if by_top <= at_random:
            findings.notes.append(
                "Its explanations fail the faithfulness check: resetting the columns that they "
                "name lowers the score no more than resetting random ones."
            )
    return findings
