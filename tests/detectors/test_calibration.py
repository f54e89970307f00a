"""Calibration, thresholds and measures against scikit-learn and brute force."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn import metrics
from sklearn.calibration import _sigmoid_calibration, calibration_curve

from hedgerow.auditing.stages.metrics import binary_metrics, wilson_interval
from hedgerow.model.calibration import Sigmoid
from hedgerow.model.thresholds import best_f1_threshold, steady_threshold


def sample(seed, rows=300):
    rng = np.random.default_rng(seed)
    attack = np.r_[True, False, rng.random(rows - 2) < 0.3]
    return attack, rng.normal(attack * 1.5), rng.integers(1, 5, rows).astype(float)


@given(st.integers(0, 999))
def test_the_sigmoid_is_platts(seed):
    attack, margin, weight = sample(seed)
    slope, intercept = _sigmoid_calibration(margin, attack.astype(int), weight)
    expected = 1 / (1 + np.exp(slope * margin + intercept))
    np.testing.assert_allclose(Sigmoid.fit(margin, attack, weight)(margin), expected, atol=1e-3)


@pytest.mark.parametrize("sign", [-1, 0])
def test_calibration_never_reverses_the_order(sign):
    attack, margin, weight = sample(0)
    assert Sigmoid.fit(sign * margin, attack, weight).slope > 0


@given(st.integers(0, 999))
def test_the_threshold_has_the_best_f1(seed):
    attack, margin, weight = sample(seed, 40)
    score = np.round(1 / (1 + np.exp(-margin)), 1).clip(0.05)

    def f1(threshold):
        return metrics.f1_score(attack, score >= threshold, sample_weight=weight)

    chosen = best_f1_threshold(score, attack, weight)
    assert f1(chosen) == pytest.approx(max(map(f1, np.unique(score))))
    assert chosen not in score


@pytest.mark.parametrize("seed", range(5))
def test_measures_agree_with_scikit_learn(seed):
    attack, margin, weight = sample(seed)
    score = 1 / (1 + np.exp(-margin))
    alert = score > 0.6
    ours = binary_metrics(attack, alert, score, weight)
    oracles = {
        "f1": metrics.f1_score,
        "mcc": metrics.matthews_corrcoef,
        "recall": metrics.recall_score,
        "precision": metrics.precision_score,
        "accuracy": metrics.accuracy_score,
        "balanced_accuracy": metrics.balanced_accuracy_score,
    }
    for name, oracle in oracles.items():
        assert ours[name] == pytest.approx(oracle(attack, alert, sample_weight=weight))
    rates = metrics.confusion_matrix(attack, alert, sample_weight=weight, normalize="true")
    assert (ours["fpr"], ours["fnr"]) == pytest.approx((rates[0, 1], rates[1, 0]))
    assert ours["brier"] == pytest.approx(metrics.brier_score_loss(attack, score))
    sizes = np.histogram(score, 10, (0, 1))[0]
    observed, predicted = calibration_curve(attack, score, n_bins=10, strategy="uniform")
    assert ours["ece"] == pytest.approx(
        np.average(abs(observed - predicted), weights=sizes[sizes > 0])
    )


@pytest.mark.parametrize("hits", [0, 7, 300])
def test_the_sampling_interval_is_wilsons(hits):
    expected = binomtest(hits, 300).proportion_ci(method="wilson")
    assert wilson_interval(hits / 300, 300) == pytest.approx(tuple(expected), abs=1e-4)


def test_the_steady_threshold_varies_less_but_yields_to_bad_calibration():
    def thresholds(choose, power):
        for seed in range(20):
            rng = np.random.default_rng(seed)
            score = rng.beta(0.3, 0.3, 2_000)
            yield choose(score**power, rng.random(2_000) < score, np.ones(2_000))

    steady, best = (list(thresholds(choose, 1)) for choose in (steady_threshold, best_f1_threshold))
    assert np.std(steady) < np.std(best) / 3
    assert list(thresholds(steady_threshold, 12)) == list(thresholds(best_f1_threshold, 12))
