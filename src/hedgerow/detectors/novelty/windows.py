"""Sums over a trailing window for many keys at once, in bounded memory.

Logs are written as flows end, so rows may be late. A row is therefore counted into the slot of its
own time, and its window is that slot and the three before, as far as they have arrived. No row's
time has any bearing on other slots.
"""

import base64
from bisect import bisect_right
from collections.abc import Iterable, Mapping

import numpy as np
import polars as pl

from hedgerow.core.arrays import Floats, Ints
from hedgerow.core.quantities import MINUTE
from hedgerow.core.sketch import distinct, stable_hashes

SLOTS = 4  # to a window
MAX_SLOTS = 16_384
MOST = 10**13  # that one row can add, so that no sum overflows
_MOST_SUM = 10**17
INBOUND = 2**50  # added to a key; slot numbers stay below it
_KEY, _TIME, _TURN, _SUMS = 0, 1, 2, 3  # the columns of a window's table

SavedWindow = tuple[int, str]  # the width of its table, and the table's 64-bit integers in Base64
ReleasedSlot = tuple[int, int, str, int]  # its key, flows, a sketch of its peers, and failures


def device_keys(devices: pl.Series) -> Ints:
    return (stable_hashes(devices) >> 3).astype(np.int64)


class Window:
    """Holds the slots that were last added to, sorted by key."""

    def __init__(self, seconds: int, table: Ints) -> None:
        self._seconds, self._table = seconds, table[np.argsort(table[:, _KEY])]

    def save(self, now: float) -> SavedWindow:
        """Slots that only a very late row could still need are left out."""
        recent = self._table[self._table[:, _TIME] >= now - 2 * self._seconds]
        return recent.shape[1], base64.b64encode(recent.astype("<i8").tobytes()).decode()

    def _store(self, rows: Ints) -> Ints:
        """Adds the rows' sums to their slots. Returns where those now are in the table."""
        table = np.concatenate([self._table, rows])
        order = np.argsort(keys := table[:, _KEY].copy(), kind="stable")
        is_last = np.append(np.diff(keys[order]) != 0, True)
        old = np.flatnonzero(~is_last)
        table[order[old + 1], _SUMS:] += table[order[old], _SUMS:].clip(max=_MOST_SUM)
        kept = order[is_last]
        places = np.flatnonzero(kept >= len(self._table))
        self._table = table.take(kept, axis=0)
        return places

    def _totals(self, places: Ints) -> Ints:
        """The sums of the window that ends with each of these slots. Its others lie just before."""
        keys, totals = self._table[:, _KEY].copy(), self._table[places, _SUMS:]
        for back in range(1, SLOTS):
            ages = keys[places] - keys[places - min(back, len(keys))]
            near = np.flatnonzero((places >= back) & (ages > 0) & (ages < SLOTS))
            totals[near] += self._table[places[near] - back, _SUMS:]
        return totals

    def add(self, keys: Ints, times: Floats, amounts: Ints) -> Ints:
        """(rows, amounts): each row's window, itself included. Rows are in time order."""
        times = times.astype(np.int64)
        slots = keys + times // (self._seconds // SLOTS)
        order = np.argsort(slots, kind="stable")
        is_last = np.append(np.diff(slots[order]) != 0, True)
        last, running = order[is_last], np.cumsum(amounts.take(order, axis=0), axis=0)
        ends, turns = running[is_last], self._table[:, _TURN].max(initial=0) + 1 + last
        added = np.diff(ends, axis=0, prepend=0)
        places = self._store(np.column_stack([slots[last], times[last], turns, added]))
        # A row's window is its slot's, less what came after it in that slot.
        running += (self._totals(places) - ends).take(np.cumsum(is_last) - is_last, axis=0)
        if len(turns := self._table[:, _TURN].copy()) > MAX_SLOTS:
            newest = np.flatnonzero(turns >= np.partition(turns, -MAX_SLOTS)[-MAX_SLOTS])
            self._table = self._table.take(newest, axis=0)
        ranks = np.empty_like(order)
        ranks[order] = np.arange(len(order))
        return running.take(ranks, axis=0)


class Windows:
    """Every window by name. Unknown devices have their own, so that a flood from forged addresses
    cannot push out what is known of the others.
    """

    def __init__(self, saved: Mapping[str, SavedWindow] | None = None) -> None:
        self._windows: dict[str, Window] = {}
        for name, (width, text) in (saved or {}).items():
            table = np.frombuffer(base64.b64decode(text), "<i8").reshape(-1, max(width, _SUMS + 1))
            self._windows[name] = Window(max(int(name.rpartition(" ")[2]), MINUTE), table)

    def save(self, now: float) -> dict[str, SavedWindow]:
        return {name: window.save(now) for name, window in self._windows.items()}

    def sums(
        self, name: str, seconds: int, rows: pl.DataFrame, keys: Ints, amounts: pl.DataFrame
    ) -> pl.DataFrame:
        """`amounts`, summed over the window. Rows have `time`, `known`, and `counts` if they do."""
        counts = rows["counts"] & rows["time"].is_not_null()
        if not counts.any():
            zeros = pl.zeros(rows.height, pl.Int64, eager=True)
            return pl.DataFrame(dict.fromkeys(amounts.columns, zeros))
        given = amounts.select(pl.all().cast(pl.Float64).fill_null(0).clip(0, MOST).cast(pl.Int64))
        values, times = given.to_numpy(order="c"), rows["time"].to_numpy()
        sums = np.zeros(values.shape, np.int64)
        for group, is_in in (("known", rows["known"]), ("unknown", ~rows["known"])):
            at = (is_in & counts).arg_true().to_numpy()
            if len(at):
                key = f"{group} {name} {seconds}"
                if key not in self._windows:
                    self._windows[key] = Window(
                        seconds, np.zeros((0, _SUMS + given.width), np.int64)
                    )
                sums[at] = self._windows[key].add(keys[at], times[at], values.take(at, axis=0))
        return pl.from_numpy(sums, schema=amounts.columns, orient="row")

    def is_new(self, name: str, seconds: int, rows: pl.DataFrame, keys: Ints) -> pl.Series:
        """Whether each row's key is the first of its kind in the window."""
        return self.sums(name, seconds, rows, keys, rows.select("counts")).to_series() == 1

    def adopt(self, group: str, slots: Iterable[ReleasedSlot]) -> None:
        """Migrates the minute's counts from state formats 1 and 2."""
        rows = [
            (key, 0, turn, flows, min(flows, int(distinct(int(peers, 16).bit_count()))), failures)
            for turn, (key, flows, peers, failures) in enumerate(slots)
        ]
        if rows:
            self._windows[f"{group} devices {MINUTE}"] = Window(MINUTE, np.array(rows, np.int64))


def rekeyed_from_polars(saved: list[ReleasedSlot], devices: Iterable[str]) -> list[ReleasedSlot]:
    """Migrates state format 1, whose keys began at Polars' hash of the device.

    A slot that belongs to none of these devices could never be found again, and is dropped.
    """
    names = pl.Series(list(devices), dtype=pl.String)
    old = (names.hash() // 8).cast(pl.Int64).to_numpy()
    starts = sorted(zip(old.tolist(), device_keys(names).tolist(), strict=True))
    moved = []
    for key, flows, peers, failures in saved:
        # The nearest start below, for each direction: a real slot number is far below 2**32.
        for offset in (0, INBOUND):
            at = bisect_right(starts, key - offset, key=lambda pair: pair[0]) - 1
            if at >= 0 and key - offset - starts[at][0] < 2**32:
                moved.append((key - starts[at][0] + starts[at][1], flows, peers, failures))
    return moved
