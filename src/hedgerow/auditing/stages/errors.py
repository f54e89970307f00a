"""Hard cases: every false alarm and miss counted, and a sample of each explained."""

import numpy as np

from hedgerow.auditing.findings import ClassName, Details, Findings
from hedgerow.auditing.stages.attribution import Contribution, latent_shap, latent_view, strongest
from hedgerow.auditing.stages.contract import StageInput
from hedgerow.flows.rows import Rows

METRICS = tuple(
    f"{error}_{figure}"
    for error in ("fp", "fn")
    for figure in ("total", "mean_score", "mean_margin")
)
_SHOWN = 8


class HardCase(Details):
    class_name: ClassName
    score: float
    reasons: str
    columns: list[Contribution]
    latent: list[Contribution] | None = None


class ErrorSample(Details):
    """A sample's mean attributions, and its case of median score in full."""

    sample: int
    columns: list[Contribution]
    example: HardCase


class HardCaseDetails(Details):
    fp: ErrorSample | None = None
    fn: ErrorSample | None = None


def _explained(case: StageInput, errors: Rows) -> ErrorSample:
    columns = list(case.model.schema.columns)
    sample = case.sample(errors, case.effort.hard_case_rows, "hard cases")
    verdicts = case.model.judge(sample.frame)
    middle = int(np.argsort(verdicts.score, kind="stable")[len(sample) // 2])
    reasons, evidence = verdicts.explain(np.arange(len(sample)))
    values, latent = evidence.to_numpy(), None
    if view := latent_view(case.model):
        names, shares, _ = latent_shap(view, sample.frame)
        latent = strongest(names, shares[middle], _SHOWN)
    example = HardCase(
        class_name=sample.classes.names[sample.class_index[middle]],
        score=float(verdicts.score[middle]),
        reasons=reasons[middle],
        columns=strongest(columns, values[middle], _SHOWN),
        latent=latent,
    )
    return ErrorSample(
        sample=len(sample), columns=strongest(columns, values.mean(axis=0), _SHOWN), example=example
    )


def assess_errors(case: StageInput) -> Findings:
    test, verdicts, findings = case.test, case.model.judge(case.test.frame), Findings()
    samples = {}
    for name, alerted in (("fp", True), ("fn", False)):
        wrong = (verdicts.alert == alerted) & (test.attack != alerted)
        findings.add({f"{name}_total": wrong.sum()})
        if wrong.any():
            mean = verdicts.score[wrong].mean()
            margin = mean - case.model.threshold
            findings.add({f"{name}_mean_score": mean, f"{name}_mean_margin": margin})
            samples[name] = _explained(case, test.take(wrong))
    findings.details = HardCaseDetails(**samples)
    return findings
