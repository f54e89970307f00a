"""From a PyTorch method to an ONNX graph."""

import io
import warnings

import torch
from torch import Tensor, nn

from hedgerow.detectors.networks.graph import OnnxGraph


class _Method(nn.Module):
    def __init__(self, network: nn.Module, name: str) -> None:
        super().__init__()
        self.network, self.name = network, name

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = getattr(self.network, self.name)(x)
        return result


def export(network: nn.Module, inputs: int, method: str = "forward") -> OnnxGraph:
    """A method from (rows, inputs) to (rows, outputs), for any number of rows."""
    module, example = _Method(network, method).eval(), torch.zeros(3, inputs)
    stream = io.BytesIO()
    # Tracing takes milliseconds where `torch.export` takes seconds, and records no source paths.
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            module,
            (example,),
            stream,  # type: ignore[arg-type]
            input_names=["x"],
            output_names=["y"],
            dynamic_axes={"x": {0: "rows"}, "y": {0: "rows"}},
            opset_version=17,
            dynamo=False,
        )
        return OnnxGraph(stream.getvalue(), module(example).shape[1])
