"""Attributions in the form that the shap package plots."""

from typing import Any

import numpy as np
import polars as pl

from hedgerow.core.errors import InputError

BASE_VALUE, SHAP_PREFIX = "base_value", "shap."


def as_shap(explained: pl.DataFrame, flows: pl.DataFrame) -> Any:
    """A `shap.Explanation`, from the rows of `Model.explain` and the typed flows behind them."""
    try:
        import shap
    except ImportError:
        raise InputError("A shap.Explanation needs that package: pip install shap.") from None
    if BASE_VALUE not in explained.columns:
        raise InputError("This model's reasons are not Shapley values; `explain` gives them.")
    # Plots colour by number, so a category is given as its rank and shown as its text.
    numbers = flows.with_columns(pl.col(pl.String).rank("dense")).cast(pl.Float64)
    return shap.Explanation(
        explained.select(SHAP_PREFIX + name for name in flows.columns).to_numpy(),
        base_values=explained[BASE_VALUE].to_numpy(),
        data=numbers.to_numpy(),
        display_data=np.array(flows.rows(), dtype=object),
        feature_names=flows.columns,
    )
