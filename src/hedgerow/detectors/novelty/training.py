"""Fitting `novelty` on the benign flows of a history."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from hedgerow.core.errors import InputError, listed
from hedgerow.core.options import option
from hedgerow.core.quantities import DAY, HOUR
from hedgerow.detectors.job import Job
from hedgerow.detectors.novelty.learning import has_habits, identified, learn
from hedgerow.detectors.novelty.listing import missing_context
from hedgerow.detectors.novelty.model import NoveltyModel, NoveltyParameters
from hedgerow.flows.addresses import local_networks
from hedgerow.flows.benign_history import BenignHistory
from hedgerow.flows.context import is_flow
from hedgerow.flows.dataset import Flows
from hedgerow.flows.spool import Spool
from hedgerow.model.schema import InputSchema

_HELD_OUT = 0.25  # the latest share of training, on which the false-alarm rate is measured


def _between(rows: Spool, start: int, end: int) -> Iterator[pl.DataFrame]:
    for part in rows:
        yield part[max(start, 0) : max(end, 0)]
        start, end = start - part.height, end - part.height


def _within_max_fpr(model: NoveltyModel, max_fpr: float, flows: Spool) -> NoveltyModel:
    """Never lowered: a rate that the default already meets is no reason to alert on more."""
    start = round(flows.rows * (1 - _HELD_OUT))
    runs, directory = identified(_between(flows, 0, start), model.local_networks)
    early, late = Spool(runs), pl.concat(_between(flows, start, flows.rows))
    if late.filter(is_flow).is_empty() or not has_habits(early):
        raise InputError(
            f"There are too few flows to measure {option('max_fpr')} on the latest quarter."
        )
    verdicts = model.with_baseline(learn(early, directory)).judge(late)
    strengths = np.sort(verdicts.strengths[verdicts.is_flow].max(axis=1))
    highest_silenced = strengths[len(strengths) - 1 - int(max_fpr * len(strengths))]
    cut = max(1.0, float(np.nextafter(highest_silenced, np.inf)))
    return replace(model, parameters=model.parameters.model_copy(update={"cut": cut}))


def _ranges(seen: Spool, schema: InputSchema) -> dict[str, tuple[float, float]]:
    sizes = {
        "duration": pl.col("duration"),
        "orig_ip_bytes": pl.when("inbound").then("received").otherwise("sent"),
        "resp_ip_bytes": pl.when("inbound").then("sent").otherwise("received"),
    }
    runs = seen.frames(["event", "inbound", "duration", "sent", "received"])
    flows = pl.concat(run.filter(is_flow).select(**sizes) for run in runs)
    return {
        name: flows.select(low=pl.quantile(name, 0.05), high=pl.quantile(name, 0.95)).row(0)
        for name in sizes
        if name in schema.columns and flows.height
    }


def _cautions(model: NoveltyModel, history: BenignHistory, seen: Spool) -> tuple[str, ...]:
    cautions = []
    if history.left_out:
        cautions.append(f"{history.left_out:,} flows that are not labelled benign were left out.")
    runs = seen.frames(["event", "ours"])
    if foreign := sum(run.filter(is_flow, ~pl.col("ours")).height for run in runs):
        cautions.append(
            f"{foreign:,} flows have no device at either end; see {option('local_net')}."
        )
    if not (period := history.period()):
        cautions.append("The flows have no times, so no rate, total or silence is watched.")
    elif (seconds := period[1] - period[0]) < DAY:
        cautions.append(
            f"The flows cover {seconds / HOUR:.1f} hours. Daily and weekly tasks that fall outside "
            "them will be reported as new; a week is best."
        )
    cautions += missing_context(model.parameters.baseline)
    if model.parameters.cut > 1:
        cautions.append(
            f"{option('max_fpr')} raised the threshold from 0.5 to {model.threshold:.3f}, "
            "so weaker alerts are not reported."
        )
    return tuple(cautions)


def _fit(
    history: BenignHistory, schema: InputSchema, local_net: Sequence[str], max_fpr: float | None
) -> NoveltyModel:
    local = local_networks(local_net)
    runs, directory = identified(history.rows, local)
    seen = Spool(runs)
    if not any(run["ours"].any() for run in seen.frames(["ours"])):
        raise InputError(
            f"No flow has an address in {listed(local.ranges)}; "
            f"name the farm's own networks with {option('local_net')}."
        )
    parameters = NoveltyParameters(
        card=schema.summarising(history.columns("duration", "orig_ip_bytes", "resp_ip_bytes")),
        local_net=local.ranges,
        baseline=learn(seen, directory),
        benign=history.class_name,
        ranges=_ranges(seen, schema),
    )
    model = NoveltyModel(parameters)
    model = model if max_fpr is None else _within_max_fpr(model, max_fpr, history.rows)
    return replace(model, cautions=_cautions(model, history, seen))


def fit_novelty(job: Job) -> NoveltyModel:
    return _fit(BenignHistory.of(job.roles.fit), job.schema, job.local_net, job.settings.max_fpr)


def train_novelty(
    flows: Flows, schema: InputSchema, local_net: Sequence[str], max_fpr: float | None
) -> NoveltyModel:
    model = _fit(BenignHistory.read(flows), schema, local_net, max_fpr)
    model.log_what_was_learnt()
    return model
