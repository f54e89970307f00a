"""The private code's mechanism, and the stage that measures what a code leaks."""

import math

import numpy as np
import polars as pl
import pytest

import hedgerow
from hedgerow.auditing.findings import Findings
from hedgerow.auditing.stages.contract import QUICK_EFFORT, StageInput
from hedgerow.auditing.stages.observers import Secrets, observe
from hedgerow.auditing.stages.privacy import assess_privacy
from hedgerow.detectors.capsules import codebook
from hedgerow.detectors.job import Job
from hedgerow.detectors.settings import Settings
from hedgerow.flows.census import take_census
from hedgerow.flows.roles import split_at_random
from hedgerow.flows.simulate import simulate_farm
from hedgerow.model.schema import InputSchema
from hedgerow.sharing import randomised_response

DEVICE = "id.orig_h"


@pytest.mark.parametrize(("epsilon", "symbols"), [(0.5, 2), (2.0, 5), (8.0, 12)])
def test_the_mechanism_has_the_stated_epsilon(epsilon, symbols, monkeypatch):
    monkeypatch.setattr(randomised_response.os, "urandom", np.random.default_rng(0).bytes)
    draws, mechanism = 400_000, randomised_response.RandomisedResponse(symbols, epsilon)
    sent = [mechanism(np.full(draws, s)) for s in range(symbols)]
    rates = np.array([np.bincount(one, minlength=symbols) / draws for one in sent])
    odds = np.where(np.eye(symbols), math.exp(epsilon), 1)
    expected = odds / odds.sum(axis=1)
    assert (np.abs(rates - expected) < 4.5 * np.sqrt(expected * (1 - expected) / draws)).all()
    lies = rates[~np.eye(symbols, dtype=bool)].mean()
    assert math.log(rates.diagonal().mean() / lies) == pytest.approx(epsilon, abs=0.03)
    assert mechanism.truth_probability == pytest.approx(expected[0, 0])


def test_the_codebook_keeps_every_class_and_spends_a_spare_on_doubt():
    beliefs = np.repeat([[1.0, 0, 0], [0, 1, 0], [0.55, 0.45, 0]], [500, 500, 200], axis=0)
    book = codebook.learn_codebook(beliefs, np.ones(1200), benign=1, spare=1)
    np.testing.assert_allclose(book, [*np.eye(3), beliefs[-1]], atol=0.01)
    assert codebook.nearest(beliefs[[0, 500, -1]], book, 1).tolist() == [0, 1, 3]


def test_a_likely_attack_of_doubtful_class_gets_an_attack_symbol():
    assert codebook.nearest(np.array([[0.4, 0.31, 0.29]]), np.eye(3), benign=1).tolist() == [1]


def test_observers_recover_what_is_shared_and_nothing_else():
    rng = np.random.default_rng(0)
    shown, hidden = rng.normal(size=(2, 3000))
    sender = np.where(shown > 0, "pump", "gate")
    frame = pl.DataFrame({"shown": np.exp(9 * shown), "hidden": hidden, "flat": 1.0, "by": sender})
    secrets = Secrets.of(frame, 2000, ["shown", "hidden", "flat"], "by")
    assert list(secrets.spans) == ["shown", "hidden"]
    leak = observe(shown[:, None], secrets, 2000, 0)
    assert len(leak.learners) > 1
    np.testing.assert_allclose(leak.by_column, [1, 0], atol=0.02)
    assert leak.device_accuracy.max() > 0.99
    # Knowing which half a uniform rank is in explains three quarters of its variance.
    halves = observe((shown > 0).astype(int)[:, None], secrets, 2000, 0)
    np.testing.assert_allclose(halves.by_column, [0.75, 0], atol=0.03)


@pytest.fixture(scope="module")
def assess(trained):
    fresh = hedgerow.read_flows(simulate_farm(4_000, seed=2))
    split = split_at_random(take_census(fresh, carry={DEVICE: "category"}).rows, 0)
    job = Job(split.training, InputSchema.of(fresh, 0), [], Settings())
    return lambda name, device=DEVICE: assess_privacy(
        StageInput(trained(name), job, split, QUICK_EFFORT, lambda _: job, None, device)
    )


def metrics(findings):
    return {one.metric: one.value for one in findings.metrics}


def test_the_papers_code_leaks_nearly_everything(assess, farm):
    findings = assess("scae-agru")
    found = metrics(findings)
    assert found["reconstruction_r2_floor"] < 0.5
    assert 0.9 < found["reconstruction_r2"] <= found["reconstruction_r2_ceiling"]
    assert found["device_accuracy"] > found["device_accuracy_floor"]
    assert [point.epsilon for point in findings.details.points] == [None]
    written = findings.details.model_dump_json()
    assert not any(address in written for address in farm[DEVICE].unique())


def test_the_private_code_stays_near_the_floor(assess):
    findings = assess("private", device=None)
    found, points = metrics(findings), findings.details.model_dump()["points"]
    assert found["reconstruction_r2"] < found["reconstruction_r2_floor"] + 0.05
    assert "device_accuracy" not in found
    assert "Device inference was not assessed" in findings.notes[0]
    assert [point["epsilon"] for point in points] == [0.5, 1, 2, 4, 8]
    for key in ("accuracy", "reconstruction_r2", "truth_probability"):
        assert points[0][key] < points[2][key] < points[-1][key]


@pytest.mark.parametrize("name", ["cnn", "agru"])
def test_a_model_with_no_code_has_no_findings(name, assess):
    assert assess(name) == Findings()
