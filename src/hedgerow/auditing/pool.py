"""Sharing an audit's steps among processes on this machine.

Detectors of one family share fitted parts, such as a network, so they stay with one worker. The
stages that need only a model come last, and a worker that has nothing left takes some of them over.
"""

from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from multiprocessing.connection import wait
from typing import Any

from hedgerow.auditing.plan import AuditPlan
from hedgerow.auditing.stages.registry import SHIPPED_STAGES, STAGES
from hedgerow.auditing.trial import FIT, Step
from hedgerow.auditing.worker import Done, PendingSteps, Worker, announce, run_here
from hedgerow.core.processes import Remote, machine_memory, remote
from hedgerow.core.threads import thread_count
from hedgerow.detectors.registry import DETECTORS, SHIPPED_DETECTORS
from hedgerow.model.contract import Model
from hedgerow.threat.attacks.registry import ATTACKS, SHIPPED_ATTACKS

_MOST_BYTES, _MOST_SHARE = 6e9, 0.6  # of the memory, for all of the workers together
_WORKER_BYTES, _COPIES_OF_THE_ROWS = 1.2e9, 3
_FEWEST_ROWS = 2_000  # with fewer, starting the workers takes longer than it saves

Family = tuple[int, str]  # for one seed


def _can_move(step: Step) -> bool:
    return step.name != FIT and STAGES[step.name].needs_only_model


def _turn(step: Step) -> tuple[bool, float]:
    """Those that can move come last, the longest of them first, so that workers end together."""
    return _can_move(step), -STAGES[step.name].cost if _can_move(step) else 0


@dataclass
class _Lane:
    """What we know of one worker."""

    seed: int | None = None
    waiting: list[Step] = field(default_factory=list)
    holds: set[str] = field(default_factory=set)  # that seed's models, by detector


class Schedule:
    """Which step each worker does next."""

    def __init__(self, pending: Sequence[PendingSteps], workers: int) -> None:
        self._lanes = [_Lane() for _ in range(workers)]
        self._unstarted: dict[Family, list[Step]] = defaultdict(list)
        for work in sorted(pending, key=lambda one: not one.candidate.fits_slowly):
            self._unstarted[work.steps[0].seed, work.candidate.family] += work.steps
        self._models = {(w.steps[0].seed, w.candidate.name): w.model for w in pending if w.model}

    def fitted(self, step: Step, model: Model) -> None:
        self._models[step.seed, step.detector] = model

    def _start_family(self, lane: _Lane) -> None:
        """One of its own seed, whose parts it has; or else of a seed that no one else has begun."""
        taken = {one.seed for one in self._lanes}
        family = min(self._unstarted, key=lambda one: (one[0] != lane.seed, one[0] in taken))
        if family[0] == lane.seed or not lane.waiting:
            lane.waiting = sorted(lane.waiting + self._unstarted.pop(family), key=_turn)

    def _take_over(self, lane: _Lane) -> None:
        for other in sorted(self._lanes, key=lambda one: -len(one.waiting)):
            for step in other.waiting:
                if _can_move(step) and (step.seed, step.detector) in self._models:
                    other.waiting.remove(step)
                    lane.waiting.append(step)
                    return

    def next_for(self, worker: int) -> tuple[Step, Model | None] | None:
        """The step, and its model if the worker lacks that. None if it has nothing to do now."""
        lane = self._lanes[worker]
        if self._unstarted and all(map(_can_move, lane.waiting)):
            self._start_family(lane)
        if not lane.waiting:
            self._take_over(lane)
        if not lane.waiting:
            return None
        step = lane.waiting.pop(0)
        if step.seed != lane.seed:
            lane.seed, lane.holds = step.seed, set()
        key = step.seed, step.detector
        model = None if step.detector in lane.holds else self._models.get(key)
        lane.holds.add(step.detector)
        if not any((s.seed, s.detector) == key for one in self._lanes for s in one.waiting):
            self._models.pop(key, None)
        return step, model


def _is_extended() -> bool:
    """Whether this program has changed a registry, which a worker would not know."""
    shipped = (SHIPPED_DETECTORS, SHIPPED_STAGES, SHIPPED_ATTACKS)
    return shipped != (DETECTORS, STAGES, ATTACKS)


def worker_count(plan: AuditPlan, pending: Sequence[PendingSteps]) -> int:
    """Searches for settings stay in one process, as they share their trials and one journal."""
    if plan.settings.tune or len(plan.rows) < _FEWEST_ROWS or _is_extended():
        return 1
    size = sum(rows.frame.estimated_size() for rows in (plan.rows, plan.test_rows) if rows)
    families = {(work.steps[0].seed, work.candidate.family) for work in pending}
    memory = min(_MOST_BYTES, _MOST_SHARE * machine_memory())
    room = int(memory // (_WORKER_BYTES + _COPIES_OF_THE_ROWS * size))
    return min(thread_count(), len(families), room)


def _run_in_workers(plan: AuditPlan, pending: Sequence[PendingSteps], count: int) -> Iterator[Done]:
    schedule = Schedule(pending, count)
    candidates = {work.candidate.name: work.candidate for work in pending}
    busy: list[Any] = []

    def hand_out(workers: list[Remote]) -> None:
        for index, worker in enumerate(workers):
            if worker not in busy and (found := schedule.next_for(index)):
                step, model = found
                announce(step)
                worker.call(step, candidates[step.detector], model)
                busy.append(worker)

    with ExitStack() as stack:
        workers = [stack.enter_context(remote(thread_count() // count)) for _ in range(count)]
        for worker in workers:
            worker.call(Worker, plan)
        hand_out(workers)
        while busy:
            finished: Any = wait(busy)[0]
            busy.remove(finished)
            done: Done = finished.answer()
            if done.model:
                schedule.fitted(done.step, done.model)
            hand_out(workers)
            yield done


def run_on_this_machine(plan: AuditPlan, pending: Sequence[PendingSteps]) -> Generator[Done]:
    """Other people's detectors stay in this process, since they may not survive pickling."""
    ours = [work for work in pending if work.candidate.family]
    if (count := worker_count(plan, ours)) > 1:
        yield from run_here(plan, [work for work in pending if not work.candidate.family])
        yield from _run_in_workers(plan, ours, count)
    else:
        yield from run_here(plan, pending)
