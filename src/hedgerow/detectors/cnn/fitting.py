"""`cnn-iwho-rf` and its ablations `cnn-rf` and `cnn`, which share one trained network."""

from dataclasses import replace

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from hedgerow.core.arrays import Bools
from hedgerow.detectors.cnn.masks import search_mask
from hedgerow.detectors.cnn.network import Cnn
from hedgerow.detectors.cnn.scorer import CHANNELS, LATENTS, CnnScorer, network_input
from hedgerow.detectors.cnn.windows import TAP_WIDTH, TAPS
from hedgerow.detectors.job import Job
from hedgerow.detectors.networks import loop
from hedgerow.detectors.networks.export import export
from hedgerow.detectors.settings import CnnSettings
from hedgerow.flows.encoding import Encoder
from hedgerow.flows.roles import stratified_sample
from hedgerow.model.scorer import Facts
from hedgerow.trees import Binned, Holdout, bin_columns, grow_forest

TORCH_THREADS = 1
"""The convolutions use our own pool, which PyTorch's idle, spinning threads would slow down."""
_SMALL_TABLE_BATCHES = 8


def train_cnn(
    network: Cnn, fit: loop.Examples, validation: loop.Examples, settings: CnnSettings
) -> loop.Curves:
    forward = network if fit.x.is_cuda else network.by_windows

    def objective(batch: loop.Examples) -> tuple[torch.Tensor, torch.Tensor]:
        logit = forward(batch.x)[:, LATENTS]
        loss = binary_cross_entropy_with_logits(logit, batch.target.float(), reduction="none")
        return loss, (logit > 0) == batch.target

    # A table that is smaller than a batch would get only one step in each epoch.
    rows = len(fit.x)
    batch = settings.batch if rows >= settings.batch else max(16, rows // _SMALL_TABLE_BATCHES)
    schedule = loop.Schedule(
        "Training the CNN", settings.epochs, batch, settings.learning_rate, settings.patience
    )
    return loop.train(network, objective, fit, validation, schedule)


def exported(network: Cnn, encoder: Encoder, training: Facts) -> CnnScorer:
    by_window = export(network, TAPS * TAP_WIDTH, "window_features")
    from_pooled = export(network, CHANNELS, "from_pooled")
    return CnnScorer(encoder, by_window.onnx, from_pooled.onnx, training)


def _fit_network(job: Job) -> CnnScorer:
    device = loop.choose_device(job.settings.device)
    roles = job.roles.fit.as_in_paper(), job.roles.selection.as_in_paper()
    encoder = Encoder.as_in_paper(roles[0].frame, job.columns, scaled=True).coarsened(
        roles[0].frame
    )
    fit, validation = (
        loop.Examples.of(network_input(encoder, rows.frame), rows.attack, rows.weight, device)
        for rows in roles
    )
    with loop.seeded(job.seed, device, TORCH_THREADS):
        network = Cnn().to(device)
        curves = train_cnn(network, fit, validation, job.settings.cnn)
        facts = loop.training_facts(network, curves, len(encoder.sources))
        return exported(network.cpu(), encoder, facts)


def fit_cnn(job: Job) -> CnnScorer:
    return job.once("cnn", _fit_network, costly=True)


def _latent_bins(job: Job) -> Binned:
    cnn, frame = fit_cnn(job), job.roles.fit.as_in_paper().frame
    return job.once("latent bins", lambda _: bin_columns(cnn.latents(frame)))


def _choose_latents(job: Job) -> tuple[Bools, list[str]]:
    """The mask that minimises the paper's equation 3, and notes on any rows left out."""
    cnn, settings, rng = fit_cnn(job), job.settings.search, np.random.default_rng([job.seed, 2])
    whole = job.roles.fit.as_in_paper(), job.roles.selection.as_in_paper()
    fit = stratified_sample(whole[0], settings.rows, rng)
    held = stratified_sample(whole[1], settings.rows // 2, rng)
    binned = _latent_bins(job) if len(fit) == len(whole[0]) else bin_columns(cnn.latents(fit.frame))
    holdout = Holdout(binned, fit.attack, binned.apply(cnn.latents(held.frame)), seed=job.seed)

    def cost(mask: Bools, trees: int) -> float:
        alert = holdout.alerts(np.flatnonzero(mask), trees)
        f1 = 2 * (alert & held.attack).sum() / (alert.sum() + held.attack.sum())
        return float(1 - f1 + settings.size_penalty * mask.mean())

    note = (
        f"The latent search used a stratified sample of {len(fit):,} of {len(whole[0]):,} fit "
        f"rows and {len(held):,} of {len(whole[1]):,} selection rows; the final forest used all."
    )
    capped = len(fit) + len(held) < sum(map(len, whole))
    return search_mask(cost, LATENTS, settings, rng), [note] if capped else []


def _fit_forest(job: Job, mask: Bools) -> CnnScorer:
    cnn, rows, trees = fit_cnn(job), job.roles.fit.as_in_paper(), job.settings.forest_trees
    selected = np.flatnonzero(mask)
    forest = grow_forest(
        _latent_bins(job), rows.attack, trees=trees, seed=job.seed, columns=selected
    )
    return replace(cnn, forest=forest, selected=tuple(selected.tolist()))


def fit_cnn_rf(job: Job) -> CnnScorer:
    return _fit_forest(job, np.ones(LATENTS, bool))


def fit_cnn_iwho_rf(job: Job) -> CnnScorer:
    mask, notes = job.once("latent mask", _choose_latents, costly=True)
    scorer = _fit_forest(job, mask)
    return replace(scorer, training=scorer.training.updated(notes=notes))
