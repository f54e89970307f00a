"""The CNN-Lite encoder of the stress-testing paper's section 3.2."""

from typing import Any

import torch
from torch import Tensor, nn

from hedgerow.detectors.cnn.backprop import FIRST_CHANNELS, Convolutions
from hedgerow.detectors.cnn.scorer import CHANNELS, LATENTS
from hedgerow.detectors.cnn.windows import TAP_WIDTH, TAPS, InputWindows


def _track(norm: Any, mean: Tensor, variance: Tensor, positions: int) -> None:
    """What batch norm does with a batch's statistics."""
    with torch.no_grad():
        norm.running_mean.lerp_(mean, norm.momentum)
        norm.running_var.lerp_(variance * positions / max(positions - 1, 1), norm.momentum)


def _affine(norm: Any, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
    scale = norm.weight / torch.sqrt(variance + norm.eps)
    return scale, norm.bias - mean * scale


class Cnn(nn.Module):
    """`forward` gives (rows, LATENTS + 1): the latent vector, then the logit."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv1d(1, FIRST_CHANNELS, 5, padding=2, bias=False)
        self.norm1 = nn.BatchNorm1d(FIRST_CHANNELS)
        self.conv2 = nn.Conv1d(FIRST_CHANNELS, CHANNELS, 3, padding=1, bias=False)
        self.norm2 = nn.BatchNorm1d(CHANNELS)
        self.latent = nn.Sequential(nn.Linear(CHANNELS, LATENTS), nn.LayerNorm(LATENTS))
        self.output = nn.Sequential(
            nn.Linear(LATENTS, 128), nn.ReLU(), nn.Dropout(0.1), nn.Linear(128, 1)
        )

    def forward(self, x: Tensor) -> Tensor:
        first = self.norm1(self.conv1(x[:, None])).relu()
        return self.from_pooled(self.norm2(self.conv2(first)).relu().mean(dim=2))

    def from_pooled(self, pooled: Tensor) -> Tensor:
        latent = self.latent(pooled)
        return torch.cat([latent, self.output(latent)], dim=1)

    def by_windows(self, x: Tensor) -> Tensor:
        """The values, gradients and running statistics of `forward`, sooner on a CPU.

        In evaluation mode it gives no gradients.
        """
        windows = InputWindows.of(x.numpy())
        if self.training:
            return self.from_pooled(self._pooled_in_batch(windows, x.numel()))
        features = self.window_features(torch.from_numpy(windows.taps)).detach()
        return self.from_pooled(torch.from_numpy(windows.pool(features.numpy())))

    def window_features(self, taps: Tensor) -> Tensor:
        """(windows, CHANNELS) under the running statistics, which fold into the weights."""
        one: Any = self.norm1
        two: Any = self.norm2
        first = self._first_weights(one.running_mean, one.running_var)
        hidden = (taps.reshape(-1, TAP_WIDTH) @ first).relu_().reshape(-1, TAPS * FIRST_CHANNELS)
        scale, shift = _affine(two, two.running_mean, two.running_var)
        return torch.addmm(shift, hidden, self._second_weights() * scale).relu_()

    def _pooled_in_batch(self, windows: InputWindows, positions: int) -> Tensor:
        """(rows, CHANNELS) under the batch's own statistics."""
        # The first convolution is linear, so its statistics follow from those of its inputs.
        centre, covariance = map(torch.from_numpy, windows.input_moments())
        weights, two = self.conv1.weight[:, 0], self.norm2
        mean, variance = weights @ centre, ((weights @ covariance) * weights).sum(1).clamp(min=0)
        _track(self.norm1, mean, variance, positions)
        layers = self._first_weights(mean, variance), self._second_weights()
        pooled, mean, variance = Convolutions.apply(*layers, two.weight, two.bias, two.eps, windows)
        _track(two, mean, variance, positions)
        return pooled

    def _first_weights(self, mean: Tensor, variance: Tensor) -> Tensor:
        scale, shift = _affine(self.norm1, mean, variance)
        return torch.cat([self.conv1.weight[:, 0].T * scale, shift[None]])

    def _second_weights(self) -> Tensor:
        return self.conv2.weight.permute(2, 1, 0).reshape(-1, CHANNELS)
