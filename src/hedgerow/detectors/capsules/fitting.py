"""Pre-training and fine-tuning, with one budget for `scae-agru` and all its comparisons."""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot

from hedgerow.core.arrays import Floats
from hedgerow.detectors.capsules.codebook import learn_codebook
from hedgerow.detectors.capsules.encoders import AutoEncoder
from hedgerow.detectors.capsules.mapping import FeatureMap
from hedgerow.detectors.capsules.network import Pipeline
from hedgerow.detectors.capsules.scorer import CapsuleScorer, PrivateScorer
from hedgerow.detectors.job import Job
from hedgerow.detectors.networks import loop
from hedgerow.detectors.networks.export import export
from hedgerow.detectors.settings import CapsuleSettings
from hedgerow.flows.rows import Rows, group_numbers

_FEWEST_BATCHES, _SMALLEST_BATCH = 30, 8
_FLOWS_BEFORE_WAVES, _MOST_WAVES = 4_000, 8


def _schedule(title: str, epochs: int, rows: int, settings: CapsuleSettings) -> loop.Schedule:
    """The batch shrinks on a small table, and grows on a large one, to bound an epoch's steps."""
    batch = min(settings.batch, max(_SMALLEST_BATCH, rows // _FEWEST_BATCHES))
    batch = max(batch, -(-rows // settings.most_batches))
    return loop.Schedule(
        title,
        epochs,
        batch,
        settings.learning_rate,
        weight_decay=settings.weight_decay,
        max_grad_norm=1.0,
    )


def pretrain(
    network: Pipeline, fit: loop.Examples, validation: loop.Examples, settings: CapsuleSettings
) -> None:
    """Greedily, as in section 3.5.1: each layer learns to rebuild what the one below it gives."""
    encoder = network.encoder
    if not isinstance(encoder, AutoEncoder) or not settings.pretraining_epochs:
        return

    def rebuilding(depth: int, batch: loop.Examples) -> tuple[Tensor, Tensor]:
        with torch.no_grad():
            given, target = network.inputs(batch.x), batch.x
            for below in range(depth):
                given = target = encoder.layer(below, given)
        loss = encoder.loss(depth, given, target)
        return loss, torch.zeros_like(loss)

    for depth, pair in enumerate(zip(encoder.layers, encoder.mirrors, strict=True)):
        title = f"Pre-training layer {depth + 1}"
        schedule = _schedule(title, settings.pretraining_epochs, len(fit.x), settings)
        loop.train(nn.ModuleList(pair), partial(rebuilding, depth), fit, validation, schedule)


def fine_tune(
    network: Pipeline, fit: loop.Examples, validation: loop.Examples, settings: CapsuleSettings
) -> loop.Curves:
    def classifying(batch: loop.Examples) -> tuple[Tensor, Tensor]:
        logits = network.classify(code := network.encode(batch.x))
        if settings.loss == "mse":
            loss = (logits.softmax(dim=1) - one_hot(batch.target, logits.shape[1])).square().sum(1)
        else:
            loss = cross_entropy(logits, batch.target, reduction="none")
        # Without the penalty here too, the capsules would grow until all were always active.
        return loss + network.encoder.penalty(code), logits.argmax(dim=1) == batch.target

    schedule = _schedule("Training the classifier", settings.epochs, len(fit.x), settings)
    return loop.train(network, classifying, fit, validation, schedule)


def _mean_activation(network: Pipeline, examples: loop.Examples) -> float | None:
    if not isinstance(network.encoder, AutoEncoder):
        return None
    with torch.no_grad():
        return float(network.encoder.activations(network.encode(examples.x)).mean())


def _feature_map(job: Job) -> FeatureMap:
    settings = job.settings.scae
    quantiles = settings.scaling == "quantile"
    return FeatureMap.fit(job.roles.fit, job.columns, most=settings.columns, quantiles=quantiles)


def flow_weights(rows: Rows) -> Floats:
    """The usual weights, with two changes that keep a network right on its commonest flows."""
    # A tree can give one flow a leaf. A network needs more than a logarithm to single it out.
    weight = np.maximum(rows.weight, np.sqrt(rows.count))
    # A vector with several classes shares its weight by true counts, or 10,000 rows against 50
    # would look like a close call.
    _, vector = group_numbers(rows.feature_hash)
    return rows.count * (np.bincount(vector, weight) / np.bincount(vector, rows.count))[vector]


def _examples(rows: Rows, mapping: FeatureMap, device: torch.device) -> loop.Examples:
    weight: np.ndarray = flow_weights(rows)
    # A heavy flow comes as several light copies: the same loss, in steadier steps.
    copies = weight.round().astype(int).clip(min=1)
    parts = mapping(rows.frame), rows.class_index, weight / copies
    x, class_index, weight = (part.repeat(copies, axis=0) for part in parts)
    return loop.Examples.of(x, class_index, weight, device)


def _settings(job: Job) -> CapsuleSettings:
    """Fine waves would let a network learn a small table by heart: two come with each doubling."""
    if (settings := job.settings.scae).waves is not None:
        return settings
    waves = round(2 * math.log2(len(job.roles.fit) / _FLOWS_BEFORE_WAVES))
    return settings.model_copy(update={"waves": min(max(waves, 0), _MOST_WAVES)})


def _fit(job: Job, encoder: str, classifier: str) -> CapsuleScorer:
    settings, classes = _settings(job), job.roles.fit.classes
    device = loop.choose_device(job.settings.device)
    mapping = job.once("feature map", _feature_map)
    fit, validation = (_examples(r, mapping, device) for r in (job.roles.fit, job.roles.selection))
    # Layers this small are slower when they are shared among threads.
    with loop.seeded(job.seed, device, threads=1):
        network = Pipeline(encoder, classifier, fit.x, len(classes.names), settings).to(device)
        pretrain(network, fit, validation, settings)
        curves = fine_tune(network, fit, validation, settings)
        activation = _mean_activation(network, validation)
        encode = export(network.cpu(), len(mapping.scales), "encode")
        classify = export(network, encode.width, "classify")
    facts = loop.training_facts(network, curves, len(mapping.scales)).updated(
        mean_activation=activation
    )
    return CapsuleScorer(
        mapping=mapping,
        encode=encode.onnx,
        code_width=encode.width,
        classify=classify.onnx,
        classes=classify.width,
        benign=classes.benign,
        is_encoded=bool(encoder),
        training=facts,
    )


def fit_pipeline(job: Job, encoder: str, classifier: str) -> CapsuleScorer:
    """`encoder` is ae, sae, cae or scae, or is empty for none."""
    fit = partial(_fit, encoder=encoder, classifier=classifier)
    return job.once(("pipeline", encoder, classifier), fit, costly=job.settings.quick)


def fit_private(job: Job) -> PrivateScorer:
    network, rows, settings = fit_pipeline(job, "scae", "agru"), job.roles.fit, job.settings.private
    probabilities = network.assess(rows.frame)[1]
    codebook = learn_codebook(
        probabilities, flow_weights(rows), network.benign, settings.spare_symbols
    )
    return PrivateScorer(codebook, network, settings.epsilon)
