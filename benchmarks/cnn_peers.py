"""The stress-testing paper's CNN as PyTorch and ONNX Runtime run it, in float32 as ours does."""

import numpy as np
import onnxruntime
import torch
from torch.nn.functional import batch_norm, conv2d

from benchmarks.harness import fastest, measure
from benchmarks.trees_workloads import THREADS
from hedgerow.detectors.cnn.fitting import TORCH_THREADS, train_cnn
from hedgerow.detectors.cnn.network import Cnn
from hedgerow.detectors.networks.export import export
from hedgerow.detectors.networks.loop import Examples, seeded
from hedgerow.detectors.settings import CnnSettings

CPU = torch.device("cpu")
TRAINED_ROWS, SCORED_ROWS = 8192, 5120
_SCORING_BATCHES = 64, 256, 1024


@torch.compile(dynamic=False)
def _compiled_forward(network, x):
    """With channels last, which is the layout that PyTorch's CPU convolutions are fastest in."""
    hidden = x[:, None, None]
    for layer, norm in ((network.conv1, network.norm1), (network.conv2, network.norm2)):
        hidden, weight = (
            tensor.contiguous(memory_format=torch.channels_last)
            for tensor in (hidden, layer.weight[:, :, None])
        )
        hidden = conv2d(hidden, weight, padding=(0, *layer.padding))
        statistics = norm.running_mean, norm.running_var
        hidden = batch_norm(hidden, *statistics, norm.weight, norm.bias, network.training).relu()
    return network.from_pooled(hidden.mean(dim=(2, 3)))


class Plain(Cnn):
    """Every position computed by PyTorch's own layers."""

    by_windows = Cnn.forward


class Compiled(Cnn):
    """The same through `torch.compile`, which needs a C++ compiler and draws its own dropout."""

    def by_windows(self, x):
        return _compiled_forward(self, x) if self.training else self(x)


def epoch(kind, x, attack):
    """The timing, per row, of an epoch on a sample. Its result is the loss and the network."""
    rows = np.random.default_rng(42).permutation(len(x))[:TRAINED_ROWS]
    examples = Examples.of(x[rows], attack[rows], np.ones(len(rows)), CPU)

    def train():
        with seeded(42, CPU, TORCH_THREADS if kind is Cnn else THREADS):
            network, validation = kind(), examples.take(torch.arange(16))
            curves = train_cnn(network, examples, validation, CnnSettings(epochs=1))
            return curves["train_loss"], network

    train()  # compiles
    return measure(train).per(len(rows))


def _in_batches(run, x, batch):
    return lambda: np.vstack([run(x[at : at + batch]) for at in range(0, len(x), batch)])


def plain_outputs(network, x):
    """The name and the timing of plain PyTorch, at its best batch size."""
    run = torch.inference_mode()(lambda rows: network(torch.from_numpy(rows)).numpy())
    works = {f"PyTorch, batch {n}": _in_batches(run, x, n) for n in _SCORING_BATCHES}
    return fastest(works, budget=0.5)


def fastest_outputs(network, x):
    """The name and the timing of the fastest engine and batch size."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(export(network, x.shape[1]).onnx, options)
    works = {
        f"ONNX Runtime, batch {n}": _in_batches(lambda v: session.run(None, {"x": v})[0], x, n)
        for n in _SCORING_BATCHES
    }
    run = torch.no_grad()(lambda rows: _compiled_forward(network, torch.from_numpy(rows)).numpy())
    works["torch.compile, batch 256"] = compiled = _in_batches(run, x, 256)
    compiled()
    return fastest(works, budget=0.5)
