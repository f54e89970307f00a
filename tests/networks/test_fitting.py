"""What every network must do, and the loop that they share."""

import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
import torch

import hedgerow
from hedgerow.detectors.networks.loop import Examples, Schedule, seeded, train

NETWORKS = ["cnn", "cnn-iwho-rf", "scae-agru", "private"]
CPU = torch.device("cpu")


@pytest.mark.parametrize("name", NETWORKS)
def test_a_small_table_of_two_columns_is_learnt(name, fit):
    rng = np.random.default_rng(0)
    attack = np.arange(400) % 2
    table = pl.DataFrame({"a": rng.normal(4 * attack), "b": rng.normal(size=400), "label": attack})
    model = fit(table[:300], name, cnn__epochs=15, cnn__batch=2048)
    assert (model.score(table[300:])["alert"].to_numpy() == attack[300:]).mean() > 0.85


@pytest.mark.parametrize("name", ["cnn", "scae-agru"])
def test_training_is_seeded_silent_and_leaves_no_trace(name, fit, trained, farm, capfd):
    def state():
        legacy = np.random.get_state()[1].tolist()  # noqa: NPY002
        return torch.get_rng_state().tolist(), torch.get_num_threads(), random.getstate(), legacy

    before = state()
    same, other = (fit(farm, name, seed, device="cpu").score(farm) for seed in (1, 2))
    assert state() == before
    assert "".join(capfd.readouterr()).count("\n") == 0
    assert fit(farm, name, 1, device="cpu").score(farm).equals(same)
    assert not other.equals(same)
    curves = trained(name).facts().curves
    assert {len(curve) for curve in curves.values()} == {3 if name == "cnn" else 8}
    assert len(curves) == 4


def test_identifiers_can_be_kept(fit, farm):
    model = fit(hedgerow.read_flows(farm, keep_identifiers=True), "private")
    assert "id.resp_p" in model.facts().selected_columns
    assert model.score(model.encode(farm)).height == farm.height


def test_scoring_imports_no_training_library(trained, farm_csv, tmp_path):
    for name in NETWORKS:
        trained(name).save(tmp_path / f"{name}.hedge")
    script = (
        "import sys, hedgerow\n"
        "for path in sys.argv[2:]: hedgerow.load(path).score(sys.argv[1])\n"
        "print(sorted({'torch', 'onnx', 'sklearn'} & set(sys.modules)))"
    )
    command = [sys.executable, "-c", script, farm_csv, *tmp_path.iterdir()]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "[]\n"


@pytest.mark.parametrize("name", ["cnn", "scae-agru"])
def test_cuda_without_a_gpu_is_refused(name, fit, farm, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(hedgerow.InputError, match="finds no GPU"):
        fit(farm, name, device="cuda")


def fitted_constant(targets, weights, validation, plan):
    """Fits one number by squared error."""
    network = torch.nn.Embedding.from_pretrained(torch.zeros(1, 1), freeze=False)

    def objective(batch):
        error = network.weight[0, 0] - batch.target
        return error**2, error.abs() < 0.5

    fit, validation = (
        Examples.of(np.zeros((len(t), 1)), np.array(t), np.array(w), CPU)
        for t, w in ((targets, weights), ([validation], [1]))
    )
    with seeded(0, CPU, 1):
        return train(network, objective, fit, validation, plan), network.weight.item()


def test_the_loop_minimises_the_weighted_loss():
    _, value = fitted_constant([0, 4], [3, 1], 0, Schedule("", 300, 2, 0.05))
    assert value == pytest.approx(1, abs=0.02)


def test_early_stopping_keeps_the_best_epoch():
    curves, value = fitted_constant([9, 9], [1, 1], 1, Schedule("", 50, 2, 0.25, patience=3))
    losses = curves["validation_loss"]
    assert len(losses) == np.argmin(losses) + 1 + 3
    assert (value - 1) ** 2 == pytest.approx(min(losses), abs=1e-6)


def test_divergence_is_reported():
    with pytest.raises(hedgerow.InputError, match="diverged"):
        fitted_constant([9, 9], [1, 1], 1, Schedule("", 5, 2, 1e30))


def test_threads_do_not_disturb_each_others_seeds(fit, farm):
    def scores(seed):
        return fit(farm[:600], "scae-agru", seed, scae__epochs=2).score(farm[:50])

    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(scores, range(3)))
    assert all(scores(seed).equals(found) for seed, found in enumerate(together))
