"""Running an audit's steps on a Dask cluster."""

import threading
import uuid
from collections.abc import Generator, Iterable
from typing import Any

from hedgerow.adapters.candidate import Candidate
from hedgerow.auditing.findings import Findings
from hedgerow.auditing.plan import AuditPlan
from hedgerow.auditing.trial import FIT, Step, Trial
from hedgerow.auditing.worker import Done, PendingSteps
from hedgerow.core.cluster import connect, share
from hedgerow.model.contract import Model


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
    plan: AuditPlan, pending: Iterable[PendingSteps], address: str
) -> Generator[Done]:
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
