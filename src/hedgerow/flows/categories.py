"""Numbering a category's cells, whichever way each is spelt."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from hedgerow.core.arrays import Ints
from hedgerow.readers.names import folded

# Folding costs far more than looking up, and attacks score the same few spellings over and over.
_folded: dict[str | None, str | None] = {}
_MOST_REMEMBERED = 10_000


def _fold(spellings: set[str | None]) -> dict[str | None, str | None]:
    found = {one: _folded[one] for one in spellings if one in _folded}
    if new := list(spellings - found.keys()):
        text = pl.select(folded(pl.lit(pl.Series(new, dtype=pl.String)))).to_series()
        found.update(zip(new, text, strict=True))
        if len(_folded) + len(new) <= _MOST_REMEMBERED:
            _folded.update(found)
    return found


def category_codes(text: pl.Series, values: Sequence[str], missing: str | None = None) -> Ints:
    """Each cell's index in the folded `values`, or -1. A missing cell is read as `missing`."""
    cells = text.to_list()
    spelt = {cell: missing if cell is None else cell for cell in set(cells)}
    folds = _fold(set(spelt.values()))
    places: dict[str | None, int] = {value: place for place, value in enumerate(values)}
    codes = {cell: places.get(folds[spelling], -1) for cell, spelling in spelt.items()}
    return np.fromiter(map(codes.__getitem__, cells), np.int32, len(cells))
