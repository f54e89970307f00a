"""From flows to a deployable model: fit each layer, calibrate it, and add a class predictor."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from hedgerow.core.errors import InputError, listed
from hedgerow.core.options import option
from hedgerow.core.progress import log
from hedgerow.detectors.booster import fit_class_predictor
from hedgerow.detectors.false_alarms import fit_within_max_fpr, require_resolvable
from hedgerow.detectors.job import Job
from hedgerow.detectors.proofs import with_proof
from hedgerow.detectors.registry import (
    DEFAULT_WITH_LABELS,
    DEFAULT_WITHOUT_LABELS,
    Layer,
    find_detector,
)
from hedgerow.detectors.settings import Settings
from hedgerow.detectors.tuning.jobs import choices, tuned_job
from hedgerow.explain.benign_summary import BenignSummary
from hedgerow.flows.census import take_census
from hedgerow.flows.dataset import Flows
from hedgerow.flows.encoding import Encoder
from hedgerow.flows.history import is_unlabelled, missing_endpoints
from hedgerow.flows.roles import TrainingRoles, training_roles
from hedgerow.model.contract import Model
from hedgerow.model.flow_model import FlowModel
from hedgerow.model.head import Head
from hedgerow.model.noise import as_deployed
from hedgerow.model.schema import InputSchema
from hedgerow.model.thresholds import calibrated, cap_added_false_alarms
from hedgerow.threat.binding import PolicyName, bind_policies, choose_policies
from hedgerow.threat.guarantee import policies_to_prove


def assemble(name: str, job: Job, heads: Sequence[Head]) -> FlowModel:
    fit, scorer = job.roles.fit, heads[0].scorer
    needs_predictor = not (fit.classes.are_plain or scorer.class_count)
    # Someone else's detector is not given classes that it does not have.
    adds_predictor = needs_predictor and job.predicts_classes and scorer.stored_as
    return FlowModel(
        name=name,
        input_schema=job.once("summaries", lambda _: job.schema.summarising(fit.frame, fit.count)),
        layers=tuple(heads),
        class_names=fit.classes.names,
        benign_classes=fit.classes.benign,
        class_predictor=job.once("classes", fit_class_predictor) if adds_predictor else None,
        benign_summary=BenignSummary.of(
            fit.frame.filter(~fit.attack), job.columns, scorer.margin, coarse=bool(scorer.stored_as)
        ),
    )


def _fit_head(layer: Layer, job: Job) -> Head:
    head = calibrated(
        job.roles,
        layer.fit(tuned_job(layer, job)),
        paper_rows=layer.paper_rows,
        shifts=layer.shifts,
    )
    return with_proof(head, job.policies) if layer.proved else head


def _something_varies(job: Job) -> bool:
    """The first column usually answers it."""
    frame = job.roles.fit.frame
    return any(
        Encoder.as_in_paper(frame, {name: kind}, scaled=False).coarsened(frame).sources
        for name, kind in job.columns.items()
    )


def fit_model(name: str, job: Job) -> Model:
    """A built-in detector, by its name in the registry."""
    detector = find_detector(name)
    if detector.fit_model:
        return detector.fit_model(job)
    if not _something_varies(job):
        raise InputError("No feature varies among the training rows, so there is nothing to learn.")
    if why := detector.obstacle(job):
        raise InputError(f"There is no {name} detector for this table: {why}.")
    first, *later = (job.once(layer, partial(_fit_head, layer)) for layer in detector.layers)
    capped = (cap_added_false_alarms(job.roles, first, head) for head in later)
    model = assemble(name, job, [first, *capped])
    tuned = choices(detector.layers, job)
    return replace(model, input_schema=model.schema.model_copy(update={"tuned": tuned}))


def labelled_job(
    flows: Flows,
    policies: Sequence[PolicyName],
    seed: int,
    settings: Settings,
    divide: Callable[..., TrainingRoles] = training_roles,
) -> Job:
    specs, census = choose_policies(flows, policies), take_census(flows)
    for note in census.notes():
        log.warning(note)
    roles = divide(census.rows.merged(), seed, settings.fit_rows)
    if len(roles.fit) >= settings.fit_rows:
        log.warning(f"Fitting on a stratified sample of {len(roles.fit):,} distinct flows.")
    bound = bind_policies(specs, roles.fit.frame, flows.features, flows.profile)
    for policy in (policy for policy in policies_to_prove(bound) if policy.absent):
        log.warning(
            f"The {policy.name} policy names {listed(policy.absent)}, which this table lacks."
        )
    return Job(roles, InputSchema.of(flows, seed).with_policies(specs), bound, settings)


def train_model(
    flows: Flows,
    asked: str | None,
    *,
    policies: Sequence[PolicyName],
    local_net: Sequence[str],
    seed: int,
    settings: Settings,
    divide: Callable[..., TrainingRoles] = training_roles,
) -> Model:
    """The detector that was asked for, or the default for these flows, fitted on all of them."""
    name = asked or DEFAULT_WITH_LABELS
    if not asked and not missing_endpoints(flows) and is_unlabelled(flows):
        name = DEFAULT_WITHOUT_LABELS
    detector = find_detector(name)
    if detector.fit_source:
        if policies:
            raise InputError(f"{name} has no policies; leave out {option('policies')}.")
        if settings.tune:
            raise InputError(f"{name} has no settings to tune; leave out {option('tune')}.")
        schema = InputSchema.of_history(flows, seed)
        return detector.fit_source(flows, schema, local_net, settings.max_fpr)
    if local_net:
        raise InputError(
            f"{option('local_net')} is not for {name}; "
            f"add {option('detector', DEFAULT_WITHOUT_LABELS)}, or leave it out."
        )
    job = labelled_job(flows, policies, seed, settings, divide)
    if not asked and detector.unproved_twin and (why := detector.obstacle(job)):
        name = detector.unproved_twin
        log.warning(f"Building {name}, which has no proof against evasion: {why}.")
    require_resolvable(job, len(find_detector(name).layers))
    model = fit_within_max_fpr(partial(fit_model, name), job)
    as_deployed(model, np.random.default_rng(seed)).review(job.roles)
    return model
