"""Running an audit's steps in one process, which may be the user's own."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from hedgerow.adapters.candidate import Candidate
from hedgerow.auditing.findings import Findings
from hedgerow.auditing.plan import AuditPlan
from hedgerow.auditing.trial import FIT, Step, Trial
from hedgerow.core.progress import log
from hedgerow.model.contract import Model


@dataclass(frozen=True)
class PendingSteps:
    """One detector's unfinished steps for one seed. `model` is set if its fit is finished."""

    candidate: Candidate
    steps: list[Step]
    model: Model | None


class Done(NamedTuple):
    step: Step
    findings: Findings | None
    model: Model | None  # for a fit of a built-in detector


class Worker:
    """It keeps one seed's trial and models, so that steps share the split and the fitted parts."""

    def __init__(self, plan: AuditPlan) -> None:
        self._plan = plan
        self._trial: Trial | None = None
        self._models: dict[str, Model] = {}

    def _trial_for(self, seed: int, sequential: bool) -> Trial:
        if not self._trial or (self._trial.seed, self._trial.sequential) != (seed, sequential):
            self._trial, self._models = None, {}  # frees the last seed's rows first
            self._trial = Trial(self._plan, seed, sequential)
        return self._trial

    def __call__(self, step: Step, candidate: Candidate, model: Model | None) -> Done:
        """`model` is needed only where this worker has not yet seen it."""
        trial = self._trial_for(step.seed, candidate.sequential)
        if step.name == FIT:
            self._models[candidate.name], findings = trial.fit(candidate)
            return Done(
                step, findings, self._models[candidate.name] if candidate.built_in else None
            )
        if model:
            self._models[candidate.name] = model
        return Done(step, trial.assess(candidate, self._models[candidate.name], step.name), None)


def announce(step: Step) -> None:
    if step.name == FIT:
        log.info(f"Seed {step.seed}: {step.detector}")


def run_here(plan: AuditPlan, pending: Iterable[PendingSteps]) -> Iterator[Done]:
    worker = Worker(plan)
    for work in pending:
        for step in work.steps:
            announce(step)
            yield worker(step, work.candidate, work.model)
