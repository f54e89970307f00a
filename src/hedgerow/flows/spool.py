"""More rows than fit in memory, kept as a list of frames in a temporary file."""

import io
import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator

import polars as pl


class Spool:
    """It can be read any number of times. The file has no name, and goes when the spool does."""

    def __init__(self, frames: Iterable[pl.DataFrame] = ()) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._places: list[tuple[int, int]] = []  # each frame's offset and size
        self.rows = 0
        for frame in frames:
            self.append(frame)

    def append(self, frame: pl.DataFrame) -> int:
        """Returns the frame's index."""
        frame.write_ipc_stream(content := io.BytesIO(), compression="lz4")
        start = self._file.seek(0, os.SEEK_END)
        self._places.append((start, self._file.write(content.getbuffer())))
        self.rows += frame.height
        return len(self._places) - 1

    def read(self, index: int, columns: list[str] | None = None) -> pl.DataFrame:
        start, size = self._places[index]
        self._file.seek(start)
        return pl.read_ipc_stream(self._file.read(size), columns=columns)

    def frames(self, columns: list[str] | None = None) -> Iterator[pl.DataFrame]:
        return (self.read(index, columns) for index in range(len(self._places)))

    def __iter__(self) -> Iterator[pl.DataFrame]:
        return self.frames()


def in_runs(frames: Iterable[pl.DataFrame], rows: int) -> Iterator[pl.DataFrame]:
    """The same rows in frames of this height, apart from the last. None is empty."""
    held: pl.DataFrame | None = None
    for frame in frames:
        held = frame if held is None else pl.concat([held, frame])
        while held.height >= rows:
            yield held[:rows].rechunk()
            held = held[rows:]
    if held is not None and held.height:
        yield held.rechunk()


class Partitions:
    """Rows in several parts, so that those of one key are in one part, and keep their order."""

    def __init__(self, frames: Iterable[pl.DataFrame], key: str, count: int) -> None:
        self._spool = Spool()
        self._indexes: dict[int, list[int]] = {}
        for frame in frames:
            for (part,), rows in frame.group_by(pl.col(key).hash().alias("\0part") % count):
                self._indexes.setdefault(part, []).append(self._spool.append(rows))

    def __iter__(self) -> Iterator[pl.DataFrame]:
        return (pl.concat(map(self._spool.read, part)) for part in self._indexes.values())
