"""Counting distinct values in 256 bytes: each sets one bit of an integer (linear counting).

The count is within a few percent up to some thousands, and stops rising near 17,000.
"""

from collections.abc import Iterable
from functools import reduce
from hashlib import blake2b
from operator import or_
from typing import Any

import numpy as np
import polars as pl

from hedgerow.core.arrays import Ints

_BITS = 2_048


def _hash(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest(), "little")


def stable_hashes(text: pl.Series) -> Ints:
    """64 bits for each value. Unlike Polars' hashes, they can be stored: they never change."""
    if not text.count():
        return np.full(len(text), _hash(""), np.uint64)
    text = text.fill_null("")
    values = text.unique()
    digests = [blake2b(value, digest_size=8).digest() for value in values.cast(pl.Binary).to_list()]
    return text.replace_strict(
        values, pl.Series(np.frombuffer(b"".join(digests), "<u8"))
    ).to_numpy()


def sketch_of(values: Iterable[str]) -> int:
    """Sketches are joined by OR."""
    return reduce(or_, (1 << _hash(text) % _BITS for text in values), 0)


def is_full(sketch: int) -> bool:
    return sketch.bit_count() == _BITS


def distinct(bits_set: Any) -> Ints:
    """The number of values behind a sketch's `bit_count()`, or behind an array of those."""
    filled = np.minimum(bits_set, _BITS - 0.5) / _BITS
    return np.round(-_BITS * np.log1p(-filled)).astype(np.int64)
