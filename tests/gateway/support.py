"""Small made-up logs and captures, and a watcher that tests turn by hand."""

import gzip
import json
import shutil
import socket
import struct
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import polars as pl

from hedgerow.gateway.delivery.sinks import Sink
from hedgerow.gateway.metrics import Metrics
from hedgerow.gateway.watcher import Watcher, WatchOptions
from hedgerow.readers.zeek import STANDARD

START, DAY = 1_700_000_000.0, 86_400
LATER = START + 2 * DAY
PUMP, PROBE, BROKER, CLOUD = "10.0.0.3", "10.0.0.4", "10.0.0.2", "198.51.100.20"
HEADER = "#separator \\x09\n#unset_field\t-\n#path\tconn\n#fields\t" + "\t".join(STANDARD) + "\n"


def flow(ts=LATER, source=PUMP, target=BROKER, port=1883, *, state="SF", sent=400, **more):
    answered = state != "S0"
    return {
        "ts": ts,
        "uid": f"C{ts}",
        "id.orig_h": source,
        "id.orig_p": 50_000,
        "id.resp_h": target,
        "id.resp_p": port,
        "proto": "tcp",
        "duration": 0.25,
        "conn_state": state,
        "orig_pkts": 5,
        "orig_ip_bytes": sent,
        "resp_pkts": 4 * answered,
        "resp_ip_bytes": 300 * answered,
    } | more


def normal(start=START, count=200):
    """A pump and a probe that publish, check in with a cloud, and ask an NTP pool."""
    flows = []
    for turn in range(count):
        ts = start + 600 * turn
        flows += [flow(ts), flow(ts + 1, PROBE), flow(ts + 2, PUMP, CLOUD, 443)]
        flows.append(flow(ts + 3, PROBE, f"192.0.2.{turn % 4}", 123, proto="udp", sent=76))
    return flows


def telnet(number):
    """Each is an incident of its own: they are two hours apart."""
    return flow(LATER + 7_200 * number, port=23)


def frame(flows):
    return pl.DataFrame(flows, infer_schema_length=None)


def lines(*flows):
    return "".join("\t".join(str(one.get(name, "-")) for name in STANDARD) + "\n" for one in flows)


def json_lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def write(path, text):
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def append(path, text):
    with path.open("a") as stream:
        stream.write(text)


def rename(log, number):
    log.rename(log.with_name(f"conn.log.{number}"))
    write(log, HEADER)


def copy_and_truncate(log, number):
    shutil.copy(log, log.with_name(f"conn.log-2024010{number}"))
    write(log, "")


def archive(log, number):
    (day := log.parent.parent / "2024-01-31").mkdir(exist_ok=True)
    write(day / f"conn.1{number}:00:00-1{number + 1}:00:00.log.gz", gzip.compress(log.read_bytes()))
    log.unlink()
    write(log, HEADER)


def pcap(*packets):
    """Each packet is (time, source, source port, target, target port, TCP flags, payload bytes)."""
    content = struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65_535, 1)
    for ts, source, source_port, target, target_port, flags, size in packets:
        tcp = struct.pack(">HHIIBBHHH", source_port, target_port, 1, 1, 0x50, flags, 1024, 0, 0)
        ends = socket.inet_aton(source) + socket.inet_aton(target)
        ip = struct.pack(">BBHHHBBH", 0x45, 0, 40 + size, 0, 0, 64, 6, 0) + ends
        data = (bytes(12) + b"\x08\x00" + ip + tcp + bytes(size)).ljust(60, b"\0")
        content += struct.pack("<IIII", int(ts), round(ts % 1 * 1e6), len(data), len(data)) + data
    return content


class Collected(Sink):
    def __init__(self, name="json", *, away=False):
        self.name, self.can_be_away, self.away, self.records = name, name != "json", away, []

    def send(self, oldest):
        taken = [] if self.away else oldest
        self.records += [json.loads(text) for _, text in taken]
        return [number for number, _ in taken]


class Watch(ExitStack):
    """Leaving the block without `finish` is a crash: nothing more is stored."""

    def __init__(self, model, source, *sinks, sensors=None, **options):
        super().__init__()
        self.out, self.metrics = Collected(), Metrics()
        with ExitStack() as stack:
            options = WatchOptions(model, str(source), **options)
            self.watcher = Watcher(options, [self.out, *sinks], self.metrics, stack, sensors)
            self.enter_context(stack.pop_all())

    def catch_up(self):
        while self.watcher.step():
            pass
        return self.out.records

    def finish(self):
        self.watcher.stop_asked = True
        self.watcher.run()
        return self.out.records


def once(model, source, *sinks, **options):
    with Watch(model, source, *sinks, once=True, **options) as watch:
        watch.watcher.run()
    return watch


def having(action, records):
    return [one for one in records if one["event"]["action"].removeprefix("incident-") == action]


def ids(records):
    return {one["event"]["id"] for one in records}


@contextmanager
def running(*arguments, **more):
    """`hedgerow watch` in a process of its own, once it is ready."""
    command = [sys.executable, "-m", "hedgerow", "watch", *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **more) as process:
        try:
            said = ""
            while "Watching" not in (line := process.stderr.readline()):
                assert line, said
                said += line
            yield process
        finally:
            process.kill()


def eventually(condition):
    """The deadline only keeps a broken test from hanging."""
    deadline = time.monotonic() + 90
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def read_records(path):
    text = path.read_text() if path.exists() else ""
    return [json.loads(line) for line in text.split("\n")[:-1]]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
