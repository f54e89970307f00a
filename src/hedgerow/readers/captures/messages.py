"""What single messages of DNS, DHCP, TLS, Modbus and MQTT say.

A reader takes bytes and where a message begins in them, and returns where it ends, which may be
beyond them, and its facts. It raises one of INCOMPLETE if the facts lie beyond the bytes, and
ValueError if this is no such message.
"""

import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from hedgerow.readers.events import MAX_NAME, MODBUS_RANGES, MODBUS_SINGLES

INCOMPLETE = (IndexError, struct.error)
_FAMILIES = {(1, 4): socket.AF_INET, (28, 16): socket.AF_INET6}  # by a record's type and size
_LONGEST_NAME = 255
_MOST_POINTERS = 16
_DHCP_COOKIE, _HOST_NAME, _MESSAGE_TYPE, _DHCP_ACK = b"\x63\x82\x53\x63", 12, 53, b"\x05"
_HANDSHAKE, _CLIENT_HELLO, _SERVER_NAME = 22, 1, 0
_PUBLISH, _SUBSCRIBE = 3, 8
_RANGE_AT = dict.fromkeys(MODBUS_RANGES, 8) | {23: 12}  # which has the range to read first

_pair, _modbus_header = struct.Struct(">HH").unpack_from, struct.Struct(">2xHHxB").unpack_from
_dns_header, _dns_record = struct.Struct(">2xHHH").unpack_from, struct.Struct(">H6xH").unpack_from


class Fact(NamedTuple):
    event: str
    name: str | None = None
    address: str | None = None
    function: int | None = None
    register: int | None = None
    quantity: int | None = None


Reader = Callable[[bytes, int], tuple[int, list[Fact]]]


def _short(data: bytes, at: int) -> int:
    return data[at] << 8 | data[at + 1]


def _exactly(data: bytes, at: int, size: int) -> bytes:
    if at + size > len(data):
        raise IndexError
    return data[at : at + size]


def _text(raw: bytes) -> str:
    return raw.decode(errors="backslashreplace")


def _dns_name(data: bytes, at: int) -> str:
    labels, length, pointers = [], 0, 0
    while size := data[at]:
        if size >= 0xC0:
            at, pointers = _short(data, at) & 0x3FFF, pointers + 1
        else:
            labels.append(data[at + 1 : at + 1 + size])
            at, length = at + 1 + size, length + 1 + size
        if 64 <= size < 0xC0 or length > _LONGEST_NAME or pointers > _MOST_POINTERS:
            raise ValueError
    return _text(b".".join(labels))


def _after_name(data: bytes, at: int) -> int:
    while 0 < (size := data[at]) < 0xC0:
        at += 1 + size
    return at + (2 if size else 1)


def read_dns(data: bytes, at: int) -> tuple[int, list[Fact]]:
    """A datagram. Addresses go under the name that was asked, whatever aliases lead to them."""
    flags, questions, answers = _dns_header(data)
    if flags & 0x7800 or not questions:  # it is no standard query, nor the reply to one
        return len(data), []
    name, at, facts = _dns_name(data, 12), 12, []
    if not flags & 0x8000:
        return len(data), [Fact("question", name)]
    with suppress(*INCOMPLETE):  # the answers that were captured still hold
        for _ in range(questions):
            at = _after_name(data, at) + 4
        for _ in range(answers):
            at = _after_name(data, at) + 10
            kind, size = _dns_record(data, at - 10)
            if family := _FAMILIES.get((kind, size)):
                address = socket.inet_ntop(family, _exactly(data, at, size))
                facts.append(Fact("answer", name, address))
            at += size
    return len(data), facts


def read_dns_over_tcp(data: bytes, at: int) -> tuple[int, list[Fact]]:
    size = _short(data, at)
    message = _exactly(data, at + 2, size)
    try:
        return at + 2 + size, read_dns(message, 0)[1]
    except INCOMPLETE:
        raise ValueError from None


class Dhcp(NamedTuple):
    mac: str
    host_name: str | None
    leased: str | None  # the address, if this message grants it


def read_dhcp(data: bytes) -> Dhcp:
    if data[236:240] != _DHCP_COOKIE or data[2] != 6:
        raise ValueError
    options, at = {}, 240
    with suppress(IndexError):
        while (code := data[at]) != 255:
            if code:
                options[code] = _exactly(data, at + 2, data[at + 1])
            at += 2 + data[at + 1] if code else 1
    is_granted = options.get(_MESSAGE_TYPE) == _DHCP_ACK and any(data[16:20])
    name = _text(options.get(_HOST_NAME, b"").rstrip(b"\0"))
    leased = socket.inet_ntoa(data[16:20]) if is_granted else None
    return Dhcp(data[28:34].hex(":"), name or None, leased)


def read_tls_hello(data: bytes, at: int) -> tuple[int, list[Fact]]:
    """Nothing after the hello is of interest, so it is taken never to end."""
    if data[at] != _HANDSHAKE or data[at + 1] != 3 or data[at + 5] != _CLIENT_HELLO:
        raise ValueError
    hello = b""
    while at + 5 < len(data) and data[at] == _HANDSHAKE:  # it may be cut into several records
        size = _short(data, at + 3)
        hello, at = hello + data[at + 5 : at + 5 + size], at + 5 + size
    end, at = 4 + _short(hello, 2), 39 + hello[38]  # past the version, the random and the session
    at += 2 + _short(hello, at)  # the ciphers
    at += 3 + hello[at]  # the compression methods, and the length of the extensions
    while at < end:
        kind, size = _pair(hello, at)
        if kind == _SERVER_NAME:
            return 2**31, [Fact("tls", _text(_exactly(hello, at + 9, _short(hello, at + 7))))]
        at += 4 + size
    return 2**31, []


def read_modbus_request(data: bytes, at: int) -> tuple[int, list[Fact]]:
    protocol, size, function = _modbus_header(data, at)
    if protocol or size < 2:
        raise ValueError
    register = quantity = None
    if (place := _RANGE_AT.get(function)) and place + 4 <= 6 + size:
        register, quantity = _pair(data, at + place)
    elif function in MODBUS_SINGLES and size >= 4:
        register, quantity = _short(data, at + 8), 1
    return at + 6 + size, [Fact("modbus", None, None, function, register, quantity)]


def _mqtt_length(data: bytes, at: int) -> tuple[int, int]:
    """A length of up to four bytes, and where it ends."""
    length = 0
    for place in range(4):
        length |= (data[at + place] & 0x7F) << 7 * place
        if data[at + place] < 0x80:
            return length, at + place + 1
    raise ValueError


def _mqtt_topic(data: bytes, at: int, end: int) -> tuple[str, int]:
    if at + 2 > end or (after := at + 2 + _short(data, at)) > end:
        raise ValueError
    topic = _exactly(data, at + 2, after - at - 2).decode()
    if "\0" in topic:
        raise ValueError
    return topic, after


def _mqtt_filters(data: bytes, at: int, end: int) -> list[Fact]:
    facts = []
    while at < end:
        topic, at = _mqtt_topic(data, at, end - 1)
        if not topic:
            raise ValueError
        facts.append(Fact("subscribe", topic))
        at += 1
    return facts


@lru_cache(4_096)
def _published(field: bytes) -> Fact:
    return Fact("publish", _mqtt_topic(field, 0, len(field))[0])


def _publications(data: bytes, first: int, at: int, end: int) -> tuple[int, list[Fact]]:
    """This message, and the short ones on the same topic that follow it, as in a flood."""
    if (size := 2 + (data[at] << 8 | data[at + 1])) > end - at:
        raise ValueError
    field, count, last = data[at : at + size], 1, len(data) - 1
    if len(field) < size:
        raise IndexError
    while end < last and data[end] == first and size <= data[end + 1] < 0x80:
        if not data.startswith(field, end + 2):
            break
        end, count = end + 2 + data[end + 1], count + 1
    return end, [(_published if size < MAX_NAME else _published.__wrapped__)(field)] * count


def read_mqtt(data: bytes, at: int) -> tuple[int, list[Fact]]:
    first, size = data[at], data[at + 1]
    size, at = (size, at + 2) if size < 0x80 else _mqtt_length(data, at + 1)
    kind, flags, end = first >> 4, first & 15, at + size
    if kind == _PUBLISH and flags & 6 != 6:
        return _publications(data, first, at, end)
    if kind in (0, _PUBLISH) or flags & 7 != (2 if kind in (6, _SUBSCRIBE, 10) else 0):
        raise ValueError
    if kind != _SUBSCRIBE:
        return end, []
    try:
        return end, _mqtt_filters(data, at + 2, end)
    except ValueError:  # version 5 has properties first. The session's start may have been missed
        size, at = _mqtt_length(data, at + 2)
        return end, _mqtt_filters(data, at + size, end)
