"""TCP's bookkeeping, so that a rewritten conversation is one that two hosts could have had."""

import struct
from dataclasses import replace

from dpkt.tcp import (
    TCP_OPT_SACK,
    TCP_OPT_SACKOK,
    TCP_OPT_TIMESTAMP,
    TH_ACK,
    TH_FIN,
    TH_RST,
    TH_SYN,
    parse_opts,
)

NOP = b"\x01"
TIMESTAMPS = NOP * 2 + bytes([TCP_OPT_TIMESTAMP, 10]) + bytes(8)


def distance(number, base):
    """From one sequence number to another, which may have wrapped round."""
    return (number - base + 2**31) % 2**32 - 2**31


def end_of(packet):
    """The sequence number after this segment. SYN and FIN take one each."""
    return packet.seq + len(packet.payload) + (packet.flags & (TH_SYN | TH_FIN)).bit_count()


def _options(packet):
    return [option for option in parse_opts(packet.options) if option]


def _with_sack_mapped(packet, mapping):
    options = packet.options
    for data in (data for kind, data in _options(packet) if kind == TCP_OPT_SACK):
        edges = [mapping(edge) % 2**32 for (edge,) in struct.iter_unpack("!I", data)]
        options = options.replace(data, struct.pack(f"!{len(edges)}I", *edges))
    return options


def renumbered(packets, mapping):
    """With the sender's sequence numbers mapped, in its segments and in their acknowledgements."""
    return [
        replace(one, seq=mapping(one.seq))
        if one.from_sender
        else replace(
            one,
            ack=mapping(one.ack) if one.flags & TH_ACK else one.ack,
            options=_with_sack_mapped(one, mapping),
        )
        for one in packets
    ]


def next_sequence(packets, from_sender):
    own = [end_of(one) for one in packets if one.from_sender == from_sender]
    return max(own, key=lambda number: distance(number, own[0]), default=0)


def next_segment(packets, from_sender, flags=TH_ACK, payload=b"", after=200):
    """What one host would send next, `after` microseconds on, with its usual header fields."""
    last = next(one for one in reversed(packets) if one.from_sender == from_sender)
    has_timestamps = any(kind == TCP_OPT_TIMESTAMP for kind, _ in _options(last))
    return replace(
        last,
        time=packets[-1].time + after,
        payload=payload,
        flags=flags,
        seq=next_sequence(packets, from_sender),
        ack=next_sequence(packets, not from_sender) if flags & TH_ACK else 0,
        options=TIMESTAMPS * has_timestamps,
    )


def allows_sack(packets):
    def offers(one):
        return one.flags & TH_SYN and any(kind == TCP_OPT_SACKOK for kind, _ in _options(one))

    return {one.from_sender for one in packets if offers(one)} == {True, False}


def with_sack(acknowledgement, ack, blocks):
    """It lists the latest blocks that arrived beyond `ack`, as many as fit."""
    blocks = blocks[::-1][: (36 - len(acknowledgement.options)) // 8]
    edges = b"".join((edge % 2**32).to_bytes(4) for block in blocks for edge in block)
    option = NOP * 2 + bytes([TCP_OPT_SACK, 2 + len(edges)]) + edges if edges else b""
    return replace(acknowledgement, ack=ack, options=acknowledgement.options + option)


def start_of_close(packets):
    """The place of the first FIN or RST, or the end."""
    closing = (index for index, one in enumerate(packets) if one.flags & (TH_FIN | TH_RST))
    return next(closing, len(packets))


def is_established(packets):
    """Whether both hosts acknowledged something before either closed."""
    before = packets[: start_of_close(packets)]
    return {one.from_sender for one in before if one.flags & TH_ACK} == {True, False}
