"""The meter against tshark, on made-up packets and on real captures."""

import shutil
import subprocess
from collections import Counter

import pytest
from captures.support import (
    events,
    flows,
    pcapng,
)
from captures.test_conversations import LINKS, TRAFFIC

from hedgerow.readers.captures import repair

pytestmark = pytest.mark.skipif(not shutil.which("tshark"), reason="tshark is not installed")
_ENDS = [
    "ip.src",
    "ipv6.src",
    "ip.dst",
    "ipv6.dst",
    "ip.len",
    "ipv6.plen",
    "icmp.type",
    "icmpv6.type",
]
_ENDS += ["tcp.srcport", "udp.srcport", "tcp.dstport", "udp.dstport"]
_SAID = [
    "dns.flags.response",
    "dns.qry.name",
    "dns.a",
    "dns.aaaa",
    "tls.handshake.extensions_server_name",
]
_SAID += ["modbus.func_code", "mqtt.msgtype", "mqtt.topic", "dhcp.option.dhcp", "dhcp.ip.your"]


def dissected(path):
    """Each packet's fields, with a list of values for each."""
    fields = [word for name in _ENDS + _SAID for word in ("-e", name)]
    command = ["tshark", "-nr", path, "-T", "fields", "-E", "aggregator=|", *fields]
    if "mqttset" in path.name:  # which has a reordered segment that tshark would skip
        command += ["-o", "tcp.analyze_sequence_numbers:FALSE"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    return [
        {
            name: cell.split("|") if cell else []
            for name, cell in zip(_ENDS + _SAID, line.split("\t"), strict=True)
        }
        for line in lines
    ]


def first(packet, *names):
    return next((packet[name][0] for name in names if packet[name]), None)


def port(packet, end):
    is_icmp = first(packet, "icmp.type", "icmpv6.type")  # which quotes another packet's ports
    return 0 if is_icmp else int(first(packet, f"tcp.{end}port", f"udp.{end}port") or 0)


def their_totals(packets):
    totals = Counter()
    for packet in (one for one in packets if first(one, "ip.src", "ipv6.src")):
        ends = [(first(packet, f"ip.{e}", f"ipv6.{e}"), port(packet, e)) for e in ("src", "dst")]
        size = int(first(packet, "ip.len") or 40 + int(first(packet, "ipv6.plen")))
        totals.update({(*ends, "pkts"): 1, (*ends, "ip_bytes"): size})
    return totals


def our_totals(path):
    totals = Counter()
    for flow in flows(path).iter_rows(named=True):
        ends = {
            s: (flow[f"id.{s}_h"], flow[f"id.{s}_p"] * (flow["proto"] != "icmp"))
            for s in ("orig", "resp")
        }
        for side, other in (("orig", "resp"), ("resp", "orig")):
            totals.update(
                {(ends[side], ends[other], n): flow[f"{side}_{n}"] for n in ("pkts", "ip_bytes")}
            )
    return +totals


def their_facts(packets):
    for packet in packets:
        name, source, target = (
            first(packet, "dns.qry.name"),
            port(packet, "src"),
            port(packet, "dst"),
        )
        if target == 53 and name:
            yield "question", name.lower()
        if source == 53 and name:
            yield from (("answer", address) for address in packet["dns.a"] + packet["dns.aaaa"])
        yield from (("tls", name) for name in packet["tls.handshake.extensions_server_name"])
        if target == 502:
            yield from (("modbus", int(code)) for code in packet["modbus.func_code"])
        if target == 1883:
            yield from (
                ("publish" if "3" in packet["mqtt.msgtype"] else "subscribe", t)
                for t in packet["mqtt.topic"]
            )
        if packet["dhcp.option.dhcp"] == ["5"]:
            yield "lease", first(packet, "dhcp.ip.your")


def our_facts(path):
    for event, *details, source in events(path, "address", "function", "name", "id.orig_h"):
        yield event, source if event == "lease" else next(one for one in details if one is not None)


def test_tshark_reads_every_link_layer_as_the_meter_does(tmp_path):
    sections = [
        pcapng([(t + 9 * n, framed(p)) for t, p in TRAFFIC], link)
        for n, (link, framed) in enumerate(LINKS.values())
    ]
    (file := tmp_path / "a.pcapng").write_bytes(b"".join(sections))
    assert our_totals(file) == their_totals(dissected(file))


@pytest.mark.parametrize(
    "name",
    [
        "pcap/hue.pcap",
        "pcap/coap-thermostat.pcapng",
        "pcap/mqttset-benign.pcap",
        "protocols/dns-tunnel.pcap.gz",
        "protocols/modbus-fake-command.pcap",
        "protocols/ssl/tls-conn-with-extensions.pcap",
    ],
)
def test_real_captures_agree_with_tshark(real_data, monkeypatch, name):
    monkeypatch.setattr(repair, "REPEAT_SECONDS", -1.0)  # tshark counts every copy
    packets = dissected(path := real_data(name))
    assert our_totals(path) == their_totals(packets)
    assert Counter(our_facts(path)) == Counter(their_facts(packets))
