"""The stress-testing paper's CNN: training beside PyTorch, and scoring beside the fastest stack."""

from dataclasses import replace

import numpy as np
import torch

from benchmarks.cnn_peers import SCORED_ROWS, TRAINED_ROWS, Compiled, Plain, epoch, fastest_outputs
from benchmarks.harness import agree, data_file, heading, measure, peer, row
from benchmarks.trees_workloads import THREADS, agree_on_average, as_sklearn, shared_forest
from hedgerow import read_flows
from hedgerow.detectors.cnn.fitting import exported
from hedgerow.detectors.cnn.network import Cnn
from hedgerow.detectors.cnn.scorer import LATENTS, network_input
from hedgerow.flows.census import take_census
from hedgerow.flows.encoding import Encoder
from hedgerow.flows.roles import split_at_random
from hedgerow.model.scorer import Facts
from hedgerow.trees import Forest

TABLES = {
    "UNSW-NB15": "unsw-nb15/UNSW_NB15_testing-set.csv.gz",
    "RT-IoT2022": "rt-iot2022/RT_IOT2022.csv.gz",
}
SELECTED = 42  # latents, about as many as the search keeps; which ones does not change the time


def training(name, x, attack):
    ours = epoch(Cnn, x, attack)
    for title, kind, tolerance in (("torch.compile", Compiled, 5e-3), ("PyTorch", Plain, 1e-5)):
        theirs = epoch(kind, x, attack)
        agreement = f"loss {agree(theirs.result[0], ours.result[0], tolerance)}"
        row(f"Train, per row, {name}", title, theirs, ours, agreement)
    return ours.result[1]


def scoring(name, network, encoder, fit, frame):
    """From typed flow columns to the score, with the same network and forest on both sides."""
    cnn = exported(network, encoder, Facts())
    grown = shared_forest(cnn.latents(fit.frame)[:, :SELECTED], fit.attack)
    arrays = Forest.from_sklearn(as_sklearn(grown)).to_arrays()
    forest = Forest(arrays | {"n_features": np.array(LATENTS)})
    scorer = replace(cnn, forest=forest, selected=tuple(range(SELECTED)))
    ours = measure(lambda: scorer.margin(frame)).per(len(frame))

    encoded = measure(lambda: np.ascontiguousarray(network_input(encoder, frame)))
    engine, outputs = fastest_outputs(network, encoded.result)
    latents = cnn.latents(frame)
    # Both forests get our latents, as a last-digit difference could cross a threshold.
    chosen = np.ascontiguousarray(latents[:, :SELECTED])
    scores = measure(lambda: grown.predict_proba(chosen)[:, 1])
    theirs = (encoded.seconds + outputs.seconds + scores.seconds) / len(frame)
    agreement = (
        f"latents {agree(outputs.result[:, :LATENTS], latents, 1e-3)}, "
        f"scores {agree_on_average(scores.result, ours.result)}"
    )
    row(f"Score, per row, {name}", f"{engine}, and intelex", theirs, ours, agreement)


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
            frame = split.test.frame.sample(
                SCORED_ROWS,
                with_replacement=split.test.frame.height < SCORED_ROWS,
                shuffle=True,
                seed=42,
            )
            with peer("scikit-learn-intelex"):
                scoring(name, network, encoder, fit, frame)
    # The worst case: 46 continuous columns, as wide as CICIoT2023, where no window repeats.
    dense = np.random.default_rng(42).normal(size=(TRAINED_ROWS, 46))
    training("synthetic", dense, dense.sum(axis=1) > 0)


if __name__ == "__main__":
    main()
