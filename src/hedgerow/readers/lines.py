"""What line-by-line logs share. A parser sets bad lines aside, and its caller decides on them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, TypeVar

import polars as pl

from hedgerow.core.errors import InputError, listed
from hedgerow.core.progress import log
from hedgerow.readers.batch import Batch, Origin
from hedgerow.readers.conn import ONE_WAY_FLAGS
from hedgerow.readers.events import MACS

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

    def take_events(self) -> pl.DataFrame | None:
        """Those of the last block, if its origin asks for context."""
        return None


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


def json_objects(block: bytes) -> tuple[list[bytes], list[int], list[int]]:
    """The lines that look like objects, their numbers, and the numbers of the malformed lines."""
    lines = block.removeprefix(BOM).split(b"\n")
    numbers, malformed = [], []
    for number, line in enumerate(map(bytes.strip, lines)):
        if line.startswith(b"{") and line.endswith(b"}"):
            numbers.append(number)
        elif line:
            malformed.append(number)
    return [lines[number] for number in numbers], numbers, malformed


def read_json_objects(
    objects: list[bytes], schema: Mapping[str, pl.DataType]
) -> tuple[pl.DataFrame, list[int]]:
    """The objects that can be read, and the indices of the others."""
    if not objects:
        return pl.DataFrame(schema=schema), []
    parts, refused = read_skipping_bad_rows(
        objects, lambda some: pl.read_ndjson(b"\n".join(some), schema=dict(schema))
    )
    return pl.concat([pl.DataFrame(schema=schema), *parts]), refused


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
            new = [key for key in frame.columns if key not in (*columns, ONE_WAY_FLAGS, *MACS)]
            if new and columns:
                log.warning(f"{listed(new)} is absent from the start of {name}, so it is not used.")
            columns += new
            yield Batch(frame, parser.origin, rows, events=parser.take_events())
            rows += frame.height
        lines += block.count(b"\n")
    if not columns:
        raise InputError(f"{name} ends before it names its columns.")
    if not rows and parser.origin.format == "suricata":
        log.warning(f"{name} has no flow events; enable the eve-log type 'flow' in Suricata.")
