"""The stress-testing paper's CNN: training beside PyTorch, and scoring beside two stacks."""

import numpy as np
import onnxruntime
import torch

from benchmarks.harness import data_file, difference, heading, measure, row
from benchmarks.trees_workloads import THREADS, sklearn_forest
from hedgerow import read_flows
from hedgerow.detectors.cnn.fitting import exported, train_cnn, with_forest
from hedgerow.detectors.cnn.network import Cnn
from hedgerow.detectors.cnn.scorer import LATENTS, network_input
from hedgerow.detectors.networks.export import export
from hedgerow.detectors.networks.loop import Examples, seeded
from hedgerow.detectors.settings import CnnSettings
from hedgerow.flows.census import take_census
from hedgerow.flows.encoding import Encoder
from hedgerow.flows.roles import split_at_random
from hedgerow.model.scorer import Facts
from hedgerow.trees import bin_columns

CPU = torch.device("cpu")
TABLES = {
    "UNSW-NB15": "unsw-nb15/UNSW_NB15_testing-set.csv.gz",
    "RT-IoT2022": "rt-iot2022/RT_IOT2022.csv.gz",
}
TRAINED_ROWS, SCORED_ROWS, PEER_BATCH = 8192, 5000, 64
SELECTED = np.arange(42)  # as many as the search keeps; which ones does not change the time


class Plain(Cnn):
    """The same network, with every position computed by PyTorch's own layers."""

    by_windows = Cnn.forward


def epoch(kind, examples):
    with seeded(42, CPU, THREADS):
        network, validation = kind(), examples.take(torch.arange(256))
        return train_cnn(network, examples, validation, CnnSettings(epochs=1))[
            "train_loss"
        ], network


def training(name, x, attack):
    rows = np.random.default_rng(42).permutation(len(x))[:TRAINED_ROWS]
    examples = Examples.of(x[rows], attack[rows], np.ones(len(rows)), CPU)
    epoch(Cnn, examples.take(torch.arange(256)))
    ours = measure(lambda: epoch(Cnn, examples), repeats=3)
    theirs = measure(lambda: epoch(Plain, examples), repeats=3, budget=4)
    agreement = f"loss {difference(theirs.result[0], ours.result[0])}"
    row(f"Train, per row, {name}", "PyTorch", theirs.per(len(rows)), ours.per(len(rows)), agreement)
    return ours.result[1]


def scoring(name, network, encoder, fit, frame):
    """From typed flow columns to the forest's score. The peers get the batch that suits them."""
    cnn = exported(network, encoder, Facts())
    latents = cnn.latents(fit.frame)
    scorer = with_forest(cnn, bin_columns(latents), fit.attack, SELECTED, trees=300, seed=42)
    forest = sklearn_forest(300).fit(latents[:, SELECTED], fit.attack)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(export(network, len(encoder.sources)).onnx, options)

    def pipeline(run):
        x = np.ascontiguousarray(network_input(encoder, frame))
        found = np.vstack([run(x[at : at + PEER_BATCH]) for at in range(0, len(x), PEER_BATCH)])
        return found[:, :LATENTS], forest.predict_proba(found[:, SELECTED])

    ours = measure(lambda: scorer.margin(frame)).per(len(frame))
    peers = {
        "PyTorch": torch.inference_mode()(lambda x: network(torch.from_numpy(x)).numpy()),
        "ONNX Runtime": lambda x: session.run(None, {"x": x})[0],
    }
    for peer, run in peers.items():
        theirs = measure(lambda run=run: pipeline(run)).per(len(frame))
        agreement = f"latents {difference(theirs.result[0], scorer.latents(frame))}"
        row(f"Score, per row, {name}", f"{peer} and scikit-learn", theirs, ours, agreement)


def main():
    heading("The CNN, and `cnn-iwho-rf` scoring")
    torch.set_num_threads(THREADS)
    for name, relative in TABLES.items():
        if path := data_file(relative):
            flows = read_flows(path)
            split = split_at_random(take_census(flows).rows, 42)
            fit = split.training.fit.as_in_paper()
            encoder = Encoder.as_in_paper(fit.frame, flows.features, scaled=True)
            network = training(name, network_input(encoder, fit.frame), fit.attack)
            frame = split.test.frame.sample(SCORED_ROWS, shuffle=True, seed=42)
            scoring(name, network, encoder, fit, frame)
    # The worst case: 46 continuous columns, as wide as CICIoT2023, where no window repeats.
    dense = np.random.default_rng(42).normal(size=(TRAINED_ROWS, 46))
    training("synthetic", dense, dense.sum(axis=1) > 0)


if __name__ == "__main__":
    main()
