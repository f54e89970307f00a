"""An audit that is shared among processes on this machine."""

import logging
import subprocess
import sys
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import hedgerow
from hedgerow.adapters.candidate import built_in
from hedgerow.auditing import pool
from hedgerow.auditing.stages.registry import STAGES
from hedgerow.auditing.trial import FIT, steps_of
from hedgerow.auditing.worker import PendingSteps
from hedgerow.core.options import naming_flags
from hedgerow.core.processes import remote
from hedgerow.threat.attacks.registry import ATTACKS, Attack


@pytest.fixture
def started(monkeypatch):
    """Two cores, and the list of the workers that get started."""
    workers = []
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setattr(pool, "_FEWEST_ROWS", 0)
    monkeypatch.setattr(pool, "machine_memory", lambda: 8e9)
    monkeypatch.setattr(pool, "remote", lambda threads: workers.append(1) or remote(threads))
    return workers


def test_results_equal_those_of_one_process(
    started, farm_csv, sender_only, little_effort, monkeypatch, tmp_path
):
    own = {"mine": lambda flows: (flows["duration"].fill_null(0) < 1).to_numpy() * 1.0}
    options = {"detectors": {"forest": "forest", "layered": "layered"} | own, **sender_only}
    shared = hedgerow.audit(farm_csv, out=tmp_path / "shared", **options)
    assert len(started) == 2
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert shared.summary == hedgerow.audit(farm_csv, out=tmp_path / "alone", **options).summary
    assert len(started) == 2
    for name in ("forest-42.hedge", "layered-42.hedge"):
        files = {(tmp_path / one / "models" / name).read_bytes() for one in ("shared", "alone")}
        assert len(files) == 1


def test_an_attack_that_the_program_registered_is_still_run(
    started, farm_csv, sender_only, little_effort, monkeypatch
):
    calls = []
    monkeypatch.setitem(ATTACKS, "mine", Attack(lambda *_: calls.append(1)))
    hedgerow.audit(farm_csv, detectors=["forest", "booster"], **sender_only)
    assert calls
    assert not started


@pytest.mark.parametrize("seed", range(20))
def test_every_step_is_run_once_by_a_worker_that_has_its_model(seed):
    rng, plan = np.random.default_rng(seed), SimpleNamespace(seeds=[1, 2, 3][: 1 + seed % 3])
    candidates = [built_in(name) for name in ("forest", "booster", "hardened", "layered")]
    pending = [PendingSteps(c, steps_of(plan, s, c), None) for s in plan.seeds for c in candidates]
    pending[0] = replace(pending[0], steps=pending[0].steps[3:], model="resumed")
    workers = int(rng.integers(2, 5))
    schedule, running, ran = pool.Schedule(pending, workers), {}, []
    models, fitted_by = [set() for _ in range(workers)], {(1, "forest"): None}
    while True:
        for worker in set(range(workers)) - running.keys():
            if found := schedule.next_for(worker):
                running[worker] = found
        if not running:
            break
        step, model = running.pop(worker := rng.choice(list(running)))
        key = step.seed, step.detector
        models[worker] = {one for one in models[worker] if one[0] == step.seed}
        if step.name == FIT:
            schedule.fitted(step, "fitted")
            fitted_by[key] = worker
        elif not STAGES[step.name].needs_only_model:
            assert fitted_by[key] in (worker, None)
        assert step.name == FIT or model or key in models[worker]
        models[worker].add(key)
        ran.append(step)
    assert sorted(ran, key=repr) == sorted((s for one in pending for s in one.steps), key=repr)


def evaluator(worker):
    worker.call(partial, eval)
    return lambda source: worker.call(source) or worker.answer()


def test_a_small_machine_gets_no_workers(
    started, farm_csv, sender_only, little_effort, monkeypatch
):
    monkeypatch.setattr(pool, "machine_memory", lambda: 2e9)
    assert hedgerow.audit(farm_csv, detectors=["forest", "booster"], **sender_only).summary
    assert not started


def test_a_workers_messages_and_errors_reach_the_caller(caplog, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", [*sys.path, tmp_path])
    caplog.set_level(logging.WARNING, "hedgerow")
    with naming_flags(), remote(1) as worker:
        evaluate = evaluator(worker)
        evaluate("log.info('quiet'), log.warning('%s flows', 3)")
        assert caplog.messages == ["3 flows"]
        assert evaluate("are_flags_named()")
        with pytest.raises(hedgerow.InputError, match="no detector 'x'"):
            evaluate(
                "__import__('pkgutil').resolve_name('hedgerow.detectors.registry:find_detector')('x')"
            )
        with pytest.raises(ChildProcessError, match="status -9"):
            evaluate("os.kill(os.getpid(), 9)")


def test_a_busy_worker_ends_when_its_parent_is_killed():
    script = (
        "import functools, os, time; from hedgerow.core.processes import remote\n"
        "with remote(1) as worker:\n"
        "    worker.call(functools.partial, time.sleep); worker.call(0); worker.answer()\n"
        "    worker.call(100); os.kill(os.getpid(), 9)"
    )
    # The worker shares the parent's output, so this returns only once both have ended.
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert done.returncode == -9
    assert not done.stderr
