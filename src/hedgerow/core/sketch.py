"""Counting distinct values in 256 bytes: each sets one bit of an integer (linear counting).

The count is within a few percent up to some thousands, and stops rising near 17,000.
"""

from hashlib import blake2b
from typing import Any

import numpy as np
import polars as pl

from hedgerow.core.arrays import Ints

_BITS = 2_048
_SINGLE_BITS = np.array([1 << bit for bit in range(_BITS)], dtype=object)


def stable_hashes(text: pl.Series) -> Ints:
    """64 bits for each value. Unlike Polars' hashes, they can be stored: they never change."""
    text = text.fill_null("")
    values = text.unique()
    if values.is_empty():
        return np.zeros(0, np.uint64)
    digests = [blake2b(value, digest_size=8).digest() for value in values.cast(pl.Binary).to_list()]
    return text.replace_strict(
        values, pl.Series(np.frombuffer(b"".join(digests), "<u8"))
    ).to_numpy()


def sketch_bit(text: str) -> int:
    """What to OR into a sketch."""
    digest = blake2b(text.encode(), digest_size=8).digest()
    return 1 << int.from_bytes(digest, "little") % _BITS


def sketch_bits(text: pl.Series) -> list[int]:
    """`sketch_bit` of each value."""
    return _SINGLE_BITS[stable_hashes(text) % _BITS].tolist()


def distinct(bits_set: Any) -> Ints:
    """The number of values behind a sketch's `bit_count()`, or behind an array of those."""
    filled = np.minimum(bits_set, _BITS - 0.5) / _BITS
    return np.round(-_BITS * np.log1p(-filled)).astype(np.int64)
