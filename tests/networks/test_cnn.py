"""The distinct-window CNN against PyTorch's own layers."""

import copy

import numpy as np
import polars as pl
import pytest
import torch

from hedgerow.detectors.cnn.fitting import exported
from hedgerow.detectors.cnn.network import Cnn
from hedgerow.detectors.cnn.windows import InputWindows
from hedgerow.detectors.networks.loop import seeded
from hedgerow.flows.encoding import Encoder, NumberCode
from hedgerow.model.scorer import Facts

CPU = torch.device("cpu")
SHAPES = [(40, 1, 1.0), (40, 2, 1.0), (33, 3, 0.5), (64, 8, 0.4), (50, 60, 0.05), (90, 30, 1.0)]


def table(rows, width, filled):
    rng = np.random.default_rng(width)
    values = rng.normal(size=(rows, width)) if filled == 1 else rng.integers(1, 3, (rows, width))
    return torch.tensor(values * (rng.random((rows, width)) < filled), dtype=torch.float32)


@pytest.fixture
def network():
    """With every weight and statistic moved from its initial value."""
    with seeded(0, CPU, 1):
        network = Cnn()
        network.output[2].p = 0
        with torch.no_grad():
            for parameter in network.parameters():
                parameter += 0.1 * torch.randn_like(parameter)
            network(torch.randn(20, 9) + 1)
    return network


def test_has_the_papers_parameter_count(network):
    statistics = [b for name, b in network.named_buffers() if "running" in name]
    assert sum(p.numel() for p in network.parameters()) == 31_713
    assert sum(p.numel() for p in (*network.parameters(), *statistics)) == 31_905


@pytest.mark.parametrize("shape", SHAPES)
def test_a_training_step_equals_plain_pytorch(network, shape):
    x, plain = table(*shape), copy.deepcopy(network).double()
    ours, theirs = network.by_windows(x), plain(x.double())
    np.testing.assert_allclose(ours.detach(), theirs.detach(), atol=2e-4)
    pull = torch.tensor(np.random.default_rng(0).normal(size=ours.shape))
    for output in (ours, theirs):
        (output * pull).sum().backward()
    for one, other in zip(network.parameters(), plain.parameters(), strict=True):
        np.testing.assert_allclose(one.grad, other.grad, atol=1e-3 * other.grad.abs().max() + 1e-4)
    for name in ("norm1", "norm2"):
        for statistic in ("running_mean", "running_var"):
            one, other = (n.get_buffer(f"{name}.{statistic}") for n in (network, plain))
            np.testing.assert_allclose(one, other, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_exported_scorer_equals_plain_pytorch(network, shape):
    frame = pl.DataFrame((x := table(*shape)).double().numpy(), orient="row")
    numbers = [NumberCode(name=name, fill=0) for name in frame.columns]
    scorer = exported(network.eval(), Encoder(numbers=numbers, categories=[]), Facts())
    expected = network(x).detach().numpy()
    np.testing.assert_allclose(scorer.latents(frame), expected[:, :-1], atol=1e-4)
    np.testing.assert_allclose(scorer.margin(frame), expected[:, -1], atol=1e-4)
    np.testing.assert_allclose(network.by_windows(x).detach(), expected, atol=1e-4)


def test_each_distinct_window_is_computed_once():
    x = table(200, 60, 0.05).numpy()
    padded = np.pad(x, ((0, 0), (3, 3)), constant_values=-1)
    every = np.lib.stride_tricks.sliding_window_view(padded, 7, axis=1).reshape(-1, 7)
    counts = np.unique(every, axis=0, return_counts=True)[1]
    shares = InputWindows.of(x).shares
    np.testing.assert_allclose(np.sort(shares[shares > 0]) * x.size, np.sort(counts))


def test_the_forest_reads_only_the_selected_latents(trained, farm):
    model = trained("cnn-iwho-rf")
    scorer, frame = (
        model.heads[0].scorer,
        farm.select(list(model.schema.columns)).cast(model.schema.dtypes),
    )
    view = scorer.latent_view()
    assert set(np.flatnonzero(view.forest.used_features)) <= set(view.selected)
    assert scorer.facts().selected_latents == len(view.selected) < 128
    np.testing.assert_array_equal(view.forest.margin(view.encode(frame)), scorer.margin(frame))
    assert len(trained("cnn-rf").heads[0].scorer.latent_view().selected) == 128
    assert trained("cnn").heads[0].scorer.latent_view() is None


def test_a_capped_search_says_so(fit, trained, farm):
    (note,) = fit(farm, "cnn-iwho-rf", search__rows=300).facts().notes
    assert "sample of 300 of" in note
    assert trained("cnn-iwho-rf").facts().notes == []
