"""The messages in packets' payloads, which TCP may have split, joined, repeated or reordered."""

from collections import OrderedDict, deque
from contextlib import suppress

import numpy as np
import polars as pl

from hedgerow.readers.captures import messages
from hedgerow.readers.captures.columns import ends
from hedgerow.readers.captures.conversations import DHCP, DNS, MODBUS, MQTT, TLS
from hedgerow.readers.captures.headers import TCP
from hedgerow.readers.captures.messages import INCOMPLETE, Fact, Reader
from hedgerow.readers.conn import ENDS
from hedgerow.readers.events import DNS_PORT, EVENTS, counted_events, joined_events, lease_events

MAX_STREAMS = 2_048
MAX_HOST_NAMES = 4_096
_LONGEST_WAIT = 8_192  # bytes of a stream that wait for the rest of their message
_RECENT_SEGMENTS = 16
_FACTS_AT_ONCE = 50_000
_IN_STREAMS: dict[int, Reader] = {
    DNS: messages.read_dns_over_tcp,
    MODBUS: messages.read_modbus_request,
    MQTT: messages.read_mqtt,
    TLS: messages.read_tls_hello,
}
_IN_DATAGRAMS: dict[int, Reader] = {DNS: messages.read_dns, MODBUS: messages.read_modbus_request}
_FIELDS = ["application", "protocol", "stream", "sequence"]
_FIELDS += ["payload", "payload_captured", "payload_size"]


def _read_all(read: Reader, data: bytes, at: int) -> tuple[int | None, list[Fact]]:
    """Where the first unread message begins (None if one made no sense), and the facts."""
    facts: list[Fact] = []
    try:
        while at < len(data):
            at, more = read(data, at)
            facts += more
    except INCOMPLETE:
        pass
    except ValueError:
        return None, facts
    return at, facts


class Stream:
    """One direction of a TCP conversation. Only the start of each message is kept."""

    __slots__ = ("_begun", "_early", "_next", "_recent", "_skip")

    def __init__(self) -> None:
        self._next: int | None = None  # the sequence number that is due, while it is known
        self._begun, self._skip = b"", 0  # the start of a message, or how much of it is to come
        self._early: tuple[int, bytes, int] | None = None  # a segment that overtook another
        self._recent: deque[int] = deque(maxlen=_RECENT_SEGMENTS)

    def take(self, read: Reader, sequence: int, payload: bytes, size: int) -> list[Fact]:
        """`size` is the segment's, of which `payload` was captured."""
        # A retransmission with other content is read, as the receiver may have taken either.
        if (segment := hash((sequence, payload))) in self._recent:
            return []
        self._recent.append(segment)
        gap = 0 if self._next is None else (sequence - self._next + 2**31) % 2**32 - 2**31
        if not 0 <= gap <= self._skip:
            return self._stray(read, sequence, payload, size, is_ahead=gap > 0)
        facts = self._go_on(read, self._begun + payload, self._skip - gap, size - len(payload))
        self._advance(sequence, size)
        if self._early and self._early[0] == self._next:
            (sequence, payload, size), self._early = self._early, None
            facts += self._go_on(read, self._begun + payload, self._skip, size - len(payload))
            self._advance(sequence, size)
        return facts

    def _go_on(self, read: Reader, data: bytes, start: int, missing: int) -> list[Fact]:
        at, facts = _read_all(read, data, start)
        self._begun, self._skip = b"", -1
        if at is not None and at >= len(data) + missing:
            self._skip = at - len(data) - missing
        elif at is not None and not missing and len(data) - at <= _LONGEST_WAIT:
            self._begun, self._skip = data[at:], 0
        return facts

    def _advance(self, sequence: int, size: int) -> None:
        is_lost = self._skip < 0
        self._next, self._skip = None if is_lost else (sequence + size) % 2**32, max(0, self._skip)

    def _stray(
        self, read: Reader, sequence: int, payload: bytes, size: int, *, is_ahead: bool
    ) -> list[Fact]:
        """A segment out of turn counts if it begins with a message."""
        at, facts = _read_all(read, payload, 0)
        if at is not None and (facts or at == size):
            if is_ahead:
                self._go_on(read, payload, at, size - len(payload))
                self._advance(sequence, size)
        elif is_ahead and len(payload) <= _LONGEST_WAIT:
            self._early = sequence, payload, size
        return facts


class Payloads:
    def __init__(self) -> None:
        self._streams: OrderedDict[int, Stream] = OrderedDict()
        self._host_names: OrderedDict[str, str] = OrderedDict()  # by hardware address

    def _stream(self, number: int) -> Stream:
        if (stream := self._streams.get(number)) is None:
            stream = self._streams[number] = Stream()
            if len(self._streams) > MAX_STREAMS:
                self._streams.popitem(last=False)
        self._streams.move_to_end(number)
        return stream

    def _leases(self, data: bytes, packets: np.ndarray) -> pl.DataFrame | None:
        """A client gives its name when it asks, and the server seldom repeats it."""
        rows, leases = [], []
        for row, (start, size) in enumerate(packets[["payload", "payload_captured"]].tolist()):
            with suppress(ValueError):
                mac, name, leased = messages.read_dhcp(data[start : start + size])
                if name := name or self._host_names.get(mac):
                    self._host_names[mac] = name
                    self._host_names.move_to_end(mac)
                if len(self._host_names) > MAX_HOST_NAMES:
                    self._host_names.popitem(last=False)
                if leased:
                    rows.append(row)
                    leases.append((leased, mac, name))
        if not rows:
            return None
        schema = dict.fromkeys(("leased", "mac", "name"), pl.String)
        table = pl.DataFrame(leases, schema, orient="row").with_columns(
            ts=packets["time"][rows], server=ends(packets[rows])["id.orig_h"]
        )
        return counted_events(lease_events(table))

    def events(self, data: bytes, packets: np.ndarray) -> pl.DataFrame | None:
        """`packets` have their `application` and `stream` set."""
        parts = [self._leases(data, packets[packets["application"] == DHCP])]
        packets = packets[np.isin(packets["application"], list(_IN_STREAMS))]
        rows: list[int] = []
        facts: list[Fact] = []
        fields = zip(*(packets[name].tolist() for name in _FIELDS), strict=True)
        for row, (kind, protocol, stream, sequence, start, captured, size) in enumerate(fields):
            payload = data[start : start + captured]
            if protocol == TCP:
                found = self._stream(stream).take(_IN_STREAMS[kind], sequence, payload, size)
            else:
                found = _read_all(_IN_DATAGRAMS[kind], payload, 0)[1]
            facts += found
            rows += [row] * len(found)
            if facts and (len(facts) >= _FACTS_AT_ONCE or row == len(packets) - 1):
                parts.append(_as_events(facts, packets[rows]))
                rows, facts = [], []
        return joined_events(parts)


def _as_events(facts: list[Fact], packets: np.ndarray) -> pl.DataFrame:
    said = zip(Fact._fields, zip(*facts, strict=True), strict=True)
    rows = ends(packets).with_columns(
        *(pl.Series(name, values, EVENTS[name]) for name, values in said), ts=packets["time"]
    )
    event = pl.col("event")
    turned = zip(ENDS, ENDS[2:] + ENDS[:2], strict=True)  # an answer belongs to whoever asked
    rows = rows.with_columns(
        pl.when(event == "answer").then(other).otherwise(own).alias(own) for own, other in turned
    )
    is_dns = event.is_in(["question", "answer"])
    return counted_events(rows.filter(~is_dns | (pl.col("id.resp_p") == DNS_PORT)))
