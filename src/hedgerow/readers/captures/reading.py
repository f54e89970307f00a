"""Flows from capture files."""

import tempfile
import zipfile
from collections.abc import Iterator, MutableMapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from hedgerow.core.errors import InputError
from hedgerow.core.files import naming_failures
from hedgerow.core.progress import log
from hedgerow.readers.archives import contents
from hedgerow.readers.batch import Batch, Origin
from hedgerow.readers.captures.frames import Frames, joined_frames
from hedgerow.readers.captures.merging import merged
from hedgerow.readers.clock import MEDIAN_WINDOW
from hedgerow.readers.streams import InputFile

INTERIM_SECONDS = 60
_METERED_AT_ONCE = 2**20  # bytes
_HEAD_BYTES, _CHUNK_BYTES = 2**16, 2**18  # small, as many files may be open at once


def _gathered(frames: Iterator[Frames]) -> Iterator[Frames]:
    parts, size = [], 0
    for part in frames:
        parts.append(part)
        size += int(part.places["captured"].sum()) + part.places.nbytes
        if size >= _METERED_AT_ONCE:
            yield joined_frames(parts)
            parts, size = [], 0
    if parts:
        yield joined_frames(parts)


def _metered(frames: Iterator[Frames], origin: Origin) -> Iterator[Batch]:
    from hedgerow.readers.captures.meter import Meter

    meter = Meter(origin, INTERIM_SECONDS if origin.with_context else np.inf)
    for some in _gathered(frames):
        meter.take(some)
        while meter.end_idle():
            yield meter.release()
    if meter.faults and not meter.understood:
        raise InputError(f"No packet of {origin.name} was understood: {meter.faults_in_words()}.")
    while meter.end_idle(np.inf):
        yield meter.release()
    yield meter.release()
    if meter.repeated:
        log.info(f"{meter.repeated:,} packets of {origin.name} are repeats, and count once.")
    if meter.faults:
        log.warning(
            f"{meter.faults.total():,} packets of {origin.name} were not understood, "
            f"and are in no flow: {meter.faults_in_words()}."
        )


def read_capture(file: InputFile, content: Iterator[bytes]) -> Iterator[Batch]:
    from hedgerow.readers.captures.files import CaptureFile

    return _metered(CaptureFile(file.name).read(content), file.origin())


def _within_reach(file: InputFile, content: Iterator[bytes], copy: Path) -> InputFile:
    """A zip's members can be opened one by one. Those of other archives are copied out."""
    if not file.members or (len(file.members) == 1 and zipfile.is_zipfile(file.path)):
        return file
    with naming_failures(str(copy)), copy.open("wb") as stream:
        stream.writelines(content)
    return replace(file, path=copy, members=())


def read_captures(
    files: Sequence[InputFile], bytes_read: MutableMapping[str, int] | None = None
) -> Iterator[Batch]:
    """The files as one capture, merged by time.

    `bytes_read` says, by location, how much of each file to pass over. It is brought up to date.
    """
    from hedgerow.readers.captures.files import CaptureFile

    offsets = {} if bytes_read is None else bytes_read

    def frames(file: InputFile, location: str) -> Iterator[Frames]:
        capture = CaptureFile(file.name, offsets.get(location, 0))
        for _, content in contents([file], _CHUNK_BYTES):
            yield from capture.read(content)
        offsets[location] = capture.offset

    def start(file: InputFile) -> float:
        capture = CaptureFile(file.name)
        for _, content in contents([file], _HEAD_BYTES):
            for chunk in content:
                for first in capture.take(chunk):
                    return float(first.places["time"][:MEDIAN_WINDOW].min())
        return 0.0

    origin = files[0].origin()
    if len(files) == 1:
        yield from _metered(frames(files[0], origin.location), origin)
        return
    origin.name += f" and {len(files) - 1:,} more"
    with tempfile.TemporaryDirectory() as folder:
        reachable = {
            file.location: _within_reach(file, content, Path(folder, str(number)))
            for number, (file, content) in enumerate(contents(files, _HEAD_BYTES))
        }
        captures = [(start(file), frames(file, place)) for place, file in reachable.items()]
        yield from _metered(merged(captures), origin)
