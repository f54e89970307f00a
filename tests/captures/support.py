"""Made-up packets, and files of them. Nothing here is sent."""

import itertools
import socket
import struct

import polars as pl

import hedgerow
from hedgerow.flows.history import read_history
from hedgerow.flows.portable import portable_tables

FIN, SYN, RST, ACK = 1, 2, 4, 16
START = 1_700_000_000
PUMP, BROKER, ROUTER, CLOUD = "10.0.0.3", "10.0.0.2", "10.0.0.1", "198.51.100.7"
_identification = itertools.count(1)


def mac(address):
    """Outside hosts are behind the router."""
    last = int(address.rpartition(".")[2]) if address.startswith("10.") else 1
    return bytes([2, 0, 0, 0, 0, last])


def ip(source, target, protocol, body, *, number=None, fragment=0, ttl=64):
    if ":" in source:
        ends = b"".join(socket.inet_pton(socket.AF_INET6, end) for end in (source, target))
        return struct.pack(">IHBB", 6 << 28, len(body), protocol, ttl) + ends + body
    number = next(_identification) % 2**16 if number is None else number
    fields = (0x45, 0, 20 + len(body), number, fragment, ttl, protocol, 0)
    ends = socket.inet_aton(source) + socket.inet_aton(target)
    return struct.pack(">BBHHHBBH", *fields) + ends + body


def tcp(source, target, flags=ACK, payload=b"", sequence=1, **more):
    header = struct.pack(">HHIIBBHHH", source[1], target[1], sequence, 1, 0x50, flags, 1024, 0, 0)
    return ip(source[0], target[0], 6, header + payload, **more)


def udp(source, target, payload=b"reading", **more):
    header = struct.pack(">HHHH", source[1], target[1], 8 + len(payload), 0)
    return ip(source[0], target[0], 17, header + payload, **more)


def icmp(source, target, kind, code=0):
    return ip(source, target, 58 if ":" in source else 1, bytes([kind, code, 0, 0, 0, 0, 0, 0]))


def ether_type(packet):
    return b"\x86\xdd" if packet[0] >> 4 == 6 else b"\x08\x00"


def ethernet(packet, tags=b""):
    source, target = (mac(socket.inet_ntoa(packet[at : at + 4])) for at in (12, 16))
    return (target + source + tags + ether_type(packet) + packet).ljust(60, b"\0")


def pcap(frames, link=1, snap=2**18, order="<", nano=False):
    """Each frame comes after its time, in seconds from START."""
    parts = [
        struct.pack(f"{order}IHHiIII", 0xA1B23C4D if nano else 0xA1B2C3D4, 2, 4, 0, 0, snap, link)
    ]
    for time, frame in frames:
        seconds, micros = divmod(round((START + time) * 10**6), 10**6)
        sizes = min(len(frame), snap), len(frame)
        fraction = micros * 1000 if nano else micros
        parts.append(struct.pack(f"{order}IIII", seconds, fraction, *sizes) + frame[:snap])
    return b"".join(parts)


def block(kind, body, order="<"):
    body += bytes(-len(body) % 4)
    size = struct.pack(f"{order}I", 12 + len(body))
    return struct.pack(f"{order}I", kind) + size + body + size


def pcapng(frames, link=1, order="<", digits=6):
    """The frames are those of the second interface."""
    resolution = struct.pack(f"{order}HHB3x", 9, 1, digits)
    parts = [
        block(0x0A0D0D0A, struct.pack(f"{order}IHHq", 0x1A2B3C4D, 1, 0, -1), order),
        block(1, struct.pack(f"{order}HHI", 147, 0, 0), order),
        block(1, struct.pack(f"{order}HHI", link, 0, 0) + resolution, order),
        block(4, bytes(4), order),
    ]
    for time, frame in frames:
        ticks = round((START + time) * 10**6) * 10 ** (digits - 6)
        fields = (1, *divmod(ticks, 2**32), len(frame), len(frame))
        parts.append(block(6, struct.pack(f"{order}5I", *fields) + frame, order))
    return b"".join(parts)


def capture(path, packets, **more):
    """Of IP packets, each after its time."""
    path.write_bytes(pcap([(time, ethernet(packet)) for time, packet in packets], **more))
    return path


def flows(source):
    table = pl.concat(portable_tables(hedgerow.read_flows(source)))
    return table.with_columns((pl.col("ts") - START).round(6)).sort("ts", maintain_order=True)


def history(source):
    return read_history(hedgerow.read_flows(source)).frame


def events(source, *columns):
    """Each event as often as it happened."""
    found = history(source).filter(pl.col("count").is_not_null())
    rows = found.select("count", "event", *columns).rows()
    return [row[1:] for row in rows for _ in range(int(row[0]))]


def session(client, server, start=0, *payloads):
    """A handshake, and then what the client sends, acknowledged."""
    packets = [tcp(client, server, SYN, sequence=0), tcp(server, client, SYN | ACK, sequence=0)]
    sequence = 1
    for payload in payloads:
        packets += [tcp(client, server, ACK, payload, sequence), tcp(server, client)]
        sequence += len(payload)
    return [(start + turn / 50, packet) for turn, packet in enumerate(packets)]


def sized(content, form=">H"):
    return struct.pack(form, len(content)) + content


def _labels(name):
    return b"".join(sized(label.encode(), "B") for label in name.split(".")) + b"\0"


def dns(name, *addresses):
    """A question or, with addresses, its answer by way of an alias."""
    flags, count = (0x8180, 1 + len(addresses)) if addresses else (0x0100, 0)
    message = struct.pack(">6H", 7, flags, 1, count, 0, 0) + _labels(name) + b"\0\1\0\1"
    if addresses:
        message += b"\xc0\x0c" + struct.pack(">HHI", 5, 1, 60) + sized(_labels("edge.cdn.test"))
    for address in addresses:
        kind, family = (28, socket.AF_INET6) if ":" in address else (1, socket.AF_INET)
        message += _labels("edge.cdn.test") + struct.pack(">HHI", kind, 1, 60)
        message += sized(socket.inet_pton(family, address))
    return message


def dhcp(client, kind, leased="0.0.0.0", name=""):
    header = struct.pack(
        ">BBBB12x4s8x16s192x", 1 + (kind == 5), 1, 6, 0, socket.inet_aton(leased), client
    )
    named = b"\x0c" + sized(name.encode(), "B") if name else b""
    return header + b"\x63\x82\x53\x63\x35\x01" + bytes([kind, 0]) + named + b"\xff"


def hello(name, padding=0):
    named = b"\0\0" + sized(sized(b"\0" + sized(name.encode())))
    extensions = sized(b"\0\x15" + sized(bytes(padding)) + named)
    body = b"\3\3" + bytes(32) + sized(bytes(32), "B") + sized(b"\x13\1") + b"\1\0" + extensions
    return b"\x16\3\1" + sized(b"\1\0" + sized(body))


def modbus(function, register, quantity=1):
    values = sized(bytes(2 * quantity), "B") if function == 16 else b""
    return b"\0\1\0\0" + sized(struct.pack(">BBHH", 1, function, register, quantity) + values)


def mqtt(first, body):
    size, length = len(body), b""
    while size > 127:
        size, length = size >> 7, length + bytes([size & 127 | 128])
    return bytes([first]) + length + bytes([size]) + body


def publish(topic, payload=b"21.5"):
    return mqtt(0x30, sized(topic.encode()) + payload)


def subscribe(*topics, properties=b""):
    return mqtt(0x82, b"\0\1" + properties + b"".join(sized(t.encode()) + b"\0" for t in topics))


CONNECT = mqtt(0x10, sized(b"MQTT") + b"\4\2\0\x3c" + sized(b"pump"))
