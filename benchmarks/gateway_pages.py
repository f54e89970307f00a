"""How fast `hedgerow serve` answers, and its memory, with 500 devices and 100,000 past incidents.

python -m benchmarks.gateway_pages

Nobody has decided any of the incidents, which is the slowest case for the home page.
"""

import json
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import polars as pl

import hedgerow
from benchmarks.harness import duration
from hedgerow.gateway.state import StateFile
from hedgerow.gateway.store.history import Selection
from hedgerow.incidents.alerts import SEVERITIES

DEVICES, INCIDENTS, YEAR, REPEATS = 500, 100_000, 365 * 86_400, 20


def flows(start, hours, port):
    """Each device publishes once an hour."""
    row = pl.int_range(DEVICES * hours, eager=True)
    device = row % DEVICES
    table = pl.DataFrame(
        {"ts": start + row * (3_600 / DEVICES), "high": device // 250, "low": device % 250 + 1}
    )
    fixed = {"id.orig_p": 50_000, "id.resp_h": "10.0.0.2", "id.resp_p": port, "proto": "tcp"}
    fixed |= {"duration": 0.2, "orig_pkts": 5, "resp_pkts": 4, "conn_state": "SF"}
    fixed |= {"orig_ip_bytes": 400, "resp_ip_bytes": 300}
    return table.select(
        "ts",
        pl.format("10.1.{}.{}", "high", "low").alias("id.orig_h"),
        *(pl.lit(value).alias(name) for name, value in fixed.items()),
    )


def filled_state(folder):
    """`watch` writes an incident for each device, and copies of those fill the year before."""
    now, state, rng = time.time(), folder / "state", random.Random(0)
    hedgerow.train(flows(now - 100 * 3_600, 50, 1883)).save(model := folder / "farm.hedge")
    recent = [flows(now - 50 * 3_600, 49, 1883), flows(now - 3_600, 1, 23)]
    pl.concat(recent).write_csv(log := folder / "flows.csv")
    command = [sys.executable, "-m", "hedgerow", "watch", model, log, "--once", "--state", state]
    subprocess.run(command, check=True, capture_output=True)
    with StateFile(state, "decide") as kept, kept.db.transaction():
        records = list(map(json.loads, kept.history.records(Selection())))
        for _ in range(INCIDENTS - len(records)):
            record = rng.choice(records)
            when = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(now - rng.random() * YEAR))
            record["event"] |= {"id": f"{rng.getrandbits(128):032x}", "start": when, "end": when}
            record["hedgerow"]["severity"] = rng.choice(SEVERITIES)
            kept.history.add(json.dumps(record))
        assert kept.history.count(Selection()) == INCIDENTS
    return state, record


def cpu_seconds(pid):
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


def main(folder):
    state, record = filled_state(folder)
    pages = {
        "Home": "/",
        "An incident": f"/incidents/{record['event']['id']}",
        "Devices": "/devices",
        "A device": f"/device?id={record['hedgerow']['device_id']}",
        "History": "/incidents",
        "History, last page": f"/incidents?page={INCIDENTS // 50}",
        "History of what waits": "/incidents?show=waiting",
        "History of what waits, last page": f"/incidents?show=waiting&page={INCIDENTS // 50}",
        "Summary of the whole year": "/summary?from=2000-01-01",
    }
    command = [sys.executable, "-m", "hedgerow", "serve", state, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = re.search(r"http\S+", server.stderr.readline())[0]
            print("| page | median | worst of 20 | CPU time |\n| --- | --- | --- | --- |")
            with httpx.Client(base_url=url, trust_env=False) as client:
                for title, path in pages.items():
                    before = cpu_seconds(server.pid)
                    answers = [client.get(path).raise_for_status() for _ in range(REPEATS)]
                    times = [one.elapsed.total_seconds() for one in answers]
                    median, worst = duration(statistics.median(times)), duration(max(times))
                    cpu = duration((cpu_seconds(server.pid) - before) / REPEATS)
                    print(f"| {title} | {median} | {worst} | {cpu} |")
            peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1]
        finally:
            server.terminate()
    size = state.stat().st_size / 1e6
    print(f"\nPeak memory: {int(peak) * 1024 / 1e6:.0f} MB. State file: {size:.0f} MB.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
