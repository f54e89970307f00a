"""Running every step of an audit once, reusing those that an interrupted run finished."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from hedgerow.adapters.candidate import Candidate
from hedgerow.auditing.checkpoints import Checkpoints
from hedgerow.auditing.cluster import run_on_cluster
from hedgerow.auditing.findings import Findings
from hedgerow.auditing.plan import AuditPlan
from hedgerow.auditing.pool import run_on_this_machine
from hedgerow.auditing.stages.registry import STAGES
from hedgerow.auditing.trial import FIT, Step, steps_of
from hedgerow.auditing.worker import PendingSteps
from hedgerow.core.progress import bar, log
from hedgerow.model.contract import Model


@dataclass
class Outcomes:
    findings: dict[Step, Findings | None] = field(default_factory=dict)
    models: dict[Step, Model | Path] = field(default_factory=dict)  # a path, where it is on disk
    _tables: dict[tuple[str, int], dict[str, pl.DataFrame]] = field(default_factory=dict)

    def add(self, step: Step, findings: Findings | None) -> None:
        """Tables of flows are set apart, as the results hold none."""
        self.findings[step] = findings and findings.model_copy(update={"tables": {}})
        tables = self._tables.setdefault((step.detector, step.seed), {})
        tables.update(findings.tables if findings else {})

    def tables_of(self, detector: str) -> list[dict[str, pl.DataFrame]]:
        """For each of its seeds, from the lowest."""
        return [self._tables[key] for key in sorted(self._tables) if key[0] == detector]


def _unfinished(
    plan: AuditPlan, candidates: Sequence[Candidate], kept: Checkpoints | None, outcomes: Outcomes
) -> Iterator[PendingSteps]:
    """Others' detectors are never reused, since nothing says whether they have changed."""
    for seed in plan.seeds:
        # Those that share a split go together.
        for candidate in sorted(candidates, key=lambda one: not one.sequential):
            steps, model = steps_of(plan, seed, candidate), None
            if kept and steps and candidate.built_in and kept.findings(steps[0]):
                model = kept.model(steps[0])
            if kept and model:
                outcomes.models[steps[0]] = kept.model_path(steps[0])
                for step in steps:
                    if found := kept.findings(step):
                        outcomes.add(step, found)
                log.info(f"Seed {seed}: resuming {candidate.name} from its finished stages")
            if left := [step for step in steps if step not in outcomes.findings]:
                yield PendingSteps(candidate, left, model)


def run_steps(
    plan: AuditPlan,
    candidates: Sequence[Candidate],
    kept: Checkpoints | None,
    scheduler: str | None,
) -> Outcomes:
    """With `kept`, finished steps and models go there, and the outcomes hold only their paths."""
    outcomes, shown = Outcomes(), 0.0
    pending = list(_unfinished(plan, candidates, kept, outcomes))
    resumable = {candidate.name for candidate in candidates if candidate.built_in}
    costs = {
        step: one.fit_cost if step.name == FIT else STAGES[step.name].cost
        for seed in plan.seeds
        for one in candidates
        for step in steps_of(plan, seed, one)
    }
    finishing = (
        run_on_cluster(plan, pending, scheduler)
        if scheduler
        else run_on_this_machine(plan, pending)
    )
    with closing(finishing), bar("Audit", sum(costs.values())) as advance:
        for done in finishing:
            outcomes.add(done.step, done.findings)
            if kept and done.findings and done.step.detector in resumable:
                kept.keep(done.step, done.findings, done.model)
            if done.model:
                outcomes.models[done.step] = kept.model_path(done.step) if kept else done.model
            finished = sum(costs[step] for step in outcomes.findings)
            advance(finished - shown)
            shown = finished
    return outcomes
