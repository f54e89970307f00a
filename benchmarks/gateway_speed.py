"""Speed, memory, start-up time and latency of `hedgerow watch`, on simulated Zeek logs.

python benchmarks/gateway_speed.py [--short]    # --short leaves out the ten-million-row run
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars as pl

from benchmarks.harness import duration
from hedgerow.flows.simulate import simulate_farm

ROWS, WEEK = 1_000_000, 7 * 86_400
# The kernel's figure for a child can be its parent's, so each command reports its own peak.
REPORTING = """
import atexit, os, sys
def report():
    peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1]
    print(peak, sum(os.times()[:2]), file=sys.stderr)
atexit.register(report)
from hedgerow.cli import main
main()
"""


def conn_log(rows, seed):
    """Zeek's 21 columns, then the labels."""
    flows = simulate_farm(rows, seed).drop("simulated")
    unset = dict.fromkeys(["local_orig", "local_resp", "tunnel_parents"], pl.lit("-"))
    flows = flows.with_columns(**unset, missed_bytes=0, history=pl.lit("ShADadFf"))
    return flows.select(pl.exclude("label", "detailed-label"), "label", "detailed-label")


def write_log(path, *tables):
    with path.open("wb") as stream:
        stream.write(("#separator \\x09\n#fields\t" + "\t".join(tables[0].columns) + "\n").encode())
        for table in tables:
            table.write_csv(stream, separator="\t", include_header=False)
    return path


def weekly(flows, weeks):
    return [flows.with_columns(pl.col("ts") + week * WEEK) for week in range(weeks)]


def from_many(flows, first_octet):
    row = pl.int_range(pl.len())
    address = pl.format(
        "{}.{}.{}.{}", first_octet, 100 + row // 65_536, row // 256 % 256, row % 256
    )
    return flows.with_columns(address.alias("id.orig_h"))


def run(*arguments):
    """Wall seconds, CPU seconds, peak megabytes and records written."""
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", REPORTING, *map(str, arguments)], capture_output=True, check=True
    )
    wall, (peak, cpu) = time.perf_counter() - start, done.stderr.splitlines()[-1].split()
    return wall, float(cpu), int(peak) * 1024 / 1e6, done.stdout.count(b"\n")


def report(title, model, log, rows):
    state = log.with_name("state")
    _, cpu, peak, records = run("watch", model, log, "--once", "--state", state)
    state.unlink()
    cells = [f"`{model.stem}`", title, f"{rows / cpu:,.0f}", duration(cpu), f"{peak:.0f} MB"]
    print("| " + " | ".join(cells) + f" | {records:,} |", flush=True)


def latency(model, folder, attacks):
    """From appending one line to reading its incident, with the state file in use."""
    log, state = write_log(folder / "live.log", attacks.clear()), folder / f"{model.stem}.state"
    command = [sys.executable, "-m", "hedgerow", "watch", model, log, "--state", state]
    delays = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as watch:
        watch.stderr.readline()
        for line in from_many(attacks, 10).iter_slices(1):
            time.sleep(0.33)
            start = time.perf_counter()
            with log.open("a") as stream:
                stream.write(line.write_csv(separator="\t", include_header=False))
            assert b"incident-opened" in watch.stdout.readline(), watch.stderr.readline()
            delays.append(time.perf_counter() - start)
        watch.terminate()
    return f"{duration(statistics.median(delays))} | {duration(max(delays))}"


def main(folder):
    import hedgerow

    labelled = conn_log(ROWS, 1)
    flows, log = labelled.drop("label", "detailed-label"), folder / "conn.log"
    novelty, layered = folder / "novelty.hedge", folder / "layered.hedge"
    benign = flows.filter(labelled["label"] == "Benign")
    trained = hedgerow.train(conn_log(30_000, 2))
    trained.save(layered)
    print(f"Cores: {len(os.sched_getaffinity(0))}")
    for weeks in (1,) if "--short" in sys.argv else (10, 1):
        write_log(log, *weekly(benign, weeks))
        rows = weeks * benign.height
        _, cpu, peak, _ = run("train", log, "--out", novelty)
        print(f"Training `novelty` on {rows:,} flows: {duration(cpu)} of CPU, {peak:.0f} MB")
    print()

    print(
        "| model | start-up | memory at rest | latency, median | worst of 10 |"
        + "\n|"
        + " --- |" * 5
    )
    sample = flows.head(2_000)
    attacks = sample.filter(trained.score(sample)["score"] > 0.99).head(10)
    attacks = attacks.with_columns(ts=attacks["ts"][0])
    for model in (novelty, layered):
        write_log(log, flows.head(10))
        wall, _, peak, _ = min(run("watch", model, log, "--once") for _ in range(3))
        delays = latency(model, folder, attacks)
        print(f"| `{model.stem}` | {duration(wall)} | {peak:.0f} MB | {delays} |")

    flows = conn_log(ROWS, 3).select(flows.columns)
    print(
        "\n| model | log | rows a CPU second | CPU time | peak memory | records |\n|" + " --- |" * 6
    )
    write_log(log, flows)
    report("1 million rows", novelty, log, ROWS)
    report("1 million rows", layered, log, ROWS)
    flows.write_ndjson(log)
    report("1 million rows, JSON", novelty, log, ROWS)
    hour = flows.with_columns(ts=(flows["ts"][0] + pl.int_range(ROWS) * 0.0036).round(6))
    for title, octet in (("outside", 11), ("local", 10)):
        write_log(log, from_many(hour, octet))
        report(f"1 million {title} sources in an hour", novelty, log, ROWS)
    report("1 million local sources in an hour", layered, log, ROWS)
    names = pl.format("{}.forged{}.example", "uid", pl.int_range(pl.len()))
    answers = from_many(hour, 11)["id.orig_h"].reshape((-1, 1)).arr.to_list()
    hour.select("ts", "uid", "^id\\..*$", "proto", query=names, answers=answers).write_ndjson(
        folder / "dns.log"
    )
    report(
        "1 million names and answers in an hour", novelty, write_log(log, hour.head(1_000)), ROWS
    )
    (folder / "dns.log").unlink()
    if "--short" not in sys.argv:
        write_log(log, *weekly(flows, 10))
        report("10 million rows", novelty, log, 10 * ROWS)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
