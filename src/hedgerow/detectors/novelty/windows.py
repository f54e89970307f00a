"""Each device's flows, peers and failures over the trailing minute, in bounded memory.

Logs are written as flows end, so rows are out of order. A flow is therefore counted into the slot
of its start time, and its window is that slot and those just before, as far as they have arrived.
"""

from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Iterable
from typing import Annotated

import numpy as np
import polars as pl
from pydantic import Field

from hedgerow.core.arrays import Ints
from hedgerow.core.sketch import distinct, sketch_bits, stable_hashes

SLOT_SECONDS = 15  # four slots make the window
MAX_SLOTS = 8_192
MEASURES = ("flows", "peers", "failures")


SavedSlot = tuple[int, int, Annotated[str, Field(pattern="^[0-9a-f]+$")], int]
"""Its key, flows, the sketch of its peers in hexadecimal, and failures."""

_INBOUND = 2**50  # added to a key; slot numbers stay below it


def _device_keys(devices: pl.Series) -> Ints:
    """A slot's key is this, plus _INBOUND for that direction, plus the slot's number."""
    return (stable_hashes(devices) >> 3).astype(np.int64)


def rekeyed_from_polars(saved: list[SavedSlot], devices: Iterable[str]) -> list[SavedSlot]:
    """Migrates state format 1, whose keys began at Polars' hash of the device.

    A slot that belongs to none of these devices could never be found again, and is dropped.
    """
    names = pl.Series(list(devices), dtype=pl.String)
    old = (names.hash() // 8).cast(pl.Int64).to_numpy()
    starts = sorted(zip(old.tolist(), _device_keys(names).tolist(), strict=True))
    moved = []
    for key, flows, peers, failures in saved:
        # The nearest start below, for each direction: a real slot number is far below 2**32.
        for offset in (0, _INBOUND):
            at = bisect_right(starts, key - offset, key=lambda pair: pair[0]) - 1
            if at >= 0 and key - offset - starts[at][0] < 2**32:
                moved.append((key - starts[at][0] + starts[at][1], flows, peers, failures))
    return moved


class RateWindows:
    """Flows are taken strictly in turn, so where batches begin and end makes no difference."""

    def __init__(self, saved: Iterable[SavedSlot] = ()) -> None:
        self._slots: OrderedDict[int, list[int]] = OrderedDict(
            (key, [flows, int(peers, 16), failures]) for key, flows, peers, failures in saved
        )

    def save(self) -> list[SavedSlot]:
        return [(key, one[0], f"{one[1]:x}", one[2]) for key, one in self._slots.items()]

    def count(self, seen: pl.DataFrame) -> np.ndarray:
        """(rows, 3): the MEASURES of each flow's window, itself included. Times must be set."""
        slot = (pl.col("time").clip(0, 1e15) // SLOT_SECONDS).cast(pl.Int64)
        within_device = seen.select(slot + pl.col("inbound") * _INBOUND).to_series().to_numpy()
        keys = (_device_keys(seen["device"]) + within_device).tolist()
        slots, find, counts = self._slots, self._slots.get, []
        for key, peer_bit, failed in zip(
            keys, sketch_bits(seen["peer"]), seen["failed"].to_list(), strict=True
        ):
            if (now := find(key)) is None:
                now = slots[key] = [0, 0, 0]
                if len(slots) > MAX_SLOTS:
                    slots.popitem(last=False)
            flows, peers, failures = now[:] = now[0] + 1, now[1] | peer_bit, now[2] + failed
            for earlier in (find(key - 1), find(key - 2), find(key - 3)):
                if earlier:
                    flows += earlier[0]
                    peers |= earlier[1]
                    failures += earlier[2]
            counts += [flows, peers.bit_count(), failures]
        table = np.array(counts, np.int64).reshape(-1, len(MEASURES))
        table[:, 1] = np.minimum(distinct(table[:, 1]), table[:, 0])
        return table
