"""`max_fpr` is kept with its stated confidence, or refused."""

import re

import numpy as np
import polars as pl
import pytest
from scipy.stats import beta, betabinom

import hedgerow
from hedgerow import InputError
from hedgerow.detectors.false_alarms import _thresholds
from hedgerow.model.thresholds import allowed_false_alarms, lowest_rate


@pytest.mark.parametrize("flows", [400, 3_000, 50_000])
@pytest.mark.parametrize("rate", [0.05, 0.02])
def test_the_allowance_is_the_most_that_the_order_statistics_permit(flows, rate):
    tested = round(flows * 3 / 7)

    def risk(alarms):
        shape = (alarms + 1, flows - alarms)
        return max(beta.sf(rate, *shape), betabinom.sf(int(rate * tested), tested, *shape))

    allowed = allowed_false_alarms(flows, rate)
    assert risk(allowed) <= 0.05 < risk(allowed + 1)


@pytest.mark.parametrize("heads", [1, 2])
@pytest.mark.parametrize("flows", [100, 1_500])
def test_uniform_scores_exceed_the_rate_in_at_most_one_draw_in_twenty(heads, flows):
    rng, rate = np.random.default_rng(0), max(0.02, lowest_rate(flows, heads))
    true_rates = [
        1 - np.prod(list(_thresholds(rng.random((heads, flows)), np.ones(flows, int), rate)))
        for _ in range(400)
    ]
    assert np.mean(np.greater(true_rates, rate)) < 0.075
    assert np.mean(true_rates) > rate / 4


@pytest.mark.parametrize("detector", ["booster", "layered"])
def test_a_rate_that_cannot_be_resolved_is_refused_with_one_that_can(farm, detector):
    with pytest.raises(InputError, match="lowest rate") as refusal:
        hedgerow.train(farm, detector=detector, max_fpr=0.0001, quick=True)
    lowest = float(re.search(r"is (0\.\d+)\. Ask", str(refusal.value))[1])
    assert lowest < 6 / (farm["label"] == "Benign").sum()  # so every benign flow counts
    assert hedgerow.train(farm, detector=detector, max_fpr=lowest, quick=True)
    with pytest.raises(InputError, match="lowest rate"):
        hedgerow.audit(farm, detectors=detector, max_fpr=0.9 * lowest, quick=True)


def test_a_model_that_remembers_its_training_flows_still_keeps_the_rate():
    def noise(seed):
        rng = np.random.default_rng(seed)
        return pl.DataFrame(rng.random((4_000, 3))).with_columns(label=rng.random(4_000) < 0.5)

    model = hedgerow.train(noise(0), detector="forest", max_fpr=0.05, quick=True)
    assert 0.02 < model.score(noise(1))["alert"].mean() <= 0.05


def test_one_common_benign_flow_does_not_break_the_rate_over_all_rows(farm):
    attack = farm.filter(pl.col("detailed-label") == "scan").head(1)
    relabelled = attack.with_columns(pl.lit("Benign").alias("label"), pl.col("duration") + 1e-7)
    flows = pl.concat([farm, *[relabelled] * 300]).drop("detailed-label")
    model = hedgerow.train(flows, detector="forest", max_fpr=0.02, quick=True)
    assert model.score(flows.filter(pl.col("label") == "Benign"))["alert"].mean() <= 0.02
