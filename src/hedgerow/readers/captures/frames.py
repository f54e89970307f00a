"""Captured frames, as a file or an interface gives them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

PCAP_UNITS = {b"\xa1\xb2\xc3\xd4": 1e6, b"\xa1\xb2\x3c\x4d": 1e9}  # in a second, by magic number
PCAPNG = b"\x0a\x0d\x0d\x0a"
ETHERNET, RAW_IP = 1, 101  # link types

FRAME = np.dtype(
    [
        ("time", "f8"),
        ("start", "i8"),  # in the data
        ("captured", "i8"),
        ("length", "i8"),  # on the wire
        ("link", "i8"),
    ]
)


class Frames(NamedTuple):
    data: bytes
    places: np.ndarray  # of FRAME


def is_capture(head: bytes) -> bool:
    return head[:4] == PCAPNG or head[:4] in PCAP_UNITS or head[:4][::-1] in PCAP_UNITS


def joined_frames(parts: Sequence[Frames]) -> Frames:
    """Only the bytes that the frames lie in are copied. No part may be empty."""
    if len(parts) == 1:
        return parts[0]
    pieces, places, size = [], [], 0
    for data, own in parts:
        first, last = own["start"].min(), (own["start"] + own["captured"]).max()
        pieces.append(memoryview(data)[first:last])
        places.append(own.copy())
        places[-1]["start"] += size - first
        size += last - first
    return Frames(b"".join(pieces), np.concatenate(places))
