"""Checking the tables that callers pass in, and dividing their rows among threads."""

import numpy as np
from numpy.typing import ArrayLike

from hedgerow.core.arrays import Floats
from hedgerow.core.errors import InputError
from hedgerow.core.threads import thread_count


def as_table(x: ArrayLike, columns: int | None = None) -> Floats:
    """`x` as a (rows, columns) array of float32 or float64, without a copy if it is one."""
    table = np.asarray(x)
    if table.ndim != 2 or columns not in (None, table.shape[1]):
        wanted = f"(rows, {columns or 'columns'})"
        raise InputError(f"Expected a table of shape {wanted}, but got {table.shape}.")
    if table.dtype in (np.float32, np.float64):
        return table
    try:
        return table.astype(np.float64)
    except (TypeError, ValueError):
        raise InputError("Expected a table of numbers; encode text columns first.") from None


def row_blocks(rows: int, *, multiple: int, most: int) -> list[slice]:
    """Even slices of about `most` rows or fewer, the same number for each thread."""
    threads = thread_count()
    blocks = max(1, -(-rows // (most * threads))) * threads
    size = max(1, -(-rows // (blocks * multiple))) * multiple
    return [slice(start, min(start + size, rows)) for start in range(0, rows, size)]
