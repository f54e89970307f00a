"""Every exporter's records mean what Zeek's do, and one-way ones are paired."""

import json
import os
import re
import shutil
import socket
import struct
import subprocess
from contextlib import suppress
from pathlib import Path

import polars as pl
import pytest
from gateway.support import (
    BROKER,
    LATER,
    PUMP,
    START,
    Watch,
    append,
    eventually,
    free_port,
    having,
    json_lines,
    once,
    pcap,
)  # fmt: skip
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from reading.samples import (
    NFDUMP_HEADER,
    NFDUMP_SUMMARY,
    clock,
    frame_of,
    nfdump_line,
    portable,
    save,
    zipped,
)  # fmt: skip

import hedgerow
from hedgerow import InputError
from hedgerow.flows.pairing import paired
from hedgerow.flows.portable import typed_portable
from hedgerow.gateway.sources import conversations
from hedgerow.readers.conn import PORTABLE
from hedgerow.readers.delimited import read_delimited

DEPLOY = Path(__file__).parents[2] / "deploy"
PATH = f"{os.environ['PATH']}:/usr/sbin"
CLIENT, SERVER = (PUMP, 50_000), (BROKER, 1883)
SYN, ACK, RST = 0x02, 0x10, 0x04
ISO = "%Y-%m-%dT%H:%M:%S.000"


def needs(*programs):
    absent = [name for name in programs if not shutil.which(name, path=PATH)]
    return pytest.mark.skipif(bool(absent), reason=f"{absent} not installed; see .ci/run")


# Each writes these conversations: 5 packets of 400 IP bytes in all, and 4 of 300 back, in a second.
def binetflow(flows):
    head = "StartTime,Dur,Proto,SrcAddr,Sport,Dir,DstAddr,Dport,State,TotPkts,SrcPkts,TotBytes,"
    rows = [
        f"{clock(ts, '%Y/%m/%d %H:%M:%S.000000')},1,tcp,{PUMP},50000,  ->,{BROKER},{port},"
        "SPA_SPA,9,5,826,470,\n"
        for ts, port in flows
    ]
    management = "2023/11/14 00:00:00.000000,0,man,0,0,,0,0,STA,0,0,0,0,\n"
    return head + "SrcBytes,Label\n" + management + "".join(rows)


def nfstream(flows):
    head = "src_ip,src_port,dst_ip,dst_port,protocol,bidirectional_first_seen_ms,"
    head += (
        "bidirectional_duration_ms,src2dst_packets,src2dst_bytes,dst2src_packets,dst2src_bytes\n"
    )
    rows = (f"{PUMP},50000,{BROKER},{port},6,{ts:.0f}000,1000,5,470,4,356\n" for ts, port in flows)
    return head + "".join(rows)


def cicflowmeter(flows):
    head = "Src IP,Src Port,Dst IP,Dst Port,Protocol,Timestamp,Flow Duration,Total Fwd Packet,"
    head += "Total Bwd packets,Total Length of Fwd Packet,Total Length of Bwd Packet,Flow IAT Mean,"
    rows = [
        f"{PUMP},50000,{BROKER},{port},6,{clock(ts, '%d/%m/%Y %I:%M:%S %p')},1000000,5,4,140,140,9,"
        "160,-4,NeedManualLabel\n"
        for ts, port in flows
    ]
    return head + "Fwd Header Length,Bwd Header Length,Label\n" + "".join(rows)


def nfdump_csv(flows):
    rows = [
        nfdump_line(ts, (BROKER, port), CLIENT, packets=4, size=300)
        + nfdump_line(ts, CLIENT, (BROKER, port))
        for ts, port in flows
    ]
    return NFDUMP_HEADER + "".join(rows) + NFDUMP_SUMMARY


def directions(flows):
    for ts, port in flows:
        yield ts, CLIENT, (BROKER, port), 5, 400
        yield ts, (BROKER, port), CLIENT, 4, 300


def nfdump_short_csv(flows):
    rows = (
        f"{clock(ts)}.000,1.000,6,{a[0]},{a[1]},{b[0]},{b[1]},{packets},{size},1\n"
        for ts, a, b, packets, size in directions(flows)
    )
    head = "firstSeen,duration,proto,srcAddr,srcPort,dstAddr,dstPort,packets,bytes,flows\n"
    return head + "".join(rows)


def nfdump_json(flows):
    records = [
        {"type": "FLOW", "first": clock(ts, ISO), "last": clock(ts + 1, ISO), "proto": 6}
        | {"in_packets": packets, "in_bytes": size, "src_port": a[1], "dst_port": b[1]}
        | {"src4_addr": a[0], "dst4_addr": b[0], "label": "<none>"}
        for ts, a, b, packets, size in directions(flows)
    ]
    return json.dumps(records, indent=1)


def event(ts, source, target, kind, **more):
    ends = {
        "src_ip": source[0],
        "src_port": source[1],
        "dest_ip": target[0],
        "dest_port": target[1],
    }
    times = {"start": clock(ts, ISO) + "+0000", "end": clock(ts + 1, ISO) + "+0000"}
    return {"timestamp": "", "event_type": kind, "proto": "TCP", **ends, kind: times | more}


def suricata(flows):
    return json_lines(
        *(
            event(ts, a, b, "netflow", pkts=packets, bytes=size + 14 * packets)
            for ts, a, b, packets, size in directions(flows)
        )
    )


WRITERS = [binetflow, nfstream, cicflowmeter, nfdump_csv, nfdump_short_csv, nfdump_json, suricata]
each_exporter = pytest.mark.parametrize("write", WRITERS, ids=lambda write: write.__name__)


@each_exporter
def test_an_export_has_the_portable_columns(tmp_path, write):
    ts = 1_706_792_400  # on 1 February, which could be read as 2 January
    rows = portable(save(tmp_path / "a", write([(ts, 1883)]))).select(PORTABLE).rows()
    assert rows == [(ts, *CLIENT, *SERVER, "tcp", 1, 5, 400, 4, 300, "answered")]


@each_exporter
def test_novelty_learns_scores_and_watches_an_export(tmp_path, write):
    week = save(
        tmp_path / "week/a.zip", zipped({"a": write([(START + 600 * n, 1883) for n in range(40)])})
    )
    model = hedgerow.train(week.parent)
    model.save(tmp_path / "farm.hedge")
    today = save(tmp_path / "today", write([(LATER, 1883), (LATER + 9, 23)]))
    assert model.score(today)["class"].to_list() == ["benign", "new-service"]
    for source in (today, save(tmp_path / "b.zip", zipped({"a": today.read_bytes()}))):
        (opened,) = having("opened", once(tmp_path / "farm.hedge", source).out.records)
        assert (opened["hedgerow"]["device"], opened["destination"]["port"]) == (PUMP, 23)
        assert opened["event"]["start"].startswith(clock(LATER + 9, "%Y-%m-%dT%H:%M:%S"))


def test_a_binetflow_without_packets_by_direction_does_not_invent_them(tmp_path):
    rows = pl.read_csv(binetflow([(START, 80)]).encode(), infer_schema=False).drop("SrcPkts")
    sent, size, reply = portable(rows).select("orig_pkts", "orig_ip_bytes", "resp_ip_bytes").row(0)
    assert (sent, size + reply) == (None, 700)


def test_summaries_and_empty_runs_of_nfdump_are_no_flows(tmp_path):
    empty = NFDUMP_HEADER + "No matching flows\n" + NFDUMP_SUMMARY
    text = empty + nfdump_csv([(START, 80)]) + empty + nfdump_csv([(LATER, 81)])
    for content in (text, text.replace("\n", "\r\n"), text.replace(",", ";")):
        assert frame_of(save(tmp_path / "a", content))["dp"].to_list() == ["80", "81"]


def test_who_began_and_what_is_no_reply(tmp_path):
    high = (BROKER, 60_000)
    records = [
        nfdump_line(START, high, CLIENT, "...A.R..", 1, 40),
        nfdump_line(START, CLIENT, high, "......S.", 1, 60),
        nfdump_line(START + 100, CLIENT, SERVER),
        nfdump_line(START + 200, SERVER, CLIENT),
        nfdump_line(START + 300, (BROKER, 0), (PUMP, 0), "........", proto="ICMP"),
        nfdump_line(START + 300, (PUMP, 0), (BROKER, 2048), "........", proto="ICMP"),
    ]
    flows = portable(save(tmp_path / "a", NFDUMP_HEADER + "".join(records)))
    assert flows.select("id.orig_h", "id.orig_p", "coarse_state").rows() == [
        (PUMP, 50_000, "rejected"),
        (PUMP, 50_000, "unanswered"),
        (BROKER, 1883, "unanswered"),
        (PUMP, 8, "answered"),
    ]


def test_a_flow_that_suricata_logs_both_ways_counts_once(tmp_path):
    counts = {"pkts_toserver": 5, "bytes_toserver": 470, "pkts_toclient": 4, "bytes_toclient": 356}
    whole = json_lines(event(START, CLIENT, SERVER, "flow", **counts))
    one_way = suricata([(START, 1883), (START + 50, 1883)])
    expected = portable(save(tmp_path / "a", one_way))
    assert expected.height == 2
    assert_frame_equal(portable(save(tmp_path / "b", whole + one_way)), expected)
    assert_frame_equal(portable([save(tmp_path / "c", whole), tmp_path / "a"]), expected)


@given(
    st.lists(st.tuples(st.integers(0, 30), st.booleans()), min_size=1, max_size=25), st.randoms()
)
def test_pairing_finds_every_conversation_wherever_the_batches_end(plan, random):
    records, expected = [], []
    for number, (delay, is_answered) in enumerate(plan):
        ts, client = START + 9 * number, (PUMP, 50_000 + number % 3)
        records.append((ts, nfdump_line(ts, client, SERVER, size=1_000 + number)))
        if is_answered:
            records.append((ts + delay, nfdump_line(ts, SERVER, client, size=2_000 + number)))
        expected.append((1_000 + number, (2_000 + number) * is_answered))
    blocks = [NFDUMP_HEADER]
    for _, line in sorted(records):
        blocks += [""] * (random.random() < 0.3)
        blocks[-1] += line
    batches = paired(read_delimited((block.encode() for block in blocks), "a"))
    found = pl.concat(batch.frame.select(pl.col("ibyt", "obyt").cast(float)) for batch in batches)
    assert sorted(found.rows()) == expected


@given(st.sampled_from(WRITERS), st.integers(0, 900), st.text('0-9.,"e:x\n ', max_size=4))
def test_a_damaged_export_gives_flows_or_a_refusal(tmp_path_factory, write, at, noise):
    text = write([(START, 80), (LATER, 81)])
    at %= len(text)
    path = save(tmp_path_factory.getbasetemp() / "export", text[:at] + noise + text[at + 2 :])
    with suppress(InputError):
        assert portable(path).height <= 5


def test_a_record_that_waits_for_its_reply_survives_a_restart(tmp_path, monkeypatch):
    week = save(tmp_path / "week.csv", nfdump_csv([(START + 600 * n, 1883) for n in range(40)]))
    hedgerow.train(week).save(model := tmp_path / "farm.hedge")
    log = save(tmp_path / "a.csv", NFDUMP_HEADER + nfdump_line(LATER, CLIENT, (BROKER, 23)))
    monkeypatch.setattr(conversations, "IDLE_SECONDS", 1e9)
    with Watch(model, log, state=tmp_path / "state") as watch:
        watch.catch_up()
        assert watch.finish() == []
    append(log, nfdump_line(LATER, (BROKER, 23), CLIENT, size=300) + "Summary\n")
    with Watch(model, log, state=tmp_path / "state") as watch:
        watch.catch_up()
        monkeypatch.setattr(conversations, "IDLE_SECONDS", 0)
        (opened,) = eventually(watch.catch_up)
    assert opened["network"]["bytes"] == 700


def run(*command):
    environment = os.environ | {"PATH": PATH, "TZ": "UTC"}
    return subprocess.run(command, env=environment, capture_output=True, check=True).stdout


def by_argus(capture):
    run("argus", "-F", os.devnull, "-r", capture, "-w", records := capture.with_name("argus"))
    fields = ["stime", "dur", "proto", "saddr", "sport", "daddr", "dport", "state"]
    fields += ["spkts", "dpkts", "sbytes", "dbytes"]
    return run("ra", "-r", records, "-n", "-u", "-Z", "b", "-c", ",", "-s", *fields)


def by_nfdump(capture, form):
    (folder := capture.with_name("nfcapd")).mkdir()
    run("nfpcapd", "-r", capture, "-w", folder)
    return run("nfdump", "-R", folder, "-o", form)


@pytest.mark.parametrize(
    "export",
    [
        pytest.param(by_argus, marks=needs("argus", "ra"), id="argus"),
        pytest.param(lambda path: by_nfdump(path, "csv"), marks=needs("nfpcapd"), id="csv"),
        pytest.param(lambda path: by_nfdump(path, "json"), marks=needs("nfpcapd"), id="json"),
    ],
)
def test_real_exporters_agree_with_the_packets(tmp_path, export):
    packets = [(START, *CLIENT, *SERVER, SYN, 6), (START + 0.5, *SERVER, *CLIENT, SYN | ACK, 6)]
    packets += [(START + 1, *CLIENT, *SERVER, ACK, 100), (START + 2, *CLIENT, BROKER, 23, SYN, 6)]
    packets += [(START + 2, BROKER, 23, *CLIENT, RST | ACK, 6)]
    packets += [(START + 3, *CLIENT, BROKER, 80, SYN, 6)]
    flows = portable(save(tmp_path / "a", export(save(tmp_path / "a.pcap", pcap(*packets)))))
    assert flows.select(PORTABLE).drop("duration").sort("ts").rows() == [
        (START, *CLIENT, *SERVER, "tcp", 2, 186, 1, 46, "answered"),
        (START + 2, *CLIENT, BROKER, 23, "tcp", 1, 46, 1, 46, "rejected"),
        (START + 3, *CLIENT, BROKER, 80, "tcp", 1, 46, 0, 0, "unanswered"),
    ]


def ipfix(ts, source, target, packets, size):
    fields = [(8, 4), (12, 4), (7, 2), (11, 2), (4, 1), (6, 1), (2, 8), (1, 8), (152, 8), (153, 8)]
    template = struct.pack(">HH", 256, len(fields)) + b"".join(
        struct.pack(">HH", *f) for f in fields
    )
    record = socket.inet_aton(source[0]) + socket.inet_aton(target[0])
    times = (int(ts * 1000), int(ts * 1000) + 1000)
    record += struct.pack(">HHBBQQQQ", source[1], target[1], 6, 0x1A, packets, size, *times)
    sets = b"".join(
        struct.pack(">HH", n, 4 + len(s)) + s for n, s in ((2, template), (256, record))
    )
    return struct.pack(">HHIII", 10, 16 + len(sets), int(ts), 0, 1) + sets


def netflow_v5(ts, source, target, packets, size):
    header = struct.pack(">HHIIIIBBH", 5, 1, 11_000, int(ts) + 1, 0, 0, 0, 0, 0)
    ends = socket.inet_aton(source[0]) + socket.inet_aton(target[0]) + bytes(8)
    counts = struct.pack(">IIIIHH", packets, size, 10_000, 11_000, source[1], target[1])
    return header + ends + counts + bytes([0, 0x1A, 6]) + bytes(9)


@needs("nfcapd", "nfdump")
@pytest.mark.parametrize("datagram", [ipfix, netflow_v5])
def test_the_router_recipe_with_the_real_collector(cli, tmp_path, datagram):
    unit, port = (DEPLOY / "hedgerow-netflow.service").read_text(), free_port()
    command = re.search(r"ExecStart=/usr/bin/(.*\n.*)", unit)[1].replace("%%", "%")
    command = command.replace("/var/lib/hedgerow-netflow", str(tmp_path))
    command = command.replace("/opt/hedgerow/bin", str(DEPLOY))
    settings = {"ADDRESS": "127.0.0.1", "PORT": str(port), "SECONDS_PER_FILE": "2", "TZ": "EST5"}
    flows = tmp_path / "flows.csv"

    def export(conversations):
        before = flows.read_text().count(PUMP) if flows.exists() else 0
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as router:
            for record in directions(conversations):
                router.sendto(datagram(*record), ("127.0.0.1", port))
        wanted = before + 2 * len(conversations)
        eventually(lambda: flows.exists() and flows.read_text().count(PUMP) == wanted)

    with subprocess.Popen(
        ["sh", "-c", f"exec {command}"], env=os.environ | settings, stderr=subprocess.PIPE
    ) as collector:
        try:
            assert any(b"Startup" in line for line in collector.stderr)
            export([(START + 600 * n, 1883) for n in range(25)])
            cli("train", flows, "--out", model := tmp_path / "farm.hedge")
            export([(LATER, 23)])
        finally:
            collector.terminate()
    (opened,) = having("opened", once(model, flows).out.records)
    assert (opened["destination"]["port"], opened["network"]["bytes"]) == (23, 700)
    assert portable(flows)["ts"].to_list() == [*(START + 600 * n for n in range(25)), LATER]


def test_an_export_that_a_spreadsheet_saved(tmp_path):
    row = f"45365,375;45365,375;0,25;{PUMP};{BROKER};50.000;1.883;TCP.;...AP.S.;5;1.400;4;300\n"
    rows = portable(save(tmp_path / "a", NFDUMP_HEADER.replace(",", ";") + row)).rows()
    assert rows == [(1_710_406_800, *CLIENT, *SERVER, "tcp", 0.25, 5, 1_400, 4, 300, "answered")]
    with pytest.raises(InputError, match=r"port in data row 1 of a is 1\.883"):
        portable(
            save(
                tmp_path / "a",
                NFDUMP_HEADER.replace(",", ";") + row.replace("0,25", "0.25").replace(",375", ""),
            )
        )


def test_a_table_that_only_resembles_nfdumps_is_not_paired(tmp_path):
    text = nfdump_short_csv([(START, 80)]).replace("firstSeen", "ts")
    assert frame_of(save(tmp_path / "a", text))["bytes"].to_list() == [400, 300]


def test_argus_gives_the_icmp_type_and_code_in_its_first_port(tmp_path):
    (path := tmp_path / "flows.binetflow").write_text(
        "StartTime,Dur,Proto,SrcAddr,Sport,Dir,DstAddr,Dport,State,TotPkts,TotBytes,SrcBytes\n"
        "2024/03/15 10:00:01.0,0.0,icmp,10.1.0.3,0x0103,->,10.1.0.9,0x3500,URH,1,98,98\n"
        "2024/03/15 10:00:02.0,0.0,rtp,10.1.0.3,5004,->,10.1.0.9,5006,INT,1,98,98\n"
    )
    flows = hedgerow.read_flows(path, profile="portable")
    found = typed_portable(flows.first, ["id.orig_p", "id.resp_p", "proto"])
    assert found.rows() == [(3, 1, "icmp"), (5004, 5006, "udp")]
