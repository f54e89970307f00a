"""What packets' payloads say, however TCP delivers them."""

import random
from itertools import pairwise

import pytest
from captures.support import (
    ACK,
    BROKER,
    CLOUD,
    CONNECT,
    PUMP,
    ROUTER,
    capture,
    dhcp,
    dns,
    events,
    hello,
    history,
    mac,
    modbus,
    publish,
    session,
    sized,
    subscribe,
    tcp,
    udp,
)

from hedgerow.readers.captures import payloads
from hedgerow.readers.captures.messages import read_modbus_request, read_mqtt
from hedgerow.readers.captures.payloads import TcpStream

DEVICE, RESOLVER = (PUMP, 50_000), (ROUTER, 53)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "a.pcap"


def test_addresses_go_under_the_name_that_was_asked(file):
    name, addresses = "API.Example.net", (CLOUD, "2001:db8::7")
    packets = [udp(DEVICE, RESOLVER, dns(name)), udp(RESOLVER, DEVICE, dns(name, *addresses))]
    packets += [udp((PUMP, 5353), ("224.0.0.251", 5353), dns("printer.local"))]
    packets += [tcp(DEVICE, RESOLVER, ACK, sized(dns("b.test")))]
    packets += [tcp(RESOLVER, DEVICE, ACK, sized(dns("b.test", BROKER)))]
    assert events(capture(file, enumerate(packets)), "id.orig_h", "name", "address") == [
        ("question", PUMP, "api.example.net", None),
        *(("answer", PUMP, "api.example.net", address) for address in addresses),
        ("question", PUMP, "b.test", None),
        ("answer", PUMP, "b.test", BROKER),
    ]


def test_a_name_that_points_at_itself_is_refused(file):
    endless = dns("a.test")[:12] + b"\xc0\x0c\0\1\0\1"
    assert events(capture(file, [(0, udp(DEVICE, RESOLVER, endless))])) == []


def test_a_lease_has_the_name_that_its_client_gave(file):
    asking = udp(("0.0.0.0", 68), ("255.255.255.255", 67), dhcp(mac(PUMP), 3, name="Pump-3"))
    offer, grant = (udp((ROUTER, 67), (PUMP, 68), dhcp(mac(PUMP), kind, PUMP)) for kind in (2, 5))
    found = events(
        capture(file, enumerate([offer, asking, grant])), "id.orig_h", "orig_mac", "name"
    )
    assert found == [("lease", PUMP, "02:00:00:00:00:03", "Pump-3")]


def test_a_server_name_is_found_in_a_hello_of_several_segments(file):
    whole = hello("api.example.net", padding=1_600)
    packets = session(DEVICE, (CLOUD, 55_443), 0, whole[:1_400], whole[1_400:], b"\x17\3\3\0\1x")
    assert events(capture(file, packets), "id.resp_h", "name") == [
        ("tls", CLOUD, "api.example.net")
    ]


def test_mqtt_is_read_on_any_port_and_only_from_the_client(file):
    said = [
        CONNECT + subscribe("a/#", "b"),
        subscribe("c", properties=b"\2\x0b\1"),
        publish("étable/1"),
    ]
    packets = session(DEVICE, (BROKER, 11_883), 0, *said)
    packets.append((1, tcp((BROKER, 11_883), DEVICE, ACK, publish("a/1"))))
    assert events(capture(file, packets), "name") == [
        *(("subscribe", topic) for topic in ("a/#", "b", "c")),
        ("publish", "étable/1"),
    ]


def test_a_flood_of_messages_is_a_few_rows(file):
    packets = session(DEVICE, (BROKER, 1883), 0, *[publish("t") * 100] * 100)
    counts = history(capture(file, packets))["count"].drop_nulls()
    assert (len(counts), counts.sum()) == (5, 10_000)


def test_a_short_snap_length_keeps_the_topics(file):
    long = publish("image", b"0" * 2_000)
    packets = session(DEVICE, (BROKER, 1883), 0, long[:1_000], long[1_000:], publish("t"))
    assert events(capture(file, packets, snap=96), "name") == [
        ("publish", "image"),
        ("publish", "t"),
    ]


@pytest.mark.parametrize("seed", range(20))
def test_segments_may_be_cut_repeated_and_overtaken(seed):
    rng = random.Random(seed)
    topics = [f"barn/{number}" for number in range(30)]
    content = b"".join(publish(topic, b"\xff" * rng.choice([0, 5, 300])) for topic in topics)
    cuts = [0, *sorted(rng.sample(range(1, len(content)), 40)), len(content)]
    segments = [((2**32 - 500 + a) % 2**32, content[a:b]) for a, b in pairwise(cuts)]
    for at in range(1, len(segments) - 1, 3):
        if rng.random() < 0.3:
            segments[at], segments[at + 1] = segments[at + 1], segments[at]
    stream, found = TcpStream(), []
    for sequence, payload in segments:
        for _ in range(rng.choice([1, 1, 2])):
            found += stream.take(read_mqtt, (sequence, payload, len(payload)))
    assert sorted(fact.name for fact in found) == sorted(topics)


@pytest.mark.parametrize("sequence", [1, 5_000])
def test_a_write_is_seen_in_place_of_a_read_or_after_lost_packets(sequence):
    stream = TcpStream()
    stream.take(read_modbus_request, (1, modbus(3, 0), 12))
    [write] = stream.take(read_modbus_request, (sequence, modbus(6, 40, 99), 12))
    assert (write.function, write.register, write.quantity) == (6, 40, 1)


def test_forged_streams_are_forgotten(file, monkeypatch):
    monkeypatch.setattr(payloads, "MAX_STREAMS", 8)
    made = []
    monkeypatch.setattr(
        "hedgerow.readers.captures.meter.Payloads",
        lambda: made.append(payloads.Payloads()) or made[-1],
    )
    packets = [(n, tcp((PUMP, 2_000 + n), (BROKER, 502), ACK, modbus(3, n))) for n in range(50)]
    assert len(events(capture(file, packets))) == 50
    assert len(made[-1]._streams) == 8
