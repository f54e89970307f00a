"""Each frame's IP and transport headers. Sizes come from the headers, whatever was captured."""

from typing import Any

import numpy as np

from hedgerow.readers.captures.frames import Frames
from hedgerow.readers.captures.links import CUT_SHORT, DAMAGED, UNDERSTOOD, find_ip_header, short
from hedgerow.readers.conn import MAX_EPOCH_SECONDS
from hedgerow.trees.kernels.jit import checked, checked_kernel, int64

ICMP, TCP, UDP, ICMP_6 = 1, 6, 17, 58
WHOLE, FIRST_FRAGMENT, LATER_FRAGMENT = range(3)
_FRAGMENT_HEADER, _AUTHENTICATION_HEADER, _OPTION_HEADERS = 44, 51, (0, 43, 60)
_MAPPED = 0xFFFF << 32  # IPv4 is held as ::ffff:a.b.c.d

ADDRESSES = [(f"{end}_{half}", "i8") for end in ("source", "target") for half in ("high", "low")]
ADDRESSES += [("source_mac", "i8"), ("target_mac", "i8")]
ADDRESSES += [("source_port", "i4"), ("target_port", "i4"), ("protocol", "i4")]
PACKET = np.dtype(
    [
        *ADDRESSES,
        ("time", "f8"),
        ("size", "i8"),  # from the IP header on
        ("count", "i8"),  # of the packets that it stands for
        ("digest", "i8"),  # of all that a router leaves unchanged
        ("datagram", "i8"),  # the identification that its fragments share
        ("sequence", "i8"),
        ("payload", "i8"),  # where it begins in the data
        ("payload_captured", "i4"),
        ("payload_size", "i4"),
        ("stream", "i8"),  # one direction of one conversation
        ("status", "u1"),
        ("fragment", "u1"),
        ("flags", "u1"),
        ("application", "u1"),
    ],
    align=True,
)


@checked
def mixed(digest: int, value: int) -> int:
    digest = (digest ^ value) * 0x2545F4914F6CDD1D
    return digest ^ (digest >> 29 & 0x7FFFFFFFF)


@checked
def _long(data: np.ndarray, at: int) -> int:
    return short(data, at) << 16 | short(data, at + 2)


@checked
def _read_ipv4(data: np.ndarray, at: int, length: int, packet: Any) -> int:
    """Returns where the transport header begins. `length` is the packet's on the wire."""
    header = 4 * (int64(data[at]) & 15)
    packet.size = short(data, at + 2) or length  # 0 where the network card does the segmenting
    if header < 20:
        packet.status = DAMAGED
    packet.protocol = data[at + 9]
    packet.source_low = _MAPPED | _long(data, at + 12)
    packet.target_low = _MAPPED | _long(data, at + 16)
    packet.datagram = int64(data[at + 9]) << 32 | short(data, at + 4)
    place = short(data, at + 6) & 0x3FFF
    packet.digest = place
    if place:
        packet.fragment = LATER_FRAGMENT if place & 0x1FFF else FIRST_FRAGMENT
    return at + header


@checked
def _read_ipv6(data: np.ndarray, at: int, end: int, length: int, packet: Any) -> int:
    packet.size, kind = 40 + short(data, at + 4), int64(data[at + 6])
    if packet.size == 40 and kind in (0, TCP):  # a jumbogram, or the card does the segmenting
        packet.size = length
    packet.source_high = _long(data, at + 8) << 32 | _long(data, at + 12)
    packet.source_low = _long(data, at + 16) << 32 | _long(data, at + 20)
    packet.target_high = _long(data, at + 24) << 32 | _long(data, at + 28)
    packet.target_low = _long(data, at + 32) << 32 | _long(data, at + 36)
    at += 40
    while kind in _OPTION_HEADERS or kind in (_FRAGMENT_HEADER, _AUTHENTICATION_HEADER):
        if at + 8 > end:
            packet.status = CUT_SHORT
            break
        size = 8 * (int64(data[at + 1]) + 1)
        if kind == _AUTHENTICATION_HEADER:
            size = 4 * (int64(data[at + 1]) + 2)
        elif kind == _FRAGMENT_HEADER:
            size, packet.digest, packet.datagram = 8, short(data, at + 2), _long(data, at + 4)
            packet.fragment = LATER_FRAGMENT if packet.digest >> 3 else FIRST_FRAGMENT
        kind, at = int64(data[at]), at + size
        if packet.fragment == LATER_FRAGMENT:
            break
    packet.protocol = kind
    return at


@checked
def _read_transport(data: np.ndarray, at: int, end: int, size: int, packet: Any) -> None:
    """`size` is the segment's, of which what lies before `end` was captured."""
    is_icmp = packet.protocol in (ICMP, ICMP_6)
    if packet.fragment == LATER_FRAGMENT or not (is_icmp or packet.protocol in (TCP, UDP)):
        return
    if at + (2 if is_icmp else 4) > end:
        packet.status = DAMAGED if size < 4 else CUT_SHORT
    elif is_icmp:
        packet.source_port, packet.target_port = data[at], data[at + 1]
    else:
        packet.source_port, packet.target_port, header = short(data, at), short(data, at + 2), 8
        if packet.protocol == TCP:
            if at + 14 > end:
                return
            packet.sequence, packet.flags = _long(data, at + 4), data[at + 13]
            header = max(20, 4 * (int64(data[at + 12]) >> 4))
        packet.payload, packet.payload_size = at + header, max(0, size - header)
        packet.payload_captured = max(0, end - at - header)


@checked
def _digest(data: np.ndarray, words: np.ndarray, at: int, end: int, packet: Any) -> int:
    digest = mixed(mixed(packet.digest, packet.datagram), packet.size << 8 | packet.protocol)
    digest = mixed(mixed(digest, packet.source_high), packet.source_low)
    digest = mixed(mixed(digest, packet.target_high), packet.target_low)
    while at + 8 <= end:
        digest, at = mixed(digest, words[at]), at + 8
    for place in range(at, end):
        digest = mixed(digest, int64(data[place]))
    return digest


@checked
def _read_packet(data: np.ndarray, words: np.ndarray, frame: Any, packet: Any) -> None:
    end = frame.start + frame.captured
    status, start = find_ip_header(data, frame.link, frame.start, end, packet)
    packet.status = status if 0 <= frame.time < MAX_EPOCH_SECONDS else DAMAGED
    if packet.status != UNDERSTOOD:
        return
    version = int64(data[start]) >> 4 if start < end else 4
    if version not in (4, 6):
        packet.status = DAMAGED
        return
    if start + (20 if version == 4 else 40) > end:
        packet.status = CUT_SHORT
        return
    length = min(max(frame.length, frame.captured), 2**30) - (start - frame.start)
    if version == 4:
        at = _read_ipv4(data, start, length, packet)
    else:
        at = _read_ipv6(data, start, end, length, packet)
    if at > start + packet.size:
        packet.status = DAMAGED
    if packet.status == UNDERSTOOD:
        end = min(end, start + packet.size)  # without the frame's padding
        _read_transport(data, at, end, start + packet.size - at, packet)
        packet.digest = _digest(data, words, at, end, packet)


@checked_kernel
def _read_packets(data: np.ndarray, words: np.ndarray, frames: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(frames)):
        packet = out[row]
        packet.time, packet.count = frames[row].time, 1
        _read_packet(data, words, frames[row], packet)


def read_headers(frames: Frames) -> np.ndarray:
    """One PACKET for each frame."""
    data = frames.data.ljust(9, b"\0")
    words = np.ndarray(len(data) - 7, np.int64, data, strides=(1,))  # one at every byte
    packets = np.zeros(len(frames.places), PACKET)
    _read_packets(np.frombuffer(data, np.uint8), words, frames.places, packets)
    return packets
