"""What must be put right before packets are counted: repeats, and fragments that have no ports."""

from typing import Any

import numpy as np

from hedgerow.readers.captures.headers import FIRST_FRAGMENT, LATER_FRAGMENT, mixed
from hedgerow.readers.captures.links import REPEATED, UNDERSTOOD
from hedgerow.trees.kernels.jit import checked, checked_kernel

REPEAT_SECONDS = 0.01
MOST_COPIES = 4  # of one packet, from mirror ports, bridges and routers
_RUN_SECONDS = 0.05  # between copies that are counted as one run
_FRAGMENT_SECONDS = 60.0
_LOOK_AHEAD = 128  # packets, for a first fragment that comes after the others
_SLOTS = 2**16
_SEEN = np.dtype([("digest", "i8"), ("time", "f8"), ("copies", "i8"), ("dropped", "i8")])
_DATAGRAM = np.dtype([("key", "i8"), ("time", "f8"), ("ports", "i8"), ("protocol", "i8")])


@checked
def _drop_if_repeated(packet: Any, seen: Any, window: float) -> None:
    """More copies than a network makes are the sender's own, and then every one counts."""
    gap, seen.time = abs(packet.time - seen.time), packet.time
    if seen.digest != packet.digest or gap > _RUN_SECONDS:
        seen.digest, seen.copies, seen.dropped = packet.digest, 1, 0
        return
    seen.copies += 1
    if seen.copies > MOST_COPIES:
        packet.count, seen.dropped = 1 + seen.dropped, 0
    elif gap <= window:
        packet.status, seen.dropped = REPEATED, seen.dropped + 1


@checked
def _datagram_key(packet: Any) -> int:
    key = mixed(mixed(packet.datagram, packet.source_high), packet.source_low)
    return mixed(mixed(key, packet.target_high), packet.target_low)


@checked
def _note_ports(packet: Any, datagrams: np.ndarray) -> None:
    key = _datagram_key(packet)
    datagram = datagrams[key % len(datagrams)]
    datagram.key, datagram.time, datagram.protocol = key, packet.time, packet.protocol
    datagram.ports = packet.source_port << 16 | packet.target_port


@checked
def _find_ports(packets: np.ndarray, row: int, datagrams: np.ndarray) -> None:
    """A fragment whose first is never seen keeps the ports 0, so that its bytes still count."""
    packet = packets[row]
    key = _datagram_key(packet)
    datagram = datagrams[key % len(datagrams)]
    if datagram.key != key or abs(packet.time - datagram.time) > _FRAGMENT_SECONDS:
        for ahead in range(row + 1, min(row + _LOOK_AHEAD, len(packets))):
            first = packets[ahead]
            is_first = first.fragment == FIRST_FRAGMENT and first.status == UNDERSTOOD
            if is_first and _datagram_key(first) == key:
                _note_ports(first, datagrams)
                break
        else:
            return
    packet.source_port, packet.target_port = datagram.ports >> 16, datagram.ports & 0xFFFF
    packet.protocol = datagram.protocol


@checked_kernel
def _repair(packets: np.ndarray, seen: np.ndarray, datagrams: np.ndarray, window: float) -> None:
    for row in range(len(packets)):
        packet = packets[row]
        if packet.status != UNDERSTOOD:
            continue
        _drop_if_repeated(packet, seen[packet.digest % len(seen)], window)
        if packet.fragment == FIRST_FRAGMENT:
            _note_ports(packet, datagrams)
        elif packet.fragment == LATER_FRAGMENT:
            _find_ports(packets, row, datagrams)


class Repairer:
    def __init__(self) -> None:
        self._seen, self._datagrams = np.zeros(_SLOTS, _SEEN), np.zeros(_SLOTS, _DATAGRAM)

    def repair(self, packets: np.ndarray) -> None:
        _repair(packets, self._seen, self._datagrams, REPEAT_SECONDS)
