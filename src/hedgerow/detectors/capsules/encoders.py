"""The privacy paper's auto-encoders (section 3.5): AE, SAE, CAE and SCAE."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import elu

from hedgerow.detectors.settings import CapsuleSettings


def dense(widths: list[int], activation: type[nn.Module]) -> nn.Sequential:
    layers = [(nn.Linear(inputs, outputs), activation()) for inputs, outputs in pairwise(widths)]
    return nn.Sequential(*(part for layer in layers for part in layer))


def sparsity_penalty(activations: Tensor, target: float) -> Tensor:
    """Equations 14 and 15, for (rows, units) activations between 0 and 1."""
    mean = activations.mean(dim=0).clamp(1e-6, 1 - 1e-6)
    active, idle = target * (target / mean).log(), (1 - target) * ((1 - target) / (1 - mean)).log()
    return (active + idle).sum()


class Unencoded(nn.Module):
    """The columns themselves, filled out to whole steps."""

    def __init__(self, inputs: int, settings: CapsuleSettings) -> None:
        super().__init__()
        self.steps, self.step_width = settings.capsules, -(-inputs // settings.capsules)
        self.code_scale = 1.0
        self.placing: Tensor
        self.register_buffer("placing", torch.eye(inputs, self.steps * self.step_width))

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.placing

    def penalty(self, code: Tensor) -> float:
        return 0.0


class AutoEncoder(nn.Module):
    """Its code is read as `steps` vectors: the capsules, or else one vector of scalar features."""

    def __init__(
        self, inputs: int, columns: int, settings: CapsuleSettings, *, capsules: bool, sparse: bool
    ) -> None:
        """It is given `inputs` numbers, from which it rebuilds the `columns`."""
        super().__init__()
        width = settings.capsules * settings.capsule_width
        self.steps = settings.capsules if capsules else 1
        self.step_width = width // self.steps
        self.unit_width = settings.capsule_width if capsules else 1
        self.sparsity = settings.sparsity
        self.sparsity_weight = settings.sparsity_weight if sparse else 0.0
        # A sparse code is short. Its layer and its readers work in units of that length, which
        # their weights could absorb, so that one learning rate suits every layer.
        short = math.sqrt(self.sparsity / (1 - self.sparsity) / self.unit_width)
        self.code_scale = short if self.sparsity_weight else 1.0
        hidden = [settings.nodes] * settings.encoder_layers
        self.layers = nn.ModuleList(nn.Linear(*two) for two in pairwise([inputs, *hidden, width]))
        self.mirrors = nn.ModuleList(
            nn.Linear(inner, outer) for outer, inner in pairwise([columns, *hidden, width])
        )

    def forward(self, x: Tensor) -> Tensor:
        for depth in range(len(self.layers)):
            x = self.layer(depth, x)
        return x

    def _scale(self, depth: int) -> float:
        return self.code_scale if depth == len(self.layers) - 1 else 1.0

    def layer(self, depth: int, x: Tensor) -> Tensor:
        """Equation 11."""
        summed, scale = self.layers[depth](x), self._scale(depth)
        return elu(summed if scale == 1 else scale * summed)

    def activations(self, code: Tensor) -> Tensor:
        """(rows, units). ELU is unbounded, so a capsule's activation is its squashed length."""
        length = code.reshape(len(code), -1, self.unit_width).square().sum(dim=2)
        return length / (1 + length)

    def penalty(self, code: Tensor) -> Tensor | float:
        if not self.sparsity_weight:
            return 0.0
        return self.sparsity_weight * sparsity_penalty(self.activations(code), self.sparsity)

    def loss(self, depth: int, x: Tensor, target: Tensor) -> Tensor:
        """(rows,) equation 16 for one layer and its mirror, with equation 10 as the error."""
        hidden = self.layer(depth, x)
        rebuilt = elu(self.mirrors[depth](hidden / self._scale(depth)))
        error = (rebuilt - target).square().mean(dim=1) / 2
        return error + self.penalty(hidden) if depth == len(self.layers) - 1 else error
