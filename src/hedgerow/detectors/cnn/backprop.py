"""One training step of the convolutions, on distinct windows, with its gradient written out.

Autograd would make some twenty passes over arrays that are far larger than the cache. Here the
windows go through in blocks, and the first layer is recomputed rather than kept.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from hedgerow.detectors.cnn.windows import TAP_WIDTH, TAPS, InputWindows

_BLOCK = 2048


def first_layer(taps: Tensor, weights: Tensor) -> Tensor:
    """(windows, TAPS * channels). The last row of `weights` is the bias."""
    return (taps.reshape(-1, TAP_WIDTH) @ weights).relu_().reshape(-1, TAPS * weights.shape[1])


def _blocks(*arrays: Tensor) -> Iterator[tuple[Tensor, ...]]:
    return zip(*(array.split(_BLOCK) for array in arrays), strict=True)


def _keep_where_active(gradient: Tensor, activation: Tensor) -> None:
    """ReLU's gradient, in place."""
    torch.ops.aten.threshold_backward.grad_input(gradient, activation, 0, grad_input=gradient)


class Convolutions(torch.autograd.Function):
    """Both layers, the second one's batch norm, and pooling. Also gives that norm's statistics."""

    @staticmethod
    def forward(
        context: Any,
        first: Tensor,
        second: Tensor,
        gain: Tensor,
        bias: Tensor,
        eps: float,
        windows: InputWindows,
    ) -> tuple[Tensor, Tensor, Tensor]:
        taps, shares = torch.from_numpy(windows.taps), torch.from_numpy(windows.shares).float()
        raw = torch.empty(len(taps), len(bias))
        mean, square = torch.zeros(2, len(bias), dtype=torch.float64)
        for tap, share, y in _blocks(taps, shares, raw):
            torch.mm(first_layer(tap, first), second, out=y)
            mean, square = mean + share @ y, square + share @ (y * y)
        mean, variance = mean.float(), (square - mean**2).clamp(min=0).float()
        inverse = (variance + eps).rsqrt()
        active = torch.empty_like(raw)
        for y, out in _blocks(raw, active):
            torch.addcmul(bias, y.sub_(mean), gain * inverse, out=out).relu_()
        context.kept = first, second, gain * inverse, inverse, windows, taps, shares, raw, active
        context.mark_non_differentiable(mean, variance)
        return torch.from_numpy(windows.pool(active.numpy())), mean, variance

    @staticmethod
    def backward(context: Any, by_row: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        first, second, scale, inverse, windows, taps, shares, centred, active = context.kept
        del context.kept
        by_window = torch.from_numpy(windows.spread(by_row.contiguous().numpy()))
        d_bias, d_scale = torch.zeros_like(scale), torch.zeros_like(scale)
        for gradient, y, out in _blocks(by_window, centred, active):
            _keep_where_active(gradient, out)
            d_bias += gradient.sum(dim=0)
            d_scale += torch.mul(gradient, y, out=out).sum(dim=0)

        # Each window also moves the batch's mean and variance, in proportion to its share.
        through_variance, back = d_scale * inverse**2, (second * scale).T.contiguous()
        d_first, d_second = torch.zeros_like(first), torch.zeros_like(second)
        for gradient, y, tap, share in _blocks(by_window, centred, taps, shares):
            moved = torch.addcmul(d_bias, y, through_variance, out=y)
            gradient.addcmul_(moved, share[:, None], value=-1)
            hidden = first_layer(tap, first)
            d_second.addmm_(hidden.T, gradient)
            _keep_where_active(d_hidden := gradient @ back, hidden)
            d_first.addmm_(tap.reshape(-1, TAP_WIDTH).T, d_hidden.reshape(-1, first.shape[1]))
        return d_first, d_second * scale, d_scale * inverse, d_bias, None, None
