import gzip
from collections import Counter
from contextlib import suppress

import polars as pl
import pytest
from gateway.support import HEADER, LATER, flow, json_lines, lines, pcap, write
from hypothesis import example, given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import hedgerow
from hedgerow import InputError
from hedgerow.flows.portable import portable_tables
from hedgerow.readers.batch import Origin
from hedgerow.readers.jsonlines import JsonLines
from hedgerow.readers.zeek import ZeekText

SYN, ACK, RST = 0x02, 0x10, 0x04
PUMP, BROKER = ("10.0.0.3", 50_000), ("10.0.0.2", 1883)


def table(source):
    return hedgerow.read_flows(source).to_frame()


def portable(source):
    return pl.concat(portable_tables(hedgerow.read_flows(source, profile="portable")))


def event(**more):
    times = {"start": "2023-11-17T00:13:20.000000+0200", "end": "2023-11-17T00:13:20.250000+0200"}
    counts = {"pkts_toserver": 5, "bytes_toserver": 470, "pkts_toclient": 4, "bytes_toclient": 356}
    return {
        "timestamp": "2023-11-18T00:00:00.000000+0200",
        "event_type": "flow",
        "src_ip": "10.0.0.3",
        "src_port": 50_000,
        "dest_ip": "10.0.0.2",
        "dest_port": 1883,
        "proto": "TCP",
        "flow": times | counts | more.pop("flow", {}),
    } | more


@pytest.mark.parametrize("ts", [LATER, int(LATER * 1000), "2023-11-16T22:13:20.000000Z"])
def test_zeek_tsv_and_json_give_the_same_values(tmp_path, ts):
    bare = {name: value for name, value in flow().items() if name != "duration"}
    text = flow(service="mqtt", local_orig="T", tunnel_parents="(empty)", orig_bytes=9)
    record = text | {"local_orig": True, "tunnel_parents": [], "duration": 0.25000000001}
    tsv = table(write(tmp_path / "a", HEADER + lines(bare, text) + "#close\tnow\n"))
    as_json = table(write(tmp_path / "b", json_lines(bare | {"ts": ts}, record | {"ts": ts})))
    assert_frame_equal(tsv, as_json)
    assert tsv.select("service", "duration").rows() == [("-", 0), ("mqtt", 0.25)]


def test_a_standard_key_may_first_appear_in_a_later_block():
    parser = JsonLines(Origin("conn.log"))
    first = parser.parse(json_lines(flow()).encode() * 20_001).frames[0]
    later = parser.parse(json_lines(flow(service="dns")).encode()).frames[0]
    assert first.schema == later.schema
    assert later["service"].to_list() == ["dns"]


def test_any_key_may_first_appear_far_into_a_block(tmp_path):
    text = json_lines(flow()) * 21_000 + json_lines(flow(label="attack"))
    assert table(write(tmp_path / "a", text))["label"][-2:].to_list() == ["-", "attack"]


@pytest.mark.parametrize("suffix", [".json", ".jsonl", ".csv", ".parquet"])
def test_what_flows_writes_can_be_read_again(cli, tmp_path, suffix):
    log = write(tmp_path / "conn.log", HEADER + lines(flow(LATER + 0.000001), flow(state="S0")))
    cli("flows", log, "--out", out := tmp_path / f"a{suffix}")
    assert_frame_equal(portable(out), portable(log))


def test_one_odd_record_does_not_decide_the_format(tmp_path):
    text = json_lines(flow(timestamp=None, event_type=None), flow(), flow())
    assert hedgerow.read_flows(write(tmp_path / "a", text)).first.origin.format == "zeek"


def test_labels_joined_by_spaces_are_columns(tmp_path):
    text = HEADER[:-1] + "   label   detailed-label\n" + lines(flow())[:-1] + "   Malicious   C&C\n"
    row = table(write(tmp_path / "conn.log.labeled", text))
    assert row.select("label", "detailed-label").row(0) == ("Malicious", "C&C")


def test_a_folder_gives_only_its_conn_logs(tmp_path):
    (day := tmp_path / "2024-01-31").mkdir()
    write(day / "conn.10:00:00-11:00:00.log.gz", gzip.compress((HEADER + lines(flow(1))).encode()))
    write(tmp_path / "conn.log", json_lines(flow(2)))
    write(tmp_path / "conn.log.1", "")
    for other in ("dns.log", "conn-summary.10:00:00-11:00:00.log", "conn_long.log", "stderr.log"):
        write(day / other, "#fields\tts\tquery\n")
    assert table(tmp_path)["ts"].to_list() == [1, 2]


def test_joined_logs_may_change_their_columns(tmp_path):
    second = "#fields\tconn_state\tid.resp_p\nREJ\t23\n"
    batches = hedgerow.read_flows(write(tmp_path / "a", HEADER + lines(flow()) + second)).batches()
    assert [batch.frame["id.resp_p"][0] for batch in batches] == [1883, 23]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#separator \\x09\n#path\tdns\n#fields\tts\tquery\n", "is Zeek's 'dns' log"),
        (json_lines({"ts": 1, "id.orig_h": "::1", "query": "a"}), "flows are in conn.log"),
        ("#separator \\x0a\n", "has the separator"),
        ("#separator \\x09\n", "ends before it names its columns"),
        ("#fields\tconn_state" + "\tx" * 2_000 + "\n", "the limit is 2,000"),
        (HEADER + "\n" + lines(flow()) + "1\t2\n", "Line 7 of a is malformed"),
        (HEADER + lines(flow(sent="many")), "Line 5 of a is malformed"),
        (HEADER + lines(flow(sent=-1)), "Line 5 of a is malformed"),
        (HEADER + lines(flow(port=70_000)), "Line 5 of a is malformed"),
        (HEADER + lines(flow(history="S\tx")), "Line 5 of a is malformed"),
        (json_lines(flow()) + '{"ts":}\n', "Line 2 of a is malformed"),
        (json_lines(flow(), flow(ts="noon")), "Line 2 of a is malformed"),
        (json_lines(event(), event(flow={"start": None})), "Line 2 of a is malformed"),
    ],
    ids=lambda value: value[-24:],
)
def test_bad_logs_are_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        table(write(tmp_path / "a", text))


def test_the_unfinished_line_of_a_log_in_use_is_left_out(tmp_path, caplog):
    assert table(write(tmp_path / "a", HEADER + lines(flow(), flow())[:-20])).height == 1
    assert "unfinished" in caplog.text


PIECES = [*HEADER.encode().splitlines(True), lines(flow()).encode(), b"#fields\t", b"#separator "]
PIECES += [
    b"#unset_field\t",
    b"\t",
    b"\n",
    b"\r",
    b"   ",
    b"conn_state",
    b"ts",
    b"\\x2c",
    b"*",
    b"^",
]
PIECES += [b"$", b'"', b"\xef\xbb\xbf", b"\0", b"#", b"id.orig_p", b"-"]


@settings(max_examples=250)
@given(st.lists(st.sampled_from(PIECES) | st.binary(max_size=4), max_size=16).map(b"".join))
@example(b"#fields\tconn_state\n\n\r\n\t\n")
def test_any_header_gives_rows_or_a_refusal(content):
    with suppress(InputError):
        frames, malformed = ZeekText(Origin("a")).parse(content)
        assert sum(frame.height for frame in frames) + len(malformed) <= content.count(b"\n") + 1
        assert all(0 <= line <= content.count(b"\n") for line in malformed)


def test_suricata_flows_mean_what_zeek_flows_do(tmp_path):
    refused = event(tcp={"tcp_flags_ts": "02", "tcp_flags_tc": "14"})
    silent = event(flow={"pkts_toclient": 0, "bytes_toclient": 0})
    tagged = event(vlan=[7], flow={"bytes_toserver": 490, "bytes_toclient": 372})
    ping = event(proto="IPv6-ICMP", src_port=None, dest_port=None, icmp_type=128, icmp_code=0)
    events = [event(event_type="alert"), event(), refused, silent, tagged, ping]
    flows = [flow(), flow(state="REJ"), flow(state="S0"), flow()]
    flows.append(flow(port=0, proto="icmp", **{"id.orig_p": 128}))
    eve = write(tmp_path / "eve.json", json_lines(*events))
    assert hedgerow.read_flows(eve).first.origin.format == "suricata"
    assert_frame_equal(portable(eve), portable(write(tmp_path / "a", HEADER + lines(*flows))))


def test_ton_iot_maps_onto_the_portable_columns():
    row = {"src_ip": "10.0.0.3", "proto": "tcp", "duration": "-", "conn_state": "S0", "label": 1}
    row |= {"src_pkts": 1, "src_ip_bytes": 60, "dst_pkts": "0", "dst_ip_bytes": 0, "dns_AA": "F"}
    flows = hedgerow.read_flows(pl.DataFrame([row]), profile="portable")
    assert flows.typed(flows.first).row(0) == ("tcp", 0, 1, 60, 0, 0, "unanswered")


def test_a_model_is_refused_a_source_that_lacks_its_columns(farm, booster, tmp_path):
    eve = write(tmp_path / "eve.json", json_lines(event()))
    assert hedgerow.load(booster).score(eve).height == 1
    of_zeek = hedgerow.train(farm, detector="booster", quick=True, settings={"booster.trees": 3})
    with pytest.raises(InputError, match=r"lacks the columns 'service', .*profile='portable'"):
        of_zeek.score(eve)


def test_packets_become_flows(cli, tmp_path):
    opening = [(10, *PUMP, *BROKER, SYN, 0), (10.5, *BROKER, *PUMP, SYN | ACK, 0)]
    refused = [(11, *PUMP, BROKER[0], 23, SYN, 0), (11, BROKER[0], 23, *PUMP, RST | ACK, 0)]
    midstream = [(12, BROKER[0], 502, *PUMP, ACK, 7), (12, *PUMP, BROKER[0], 502, ACK, 0)]
    hour_long = [(ts, *BROKER, *PUMP, ACK, 10) for ts in range(50, 4_050, 40)]
    packets = pcap(*opening, *refused, *midstream, (13, *PUMP, BROKER[0], 80, SYN, 0), *hour_long)
    cli(
        "flows",
        write(tmp_path / "a.gz", gzip.compress(packets)),
        "--out",
        out := tmp_path / "a.csv",
    )
    flows = table(out).sort("ts").drop("ts", "id.orig_h", "id.orig_p", "id.resp_h", "proto")
    assert flows.rows() == [
        ("1883", 4_000, 1, 40, 101, 5_040, "answered"),
        ("23", 0, 1, 40, 1, 40, "rejected"),
        ("502", 0, 1, 40, 1, 47, "answered"),
        ("80", 0, 1, 40, 0, 0, "unanswered"),
    ]


def test_a_cut_or_damaged_capture_is_not_passed_off_as_whole(tmp_path, caplog):
    content = pcap((1, *PUMP, *BROKER, SYN, 0), (2, *PUMP, *BROKER, SYN, 0))
    assert table(write(tmp_path / "a", content[:-9]))["orig_pkts"].to_list() == [1]
    assert "ends in the middle of a packet" in caplog.text
    with pytest.raises(InputError, match="damaged at byte 176"):
        table(write(tmp_path / "b", content + b"\xff" * 40))


def test_a_real_capture_agrees_with_zeek(real_data):
    ours, zeek = (
        Counter(portable(real_data(name)).drop("ts", "duration", "coarse_state").rows())
        for name in ("pcap/hue.pcap", "zeek/hue.conn.log")
    )
    assert (ours & zeek).total() >= 550


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("zeek/iot23-malware-34-1.conn.log.labeled.gz", 23_145),
        ("suricata/slips-test6.eve.json.gz", 3_512),
        ("farm-flow/raw_excerpt.csv", 7),
    ],
)
def test_real_logs_are_read_whole(real_data, name, rows):
    flows = portable(real_data(name))
    assert flows.drop_nulls(["proto", "orig_ip_bytes", "coarse_state"]).height == rows
