"""Single columns that nearly give the label."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from hedgerow.core.arrays import Bools, Ints
from hedgerow.flows.census import Census, feature_hashes
from hedgerow.flows.rows import group_numbers
from hedgerow.flows.values import as_text

FLAG_FROM = 0.95
_FEWEST = 10  # of each side


@dataclass(frozen=True)
class LabelLeak:
    column: str
    accuracy: float
    balanced_accuracy: float


def _cells(values: pl.Series) -> Ints:
    """A small code for each value: quantile bins for numbers, the value itself for text."""
    if values.dtype == pl.String:
        numbers = values.cast(pl.Float64, strict=False)
        if numbers.null_count() > len(values) / 2:
            return as_text(values).fill_null("").rank("dense").to_numpy()
        values = numbers
    ranks = values.fill_null(-np.inf).rank("min").to_numpy().astype(np.int64)
    return ranks * int(np.clip(len(values) // 25, 4, 500)) // (len(values) + 1)


def _held_out_guesses(cells: Ints, attack: Bools) -> Bools:
    """Each half's labels, guessed from the commoner side of the same cell in the other half."""
    half = np.random.default_rng([len(cells), 7]).random(len(cells)) < 0.5
    vote = np.where(attack, 1 / attack.mean(), -1 / (1 - attack.mean()))
    guesses = np.empty(len(cells), bool)
    for known in (half, ~half):
        lean = np.bincount(cells[known], vote[known], minlength=cells.max() + 1)
        guesses[~known] = lean[cells[~known]] > 0
    return guesses


def _leaks(frame: pl.DataFrame, attack: Bools) -> Iterator[LabelLeak]:
    for values in frame:
        right = _held_out_guesses(_cells(values), attack) == attack
        balanced = (right[attack].mean() + right[~attack].mean()) / 2
        if balanced >= FLAG_FROM:
            yield LabelLeak(values.name, float(right.mean()), float(balanced))


def _enough(attack: Bools) -> bool:
    return min(attack.sum(), (~attack).sum()) >= _FEWEST


def find_leaks(census: Census, features: Collection[str]) -> list[LabelLeak]:
    """Columns that alone reach a balanced accuracy of 0.95, worst first.

    Features are judged on distinct flows, or one repeated flood would make them all look
    telling. Identifiers are judged on all rows.
    """
    sample, attack = census.sample, census.sample_class_index >= census.rows.classes.benign
    if not _enough(attack):
        return []
    own = sample.select(list(features))
    distinct, _ = group_numbers(feature_hashes(own), attack)
    if not _enough(attack[distinct]):
        distinct = np.arange(len(attack))
    leaks = [*_leaks(own[distinct], attack[distinct]), *_leaks(sample.drop(own.columns), attack)]
    return sorted(leaks, key=lambda leak: -leak.balanced_accuracy)
