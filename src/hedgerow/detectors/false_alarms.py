"""Thresholds that keep a false-alarm rate with 95% confidence, from cross-fitted scores."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from hedgerow.core.arrays import Bools, Floats, Ints
from hedgerow.core.errors import InputError
from hedgerow.core.options import option
from hedgerow.core.quantities import percent
from hedgerow.detectors.job import Job
from hedgerow.flows.roles import TrainingRoles, folds_of
from hedgerow.flows.rows import Rows
from hedgerow.model.contract import Model
from hedgerow.model.head import Head
from hedgerow.model.noise import mechanism_of
from hedgerow.model.thresholds import allowed_false_alarms, lowest_rate, threshold_passing
from hedgerow.sharing.randomised_response import RandomisedResponse

_FOLDS = 3
_SMALLEST_THRESHOLD = 1e-300


def _benign(roles: TrainingRoles) -> Rows:
    rows = roles.joined()
    return rows.take(~rows.attack).distinct()


def _rounded_up(rate: float) -> float:
    """To two significant figures, so that the rate in a message is itself accepted."""
    unit = 10.0 ** (math.floor(math.log10(rate)) - 1)
    return math.ceil(rate / unit) * unit


def require_resolvable(job: Job, heads: int = 1) -> None:
    max_fpr, flows = job.settings.max_fpr, len(_benign(job.roles))
    if max_fpr is not None and max_fpr < (lowest := lowest_rate(flows, heads)):
        shown = np.format_float_positional(_rounded_up(lowest), 2, fractional=False, trim="-")
        raise InputError(
            f"{option('max_fpr')} is too low for these rows: with {flows:,} distinct benign flows "
            f"to set the threshold on, the lowest rate that can be kept with 95% confidence is "
            f"{shown}. Ask for that, or give more benign flows."
        )


def why_too_noisy(job: Job, mechanism: RandomisedResponse | None = None) -> str | None:
    """Of a private model: this one's `mechanism`, or that which the job would give."""
    if (max_fpr := job.settings.max_fpr) is None:
        return None
    private, classes = job.settings.private, len(job.roles.fit.classes.names)
    mechanism = mechanism or RandomisedResponse(classes + private.spare_symbols, private.epsilon)
    if mechanism.rate_before_noise(max_fpr) >= lowest_rate(len(_benign(job.roles))):
        return None
    return (
        f"at epsilon {mechanism.epsilon:g} its noise alone may flag "
        f"{percent(1 - mechanism.truth_probability)} of benign flows, which leaves no room "
        f"within {option('max_fpr')}"
    )


def _fold_jobs(job: Job) -> list[tuple[Job, Ints]]:
    """Jobs that each lack a part of the fit rows, with the hashes of that part."""
    fit = job.roles.fit
    fold = folds_of(fit, _FOLDS, job.seed)
    base = replace(job, earlier=None, predicts_classes=False)  # an earlier job saw every fold
    return [
        (
            replace(base, roles=replace(job.roles, fit=fit.take(fold != index))),
            fit.feature_hash[fold == index],
        )
        for index in range(_FOLDS)
    ]


def _scores(model: Model, rows: Rows) -> Floats:
    return np.stack([head.scores(rows.frame) for head in model.heads])


def _as_if_new(build: Callable[[Job], Model], job: Job, benign: Rows, own: Floats) -> Floats:
    """Each flow's score from a model that was fitted without it, where that is the higher one.

    The model's own score counts too, since its scale may differ a little from the folds'.
    """
    scores = own.copy()
    for fold, left_out in job.once("folds", _fold_jobs):
        if (held := np.isin(benign.feature_hash, left_out)).any():
            scores[:, held] = np.maximum(own[:, held], _scores(build(fold), benign.take(held)))
    return scores


def _thresholds(scores: Floats, rows: Ints, max_fpr: float) -> Iterator[float]:
    """From the last head to the first, which gets all that the others leave of equal shares."""
    # Each further threshold that is read off the same rows costs one false alarm.
    allowed = max(allowed_false_alarms(int(rows.sum()), max_fpr) - (len(scores) - 1), 0)
    alerted: Bools = np.zeros(len(rows), bool)
    for used, own in enumerate(scores[::-1], 1):
        left = allowed * used // len(scores) - int(rows[alerted].sum())
        yield (threshold := threshold_passing(own[~alerted], rows[~alerted], left))
        alerted |= own >= threshold


def _limited(
    heads: Sequence[Head], own: Floats, new: Floats, count: Ints, max_fpr: float
) -> list[Head]:
    """The rate holds for distinct flows, and for all rows, where a repeat is not a new flow."""
    by_flows = list(_thresholds(new, np.ones_like(count), max_fpr))
    by_rows = list(_thresholds(np.where(count > 1, own, new), count, max_fpr))
    highest = np.maximum(by_flows, by_rows).clip(_SMALLEST_THRESHOLD)[::-1]
    return [replace(head, threshold=float(one)) for head, one in zip(heads, highest, strict=True)]


def fit_within_max_fpr(build: Callable[[Job], Model], job: Job, *, learns: bool = True) -> Model:
    """What `build` makes, at the job's `max_fpr` if it has one. Every benign flow counts.

    A model that `learns` from the job's rows is fitted again for each fold of them.
    """
    model, max_fpr = build(job), job.settings.max_fpr
    if max_fpr is None or model.is_sequential:
        return model
    require_resolvable(job, len(model.heads))
    if mechanism := mechanism_of(model):
        if why := why_too_noisy(job, mechanism):
            raise InputError(f"This private model cannot keep that rate: {why}.")
        max_fpr = mechanism.rate_before_noise(max_fpr)
    benign = _benign(job.roles)
    own = _scores(model, benign)
    new = _as_if_new(build, job, benign, own) if learns else own
    return model.with_heads(_limited(model.heads, own, new, benign.count, max_fpr))
