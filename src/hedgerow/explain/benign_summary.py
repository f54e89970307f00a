"""What benign flows look like, in summaries only: no training row is kept."""

from collections.abc import Callable, Mapping
from typing import Annotated, Self

import numpy as np
import polars as pl
from pydantic import Field

from hedgerow.core.arrays import Floats
from hedgerow.core.coarse import coarse_quantile, fewest_flows
from hedgerow.core.validation import StrictModel
from hedgerow.flows.encoding import commonest_values, shared_values
from hedgerow.flows.values import Kind
from hedgerow.readers.names import folded

_PROTOTYPES = 4
_SAMPLE_ROWS = 5_000

Cell = float | str | None


def _exact_quantile(values: Floats, share: float) -> float:
    return float(np.quantile(values, share, method="nearest"))


def _typical(values: pl.Series, quantile: Callable[[Floats, float], float]) -> Cell:
    """The mode, or the median."""
    if values.dtype == pl.String:
        return values.mode().sort().first()  # type: ignore[return-value]
    return quantile(known.to_numpy(), 0.5) if len(known := values.drop_nulls()) else None


def _made_up(typical: pl.DataFrame, training: pl.DataFrame) -> pl.DataFrame:
    """Common values can add up to a whole training flow, which is then left out.

    If they always do, the columns have so few values that any flow would be a training flow.
    """
    rest = typical.join(training, training.columns, "anti", nulls_equal=True, maintain_order="left")
    return rest if rest.height else typical


def _without_rare_text(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.with_columns(
        pl.when(folded(pl.col(one.name)).is_in(shared_values(one))).then(pl.col(one.name))
        for one in frame
        if one.dtype == pl.String
    )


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
        *,
        coarse: bool = True,
    ) -> Self:
        """A model that is never saved needs no `coarse` values, and may be unable to read them."""
        rng, quantile = np.random.default_rng(0), coarse_quantile if coarse else _exact_quantile
        every = benign.select(list(kinds))
        benign = every[np.sort(rng.permutation(every.height)[:_SAMPLE_ROWS])]
        groups = _groups(_without_rare_text(benign) if coarse else benign, rng)
        typical = pl.DataFrame(
            [{one.name: _typical(one, quantile) for one in group} for group in groups],
            benign.schema,
        )
        candidates = _made_up(typical, every) if coarse else typical
        # Medians can mix into a flow that looks hostile, so keep those that score lowest.
        lowest_scoring = np.argsort(score(candidates), kind="stable")
        fewest = max(fewest_flows(benign.height) if coarse else 2, benign.height // 20)
        return cls(
            ranges={
                name: tuple(np.sort([quantile(known.to_numpy(), share) for share in (0.05, 0.95)]))
                for name, kind in kinds.items()
                if kind == "number" and len(known := benign[name].drop_nulls())
            },
            values={
                name: commonest_values(benign[name], fewest, 3)
                for name, kind in kinds.items()
                if kind == "category"
            },
            prototypes=candidates[lowest_scoring[:_PROTOTYPES]].to_dicts(),
        )

    def frame(self, schema: Mapping[str, pl.DataType]) -> pl.DataFrame:
        """The typical flows, with these columns."""
        return pl.DataFrame(
            [
                pl.Series(name, [row.get(name) for row in self.prototypes], dtype, strict=False)
                for name, dtype in schema.items()
            ]
        )
