"""Harder tests than a random split: unfamiliar flows, later flows, and unseen kinds of attack."""

import time
from dataclasses import replace
from functools import partial

import numpy as np

from hedgerow.auditing.findings import ClassName, Details, Findings
from hedgerow.auditing.stages.contract import StageInput
from hedgerow.auditing.stages.metrics import error_rates, rate_names, rates_on, with_intervals
from hedgerow.auditing.stages.twins import has_twin
from hedgerow.auditing.timeline import LaterFlows
from hedgerow.core.arrays import Bools
from hedgerow.core.errors import InputError
from hedgerow.detectors.job import Job
from hedgerow.flows.roles import TrainingRoles, split_given, stratified_sample
from hedgerow.flows.rows import LabelCounts, Rows
from hedgerow.threat.layout import Layout

UNFAMILIAR_METRICS = rate_names("_unfamiliar")
LATER_METRICS = rate_names("_later")
UNSEEN_METRICS = with_intervals("fnr_unseen")
_MOST_CLASSES = 20
_UNSEEN_FIT_ROWS, _QUICK_UNSEEN_FIT_ROWS = 50_000, 5_000
_SLOW_SECONDS = 60  # for a fit of someone else's estimator


class UnfamiliarDetails(Details):
    flows: LabelCounts


class LaterDetails(Details):
    flows: LabelCounts
    time_column: str | None


class UnseenClass(Details):
    class_name: ClassName
    flows: int
    caught: float  # with the class in training
    caught_unseen: float


class UnseenDetails(Details):
    classes: list[UnseenClass]


def assess_unfamiliar(case: StageInput) -> Findings | None:
    """On the test flows that have no near twin in training."""
    if not case.refit:
        return None  # its training flows are not known

    def find(job: Job) -> Bools:
        layout = Layout.of(job.columns, job.schema.profile)
        return ~has_twin(case.test.frame, job.roles.joined().frame, layout)

    rows = case.test.take(case.job.once("unfamiliar flows", find))
    findings = Findings(details=UnfamiliarDetails(flows=LabelCounts.of(rows)))
    if len(rows):
        findings.add(rates_on(case.model.judge(rows.frame), rows, "_unfamiliar"))
    return findings


def _earlier_job(case: StageInput, rows: Rows, later: LaterFlows, job: Job) -> tuple[Job, Rows]:
    is_later = later.is_later
    split = split_given(rows.take(~is_later), rows.take(is_later), job.seed, job.settings.fit_rows)
    return replace(case.job_on(split.training), predicts_classes=False), split.test


def assess_later(case: StageInput) -> Findings | None:
    """On the last flows of each class, after fitting again on those before them."""
    if not case.later or case.fits_slowly:
        return None
    (rows, later), model = case.later, case.model
    if case.refit:
        try:
            job, test = case.job.once("earlier job", partial(_earlier_job, case, rows, later))
            model = case.refit(job)
        except InputError as error:
            return Findings(notes=[f"It could not be tested on later traffic. {error}"])
    elif not len(test := rows.take(later.is_later).merged().distinct()):
        return None
    details = LaterDetails(flows=LabelCounts.of(test), time_column=later.time_column)
    findings = Findings(details=details)
    findings.add(rates_on(model.judge(test.frame), test, "_later"))
    return findings


def _job_without(class_index: int, job: Job) -> Job | None:
    """None if that leaves a role with no attack."""
    fit, *others = (rows.take(rows.class_index != class_index) for rows in vars(job.roles).values())
    if not all(rows.attack.any() for rows in (fit, *others)):
        return None
    most = _QUICK_UNSEEN_FIT_ROWS if job.settings.quick else _UNSEEN_FIT_ROWS
    fit = stratified_sample(fit, most, np.random.default_rng(job.seed))
    return replace(job, roles=TrainingRoles(fit, *others), predicts_classes=False)


def _classes_to_leave_out(case: StageInput) -> list[int]:
    """The attack classes of both sides, the commonest first. One alone cannot be left out."""
    fit, test = case.job.roles.fit, case.test
    trained = np.unique(fit.class_index[fit.attack])
    sizes = np.bincount(test.class_index, minlength=len(test.classes.names))
    tested = [int(index) for index in trained if sizes[index] and len(trained) > 1]
    return sorted(tested, key=lambda index: -sizes[index])


def assess_unseen(case: StageInput) -> Findings | None:
    """On each attack class in turn, after fitting again without it."""
    if not case.refit or case.fits_slowly:
        return None
    findings, found, alerts = Findings(), [], []
    classes = _classes_to_leave_out(case)
    for index in classes[:_MOST_CLASSES]:
        if not (job := case.job.once(("without", index), partial(_job_without, index))):
            continue
        start, flows = time.process_time(), case.test.frame.filter(case.test.class_index == index)
        try:
            model = case.refit(job)
        except InputError:
            continue
        alerts.append(model.judge(flows).alert)
        found.append(
            UnseenClass(
                class_name=case.test.classes.names[index],
                flows=flows.height,
                caught=float(case.model.judge(flows).alert.mean()),
                caught_unseen=float(alerts[-1].mean()),
            )
        )
        if not model.heads[0].scorer.stored_as and time.process_time() - start > _SLOW_SECONDS:
            break
    if len(found) < len(classes):
        findings.notes.append(
            f"Only {len(found)} of the {len(classes)} attack classes could be left out of training."
        )
    if found:
        findings.details, alert = UnseenDetails(classes=found), np.concatenate(alerts)
        findings.add(error_rates(np.ones(len(alert), bool), alert, "_unseen"))
    return findings if classes else None
