"""The privacy paper's Figure 13: time and memory against the number of flows, on random rows."""

import multiprocessing
import resource
import sys
import time

import numpy as np
import torch

from benchmarks.harness import duration
from hedgerow.detectors.capsules.fitting import fine_tune
from hedgerow.detectors.capsules.network import Pipeline
from hedgerow.detectors.networks.export import export
from hedgerow.detectors.networks.graph import by_blocks
from hedgerow.detectors.networks.loop import Examples, seeded
from hedgerow.detectors.settings import CapsuleSettings

READERS = ("agru", "lstm", "dnn", "cnn", "rnn")
SIZES = (4_000, 16_000, 64_000, 256_000)
CLASSES, CPU = 10, torch.device("cpu")
# One epoch, at the paper's batch size however large the table.
SETTINGS = CapsuleSettings(
    columns=20, nodes=60, encoder_layers=4, epochs=1, most_batches=max(SIZES)
)


def peak_mebibytes():
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit


def train_and_score(classifier, rows):
    rng = np.random.default_rng(42)
    x = rng.random((rows, SETTINGS.columns), np.float32)
    examples = Examples.of(x, rng.integers(CLASSES, size=rows), np.ones(rows), CPU)
    with seeded(42, CPU, threads=1):
        network = Pipeline("scae", classifier, examples.x, CLASSES, SETTINGS)
        start = time.process_time()
        fine_tune(network, examples, examples.take(torch.arange(8)), SETTINGS)
        training = time.process_time() - start
    graph = export(network, SETTINGS.columns)
    graph(x[:1])
    start = time.process_time()
    by_blocks(graph, x)
    return training, time.process_time() - start


def cost(classifier, rows):
    """Runs in a process of its own, as a process's peak memory never falls."""
    train_and_score(classifier, 64)
    before = peak_mebibytes()
    return *train_and_score(classifier, rows), peak_mebibytes() - before


def main():
    print("\n### Time and memory against input size\n")
    print("| detector | flows | CPU time, one epoch | CPU time, scoring | added peak memory |")
    print("| --- " * 5 + "|")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "torch._dynamo"])
    with context.Pool(1, maxtasksperchild=1) as pool:
        for classifier in READERS:
            for rows in SIZES:
                training, scoring, memory = pool.apply(cost, (classifier, rows))
                times = f"{duration(training)} | {duration(scoring)}"
                print(
                    f"| `scae-{classifier}` | {rows:,} | {times} | {memory:.0f} MiB |", flush=True
                )


if __name__ == "__main__":
    main()
