"""One made-up stretch of traffic, written as packets, as Zeek's logs and as Suricata's events."""

import json
from collections import defaultdict
from datetime import UTC, datetime

from captures import support as wire
from captures.support import ROUTER, START

FUNCTIONS = {3: "READ_HOLDING_REGISTERS", 6: "WRITE_SINGLE_REGISTER"}


def _mac(address):
    return wire.mac(address).hex(":")


def _iso(time):
    return datetime.fromtimestamp(START + time, UTC).strftime("%Y-%m-%dT%H:%M:%S.%f+0000")


def _cell(value):
    if isinstance(value, list):
        return ",".join(_cell(item).replace(",", "\\x2c") for item in value)
    if isinstance(value, bool):
        return "T" if value else "F"
    return "".join(chr(c) if c < 128 else f"\\x{c:02x}" for c in str(value).encode())


class Scene:
    def __init__(self):
        self._packets, self._zeek, self._eve = [], defaultdict(list), []
        self._ports = iter(range(10**9))

    def _log(self, kind, time, client, server, **fields):
        ends = dict(zip(("orig_h", "orig_p", "resp_h", "resp_p"), (*client, *server), strict=True))
        common = {"ts": round(START + time, 6), "uid": f"C{client[1]}"}
        self._zeek[kind].append(common | {f"id.{k}": v for k, v in ends.items()} | fields)

    def _event(self, kind, time, source, target, proto="TCP", **fields):
        ends = dict(
            zip(("src_ip", "src_port", "dest_ip", "dest_port"), (*source, *target), strict=True)
        )
        self._eve.append(
            {"timestamp": _iso(time), "event_type": kind, **ends, "proto": proto, **fields}
        )

    def _flow(self, client, server, proto, packets):
        """The packets take turns, the client's first."""
        self._packets += packets
        first, last = packets[0][0], packets[-1][0]
        sides = [[len(packet) for _, packet in packets[side::2]] for side in (0, 1)]
        zeek = {
            "proto": proto,
            "duration": round(last - first, 6),
            "conn_state": "SF" if sides[1] else "S0",
        }
        flow = {"start": _iso(first), "end": _iso(last)}
        for sizes, ours, theirs in zip(
            sides, ("orig", "resp"), ("toserver", "toclient"), strict=True
        ):
            zeek |= {f"{ours}_pkts": len(sizes), f"{ours}_ip_bytes": sum(sizes)}
            flow |= {f"pkts_{theirs}": len(sizes), f"bytes_{theirs}": sum(sizes) + 14 * len(sizes)}
        macs = _mac(client[0]), _mac(server[0])
        self._log("conn", first, client, server, **zeek, orig_l2_addr=macs[0], resp_l2_addr=macs[1])
        ether = {"src_macs": [macs[0]], "dest_macs": [macs[1]]}
        self._event("flow", last + 60, client, server, proto.upper(), flow=flow, ether=ether)

    def _client(self, device):
        return device, 32_768 + next(self._ports) % 28_000

    def _session(self, time, device, server, *payloads):
        client = self._client(device)
        self._flow(client, server, "tcp", wire.session(client, server, time, *payloads))
        return time + 0.04, client, server

    def probe(self, time, device, server):
        client = self._client(device)
        self._flow(client, server, "tcp", [(time, wire.tcp(client, server, wire.SYN))])

    def look_up(self, time, device, name, address):
        ends = self._client(device), (ROUTER, 53)
        question, answer = (
            wire.udp(*ends, wire.dns(name)),
            wire.udp(*ends[::-1], wire.dns(name, address)),
        )
        self._flow(*ends, "udp", [(time, question), (time + 0.02, answer)])
        self._log("dns", time, *ends, proto="udp", query=name, answers=["edge.cdn.test", address])
        asked = {"version": 3, "queries": [{"rrname": name, "rrtype": "A"}]}
        answers = [{"rrtype": "CNAME", "rdata": "edge.cdn.test"}, {"rrtype": "A", "rdata": address}]
        self._event("dns", time, *ends, "UDP", dns=asked | {"type": "request"})
        self._event(
            "dns",
            time + 0.02,
            *ends[::-1],
            "UDP",
            dns=asked | {"type": "response", "answers": answers},
        )

    def lease(self, time, device, name):
        ends, mac = ((device, 68), (ROUTER, 67)), wire.mac(device)
        asking, grant = wire.dhcp(mac, 3, name=name), wire.dhcp(mac, 5, device)
        self._flow(
            *ends,
            "udp",
            [(time, wire.udp(*ends, asking)), (time + 0.02, wire.udp(*ends[::-1], grant))],
        )
        self._zeek["dhcp"].append(
            {
                "ts": START + time,
                "uids": ["C68"],
                "server_addr": ROUTER,
                "mac": _mac(device),
                "host_name": name,
                "assigned_addr": device,
            }
        )
        for way, kind, more in (
            (1, "request", {"hostname": name}),
            (-1, "ack", {"assigned_ip": device}),
        ):
            self._event(
                "dhcp",
                time,
                *ends[::way],
                "UDP",
                dhcp={"dhcp_type": kind, "client_mac": _mac(device)} | more,
            )

    def tls(self, time, device, address, name, size=100):
        seen = self._session(time, device, (address, 443), wire.hello(name), *[b"\x17" * size] * 3)
        self._log("ssl", *seen, server_name=name)
        self._event("tls", *seen, tls={"sni": name})

    def modbus(self, time, device, outstation, function, register, quantity=1):
        seen = self._session(
            time, device, (outstation, 502), wire.modbus(function, register, quantity)
        )
        name = FUNCTIONS[function]
        for kind in ("REQ", "RESP"):
            self._log("modbus", *seen, func=name, pdu_type=kind)
        self._log("modbus_detailed", *seen, func=name, address=register, quantity=quantity)
        access = (
            {"read": {"address": register, "quantity": quantity}}
            if function == 3
            else {"write": {"address": register, "data": 1}}
        )
        self._event("modbus", *seen, modbus={"request": {"function_raw": function} | access})

    def mqtt(self, time, device, broker, topic, wanted):
        said = wire.CONNECT + wire.subscribe(wanted) + wire.publish(topic)
        seen = self._session(time, device, (broker, 1883), said)
        self._log("mqtt_subscribe", *seen, action="MQTT::SUBSCRIBE", topics=[wanted])
        self._log("mqtt_publish", *seen, from_client=True, topic=topic)
        self._log("mqtt_publish", *seen, from_client=False, topic="from/the/broker")
        self._event("mqtt", *seen, mqtt={"subscribe": {"topics": [{"topic": wanted, "qos": 0}]}})
        self._event("mqtt", *seen, mqtt={"publish": {"topic": topic}})
        self._event("mqtt", seen[0], *seen[:0:-1], mqtt={"publish": {"topic": "from/the/broker"}})

    def files(self, form):
        """The content of each file, by its name. The flows are in the first."""
        if form == "packets":
            packets = sorted(self._packets, key=lambda packet: packet[0])
            return {"a.pcap": wire.pcap([(time, wire.ethernet(one)) for time, one in packets])}
        if form == "suricata":
            return {"eve.json": _json(sorted(self._eve, key=lambda event: event["timestamp"]))}
        logs = {kind: sorted(rows, key=lambda row: row["ts"]) for kind, rows in self._zeek.items()}
        if form == "zeek stream":
            del logs["modbus"]
            rows = [{"_path": kind} | row for kind, own in logs.items() for row in own]
            return {"all.json": _json(sorted(rows, key=lambda row: row["ts"]))}
        return {
            f"{kind}.log": _json(rows) if form == "zeek json" else _tsv(kind, rows)
            for kind, rows in logs.items()
        }

    def write(self, form, folder):
        folder.mkdir(exist_ok=True)
        for name, content in (files := self.files(form)).items():
            (folder / name).write_bytes(content)
        return folder / next(iter(files))


def _json(records):
    return "".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records).encode()


def _tsv(kind, rows):
    table = [["#fields", *rows[0]], *(map(_cell, row.values()) for row in rows)]
    lines = ["#separator \\x09", f"#path\t{kind}", *map("\t".join, table), ""]
    return "\n".join(lines).encode()


FORMS = ("packets", "zeek tsv", "zeek json", "zeek stream", "suricata")
PUMP, PANEL, VALVE, BROKER = "10.0.0.3", "10.0.0.4", "10.0.0.5", "10.0.0.2"


def routine(start, turns):
    """A pump that checks in with a cloud whose address moves, and a panel that reads a valve."""
    scene = Scene()
    for turn in range(turns):
        time = start + 600 * turn
        cloud = f"198.51.{int(time) // 3_600 % 200}.7"
        scene.look_up(time, PUMP, "api.example.net", cloud)
        scene.tls(time + 1, PUMP, cloud, "api.example.net")
        scene.mqtt(time + 2, PUMP, BROKER, "étable/pump", "orders/a,b")
        scene.modbus(time + 3, PANEL, VALVE, 3, 100, 8)
        if turn % 36 == 0:
            scene.lease(time + 4, PUMP, "pump-3")
    return scene
