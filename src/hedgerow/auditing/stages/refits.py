"""Stages that fit the detector again: on a split by rows, and without the leaking features."""

from dataclasses import replace

import numpy as np

from hedgerow.auditing.findings import Findings
from hedgerow.auditing.stages.contract import StageInput
from hedgerow.auditing.stages.metrics import decision_metrics, rate_names, rates_on, with_intervals
from hedgerow.auditing.timeline import Traffic
from hedgerow.core.errors import InputError
from hedgerow.detectors.job import Job
from hedgerow.model.noise import deployed_alert_rate, deployed_rates

SHORTCUT_METRICS = ("f1", "mcc", "fpr", "fnr")
_DAILY = ("alerts_per_day", "false_alerts_per_day", "precision_at_attack_rate")
ROW_METRICS = (*rate_names("_rows"), *with_intervals(*_DAILY), "f1_rows", "mcc_rows")


def _daily_cost(traffic: Traffic, rates: dict[str, float]) -> dict[str, float]:
    if not {"fpr_rows", "fnr_rows"} <= rates.keys():
        return {}
    cost = {}
    for end, other in (("", ""), ("_low", "_high"), ("_high", "_low")):
        fpr, recall = rates[f"fpr_rows{end}"], 1 - rates[f"fnr_rows{other}"]
        cost[f"alerts_per_day{end}"] = traffic.alerts(fpr, recall)
        cost[f"false_alerts_per_day{end}"] = traffic.false_alerts(fpr)
        cost[f"precision_at_attack_rate{end}"] = traffic.precision(
            rates[f"fpr_rows{other}"], recall
        )
    return cost


def assess_all_rows(case: StageInput) -> Findings:
    """The clean decisions with every duplicate counted, and what they cost in a day."""
    model, roles, rows = case.model, case.split.rows_training, case.split.rows_test
    if case.refit and roles:
        model = case.refit(
            case.job.once(
                "row-level job",
                lambda job: replace(case.job_on(roles), earlier=job, predicts_classes=False),
            )
        )
    verdicts, labelled, findings = model.judge(rows.frame), rows.labelled, Findings()
    attack, count = rows.attack[labelled], rows.count[labelled]
    # Each repeat of a flow draws its own noise, if codes have any, so take what is expected.
    chance = np.where(
        verdicts.alert[labelled], *(deployed_alert_rate(model, one) for one in (1, 0))
    )
    either, weight = (
        np.repeat([True, False], len(attack)),
        np.r_[count * chance, count * (1 - chance)],
    )
    scores = decision_metrics(np.tile(attack, 2), either, weight)
    rates = deployed_rates(model, rates_on(verdicts, rows, "_rows", repeats=True))
    findings.add({"f1_rows": scores["f1"], "mcc_rows": scores["mcc"]} | rates)
    if not model.is_sequential:  # its alerts are grouped into incidents
        findings.add(_daily_cost(case.traffic, rates))
    return findings


def assess_shortcut(case: StageInput) -> Findings | None:
    if not (case.refit and case.shortcuts):
        return None

    def without_shortcuts(job: Job) -> Job:
        # The policies stay whole, so that what follows from a dropped column still counts as moved.
        columns = {name: kind for name, kind in job.columns.items() if name not in case.shortcuts}
        return replace(job, schema=job.schema.with_columns(columns), predicts_classes=False)

    try:
        model = case.refit(case.job.once("job without shortcuts", without_shortcuts))
    except InputError as error:
        return Findings(notes=[f"It cannot be refitted without the flagged columns. {error}"])
    rates = decision_metrics(case.test.attack, model.judge(case.test.frame).alert)
    (findings := Findings()).add({name: rates[name] for name in SHORTCUT_METRICS})
    return findings
