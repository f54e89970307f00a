"""Packets to flows, in a table of fixed size.

A flow that has ended keeps its slot until another needs it, so that a session which speaks again
keeps its originator. When a flood fills the table, flows are cut short, and no packet is lost.
"""

from typing import Any

import numpy as np

from hedgerow.readers.captures.headers import ADDRESSES, ICMP, ICMP_6, TCP, UDP, mixed
from hedgerow.readers.captures.links import UNDERSTOOD
from hedgerow.readers.clock import MEDIAN_WINDOW
from hedgerow.readers.conn import ACK, EPHEMERAL_FROM, FIN, IDLE_SECONDS, RST, SYN
from hedgerow.readers.events import (
    DHCP_CLIENT_PORT,
    DHCP_SERVER_PORT,
    DNS_PORT,
    MODBUS_PORT,
    MQTT_PORT,
)
from hedgerow.trees.kernels.jit import checked, checked_kernel, int64

SLOTS = 2**17
DNS, DHCP, MODBUS, MQTT, TLS = range(1, 6)  # applications whose messages are read
_WAYS = 16  # the slots in which one flow may lie
_SESSION_GRACE = 2**22  # packets, by which an established session outlives other flows
_HELLO_SEGMENTS = 16
_SERVER_PORTS = (MQTT_PORT, 5683, 5684, 8080, 8443, 8883)  # beside those below 1024
_ICMP_REQUESTS, _ICMP_6_REQUESTS = (13, 15, 17), (128, 130, 133, 135)  # the next type replies

# The source is the originator. Pairs hold its value, and then the responder's.
FLOW = np.dtype(
    [
        *ADDRESSES,
        *((name, "f8") for name in ("began", "first", "last", "piece_first")),
        *((name, "i8", 2) for name in ("packets", "bytes", "piece_packets", "piece_bytes")),
        ("number", "i8"),  # of the conversation's first packet
        ("touched", "i8"),  # the number of its latest packet
        ("flags", "u1", 2),
        *((name, "?") for name in ("is_open", "continues", "saw_syn", "is_session")),
        ("application", "u1"),
        ("segments_left", "u1"),  # of a TLS hello
    ],
    align=True,
)


@checked
def _looks_like_server(port: int, other: int) -> bool:
    is_known, is_other_known = (
        port < 1024 or port in _SERVER_PORTS,
        other < 1024 or other in _SERVER_PORTS,
    )
    return is_known if is_known != is_other_known else port < min(other, EPHEMERAL_FROM)


@checked
def _hash(packet: Any) -> int:
    """The same for both directions."""
    has_ports = packet.protocol in (TCP, UDP)
    one = mixed(mixed(packet.source_port * has_ports, packet.source_high), packet.source_low)
    other = mixed(mixed(packet.target_port * has_ports, packet.target_high), packet.target_low)
    return mixed(mixed(one + other, packet.protocol), 0)


@checked
def _is_reply(flow: Any, packet: Any) -> bool:
    if packet.protocol == ICMP and flow.source_port == 8:
        return bool(packet.source_port == 0)
    if packet.protocol in (ICMP, ICMP_6):
        is_request = (
            flow.source_port in _ICMP_REQUESTS
            if packet.protocol == ICMP
            else flow.source_port in _ICMP_6_REQUESTS
        )
        return is_request and packet.source_port == flow.source_port + 1
    return bool(flow.source_port == packet.target_port and flow.target_port == packet.source_port)


@checked
def _side(flow: Any, packet: Any) -> int:
    """0 if the flow's originator sent the packet, 1 if its responder did, and else -1."""
    source, target = (flow.source_high, flow.source_low), (flow.target_high, flow.target_low)
    sender, receiver = (
        (packet.source_high, packet.source_low),
        (packet.target_high, packet.target_low),
    )
    if flow.protocol != packet.protocol:
        return -1
    has_ports = flow.source_port == packet.source_port and flow.target_port == packet.target_port
    if has_ports and source == sender and target == receiver:
        return 0
    return 1 if source == receiver and target == sender and _is_reply(flow, packet) else -1


@checked
def _find(table: np.ndarray, tags: np.ndarray, packet: Any) -> tuple[int, int]:
    """The flow's slot and the packet's side; or the slot that can best be spared, and -1."""
    hashed = _hash(packet)
    start, tag = hashed % (len(table) // _WAYS) * _WAYS, hashed >> 40 | 1
    found, side = -1, -1
    for slot in range(start, start + _WAYS):
        if tags[slot] == tag and (found < 0 or table[slot].touched > table[found].touched):
            own = _side(table[slot], packet)
            if own >= 0:
                found, side = slot, own
    if found >= 0:
        return found, side
    least = 2**62
    for slot in range(start, start + _WAYS):
        if tags[slot] == 0:
            found = slot
            break
        worth = table[slot].touched + _SESSION_GRACE * table[slot].is_session
        if worth < least:
            found, least = slot, worth
    tags[found] = tag
    return found, -1


@checked
def _begin(flow: Any, packet: Any, number: int) -> int:
    """A new conversation. Returns the packet's side."""
    is_reply = packet.protocol == TCP and (
        packet.flags & ACK != 0
        if packet.flags & SYN
        else _looks_like_server(packet.source_port, packet.target_port)
    )
    source = packet.source_high, packet.source_low, packet.source_port
    target = packet.target_high, packet.target_low, packet.target_port
    flow.source_high, flow.source_low, flow.source_port = target if is_reply else source
    flow.target_high, flow.target_low, flow.target_port = source if is_reply else target
    flow.protocol, flow.began, flow.number = packet.protocol, packet.time, number
    flow.source_mac = flow.target_mac = flow.application = 0
    flow.continues = flow.is_session = False
    return 1 if is_reply else 0


@checked
def _resumes(flow: Any, packet: Any, side: int) -> bool:
    if packet.protocol == TCP:
        return bool(packet.flags & (SYN | ACK) != SYN)
    is_servers = side == 1 and _looks_like_server(flow.target_port, flow.source_port)
    return packet.protocol == UDP and is_servers


@checked
def _begin_piece(flow: Any, time: float) -> None:
    flow.piece_first = flow.last = time
    for side in range(2):
        flow.piece_packets[side] = flow.piece_bytes[side] = 0


@checked
def _open(flow: Any, packet: Any) -> None:
    flow.is_open, flow.saw_syn, flow.first = True, False, packet.time
    for side in range(2):
        flow.packets[side] = flow.bytes[side] = flow.flags[side] = 0
    _begin_piece(flow, packet.time)


@checked
def _count(flow: Any, packet: Any, side: int) -> None:
    if flow.packets[side] == 0:  # a sender's own frames show its address; others may be a router's
        if side == 0:
            flow.source_mac = packet.source_mac
            flow.target_mac = flow.target_mac or packet.target_mac
        else:
            flow.target_mac = packet.source_mac
            flow.source_mac = flow.source_mac or packet.target_mac
    flow.packets[side] += packet.count
    flow.piece_packets[side] += packet.count
    flow.bytes[side] += packet.count * packet.size
    flow.piece_bytes[side] += packet.count * packet.size
    flow.flags[side] |= packet.flags
    flow.saw_syn |= side == 0 and packet.flags & (SYN | ACK) == SYN
    flow.first, flow.last = min(flow.first, packet.time), max(flow.last, packet.time)
    flow.piece_first = min(flow.piece_first, packet.time)
    is_closed = (flow.flags[0] | flow.flags[1]) & (FIN | RST) != 0
    is_exchange = flow.packets[0] > 1 and flow.packets[1] > 0
    flow.is_session = (flow.is_session or is_exchange) and not is_closed


@checked
def _begins_mqtt(data: np.ndarray, at: int, size: int) -> bool:
    """A CONNECT, whose length of one or two bytes is followed by that of "MQTT" or "MQIsdp"."""
    if size < 8 or data[at] != 0x10:
        return False
    at += 2 + (int64(data[at + 1]) >> 7)
    return bool(data[at] == 0 and data[at + 2] == ord("M") and data[at + 3] == ord("Q"))


@checked
def _application(data: np.ndarray, flow: Any, packet: Any, side: int) -> int:
    """Whose messages the payload holds, if they are of interest."""
    port, at, size = packet.target_port, packet.payload, packet.payload_captured
    if port == DNS_PORT or packet.source_port == DNS_PORT:
        return DNS
    if packet.protocol == UDP and port in (DHCP_SERVER_PORT, DHCP_CLIENT_PORT):
        return DHCP
    if side == 0 and port == MODBUS_PORT:
        return MODBUS
    if side == 1 or packet.protocol != TCP or flow.application == MQTT:
        return 0 if side == 1 else int64(flow.application)
    if size >= 6 and data[at] == 0x16 and data[at + 1] == 3 and data[at + 5] == 1:
        flow.application, flow.segments_left = TLS, _HELLO_SEGMENTS
    elif flow.application == 0 and (port == MQTT_PORT or _begins_mqtt(data, at, size)):
        flow.application = MQTT
    if flow.application == TLS:
        if flow.segments_left == 0:
            return 0
        flow.segments_left -= 1
    return int64(flow.application)


@checked_kernel
def _track(
    data: np.ndarray,
    packets: np.ndarray,
    table: np.ndarray,
    tags: np.ndarray,
    number: int,
    interim: float,
    out: np.ndarray,
) -> int:
    """Writes at most one record to `out` for each packet, and returns how many."""
    written = 0
    for row in range(len(packets)):
        packet = packets[row]
        if packet.status != UNDERSTOOD:
            continue
        number += 1
        slot, side = _find(table, tags, packet)
        flow = table[slot]
        has_ended = side < 0 or abs(packet.time - flow.last) >= IDLE_SECONDS
        if flow.is_open and (has_ended or packet.time - flow.piece_first >= interim):
            flow.is_open = not has_ended
            out[written] = flow
            written += 1
            flow.continues = True
            _begin_piece(flow, packet.time)
        if not flow.is_open:
            flow.continues = True
            if side < 0 or not _resumes(flow, packet, side):
                side = _begin(flow, packet, number)
            _open(flow, packet)
        _count(flow, packet, side)
        flow.touched = number
        if packet.payload_captured:
            packet.application = _application(data, flow, packet, side)
            packet.stream = 2 * flow.number + side
    return written


class FlowTable:
    """Its methods return FLOW records. One that `is_open` is an interim record."""

    def __init__(self, interim: float) -> None:
        self._table, self._tags = np.zeros(SLOTS, FLOW), np.zeros(SLOTS, np.int32)
        self._interim, self._packets = float(interim), 0

    def track(self, data: bytes, packets: np.ndarray) -> np.ndarray:
        """Also sets each packet's `application` and `stream`."""
        out, content = np.empty(len(packets), FLOW), np.frombuffer(data, np.uint8)
        count = _track(content, packets, self._table, self._tags, self._packets, self._interim, out)
        self._packets += int((packets["status"] == UNDERSTOOD).sum())
        return out[:count].copy()

    def end_idle(self, now: float, *, is_certain: bool, most: int) -> np.ndarray:
        """Ends the flows whose last packet is far from `now`, either way; at `most` the oldest.

        A time that packets gave lags behind them, so it cannot end the flows of the latest few.
        """
        table = self._table
        slots = np.flatnonzero(self._tags)
        slots = slots[table["is_open"][slots]]
        is_idle = np.abs(now - table["last"][slots]) >= IDLE_SECONDS
        if not is_certain:
            is_idle &= table["touched"][slots] <= self._packets - MEDIAN_WINDOW
        slots = slots[is_idle]
        slots = slots[np.argsort(table["last"][slots], kind="stable")[:most]]
        table["is_open"][slots] = False
        return table[slots]
