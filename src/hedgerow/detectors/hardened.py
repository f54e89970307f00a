"""`hardened`: a booster that no action of the sender can evade."""

from functools import partial
from typing import NamedTuple

import numpy as np

from hedgerow.core.options import option
from hedgerow.detectors.booster import boost
from hedgerow.detectors.job import Job
from hedgerow.flows.encoding import Encoder
from hedgerow.flows.meanings import PAYLOAD, WITH_HEADERS
from hedgerow.flows.quantities import Quantity
from hedgerow.model.hardened_scorer import HardenedScorer, encode
from hedgerow.threat.formula import Trend
from hedgerow.threat.guarantee import policies_to_prove
from hedgerow.threat.layout import Layout
from hedgerow.threat.policy import quantity_trend, trends
from hedgerow.trees import Forest

_CANNOT_FALL = (Trend.FIXED, Trend.UP)


class _Inputs(NamedTuple):
    encoder: Encoder
    quantities: tuple[Quantity, ...]
    can_rise: list[bool]  # for each column of the matrix


def _unreliable(layout: Layout) -> set[str]:
    """Columns that name the other host, or that hold only its headers beside a known payload."""
    has_payload = bool(layout.total(PAYLOAD, "reply"))
    return {
        name
        for name, one in layout.meanings.items()
        if one.names_the_other_host
        or (has_payload and one.side == "reply" and one.measure in WITH_HEADERS)
    }


def hardened_inputs(job: Job) -> _Inputs:
    return job.once("hardened inputs", _choose_inputs)


def _choose_inputs(job: Job) -> _Inputs:
    """Only what a sender cannot move, or can only raise."""
    policies = policies_to_prove(job.policies)
    frame, moves = job.roles.fit.frame, trends(policies)
    left_out = _unreliable(Layout.of(job.columns, job.schema.profile))
    dropped, constrained = columns_to_change(job)
    usable = {name: kind for name, kind in job.columns.items() if name not in dropped}
    encoder = Encoder.for_trees(frame, usable, lowest=set(constrained)).coarsened(frame)
    derived = {
        one: trend
        for policy in policies
        for one in policy.invariants
        if (trend := quantity_trend(one, policies)) in _CANNOT_FALL
        and set(one.columns) <= job.columns.keys() - left_out
        and len(np.unique(one(frame))) > 1
    }
    rising = [*map(moves.get, encoder.sources), *derived.values()]
    return _Inputs(encoder, tuple(derived), list(map(bool, rising)))


def columns_to_change(job: Job) -> tuple[list[str], list[str]]:
    """The columns to drop, and those that may stay if a higher value never lowers the score."""
    moves = trends(policies_to_prove(job.policies))
    left_out = _unreliable(Layout.of(job.columns, job.schema.profile))
    drop = [
        name
        for name in job.columns
        if name in left_out or moves.get(name, Trend.FIXED) not in _CANNOT_FALL
    ]
    return drop, [name for name in job.columns if moves.get(name) and name not in drop]


def why_not_hardened(job: Job) -> str | None:
    if not policies_to_prove(job.policies):
        return (
            "no policy that a proof can cover says which of its columns a sender can change "
            f"(see {option('mutable')})"
        )
    if not hardened_inputs(job).can_rise:
        return "its policies leave no column to learn from"
    return None


def fit_hardened(job: Job) -> HardenedScorer:
    """Every tree rises with every input that a sender can raise, so no action ever helps."""
    encoder, quantities, can_rise = hardened_inputs(job)
    booster = boost(
        job,
        partial(encode, encoder, quantities),
        job.roles.fit,
        rounds=job.settings.booster.trees,
        monotone_constraints=list(map(int, can_rise)),
    )
    return HardenedScorer(encoder, Forest.from_lightgbm(booster), quantities)
