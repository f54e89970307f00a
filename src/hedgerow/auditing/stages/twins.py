"""Near twins: flows that differ only in their timing, or in a fourth significant figure."""

import numpy as np
import polars as pl

from hedgerow.core.arrays import Bools, Ints
from hedgerow.flows.census import feature_hashes
from hedgerow.flows.meanings import FORMULA, RECENT, TIMES, Meaning
from hedgerow.threat.layout import Layout

_FIGURES = 3


def _varies_between_repeats(meaning: Meaning) -> bool:
    measures = (*TIMES, RECENT, FORMULA, "sequence base")
    return meaning.measure in measures or meaning.statistic == "rate"


def has_twin(flows: pl.DataFrame, among: pl.DataFrame, layout: Layout) -> Bools:
    varying = {name for name, one in layout.meanings.items() if _varies_between_repeats(one)}
    compared = [name for name in layout.kinds if name not in varying] or list(layout.kinds)

    def keys(frame: pl.DataFrame) -> Ints:
        rounded = pl.col(pl.Float64).round_sig_figs(_FIGURES)
        return feature_hashes(frame.select(compared).with_columns(rounded))

    return np.isin(keys(flows), keys(among))
