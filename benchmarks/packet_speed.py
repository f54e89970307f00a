"""Speed and memory of the packet meter: `python -m benchmarks.packet_speed [CAPTURE ...]`.

NFStream is the peer, with the least work that gives the same columns. The floods are only files.
"""

import socket
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.gateway_speed import run
from benchmarks.harness import agree
from hedgerow import read_flows
from hedgerow.readers.captures.files import CaptureFile
from hedgerow.readers.captures.reading import read_captures
from hedgerow.readers.conn import ACK, SYN
from hedgerow.readers.streams import InputFile, chunks

START, PACKETS = 1_700_000_000, 250_000
DEVICE, BROKER = socket.inet_aton("10.0.0.3"), socket.inet_aton("10.0.0.2")
_NFSTREAM = """
import os, sys
from nfstream import NFStreamer
before = sum(os.times()[:4])
flows = NFStreamer(sys.argv[1], accounting_mode=1, idle_timeout=60, statistical_analysis=True,
                   decode_tunnels=False, n_dissections=0, n_meters=1)
packets = sum(flow.bidirectional_packets for flow in flows)
print(sum(os.times()[:4]) - before, packets)
"""


def frame(number, source, target, protocol, segment):
    header = struct.pack(">BxHHxxBBxx", 0x45, 20 + len(segment), number % 2**16, 64, protocol)
    return b"".join([b"\2\0", target, b"\2\0", source, b"\x08\0", header, source, target, segment])


def tcp(source_port, target_port, flags, sequence=0):
    return struct.pack(">HHI4xBB6x", source_port, target_port, sequence, 0x50, flags)


def publishing(number):
    """A hundred sessions. Every second packet has a message, which the next acknowledges."""
    port, message = 40_000 + number // 2 % 100, b"\x30\x0e\0\x08barn/air21.5"
    if number % 2:
        return frame(number, BROKER, DEVICE, 6, tcp(1883, port, ACK))
    segment = tcp(port, 1883, ACK, number // 200 * len(message)) + message
    return frame(number, DEVICE, BROKER, 6, segment)


def forged_addresses(number):
    source = ((10 << 24 | 100 << 16) + number).to_bytes(4)
    return frame(number, source, BROKER, 6, tcp(40_000, 23, SYN))


def forged_names(number):
    name = b"\x08%08x\x04test\0\0\1\0\1" % number
    answer = b"\xc0\x0c\0\1\0\1\0\0\0\x3c\0\4" + (11 << 24 | number).to_bytes(4)
    message = b"\0\7\x81\x80\0\1\0\1\0\0\0\0" + name + answer
    header = struct.pack(">HHHxx", 53, 1_024 + number % 60_000, 8 + len(message))
    return frame(number, BROKER, DEVICE, 17, header + message)


def write(path, make, count):
    """At 20,000 packets a second."""
    with path.open("wb") as stream:
        stream.write(struct.pack("<IHH8xII", 0xA1B2C3D4, 2, 4, 65_535, 1))
        for number in range(count):
            data, (seconds, micros) = make(number), divmod(50 * number, 10**6)
            stream.write(struct.pack("<4I", START + seconds, micros, len(data), len(data)) + data)
    return path


def ours(path, with_context):
    start = time.process_time()
    for _ in read_captures([InputFile(path, path.name, with_context=with_context)]):
        pass
    return time.process_time() - start


def nfstream(path):
    """CPU seconds, and the packets in its flows."""
    done = subprocess.run([sys.executable, "-c", _NFSTREAM, path], capture_output=True, check=True)
    seconds, packets = done.stdout.split()[-2:]
    return float(seconds), int(packets)


def report(title, path):
    packets = sum(len(frames.places) for frames in CaptureFile(title).read(chunks(path)))
    seconds = [min(ours(path, context) for _ in range(2)) for context in (False, True)]
    their_seconds, their_packets = nfstream(path)
    flows = read_flows(path).to_frame()
    agree(their_packets, (flows["orig_pkts"] + flows["resp_pkts"]).sum(), 0.005 * packets)
    rates = (f"{packets / one:,.0f}" for one in (*seconds, their_seconds))
    print(f"| {title} | {packets:,} | {' | '.join(rates)} |", flush=True)


def main(folder):
    made = {
        "MQTT messages": publishing,
        "SYNs from forged addresses": forged_addresses,
        "DNS answers with forged names": forged_names,
    }
    print("Packets in a CPU second\n\n| capture | packets | flows | with context | NFStream |")
    print("|" + " --- |" * 5)
    for path in map(Path, sys.argv[1:]):
        report(path.name, path)
    for title, make in made.items():
        report(title, write(folder / make.__name__, make, PACKETS))
    run("train", folder / publishing.__name__, "--out", model := folder / "farm.hedge")
    print(f"\nPeak memory of `watch`\n\n| capture | {PACKETS:,} packets | {4 * PACKETS:,} |")
    print("|" + " --- |" * 3)
    for title, make in list(made.items())[1:]:
        files = (folder / make.__name__, write(folder / "longer", make, 4 * PACKETS))
        peaks = (f"{run('watch', model, path, '--once')[2]:.0f} MB" for path in files)
        print(f"| {title} | {' | '.join(peaks)} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
