"""Measures of a detector's decisions and scores. None stands for a rate with nothing to divide."""

import math

import numpy as np

from hedgerow.core.arrays import Bools, Floats, Ints

ECE_BINS = 10


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def decision_metrics(
    attack: Bools, alert: Bools, weight: Floats | Ints | None = None
) -> dict[str, float | None]:
    """All from one count of the four outcomes, as the noise stage asks for hundreds."""
    tn, fp, fn, tp = map(float, np.bincount(2 * attack + alert, weight, minlength=4))
    recall, specificity = _ratio(tp, tp + fn), _ratio(tn, tn + fp)
    spread = math.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn))
    return {
        "f1": _ratio(2 * tp, 2 * tp + fp + fn),
        "mcc": _ratio(tp * tn - fp * fn, spread) or 0.0,
        "fpr": _ratio(fp, tn + fp),
        "fnr": _ratio(fn, tp + fn),
        "precision": _ratio(tp, tp + fp) or 0.0,
        "recall": recall,
        "specificity": specificity,
        "accuracy": _ratio(tp + tn, tp + tn + fp + fn),
        "balanced_accuracy": None
        if recall is None or specificity is None
        else (recall + specificity) / 2,
    }


def calibration_metrics(attack: Bools, score: Floats) -> dict[str, float]:
    """The Brier score, and the expected calibration error over ten equal-width bins."""
    bins = np.minimum((score * ECE_BINS).astype(int), ECE_BINS - 1)
    return {
        "brier": float(np.mean((score - attack) ** 2)),
        "ece": float(np.abs(np.bincount(bins, score - attack)).sum() / len(score)),
    }


def binary_metrics(
    attack: Bools, alert: Bools, score: Floats, weight: Floats | Ints | None = None
) -> dict[str, float | None]:
    """The clean stage's measures. `weight` applies to the decisions and the AUC."""
    from sklearn.metrics import f1_score, roc_auc_score

    both = attack.any() and not attack.all()
    return {
        **decision_metrics(attack, alert, weight),
        **calibration_metrics(attack, score),
        "auc": float(roc_auc_score(attack, score, sample_weight=weight)) if both else None,
        "macro_f1": float(f1_score(attack, alert, average="macro", sample_weight=weight)),
    }


def wilson_interval(share: float, size: int) -> tuple[float, float]:
    """The 95% sampling interval of a share of `size` flows."""
    pull = 1.96**2 / size
    centre = (share + pull / 2) / (1 + pull)
    half = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return (centre - half if share > 0 else 0.0), (centre + half if share < 1 else 1.0)
