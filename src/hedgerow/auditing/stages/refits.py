"""Stages that fit the detector again: on a split by rows, and without the leaking features."""

from dataclasses import replace

from hedgerow.auditing.findings import Findings
from hedgerow.auditing.stages.contract import StageInput
from hedgerow.auditing.stages.metrics import decision_metrics
from hedgerow.core.errors import InputError
from hedgerow.detectors.job import Job

_REPORTED = ("f1", "mcc", "fpr", "fnr")


def assess_all_rows(case: StageInput) -> Findings:
    """The clean decisions with every duplicate counted."""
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
    rates = decision_metrics(attack, verdicts.alert[labelled], count)
    findings.add({f"{name}_rows": rates[name] for name in _REPORTED})
    if verdicts.proved is not None:
        proved = decision_metrics(attack, verdicts.proved[labelled], count)
        findings.add({"recall_proved_rows": proved["recall"]})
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
    (findings := Findings()).add({name: rates[name] for name in _REPORTED})
    return findings
