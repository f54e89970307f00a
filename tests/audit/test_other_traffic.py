"""The harder tests, and what a detector would catch at other thresholds."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_curve

import hedgerow
from hedgerow.auditing.stages.metrics import error_rates
from hedgerow.auditing.stages.operating import recall_at
from hedgerow.auditing.stages.other_traffic import LaterDetails, UnseenDetails
from hedgerow.auditing.stages.twins import has_twin
from hedgerow.flows.profile import load_profile
from hedgerow.threat.layout import Layout

pytestmark = pytest.mark.usefixtures("little_effort")


def drifting():
    """The last fifth of the benign flows are larger than any attack, and attacks lie between."""
    rng, place = np.random.default_rng(0), np.arange(3_000)
    attack = place % 3 == 0
    size = rng.integers(1, 900, 3_000) + np.where(attack, 1_000, 2_000 * (place >= 2_400))
    return pl.DataFrame({"ts": 1.7e9 + 60 * place, "resp_bytes": size, "label": attack})


@pytest.mark.parametrize("has_times", [False, True])
def test_drift_that_a_random_split_hides_decides_the_verdict(small, means, has_times):
    flows = drifting().sample(fraction=1, shuffle=True, seed=0) if has_times else drifting()
    flows = hedgerow.read_flows(flows if has_times else flows.drop("ts"), profile="zeek")
    report = hedgerow.audit(flows, detectors="booster", **small)
    results = report.typed_results
    assert results.runs[0].details(LaterDetails).time_column == ("ts" if has_times else None)
    assert means(report, "booster", "clean", "fpr")[0] < 0.02
    assert means(report, "booster", "later", "fpr_later")[0] > 0.6
    assert report.recommended is None
    assert "on later traffic" in results.headline
    assert results.settings.traffic.flows_per_day == (960 if has_times else 100_000)


def test_a_class_is_caught_unseen_only_if_it_resembles_another(small):
    rng = np.random.default_rng(0)
    kind = rng.choice(["benign", "big", "bigger", "odd"], 3_000)
    flows = pl.DataFrame(
        {
            "a": rng.random(3_000) + 2 * np.isin(kind, ["big", "bigger"]),
            "b": rng.random(3_000) + 2 * (kind == "odd"),
            "label": kind,
        }
    )
    run = hedgerow.audit(flows, detectors="booster", **small).typed_results.runs[0]
    found = {one.class_name: one for one in run.details(UnseenDetails).classes}
    assert min(one.caught for one in found.values()) > 0.98
    assert found["big"].caught_unseen > 0.98 > 0.02 > found["odd"].caught_unseen


def test_a_twin_differs_only_in_timing_or_in_a_fourth_figure():
    known = pl.DataFrame({"proto": ["tcp"], "duration": [1.0], "orig_bytes": [12_340.0]})
    flows = pl.DataFrame(
        [
            ("TCP", 9.0, 12_340.0),
            ("tcp", 1.0, 12_344.0),
            ("tcp", 1.0, 12_500.0),
            ("udp", 1.0, 12_340.0),
        ],
        known.schema,
        orient="row",
    )
    kinds = {"proto": "category", "duration": "number", "orig_bytes": "number"}
    layout = Layout.of(kinds, load_profile("zeek"))
    assert has_twin(flows, known, layout).tolist() == [True, True, False, False]


@given(st.integers(0, 999), st.sampled_from([0.01, 0.001]))
def test_recall_at_a_rate_is_read_off_scikit_learns_roc_curve(seed, fpr):
    rng = np.random.default_rng(seed)
    benign, attacks = rng.normal(0, 1, 3_000).round(1), rng.normal(2, 1, 200).round(1)
    rates, caught, _ = roc_curve(
        np.arange(3_200) >= 3_000, np.r_[benign, attacks], drop_intermediate=False
    )
    recall, low, high = recall_at(fpr, benign, attacks)
    assert low < recall == pytest.approx(caught[rates <= fpr].max())
    assert recall < high


def test_repeats_of_a_flow_do_not_narrow_an_interval():
    benign, alert = np.zeros(200, bool), np.arange(200) < 10
    assert error_rates(benign, alert, count=np.full(200, 50)) == pytest.approx(
        error_rates(benign, alert)
    )
