"""The sender model against packets, on a small capture that is written here. Nothing is sent."""

import sys
from dataclasses import replace
from pathlib import Path

import dpkt
import numpy as np
import pytest
from dpkt.tcp import TH_ACK, TH_FIN, TH_PUSH, TH_RST, TH_SYN

from hedgerow.threat import actions
from hedgerow.threat.formula import Trend

sys.path.append(str(Path(__file__).parents[2]))

from benchmarks.packets import tcp
from benchmarks.packets.comparison import RewrittenCapture
from benchmarks.packets.conversations import Conversation, Packet, read_conversations, write_capture
from benchmarks.packets.evasions import check_evasions
from benchmarks.packets.meters import METERS
from benchmarks.packets.rewrites import BEYOND_THE_MODEL, REWRITES

SACK_PERMITTED = tcp.NOP * 2 + b"\x04\x02"
IPV6_PEER = bytes.fromhex("fd00" + "00" * 13 + "01")
REPLY_PACKETS = {"NFStream": "dst2src_packets", "Argus": "DstPkts", "nfdump": "opkt"}


def session(rng, options, closer=None, flag=TH_FIN):
    """A handshake and a few requests with their answers. `closer` is True for the sender."""
    first, other = map(int, rng.integers(2**32, size=2))
    packets = [
        Packet(0, True, flags=TH_SYN, seq=first, options=options),
        Packet(3_000, False, flags=TH_SYN | TH_ACK, seq=other, ack=first + 1, options=options),
    ]

    def add(from_sender, flags=TH_ACK, size=0):
        after = int(rng.integers(1_000, 90_000))
        packets.append(tcp.next_segment(packets, from_sender, flags, bytes(size), after))

    add(True)
    for from_sender in [True, False] * rng.integers(1, 5):
        add(from_sender, TH_ACK | TH_PUSH, rng.integers(1, 600))
    add(True)
    if closer is not None:
        add(closer, flag | TH_ACK)
    if closer is not None and flag == TH_FIN:
        add(not closer, TH_FIN | TH_ACK)
        add(closer)
    return Conversation("tcp", tuple(packets))


@pytest.fixture(scope="module")
def conversations(tmp_path_factory):
    rng, syn = np.random.default_rng(0), Packet(0, True, flags=TH_SYN, seq=7)
    question, answer = Packet(0, True, bytes(30)), Packet(20_000, False, bytes(90))
    made = [
        session(rng, options, *ending)
        for options in (b"", SACK_PERMITTED, SACK_PERMITTED + tcp.TIMESTAMPS)
        for ending in ((True,), (False,), (True, TH_RST), (False, TH_RST), ())
    ]
    made += [
        Conversation("tcp", (syn, replace(syn, time=1_000_000))),
        Conversation("tcp", (syn, Packet(900, False, flags=TH_RST | TH_ACK, ack=8))),
        Conversation("udp", (question,)),
        Conversation("udp", (question, answer)),
        Conversation("udp", (question, answer), IPV6_PEER),
        replace(session(rng, SACK_PERMITTED + tcp.TIMESTAMPS, True), peer=IPV6_PEER),
    ]
    capture = write_capture(tmp_path_factory.mktemp("benign") / "benign.pcap", made)
    read = read_conversations(capture.read_bytes())
    assert read == made
    return read


@pytest.fixture(scope="module")
def capture(conversations, tmp_path_factory):
    return RewrittenCapture(conversations, REWRITES, tmp_path_factory.mktemp("rewritten"))


@pytest.fixture(scope="module", params=METERS)
def metered(request, capture):
    meter = METERS[request.param]
    if missing := meter.missing():
        pytest.skip(f"{', '.join(missing)} is not installed; .ci/run lists the packages")
    return request.param, meter, capture.meter(meter)


@pytest.mark.parametrize("rewrite", REWRITES + BEYOND_THE_MODEL, ids=lambda one: one.name)
def test_a_rewrite_leaves_no_hole_and_acknowledges_only_what_was_sent(conversations, rewrite):
    rng = np.random.default_rng(1)
    rewritten = [rewrite.apply(one, rng) for one in conversations]
    assert rewritten != conversations
    for packets in (one.packets for one in rewritten if tcp.is_established(one.packets)):
        assert [one.time for one in packets] == sorted(one.time for one in packets)
        for place, one in enumerate(packets):
            sent = tcp.next_sequence(packets[:place], not one.from_sender)
            assert not one.flags & TH_ACK or tcp.distance(one.ack, sent) <= 0
        for side in (True, False):
            own = [one for one in packets if one.from_sender == side]
            taken = sum(tcp.end_of(one) - one.seq for one in own)
            assert tcp.distance(tcp.next_sequence(packets, side), own[0].seq) == taken


def test_written_packets_have_right_checksums(capture):
    with capture.after.open("rb") as file:
        frames = [frame for _, frame in dpkt.pcap.Reader(file)]
    assert frames
    for packet in (frame[14:] for frame in frames):
        if packet[0] >> 4 == 4:
            assert dpkt.in_cksum(packet[:20]) == 0
            addresses, protocol, segment = packet[12:20], packet[9], packet[20:]
        else:
            addresses, protocol, segment = packet[8:40], packet[6], packet[40:]
        pseudo_header = addresses + protocol.to_bytes(2) + len(segment).to_bytes(2)
        assert dpkt.in_cksum(pseudo_header + segment) == 0


def test_every_column_moves_only_as_the_model_allows(capture, metered):
    name, meter, tables = metered
    found = capture.compare(meter, tables)
    assert all(one.before.height == one.rewritten > 0 for one in found.values())
    assert REPLY_PACKETS[name] in found["send"].moved
    assert {action: one.violations for action, one in found.items() if one.violations} == {}


def test_a_model_without_acknowledgements_fails_the_check(capture, metered, monkeypatch):
    name, meter, tables = metered
    monkeypatch.setattr(actions, "_of_replies", lambda _meaning: Trend.FIXED)
    found = capture.compare(meter, tables)
    assert REPLY_PACKETS[name] in found["send"].violations
    assert not found["pad"].violations


def test_evasions_give_no_alert_when_read_from_a_capture(farm, tmp_path):
    found = check_evasions(farm, farm["label"] != "Benign", tmp_path, attacked=60, quick=True)
    assert found.written >= 20
    assert found.originals_alerting >= 0.9 * found.written
    assert not found.still_alerting
    assert not [cause for cause in found.unwritten if cause.startswith("the evasion")]
