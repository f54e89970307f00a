"""The messages in packets' payloads, which TCP may have split, joined, repeated or reordered."""

from collections import Counter, OrderedDict, deque
from contextlib import suppress
from itertools import repeat

import numpy as np
import polars as pl

from hedgerow.readers.captures import messages
from hedgerow.readers.captures.columns import ends
from hedgerow.readers.captures.conversations import DHCP, DNS, MODBUS, MQTT, TLS
from hedgerow.readers.captures.headers import TCP
from hedgerow.readers.captures.messages import INCOMPLETE, Fact, Reader
from hedgerow.readers.conn import ENDS
from hedgerow.readers.events import (
    DNS_PORT,
    EVENTS,
    MAX_HOST_NAMES,
    counted_events,
    joined_events,
    lease_events,
)

MAX_STREAMS = 2_048
_LONGEST_WAIT = 8_192  # bytes of a stream that wait for the rest of their message
_RECENT_SEGMENTS = 16
_READ_AT_ONCE = 10_000  # packets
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


Segment = tuple[int, bytes, int]  # its sequence number, what was captured of it, and its size


class _ReadPosition:
    """How far a run of segments has been read. Only the start of each message is kept."""

    __slots__ = ("begun", "due", "skip")

    def __init__(self) -> None:
        self.due: int | None = None  # the next sequence number, or None where any will do
        self.begun, self.skip = b"", 0  # the start of a message, or how much of it is to come

    def gap(self, sequence: int) -> int:
        return 0 if self.due is None else (sequence - self.due + 2**31) % 2**32 - 2**31

    def read(self, read: Reader, segment: Segment, gap: int) -> list[Fact]:
        sequence, payload, size = segment
        data, missing = self.begun + payload, size - len(payload)
        at, facts = _read_all(read, data, self.skip - gap)
        self.due, self.begun, self.skip = (sequence + size) % 2**32, b"", 0
        if at is not None and at >= len(data) + missing:
            self.skip = at - len(data) - missing
        elif at is not None and not missing and len(data) - at <= _LONGEST_WAIT:
            self.begun = data[at:]
        else:
            self.due = None
        return facts


class TcpStream:
    """One direction of a TCP conversation. Nothing waits for a segment that may never come."""

    __slots__ = ("_early", "_places", "_recent")

    def __init__(self) -> None:
        self._places = [_ReadPosition()]  # the latest, and the one before a gap
        self._early: Segment | None = None  # one that overtook the start of its message
        self._recent: deque[int] = deque(maxlen=_RECENT_SEGMENTS)

    def take(self, read: Reader, segment: Segment) -> list[Fact]:
        # A retransmission with other content is read, as the receiver may have taken either.
        if (digest := hash(segment)) in self._recent:
            return []
        self._recent.append(digest)
        for place in self._places:
            if 0 <= (gap := place.gap(segment[0])) <= place.skip:
                facts = place.read(read, segment, gap)
                if self._early and self._early[0] == place.due:
                    facts += place.read(read, self._early, 0)
                    self._early = None
                return facts
        place, latest = _ReadPosition(), self._places[0]
        facts = place.read(read, segment, 0)  # out of turn, it counts if it begins with a message
        if latest.gap(segment[0]) > 0:
            if facts:
                self._places = [place, latest]
            elif segment[2] <= _LONGEST_WAIT:
                self._early = segment
        return facts


class Payloads:
    def __init__(self) -> None:
        self._streams: OrderedDict[int, TcpStream] = OrderedDict()
        self._host_names: OrderedDict[str, str] = OrderedDict()  # by hardware address

    def _stream(self, number: int) -> TcpStream:
        if (stream := self._streams.get(number)) is None:
            stream = self._streams[number] = TcpStream()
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
        for start in range(0, len(packets), _READ_AT_ONCE):
            some = packets[start : start + _READ_AT_ONCE]
            parts.append(_as_events(self._facts(data, some), some))
        return joined_events(parts)

    def _facts(self, data: bytes, packets: np.ndarray) -> dict[tuple[int, Fact], int]:
        """How often each was said in a stream in one second, by that second's first packet."""
        counts: dict[tuple[int, Fact], int] = {}
        keys = pl.DataFrame({"stream": packets["stream"].copy(), "second": packets["time"] // 1})
        first = pl.col("index").first().over(keys.columns)
        firsts = keys.with_row_index().select(first).to_series().to_list()
        fields = zip(firsts, *(packets[name].tolist() for name in _FIELDS), strict=True)
        for row, kind, protocol, stream, sequence, start, captured, size in fields:
            payload = data[start : start + captured]
            if protocol == TCP:
                facts = self._stream(stream).take(_IN_STREAMS[kind], (sequence, payload, size))
            else:
                facts = _read_all(_IN_DATAGRAMS[kind], payload, 0)[1]
            for fact, count in Counter(facts).items() if len(facts) > 8 else zip(facts, repeat(1)):
                counts[row, fact] = counts.get((row, fact), 0) + count
        return counts


def _as_events(counts: dict[tuple[int, Fact], int], packets: np.ndarray) -> pl.DataFrame | None:
    if not counts:
        return None
    places, facts = zip(*counts, strict=True)
    said, packets = zip(Fact._fields, zip(*facts, strict=True), strict=True), packets[list(places)]
    rows = ends(packets).with_columns(
        *(pl.Series(name, values, EVENTS[name]) for name, values in said),
        ts=packets["time"],
        count=pl.Series(list(counts.values())),
    )
    event = pl.col("event")
    turned = zip(ENDS, ENDS[2:] + ENDS[:2], strict=True)  # an answer belongs to whoever asked
    rows = rows.with_columns(
        pl.when(event == "answer").then(other).otherwise(own).alias(own) for own, other in turned
    )
    is_dns = event.is_in(["question", "answer"])
    return counted_events(rows.filter(~is_dns | (pl.col("id.resp_p") == DNS_PORT)))
