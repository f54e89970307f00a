"""Attributions as a few phrases that give the flow's value and the usual benign one."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from hedgerow.core.arrays import Floats
from hedgerow.core.quantities import number, quantity
from hedgerow.explain.benign_summary import BenignSummary, Cell
from hedgerow.readers.names import column_key

MAX_REASONS = 3
_WORTH_NAMING = 0.1  # of the strongest reason


def _phrase(name: str, value: Cell, benign: BenignSummary, unit: str) -> str:
    if isinstance(value, str) or name in benign.values:
        common = benign.values.get(name, [])
        if str(value).lower() in common or not common:
            return f"{name} is {value or 'missing'}"
        return f"{name} is {value or 'missing'}, not the usual benign {' or '.join(common)}"
    shown = "missing" if value is None else quantity(value, unit)
    if name not in benign.ranges:
        return f"{name} is {shown}"
    low, high = benign.ranges[name]
    span = quantity(high, unit) if low == high else f"{number(low)} to {quantity(high, unit)}"
    if value is None:
        return f"{name} is missing, not the usual benign {span}"
    place = "below" if value < low else "above" if value > high else "within"
    return f"{name} is {shown}, {place} the usual benign {span}"


def reasons(
    flows: pl.DataFrame, attributions: Floats, benign: BenignSummary, units: Mapping[str, str]
) -> list[str]:
    """For each flow, the columns with the largest attributions, joined by semicolons."""
    unit_of = {column_key(name): unit for name, unit in units.items()}
    names = flows.columns
    strongest = np.argsort(-attributions, axis=1, kind="stable")[:, :MAX_REASONS]
    return [
        "; ".join(
            _phrase(names[column], row[column], benign, unit_of.get(column_key(names[column]), ""))
            for column in columns
            if column == columns[0] or weights[column] > _WORTH_NAMING * abs(weights[columns[0]])
        )
        for row, weights, columns in zip(flows.iter_rows(), attributions, strongest, strict=True)
    ]
