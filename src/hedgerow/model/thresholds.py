"""Choosing thresholds: for the best F1, or within a false-alarm rate."""

from bisect import bisect_left
from dataclasses import replace

import numpy as np

from hedgerow.core.arrays import Bools, Floats, Ints
from hedgerow.flows.roles import TEST_SHARE, TrainingRoles
from hedgerow.flows.rows import Rows
from hedgerow.model.calibration import Sigmoid
from hedgerow.model.head import Head, margins
from hedgerow.model.scorer import Scorer

CONFIDENCE = 0.95
_ADDED_FALSE_ALARMS = 0.01


def best_f1_threshold(scores: Floats, attack: Bools, weight: Floats) -> float:
    """Midway between two scores, so that no flow of these lies on it."""
    values, group = np.unique(scores, return_inverse=True)
    caught, flagged = (
        np.bincount(group, w)[::-1].cumsum()[::-1] for w in (weight * attack, weight)
    )
    best = int(np.argmax(2 * caught / (flagged + caught[0])))
    below = values[best - 1] if best else 0.0
    return float(max((below + values[best]) / 2, np.nextafter(below, 1)))


def steady_threshold(scores: Floats, attack: Bools, weight: Floats) -> float:
    """Half the best F1, which is where calibrated scores give it, and varies far less by chance.

    If these rows show that to be clearly worse, calibration is off, and their own best is used.
    """

    def f1(threshold: float) -> float:
        alert = scores >= threshold
        return float(
            2 * weight[alert & attack].sum() / (weight[alert].sum() + weight[attack].sum())
        )

    best = best_f1_threshold(scores, attack, weight)
    top = f1(best)
    chance = 2 * np.sqrt(top * (1 - top) / attack.sum()) + 1 / attack.sum()
    return top / 2 if f1(top / 2) >= top - chance else best


def calibrated(
    roles: TrainingRoles, scorer: Scorer, *, paper_rows: bool = False, shifts: bool = True
) -> Head:
    """The scorer with a sigmoid from the calibration rows and the best F1 on the threshold rows."""

    def prepared(rows: Rows) -> tuple[Floats, np.ndarray, Floats]:
        rows = rows.as_in_paper() if paper_rows else rows
        return margins(scorer, rows.frame), rows.attack, rows.weight

    calibration = Sigmoid.fit(*prepared(roles.calibration), shifts=shifts)
    margin, attack, weight = prepared(roles.threshold)
    choose = best_f1_threshold if paper_rows else steady_threshold
    return Head(scorer, calibration, choose(calibration(margin), attack, weight))


def lowest_rate(flows: int, heads: int = 1) -> float:
    """The lowest false-alarm rate that this many benign flows can show to be kept."""
    from scipy.stats import beta

    return float(beta.ppf(CONFIDENCE, heads, flows - heads + 1)) if flows >= heads else 1.0


def allowed_false_alarms(flows: int, max_fpr: float) -> int:
    """How many of these flows may alert, if the rate is to be kept with 95% confidence.

    It is to be kept on a test set of the usual size too, which chance in that set makes stricter.
    """
    from scipy.stats import binom, hypergeom

    tested = round(flows * TEST_SHARE / (1 - TEST_SHARE))
    too_many = int(max_fpr * tested) + 1

    def is_risky(alarms: int) -> bool:
        """Whether test flows may well fill `too_many` places above the first silent flow."""
        return bool(
            hypergeom.cdf(alarms, flows + tested, flows, alarms + too_many) > 1 - CONFIDENCE
        )

    for_the_true_rate = range(int(binom.ppf(1 - CONFIDENCE, flows, max_fpr)))
    return bisect_left(for_the_true_rate, True, key=is_risky) - 1


def threshold_passing(benign_scores: Floats, rows: Floats | Ints, allowed: float) -> float:
    """The lowest threshold that at most `allowed` of these rows reach."""
    order = np.argsort(-benign_scores, kind="stable")
    first_silent = min(int((rows[order].cumsum() <= allowed).sum()), len(order) - 1)
    return float(np.nextafter(benign_scores[order[first_silent]], 2))


def cap_added_false_alarms(roles: TrainingRoles, first: Head, later: Head) -> Head:
    """The later head, with its threshold raised if it would add too many false alarms.

    A head with little to learn from gets its best F1 by flagging everything.
    """
    held = roles.threshold.joined(roles.calibration)
    benign = held.take(~held.attack)
    alerted = first.alerts(first.scores(benign.frame))
    scores = later.scores(benign.frame)
    added = np.where(alerted, 0.0, scores)
    if np.average(later.alerts(added), weights=benign.weight) <= _ADDED_FALSE_ALARMS:
        return later
    allowed = _ADDED_FALSE_ALARMS * benign.weight.sum()
    return replace(later, threshold=threshold_passing(added, benign.weight, allowed))
