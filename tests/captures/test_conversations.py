"""Packets that belong together are one flow, however they were captured."""

import gzip
import struct
import tarfile
import zipfile

import polars as pl
import pytest
from captures.support import (
    ACK,
    BROKER,
    CLOUD,
    PUMP,
    ROUTER,
    START,
    SYN,
    capture,
    ether_type,
    ethernet,
    flows,
    history,
    icmp,
    ip,
    mac,
    pcap,
    pcapng,
    session,
    sized,
    tcp,
    udp,
)
from polars.testing import assert_frame_equal

import hedgerow
from hedgerow import InputError
from hedgerow.readers.captures import conversations

DEVICE, SERVER = (PUMP, 50_000), (CLOUD, 8883)
DEVICE_6, SERVER_6 = ("fd00::3", 40_000), ("2001:db8::7", 5683)
TRAFFIC = [
    *session(DEVICE, SERVER, 0, bytes(200)),
    (1, udp(DEVICE_6, SERVER_6, bytes(900))),
    (1.5, udp(SERVER_6, DEVICE_6)),
]
WHOLE = [
    (0, *DEVICE, *SERVER, "tcp", 0.06, 2, 280, 2, 80, "answered"),
    (1, *DEVICE_6, *SERVER_6, "udp", 0.5, 1, 948, 1, 55, "answered"),
]
SIZES = ("orig_pkts", "orig_ip_bytes", "resp_pkts", "resp_ip_bytes")


def _ppp(packet):
    return (b"\0\x57" if packet[0] >> 4 == 6 else b"\0\x21") + packet


def _snap(packet):
    return b"\xaa\xaa\3\0\0\0" + ether_type(packet) + packet


def _wifi(packet):
    return b"\x88\1\0\0" + mac(ROUTER) + mac(PUMP) + mac(ROUTER) + bytes(4) + _snap(packet)


LINKS = {
    "ethernet": (1, ethernet),
    "a tag one way": (1, lambda p: ethernet(p, b"\x81\0\0\7" * (p[12] == 10))),
    "two tags": (1, lambda p: ethernet(p, b"\x88\xa8\0\1\x81\0\0\7")),
    "mpls": (1, lambda p: bytes(12) + b"\x88\x47\0\1\0\x40\0\2\1\x40" + p),
    "pppoe": (1, lambda p: bytes(12) + b"\x88\x64\x11\0\0\1" + sized(_ppp(p))),
    "802.3": (1, lambda p: bytes(12) + sized(_snap(p))),
    "cooked": (113, lambda p: b"\0\0\0\1\0\6" + bytes(8) + ether_type(p) + p),
    "cooked, version 2": (276, lambda p: ether_type(p) + bytes(6) + b"\0\1\0\6" + bytes(8) + p),
    "raw": (101, bytes),
    "loopback": (0, lambda p: b"\2\0\0\0" + p),
    "ppp": (9, lambda p: b"\xff\3" + _ppp(p)),
    "hdlc": (104, lambda p: b"\x0f\0" + ether_type(p) + p),
    "wifi": (105, _wifi),
    "radiotap": (127, lambda p: b"\0\0\x08\0\0\0\0\0" + _wifi(p)),
}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "a.pcap"


@pytest.mark.parametrize("name", LINKS)
def test_every_link_layer_gives_the_same_flows(file, name):
    link, framed = LINKS[name]
    file.write_bytes(pcap([(time, framed(packet)) for time, packet in TRAFFIC], link))
    assert flows(file).rows() == WHOLE


@pytest.mark.parametrize("order", "<>")
def test_every_container_gives_the_same_flows(file, order):
    frames = [(time, ethernet(packet)) for time, packet in TRAFFIC]
    sections = pcapng(frames[:3], order=order) + pcapng(frames[3:], digits=9)
    for content in (pcap(frames, order=order, nano=True), pcap(frames, snap=58), sections):
        file.write_bytes(content)
        assert flows(file).rows() == WHOLE


@pytest.mark.parametrize("step", [1, -1])
def test_every_fragment_counts(file, step):
    parts = [struct.pack(">HHHH", 40_000, 5683, 4_000, 0).ljust(1_000, b"\0"), *[bytes(1_000)] * 3]
    four, six = [], []
    for turn, part in enumerate(parts):
        offset, more = 125 * turn, turn < 3
        four.append(ip(PUMP, BROKER, 17, part, number=9, fragment=offset | more << 13))
        header = struct.pack(">BxHI", 17, offset << 3 | more, 9)
        six.append(ip(DEVICE_6[0], SERVER_6[0], 44, header + part))
    orphan = ip(PUMP, BROKER, 17, bytes(8), fragment=125)
    found = flows(capture(file, enumerate([*four[::step], *six[::step], orphan])))
    assert found.select("id.resp_p", *SIZES[:2]).rows() == [
        (5683, 4, 4_080),
        (5683, 4, 4_192),
        (0, 1, 28),
    ]


def test_icmp_has_its_type_and_a_reply_joins_its_request(file):
    packets = [icmp(PUMP, CLOUD, 8), icmp(CLOUD, PUMP, 0), icmp(PUMP, CLOUD, 3, 3)]
    packets += [
        icmp(CLOUD, PUMP, 8),
        icmp("fd00::3", "fd00::1", 128),
        icmp("fd00::1", "fd00::3", 129),
    ]
    found = flows(capture(file, enumerate(packets)))
    assert found.select("id.orig_h", "id.orig_p", "id.resp_p", "proto", "resp_pkts").rows() == [
        (PUMP, 8, 0, "icmp", 1),
        (PUMP, 3, 3, "icmp", 0),
        (CLOUD, 8, 0, "icmp", 0),
        ("fd00::3", 128, 0, "icmp", 1),
    ]


def test_a_packet_that_was_captured_twice_counts_once(file):
    def routed(packet):
        at = 7 if packet[0] >> 4 == 6 else 8
        return packet[:at] + b"\x3f" + packet[at + 1 :]

    twice = [one for time, p in TRAFFIC for one in ((time, p), (time + 0.002, routed(p)))]
    assert flows(capture(file, twice)).rows() == WHOLE


@pytest.mark.parametrize(("count", "gap"), [(1_000, 0.0001), (1_000, 0.01), (3, 0.2)])
def test_what_the_sender_itself_repeats_counts_every_time(file, count, gap):
    packet = udp(DEVICE, SERVER)
    assert flows(capture(file, [(gap * n, packet) for n in range(count)]))["orig_pkts"][0] == count


@pytest.mark.parametrize("server", [SERVER, (CLOUD, 61_000)])
def test_an_idle_session_keeps_its_originator(file, server):
    busy = [(100 + n, udp((PUMP, 1_024 + n), SERVER)) for n in range(50)]
    later = [(86_400, tcp(server, DEVICE, ACK, b"open")), (86_401, tcp(DEVICE, server))]
    capture(file, [*session(DEVICE, server, 0, b"hello"), *busy, *later])
    found = history(file).filter(proto="tcp")
    assert found.select("id.orig_h", "since").rows() == [(PUMP, None), (PUMP, START)]


def test_a_server_may_speak_again_over_udp(file):
    packets = [udp(DEVICE_6, SERVER_6), udp(SERVER_6, DEVICE_6), udp(DEVICE_6, SERVER_6)]
    found = history(capture(file, zip((0, 900, 1_800), packets, strict=True)))
    assert found["id.orig_h"].to_list() == [DEVICE_6[0]] * 3
    assert found["since"].to_list() == [None, START, None]


@pytest.mark.parametrize("flags", [ACK, SYN | ACK])
def test_the_server_is_known_when_the_opening_was_missed(file, flags):
    found = flows(capture(file, [(0, tcp(SERVER, (PUMP, 4_097), flags))]))
    assert found.select("id.orig_h", "id.resp_p").row(0) == (PUMP, 8883)


def test_between_two_high_ports_the_first_to_send_is_the_originator(file):
    assert flows(capture(file, [(0, tcp(DEVICE, (BROKER, 61_000)))]))["id.orig_h"][0] == PUMP


@pytest.mark.parametrize("wrong", [3_600, 10**9, -START])
@pytest.mark.parametrize("place", [0, 100, 200])
def test_one_wrong_time_moves_no_other_flow(file, monkeypatch, wrong, place):
    monkeypatch.setattr("hedgerow.readers.captures.reading._METERED_AT_ONCE", 1)
    monkeypatch.setattr("hedgerow.readers.captures.files._AT_ONCE", 1 + place % 199)
    packets = [(n, udp((PUMP, 40_000 + n % 20), SERVER)) for n in range(200)]
    right = flows(capture(file, packets))
    packets.insert(place, (wrong, udp((BROKER, 40_000), SERVER)))
    found = flows(capture(file, packets))
    assert_frame_equal(found.filter(pl.col("id.orig_h") == PUMP), right)
    assert found.filter(pl.col("id.orig_h") == BROKER)["ts"].to_list() == [wrong]


def test_the_pieces_of_a_long_flow_add_up_to_it(file):
    talk = [(10 * n, tcp(DEVICE, SERVER, ACK, bytes(n))) for n in range(1, 100)]
    capture(file, [*session(DEVICE, SERVER), *talk])
    whole, pieces = flows(file), history(file)
    assert pieces["event"].to_list() == ["interim"] * 16 + [None]
    assert pieces["since"].to_list() == [None] + [START] * 16
    assert pieces["ts"].diff().max() == 60
    assert whole["orig_ip_bytes"].to_list() == [pieces["orig_ip_bytes"].sum()] == [8_950]
    assert pieces.select("orig_mac", "resp_mac").unique().rows() == [
        ("02:00:00:00:00:03", "02:00:00:00:00:01")
    ]


def test_a_flood_that_fills_the_table_loses_no_packet_and_no_session(file, monkeypatch):
    monkeypatch.setattr(conversations, "SLOTS", 64)
    forged = [
        (1 + n / 1e3, tcp((f"11.0.{n >> 8}.{n & 255}", 7), SERVER, SYN)) for n in range(5_000)
    ]
    found = flows(capture(file, [*TRAFFIC[:4], *forged, (9, tcp(SERVER, DEVICE))]))
    assert found.height == 5_001
    assert found.select(SIZES).row(0) == (2, 280, 3, 120)


@pytest.mark.parametrize("kind", ["files", "zip", "tar"])
def test_captures_are_merged_by_time(tmp_path, kind):
    talk = [(n, tcp(*(DEVICE, SERVER)[:: n % 2 or -1], ACK, bytes(500))) for n in range(1, 3_000)]
    packets = [*session(DEVICE, SERVER), *talk]
    (folder := tmp_path / "parts").mkdir()
    for name, some in {
        "c": packets[:1_500:2],
        "b": packets[1:1_500:2],
        "a": packets[1_400:],
        "d": [],
    }.items():
        capture(folder / f"{name}.pcap", some)
    (folder / "a.pcap").write_bytes(gzip.compress((folder / "a.pcap").read_bytes()))
    source = folder if kind == "files" else tmp_path / "packed"
    if kind == "zip":
        with zipfile.ZipFile(source, "w") as archive:
            for path in folder.iterdir():
                archive.write(path, path.name)
    elif kind == "tar":
        with tarfile.open(source, "w:gz") as archive:
            archive.add(folder, "parts")
    assert_frame_equal(flows(source), flows(capture(tmp_path / "whole", packets)))


def test_captures_of_different_classes_stay_apart(tmp_path):
    capture(tmp_path / "benign.pcap", session(DEVICE, SERVER))
    capture(tmp_path / "flood.pcap", session(DEVICE, SERVER))
    assert hedgerow.read_flows(tmp_path).to_frame()["label"].to_list() == ["benign", "flood"]


def test_packets_that_are_not_understood_are_counted(file, caplog):
    good = ethernet(udp(DEVICE, SERVER))
    arp, other, damaged = (
        good[:12] + kind + good[14:] for kind in (b"\x08\6", b"\x88\xa4", b"\x08\0\x15")
    )
    file.write_bytes(pcap(enumerate([good, arp, other, other, other, damaged, damaged, good[:36]])))
    assert flows(file).height == 1
    assert (
        "6 packets of a.pcap were not understood, and are in no flow: 3 not IP, or encrypted; "
        "2 with a damaged header or time; 1 cut off before the ports."
    ) in caplog.text
    file.write_bytes(pcap([(0, good)], link=195))
    with pytest.raises(
        InputError, match=r"No packet of a\.pcap was understood: 1 of link type 195"
    ):
        flows(file)
