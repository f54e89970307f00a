"""What benign flows look like, in summaries only: no training row is kept."""

from collections.abc import Callable, Mapping
from typing import Annotated, Self

import numpy as np
import polars as pl
from pydantic import Field

from hedgerow.core.arrays import Floats
from hedgerow.core.validation import StrictModel
from hedgerow.flows.encoding import commonest_values
from hedgerow.flows.values import Kind

_PROTOTYPES = 4
_SAMPLE_ROWS = 5_000

Cell = float | str | None


def _typical(frame: pl.DataFrame) -> dict[str, Cell]:
    """Each column's median or mode."""
    return {
        values.name: values.mode().sort().first()  # type: ignore[misc]
        if values.dtype == pl.String
        else values.quantile(0.5, "nearest")
        for values in frame
    }


def _groups(frame: pl.DataFrame, rng: np.random.Generator) -> list[pl.DataFrame]:
    """Rows of like kind, by halving the largest group along its main axis in rank space."""
    ranks = frame.select(pl.all().rank().fill_null(0)).to_numpy()
    groups = [rng.permutation(frame.height)]
    while len(groups) < 2 * _PROTOTYPES and len(groups[0]) >= 20:
        rows = groups.pop(0)
        centred = ranks[rows] - ranks[rows].mean(axis=0)
        side = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1] > 0
        if min(side.sum(), (~side).sum()) < 5:
            side = np.arange(len(rows)) % 2 == 0
        groups = sorted([*groups, rows[side], rows[~side]], key=len, reverse=True)
    return [frame[rows] for rows in groups]


class BenignSummary(StrictModel):
    """The middle 90% of each number, the commonest categories, and a few typical flows."""

    ranges: dict[str, tuple[float, float]]
    values: dict[str, list[str]]
    prototypes: Annotated[list[dict[str, Cell]], Field(min_length=1, max_length=64)]

    @classmethod
    def of(
        cls,
        benign: pl.DataFrame,
        kinds: Mapping[str, Kind],
        score: Callable[[pl.DataFrame], Floats],
    ) -> Self:
        rng = np.random.default_rng(0)
        benign = benign.select(list(kinds))[np.sort(rng.permutation(benign.height)[:_SAMPLE_ROWS])]
        candidates = [_typical(group) for group in _groups(benign, rng)]
        # Medians can mix into a flow that looks hostile, so keep those that score lowest.
        lowest_scoring = np.argsort(score(pl.DataFrame(candidates, benign.schema)), kind="stable")
        return cls(
            ranges={
                name: tuple(np.quantile(known.to_numpy(), [0.05, 0.95], method="nearest"))
                for name, kind in kinds.items()
                if kind == "number" and len(known := benign[name].drop_nulls())
            },
            values={
                name: commonest_values(benign[name], max(2, benign.height // 20), 3)
                for name, kind in kinds.items()
                if kind == "category"
            },
            prototypes=[candidates[index] for index in lowest_scoring[:_PROTOTYPES]],
        )

    def frame(self, schema: Mapping[str, pl.DataType]) -> pl.DataFrame:
        """The typical flows, with these columns."""
        return pl.DataFrame(
            [
                pl.Series(name, [row.get(name) for row in self.prototypes], dtype, strict=False)
                for name, dtype in schema.items()
            ]
        )
