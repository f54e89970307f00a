"""The verdict as a release gate: when it says no, what it compares, and what it advises."""

import json
import re

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.tree import DecisionTreeClassifier

import hedgerow
from hedgerow import InputError
from hedgerow.auditing import trial
from hedgerow.auditing.fitness import best_of
from hedgerow.auditing.results import Estimate, Fitness
from hedgerow.auditing.stages.hardening import HardeningDetails
from hedgerow.flows.simulate import simulate_farm

pytestmark = pytest.mark.usefixtures("little_effort")


@pytest.fixture(scope="module")
def plain():
    """Flows that the answer's size tells apart, which no sender can change."""
    flows = simulate_farm(1_500, seed=2).drop("detailed-label")
    attack, rng = flows["label"].to_numpy() == "Malicious", np.random.default_rng(0)
    return flows.with_columns(resp_bytes=rng.integers(1, 1_000, flows.height) + 900 * attack)


def above(size):
    return lambda flows: flows["resp_bytes"] > size


def failed_checks(report, index=0):
    return {one.check for one in report.typed_results.verdicts[index].fitness.failures}


def test_a_sound_detector_is_recommended(plain, small, tmp_path):
    report = hedgerow.audit(plain, detectors="hardened", require="fit", out=tmp_path, **small)
    assert report.passed
    assert json.loads((tmp_path / "results.json").read_text())["recommended"] == "hardened"
    assert "models/hardened-42.hedge" in report.typed_results.decision.next_step


def test_an_evaded_detector_is_not_and_the_audit_says_what_to_change(farm, sender_only, tmp_path):
    report = hedgerow.audit(farm, detectors="booster", require="fit", out=tmp_path, **sender_only)
    assert json.loads((tmp_path / "results.json").read_text())["recommended"] is None
    assert "evasion" in failed_checks(report)
    assert not report.passed
    change = report.typed_results.runs[0].details(HardeningDetails)
    assert "orig_pkts" in change.constrain and "resp_bytes" not in change.drop + change.constrain
    assert "orig_pkts" in report.typed_results.decision.next_step
    assert change.before.recall == pytest.approx(1 - report.typed_results.verdicts[0].missed)


def test_a_detector_that_fails_on_the_test_table_is_not_recommended(plain, sender_only):
    swapped = plain.with_columns(resp_bytes=2_000 - pl.col("resp_bytes"))
    report = hedgerow.audit(plain, test=swapped, detectors=["booster", "hardened"], **sender_only)
    assert report.recommended is None
    assert report.typed_results.headline.startswith("Do not ship any")
    assert failed_checks(report, 1) == {"false alarms", "caught"}


def test_missing_one_common_attack_is_enough_to_be_unfit(plain, sender_only):
    flood = plain.filter(pl.col("label") == "Malicious").head(1).with_columns(resp_bytes=5)
    flows = pl.concat([plain, *[flood] * 2_000], how="vertical_relaxed")
    assert hedgerow.audit(plain, detectors=above(1_000), **sender_only).recommended
    report = hedgerow.audit(flows, detectors=above(1_000), **sender_only)
    assert report.recommended is None
    assert "rows with repeats" in report.typed_results.headline


def by_size(flows):
    return flows["resp_bytes"] / 1_900 * 0.9 + 0.1


def audit_once(flows, detector, **options):
    options = {"policies": "sender", "quick": True} | options
    return hedgerow.audit(flows, detectors=detector, **options).typed_results


def test_following_the_next_steps_ends_in_a_threshold_that_keeps_the_rate(plain):
    flows = plain.head(700)
    step = audit_once(flows, by_size).decision.next_step
    asked = float(re.search(r"max_fpr=([\d.]+\d)", step)[1])
    results = audit_once(flows, by_size, max_fpr=asked)
    assert results.recommended
    threshold = float(re.search(r"at least ([\d.]+\d)", results.decision.next_step)[1])
    assert (by_size(flows.filter(label="Benign")) >= threshold).mean() <= asked
    assert (by_size(flows.filter(label="Malicious")) >= threshold).mean() > 0.5


def test_no_rate_is_advised_that_the_rows_cannot_resolve(plain):
    flows = plain.group_by("label").head(60)
    assert "more benign flows" in audit_once(flows, by_size).decision.next_step


def test_a_threshold_that_loses_the_attacks_is_not_blamed_on_the_columns(plain, small):
    results = audit_once(plain.head(700), "hardened", threshold=1, **small)
    assert results.decision.next_step.startswith("Lower threshold=")
    assert "learnable" not in results.headline


def test_hardening_is_not_advised_where_it_leaves_nothing(farm):
    flows = farm.head(700).drop("detailed-label")
    benign = flows.with_columns(label=pl.lit("Benign"), duration=pl.col("duration") + 1e5)
    flows = pl.concat([flows.with_columns(label=pl.lit("Malicious")), benign])
    results = audit_once(flows, lambda x: x["duration"] < 1e5, max_fpr=0.05)
    assert "Hardening alone will not do" in results.decision.next_step


def test_the_verdict_names_a_narrow_policy_and_does_not_ship_an_unfitted_estimator(plain):
    results = audit_once(plain.head(900), DecisionTreeClassifier(max_depth=1), policies="padding")
    assert "by the padding policy alone" in results.headline
    assert "audit the fitted model" in results.decision.next_step


def test_too_few_test_flows_are_no_evidence(plain, sender_only):
    report = hedgerow.audit(plain.head(60), detectors=above(950), **sender_only)
    assert "too few flows" in failed_checks(report)


@given(st.lists(st.tuples(*[st.integers(0, 5)] * 4), min_size=2, max_size=6))
def test_the_best_detector_is_never_beaten_on_every_measure(figures):
    names = ("false_alarms", "caught", "still_caught", "proved")
    detectors = {
        str(index): Fitness(
            failures=[],
            **{
                name: Estimate(value=value / 5, low=0, high=1, test="distinct")
                for name, value in zip(names, values, strict=True)
            },
        )
        for index, values in enumerate(figures)
    }
    measured = np.array(figures)[:, :3] * [-1, 1, 1]
    gains = measured - measured[int(best_of(detectors))]
    assert not ((gains >= 0).all(axis=1) & gains.any(axis=1)).any()


def test_fitted_models_are_tested_on_every_row(plain, means, tmp_path, sender_only):
    report = hedgerow.audit(plain, detectors={"mine": above(950)}, out=tmp_path, **sender_only)
    benign = plain.filter(pl.col("label") == "Benign")
    assert means(report, "mine", "clean", "fpr_rows") == [above(950)(benign).mean()]
    assert report.results["splits"][0]["all_test_rows"] == plain.height
    page = (tmp_path / "report.html").read_text()
    assert "Every row was a test row" in page and "were fitted on the fit rows" not in page


def test_daily_alerts_follow_from_the_rates(plain, means, sender_only):
    report = hedgerow.audit(
        plain, detectors={"mine": above(950)}, attack_rate=0.01, flows_per_day=5_000, **sender_only
    )
    fpr, fnr, alerts, precision = (
        means(report, "mine", "clean", metric)[0]
        for metric in ("fpr_rows", "fnr_rows", "alerts_per_day", "precision_at_attack_rate")
    )
    assert alerts == pytest.approx(4_950 * fpr + 50 * (1 - fnr))
    assert precision == pytest.approx(50 * (1 - fnr) / alerts)


def test_the_baseline_is_compared_by_mcnemars_test(plain, sender_only):
    report = hedgerow.audit(plain, detectors=above(900), baseline=above(1_000), **sender_only)
    found = {one.measure: one for one in report.typed_results.comparisons}
    benign = plain.filter(pl.col("label") == "Benign")
    worse = (above(900)(benign) & ~above(1_000)(benign)).sum()
    assert (found["fpr"].worse, found["fpr"].better) == (worse, 0)
    assert found["fpr"].p_value == pytest.approx(
        binomtest(worse, worse, alternative="greater").pvalue
    )
    assert [name for name, one in found.items() if one.regressed] == ["fpr"]
    assert (report.passed, report.recommended) == (False, None)
    assert hedgerow.audit(plain, detectors=above(998), baseline=above(1_000), **sender_only).passed


def test_flagging_one_common_benign_flow_is_a_regression(plain, sender_only):
    common = plain.filter(pl.col("label") == "Benign").head(1).with_columns(resp_bytes=1_000)
    flows = pl.concat([plain, *[common] * 10], how="vertical_relaxed")
    report = hedgerow.audit(flows, detectors=above(999), baseline=above(1_000), **sender_only)
    assert [one.measure for one in report.typed_results.comparisons if one.regressed] == [
        "fpr_rows"
    ]


def test_a_model_that_is_easier_to_evade_is_a_regression(cli, farm_csv, tmp_path):
    new = simulate_farm(3_000, seed=8)
    for name in ("booster", "layered"):
        hedgerow.train(new, detector=name, quick=True).save(tmp_path / f"{name}.hedge")
    command = ("audit", farm_csv, "--quick", "--policy", "sender", "--out", "out")
    models = ("--model", "booster.hedge", "--baseline")
    assert "REGRESSED" not in cli(*command, *models, "booster.hedge", cwd=tmp_path).stdout
    said = cli(*command, *models, "layered.hedge", cwd=tmp_path, expect=1).stdout
    assert "REGRESSED: attacks missed or evading" in said


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("recal>=0.9", "perhaps 'recall'"),
        ("boster:f1>=0.9", "perhaps 'booster'"),
        ("f1>=baseline:f1", "no detector 'baseline'"),
        ("f1>=booster:f1", "no other detector"),
        ("asr@paddin<=0.1", "perhaps 'padding'"),
        ("asr@padding,0.123<=1", "level must be one of"),
        ("auc@padding>=0.5", "not measured under padding"),
        ("recall_at_fpr@0.05>=0.5", "one of 0.01, 0.001"),
        ("fpr<=0,01", "Cannot read"),
        ("fpr<=nan", "Cannot read"),
        ("fpr<=5", "write 5%"),
    ],
)
def test_a_mistyped_rule_is_refused_before_any_fit(farm, monkeypatch, rule, message):
    monkeypatch.delattr(trial.Trial, "fit")
    with pytest.raises(InputError, match=message):
        hedgerow.audit(farm, detectors="booster", require=rule, quick=True)
