"""Conversations as lists of packets, read from capture files and written to them."""

import gzip
import io
import ipaddress
from dataclasses import dataclass, replace

import dpkt
from dpkt.tcp import TH_ACK, TH_SYN

SECOND = 1_000_000  # times are whole microseconds
# Each written conversation has a sender of its own, in ranges set aside for tests.
SENDER_NETWORKS = {4: "198.18.0.0/15", 16: "2001:db8::/32"}  # by the length of an address
_START = 1_700_000_000
_IDLE, _LONGEST, _MOST_PACKETS = 60 * SECOND, 900 * SECOND, 120
_LINKS = {dpkt.pcap.DLT_EN10MB: dpkt.ethernet.Ethernet, dpkt.pcap.DLT_LINUX_SLL: dpkt.sll.SLL}
_NUMBERS = {"tcp": 6, "udp": 17, "icmp": 1}
_SENDER_MAC, _PEER_MAC = bytes.fromhex("020000000001"), bytes.fromhex("020000000002")


@dataclass(frozen=True)
class Packet:
    time: int  # since the conversation began
    from_sender: bool
    payload: bytes = b""
    flags: int = 0
    seq: int = 0
    ack: int = 0
    window: int = 8_192
    options: bytes = b""
    ttl: int = 64
    tos: int = 0


@dataclass(frozen=True)
class Conversation:
    protocol: str
    packets: tuple[Packet, ...]  # in time order; the first is the sender's
    peer: bytes = bytes([192, 0, 2, 1])
    sender_port: int = 50_000
    peer_port: int = 1_883

    def with_packets(self, packets):
        return replace(self, packets=tuple(packets))


def sender_address(number, length=4):
    return ipaddress.ip_network(SENDER_NETWORKS[length])[number + 1]


def conversation_number(address):
    """The place in its file of the conversation that this address sent, or None for a peer."""
    address = ipaddress.ip_address(address.strip())
    network = ipaddress.ip_network(SENDER_NETWORKS[len(address.packed)])
    return int(address) - int(network[1]) if address in network else None


def _ip_packets(content):
    """Each whole TCP or UDP packet, with its time and its number in the file."""
    content = gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
    reader = dpkt.pcap.UniversalReader(io.BytesIO(content))
    for number, (seconds, frame) in enumerate(reader, start=1):
        try:
            ip = _LINKS[reader.datalink()](frame).data
        except dpkt.UnpackError:
            continue
        is_ip = isinstance(ip, dpkt.ip.IP | dpkt.ip6.IP6)
        if is_ip and isinstance(ip.data, dpkt.tcp.TCP | dpkt.udp.UDP):
            yield number, round(seconds * SECOND), ip


def _packet(ip, time, from_sender):
    ttl, tos = (ip.ttl, ip.tos) if isinstance(ip, dpkt.ip.IP) else (ip.hlim, ip.fc)
    packet = Packet(time, from_sender, bytes(ip.data.data), ttl=ttl, tos=tos)
    if not isinstance(tcp := ip.data, dpkt.tcp.TCP):
        return packet
    return replace(
        packet, flags=tcp.flags, seq=tcp.seq, ack=tcp.ack, window=tcp.win, options=tcp.opts
    )


def _is_opening(ip):
    return isinstance(ip.data, dpkt.tcp.TCP) and ip.data.flags & (TH_SYN | TH_ACK) == TH_SYN


def _continues(earlier, time, ip):
    (_, start, first), (_, latest, _) = earlier[0], earlier[-1]
    is_new_connection = _is_opening(ip) and ip.data.seq != first.data.seq
    return time - latest < _IDLE and time - start < _LONGEST and not is_new_connection


def _conversation(records):
    records = sorted(records, key=lambda record: record[1])[:_MOST_PACKETS]
    _, start, first = records[0]
    sender = first.src, first.data.sport
    return Conversation(
        "tcp" if isinstance(first.data, dpkt.tcp.TCP) else "udp",
        tuple(_packet(ip, at - start, (ip.src, ip.data.sport) == sender) for _, at, ip in records),
        first.dst,
        first.data.sport,
        first.data.dport,
    )


def read_conversations(content, attack_packets=frozenset()):
    """The TCP and UDP conversations in a capture's bytes, less those with an attack packet."""
    latest, groups = {}, []
    for number, time, ip in _ip_packets(content):
        key = type(ip.data), frozenset([(ip.src, ip.data.sport), (ip.dst, ip.data.dport)])
        if key not in latest or not _continues(latest[key], time, ip):
            groups.append([])
            latest[key] = groups[-1]
        latest[key].append((number, time, ip))
    benign = (group for group in groups if attack_packets.isdisjoint(n for n, _, _ in group))
    return [_conversation(group) for group in benign]


def _transport(conversation, packet):
    ports = conversation.sender_port, conversation.peer_port
    sport, dport = ports if packet.from_sender else ports[::-1]
    if conversation.protocol == "icmp":
        kind = dpkt.icmp.ICMP_ECHO if packet.from_sender else dpkt.icmp.ICMP_ECHOREPLY
        return dpkt.icmp.ICMP(type=kind, data=dpkt.icmp.ICMP.Echo(data=packet.payload))
    if conversation.protocol == "udp":
        length = 8 + len(packet.payload)
        return dpkt.udp.UDP(sport=sport, dport=dport, ulen=length, data=packet.payload)
    tcp = dpkt.tcp.TCP(sport=sport, dport=dport, seq=packet.seq % 2**32, ack=packet.ack % 2**32)
    tcp.flags, tcp.win, tcp.off = packet.flags, packet.window, 5 + len(packet.options) // 4
    tcp.opts, tcp.data = packet.options, packet.payload
    return tcp


def _frame(conversation, sender, packet, number):
    """dpkt fills in the checksums. Packets are numbered, or like ones would pass for copies."""
    ends = (sender, _SENDER_MAC), (conversation.peer, _PEER_MAC)
    (src, src_mac), (dst, dst_mac) = ends if packet.from_sender else ends[::-1]
    inner, protocol = _transport(conversation, packet), _NUMBERS[conversation.protocol]
    if len(sender) == 4:
        kind = dpkt.ethernet.ETH_TYPE_IP
        ip = dpkt.ip.IP(src=src, dst=dst, p=protocol, ttl=packet.ttl, tos=packet.tos, data=inner)
        ip.id = number % 2**16
    else:
        kind = dpkt.ethernet.ETH_TYPE_IP6
        ip = dpkt.ip6.IP6(src=src, dst=dst, nxt=protocol, hlim=packet.ttl, plen=len(inner))
        ip.fc, ip.data = packet.tos, inner
    return dst_mac + src_mac + kind.to_bytes(2) + bytes(ip)


def write_capture(path, conversations):
    """An Ethernet capture in which all of the conversations start together."""
    frames = []
    for number, conversation in enumerate(conversations):
        sender = sender_address(number, len(conversation.peer)).packed
        frames += [
            (one.time, _frame(conversation, sender, one, place))
            for place, one in enumerate(conversation.packets)
        ]
    with path.open("wb") as file:
        writer = dpkt.pcap.Writer(file, snaplen=262_144)
        for time, frame in sorted(frames, key=lambda timed: timed[0]):
            writer.writepkt(frame, _START + time / SECOND)
    return path
