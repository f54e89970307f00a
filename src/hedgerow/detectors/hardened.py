"""`hardened`: a booster that cannot be evaded under its policies."""

from hedgerow.core.options import option
from hedgerow.detectors.booster import boost
from hedgerow.detectors.job import Job
from hedgerow.flows.encoding import Encoder
from hedgerow.model.tree_scorer import TreeScorer
from hedgerow.threat.formula import Trend
from hedgerow.threat.policy import trends
from hedgerow.trees import Forest


def hardened_encoder(job: Job) -> tuple[Encoder, set[str]]:
    """Only columns that a sender cannot move or can only raise; and which those last are."""
    moves = trends(job.policies)
    rising = {name for name, trend in moves.items() if trend == Trend.UP}
    usable = {
        name: kind for name, kind in job.columns.items() if name in rising or not moves.get(name)
    }
    return Encoder.for_trees(job.roles.fit.frame, usable, lowest=rising), rising


def why_not_hardened(job: Job) -> str | None:
    if not job.policies:
        return f"no policy says which columns a sender can change (see {option('mutable')})"
    if not hardened_encoder(job)[0].sources:
        return "its policies leave no column to learn from"
    return None


def fit_hardened(job: Job) -> TreeScorer:
    """Every tree rises with every column that padding can raise, so padding never helps."""
    encoder, rising = hardened_encoder(job)
    booster = boost(
        job,
        encoder,
        job.roles.fit,
        rounds=job.settings.booster.trees,
        monotone_constraints=[int(name in rising) for name in encoder.sources],
    )
    return TreeScorer(encoder, Forest.from_lightgbm(booster))
