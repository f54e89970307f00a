"""The frames of pcap and pcapng files."""

import struct
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from hedgerow.core.errors import InputError
from hedgerow.core.progress import log
from hedgerow.readers.captures.frames import FRAME, PCAP_UNITS, PCAPNG, Frames
from hedgerow.trees.kernels.jit import checked, checked_kernel, int64

MAX_RECORD_BYTES = 16 * 2**20
MAX_INTERFACES = 4_096
_AT_ONCE = 32_768  # frames
_SECTION, _INTERFACE, _OLD_PACKET, _SIMPLE_PACKET, _PACKET = 0x0A0D0D0A, 1, 2, 3, 6
_RESOLUTION, _TIME_OFFSET = 9, 14  # an interface's options
_INCOMPLETE, _FULL, _DESCRIPTION, _DAMAGED = range(4)  # why a walk stopped
_LINK = np.dtype([("link", "i8"), ("units", "f8"), ("offset", "f8")])


@checked
def _word(data: np.ndarray, at: int, is_big: bool) -> int:
    a, b, c, d = int64(data[at]), int64(data[at + 1]), int64(data[at + 2]), int64(data[at + 3])
    return a << 24 | b << 16 | c << 8 | d if is_big else d << 24 | c << 16 | b << 8 | a


@checked_kernel
def _walk_records(
    data: np.ndarray, at: int, is_big: bool, links: np.ndarray, out: np.ndarray
) -> tuple[int, int, int]:
    """Returns how many frames it found, where it stopped, and why."""
    for count in range(len(out)):
        if at + 16 > len(data):
            return count, at, _INCOMPLETE
        captured = _word(data, at + 8, is_big)
        if captured > MAX_RECORD_BYTES:
            return count, at, _DAMAGED
        if at + 16 + captured > len(data):
            return count, at, _INCOMPLETE
        frame = out[count]
        frame.time = _word(data, at, is_big) + _word(data, at + 4, is_big) / links[0].units
        frame.start, frame.captured, frame.link = at + 16, captured, links[0].link
        frame.length = _word(data, at + 12, is_big)
        at += 16 + captured
    return len(out), at, _FULL


@checked_kernel
def _walk_blocks(
    data: np.ndarray, at: int, is_big: bool, links: np.ndarray, out: np.ndarray
) -> tuple[int, int, int]:
    """The same for pcapng. It stops at a block that describes a section or an interface."""
    count = 0
    while count < len(out):
        if at + 12 > len(data):
            return count, at, _INCOMPLETE
        kind, size = _word(data, at, is_big), _word(data, at + 4, is_big)
        if kind == _SECTION:
            is_big = data[at + 8] == 0x1A
            size = _word(data, at + 4, is_big)
        if size < 12 or size > MAX_RECORD_BYTES:
            return count, at, _DAMAGED
        if at + size > len(data):
            return count, at, _INCOMPLETE
        if _word(data, at + size - 4, is_big) != size:
            return count, at, _DAMAGED
        if kind in (_SECTION, _INTERFACE):
            return count, at, _DESCRIPTION if size >= 20 else _DAMAGED
        frame = out[count]
        if kind == _SIMPLE_PACKET:  # which has no time
            if size < 16 or len(links) == 0:
                return count, at, _DAMAGED
            frame.time = out[count - 1].time if count else 0.0
            frame.start, frame.length = at + 12, _word(data, at + 8, is_big)
            frame.captured, frame.link = min(frame.length, size - 16), links[0].link
            count += 1
        elif kind in (_PACKET, _OLD_PACKET):
            number = _word(data, at + 8, is_big)
            if kind == _OLD_PACKET:
                number = number >> 16 if is_big else number & 0xFFFF
            if size < 32 or number >= len(links) or _word(data, at + 20, is_big) > size - 32:
                return count, at, _DAMAGED
            link = links[number]
            high, low = _word(data, at + 12, is_big), _word(data, at + 16, is_big)
            frame.time = link.offset + (high * 2.0**32 + low) / link.units
            frame.start, frame.captured = at + 28, _word(data, at + 20, is_big)
            frame.length, frame.link = _word(data, at + 24, is_big), link.link
            count += 1
        at += size
    return count, at, _FULL


def _interface(body: bytes, order: str) -> tuple[int, float, float]:
    units, offset, at = 1e6, 0, 8
    with suppress(struct.error, IndexError):  # where its options end
        while True:
            code, size = struct.unpack_from(f"{order}HH", body, at)
            if code == _RESOLUTION:
                units = (2.0 if body[at + 4] & 0x80 else 10.0) ** (body[at + 4] & 0x7F)
            elif code == _TIME_OFFSET:
                [offset] = struct.unpack_from(f"{order}q", body, at + 4)
            at += 4 + size + -size % 4
    return struct.unpack_from(f"{order}H", body)[0], units, offset


class CaptureFile:
    """Takes a file's bytes in chunks of any size."""

    def __init__(self, name: str, read_before: int = 0) -> None:
        """Frames that begin within the first `read_before` bytes are passed over."""
        self._name, self._read_before = name, read_before
        self._rest, self.offset = b"", 0  # what is not yet a whole record, and where it began
        self._has_blocks: bool | None = None
        self._order, self._links = "<", np.zeros(0, _LINK)

    def _begin(self, data: bytes) -> int:
        self._has_blocks = data.startswith(PCAPNG)
        if self._has_blocks:
            return 0
        self._order = ">" if data[:4] in PCAP_UNITS else "<"
        units = PCAP_UNITS[data[:4] if self._order == ">" else data[:4][::-1]]
        [link] = struct.unpack_from(f"{self._order}I", data, 20)
        self._links = np.array([(link & 0xFFFF, units, 0)], _LINK)
        return 24

    def _describe(self, data: bytes, at: int) -> int:
        """Takes in a section's or an interface's block, and returns its size."""
        if is_section := data.startswith(PCAPNG, at):
            self._order, self._links = ">" if data[at + 8] == 0x1A else "<", self._links[:0]
        [size] = struct.unpack_from(f"{self._order}I", data, at + 4)
        if len(self._links) >= MAX_INTERFACES:
            raise InputError(f"{self._name} has over {MAX_INTERFACES:,} interfaces, the limit.")
        if not is_section:
            link = _interface(data[at + 8 : at + size - 4], self._order)
            self._links = np.append(self._links, np.array([link], _LINK))
        return int(size)

    def take(self, chunk: bytes) -> Iterator[Frames]:
        data, at, stop = self._rest + chunk, 0, _FULL
        if self._has_blocks is None:
            at, stop = (0, _INCOMPLETE) if len(data) < 24 else (self._begin(data), _FULL)
        walk = _walk_blocks if self._has_blocks else _walk_records
        places = np.empty(min(_AT_ONCE, 1 + len(data) // 16), FRAME)
        while stop != _INCOMPLETE:
            count, at, stop = walk(
                np.frombuffer(data, np.uint8), at, self._order == ">", self._links, places
            )
            new = places[:count][places["start"][:count] > self._read_before - self.offset]
            if len(new):
                yield Frames(data, new)
            if stop == _DAMAGED:
                raise InputError(
                    f"{self._name} is damaged at byte {self.offset + at:,}; mend it with pcapfix."
                )
            if stop == _DESCRIPTION:
                at += self._describe(data, at)
        self._rest, self.offset = data[at:], self.offset + at

    def read(self, content: Iterator[bytes]) -> Iterator[Frames]:
        for chunk in content:
            yield from self.take(chunk)
        if self._rest:
            log.warning(f"{self._name} ends in the middle of a packet; the whole ones were read.")
