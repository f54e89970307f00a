"""The privacy paper's parts, against its equations and against other libraries."""

import numpy as np
import polars as pl
import pytest
import torch
from scipy.special import expit, rel_entr, softmax
from sklearn.metrics import mutual_info_score

from hedgerow.detectors.capsules.classifiers import Lstm, Mogrifier, make_classifier
from hedgerow.detectors.capsules.encoders import sparsity_penalty
from hedgerow.detectors.capsules.fitting import flow_weights, pretrain
from hedgerow.detectors.capsules.mapping import FeatureMap, mutual_information
from hedgerow.detectors.capsules.network import Pipeline
from hedgerow.detectors.networks import loop
from hedgerow.detectors.networks.export import export
from hedgerow.detectors.networks.loop import Examples, seeded
from hedgerow.detectors.registry import CAPSULE_PIPELINES
from hedgerow.detectors.settings import CapsuleSettings
from hedgerow.flows.labels import Classes
from hedgerow.flows.rows import Rows

CPU = torch.device("cpu")
PIPELINES = list(CAPSULE_PIPELINES)


@pytest.fixture(autouse=True)
def _seeded():
    with seeded(0, CPU, 1):
        yield


def rows_of(columns, kind, count=1, vector=None):
    vector = np.arange(len(kind)) if vector is None else np.array(vector)
    count = np.broadcast_to(count, len(kind))
    return Rows(pl.DataFrame(columns), np.array(kind), count, vector, Classes(("a", "b"), 1))


def test_the_agru_follows_equations_17_to_25():
    classifier, sequence = make_classifier("agru", 3, 4, 5), torch.randn(1, 3, 4)
    w = {name: value.numpy() for name, value in classifier.state_dict().items()}

    def layer(name, *parts):
        return w[f"{name}.weight"] @ np.concatenate(parts) + w.get(f"{name}.bias", 0)

    s, states = np.zeros(5), []
    for y in sequence[0].numpy():
        reset, update = expit(layer("cell.reset", s, y)), expit(layer("cell.update", s, y))
        s = (1 - update) * s + update * np.tanh(layer("cell.candidate", reset * s, y))
        states.append(s)
    beta = softmax([np.tanh(layer("attention.score", state))[0] for state in states])
    expected = np.tanh(layer("attention.combine", beta @ states, s))
    np.testing.assert_allclose(classifier(sequence)[0].detach(), expected, atol=1e-6)


def test_the_lstm_equals_pytorchs_and_the_mogrifier_reduces_to_it():
    ours, mogrifier, theirs = Lstm(4, 5), Mogrifier(4, 5), torch.nn.LSTMCell(4, 5)
    y, s, memory = torch.randn(7, 4), torch.randn(7, 5), torch.randn(7, 5)
    with torch.no_grad():
        ours.gates.weight[:] = torch.cat([theirs.weight_hh, theirs.weight_ih], 1)
        ours.gates.bias[:] = theirs.bias_hh + theirs.bias_ih
        expected, mogrifier.gates = theirs(y, (s, memory)), ours.gates
        np.testing.assert_allclose(ours(y, s, memory), expected, atol=1e-6)
        assert not np.allclose(mogrifier(y, s, memory), expected, atol=1e-3)
        for turn in mogrifier.turns:
            turn.weight.zero_()
        np.testing.assert_allclose(mogrifier(y, s, memory), expected, atol=1e-6)


def test_the_penalty_is_the_kl_divergence():
    mean = (activations := torch.rand(50, 3)).mean(0).numpy()
    expected = (rel_entr(0.05, mean) + rel_entr(0.95, 1 - mean)).sum()
    assert sparsity_penalty(activations, 0.05).item() == pytest.approx(expected, rel=1e-5)


def test_pretraining_goes_layer_by_layer_and_reconstructs(monkeypatch):
    x = torch.rand(600, 2).repeat(1, 3).numpy()
    examples = Examples.of(x, np.zeros(600), np.ones(600), CPU)
    settings = CapsuleSettings(pretraining_epochs=8, encoder_layers=2, waves=0)
    network, moved, train = Pipeline("scae", "agru", examples.x, 2, settings), [], loop.train
    encoder = network.encoder

    def noting_what_moves(*given):
        before = [layer.weight.clone() for layer in encoder.layers]
        train(*given)
        moved.append(
            [not old.equal(new.weight) for old, new in zip(before, encoder.layers, strict=True)]
        )

    monkeypatch.setattr(loop, "train", noting_what_moves)
    pretrain(network, examples, examples, settings)
    assert moved == np.eye(3, dtype=bool).tolist()
    rebuilt = network.encode(examples.x) / encoder.code_scale
    for mirror in reversed(encoder.mirrors):
        rebuilt = torch.nn.functional.elu(mirror(rebuilt))
    assert (rebuilt - examples.x).square().mean() < x.var() / 5


@pytest.mark.parametrize(
    ("name", "units", "is_sparse"),
    [("scae-agru", 2, True), ("sae-agru", 20, True), ("cae-agru", 2, False)],
)
def test_a_sparse_code_is_still_sparse_after_fine_tuning(name, units, is_sparse, trained, farm):
    code = trained(name).encode(farm, unprotected=True).drop("record").to_numpy()
    length = np.square(code.reshape(len(code), units, -1)).sum(axis=2)
    activation = (length / (1 + length)).mean()
    assert activation == pytest.approx(0.05, abs=0.02) if is_sparse else activation > 0.5
    assert trained(name).facts().mean_activation == pytest.approx(activation, rel=0.25)


@pytest.mark.parametrize("name", PIPELINES)
@pytest.mark.parametrize("inputs", [1, 7])
def test_onnx_equals_pytorch_in_any_batch(name, inputs):
    x = torch.rand(45, inputs)
    network = Pipeline(*CAPSULE_PIPELINES[name][:2], x, 3, CapsuleSettings()).eval()
    encode = export(network, inputs, "encode")
    classify = export(network, encode.width, "classify")
    logits = classify(encode(x.numpy()))
    np.testing.assert_allclose(logits, network(x).detach(), atol=1e-5)
    for rows in (slice(3, 4), slice(10, 43)):
        np.testing.assert_array_equal(classify(encode(x.numpy()[rows])), logits[rows])


@pytest.mark.parametrize("name", PIPELINES)
def test_every_comparison_learns_the_classes(name, trained, farm):
    scores = trained(name).score(farm)
    assert (scores["class"] == farm["detailed-label"].replace("-", "Benign")).mean() > 0.85


def test_the_papers_other_reading_trains_too(fit, farm):
    reading = {"loss": "mse", "scaling": "minmax", "encoder_layers": 0, "capsules": 5}
    changes = {f"scae__{key}": value for key, value in reading.items()}
    scorer = fit(farm, "scae-agru", scae__capsule_width=1, **changes).heads[0].scorer
    assert scorer.width == 5
    losses = scorer.facts().curves["train_loss"]
    assert losses[-1] < losses[0] < 2


def test_mutual_information_equals_scikit_learns():
    rng = np.random.default_rng(0)
    kind, count = rng.integers(3, size=300), rng.integers(1, 5, 300)
    numbers = kind + rng.integers(4, size=300)
    expected = mutual_info_score(numbers.repeat(count), kind.repeat(count))
    assert mutual_information(numbers, kind, count) == pytest.approx(expected)


def test_selection_keeps_the_telling_columns():
    rng = np.random.default_rng(0)
    kind = rng.integers(2, size=2000)
    columns = {
        "noise": rng.random(2000),
        "tail": np.exp(20 * (kind + rng.normal(size=2000))),
        "constant": np.ones(2000),
        "state": np.where(kind, "S0", "SF"),
    }
    kinds = dict.fromkeys(columns, "number") | {"state": "category"}
    mapping = FeatureMap.fit(rows_of(columns, kind), kinds, most=2, quantiles=True)
    assert [scale.name for scale in mapping.scales] == ["state", "tail"]
    ranks = columns["tail"].argsort().argsort() / 1999
    np.testing.assert_allclose(mapping(pl.DataFrame(columns))[:, 1], ranks, atol=0.015)


def test_min_max_is_equation_3_and_clips():
    rows = rows_of({"x": [2.0, 4.0, 12.0] * 10}, [0, 1, 1] * 10)
    mapping = FeatureMap.fit(rows, {"x": "number"}, most=20, quantiles=False)
    scaled = mapping(pl.DataFrame({"x": [-1e308, 2.0, 7.0, 1e308, None]}))
    np.testing.assert_allclose(scaled[:, 0], [0, 0, 0.5, 1, 0.2])


def test_weights_favour_common_flows_and_keep_a_conflicts_true_odds():
    rows = rows_of({"x": [0.0, 1, 2, 3, 3]}, [0, 0, 0, 0, 1], [1, 3, 900, 100, 1], [0, 1, 2, 3, 3])
    weights = flow_weights(rows)
    np.testing.assert_allclose(weights[:3], [1, 1 + np.log(3), 30])
    assert weights[3] / weights[4] == pytest.approx(100)
    assert weights[3:].sum() == pytest.approx(11)
