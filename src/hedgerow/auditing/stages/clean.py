"""Performance on the test flows as they are: decisions, calibration, classes and cost."""

import time

import numpy as np
import polars as pl
from pydantic import Field

from hedgerow.auditing.findings import Details, Findings
from hedgerow.auditing.stages.contract import StageInput
from hedgerow.auditing.stages.metrics import (
    binary_metrics,
    calibration_metrics,
    error_rates,
    score_intervals,
    with_intervals,
)
from hedgerow.core.arrays import Bools, Floats, Ints
from hedgerow.core.validation import StrictModel
from hedgerow.flows.rows import Rows
from hedgerow.model.contract import Model
from hedgerow.model.scorer import Facts
from hedgerow.model.verdicts import Verdicts

OUTCOMES = "outcomes"
METRICS = (
    *with_intervals("f1", "mcc", "fpr", "fnr"),
    *("precision", "recall", "specificity", "accuracy", "balanced_accuracy", "auc"),
    "g_measure",
    *("brier", "ece", "brier_uncalibrated", "ece_uncalibrated", "macro_f1", "class_accuracy"),
)
_ROC_POINTS = 120
_TIMED_ROWS = 10_000


class RocCurve(StrictModel):
    fpr: list[float]
    tpr: list[float]


class ByClass(Details):
    """One entry for each class. Those after `alerts` are given if the model predicts classes."""

    flows: list[int]
    alerts: list[int]
    precision: list[float] | None = None
    detection_rate: list[float] | None = None
    f1: list[float] | None = None
    accuracy: list[float] | None = None
    g_measure: list[float] | None = None
    confusion: list[list[int]] | None = None
    by_second_model: bool | None = None


class Cost(Facts):
    threshold: float
    latency_ms: float


class AlertCounts(StrictModel):
    attack: int
    benign: int


class CleanDetails(Details):
    roc: RocCurve | None = None
    classes: ByClass
    curves: dict[str, list[float]] | None = Field(default_factory=lambda: None)  # null, not absent
    cost: Cost
    checks: dict[str, AlertCounts] | None = None  # for a model whose alerts have kinds of their own


def _roc(attack: Bools, score: Floats) -> RocCurve | None:
    from sklearn.metrics import roc_curve

    if attack.all() or not attack.any():
        return None
    fpr, tpr, _ = roc_curve(attack, score)
    wanted = np.searchsorted(fpr, np.geomspace(1e-5, 1, _ROC_POINTS), side="right") - 1
    kept = np.unique([0, *wanted])
    return RocCurve(fpr=fpr[kept].tolist(), tpr=tpr[kept].tolist())


def _by_class(model: Model, test: Rows, alert: Bools, predicted: Ints | None) -> ByClass:
    from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

    labels = np.arange(len(test.classes.names))
    flows = np.bincount(test.class_index, minlength=len(labels)).tolist()
    alerts = np.bincount(test.class_index[alert], minlength=len(labels)).tolist()
    if predicted is None:
        return ByClass(flows=flows, alerts=alerts, by_second_model=False)
    precision, recall, f1, _ = precision_recall_fscore_support(
        test.class_index, predicted, labels=labels, average=None, zero_division=0.0
    )
    confusion = confusion_matrix(test.class_index, predicted, labels=labels)
    wrong = confusion.sum(axis=0) + confusion.sum(axis=1) - 2 * confusion.diagonal()
    return ByClass(
        flows=flows,
        alerts=alerts,
        precision=precision.tolist(),
        detection_rate=recall.tolist(),
        f1=f1.tolist(),
        accuracy=(accuracy := 1 - wrong / len(test)).tolist(),
        g_measure=np.sqrt(recall * accuracy).tolist(),
        confusion=confusion.tolist(),
        by_second_model=not any(head.scorer.class_count for head in model.heads),
    )


def _predicts_these_classes(model: Model, test: Rows) -> bool:
    # The test table or the model may have attack classes of its own, which go last.
    shared = test.classes.names[: len(model.classes.names)]
    has_known_attack = (test.attack & (test.class_index < len(shared))).any()
    agree = shared == model.classes.names[: len(shared)]
    return bool(model.predicts_classes and agree and has_known_attack)


def _cost(model: Model, test: Rows) -> Cost:
    timed, start = test.frame.head(_TIMED_ROWS), time.perf_counter()
    model.judge(timed)
    latency = (time.perf_counter() - start) / timed.height
    sizes = model.facts().model_dump(exclude={"curves", "notes"})
    return Cost(**sizes, threshold=model.threshold, latency_ms=1e3 * latency)


def _checks(verdicts: Verdicts, test: Rows) -> dict[str, AlertCounts]:
    alerts = np.flatnonzero(verdicts.alert)
    attack, benign = test.attack[alerts], test.benign[alerts]
    return {
        kind: AlertCounts(attack=int(raised[attack].sum()), benign=int(raised[benign].sum()))
        for kind, raised in verdicts.raised(alerts).items()
    }


def assess_clean(case: StageInput) -> Findings:
    # Unlabelled flows are judged too, since a sequential model counts them towards rates.
    model, verdicts, labelled = case.model, case.model.judge(case.test.frame), case.test.labelled
    test, alert, score = (
        case.test.take(labelled),
        verdicts.alert[labelled],
        verdicts.score[labelled],
    )
    predicted = verdicts.class_index[labelled] if _predicts_these_classes(model, test) else None
    classes, metrics = (
        _by_class(model, test, alert, predicted),
        binary_metrics(test.attack, alert, score),
    )
    metrics |= error_rates(test.attack, alert)
    metrics |= score_intervals(test.attack, alert, case.rng("intervals"))
    if predicted is not None:
        seen = np.union1d(test.class_index, predicted[predicted < len(test.classes.names)])
        metrics["macro_f1"] = float(np.mean(np.array(classes.f1)[seen]))
        metrics["class_accuracy"] = float(np.mean(predicted == test.class_index))
    if (uncalibrated := model.uncalibrated(test.frame)) is not None:
        before = calibration_metrics(test.attack, uncalibrated)
        metrics |= {f"{name}_uncalibrated": value for name, value in before.items()}
    facts = model.facts()
    details = CleanDetails(
        roc=_roc(test.attack, score),
        classes=classes,
        curves=facts.curves,
        cost=_cost(model, test),
        checks=_checks(verdicts, case.test) if model.is_sequential else None,
    )
    notes = [*(facts.notes or ()), *verdicts.caveats(case.test.attack)]
    (findings := Findings(details=details, notes=notes)).add(metrics)
    if case.is_paired:
        outcomes = {"attack": test.attack, "rows": test.count, "wrong": alert != test.attack}
        findings.tables[OUTCOMES] = pl.DataFrame(outcomes)
    return findings
