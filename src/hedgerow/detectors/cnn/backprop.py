"""One training step of the convolutions, on distinct windows, with its gradient written out.

Autograd would make some twenty passes over arrays that are far larger than the cache. Here a block
of windows goes through every operation while it is in the first-level cache, and the first layer is
recomputed rather than kept.
"""

from typing import Any, NamedTuple, Self

import numpy as np
import torch
from llvmlite.binding import get_host_cpu_features
from numpy import float32
from scipy.sparse import csc_array, csr_array
from torch import Tensor

from hedgerow.core.arrays import Floats, Ints
from hedgerow.core.threads import parallel_map
from hedgerow.detectors.cnn.scorer import CHANNELS
from hedgerow.detectors.cnn.windows import TAP_WIDTH, TAPS, InputWindows
from hedgerow.detectors.networks.graph import ROW_MULTIPLE
from hedgerow.trees.kernels.jit import inner, kernel
from hedgerow.trees.kernels.lanes import aligned_zeros, loader, store, where

FIRST_CHANNELS = 32
_HIDDEN = TAPS * FIRST_CHANNELS
_BLOCK = ROW_MULTIPLE
_TASK = 512 * _BLOCK
"""Windows that a thread takes at a time. It is fixed, so that no sum depends on the threads."""
_LANES = 32 if get_host_cpu_features().get("avx512f") else 16
"""The longest vector of which four stay in the processor's registers."""

_load, _channels = loader(_LANES), loader(CHANNELS)


class _Layers(NamedTuple):
    """Both layers' weights, or their gradients."""

    first: Floats
    """(TAP_WIDTH, FIRST_CHANNELS). The last row is the bias."""
    second: Floats
    """(TAPS * FIRST_CHANNELS, CHANNELS)."""

    @classmethod
    def zeros(cls) -> Self:
        return cls(_zeros(TAP_WIDTH, FIRST_CHANNELS), _zeros(_HIDDEN, CHANNELS))


class _Hidden(NamedTuple):
    """One block's values between the layers, as two views of the same memory."""

    by_tap: Floats
    by_window: Floats

    @classmethod
    def zeros(cls) -> Self:
        values = _zeros(_BLOCK, _HIDDEN)
        return cls(values.reshape(-1, FIRST_CHANNELS), values)


def _zeros(*shape: int) -> Floats:
    return aligned_zeros(shape, float32)


def _aligned(tensor: Tensor) -> Floats:
    copy = _zeros(*tensor.shape)
    copy[:] = tensor.detach().numpy()
    return copy


@inner
def _add_product(left: Floats, right: Floats, out: Floats, shape: tuple[int, int, int]) -> None:
    """`out += left @ right`, four rows at a time. `shape` is (rows, depth, columns)."""
    rows, depth, columns = shape
    for column in range(0, columns, _LANES):
        for row in range(0, rows, 4):
            # Past the end, the last row is computed again.
            i, j, k = min(row + 1, rows - 1), min(row + 2, rows - 1), min(row + 3, rows - 1)
            a, b = _load(out, row * columns + column), _load(out, i * columns + column)
            c, d = _load(out, j * columns + column), _load(out, k * columns + column)
            for step in range(depth):
                line = _load(right, step * columns + column)
                a, b = a + line * left[row, step], b + line * left[i, step]
                c, d = c + line * left[j, step], d + line * left[k, step]
            store(out, row * columns + column, a)
            store(out, i * columns + column, b)
            store(out, j * columns + column, c)
            store(out, k * columns + column, d)


@inner
def _clear(block: Floats) -> None:
    for at in range(block.size):
        block.flat[at] = 0


@inner
def _first_layer(taps: Floats, first: Floats, hidden: _Hidden) -> None:
    _clear(hidden.by_window)
    _add_product(taps, first, hidden.by_tap, (_BLOCK * TAPS, TAP_WIDTH, FIRST_CHANNELS))
    for at in range(hidden.by_tap.size):
        hidden.by_tap.flat[at] = max(hidden.by_tap.flat[at], float32(0))


@kernel
def _forward(
    taps: Floats, shares: Floats, layers: _Layers, hidden: _Hidden, raw: Floats, moments: Floats
) -> None:
    """Fill `raw` with the second layer's output, and add up its first two moments."""
    for start in range(0, len(raw), _BLOCK):
        block = raw[start : start + _BLOCK]
        _first_layer(taps[start * TAPS :], layers.first, hidden)
        _clear(block)
        _add_product(hidden.by_window, layers.second, block, (_BLOCK, _HIDDEN, CHANNELS))
        for window in range(_BLOCK):
            share, values = shares[start + window], block[window]
            for channel in range(len(values)):
                weighted = share * values[channel]
                moments[0, channel] += weighted
                moments[1, channel] += weighted * values[channel]


@inner
def _centred(raw: Floats, window: int, norm: Floats) -> tuple[Any, Any]:
    """A window's output less the batch's mean, and where it passes the batch norm and ReLU.

    `norm` holds the batch norm's mean, scale and bias.
    """
    centred = _channels(raw, window * CHANNELS) - _channels(norm[0], 0)
    return centred, centred * _channels(norm[1], 0) + _channels(norm[2], 0) > 0


@kernel
def _pool(
    index: Ints, starts: Ints, width: int, raw: Floats, norm: Floats, active: Floats, total: Floats
) -> None:
    """For each row, how many positions pass the ReLU, and the sum of their centred outputs."""
    for row in range(len(active)):
        centred, passes = _centred(raw, 0, norm)
        count = where(passes, width - (starts[row + 1] - starts[row]), float32(0))
        summed = count * centred
        for window in index[starts[row] : starts[row + 1]]:
            centred, passes = _centred(raw, window, norm)
            count, summed = where(passes, count + 1, count), where(passes, summed + centred, summed)
        store(active[row], 0, count)
        store(total[row], 0, summed)


class _Upstream(NamedTuple):
    """The gradient that comes back from pooling, and what takes it through the second layer."""

    by_position: Floats
    """(rows + 1, CHANNELS). The last row is the sum over every position of the all-zero window."""
    rows: Ints
    """The rows in which each window occurs, one window after another."""
    norm: Floats
    moved: Floats
    """(2, CHANNELS) the gradient through the batch's mean, and through its variance."""
    back: Floats
    """The second layer, scaled and transposed."""


@kernel
def _backward(
    taps: Floats,
    shares: Floats,
    raw: Floats,
    starts: Ints,
    first: Floats,
    upstream: _Upstream,
    scratch: tuple[_Hidden, _Hidden, Floats],
    d_layers: _Layers,
) -> None:
    """Add to both layers' gradients. `starts` says where each window's `upstream.rows` begin."""
    hidden, d_hidden, d_raw = scratch
    for start in range(0, len(raw), _BLOCK):
        for window in range(start, start + _BLOCK):
            centred, passes = _centred(raw, window, upstream.norm)
            # Each window also moves the batch's mean and variance, in proportion to its share.
            shift = _channels(upstream.moved[0], 0) + _channels(upstream.moved[1], 0) * centred
            gradient = shift * -shares[window]
            for row in upstream.rows[starts[window] : starts[window + 1]]:
                own = _channels(upstream.by_position, row * CHANNELS)
                gradient = where(passes, gradient + own, gradient)
            store(d_raw[window - start], 0, gradient)
        inputs = taps[start * TAPS :]
        _first_layer(inputs, first, hidden)
        _add_product(hidden.by_window.T, d_raw, d_layers.second, (_HIDDEN, _BLOCK, CHANNELS))
        _clear(d_hidden.by_window)
        _add_product(d_raw, upstream.back, d_hidden.by_window, (_BLOCK, CHANNELS, _HIDDEN))
        for at in range(hidden.by_tap.size):
            d_hidden.by_tap.flat[at] *= float32(hidden.by_tap.flat[at] > 0)
        shape = TAP_WIDTH, _BLOCK * TAPS, FIRST_CHANNELS
        _add_product(inputs.T, d_hidden.by_tap, d_layers.first, shape)


def _rows_by_window(windows: InputWindows) -> csc_array:
    """Where each window occurs. One more row stands for every position of the all-zero window."""
    index = np.append(windows.index[: windows.starts[-1]], 0)
    occurs = np.ones(len(index), bool), index, np.append(windows.starts, len(index))
    return csr_array(occurs, shape=(windows.rows + 1, len(windows.taps))).tocsc()


def _tasks(windows: InputWindows) -> list[slice]:
    return [slice(start, start + _TASK) for start in range(0, len(windows.taps), _TASK)]


def _inputs(windows: InputWindows, task: slice) -> tuple[Floats, Floats]:
    return windows.taps[task].reshape(-1, TAP_WIDTH), windows.shares[task]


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
        layers = _Layers(_aligned(first), _aligned(second))
        raw = torch.empty(len(windows.taps), CHANNELS).numpy()

        def convolve(task: slice) -> Floats:
            moments = np.zeros((2, CHANNELS))
            _forward(*_inputs(windows, task), layers, _Hidden.zeros(), raw[task], moments)
            return moments

        mean, square = torch.from_numpy(np.sum(parallel_map(convolve, _tasks(windows)), axis=0))
        mean, variance = mean.float(), (square - mean**2).clamp(min=0).float()
        inverse = (variance + eps).rsqrt()
        norm = _aligned(torch.stack([mean, gain * inverse, bias]))
        sums = torch.empty(2, windows.rows, CHANNELS)
        _pool(windows.index, windows.starts, windows.width, raw, norm, *sums.numpy())
        active, total = sums / windows.width
        context.kept = layers, inverse, norm, windows, raw, active, total
        context.mark_non_differentiable(mean, variance)
        return total * (gain * inverse) + active * bias, mean, variance

    @staticmethod
    def backward(context: Any, by_row: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        layers, inverse, norm, windows, raw, active, total = context.kept
        del context.kept
        d_bias, d_scale = (by_row * active).sum(dim=0), (by_row * total).sum(dim=0)
        all_zero = torch.from_numpy(windows.width - np.diff(windows.starts)).float()
        occurs, scale = _rows_by_window(windows), norm[1]
        upstream = _Upstream(
            by_position=_aligned(torch.vstack([by_row, all_zero @ by_row]) / windows.width),
            rows=occurs.indices,
            norm=norm,
            moved=_aligned(torch.stack([d_bias, d_scale * inverse**2])),
            back=_aligned(torch.from_numpy(layers.second * scale).T),
        )

        def gradients(task: slice) -> _Layers:
            scratch = _Hidden.zeros(), _Hidden.zeros(), _zeros(_BLOCK, CHANNELS)
            d_layers, starts = _Layers.zeros(), occurs.indptr[task.start :]
            given = *_inputs(windows, task), raw[task], starts, layers.first, upstream
            _backward(*given, scratch, d_layers)
            return d_layers

        parts = zip(*parallel_map(gradients, _tasks(windows)), strict=True)
        d_first, d_second = (np.sum(part, axis=0) for part in parts)
        d_layers = map(torch.from_numpy, (d_first, d_second * scale))
        return *d_layers, d_scale * inverse, d_bias, None, None
