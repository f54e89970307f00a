"""Gaussian noise on each policy's mutable columns (equation 6 of the stress-testing paper)."""

import numpy as np

from hedgerow.auditing.findings import Details, Findings
from hedgerow.auditing.stages.contract import StageInput, repeats
from hedgerow.auditing.stages.metrics import decision_metrics
from hedgerow.flows.profile import ACTIONS
from hedgerow.threat.cohorts import cohort_of
from hedgerow.threat.policy import Policy

SIGMAS = (0.0, 0.2, 0.5, 1.0)
METRICS = ("f1", "fpr", "fnr", "mcc")
_ENOUGH_ROWS = 10_000


def has_noise(policy: Policy) -> bool:
    """`sender` only joins other policies, and noise cuts no flow into pieces."""
    return policy.is_provable and policy.actions != set(ACTIONS)


class NoiseDetails(Details):
    rows: int


def assess_noise(case: StageInput) -> Findings:
    """Noise seeds are averaged here, so that only model seeds count as repetitions."""
    findings = Findings()
    rows = case.sample(case.test, case.effort.noise_rows, "noise rows")
    model = case.model
    clean = decision_metrics(rows.attack, model.judge(rows.frame).alert)
    for policy in filter(has_noise, case.job.policies):
        cohort, rng = cohort_of(policy, rows.frame), case.rng("noise", policy.name)
        findings.add({name: clean[name] for name in METRICS}, policy.name, SIGMAS[0])
        for sigma in SIGMAS[1:]:
            runs = [
                decision_metrics(rows.attack, model.judge(cohort.noisy(sigma, rng)).alert)
                for _ in range(repeats(policy, case.effort.noise_seeds, len(rows), _ENOUGH_ROWS))
            ]
            means = {
                name: float(np.mean([run[name] or 0.0 for run in runs]))
                for name in METRICS
                if clean[name] is not None
            }
            findings.add(means, policy.name, sigma)
    findings.details = NoiseDetails(rows=len(rows))
    return findings
