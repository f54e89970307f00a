"""Random histories of writing, rotating, reading, saving and crashing."""

import gzip
import os
import random
import time
from contextlib import ExitStack

import pytest
from gateway.support import HEADER, append, archive, copy_and_truncate, flow, lines, rename, write

from hedgerow.gateway.sources.follow import FollowedLog
from hedgerow.gateway.sources.opening import open_source
from hedgerow.readers.compression import zstd


def read(source, times):
    batches = (batch for _ in range(times) for batch in source.read() or ())
    return [ts for batch in batches for ts in batch.frame["ts"]]


@pytest.mark.parametrize("rotate", [rename, copy_and_truncate, archive])
@pytest.mark.parametrize("seed", range(12))
def test_every_line_is_read_once_and_in_order(tmp_path, rotate, seed):
    (tmp_path / "current").mkdir()
    rng, log = random.Random(seed), write(tmp_path / "current/conn.log", HEADER)
    source = FollowedLog(log, None, once=False, waits=True)
    saved, seen, kept, written, rest = source.position(), [], 0, 0, ""
    for turn, step in enumerate(rng.choices(["write", "rotate", "read", "save", "crash"], k=25)):
        if step == "write":
            first, written = written, written + rng.choice([1, 60])
            text = rest + lines(*map(flow, range(first, written)))
            append(log, text[:-11])
            rest = text[-11:]
        elif step == "rotate":
            append(log, rest)
            rest = ""
            time.sleep(0.01)  # so that files differ in their times
            rotate(log, turn)
            time.sleep(0.01)
        elif step == "read":
            seen += read(source, rng.choice([1, 30]))
        elif step == "save":
            saved, kept = source.position(), len(seen)
        else:
            source.close()
            source, seen = FollowedLog(log, saved["log"], once=False, waits=True), seen[:kept]
    append(log, rest)
    assert seen + read(source, 60) == list(range(written))
    source.close()


def rows(*times):
    return HEADER + lines(*map(flow, times))


def opened(given, saved, stack, once=False):
    return open_source(str(given), saved, stack, once=once, waits=True, interim=60)


@pytest.mark.parametrize("name", ["conn.log.1", "conn.log.1.zst"])
@pytest.mark.parametrize("before", [(), (0,)])
def test_a_copy_that_is_dated_in_the_past_is_read(tmp_path, name, before):
    os.utime(write(tmp_path / "conn.log.3", rows(99)), (1, 1))
    log = write(tmp_path / "conn.log", rows(*before))
    with ExitStack() as stack:
        seen, saved = read(source := opened(log, {}, stack), 9), source.position()
        append(log, lines(flow(1)))
        log.rename(tmp_path / "conn.log.2")
        content = zstd.compress(rows(2).encode()) if name.endswith("zst") else rows(2)
        os.utime(write(tmp_path / name, content), (1_000, 1_000))
        write(log, rows(3))
        assert seen + read(opened(log, saved, stack), 20) == [*before, 1, 2, 3]


@pytest.mark.parametrize("given", ["", "conn-*.log", "conn-2024-03-01.log"])
@pytest.mark.parametrize("is_down", [False, True])
def test_dated_names_are_followed(tmp_path, given, is_down):
    first = write(tmp_path / "conn-2024-03-01.log", rows(0))
    with ExitStack() as stack:
        seen = read(source := opened(tmp_path / given, {}, stack), 9)
        append(first, lines(flow(1)))
        write(tmp_path / "conn-2024-03-01.log.gz", gzip.compress(first.read_bytes()))
        first.unlink()
        write(tmp_path / "conn-2024-03-02.log.gz", gzip.compress(rows(2).encode()))
        write(tmp_path / "conn-2024-03-03.log", "")
        last = write(tmp_path / "conn-2024-03-04.log", rows(3))
        for number in (4, 5):
            source = opened(tmp_path / given, source.position(), stack) if is_down else source
            seen += read(source, 20)
            append(last, lines(flow(number)))
        assert (seen + read(source, 9), source.ended) == ([0, 1, 2, 3, 4, 5], False)


def test_a_folder_of_dated_logs_is_read_from_the_first_that_is_unread(tmp_path):
    with ExitStack() as stack:
        for day in (1, 2):
            write(tmp_path / f"conn.2024030{day}.log", rows(day))
        assert read(opened(tmp_path, {}, stack), 20) == [1, 2]
        assert read(source := opened(tmp_path, {}, stack, once=True), 20) == [1, 2]
        write(tmp_path / "conn.20240303.log", rows(3))
        assert read(opened(tmp_path, source.position(), stack), 20) == [3]


def test_a_folder_is_still_followed_after_its_log_was_rotated(tmp_path):
    log = write(tmp_path / "conn.log", rows(0))
    with ExitStack() as stack:
        read(source := opened(tmp_path, {}, stack), 9)
        rename(log, 1)
        append(log, lines(flow(1)))
        source = opened(tmp_path, source.position(), stack)
        assert (read(source, 9), source.ended) == ([1], False)


def test_once_stops_at_the_dated_log_that_was_named(tmp_path):
    logs = {day: write(tmp_path / f"conn.2024030{day}.log", rows(day)) for day in (1, 2, 3, 4)}
    with ExitStack() as stack:
        assert read(source := opened(logs[1], {}, stack, once=True), 20) == [1]
        assert read(opened(logs[3], source.position(), stack, once=True), 20) == [2, 3]
