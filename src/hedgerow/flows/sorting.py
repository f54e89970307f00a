"""Sorting more rows than fit in memory: sorted runs go to a temporary file, and are then merged."""

from collections.abc import Callable, Iterable, Iterator

import polars as pl

from hedgerow.flows.spool import Spool

_RUN_ROWS, _PIECE_ROWS, _GIVEN_ROWS = 40_000, 2_000, 20_000
_KEY, _TURN = "\0key", "\0turn"


def _sorted(parts: list[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(parts, how="diagonal_relaxed").sort(_KEY, _TURN)


class Sorter:
    """Rows with equal keys stay in the order in which they came."""

    def __init__(self) -> None:
        self.rows = 0
        self._held: list[pl.DataFrame] = []
        self._spool: Spool | None = None
        self._pieces: list[tuple[float, int, int]] = []  # first key and turn, index in the spool

    def add(self, frame: pl.DataFrame, keys: pl.Series) -> None:
        turns = pl.int_range(self.rows, self.rows + frame.height, eager=True)
        self._held.append(frame.with_columns(keys.alias(_KEY), turns.alias(_TURN)))
        self.rows += frame.height
        if sum(part.height for part in self._held) >= _RUN_ROWS:
            self._spill()

    def _spill(self) -> None:
        spool = self._spool = self._spool or Spool()
        run, self._held = _sorted(self._held), []
        for piece in run.iter_slices(_PIECE_ROWS):
            self._pieces.append((piece[_KEY][0], piece[_TURN][0], spool.append(piece)))

    def _merged(self, spool: Spool) -> Iterator[pl.DataFrame]:
        """A piece is read only when its first row is the next one due."""
        waiting: list[pl.DataFrame] = []
        unsorted, keys = 0, pl.col(_KEY)
        for key, turn, index in sorted(self._pieces):
            if unsorted >= _GIVEN_ROWS:
                rows = _sorted(waiting)
                is_due = (keys < key) | ((keys == key) & (pl.col(_TURN) < turn))
                due = rows.select(is_due.sum()).item()
                # Only whole parts are given, as each costs its reader the same to start on.
                due -= due % _GIVEN_ROWS
                waiting, unsorted = [rows[due:]], min(rows.height - due, _GIVEN_ROWS // 2)
                yield rows[:due]
            waiting.append(spool.read(index))
            unsorted += waiting[-1].height
        yield _sorted(waiting)

    def drain(self) -> Iterator[pl.DataFrame]:
        """All that was added, in order and a part at a time. It is then empty."""
        if self._spool and self._held:
            self._spill()
        runs: Iterable[pl.DataFrame] = [_sorted(self._held)] if self._held else []
        if self._spool:
            runs = self._merged(self._spool)
        try:
            for run in runs:
                yield from run.drop(_KEY, _TURN).iter_slices(_GIVEN_ROWS)
        finally:
            self.rows, self._held, self._spool, self._pieces = 0, [], None, []


def sorted_by(
    keys: Callable[[pl.DataFrame], pl.Series], frames: Iterable[pl.DataFrame]
) -> Iterator[pl.DataFrame]:
    sorter = Sorter()
    for frame in frames:
        sorter.add(frame, keys(frame))
    return sorter.drain()
