"""Packets, Zeek's logs and Suricata's events give the same context, in files and as they grow."""

import gzip
import json
import random
import re
import time
import zipfile
from collections import Counter
from contextlib import ExitStack, suppress

import polars as pl
import pytest
from captures.support import START, events, history
from gateway.scenes import FORMS, PUMP, routine
from gateway.support import json_lines, write
from polars.testing import assert_frame_equal

import hedgerow
from hedgerow import InputError
from hedgerow.flows.context import is_flow
from hedgerow.flows.history import read_history
from hedgerow.flows.labels import NO_CLASS
from hedgerow.gateway.sources.conversations import Conversations
from hedgerow.gateway.sources.opening import open_source
from hedgerow.readers import side_logs
from hedgerow.readers.batch import Origin
from hedgerow.readers.conn import ENDS
from hedgerow.readers.events import EVENTS
from hedgerow.readers.jsonlines import JsonLines
from hedgerow.readers.zeek_events import SIDE_LOGS, SideLog

SCENE = routine(0, 12)
EXPECTED = {None: 49, "lease": 1} | dict.fromkeys(
    ("question", "answer", "tls", "publish", "subscribe", "modbus"), 12
)
DETAILS = (*ENDS, "name", "address", "function", "register", "quantity")


def comparable(source):
    """Sources date an answer by its question, or by itself."""
    table = history(source).with_columns(pl.col("ts").round(0))
    return table.sort("ts", "event", "id.orig_p")


@pytest.mark.parametrize("form", FORMS[1:])
def test_every_source_gives_the_same_flows_and_events(tmp_path, form):
    found = comparable(SCENE.write(form, tmp_path / "other"))
    assert Counter(found["event"]) == EXPECTED
    assert_frame_equal(found, comparable(SCENE.write("packets", tmp_path / "packets")))


@pytest.mark.parametrize("given", ["", "*.log", "../a.zip", "../day/conn.10:00:00-11:00:00.log.gz"])
def test_side_logs_are_found_however_the_logs_are_named(tmp_path, given):
    SCENE.write("zeek tsv", folder := tmp_path / "logs")
    (tmp_path / "day").mkdir()
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for path in folder.iterdir():
            archive.write(path, path.name)
            write(
                tmp_path / f"day/{path.stem}.10:00:00-11:00:00.log.gz",
                gzip.compress(path.read_bytes()),
            )
    assert Counter(history(folder / given)["event"]) == EXPECTED


@pytest.mark.parametrize("form", ["packets", "zeek tsv", "suricata"])
def test_a_supervised_model_gets_no_context(cli, booster, tmp_path, form):
    source = SCENE.write(form, tmp_path)
    flows = hedgerow.read_flows(source)
    assert all(batch.events is None for batch in flows.batches())
    assert not {"event", "name", "orig_mac", "since"} & set(flows.to_frame().columns)
    with source.open("rb") as stream:  # which is read with context, as it cannot be read twice
        piped = cli("score", booster, "-", stdin=stream).stdout
    assert pl.read_csv(piped.encode()).shape == hedgerow.load(booster).score(flows).shape
    assert piped.count("\n") == 1 + EXPECTED[None]


def test_an_event_has_the_label_of_its_conversation(tmp_path):
    conn = SCENE.write("zeek json", tmp_path)
    flows = list(map(json.loads, conn.read_text().splitlines()))
    labelled = [one | {"label": "attack" if one["id.resp_p"] == 502 else "benign"} for one in flows]
    write(conn, json_lines(*(one for one in labelled if one["id.resp_p"] != 443)))
    rows = read_history(hedgerow.read_flows(conn))
    classes = dict(zip(rows.frame["event"], rows.class_index, strict=True))
    assert (classes["answer"], classes["modbus"], classes["tls"]) == (0, 1, NO_CLASS)


@pytest.mark.parametrize(
    "answer",
    [
        {"type": "answer", "rrname": "a.test", "rrtype": "A", "rdata": "192.0.2.1"},
        {"type": "answer", "rrname": "a.test", "answers": [{"rdata": "192.0.2.1"}, {"soa": {}}]},
        {"type": "answer", "rrname": "a.test", "grouped": {"A": ["192.0.2.1"], "CNAME": ["b"]}},
    ],
)
def test_suricatas_older_dns_records_are_read(tmp_path, answer):
    eve = SCENE.write("suricata", tmp_path)
    asked, *others = map(json.loads, eve.read_text().splitlines())
    odd = [asked | {"dns": value} for value in (7, {"answers": "x"}, {"type": "answer"})]
    write(eve, json_lines(asked | {"dns": answer}, *odd, others[-1]))
    assert events(eve, "id.orig_h", "name", "address") == [("answer", PUMP, "a.test", "192.0.2.1")]


@pytest.mark.parametrize("folder", ["dns", "ssl", "mqtt", "modbus"])
def test_real_zeek_logs_say_what_their_packets_do(real_data, tmp_path, folder):
    SCENE.write("zeek tsv", tmp_path / "all").rename(conn := tmp_path / "conn.log")
    for log in real_data(f"protocols/{folder}").glob("*.log"):
        text = re.sub(r"###.*\n", "", log.read_text()).replace("XXXXXXXXXX.XXXXXX", str(START))
        if "#fields" not in text:  # its publisher left the header out
            text = "\t".join(["#fields", "ts", "uid", *ENDS, "func", "exception\n"]) + text
        write(tmp_path / log.name, text)
    [packets] = real_data(f"protocols/{folder}").glob("*.pcap")
    # Zeek logs a question for each response, and CISA's log lacks the range of function 23.
    theirs, ours = (
        {row[:-2] if row[-3] == 23 else row for row in events(source, *DETAILS)}
        for source in (conn, packets)
    )
    assert theirs == ours != set()


def test_real_suricata_events_are_read(real_data):
    found = history(real_data("suricata/slips-test6.eve.json.gz"))
    counts = dict(found.group_by("event").agg(pl.col("count").sum()).rows())
    assert (found.filter(is_flow).height, counts["question"], counts["tls"]) == (3_512, 340, 1)


def test_a_long_side_log_comes_in_step_with_the_flows(tmp_path, monkeypatch):
    monkeypatch.setattr(side_logs, "SIDE_CHUNK_BYTES", 2_000)
    monkeypatch.setattr(side_logs, "_MOST_HELD", 30)
    conn = routine(0, 100).write("zeek json", tmp_path)
    ahead = (tmp_path / "dns.log").read_text().replace(f"{START + 6_000}", f"{START + 10**8}")
    write(tmp_path / "dns.log", ahead + "junk\n")
    names, rows, batches = set(), [], list(hedgerow.read_flows(conn).batches(context=True))
    for batch in batches:
        names |= set() if batch.events is None else set(batch.events["id.orig_p"])
        assert set(batch.frame["id.orig_p"]) <= names
        rows += batch.row_numbers().tolist()
    assert rows == list(range(1, 404))
    assert max(len(batch.events) for batch in batches if batch.events is not None) < 250


class Reader(ExitStack):
    """A source with context, whose position passes through JSON."""

    def __init__(self, given, saved, *, once=False):
        super().__init__()
        records = open_source(
            str(given), saved, self, once=once, waits=True, interim=60, context=True
        )
        self.source = Conversations(records, saved)

    def read(self, times):
        found = Counter()
        for batch in (one for _ in range(times) for one in self.source.read() or ()):
            found[None] += batch.frame.height
            found.update(() if batch.events is None else batch.events["event"])
        return found

    def position(self):
        return json.loads(json.dumps(self.source.position()))


@pytest.mark.parametrize("form", FORMS[1:])
@pytest.mark.parametrize("seed", range(3))
def test_context_comes_once_through_rotations_and_crashes(tmp_path, monkeypatch, form, seed):
    monkeypatch.setattr("hedgerow.gateway.sources.follow._SEARCH_SECONDS", 0)
    monkeypatch.setattr("hedgerow.gateway.sources.feed.CHUNK_BYTES", 700)
    monkeypatch.setattr(side_logs, "_MOST_HELD", 2)
    rng, files = random.Random(seed), SCENE.files(form)
    files.pop("modbus.log", None)  # whose requests count twice if they are read apart
    headers = {name: b"".join(re.findall(rb"#.*\n", text)) for name, text in files.items()}
    unwritten = {name: text[len(headers[name]) :].splitlines(True) for name, text in files.items()}
    flows = write(tmp_path / (name := next(iter(files))), headers[name])

    def grow(count):
        for name, lines in unwritten.items():
            with (tmp_path / name).open("ab") as log:
                log.writelines([b"" if log.tell() else headers[name], *lines[:count]])
            del lines[:count]

    reader = Reader(flows, {})
    saved, seen, kept = reader.position(), Counter(), Counter()
    for turn, step in enumerate(rng.choices(["write", "rotate", "read", "save", "crash"], k=30)):
        if step == "write":
            grow(rng.choice([1, 5]))
        elif step == "rotate":
            time.sleep(0.01)  # so that files differ in their times
            for path in filter(lambda path: path.name in files, list(tmp_path.iterdir())):
                path.rename(f"{path}-202401{10 + turn}")
        elif step == "read":
            seen += reader.read(rng.choice([1, 3]))
        elif step == "save":
            saved, kept = reader.position(), seen.copy()
        else:
            reader.close()
            reader, seen = Reader(flows, saved), kept.copy()
    grow(1_000)
    with reader:
        assert seen + reader.read(100) == EXPECTED


@pytest.mark.parametrize("form", FORMS)
def test_finished_files_go_on_where_they_stopped(tmp_path, monkeypatch, form):
    monkeypatch.setattr("hedgerow.readers.captures.meter.BATCH_ROWS", 20)
    monkeypatch.setattr("hedgerow.readers.captures.reading._METERED_AT_ONCE", 1)
    monkeypatch.setattr("hedgerow.readers.captures.files._AT_ONCE", 50)
    monkeypatch.setattr("hedgerow.gateway.sources.finished.CHUNK_BYTES", 4_000)
    SCENE.write(form, tmp_path)
    seen, saved = Counter(), {}
    for times in (1, 2, 100, 100):
        with Reader(tmp_path, saved, once=True) as reader:
            seen, saved = seen + reader.read(times), reader.position()
    assert seen == EXPECTED


def test_of_a_capture_that_has_grown_only_the_rest_is_read(tmp_path):
    seen, saved = Counter(), {}
    whole = routine(0, 100).files("packets")["a.pcap"]
    for content in (whole[: len(routine(0, 50).files("packets")["a.pcap"]) + 30], whole):
        with Reader(write(tmp_path / "a.pcap", content), saved, once=True) as reader:
            seen, saved = seen + reader.read(9), reader.position()
    assert (seen[None], seen["tls"]) == (403, 100)


@pytest.mark.parametrize("form", FORMS[1:])
def test_damaged_records_give_events_or_are_skipped(form):
    pieces = [b"null", b"[]", b"{}", b'""', b"-", b"1e999", b"-1", b"\\x", b"\\", b"[[1]]", b"\xff"]
    rng, files = random.Random(0), routine(0, 1).files(form)
    for name in [name for name in files if name != "conn.log"]:
        words = re.split(rb'([\t:,\n])(?![^"\n]*"[,}])', files[name])
        for _ in range(60 // len(files)):
            text = b"".join(
                rng.choice(pieces) if word[1:] and rng.random() < 0.03 else word for word in words
            )
            origin, kind = Origin(name, with_context=True), name.removesuffix(".log")
            parser = SideLog(origin, kind) if kind in SIDE_LOGS else JsonLines(origin)
            with suppress(InputError):
                frames = parser.parse(text).frames
                for found in frames if kind in SIDE_LOGS else [parser.take_events()]:
                    assert found is None or found.schema == EVENTS
                    assert found is None or not found["ts"].has_nulls()
