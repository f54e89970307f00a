"""Fitting `novelty` on the benign flows of a history."""

from dataclasses import replace

import numpy as np
import polars as pl

from hedgerow.core.errors import InputError, listed
from hedgerow.core.options import option
from hedgerow.detectors.job import Job
from hedgerow.detectors.novelty.learning import identified, learn
from hedgerow.detectors.novelty.listing import missing_context
from hedgerow.detectors.novelty.measures import is_habitual
from hedgerow.detectors.novelty.model import NoveltyModel, NoveltyParameters
from hedgerow.flows.addresses import local_networks
from hedgerow.flows.connections import observe
from hedgerow.flows.context import is_flow
from hedgerow.model.schema import InputSchema

_HELD_OUT = 0.25  # the latest share of training, on which the false-alarm rate is measured
_FULL_DAY = 86_400


def _within_max_fpr(model: NoveltyModel, max_fpr: float, flows: pl.DataFrame) -> NoveltyModel:
    """Never lowered: a rate that the default already meets is no reason to alert on more."""
    start, local = round(flows.height * (1 - _HELD_OUT)), model.local_networks
    early, late = flows[:start], flows[start:]
    if late.filter(is_flow).is_empty() or observe(early, local).filter(is_habitual).is_empty():
        raise InputError(
            f"There are too few flows to measure {option('max_fpr')} on the latest quarter."
        )
    verdicts = model.with_baseline(learn(*identified(early, local))).judge(late)
    strengths = np.sort(verdicts.strengths[verdicts.is_flow].max(axis=1))
    highest_silenced = strengths[len(strengths) - 1 - int(max_fpr * len(strengths))]
    cut = max(1.0, float(np.nextafter(highest_silenced, np.inf)))
    return replace(model, parameters=model.parameters.model_copy(update={"cut": cut}))


def _ranges(seen: pl.DataFrame, schema: InputSchema) -> dict[str, tuple[float, float]]:
    sizes = {
        "duration": pl.col("duration"),
        "orig_ip_bytes": pl.when("inbound").then("received").otherwise("sent"),
        "resp_ip_bytes": pl.when("inbound").then("sent").otherwise("received"),
    }
    return {
        name: seen.select(
            low=values.filter(is_flow).quantile(0.05), high=values.filter(is_flow).quantile(0.95)
        ).row(0)
        for name, values in sizes.items()
        if name in schema.columns and seen["event"].has_nulls()
    }


def _cautions(model: NoveltyModel, seen: pl.DataFrame, left_out: int) -> tuple[str, ...]:
    cautions = []
    if left_out:
        cautions.append(f"{left_out:,} flows that are not labelled benign were left out.")
    if foreign := seen.select((is_flow & ~pl.col("ours")).sum()).item():
        cautions.append(
            f"{foreign:,} flows have no device at either end; see {option('local_net')}."
        )
    times = seen["time"].drop_nulls()
    if times.is_empty():
        cautions.append("The flows have no times, so no rate, total or silence is watched.")
    elif (span := times[-1] - times[0]) < _FULL_DAY:
        cautions.append(
            f"The flows cover {span / 3600:.1f} hours. Daily and weekly tasks that fall outside "
            "them will be reported as new; a week is best."
        )
    cautions += missing_context(model.parameters.baseline)
    if model.parameters.cut > 1:
        cautions.append(
            f"{option('max_fpr')} raised the threshold from 0.5 to {model.threshold:.3f}, "
            "so weaker alerts are not reported."
        )
    return tuple(cautions)


def fit_novelty(job: Job) -> NoveltyModel:
    history, local, max_fpr = job.roles.fit, local_networks(job.local_net), job.settings.max_fpr
    if not (is_benign := history.benign).any():
        raise InputError("novelty learns from benign flows, and there are none to learn from.")
    flows = history.frame if is_benign.all() else history.frame.filter(is_benign)
    seen, directory = identified(flows, local)
    if not seen["ours"].any():
        raise InputError(
            f"No flow has an address in {listed(local.ranges)}; "
            f"name the farm's own networks with {option('local_net')}."
        )
    parameters = NoveltyParameters(
        card=job.schema.summarising(
            flows.select(pl.col("^(duration|.*_ip_bytes)$").filter(is_flow))
        ),
        local_net=local.ranges,
        baseline=learn(seen, directory),
        benign=history.classes.names[0] if history.classes.benign == 1 else "benign",
        ranges=_ranges(seen, job.schema),
    )
    model = NoveltyModel(parameters)
    model = model if max_fpr is None else _within_max_fpr(model, max_fpr, flows)
    left_out = history.frame.filter(~is_benign, is_flow)
    return replace(model, cautions=_cautions(model, seen, left_out.height))
