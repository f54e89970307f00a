"""What a detector would catch at other thresholds. They are read off the test flows."""

import numpy as np

from hedgerow.auditing.findings import Details, Findings
from hedgerow.auditing.stages.contract import StageInput
from hedgerow.auditing.stages.metrics import decision_metrics, wilson_interval, with_intervals
from hedgerow.auditing.timeline import Traffic
from hedgerow.core.arrays import Bools, Floats
from hedgerow.core.validation import StrictModel
from hedgerow.model.thresholds import lowest_rate

FALSE_ALARM_RATES = (0.01, 0.001, 0.0001)
METRICS = with_intervals("recall_at_fpr")
_CURVE_POINTS = 100


class Precision(StrictModel):
    recall: float
    on_test: float
    at_attack_rate: float


class OperatingDetails(Details):
    curve: list[Precision]
    at_threshold: Precision
    lowest_rate: float  # that the benign test flows can resolve


def recall_at(fpr: float, benign: Floats, attacks: Floats) -> tuple[float, float, float]:
    """With its interval, which allows for chance in the threshold and in the attacks."""
    from scipy.stats import binom

    falling = np.sort(benign)[::-1]
    fewest, most = binom.interval(0.95, len(benign), fpr)
    recall, low, high = (
        float(np.mean(attacks > falling[min(int(alarms), len(benign) - 1)]))
        for alarms in (fpr * len(benign) + 1e-9, max(fewest - 1, 0), most)
    )
    return recall, wilson_interval(low, len(attacks))[0], wilson_interval(high, len(attacks))[1]


def _precision(attack: Bools, alert: Bools, traffic: Traffic) -> Precision:
    found = decision_metrics(attack, alert)
    fpr, recall, precision = (found[name] or 0.0 for name in ("fpr", "recall", "precision"))
    return Precision(
        recall=recall, on_test=precision, at_attack_rate=traffic.precision(fpr, recall)
    )


def assess_operating_points(case: StageInput) -> Findings:
    verdicts, attack = case.model.judge(case.test.frame), case.test.attack
    benign, attacks = verdicts.score[~attack], verdicts.score[attack]
    cuts = np.unique(np.quantile(attacks, np.linspace(0, 1, _CURVE_POINTS), method="lower"))
    findings = Findings()
    findings.details = details = OperatingDetails(
        curve=[_precision(attack, verdicts.score >= cut, case.traffic) for cut in cuts[::-1]],
        at_threshold=_precision(attack, verdicts.alert, case.traffic),
        lowest_rate=lowest_rate(len(benign)),
    )
    for fpr in (one for one in FALSE_ALARM_RATES if one >= details.lowest_rate):
        findings.add(dict(zip(METRICS, recall_at(fpr, benign, attacks), strict=True)), level=fpr)
    return findings
