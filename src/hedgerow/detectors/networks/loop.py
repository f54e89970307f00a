"""The one training loop."""

import copy
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import lr_scheduler

from hedgerow.core.errors import InputError
from hedgerow.core.options import option
from hedgerow.core.progress import track
from hedgerow.model.scorer import Facts

Curves = dict[str, list[float]]
_VALIDATION_BATCH = 2048
_WARM_UP = 0.15  # of the steps
_GLOBAL_STATE = threading.RLock()


class Examples(NamedTuple):
    x: Tensor
    target: Tensor
    weight: Tensor

    @classmethod
    def of(
        cls, x: np.ndarray, target: np.ndarray, weight: np.ndarray, device: torch.device
    ) -> Self:
        arrays = x.astype(np.float32, "C"), target.astype(np.int64), weight.astype(np.float32)
        return cls(*(torch.from_numpy(array).to(device) for array in arrays))

    def take(self, rows: Tensor) -> "Examples":
        return Examples(*(part[rows] for part in self))


Objective = Callable[[Examples], tuple[Tensor, Tensor]]
"""Each row's loss, and whether it was classified correctly."""


@dataclass(frozen=True)
class Schedule:
    """With `patience`, the rate halves on a plateau, training stops early, and the best epoch is
    kept. Without it, the rate rises to `rate` and falls to zero, and the last epoch is kept."""

    title: str
    epochs: int
    batch: int
    rate: float
    patience: int | None = None
    weight_decay: float = 0.0  # at 0 the optimiser is plain Adam
    max_grad_norm: float | None = None


def _warm_up_then_cosine(optimiser: torch.optim.Optimizer, steps: int) -> lr_scheduler.LRScheduler:
    warm_up = max(1, round(_WARM_UP * steps))
    phases = [
        lr_scheduler.LinearLR(optimiser, 1 / (warm_up + 1), total_iters=warm_up),
        lr_scheduler.CosineAnnealingLR(optimiser, max(1, steps - warm_up)),
    ]
    return lr_scheduler.SequentialLR(optimiser, phases, [warm_up])


def choose_device(name: str) -> torch.device:
    has_gpu = name != "cpu" and torch.cuda.is_available()
    if name == "cuda" and not has_gpu:
        raise InputError(f"PyTorch finds no GPU here; use {option('device', 'cpu')}.")
    return torch.device("cuda", torch.cuda.current_device()) if has_gpu else torch.device("cpu")


@contextmanager
def seeded(seed: int, device: torch.device, threads: int) -> Iterator[None]:
    """PyTorch's seed and thread count are global, so threads take turns, and put them back."""
    on_gpu = device.type == "cuda"
    with (
        _GLOBAL_STATE,
        torch.random.fork_rng([device.index] if on_gpu else []),
        torch.enable_grad(),
    ):
        before = torch.get_num_threads()
        torch.default_generator.manual_seed(int(seed))
        if on_gpu:
            torch.cuda.manual_seed(int(seed))
        torch.set_num_threads(threads)
        try:
            yield
        finally:
            torch.set_num_threads(before)


def _pass_over(
    examples: Examples,
    batches: tuple[Tensor, ...],
    objective: Objective,
    learn: Callable[[Tensor], None] | None = None,
) -> list[float]:
    """The weighted mean loss and accuracy."""
    losses, hits = [], []
    for rows in batches:
        batch = examples.take(rows)
        loss, right = objective(batch)
        if learn:
            learn(batch.weight @ loss / batch.weight.sum())
        losses.append(loss.detach())
        hits.append(right)
    weight = examples.weight[torch.cat(batches)]
    return [float(weight @ torch.cat(part).float() / weight.sum()) for part in (losses, hits)]


def train(
    network: nn.Module,
    objective: Objective,
    fit: Examples,
    validation: Examples,
    schedule: Schedule,
) -> Curves:
    """Fits `network` with Adam, and leaves it in evaluation mode."""
    parameters, device = list(network.parameters()), fit.x.device
    optimiser = torch.optim.AdamW(
        parameters, schedule.rate, weight_decay=schedule.weight_decay, fused=True
    )
    batches = math.ceil(len(fit.x) / schedule.batch)
    on_plateau = every_step = None
    if schedule.patience:
        on_plateau = lr_scheduler.ReduceLROnPlateau(optimiser, factor=0.5, patience=1, threshold=0)
    else:
        every_step = _warm_up_then_cosine(optimiser, schedule.epochs * batches)

    def learn(loss: Tensor) -> None:
        optimiser.zero_grad()
        loss.backward()
        if schedule.max_grad_norm:
            nn.utils.clip_grad_norm_(parameters, schedule.max_grad_norm, foreach=True)
        optimiser.step()
        if every_step:
            every_step.step()

    history: list[list[float]] = []
    lowest, best, stale = math.inf, None, 0
    in_order = torch.arange(len(validation.x), device=device).split(_VALIDATION_BATCH)
    for _ in track(range(schedule.epochs), schedule.title):
        network.train()
        # Even batches: a last one of a few rows would get a whole step, and spoil batch norm.
        shuffled = torch.randperm(len(fit.x)).to(device).tensor_split(batches)
        trained = _pass_over(fit, shuffled, objective, learn)
        network.eval()
        with torch.no_grad():
            loss, accuracy = _pass_over(validation, in_order, objective)
        history.append([*trained, loss, accuracy])
        if not np.isfinite(history[-1]).all():
            raise InputError("The network's training diverged; set a lower learning_rate.")
        if not (on_plateau and schedule.patience):
            continue
        on_plateau.step(loss)
        if loss < lowest:
            lowest, best, stale = loss, copy.deepcopy(network.state_dict()), 0
        elif (stale := stale + 1) >= schedule.patience:
            break
    if best:
        network.load_state_dict(best)
    names = ("train_loss", "train_accuracy", "validation_loss", "validation_accuracy")
    return dict(zip(names, np.transpose(history).tolist(), strict=True))


def training_facts(network: nn.Module, curves: Curves, inputs: int) -> Facts:
    return Facts(
        input_dimension=inputs,
        epochs=len(curves["train_loss"]),
        parameters=sum(parameter.numel() for parameter in network.parameters()),
        curves=curves,
    )
