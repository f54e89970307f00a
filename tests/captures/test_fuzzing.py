"""Damaged packets and files. Kernels raise IndexError on any read out of bounds."""

import random
from contextlib import suppress

import numpy as np
import pytest
from captures.support import (
    ACK,
    BROKER,
    CLOUD,
    CONNECT,
    PUMP,
    ROUTER,
    dhcp,
    dns,
    ethernet,
    hello,
    icmp,
    ip,
    mac,
    modbus,
    pcap,
    pcapng,
    publish,
    sized,
    subscribe,
    tcp,
    udp,
)
from captures.test_conversations import LINKS, TRAFFIC

from hedgerow import InputError
from hedgerow.readers.batch import Origin
from hedgerow.readers.captures.files import CaptureFile
from hedgerow.readers.captures.frames import FRAME, Frames
from hedgerow.readers.captures.headers import read_headers
from hedgerow.readers.captures.links import UNDERSTOOD
from hedgerow.readers.captures.meter import Meter

DEVICE = (PUMP, 50_000)
OPTIONS = b"\x2c\0" + bytes(6) + b"\x11\0\0\1\0\0\0\x09"
PACKETS = [
    *(packet for _, packet in TRAFFIC),
    icmp(PUMP, CLOUD, 8),
    ip("fd00::3", "fd00::1", 0, OPTIONS + bytes(range(20))),
    udp(DEVICE, (ROUTER, 53), dns("a.test"), fragment=0x2000),
    udp((ROUTER, 53), DEVICE, dns("a.test", CLOUD, "fd00::1")),
    tcp((ROUTER, 53), DEVICE, ACK, sized(dns("a.test", CLOUD))),
    udp((ROUTER, 67), (PUMP, 68), dhcp(mac(PUMP), 5, PUMP, "pump")),
    tcp(DEVICE, (CLOUD, 443), ACK, hello("a.test")),
    tcp(DEVICE, (BROKER, 502), ACK, modbus(16, 3, 2) + modbus(23, 1)),
    tcp(DEVICE, (BROKER, 1883), ACK, CONNECT + subscribe("a", "b") + publish("t")),
]


def damaged(rng, content):
    content = bytearray(content)
    for _ in range(rng.choice([0, 1, 1, 2, 8])):
        at = min(rng.randrange(len(content)) for _ in range(2))
        content[at] = rng.choice([0, 1, 0x7F, 0x80, 0xC0, 0xFF, rng.randrange(256)])
    return bytes(content[: rng.choice([None, None, rng.randrange(len(content))])])


def damaged_frames(seed, count):
    rng, links = (
        random.Random(seed),
        [*LINKS.values(), (192, lambda p: b"\0\0\x08\0\x69\0\0\0" + p)],
    )
    for _ in range(count):
        link, framed = rng.choice(links)
        yield link, damaged(rng, framed(rng.choice(PACKETS)))


def laid_out(frames, between):
    sizes = np.array([len(frame) for _, frame in frames])
    places = np.zeros(len(frames), FRAME)
    places["time"], places["link"] = np.arange(len(frames)) / 10, [link for link, _ in frames]
    places["start"] = np.cumsum(sizes + len(between)) - sizes - len(between)
    places["captured"] = places["length"] = sizes
    return Frames(between.join(frame for _, frame in frames), places)


@pytest.mark.parametrize("seed", range(3))
def test_every_damaged_packet_is_accounted_for(seed):
    frames = list(damaged_frames(seed, 20_000))
    zeros, ones = (read_headers(laid_out(frames, fill * 64)) for fill in (b"\0", b"\xff"))
    assert (zeros == ones).all(), "no byte beyond a frame may matter"
    meter = Meter(Origin("a", with_context=True))
    meter.take(laid_out(frames, b""))
    meter.end_idle(np.inf)
    batch, understood = meter.release(), zeros[zeros["status"] == UNDERSTOOD]
    totals = batch.frame.sum().row(0, named=True)
    assert totals["orig_pkts"] + totals["resp_pkts"] == len(understood) > 10_000
    assert totals["orig_ip_bytes"] + totals["resp_ip_bytes"] == understood["size"].sum()
    assert batch.events["event"].n_unique() == 7


def test_a_frame_that_ends_anywhere_is_read_within_its_bounds():
    for link, framed in LINKS.values():
        for whole in map(framed, PACKETS[3:8]):
            for size in range(min(len(whole), 110)):
                [packet] = read_headers(laid_out([(link, whole[:size])], b""))
                assert (
                    not packet["payload_captured"]
                    or packet["payload"] + packet["payload_captured"] <= size
                )


@pytest.mark.parametrize("container", [pcap, pcapng])
def test_a_damaged_file_gives_frames_or_a_refusal_in_chunks_of_any_size(container):
    def read(content, size):
        found, file = [], CaptureFile("a")
        with suppress(InputError):
            for at in range(0, len(content), size):
                for data, places in file.take(content[at : at + size]):
                    assert (places["start"] + places["captured"] <= len(data)).all()
                    found += [data[a : a + n] for a, n in places[["start", "captured"]].tolist()]
        return found

    rng, whole = random.Random(0), container(enumerate(map(ethernet, PACKETS[:4])))
    assert read(whole, 1) == list(map(ethernet, PACKETS[:4]))
    for _ in range(2_000):
        content = whole[:4] + damaged(rng, whole[4:])
        assert read(content, rng.randrange(20, 200)) == read(content, len(content))
