"""What training showed of each column, in round figures, to compare later input with."""

from typing import Annotated, Self

import numpy as np
import polars as pl
from pydantic import Field

from hedgerow.core.coarse import coarse_quantile
from hedgerow.core.validation import StrictModel
from hedgerow.flows.encoding import commonest_values, shared_values
from hedgerow.flows.protocols import names_protocol, protocol_number

_SAMPLE_ROWS = 200_000
_FAR = 10  # times beyond nearly all of training


def _rounded(value: float) -> float:
    return float(f"{value:.1e}") if abs(value) < 1e300 else float(np.copysign(1e300, value))


class ColumnSummary(StrictModel):
    gaps: Annotated[float, Field(ge=0, le=1)] = 0.0  # the share of rows with no value
    values: list[str] = []  # a category's, folded
    rare_protocols: bool = False  # whether there were others, of too few flows to be named
    span: tuple[float, float] | None = None  # about a number's lowest and highest
    near: tuple[float, float] | None = None  # the sizes, zero apart, that are not far from these

    @classmethod
    def of(cls, values: pl.Series, repeated: pl.Series) -> Self | None:
        """None for a column that never varies, as no model can lean on it.

        `repeated` holds the values of flows that each occurred many times, as in a flood.
        """
        gaps = float(np.ceil(100 * values.null_count() / max(len(values), 1)) / 100)
        values = values.gather_every(1 + len(values) // _SAMPLE_ROWS)
        if values.n_unique() < 2:
            return None
        if values.dtype == pl.String:
            named = sorted(shared_values(values))
            rare = names_protocol(values.name) and len(commonest_values(values, 2)) > len(named)
            return cls(gaps=gaps, values=named, rare_protocols=rare)
        known = values.drop_nulls().to_numpy()
        span = coarse_quantile(known, 0), coarse_quantile(known, 1)
        sizes = np.abs(known[known != 0])
        if not len(sizes):
            return cls(gaps=gaps, span=span)
        # A thin tail should not widen the range much, yet nothing that many flows had is far.
        least, low, high, most = (coarse_quantile(sizes, one) for one in (0, 0.001, 0.999, 1))
        if len(floods := np.log10(repeated.filter(repeated != 0).abs().to_numpy())):
            least = min(least, 10 ** float(np.floor(floods.min())))
            most = max(most, 10 ** float(min(np.ceil(floods.max()), 300)))
        near = min(low / _FAR, least / 2), max(high * _FAR, most * 2)
        return cls(gaps=gaps, span=span, near=(_rounded(near[0]), _rounded(near[1])))

    def may_have_shown(self, values: pl.Series) -> bool:
        """Whether training may have had any of these folded categories."""
        if values.is_in(self.values).any():
            return True
        # A real protocol is no misspelling, and a flood may use one that was rare in training.
        return self.rare_protocols and all(
            any(protocol_number(one) is not None for one in names)
            for names in (self.values, values.drop_nulls())
        )

    def is_far(self, values: pl.Series) -> pl.Series:
        """Whether each number is of another order of size, as in another unit."""
        is_odd = (values != 0) & ~values.abs().is_between(*(self.near or (0, np.inf)))
        return is_odd | ((values < 0) & bool(self.span and self.span[0] >= 0))


def summaries_of_typical(flows: pl.DataFrame) -> dict[str, ColumnSummary]:
    """A model in format 1 has no summaries. Its typical flows show which columns had values."""
    found = {}
    for values in (values for values in flows if len(values) and not values.has_nulls()):
        if values.dtype != pl.String:
            found[values.name] = ColumnSummary(span=(-1e300, 1e300))
        elif names_protocol(values.name) and values[0].isalpha():
            known = {"tcp", "udp", "icmp", *values.str.to_lowercase()}
            found[values.name] = ColumnSummary(values=sorted(known))
        else:
            found[values.name] = ColumnSummary()
    return found
