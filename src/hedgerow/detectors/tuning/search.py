"""The search: a Parzen estimator proposes, and a fit on a quarter of the rows prunes."""

import math
import statistics
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import optuna
from optuna.trial import TrialState

from hedgerow.core.errors import InputError
from hedgerow.core.progress import log, track
from hedgerow.detectors.job import Job
from hedgerow.detectors.registry import DETECTORS
from hedgerow.detectors.tuning.journal import Attempt, Journal, search_key
from hedgerow.detectors.tuning.spaces import SPACES, Space
from hedgerow.flows.roles import stratified_sample
from hedgerow.model.head import in_chunks
from hedgerow.model.scorer import Scorer, Tuned
from hedgerow.model.thresholds import calibrated

Fit = Callable[[Job], Scorer]
_FIRST_SHARE, _FEWEST_FIRST_ROWS = 0.25, 200
_RANDOM_TRIALS = 5  # before the estimator takes over


def _brier(scorer: Scorer, job: Job) -> float:
    """On the selection rows, over all classes if the scorer names them. It is steadier than F1."""
    rows = job.roles.selection
    if scorer.class_count:
        odds = np.concatenate([scorer.assess(part)[1] for part in in_chunks(rows.frame)])
        errors = np.square(odds - np.eye(scorer.class_count)[rows.class_index]).sum(axis=1) / 2
    else:
        errors = np.square(calibrated(job.roles, scorer).scores(rows.frame) - rows.attack)
    return float(np.average(errors, weights=rows.weight))


def _attempt(fit: Fit, job: Job, settings: dict[str, float], earlier: list[Attempt]) -> Attempt:
    """It goes on to all of the rows only if it begins as well as the median earlier trial."""
    whole = replace(job, settings=job.settings.changed(settings), earlier=None)
    size = max(_FEWEST_FIRST_ROWS, round(_FIRST_SHARE * len(job.roles.fit)))
    sample = stratified_sample(job.roles.fit, size, np.random.default_rng([job.seed, 3]))
    part = replace(whole, roles=replace(job.roles, fit=sample))
    first = loss = None
    try:
        first = _brier(fit(part), part)
        others = [one.first_loss for one in earlier if one.first_loss is not None]
        if not others or first <= statistics.median(others):
            loss = _brier(fit(whole), whole) if len(sample) < len(job.roles.fit) else first
    except InputError:  # such as a network that diverges
        if not earlier:
            raise
    return Attempt(settings=settings, first_loss=first, loss=loss)


def _propose(space: Space, earlier: list[Attempt], seed: int) -> dict[str, float]:
    """It depends only on the seed and the earlier trials, so a resumed search is the same one."""
    own_seed = int(np.random.default_rng([seed, len(earlier)]).integers(2**32))
    sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=own_seed)
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(sampler=sampler)
    for one in earlier[1:]:  # the first had the user's settings, which may be outside the space
        study.add_trial(
            optuna.create_trial(
                state=TrialState.PRUNED if one.loss is None else TrialState.COMPLETE,
                value=one.loss,
                params=one.settings,
                distributions=dict(space),
                intermediate_values={} if one.first_loss is None else {0: one.first_loss},
            )
        )
    proposed = study.ask(dict(space)).params
    return {
        name: float(f"{one:.3g}") if isinstance(one, float) else one
        for name, one in proposed.items()
    }


def search(name: str, job: Job) -> Tuned:
    """The best of `job.settings.tune` trials, of which the first changes nothing."""
    fit, path = DETECTORS[name].layers[0].fit, job.settings.journal
    space = {key: one for key, one in SPACES[name].items() if key not in job.settings.fixed}
    wanted = job.settings.tune if space else 1
    journal = Journal(path, search_key(job, name)) if path else None
    attempts = journal.read()[:wanted] if journal else []
    if attempts:
        log.info(f"Tuning {name}: resuming after {len(attempts)} of {wanted} trials")
    for _ in track(range(len(attempts), wanted), f"Tuning {name}"):
        settings = _propose(space, attempts, job.seed) if attempts else {}
        attempts.append(_attempt(fit, job, settings, attempts))
        if journal:
            journal.write(attempts)
    losses = [math.inf if one.loss is None else one.loss for one in attempts]
    found = Tuned(
        trials=len(attempts),
        pruned=losses.count(math.inf),
        settings=attempts[int(np.argmin(losses))].settings,
        loss=min(losses),
        untuned_loss=losses[0],
    )
    log.info(found.describe(name))
    return found
