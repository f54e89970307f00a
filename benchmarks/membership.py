"""What a model file gives away of its training flows, and its F1, by the number of those flows.

With `--fit FOLDER` it only saves the models, which an earlier release can do too. With
`--attack FOLDER` it measures those, on the same flows.
"""

import sys
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.metrics import f1_score

import hedgerow
from benchmarks.harness import data_file
from hedgerow.detectors.job import Job
from hedgerow.detectors.settings import Settings
from hedgerow.detectors.training import fit_model
from hedgerow.flows.census import take_census
from hedgerow.flows.roles import training_roles
from hedgerow.model.schema import InputSchema
from hedgerow.threat.binding import bind_policies, choose_policies

TREES = ("booster", "hardened", "layered", "forest")
NETWORKS = ("cnn", "cnn-rf", "cnn-iwho-rf", "scae-agru", "private")
SEEDS = {600: (10, 3), 5_000: (3, 1), 30_000: (1, 1)}  # for the trees, and for the networks
OTHERS = 10_000


def runs(flows):
    """Each run's size, seed, detectors, training roles and other flows."""
    rows = take_census(flows).rows.merged().distinct()
    for size, (for_trees, for_networks) in SEEDS.items():
        for seed in range(for_trees):
            order = np.random.default_rng(seed).permutation(len(rows))
            detectors = TREES + NETWORKS * (seed < for_networks)
            roles = training_roles(rows.take(order[:size]), seed)
            yield size, seed, detectors, roles, rows.take(order[-OTHERS:])


def fit(flows, folder):
    specs = choose_policies(flows, ())
    for size, seed, detectors, roles, _ in runs(flows):
        policies = bind_policies(specs, roles.fit.frame, flows.features, flows.profile)
        job = Job(roles, InputSchema.of(flows, seed).with_policies(specs), policies, Settings())
        quick = replace(job, settings=Settings.of(quick=True))
        for name in detectors:
            model = fit_model(name, job if name in TREES else quick)
            model.save(folder / f"{name}-{size}-{seed}.hedge")


def attack(flows, folder):
    from hedgerow.auditing.stages.membership import METRICS, membership

    found = defaultdict(list)
    for size, seed, detectors, roles, others in runs(flows):
        for name in detectors:
            model = hedgerow.load(folder / f"{name}-{size}-{seed}.hedge")
            leak = membership(model, roles.fit, others)
            f1 = f1_score(others.attack, model.judge(others.frame).alert)
            found[size, name].append([*map(leak.get, METRICS), f1])
    print("| flows | detector |", " | ".join(METRICS), "| F1 | its standard error |")
    for (size, name), values in found.items():
        f1 = np.array(values)[:, -1]
        error = f"{f1.std(ddof=1) / len(f1) ** 0.5:.4f}" if len(f1) > 1 else ""
        means = " | ".join(f"{mean:.4f}" for mean in np.mean(values, axis=0))
        print(f"| {size:,} | `{name}` | {means} | {error} |")


def main(step=None, folder=None):
    if not (path := data_file("unsw-nb15/UNSW_NB15_testing-set.csv.gz")):
        return
    flows = hedgerow.read_flows(path)
    with tempfile.TemporaryDirectory() as scratch:
        for part in [{"--fit": fit, "--attack": attack}[step]] if step else (fit, attack):
            part(flows, Path(folder or scratch))


if __name__ == "__main__":
    main(*sys.argv[1:])
