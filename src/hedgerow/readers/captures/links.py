"""From the start of a frame to its IP header, through the link layer and its tags."""

from typing import Any

import numpy as np

from hedgerow.readers.captures.frames import ETHERNET, RAW_IP
from hedgerow.trees.kernels.jit import checked, int64

# What became of a packet.
UNDERSTOOD, HOUSEKEEPING, REPEATED, UNKNOWN_LINK, NOT_IP, CUT_SHORT, DAMAGED = range(7)

_RAW_LINKS = (RAW_IP, 12, 14, 228, 229)
_LOOPBACKS, _PPP_LINKS, _HDLC_LINKS = (0, 108), (9, 50), (104, 112)
_COOKED, _COOKED_2, _WIFI, _RADIOTAP, _PER_PACKET_INFO = 113, 276, 105, 127, 192
_IP, _VLAN_TAGS, _MPLS = (0x0800, 0x86DD), (0x8100, 0x88A8, 0x9100), (0x8847, 0x8848)
_PPPOE, _LONGEST_802_3 = 0x8864, 1500
# ARP, RARP, wake-on-LAN, bonding, PPPoE discovery, EAPOL, LLDP, PTP, HomePlug and loop tests.
_HOUSEKEEPING = (0x0806, 0x8035, 0x0842, 0x8809, 0x8863, 0x888E, 0x88CC, 0x88F7, 0x88E1, 0x9000)


@checked
def short(data: np.ndarray, at: int) -> int:
    return int64(data[at]) << 8 | int64(data[at + 1])


@checked
def _mac(data: np.ndarray, at: int) -> int:
    return short(data, at) << 32 | short(data, at + 2) << 16 | short(data, at + 4)


@checked
def _after_ppp(data: np.ndarray, at: int, end: int) -> tuple[int, int]:
    if at + 2 > end:
        return CUT_SHORT, at
    protocol = short(data, at)
    if protocol in (0x0021, 0x0057):
        return UNDERSTOOD, at + 2
    return HOUSEKEEPING if protocol >= 0x8000 else NOT_IP, at


@checked
def _after_tags(data: np.ndarray, kind: int, at: int, end: int) -> tuple[int, int]:
    """`kind` is an EtherType, or the length that an 802.3 frame has in its place."""
    while kind not in _IP:
        if kind in _HOUSEKEEPING:
            return HOUSEKEEPING, at
        if at + 4 > end:
            return CUT_SHORT, at
        if kind in _VLAN_TAGS:
            kind, at = short(data, at + 2), at + 4
        elif kind in _MPLS:
            kind, at = _IP[0] if data[at + 2] & 1 else kind, at + 4
        elif kind == _PPPOE:
            return _after_ppp(data, at + 6, end)
        elif kind > _LONGEST_802_3:
            return NOT_IP, at
        elif at + 8 <= end and _mac(data, at) == 0xAAAA03000000:  # SNAP, with an EtherType
            kind, at = short(data, at + 6), at + 8
        else:
            return HOUSEKEEPING, at  # spanning tree and the like
    return UNDERSTOOD, at


@checked
def _after_wifi(data: np.ndarray, at: int, end: int, packet: Any) -> tuple[int, int]:
    if at + 2 > end:
        return CUT_SHORT, at
    control, flags = data[at], data[at + 1]
    if control & 0x4C != 0x08:  # it carries no data
        return HOUSEKEEPING, at
    if flags & 0x40:  # encrypted
        return NOT_IP, at
    size = 30 if flags & 3 == 3 else 24
    if control & 0x80:  # quality of service, and perhaps high throughput
        size += 6 if flags & 0x80 else 2
    if at + size + 8 > end:
        return CUT_SHORT, at
    packet.source_mac = _mac(data, at + (24 if flags & 3 == 3 else 16 if flags & 2 else 10))
    packet.target_mac = _mac(data, at + (16 if flags & 1 else 4))
    if short(data, at + size) != 0xAAAA:
        size += -size % 4  # some drivers pad the header
    status, start = _after_tags(data, 0, at + size, end)
    return NOT_IP if start == at + size else status, start


@checked
def find_ip_header(data: np.ndarray, link: int, at: int, end: int, packet: Any) -> tuple[int, int]:
    """Returns the packet's status and where its IP header begins. Notes its hardware addresses."""
    if link == ETHERNET:
        if at + 14 > end:
            return CUT_SHORT, at
        packet.target_mac, packet.source_mac = _mac(data, at), _mac(data, at + 6)
        return _after_tags(data, short(data, at + 12), at + 14, end)
    if link in (_COOKED, _COOKED_2):
        size, kind, sender = (16, 14, 6) if link == _COOKED else (20, 0, 12)
        if at + size > end:
            return CUT_SHORT, at
        if data[at + sender - 1] == 6:
            packet.source_mac = _mac(data, at + sender)
        return _after_tags(data, short(data, at + kind), at + size, end)
    if link in _RAW_LINKS:
        return UNDERSTOOD, at
    if link in _LOOPBACKS:
        return UNDERSTOOD, at + 4
    if link == _WIFI:
        return _after_wifi(data, at, end, packet)
    if not (link in _PPP_LINKS or link in _HDLC_LINKS or link in (_RADIOTAP, _PER_PACKET_INFO)):
        return UNKNOWN_LINK, at
    if at + 8 > end:
        return CUT_SHORT, at
    if link in _PPP_LINKS and data[at] & 0x7F != 0x0F:
        return _after_ppp(data, at + 2 if data[at] == 0xFF else at, end)
    if link not in (_RADIOTAP, _PER_PACKET_INFO):  # Cisco's HDLC, which a PPP link may carry too
        return _after_tags(data, short(data, at + 2), at + 4, end)
    if link == _PER_PACKET_INFO and data[at + 4] != _WIFI:
        return UNKNOWN_LINK, at
    return _after_wifi(data, at + (int64(data[at + 3]) << 8 | int64(data[at + 2])), end, packet)
