"""Every command and its Python twin, on small and large inputs that nothing was tuned to.

Tables are the CICIoT2023 sample, resampled with jitter and with 2% of labels flipped. Logs and
captures are simulated. They serve for timing only. To run only some parts, name them:
`python -m benchmarks.commands tables gateway classes stream start`.
"""

import http.client
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.datasets import make_classification

from benchmarks import packet_speed
from benchmarks.gateway_speed import conn_log, write_log
from benchmarks.harness import data_file, duration, line, table

SMALL, LARGE = SIZES = 1_000, 200_000
PART_ROWS = 250_000


def write_flows(sample, rows, folder):
    folder.mkdir()
    rng, features = np.random.default_rng(rows), sample[:, :46]
    for start in range(0, rows, PART_ROWS):
        chosen = rng.integers(sample.height, size=min(PART_ROWS, rows - start))
        values = features.to_numpy()[chosen]
        values *= np.where(values > 1, rng.lognormal(0, 0.2, values.shape), 1)
        kind = sample["true_8class_label"].to_numpy()[chosen]
        kind = np.where(rng.random(len(kind)) < 0.02, rng.choice(kind, len(kind)), kind)
        label = np.where(kind == 0, "BenignTraffic", np.char.add("attack-", kind.astype(str)))
        part = pl.DataFrame(values.round(4), features.columns, orient="row")
        part.with_columns(label=label).write_csv(folder / f"part-{start:08}.csv")
    return folder


def spawn(*arguments, **environment):
    """Seconds and peak megabytes of a Python process.

    A small launcher starts it, since a child's peak is never below its parent's size at the fork.
    """
    launcher = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-S", "-c", launcher, sys.executable, *map(str, arguments)]
    started = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return time.perf_counter() - started, int(done.stdout) / 1024


def hedgerow(*arguments, **environment):
    return spawn("-m", "hedgerow", *arguments, **environment)


def shown(measured):
    return f"{duration(measured[0])}, {measured[1]:,.0f} MB"


def timed_lines(title, jobs_by_size):
    """A line for each job. A job is the command's arguments, and the same in Python or None."""
    sizes = [f"{rows:,} rows" for rows in SIZES]
    table(title, "job", *sizes, *(f"Python, {size}" for size in sizes))
    for same_job in zip(*jobs_by_size, strict=True):
        commands = [shown(hedgerow(*arguments)) for _, arguments, _ in same_job]
        twins = [
            shown(spawn("-c", f"import hedgerow; {twin}")) if twin else "-" for *_, twin in same_job
        ]
        line(same_job[0][0], *commands, *twins)


def table_jobs(work, flows):
    layered, private = (str(work / f"{name}.hedge") for name in ("layered", "private"))
    codes, alerts, records, report = (
        str(work / f"{flows.name}-{name}") for name in ("codes.csv", "alerts.csv", "map", "audit")
    )
    flows, out = str(flows), ["--out", work / "out.csv"]
    model, coder = f"hedgerow.load({layered!r})", f"hedgerow.load({private!r})"
    return [
        ("inspect", ["inspect", flows], f"hedgerow.read_flows({flows!r}).columns"),
        ("train", ["train", flows, "--out", work / "m.hedge"], f"hedgerow.train({flows!r})"),
        ("score", ["score", layered, flows, *out], f"{model}.score({flows!r})"),
        (
            "score --explain",
            ["score", layered, flows, "--explain", *out],
            f"{model}.score({flows!r}, explain=True)",
        ),
        (
            "encode",
            ["encode", private, flows, "--map", records, "--out", codes],
            f"{coder}.encode({flows!r})",
        ),
        (
            "score, on codes",
            ["score", private, codes, "--out", alerts],
            f"{coder}.score({codes!r})",
        ),
        ("trace", ["trace", records, alerts, "--out", work / "traced.csv"], None),
        (
            "count",
            ["count", private, codes, "--out", work / "counts.csv"],
            f"{coder}.count({codes!r})",
        ),
        (
            "audit --quick --detector layered",
            ["audit", flows, "--quick", "--detector", "layered", "--out", report],
            f"hedgerow.audit({flows!r}, quick=True, detectors='layered')",
        ),
        ("export", ["export", report], None),
    ]


def tables(work, flows):
    hedgerow("score", work / "layered.hedge", flows[SMALL], "--explain")  # compiles
    timed_lines("Commands on tables", [table_jobs(work, flows[rows]) for rows in SIZES])


def gateway_jobs(work, rows):
    """Each job's input is made by the one before it, so they are yielded in turn."""
    (folder := work / f"gateway-{rows}").mkdir()
    model, state = folder / "farm.hedge", folder / "state"
    capture = packet_speed.write(folder / "farm.pcap", packet_speed.publishing, rows)
    learnt, later = conn_log(rows, 1), conn_log(rows, 2).with_columns(pl.col("ts") + 7 * 86_400)
    normal, watched = (
        str(write_log(folder / name, flows.drop("label", "detailed-label")))
        for name, flows in (("normal.log", learnt.filter(label="Benign")), ("later.log", later))
    )
    yield (
        "flows, on packets",
        ["flows", capture, "--out", folder / "flows.csv"],
        f"hedgerow.read_flows({str(capture)!r}).to_frame()",
    )
    yield "train, novelty", ["train", normal, "--out", model], f"hedgerow.train({normal!r})"
    yield (
        "score, novelty",
        ["score", model, watched, "--out", folder / "scores.csv"],
        f"hedgerow.load({str(model)!r}).score({watched!r})",
    )
    yield "watch --once", ["watch", model, watched, "--once", "--state", state], None
    update = ["--update", model, "--state", state, "--out", folder / "updated.hedge"]
    yield "train --update", ["train", watched, *update], None
    yield "devices", ["devices", model], None
    yield "incidents", ["incidents", state], None
    listed = subprocess.check_output(
        [sys.executable, "-m", "hedgerow", "incidents", state, "--json"]
    )
    yield "allow", ["allow", state, json.loads(listed.splitlines()[0])["event"]["id"]], None


def first_page(state):
    """Seconds from starting `serve`, on loopback, until it has sent its front page."""
    command = [sys.executable, "-m", "hedgerow", "serve", state, "--port", "0"]
    started = time.perf_counter()
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            said = server.stderr.readline()
            port = int(re.search(r"127\.0\.0\.1:(\d+)", said)[1])
            browser = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
            browser.request("GET", "/")
            assert browser.getresponse().status == 200, said
            return time.perf_counter() - started
        finally:
            server.terminate()


def gateway(work, _flows):
    hedgerow(
        "flows", packet_speed.write(work / "few.pcap", packet_speed.publishing, 100)
    )  # compiles
    timed_lines("Commands of the gateway", [gateway_jobs(work, rows) for rows in SIZES])
    waits = (duration(first_page(work / f"gateway-{rows}" / "state")) for rows in SIZES)
    line("serve, to the first page", *waits, "-", "-")


def classes(work, _flows):
    table("Training on 20,000 rows of 30 continuous columns", "classes", "train --detector booster")
    for count in (5, 50):
        x, y = make_classification(
            20_000, 30, n_informative=15, n_classes=count, class_sep=2, random_state=42
        )
        label = np.where(y == 0, "benign", np.char.add("attack-", y.astype(str)))
        pl.DataFrame(x).with_columns(label=label).write_csv(path := work / "classes.csv")
        measured = hedgerow("train", path, "--detector", "booster", "--out", work / "m.hedge")
        line(str(count), shown(measured))


def stream(work, flows):
    table("Streaming", "job", "rows", "time and memory")
    (folder := work / "copies").mkdir()
    for copy in range(10):
        for part in flows[LARGE].iterdir():
            os.link(part, folder / f"{copy}-{part.name}")
    measured = hedgerow("score", work / "layered.hedge", folder, "--out", work / "out.csv")
    line("score", f"{10 * LARGE:,}", shown(measured))


def start(work, flows):
    table("Start-up (cold: nothing compiled yet)", "command", "cold", "warm")
    jobs = {
        "--help": ["--help"],
        f"score, {SMALL:,} rows": ["score", work / "layered.hedge", flows[SMALL]],
        f"train, {SMALL:,} rows": ["train", flows[SMALL], "--out", work / "m.hedge"],
    }
    for index, (name, arguments) in enumerate(jobs.items()):
        cache = {"NUMBA_CACHE_DIR": str(work / f"cache-{index}")}
        line(name, *(shown(hedgerow(*arguments, **cache)) for _ in range(2)))


def main():
    if not (path := data_file("ciciot2023/sample500_coded_labels.csv")):
        return
    parts = {part.__name__: part for part in (tables, gateway, classes, stream, start)}
    with tempfile.TemporaryDirectory() as scratch:
        work, sample = Path(scratch), pl.read_csv(path, infer_schema_length=None)
        flows = {rows: write_flows(sample, rows, work / f"flows-{rows}") for rows in SIZES}
        learnt = write_flows(sample, 30_000, work / "learnt")
        for name, quick in (("layered", []), ("private", ["--quick"])):
            hedgerow("train", learnt, "--detector", name, *quick, "--out", work / f"{name}.hedge")
        for name in sys.argv[1:] or parts:
            parts[name](work, flows)


if __name__ == "__main__":
    main()
