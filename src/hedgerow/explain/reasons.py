"""Attributions as a few phrases that give the flow's value and the usual benign one."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from hedgerow.core.arrays import Bools, Floats
from hedgerow.core.quantities import number, quantity
from hedgerow.explain.benign_summary import BenignSummary, Cell
from hedgerow.readers.names import column_key

MAX_REASONS = 3
_WORTH_NAMING = 0.1  # of the strongest reason


def _phrase(name: str, value: Cell, benign: BenignSummary, unit: str, alerts: bool) -> str:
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
    if not low <= value <= high:
        return f"{name} is {shown}, {'below' if value < low else 'above'} the usual benign {span}"
    if not alerts:
        return f"{name} is {shown}, as in benign traffic"
    # Some benign flows have this value, so its range would be no reason for an alert.
    typical = sorted(one for row in benign.prototypes if isinstance(one := row.get(name), float))
    if typical and not typical[0] <= value <= typical[-1]:
        nearest = quantity(min(max(value, typical[0]), typical[-1]), unit)
        if nearest != shown:
            side = "at least" if value < typical[0] else "at most"
            return f"{name} is {shown}, where typical benign flows have {side} {nearest}"
    return f"{name} is {shown}, which counts together with its other values"


def reasons(
    flows: pl.DataFrame,
    attributions: Floats,
    alerts: Bools,
    benign: BenignSummary,
    units: Mapping[str, str],
) -> list[str]:
    """For each flow, the columns that do most for its verdict, joined by semicolons."""
    by_key = {column_key(name): unit for name, unit in units.items()}
    names, unit_of = flows.columns, [by_key.get(column_key(name), "") for name in flows.columns]
    towards_verdict = np.where(alerts[:, None], attributions, -attributions)
    strongest = np.argsort(-towards_verdict, axis=1, kind="stable")[:, :MAX_REASONS]
    return [
        "; ".join(
            _phrase(names[column], row[column], benign, unit_of[column], alert)
            for column in columns
            if column == columns[0] or weights[column] > _WORTH_NAMING * abs(weights[columns[0]])
        )
        for row, alert, weights, columns in zip(
            flows.iter_rows(), alerts, towards_verdict, strongest, strict=True
        )
    ]
