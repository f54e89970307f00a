"""Frames from a network interface, through the ring that Linux shares with a packet socket."""

import mmap
import socket
import struct
import sys

import numpy as np

from hedgerow.core.errors import InputError
from hedgerow.readers.captures.frames import ETHERNET, FRAME, RAW_IP, Frames, joined_frames
from hedgerow.trees.kernels.jit import checked_kernel, int64

# From linux/if_packet.h, if_ether.h and if_arp.h.
_SOL_PACKET, _ADD_MEMBERSHIP, _RX_RING, _STATISTICS, _VERSION = 263, 1, 5, 6, 10
_TPACKET_V3, _PROMISCUOUS, _EVERY_PROTOCOL, _OUTGOING = 2, 1, 3, 4
_ETHERNET_DEVICE, _LOOPBACK_DEVICE = 1, 772
_BLOCK_STATUS = 8  # the offset of the status, the count of packets, and where the first begins

_BLOCK_BYTES, _BLOCKS = 2**17, 256
_BLOCK_MILLISECONDS = 100  # after which the kernel hands over a block that is not full
_BLOCKS_AT_ONCE = 16


@checked_kernel
def _walk_block(block: np.ndarray, words: np.ndarray, at: int, out: np.ndarray) -> int:
    """Each frame comes after a tpacket3_hdr and a sockaddr_ll. Both are little-endian here."""
    count = 0
    for _ in range(len(out)):
        header, frame = words[at // 4 :], out[count]
        link, network, device = header[6] & 0xFFFF, header[6] >> 16, header[14] & 0xFFFF
        is_ethernet = device in (_ETHERNET_DEVICE, _LOOPBACK_DEVICE)
        passed = 0 if is_ethernet else int64(network) - int64(link)
        frame.time, frame.link = header[1] + header[2] / 1e9, ETHERNET if is_ethernet else RAW_IP
        frame.start = at + int64(link) + passed
        frame.captured, frame.length = int64(header[3]) - passed, int64(header[4]) - passed
        count += device != _LOOPBACK_DEVICE or block[at + 58] != _OUTGOING  # which shows it twice
        at += int64(header[0])
    return count


class Interface:
    def __init__(self, name: str) -> None:
        if sys.platform != "linux":
            raise InputError(f"Capturing from {name} needs Linux; give a capture file instead.")
        self._name, self._index, self._next = name, socket.if_nametoindex(name), 0
        try:
            self._socket = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
            sizes = (_BLOCK_BYTES, _BLOCKS) * 2  # of the blocks, and of the largest frames
            ring = struct.pack("7I", *sizes, _BLOCK_MILLISECONDS, 0, 0)
            self._socket.setsockopt(_SOL_PACKET, _VERSION, _TPACKET_V3)
            self._socket.setsockopt(_SOL_PACKET, _RX_RING, ring)
            membership = struct.pack("iH10x", self._index, _PROMISCUOUS)
            self._socket.setsockopt(_SOL_PACKET, _ADD_MEMBERSHIP, membership)
            self._ring = mmap.mmap(self._socket.fileno(), _BLOCK_BYTES * _BLOCKS)
            self._socket.bind((name, _EVERY_PROTOCOL))
        except PermissionError:
            raise InputError(f"Capturing from {name} needs root, or CAP_NET_RAW.") from None
        except OSError as error:
            raise InputError(f"Cannot capture from {name}: {error.strerror}.") from None

    def close(self) -> None:
        self._ring.close()
        self._socket.close()

    def take_dropped(self) -> int:
        """The packets that found the ring full, since the last call."""
        if (self._index, self._name) not in socket.if_nameindex():
            raise InputError(f"The interface {self._name} is gone.")
        return int(struct.unpack("3I", self._socket.getsockopt(_SOL_PACKET, _STATISTICS, 12))[1])

    def read(self) -> Frames | None:
        """What has arrived, without waiting."""
        parts = []
        for _ in range(_BLOCKS_AT_ONCE):
            start = self._next * _BLOCK_BYTES
            if not struct.unpack_from("I", self._ring, start + _BLOCK_STATUS)[0] & 1:
                break
            data = self._ring[start : start + _BLOCK_BYTES]
            struct.pack_into("I", self._ring, start + _BLOCK_STATUS, 0)  # the kernel's again
            self._next = (self._next + 1) % _BLOCKS
            count, first = struct.unpack_from("II", data, _BLOCK_STATUS + 4)
            places, block = np.empty(count, FRAME), np.frombuffer(data, np.uint8)
            if kept := _walk_block(block, block.view(np.uint32), first, places):
                parts.append(Frames(data, places[:kept]))
        return joined_frames(parts) if parts else None
