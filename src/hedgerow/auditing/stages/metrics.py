"""Measures of a detector's decisions and scores. None stands for a rate with nothing to divide."""

import math

import numpy as np

from hedgerow.core.arrays import Bools, Floats, Ints
from hedgerow.flows.rows import Rows
from hedgerow.model.verdicts import Verdicts

ECE_BINS = 10
_RESAMPLES = 1_000


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def decision_metrics(
    attack: Bools, alert: Bools, weight: Floats | Ints | None = None
) -> dict[str, float | None]:
    """All from one count of the four outcomes, as the noise stage asks for hundreds."""
    return _from_outcomes(*map(float, np.bincount(2 * attack + alert, weight, minlength=4)))


def _from_outcomes(tn: float, fp: float, fn: float, tp: float) -> dict[str, float | None]:
    recall, specificity = _ratio(tp, tp + fn), _ratio(tn, tn + fp)
    accuracy = _ratio(tp + tn, tp + tn + fp + fn)
    spread = math.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn))
    return {
        "f1": _ratio(2 * tp, 2 * tp + fp + fn),
        "mcc": _ratio(tp * tn - fp * fn, spread) or 0.0,
        "fpr": _ratio(fp, tn + fp),
        "fnr": _ratio(fn, tp + fn),
        "precision": _ratio(tp, tp + fp) or 0.0,
        "recall": recall,
        "specificity": specificity,
        "accuracy": accuracy,
        "g_measure": None if recall is None or accuracy is None else math.sqrt(recall * accuracy),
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


def wilson_interval(share: float, size: float) -> tuple[float, float]:
    """The 95% sampling interval of a share of `size` flows."""
    pull = 1.96**2 / size
    centre = (share + pull / 2) / (1 + pull)
    half = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return (centre - half if share > 0 else 0.0), (centre + half if share < 1 else 1.0)


def with_intervals(*names: str) -> tuple[str, ...]:
    """These metrics, and the two ends of each one's 95% interval."""
    return tuple(name + end for name in names for end in ("", "_low", "_high"))


def _independent_rows(count: Ints) -> float:
    """Kish's effective sample size: a flow's repeats are not new evidence."""
    return float(count.sum() ** 2 / np.square(count, dtype=float).sum())


def error_rates(
    attack: Bools, alert: Bools, suffix: str = "", count: Ints | None = None
) -> dict[str, float]:
    """`fpr` and `fnr` with their intervals, each where there are flows to measure it on."""
    count, found = np.ones(len(attack), int) if count is None else count, dict[str, float]()
    for name, side in (("fpr", ~attack), ("fnr", attack)):
        if side.any():
            share = float(np.average(alert[side] != attack[side], weights=count[side]))
            ends = wilson_interval(share, _independent_rows(count[side]))
            found |= dict(zip(with_intervals(name + suffix), (share, *ends), strict=True))
    return found


def rates_on(
    verdicts: Verdicts, rows: Rows, suffix: str, *, repeats: bool = False
) -> dict[str, float]:
    """The error rates on the labelled rows, and the share of attacks with a proved alert."""
    labelled = rows.labelled
    attack, count = rows.attack[labelled], rows.count[labelled] if repeats else None
    found = error_rates(attack, verdicts.alert[labelled], suffix, count)
    if verdicts.proved is not None and attack.any():
        unproved = error_rates(attack, verdicts.proved[labelled], count=count)
        shares = (1 - unproved[name] for name in ("fnr", "fnr_high", "fnr_low"))
        found |= dict(zip(with_intervals(f"recall_proved{suffix}"), shares, strict=True))
    return found


def rate_names(suffix: str) -> tuple[str, ...]:
    """All that `rates_on` can give."""
    return with_intervals(*(name + suffix for name in ("fpr", "fnr", "recall_proved")))


def score_intervals(attack: Bools, alert: Bools, rng: np.random.Generator) -> dict[str, float]:
    """Of F1 and MCC, by resampling the four outcomes."""
    outcomes = np.bincount(2 * attack + alert, minlength=4)
    draws = rng.multinomial(len(attack), outcomes / len(attack), _RESAMPLES)
    resampled = [_from_outcomes(*draw) for draw in draws.astype(float).tolist()]
    return {
        name + end: float(np.quantile([one[name] or 0.0 for one in resampled], level))
        for name in ("f1", "mcc")
        for end, level in (("_low", 0.025), ("_high", 0.975))
    }
