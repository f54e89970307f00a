"""What to change so that a sender cannot evade a detector, and what that would cost."""

from dataclasses import replace
from functools import partial

from hedgerow.auditing.findings import Details, Findings
from hedgerow.auditing.stages.contract import StageInput
from hedgerow.auditing.stages.metrics import decision_metrics
from hedgerow.core.errors import InputError
from hedgerow.core.validation import StrictModel
from hedgerow.detectors.false_alarms import fit_within_max_fpr
from hedgerow.detectors.hardened import columns_to_change, why_not_hardened
from hedgerow.detectors.job import Job
from hedgerow.detectors.training import fit_model
from hedgerow.flows.roles import split_at_random
from hedgerow.flows.rows import Rows
from hedgerow.model.contract import Model
from hedgerow.threat.guarantee import policies_to_prove


class Performance(StrictModel):
    recall: float
    fpr: float
    f1: float

    @classmethod
    def of(cls, model: Model, rows: Rows) -> "Performance":
        found = decision_metrics(rows.attack, model.judge(rows.frame).alert)
        return cls(**{name: found[name] or 0.0 for name in cls.model_fields})


class HardeningDetails(Details):
    drop: list[str]
    constrain: list[str]  # so that a higher value never lowers the score
    is_own_estimator: bool  # or else the built-in `hardened` stands in for it
    before: Performance | None = None  # both on the same flows
    after: Performance | None = None
    obstacle: str | None = None  # why the cost is not known


def _fresh_split(case: StageInput, job: Job) -> tuple[Job, Rows]:
    """Where every row is a test row, the hardened model needs a split of its own."""
    split = split_at_random(case.split.rows_test, job.seed, job.settings.fit_rows)
    return replace(case.job_on(split.training), predicts_classes=False), split.test


def _with_cost(case: StageInput, details: HardeningDetails) -> HardeningDetails:
    job, test = case.job, case.test
    if obstacle := why_not_hardened(job):
        return details.model_copy(update={"obstacle": obstacle})
    try:
        if case.split.tests_every_row:
            job, test = job.once("job for hardening", partial(_fresh_split, case))
        hardened = fit_within_max_fpr(case.hardened or partial(fit_model, "hardened"), job)
    except InputError as error:
        cause = str(error).rstrip(".")
        return details.model_copy(update={"obstacle": cause[:1].lower() + cause[1:]})
    before, after = (Performance.of(model, test) for model in (case.model, hardened))
    return details.model_copy(update={"before": before, "after": after})


def assess_hardening(case: StageInput) -> Findings | None:
    has_proof = any(head.proved for head in case.model.heads)
    if has_proof or not policies_to_prove(case.job.policies):
        return None
    drop, constrain = (
        [name for name in names if name in case.model.schema.columns]
        for names in columns_to_change(case.job)
    )
    details = HardeningDetails(drop=drop, constrain=constrain, is_own_estimator=bool(case.hardened))
    return Findings(details=_with_cost(case, details))
