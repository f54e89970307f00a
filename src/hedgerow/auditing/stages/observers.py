"""Observers who learn to recover flows, and their senders, from what is shared."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
import polars as pl

from hedgerow.flows.categories import category_codes
from hedgerow.core.arrays import Floats, Ints
from hedgerow.core.threads import thread_count
from hedgerow.flows.encoding import commonest_values

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

_MOST_CATEGORIES, _MOST_DEVICES = 10, 40
_NEARLY_CONSTANT = 0.99


def _one_hot(text: pl.Series, known: int, most: int) -> Floats:
    """The commonest values among the first `known` rows. Any other value sets no column."""
    text = text.cast(pl.String).fill_null("")
    values = commonest_values(text[:known], most=most)
    return (category_codes(text, values)[:, None] == np.arange(len(values))).astype(float)


@dataclass(frozen=True)
class Secrets:
    """What an observer is after. It may study the first `known` rows; the rest are its victims.

    Numbers are ranks, so that no heavy tail decides the result. Categories are one-hot.
    """

    values: Floats
    spans: dict[str, slice]  # each flow column's place in `values`
    devices: Floats  # one-hot, with no columns if the table names no sender
    known: int

    @classmethod
    def of(
        cls, frame: pl.DataFrame, known: int, columns: Iterable[str], device: str | None
    ) -> Self:
        """Leaves out columns that are nearly constant among the victims, whose R² is noise."""
        blocks: list[Floats] = [np.zeros((frame.height, 0))]
        spans, start = {}, 0
        for values in map(frame.get_column, columns):
            if values.dtype == pl.String:
                block = _one_hot(values, known, _MOST_CATEGORIES)
            else:
                block = values.rank().fill_null(0).to_numpy()[:, None] / frame.height
            commonest = np.unique(block[known:], axis=0, return_counts=True)[1].max()
            if commonest < _NEARLY_CONSTANT * (frame.height - known):
                blocks.append(block)
                spans[values.name] = slice(start, start := start + block.shape[1])
        devices = _one_hot(frame[device], known, _MOST_DEVICES) if device else blocks[0]
        return cls(np.hstack(blocks), spans, devices if devices.shape[1] > 1 else blocks[0], known)

    @property
    def everything(self) -> Floats:
        return np.hstack([self.values, self.devices])

    def judge(self, guess: Floats) -> tuple[Floats, float]:
        """Each column's R² on the victims, not below 0; and the share of their devices named."""
        truth, width = self.values[self.known :], self.values.shape[1]
        missed, spread = ((truth - guess[:, :width]) ** 2).mean(axis=0), truth.var(axis=0)
        r2 = [1 - missed[span].sum() / spread[span].sum() for span in self.spans.values()]
        if not self.devices.size:
            return np.maximum(r2, 0), np.nan
        named = self.devices[self.known + np.arange(len(truth)), guess[:, width:].argmax(axis=1)]
        return np.maximum(r2, 0), float(named.mean())


@dataclass(frozen=True)
class Recovery:
    """What each learner recovered."""

    rows: int  # that it learnt from
    learners: list[str]
    r2: Floats  # (learners, columns)
    device_accuracy: Floats  # (learners,), and NaN where no sender is named

    @classmethod
    def of_all(cls, leaks: Iterable["Recovery"]) -> Self:
        leaks = list(leaks)
        return cls(
            max(leak.rows for leak in leaks),
            [name for leak in leaks for name in leak.learners],
            np.vstack([leak.r2 for leak in leaks]),
            np.concatenate([leak.device_accuracy for leak in leaks]),
        )

    @property
    def by_column(self) -> Floats:
        """The strongest learner's R² for each column."""
        return self.r2.max(axis=0)

    @property
    def mean_r2(self) -> float:
        return float(self.by_column.mean())

    @property
    def devices_named(self) -> float | None:
        return None if np.isnan(best := float(self.device_accuracy.max())) else best

    def figures(self, suffix: str = "") -> dict[str, float | None]:
        return {
            f"reconstruction_r2{suffix}": self.mean_r2,
            f"device_accuracy{suffix}": self.devices_named,
        }

    @property
    def strongest(self) -> str:
        return self.learners[self.r2.mean(axis=1).argmax()]


def _learners(rows: int, discrete: bool, seed: int) -> dict[str, "BaseEstimator"]:
    from sklearn.ensemble import ExtraTreesRegressor
    from sklearn.kernel_approximation import Nystroem
    from sklearn.linear_model import Ridge
    from sklearn.neighbors import KNeighborsRegressor
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    if discrete:  # on one-hot symbols this is each symbol's mean, which no learner can beat
        return {"lookup table": Ridge(1e-3)}
    kernel = Nystroem(n_components=min(rows, 300), random_state=seed)
    return {
        "extra trees": ExtraTreesRegressor(
            24, max_features=0.4, random_state=seed, n_jobs=thread_count()
        ),
        "nearest neighbours": make_pipeline(
            StandardScaler(),
            KNeighborsRegressor(min(rows, 3), weights="distance", algorithm="brute"),
        ),
        "kernel ridge": make_pipeline(StandardScaler(), kernel, Ridge(1e-2)),
    }


def observe(shared: Floats | Ints, secrets: Secrets, pairs: int, seed: int) -> Recovery:
    """Learns from `pairs` known rows. `shared` is (rows, width) numbers, or (rows, 1) symbols."""
    discrete = shared.dtype.kind == "i"
    x = (shared == np.unique(shared) if discrete else shared).astype(float)
    known, y = slice(min(pairs, secrets.known)), secrets.everything
    learners = _learners(known.stop, discrete, seed)
    guesses = (
        learner.fit(x[known], y[known].squeeze()).predict(x[secrets.known :])
        for learner in learners.values()
    )
    r2, named = zip(*(secrets.judge(g.reshape(len(g), -1)) for g in guesses), strict=True)
    return Recovery(known.stop, list(learners), np.array(r2), np.array(named))
