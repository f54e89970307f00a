"""Sigmoid calibration."""

from typing import Self

import numpy as np

from hedgerow.core.arrays import Bools, Floats
from hedgerow.core.validation import Positive, StrictModel
from hedgerow.model.scorer import sigmoid

_FLATTEST = 1e-3  # in logits for each standard deviation of the margin
# Weights this large make the L2 penalty negligible. Its own option differs by release.
_UNPENALISED = 1e8


class Sigmoid(StrictModel):
    """Its slope is positive, so it keeps the order of the margins."""

    slope: Positive = 1.0
    intercept: float = 0.0

    def __call__(self, margin: Floats) -> Floats:
        return sigmoid(self.slope * margin + self.intercept)

    @classmethod
    def fit(cls, margin: Floats, attack: Bools, weight: Floats, *, shifts: bool = True) -> Self:
        """Platt's method, whose softened targets keep the slope finite on separable rows.

        Unless it `shifts`, this is temperature scaling: a margin of 0 keeps the score of one half.
        """
        from sklearn.linear_model import LogisticRegression

        attacks, benign = weight[attack].sum(), weight[~attack].sum()
        target = np.where(attack, (attacks + 1) / (attacks + 2), 1 / (benign + 2))
        centre, spread = margin.mean() * shifts, margin.std() if np.ptp(margin) > 1e-9 else 1.0
        regression = LogisticRegression(
            solver="newton-cholesky", tol=1e-8, fit_intercept=shifts
        ).fit(
            np.tile((margin - centre) / spread, 2)[:, None],
            np.repeat([1, 0], len(margin)),
            sample_weight=_UNPENALISED * np.concatenate([weight * target, weight * (1 - target)]),
        )
        slope, level = regression.coef_.item(), np.sum(regression.intercept_).item()
        if slope < _FLATTEST:
            slope, level = _FLATTEST, float(np.log((attacks + 1) / (benign + 1)))
        return cls(slope=slope / spread, intercept=level - slope * centre / spread)
