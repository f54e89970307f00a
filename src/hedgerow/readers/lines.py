"""What line-by-line logs share. A parser sets bad lines aside, and its caller decides on them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import polars as pl

from hedgerow.core.errors import InputError, listed
from hedgerow.core.progress import log
from hedgerow.readers.batch import Batch, Origin
from hedgerow.readers.conn import ONE_WAY_FLAGS

BOM = b"\xef\xbb\xbf"
Items = TypeVar("Items", list[bytes], pl.DataFrame)
Result = TypeVar("Result")


class Parsed(NamedTuple):
    frames: list[pl.DataFrame]  # none until the columns are known
    malformed: list[int]  # lines of the block, counted from 0


class LineParser(ABC):
    """Takes one log's blocks of whole lines, in order."""

    def __init__(self, origin: Origin) -> None:
        self.origin = origin

    @abstractmethod
    def parse(self, block: bytes) -> Parsed: ...

    @property
    def header(self) -> bytes:
        """Lines that would ready a new parser to go on from here."""
        return b""


def read_skipping_bad_rows(
    items: Items, read: Callable[[Items], Result], start: int = 0
) -> tuple[list[Result], list[int]]:
    """What `read` makes of the items, and the indices of those that it refuses, by halving."""
    try:
        return [read(items)], []
    except (InputError, pl.exceptions.PolarsError):
        if len(items) <= 1:
            return [], [start]
    half = len(items) // 2
    early, late = (
        read_skipping_bad_rows(items[:half], read, start),
        read_skipping_bad_rows(items[half:], read, start + half),
    )
    return early[0] + late[0], early[1] + late[1]


def read_log(parser: LineParser, blocks: Iterator[bytes]) -> Iterator[Batch]:
    """Refuses a malformed line, unless it is the unfinished last one of a log in use."""
    name, rows, lines = parser.origin.name, 0, 0
    columns: list[str] = []
    for block in blocks:
        frames, malformed = parser.parse(block)
        if malformed and block.endswith(b"\n"):
            raise InputError(
                f"Line {lines + malformed[0] + 1:,} of {name} is malformed; mend or remove it."
            )
        if malformed:
            log.warning(f"The last line of {name} is unfinished, and was left out.")
        for frame in frames:
            new = [key for key in frame.columns if key not in columns and key != ONE_WAY_FLAGS]
            if new and columns:
                log.warning(f"{listed(new)} is absent from the start of {name}, so it is not used.")
            columns += new
            yield Batch(frame, parser.origin, rows)
            rows += frame.height
        lines += block.count(b"\n")
    if not columns:
        raise InputError(f"{name} ends before it names its columns.")
    if not rows and parser.origin.format == "suricata":
        log.warning(f"{name} has no flow events; enable the eve-log type 'flow' in Suricata.")
