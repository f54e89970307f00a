"""Every file of a folder is read or named, and one connection counts once."""

import gzip

import polars as pl
import pytest
from gateway.support import (
    HEADER,
    append,
    flow,
    frame,
    having,
    json_lines,
    lines,
    normal,
    once,
    telnet,
)
from hypothesis import given
from hypothesis import strategies as st
from reading.samples import CODECS, frame_of, save, sides, table, tarred, zipped

import hedgerow
from hedgerow import InputError
from hedgerow.flows.writing import write_frames


def conn(*times):
    return (HEADER + lines(*map(flow, times))).encode()


HOLD_FLOWS = {
    "conn.{}.log": conn,
    "conn.{}.json": lambda *times: json_lines(*map(flow, times)).encode(),
    "renamed-{}.txt": conn,
    "week{}.zip": lambda *times: zipped({"logs/conn.log": conn(*times)}),
    "week{}.tar": lambda *times: tarred({"conn.log.gz": gzip.compress(conn(*times))}),
    **{f"conn.log.{{}}{end}": lambda *t, pack=pack: pack(conn(*t)) for end, pack in CODECS.items()},
}
HOLD_NONE = {
    "dns.{}.log": "#separator \\x09\n#path\tdns\n#fields\tts\tquery\n1\ta\n",
    "http.{}.log": json_lines({"ts": 1, "uid": "C", "id.orig_h": "::1", "proto": "tcp"}),
    "README{}.md": "These are flows, from May.\n",
    "conn.{}.log.7z": b"7z\xbc\xaf\x27\x1c\0",
    "features{}.csv": "No.,Name,Description\n1,ts,The time\n",
    ".hidden{}.csv": table(2),
    "conn.{}0.log": "",
    "picture{}.png": b"\x89PNG\0\0",
    "open_conn.{}.log": conn(7).replace(b"\tconn\n", b"\topen_conn\n"),
}
ENTRIES = st.tuples(
    st.sampled_from([*HOLD_FLOWS, *HOLD_NONE]), st.sampled_from(["", "a/", "a/b[1]/"])
)


@given(st.lists(ENTRIES, max_size=10))
def test_rows_read_and_files_named_account_for_everything(tmp_path_factory, entries):
    root, times, others = tmp_path_factory.mktemp("mixed"), [], set()
    for number, (name, folder) in enumerate([("conn.{}.log", ""), *entries], 10):
        path = root / folder / name.format(number)
        if name in HOLD_FLOWS:
            times += (own := [1_000 * number + row for row in range(number - 9)])
            save(path, HOLD_FLOWS[name](*own))
        else:
            others.add(str(save(path, HOLD_NONE[name])))
    flows = hedgerow.read_flows(root)
    assert sorted(flows.to_frame()["ts"]) == times
    assert {name for name, _ in flows.table.left_out} == others


def test_what_is_left_out_is_said_even_among_hundreds(tmp_path, caplog):
    save(tmp_path / "a.zip", zipped({"conn.log": conn(1), "notes.docx": "?"}))
    (tmp_path / "gone.csv").symlink_to("nowhere")
    (tmp_path / "loop").symlink_to(tmp_path)
    for hour in range(50):
        save(tmp_path / f"dns.{hour}.log", HOLD_NONE["dns.{}.log"])
    assert len(hedgerow.read_flows(tmp_path)) == 1
    for name in ("a.zip/notes.docx", "gone.csv", "loop/", "dns.*.log (50 files)"):
        assert name in caplog.text


def test_a_folder_without_flows_names_what_it_holds(tmp_path):
    save(tmp_path / "nfcapd.202403140900", b"\x0c\xa5\x02\0")
    with pytest.raises(InputError, match=r"holds no flow files.*nfdump -r.*nfcapd\.202403140900"):
        hedgerow.read_flows(tmp_path)


def test_a_zeekcontrol_tree_trains_on_all_its_conn_logs(cli, tmp_path):
    day = gzip.compress((HEADER + lines(*normal(count=30))).encode())
    save(tmp_path / "logs/2024-03-01/conn.00:00:00-04:00:00.log.gz", day)
    save(tmp_path / "logs/stats/www/zeek.cpu.csv", "time,CPU\n1709251500.0,3\n")
    save(tmp_path / "spool/zeek/conn.log", HEADER + lines(flow(port=8883)))
    (tmp_path / "logs/current").symlink_to("../spool/zeek")
    said = cli("train", tmp_path / "logs", "--out", tmp_path / "farm.hedge").stderr
    assert all(part in said for part in ("tcp/8883", "tcp/1883", "logs/stats/"))
    assert (
        len(hedgerow.read_flows(tmp_path)) == len(hedgerow.read_flows(tmp_path / "logs/*")) == 121
    )


def test_a_connection_in_two_logs_counts_once(tmp_path, caplog):
    save(tmp_path / "conn.log", conn(*range(1, 9)))
    streamed = [flow(ts, _path="conn") for ts in range(5, 12)] + [flow(5, uid="another")]
    save(tmp_path / "json_streaming_conn.log", json_lines(*streamed))
    *_, last = hedgerow.read_flows(tmp_path).batches()
    assert (last.frame["ts"].to_list(), list(last.row_numbers())) == ([9, 10, 11, 5], [5, 6, 7, 8])
    assert "4 connections of json_streaming_conn.log" in caplog.text


def test_a_download_beside_its_unpacked_copy_counts_once(tmp_path):
    save(tmp_path / "flows.csv", table(4))
    save(tmp_path / "flows.csv.gz", gzip.compress(table(4).encode()))
    save(tmp_path / "flows.zip", zipped({"flows.csv": table(4), "more/flows.csv": table(2, 4)}))
    assert frame_of(tmp_path)["duration"].to_list() == [0.5, 1.5, 2.5, 3.5, 4.5, 5.5]


def test_brackets_in_paths(tmp_path):
    folder = save(tmp_path / "farm [north]/day[1].csv", table(3)).parent
    save(folder / "day2.csv", table(4))
    for source, rows in (("", 7), ("*.csv", 7), ("day[1].csv", 3), ("day[1]*", 3), ("day[23]*", 4)):
        assert len(hedgerow.read_flows(folder / source)) == rows
    write_frames([frame := frame_of(folder)], out := folder / "out[1].parquet", "flows")
    assert pl.read_parquet(out, glob=False).equals(frame)
    assert len(hedgerow.read_flows(out)) == 7


NUMBERS = "H_L5_weight,H_L5_mean\n3.1,231.6\n3.9,68.2\n"


@pytest.mark.parametrize(
    ("names", "classes"),
    [
        (["benign_traffic.csv", "mirai/scan.csv", "mirai/udp.csv"], "benign_traffic scan udp"),
        (["1.benign.csv", "1.gafgyt.combo.csv", "2.gafgyt.combo.csv"], "benign gafgyt.combo"),
        (["Benign_test.pcap.csv", "DoS1_test.pcap.csv", "DoS2_train.pcap.csv"], "Benign DoS"),
        (["normal/part1.csv", "flood/part1.csv", "flood/part2.csv"], "flood normal"),
    ],
)
def test_classes_come_from_the_files_names(tmp_path, caplog, names, classes):
    folder = tmp_path / "set"
    for name in names:
        save(folder / name, NUMBERS)
    archive = save(tmp_path / "set.zip", zipped(dict.fromkeys(names, NUMBERS)))
    for source in (folder, archive):
        assert sides(source) == (2, 4, 0)
        assert sorted(set(frame_of(source)["label"])) == classes.split()
    assert "come from the files' names" in caplog.text


def test_files_names_never_outrank_labels_or_stand_for_dates(tmp_path):
    for name in ("benign.csv", "scan.csv"):
        save(tmp_path / "a" / name, table(6))
        save(tmp_path / "b" / name, "size,Label\n1.5,NeedManualLabel\n")
    for name in ("c/normal.csv", "c/2024-03-01.csv", "d/normalised.csv", "d/scan.csv"):
        save(tmp_path / name, NUMBERS)
    assert frame_of(tmp_path / "a")["label"].to_list() == ["benign", "scan"] * 6
    assert sides(tmp_path / "b") == (1, 1, 0)
    for name in "cd":
        with pytest.raises(InputError, match="no label column"):
            sides(tmp_path / name)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    hedgerow.train(frame(normal())).save(path := tmp_path_factory.mktemp("model") / "farm.hedge")
    return path


@pytest.mark.parametrize("suffix", CODECS)
def test_watch_reads_a_log_that_was_rotated_and_compressed_meanwhile(model, tmp_path, suffix):
    log, state = save(tmp_path / "conn.log", HEADER + lines(flow())), tmp_path / "state"
    once(model, log, state=state)
    rotated = log.read_bytes() + lines(telnet(0)).encode()
    save(tmp_path / f"conn.log.1{suffix}", CODECS[suffix](rotated))
    save(log, HEADER + lines(telnet(1)))
    assert len(having("opened", once(model, log, state=state).out.records)) == 2


def test_watch_counts_a_connection_in_two_logs_once(model, tmp_path):
    save(tmp_path / "conn.log", HEADER + lines(telnet(0)))
    save(tmp_path / "json_streaming_conn.log", json_lines(telnet(0)))
    (closed,) = having("closed", once(model, tmp_path).out.records)
    assert closed["hedgerow"]["flows"] == 1


def test_watch_takes_names_for_a_file_without_a_header(model, tmp_path):
    flows = frame([flow(), telnet(0), telnet(1)])
    log = save(tmp_path / "a.csv", flows[:2].write_csv(include_header=False))
    options = {"names": flows.columns, "state": tmp_path / "state"}
    assert len(having("opened", once(model, log, **options).out.records)) == 1
    append(log, flows[2:].write_csv(include_header=False))
    assert len(having("opened", once(model, log, **options).out.records)) == 1
