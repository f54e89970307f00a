"""Where an audit's steps run: in this process, or on a Dask cluster. The steps are the same."""

import threading
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from hedgerow.adapters.candidate import Candidate
from hedgerow.auditing.findings import Findings
from hedgerow.auditing.plan import AuditPlan
from hedgerow.auditing.trial import FIT, Step, Trial
from hedgerow.core.cluster import connect, share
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


def run_here(plan: AuditPlan, pending: Iterator[PendingSteps]) -> Iterator[Done]:
    trial = None
    for work in pending:
        seed, model = work.steps[0].seed, work.model
        if trial is None or (trial.seed, trial.sequential) != (seed, work.candidate.sequential):
            trial = None  # frees the last seed's rows first
            trial = Trial(plan, seed, work.candidate.sequential)
        log.info(f"Seed {seed}: {work.candidate.name}")
        for step in work.steps:
            if step.name == FIT:
                model, findings = trial.fit(work.candidate)
                yield Done(step, findings, model if work.candidate.built_in else None)
            elif model:
                yield Done(step, trial.assess(work.candidate, model, step.name), None)


class _Latest:
    """A worker's last trial, so that its steps share the split and the fitted parts."""

    lock = threading.Lock()
    key: tuple[str, int, bool] | None = None
    trial: Trial


def _trial(run: str, plan: AuditPlan, seed: int, sequential: bool) -> Trial:
    with _Latest.lock:
        if _Latest.key != (run, seed, sequential):
            _Latest.trial, _Latest.key = Trial(plan, seed, sequential), (run, seed, sequential)
        return _Latest.trial


def _fit(run: str, plan: AuditPlan, candidate: Candidate, seed: int) -> tuple[Model, Findings]:
    return _trial(run, plan, seed, candidate.sequential).fit(candidate)


def _report_fit(fitted: tuple[Model, Findings], step: Step, built_in: bool) -> Done:
    return Done(step, fitted[1], fitted[0] if built_in else None)


def _assess(
    run: str, plan: AuditPlan, candidate: Candidate, fitted: tuple[Model, Any], step: Step
) -> Done:
    trial = _trial(run, plan, step.seed, candidate.sequential)
    return Done(step, trial.assess(candidate, fitted[0], step.name), None)


def run_on_cluster(
    plan: AuditPlan, pending: Iterator[PendingSteps], address: str
) -> Iterator[Done]:
    """The scheduler holds every input, so it can rerun whatever a lost worker had."""
    with connect(address) as client:
        from distributed import as_completed

        run, shared, futures = uuid.uuid4().hex, share(client, plan), []
        for work in pending:
            seed, candidate = work.steps[0].seed, share(client, work.candidate)
            options = {"pure": False, "priority": -plan.seeds.index(seed)}
            if work.model:
                fitted = share(client, (work.model, None))
            else:
                fitted = client.submit(_fit, run, shared, candidate, seed, **options)
            for step in work.steps:
                task: tuple[Any, ...] = (_assess, run, shared, candidate, fitted, step)
                if step.name == FIT:
                    task = (_report_fit, fitted, step, bool(work.candidate.built_in))
                futures.append(client.submit(*task, **options))
        for future in as_completed(futures, loop=client.loop):
            yield future.result()
