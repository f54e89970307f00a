"""Each action of a sender, as a rewrite of one conversation. Only files are ever rewritten."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from dpkt.tcp import TH_ACK, TH_FIN, TH_PUSH, TH_RST, TH_SYN

from benchmarks.packets import tcp
from benchmarks.packets.conversations import SECOND

_LARGEST_PAYLOAD = 1_400  # with the largest headers, that fills 1,500 bytes
_MOST_OPTIONS = 40
_FILLS_A_SACK = 20  # segments, so that most acknowledgements list all the blocks that fit


def _amount(rng, most):
    """From 1 to `most`, on a log scale."""
    return round(most ** rng.random())


def _delayed(packets, delay):
    return [replace(one, time=one.time + delay) for one in packets]


def wait(conversation, rng):
    """Holds back some of the sender's packets, and so all that follows them."""
    packets = list(conversation.packets)
    own = [index for index, one in enumerate(packets) if one.from_sender and index]
    for index in rng.permutation(own)[:3]:
        packets[index:] = _delayed(packets[index:], _amount(rng, 20 * SECOND))
    return conversation.with_packets(packets)


def pad(conversation, rng):
    """Lengthens the sender's packets that carry data."""
    packets = conversation.packets

    def padding(one):
        room = _LARGEST_PAYLOAD - len(one.payload)
        return _amount(rng, room) if one.from_sender and one.payload and room > 0 else 0

    if conversation.protocol != "tcp":
        return conversation.with_packets(
            replace(one, payload=one.payload + bytes(padding(one))) for one in packets
        )
    # By sequence number, so that a retransmission is padded as its original was.
    added = {one.seq: padding(one) for one in packets if one.from_sender and one.payload}

    def moved(number):
        return number + sum(size for at, size in added.items() if tcp.distance(number, at) > 0)

    def padded(one):
        length = moved(one.seq + len(one.payload)) - moved(one.seq) if one.from_sender else 0
        return replace(one, payload=one.payload.ljust(length, b"\0"))

    return conversation.with_packets(tcp.renumbered(map(padded, packets), moved))


def _send_again(conversation, count, gap):
    """With no connection, the first packet is repeated. A host that refused it refuses again."""
    packets = list(conversation.packets)
    refusals = [one for one in packets if not one.from_sender and one.flags & TH_RST]
    for _ in range(count):
        packets.append(replace(packets[0], time=packets[-1].time + gap))
        packets += [replace(one, time=packets[-1].time + 200) for one in refusals[:1]]
    return conversation.with_packets(packets)


def _with_segments(packets, order, payload, gap):
    """New segments, sent in this order. The peer acknowledges each, and lists early ones."""
    packets, arrived = list(packets), set()
    first, size = tcp.next_sequence(packets, True), len(payload)
    for number in order:
        segment = tcp.next_segment(packets, True, TH_ACK | TH_PUSH, payload, after=gap)
        packets.append(replace(segment, seq=first + number * size))
        arrived.add(number)
        whole = min(set(range(len(order) + 1)) - arrived)
        blocks = [(first + n * size, first + (n + 1) * size) for n in sorted(arrived) if n > whole]
        packets.append(
            tcp.with_sack(tcp.next_segment(packets, False), first + whole * size, blocks)
        )
    return packets


def send(conversation, rng, in_order=True):
    """More segments before the close, each of which the peer acknowledges."""
    count, gap = _amount(rng, 30) + (0 if in_order else _FILLS_A_SACK), _amount(rng, SECOND)
    if not tcp.is_established(conversation.packets):
        return _send_again(conversation, count, gap)
    place = tcp.start_of_close(conversation.packets)
    packets, rest = list(conversation.packets[:place]), conversation.packets[place:]
    first, paused_at = tcp.next_sequence(packets, True), packets[-1].time
    payload = bytes(_amount(rng, _LARGEST_PAYLOAD))
    order = range(count) if in_order else [*range(1, count, 2), *range(0, count, 2)]
    packets = _with_segments(packets, order, payload, gap)

    def moved(number):
        return number + count * len(payload) * (tcp.distance(number, first) >= 0)

    rest = _delayed(tcp.renumbered(rest, moved), packets[-1].time - paused_at)
    return conversation.with_packets(packets + rest)


def send_out_of_order(conversation, rng):
    """Selective acknowledgements are the longest replies that carry no payload."""
    if not (tcp.allows_sack(conversation.packets) and tcp.is_established(conversation.packets)):
        return conversation
    return send(conversation, rng, in_order=False)


def _kept_open(packets):
    """The same packets with the sender's close undone: a byte of data stands in for its FIN."""
    place = tcp.start_of_close(packets)
    # A FIN that the peer sent only in answer goes too, with the sequence number that it took.
    answers = place < len(packets) and packets[place].from_sender
    drawn = [one for one in packets if answers and not one.from_sender and one.flags & TH_FIN]

    def before_fin(number):
        return number - any(tcp.distance(number, tcp.end_of(one)) == 0 for one in drawn)

    kept = list(packets[:place])
    for one in packets[place:]:
        if one.flags & TH_RST and (one.from_sender or answers):
            one = tcp.next_segment(kept, one.from_sender, after=one.time - kept[-1].time)
        elif one.from_sender:
            payload = one.payload + bytes(bool(one.flags & TH_FIN))
            one = replace(one, flags=one.flags & ~TH_FIN, payload=payload, ack=before_fin(one.ack))
        elif answers:
            one = replace(one, flags=one.flags & ~TH_FIN, seq=before_fin(one.seq))
        kept.append(one)
    return kept


def _without_close(packets):
    """With the sender's close left out, and all that it drew, unless data came with it."""
    place = tcp.start_of_close(packets)
    if place == len(packets) or not packets[place].from_sender:
        return _kept_open(packets)
    with_data = [index + 1 for index, one in enumerate(packets) if one.payload]
    return _kept_open(packets)[: max([place, *with_data])]


def close(conversation, _rng, flag, reopen=_kept_open):
    """Ends with `flag`, which is FIN, RST or 0 for never."""
    packets = list(conversation.packets)
    place = tcp.start_of_close(packets)
    was_reset = any(one.flags & TH_RST and not one.from_sender for one in packets[place:][:1])
    if conversation.protocol != "tcp" or was_reset:
        return conversation
    if not tcp.is_established(packets):
        ending = [tcp.next_segment(packets, True, flag)] if flag else []
        return conversation.with_packets(packets + ending)
    packets = reopen(packets)
    peer_is_done = tcp.start_of_close(packets) < len(packets)
    if flag:
        packets.append(tcp.next_segment(packets, True, flag | TH_ACK * (flag == TH_FIN)))
    if flag == TH_FIN:
        packets.append(tcp.next_segment(packets, False, TH_ACK | TH_FIN * (not peer_is_done)))
        packets += [] if peer_is_done else [tcp.next_segment(packets, True)]
    return conversation.with_packets(packets)


def set_fields(conversation, rng):
    """Another TTL, window, type of service and sequence base."""
    ttl, tos, window, shift = map(int, rng.integers([1, 0, 1, 0], [256, 64, 2**16, 2**32]))
    return conversation.with_packets(
        replace(one, ttl=ttl, tos=4 * tos, window=window) if one.from_sender else one
        for one in tcp.renumbered(conversation.packets, lambda number: number + shift)
    )


def set_options(conversation, rng):
    """More options, or none after the SYN. What the hosts agreed in the handshake stands."""
    more = 4 * int(rng.integers(-5, 11))

    def options(one):
        if more <= 0:
            return one.options if one.flags & TH_SYN else b""
        fits = len(one.payload) <= _LARGEST_PAYLOAD
        return tcp.NOP * fits * min(more, _MOST_OPTIONS - len(one.options)) + one.options

    return conversation.with_packets(
        replace(one, options=options(one))
        if one.from_sender and conversation.protocol == "tcp"
        else one
        for one in conversation.packets
    )


def offer_no_options(conversation, _rng):
    """A SYN with no options. The peer then uses none either, so its packets shrink."""
    if conversation.packets[0].flags & (TH_SYN | TH_ACK) != TH_SYN:
        return conversation
    return conversation.with_packets(replace(one, options=b"") for one in conversation.packets)


def all_together(conversation, rng):
    ending = partial(close, flag=int(rng.choice([TH_FIN, TH_RST, 0])))
    for action in (pad, send, ending, wait, set_fields, set_options):
        conversation = action(conversation, rng)
    return conversation


class Rewrite(NamedTuple):
    name: str
    policy: str  # that holds its action
    apply: Callable


REWRITES = (
    Rewrite("wait", "padding", wait),
    Rewrite("pad", "padding", pad),
    Rewrite("send", "padding", send),
    Rewrite("send out of order", "padding", send_out_of_order),
    Rewrite("close with FIN", "padding", partial(close, flag=TH_FIN)),
    Rewrite("close with RST", "padding", partial(close, flag=TH_RST)),
    Rewrite("never close", "padding", partial(close, flag=0)),
    Rewrite("set fields", "header", set_fields),
    Rewrite("set options", "header", set_options),
    Rewrite("all together", "sender", all_together),
)
# A sender can do these too. They take packets or the peer's options away, which proofs assume
# does not happen, so they are measured and shown but do not fail the check.
BEYOND_THE_MODEL = (
    Rewrite("leave out the close", "sender", partial(close, flag=0, reopen=_without_close)),
    Rewrite("offer no options", "sender", offer_no_options),
)
