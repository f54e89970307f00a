import gzip
import os
import random
import signal
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import pytest
from gateway.support import (
    HEADER,
    LATER,
    Watch,
    append,
    archive,
    copy_and_truncate,
    eventually,
    flow,
    frame,
    having,
    ids,
    json_lines,
    lines,
    normal,
    once,
    read_records,
    rename,
    running,
    telnet,
    write,
)

import hedgerow
from hedgerow import InputError
from hedgerow.gateway.metrics import total

STORED = Path(__file__).parents[1] / "stored"


@pytest.mark.parametrize("rotate", [rename, copy_and_truncate, archive])
@pytest.mark.parametrize("is_down", [False, True])
@pytest.mark.parametrize("read_before", [0, 2])
def test_no_line_is_lost_or_repeated_across_rotations(
    model, tmp_path, rotate, is_down, read_before
):
    (tmp_path / "current").mkdir()
    write(tmp_path / "current/conn.log.9", HEADER + lines(telnet(-1)))
    log = write(tmp_path / "current/conn.log", HEADER + lines(*map(telnet, range(read_before))))
    watch = Watch(model, log, state=tmp_path / "state")
    records = list(watch.catch_up())
    for number in (1, 2):
        append(log, lines(telnet(1 + number)))
        rotate(log, number)
    append(log, lines(*map(telnet, range(4, 9))))
    if is_down:
        watch.close()
        watch = Watch(model, log, state=tmp_path / "state")
    with watch:
        opened = having("opened", records * is_down + watch.catch_up())
    assert len(opened) == len({one["event"]["start"] for one in opened}) == read_before + 7


def test_a_writer_may_go_on_with_the_renamed_file(model, log):
    with Watch(model, log) as watch:
        watch.catch_up()
        old = log.rename(log.with_name("elsewhere"))
        write(log, "")
        watch.catch_up()
        append(old, lines(telnet(0)))
        append(log, HEADER + lines(telnet(1)))
        assert len(having("opened", watch.catch_up())) == 2


def test_a_log_that_is_truncated_and_regrows_is_read_from_its_start(model, log, caplog):
    append(log, lines(flow()))
    with Watch(model, log) as watch:
        watch.catch_up()
        write(log, lines(*map(telnet, range(9))))
        assert len(having("opened", watch.catch_up())) == 9
    assert "truncated" in caplog.text


def csv_lines(*flows):
    return frame(list(flows)).write_csv(include_header=False)


@pytest.mark.parametrize(
    ("header", "form"),
    [(HEADER, lines), ("", json_lines), (",".join(flow()) + "\n", csv_lines)],
    ids=["zeek", "json", "csv"],
)
def test_a_half_line_waits_and_a_malformed_one_is_counted(model, tmp_path, header, form):
    junk = "junk\n" + form(flow(sent="many")) + '{"ts":1,}\n'
    last, state = form(telnet(1)), tmp_path / "state"
    log = write(tmp_path / "log", header + form(telnet(0)) + junk + form(flow()) + last[:-9])
    first = once(model, log, state=state)
    assert (total(first.metrics.flows), total(first.metrics.malformed)) == (2, 3)
    append(log, last[-9:])
    second = once(model, log, state=state)
    assert (len(ids(second.out.records)), total(second.metrics.malformed)) == (1, 0)
    assert once(model, log, state=state).out.records == []


def test_an_endless_line_is_dropped(model, log):
    append(log, "x" * 5_000_000 + "\n" + lines(telnet(0))[:-1])
    watch = once(model, log)
    assert (len(ids(watch.out.records)), total(watch.metrics.malformed)) == (1, 1)


def test_a_burst_that_straddles_a_restart_is_one_incident(model, log, tmp_path):
    records = []
    for _ in range(3):
        append(log, lines(*[flow()] * 40))
        with Watch(model, log, state=tmp_path / "state") as watch:
            watch.catch_up()
            records += watch.finish()
    records += once(model, log, state=tmp_path / "state").out.records
    assert [one["hedgerow"]["flows"] for one in records] == [1, 61]


def test_finished_files_are_read_once(model, tmp_path):
    (folder := tmp_path / "logs").mkdir()
    for number in range(2):
        write(
            folder / f"conn.{number}.log.gz",
            gzip.compress((HEADER + lines(telnet(number))).encode()),
        )
        assert len(ids(once(model, folder, state=tmp_path / "state").out.records)) == 1


def test_a_source_that_lacks_columns_is_refused_before_its_first_flow(booster, tmp_path):
    log = write(tmp_path / "conn.log", HEADER.replace("orig_ip_bytes", "other"))
    with pytest.raises(InputError, match="lacks the column 'orig_ip_bytes'"):
        once(booster, log)


def test_a_state_file_is_private_and_guarded(model, log, tmp_path):
    with Watch(model, log, state=(state := tmp_path / "state")):
        assert state.stat().st_mode & 0o077 == 0
        with pytest.raises(InputError, match="in use by another"):
            once(model, log, state=state)
    with closing(sqlite3.connect(state)) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="has state format 99"):
        once(model, log, state=state)
    with pytest.raises(InputError, match="is not a Hedgerow state file"):
        once(model, log, state=write(tmp_path / "notes", "my notes"))
    assert (tmp_path / "notes").read_text() == "my notes"


@pytest.mark.parametrize("stored", ["watch.state", "watch-2.state"])
def test_the_stored_model_and_state_still_open(log, tmp_path, stored):
    state = write(tmp_path / "state", (STORED / stored).read_bytes())
    closed = having("closed", once(STORED / "novelty.hedge", log, state=state).out.records)
    assert [(one["source"]["ip"], one["hedgerow"]["flows"]) for one in closed] == [("10.0.0.3", 1)]
    scores = hedgerow.load(STORED / "novelty.hedge").score(frame([flow(), telnet(0)]))
    assert scores["class"].to_list() == ["benign", "new-service"]


def test_sigkill_at_random_points_loses_nothing(model, log, tmp_path):
    rng, out = random.Random(0), tmp_path / "out"
    flows = [flow(LATER + 40 * n, port=23 if n % 100 == 0 else 1883) for n in range(60_000)]
    text, options = lines(*flows), ("--state", tmp_path / "state", "--out", out)
    cuts = [0, *sorted(rng.sample(range(len(text)), 29)), len(text)]
    pieces = [text[start:end] for start, end in pairwise(cuts)]
    for turn in range(5):
        with running(model, log, *options) as process:
            for piece in pieces[6 * turn : 6 * turn + 6]:
                append(log, piece)
                with pytest.raises(subprocess.TimeoutExpired):
                    process.wait(rng.random() / 8)
        if turn == 2:  # at a line's end, as a writer would
            rest = text[cuts[18] :].partition("\n")[0] + "\n"
            append(log, rest)
            pieces[18] = pieces[18][len(rest) :]
            rename(log, 1)
    last = once(model, log, state=tmp_path / "state").out.records
    expected = once(model, write(tmp_path / "whole", HEADER + text)).out.records

    def essence(records):
        return {(one["event"]["id"], one["message"]) for one in records}

    assert len(ids(expected)) == 600
    assert essence(read_records(out) + last) == essence(expected)


def test_sighup_reloads_and_sigterm_closes(model, log, tmp_path):
    allow, out = write(tmp_path / "allow.toml", ""), tmp_path / "out"
    with running(model, log, "--allow", allow, "--out", out) as process:
        write(allow, '[[allow]]\nservice = "tcp/23"')
        process.send_signal(signal.SIGHUP)
        assert "Reloaded" in process.stderr.readline()
        append(log, lines(telnet(0), flow(port=22)))
        eventually(lambda: read_records(out))
        process.terminate()
        assert process.wait() == 0
    assert [one["hedgerow"]["services"] for one in read_records(out)] == [["tcp/22"]] * 2


def test_stdin_is_read_without_the_heavy_libraries(cli, booster, farm):
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    done = cli("watch", booster, "-", input=farm.head(100).write_csv(), env=environment)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "incident-closed" in done.stdout
    assert "polars" in imported
    assert not imported & {"torch", "matplotlib", "sklearn", "lightgbm", "pandas"}


@pytest.mark.skipif(sys.platform != "linux" or os.geteuid(), reason="capturing needs CAP_NET_RAW")
def test_a_long_flow_on_loopback_is_reported_while_it_lasts(tmp_path):
    known = [one | {"id.orig_h": "127.0.0.77"} for one in normal(count=5)]
    hedgerow.train(frame(known), local_net="127.0.0.77").save(model := tmp_path / "model")
    out = tmp_path / "out"
    with (
        socket.socket(type=socket.SOCK_DGRAM) as server,
        socket.socket(type=socket.SOCK_DGRAM) as device,
        running(model, "lo", "--interim", 1, "--out", out) as process,
    ):
        server.bind(("127.0.0.1", 0))
        device.bind(("127.0.0.77", 0))
        [record] = eventually(
            lambda: device.sendto(b"reading", server.getsockname()) and read_records(out)
        )
        assert f"127.0.0.77 has never used udp/{server.getsockname()[1]}" in record["message"]
        process.terminate()
        assert process.wait() == 0
    assert read_records(out)[-1]["hedgerow"]["flows"] == 1


def test_interim_records_count_as_one_flow(model, tmp_path):
    def interim(port):
        return [flow(port=port, sent=400 + n, earlier_bytes=(699 + n) * (n > 0)) for n in range(99)]

    header = "#fields\t" + "\t".join(interim(23)[0]) + "\n"
    log = write(
        tmp_path / "a",
        header + frame(interim(1883) + interim(23)).write_csv(separator="\t", include_header=False),
    )
    [closed] = having("closed", once(model, log).out.records)
    assert (closed["hedgerow"]["flows"], closed["network"]["bytes"]) == (1, 798)
