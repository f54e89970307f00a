"""One seed of an audit: its split, and the steps that each detector is taken through."""

from dataclasses import dataclass

import numpy as np

from hedgerow.adapters.candidate import Candidate
from hedgerow.auditing.findings import Details, Findings
from hedgerow.auditing.plan import AuditPlan
from hedgerow.auditing.stages.contract import StageInput
from hedgerow.auditing.stages.registry import STAGES
from hedgerow.detectors.false_alarms import fit_within_max_fpr
from hedgerow.detectors.job import Job
from hedgerow.flows.roles import TrainingRoles
from hedgerow.model.contract import Model
from hedgerow.model.noise import as_deployed
from hedgerow.threat.binding import bind_policies

FIT = "fit"


class FitDetails(Details):
    seconds: float  # shared parts count in full, as if this detector were fitted alone


@dataclass(frozen=True)
class Step:
    seed: int
    detector: str
    name: str


def steps_of(plan: AuditPlan, seed: int, candidate: Candidate) -> list[Step]:
    """The fit, then every stage. A history is split only one way, so it has one run."""
    is_first = seed == plan.seeds[0]
    if candidate.sequential and not is_first:
        return []
    stages = [
        name
        for name, one in STAGES.items()
        if (one.keeps_order or not candidate.sequential) and (is_first or not one.first_seed_only)
    ]
    return [Step(seed, candidate.name, name) for name in (FIT, *stages)]


class Trial:
    """With `sequential`, its rows are the history in time order, and not distinct flows."""

    def __init__(self, plan: AuditPlan, seed: int, sequential: bool = False) -> None:
        self.plan, self.seed, self.sequential = plan, seed, sequential
        history = plan.history if sequential else None
        self.split = history.split if history else plan.split(seed)
        self.notes = history.notes if history else []
        self.schema = (history or plan).schema.model_copy(update={"seed": seed})
        self.job = self._job_on(self.split.training)

    def _job_on(self, roles: TrainingRoles) -> Job:
        plan, schema, specs = self.plan, self.schema, {} if self.sequential else self.plan.specs
        policies = bind_policies(specs, roles.fit.frame, schema.columns, schema.profile)
        return Job(roles, schema, policies, plan.settings, plan.local_net)

    def _build(self, candidate: Candidate, job: Job) -> Model:
        plan, learns = self.plan, not candidate.already_fitted
        if candidate.name == plan.baseline and not learns:
            return candidate.build(job)  # as it is deployed, whatever threshold the others get
        model = fit_within_max_fpr(candidate.build, job, learns=learns)
        if plan.threshold is not None and (candidate.already_fitted or plan.threshold_for_all):
            return model.at_threshold(plan.threshold)
        return model

    def fit(self, candidate: Candidate) -> tuple[Model, Findings]:
        start = self.job.clock()
        model = self._build(candidate, self.job)
        return model, Findings(
            details=FitDetails(seconds=self.job.clock() - start), notes=self.notes
        )

    def assess(self, candidate: Candidate, model: Model, stage: str) -> Findings | None:
        plan, rng = self.plan, np.random.default_rng([self.seed, *stage.encode()])

        def shown(one: Model) -> Model:
            return one if STAGES[stage].noiseless else as_deployed(one, rng)

        case = StageInput(
            model=shown(model),
            job=self.job,
            split=self.split,
            effort=plan.effort,
            device_column=plan.device_column,
            traffic=plan.traffic,
            shortcuts=plan.shortcuts,
            fits_slowly=candidate.fits_slowly,
            hardened=candidate.hardened,
            later=(plan.rows, plan.later) if plan.later else None,
            is_paired=plan.baseline is not None,
            refit=None
            if candidate.already_fitted
            else lambda job: shown(self._build(candidate, job)),
            job_on=self._job_on,
        )
        return STAGES[stage].assess(case)
