"""The audit that users run: beside the first release, with `--quick`, and on a busy machine.

    python -m benchmarks.audit [release] [quick] [busy] [--one-seed] [--keep DIR]

The first release comes from this repository's history. Its default audit takes up to half an hour.
"""

import argparse
import io
import json
import os
import resource
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import data_file, duration, line, table
from hedgerow.auditing.plan import SEEDS
from hedgerow.flows.simulate import simulate_farm

RELEASE, ROOT = "846e04c", Path(__file__).parents[1]
# The first is shared among worker processes. The others run in one process, with threads.
BESIDE_OTHER_WORK = (
    ["--quick"],
    ["--quick", "--detector", "cnn-iwho-rf"],
    ["--quick", "--detector", "layered"],
)


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    results: dict


def children_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def audit(source, flows, out, *options):
    command = [sys.executable, "-m", "hedgerow", "audit", flows, "--out", out, *options]
    environment = os.environ | {"PYTHONPATH": str(source)}
    start, cpu_start = time.perf_counter(), children_cpu_seconds()
    subprocess.run(command, env=environment, check=True, capture_output=True)
    seconds, cpu_seconds = time.perf_counter() - start, children_cpu_seconds() - cpu_start
    return Run(seconds, cpu_seconds, json.loads((out / "results.json").read_text()))


def compile_kernels(source, folder):
    simulate_farm(600, seed=0).write_csv(flows := folder / "farm.csv")
    options = ["--quick", "--detector", "cnn-rf", "--detector", "booster", "--policy", "padding"]
    audit(source, flows, Path(tempfile.mkdtemp(dir=folder)), *options)


def evasions(run, metric):
    """The first seed's mean over the budgets of `paper`, which is the same policy in both."""
    found = {}
    for fitted in (one for one in run.results["runs"] if one["seed"] == SEEDS[0]):
        for one in fitted["stages"]["evasion"]["metrics"]:
            if (one["metric"], one["policy"]) == (metric, "paper") and one["level"]:
                found.setdefault(fitted["detector"], []).append(one["value"])
    return {name: sum(rates) / len(rates) for name, rates in found.items()}


def beside_release(flows, folder, one_seed):
    archive = subprocess.check_output(["git", "archive", RELEASE, "src"], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder / RELEASE, filter="data")
    compile_kernels(folder / RELEASE / "src", folder)
    table("The default audit of UNSW-NB15", "version", "time", "CPU time", "ratio")
    ours = audit(ROOT / "src", flows, folder / "today")
    line("today", duration(ours.seconds), duration(ours.cpu_seconds), "")
    options, times = (["--seed", "42"], len(SEEDS)) if one_seed else ([], 1)
    theirs = audit(folder / RELEASE / "src", flows, folder / "released", *options)
    seconds, cpu_seconds = times * theirs.seconds, times * theirs.cpu_seconds
    line(RELEASE, duration(seconds), duration(cpu_seconds), f"{seconds / ours.seconds:.2f}x")

    table("Evaded under `paper`, then and now", "detector", "Algorithm 1", "any attack")
    rates = [[evasions(run, metric) for run in (theirs, ours)] for metric in ("asr_paper", "asr")]
    for name in rates[0][1]:
        line(name, *(f"{then[name]:.1%}, {now[name]:.1%}" for then, now in rates))


def quick(flows, folder):
    table("A quick audit of UNSW-NB15", "time", "CPU time")
    run = audit(ROOT / "src", flows, folder / "quick", "--quick")
    line(duration(run.seconds), duration(run.cpu_seconds))


@contextmanager
def busy_processes(count):
    with ExitStack() as stack:
        for _ in range(count):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: 0"]))
            stack.callback(process.kill)
        yield


def busy(flows, folder):
    table("Beside two busy processes", "audit", "time alone", "CPU alone", "CPU beside", "ratio")
    for options in BESIDE_OTHER_WORK:
        alone = audit(ROOT / "src", flows, folder / "busy", *options)
        with busy_processes(2):
            beside = audit(ROOT / "src", flows, folder / "busy", *options)
        times = map(duration, (alone.seconds, alone.cpu_seconds, beside.cpu_seconds))
        line(" ".join(options), *times, f"{beside.cpu_seconds / alone.cpu_seconds:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=["release", "quick", "busy"])
    parser.add_argument(
        "--one-seed", action="store_true", help="time one seed of the release, and triple it"
    )
    parser.add_argument("--keep", type=Path, help="a folder to keep the audits in")
    given = parser.parse_args()
    release = partial(beside_release, one_seed=given.one_seed)
    parts = {"release": release, "quick": quick, "busy": busy}
    if path := data_file("unsw-nb15/UNSW_NB15_testing-set.csv.gz"):
        with tempfile.TemporaryDirectory() as temporary:
            (place := given.keep or Path(temporary)).mkdir(exist_ok=True)
            compile_kernels(ROOT / "src", place)
            for part in given.parts:
                parts[part](path, place)
