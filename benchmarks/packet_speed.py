"""Speed and memory of the packet meter: `python -m benchmarks.packet_speed [CAPTURE ...]`.

NFStream is the peer, with the least work that gives the same columns. The floods are only files.
"""

import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import dpkt

from benchmarks.gateway_speed import run
from hedgerow.readers.captures.files import CaptureFile
from hedgerow.readers.captures.reading import read_captures
from hedgerow.readers.streams import InputFile, chunks

START, PACKETS = 1_700_000_000, 500_000
DEVICE, BROKER = socket.inet_aton("10.0.0.3"), socket.inet_aton("10.0.0.2")
_NFSTREAM = """
import os, sys
from nfstream import NFStreamer
before = sum(os.times()[:4])
for _ in NFStreamer(sys.argv[1], accounting_mode=1, idle_timeout=60, statistical_analysis=True,
                    decode_tunnels=False, n_dissections=0, n_meters=1):
    pass
print(sum(os.times()[:4]) - before)
"""


def frame(number, source, target, segment):
    protocol = 6 if isinstance(segment, dpkt.tcp.TCP) else 17
    packet = dpkt.ip.IP(src=source, dst=target, p=protocol, id=number % 2**16, sum=1, data=segment)
    return bytes(dpkt.ethernet.Ethernet(src=b"\2\0" + source, dst=b"\2\0" + target, data=packet))


def forged(number):
    return ((10 << 24 | 100 << 16) + number).to_bytes(4)


def publishing(number):
    """A hundred sessions. Every second packet has a message, which the next acknowledges."""
    port, message = 40_000 + number // 2 % 100, b"\x30\x0e\0\x08barn/air21.5"
    if number % 2:
        return frame(number, BROKER, DEVICE, dpkt.tcp.TCP(sport=1883, dport=port, flags=16))
    sequence = number // 200 * len(message)
    segment = dpkt.tcp.TCP(sport=port, dport=1883, flags=16, seq=sequence, data=message)
    return frame(number, DEVICE, BROKER, segment)


def forged_addresses(number):
    return frame(number, forged(number), BROKER, dpkt.tcp.TCP(sport=40_000, dport=23))


def forged_names(number):
    name = b"\x08%08x\x04test\0\0\1\0\1" % number
    answer = b"\xc0\x0c\0\1\0\1\0\0\0\x3c\0\4" + (11 << 24 | number).to_bytes(4)
    message = b"\0\7\x81\x80\0\1\0\1\0\0\0\0" + name + answer
    segment = dpkt.udp.UDP(sport=53, dport=1_024 + number % 60_000, data=message)
    return frame(number, BROKER, DEVICE, segment)


def write(path, make, count):
    with path.open("wb") as stream:
        writer = dpkt.pcap.Writer(stream)
        for number in range(count):
            writer.writepkt(make(number), START + number / 20_000)
    return path


def ours(path, with_context):
    start = time.process_time()
    for _ in read_captures([InputFile(path, path.name, with_context=with_context)]):
        pass
    return time.process_time() - start


def nfstream(path):
    done = subprocess.run([sys.executable, "-c", _NFSTREAM, path], capture_output=True, check=True)
    return float(done.stdout.split()[-1])


def report(title, path):
    packets = sum(len(frames.places) for frames in CaptureFile(title).read(chunks(path)))
    seconds = [min(ours(path, context) for _ in range(2)) for context in (False, True)]
    rates = (f"{packets / one:,.0f}" for one in (*seconds, nfstream(path)))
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
