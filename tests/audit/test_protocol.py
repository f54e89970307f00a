"""The audit as a whole: what it reports, and what it must never learn from."""

import json
import statistics
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import f1_score

import hedgerow
from hedgerow import InputError
from hedgerow.auditing import trial
from hedgerow.auditing.facts import SplitFacts
from hedgerow.auditing.requirements import Requirement
from hedgerow.auditing.results import Run
from hedgerow.auditing.stages.registry import STAGES
from hedgerow.flows.census import take_census
from hedgerow.flows.roles import split_at_random
from hedgerow.flows.simulate import simulate_farm

pytestmark = pytest.mark.usefixtures("little_effort")

PROMISED = {
    "clean": "f1 mcc fpr fnr balanced_accuracy accuracy macro_f1 brier ece "
    "f1_rows fpr_rows fnr_rows",
    "noise": "f1 fpr fnr",
    "evasion": "asr_paper asr asr_upper recall recall_proved",
}


def test_results_hold_what_the_format_promises(audited, farm):
    report, out = audited
    results = json.loads((out / "results.json").read_text())
    assert (results["format"], results["data"]["rows"]) == (1, farm.height)
    assert results["summary"] == report.summary
    found = {(row["detector"], row["stage"], row["metric"]) for row in report.summary}
    for name in ("forest", "booster", "hardened", "layered"):
        assert {(name, stage, m) for stage, some in PROMISED.items() for m in some.split()} <= found
        assert (out / "models" / f"{name}-2.hedge").is_file()
    assert pl.read_csv(out / "table-3a-clean.csv")["F1"][0] == pytest.approx(
        results["verdicts"][0]["f1"]
    )
    for path in (out / "report.html", out / "results.json"):
        assert "10.20." not in path.read_text()


def test_each_stage_names_all_of_its_metrics(audited):
    for row in audited[0].summary:
        stages = [one for name, one in STAGES.items() if row["stage"] in (name, one.recorded_as)]
        assert any(row["metric"] in stage.metrics for stage in stages), row


def test_every_evading_flow_is_written_and_really_evades(audited):
    report, out = audited
    table = hedgerow.load_report(out).evading_flows("booster")
    assert table.height == report.evading_flows("booster").height
    table, model = table.filter(seed=1), report.model("booster", 1)
    found = report.typed_results.runs_of("booster")[0].stages["evasion"].details.policies
    assert table.height == sum(one.valid for one in found.values()) > 0
    for side, alerts in (("original", True), ("evading", False)):
        flows = table.select(pl.col(f"{side}.{name}").alias(name) for name in model.schema.columns)
        assert (model.score(flows)["alert"] == alerts).all()


def test_deviations_are_between_model_seeds(audited):
    report, _ = audited
    for row in (row for row in report.summary if row["stage"] == "noise"):
        values = [
            one["value"]
            for run in report.results["runs"]
            for one in run["stages"]["noise"]["metrics"]
            if (run["detector"], one["policy"], one["level"], one["metric"])
            == (row["detector"], row["policy"], row["level"], row["metric"])
        ]
        assert len(values) == 2
        assert (row["mean"], row["std"]) == (statistics.mean(values), statistics.stdev(values))


@pytest.mark.parametrize("detector", ["forest", "booster", "hardened", "layered"])
@pytest.mark.parametrize("policy", ["padding", "sender"])
def test_the_bracket_starts_at_zero_is_ordered_and_never_falls(audited, means, detector, policy):
    rates = np.array(
        [
            means(audited[0], detector, "evasion", m, policy)
            for m in ("asr_paper", "asr", "asr_upper")
        ]
    )
    assert (rates[:, 0] == 0).all()
    assert (np.diff(rates, axis=0) >= 0).all()
    assert (np.diff(rates, axis=1) >= 0).all()
    assert (rates[2, -1] == 0) == (detector == "hardened")
    top, random = (
        means(audited[0], detector, "attribution", f"fall_{m}_columns") for m in ("top", "random")
    )
    assert top > random


def test_test_rows_change_nothing_fitted_and_saved_models_repeat_the_audit(
    farm, sender_only, means, tmp_path
):
    first = simulate_farm(800, seed=5).filter(pl.col("conn_state") == "SF")
    second = simulate_farm(500, seed=6).with_columns(pl.col("duration") * 1e4, proto=pl.lit("sctp"))
    for name, test in (("second", second), ("first", first)):
        report = hedgerow.audit(
            farm, test=test, detectors=["forest", "layered"], out=tmp_path / name, **sender_only
        )
    for name in ("forest", "layered"):
        one, other = (
            tmp_path / folder / "models" / f"{name}-42.hedge" for folder in ("first", "second")
        )
        assert one.read_bytes() == other.read_bytes()
        alerts = hedgerow.load(one).score(first)["alert"]
        assert means(report, name, "clean", "f1_rows") == [
            pytest.approx(f1_score(first["label"] == "Malicious", alerts))
        ]


def test_duplicates_are_counted_beside_distinct_flows(farm, sender_only, means):
    benign = farm.filter(pl.col("service") == "mqtt", pl.col("label") == "Benign").head(1)
    hidden = benign.with_columns(label=pl.lit("Malicious"))
    report = hedgerow.audit(
        pl.concat([farm, *[benign] * 9_000, *[hidden] * 3_000]), detectors="forest", **sender_only
    )
    assert report.results["data"]["conflicting_groups"] >= 1
    assert (
        means(report, "forest", "clean", "fnr")[0]
        < 0.2
        < 0.7
        < means(report, "forest", "clean", "fnr_rows")[0]
    )
    assert "With duplicates counted it misses" in report.results["verdicts"][0]["weakness"]


def test_nothing_learnable_and_nothing_mutable_are_said_plainly(small):
    rng = np.random.default_rng(0)
    attack = rng.random(2_000) < 0.5
    readings = pl.DataFrame(
        {
            "date": np.where(attack, "2019-04-25", "2019-03-31"),
            "humidity": rng.random(2_000),
            "label": attack,
        }
    )
    report = hedgerow.audit(readings, detectors="booster", require="asr<=1", **small)
    assert "Nothing useful is learnable" in report.results["headline"]
    assert "goes with date" in report.results["headline"]
    assert not [row for row in report.summary if row["stage"] in ("noise", "evasion")]
    assert report.results["verdicts"][0]["evaded"] is None
    assert not report.passed


def test_the_shortcut_check_refits_without_flagged_columns(farm, small, means):
    ttl = np.where(farm["label"] == "Malicious", 200, 60) + np.random.default_rng(1).integers(
        0, 9, farm.height
    )
    report = hedgerow.audit(
        farm.select("resp_bytes", "label", hops=ttl), detectors="booster", **small
    )
    assert means(report, "booster", "clean", "f1") == [1.0]
    assert means(report, "booster", "shortcut", "f1")[0] < 0.8


@pytest.mark.parametrize("split", [{"split_by": "id.orig_h"}, {"split_time": "TS"}])
def test_grouped_and_temporal_splits_run(farm, sender_only, split):
    report = hedgerow.audit(farm, detectors="hardened", **split, **sender_only)
    assert report.results["settings"]["split_column"].lower() == next(iter(split.values())).lower()
    assert 0.15 < report.results["splits"][0]["all_test_rows"] / farm.height < 0.45


@pytest.mark.parametrize(
    ("rule", "passed"),
    [
        ("f1>=0.5", [True] * 4),
        ("booster:fpr <= 0.0001%", [False]),
        ("hardened:asr_upper@padding,unbounded<=0", [True]),
        ("asr@padding<=0", [False, False, True, False]),
        ("booster:asr@padding,0<=0", [True]),
        ("booster:f1@padding,0.5>=0.1", [True]),
        ("booster:recall_at_fpr@1%>=0.3", [True]),
        ("booster:recall_at_fpr@0.0001>=0", [False]),
        ("booster:fnr_unseen<=1", [True]),
        ("hardened:asr@sender<=booster:asr@sender", [True]),
        ("booster:asr@padding<=hardened:asr@padding+50%", [False]),
        ("f1>=hardened:f1-0.01", [True] * 3),
        ("booster:reconstruction_r2<=1", [False]),
    ],
)
def test_rules(audited, rule, passed):
    assert [
        one.passed for one in Requirement.parse(rule).check(audited[0].typed_results.runs)
    ] == passed


def test_a_rule_takes_the_worst_seed(audited, means):
    mean = means(audited[0], "booster", "clean", "f1")[0]
    for rule in (f"booster:f1>={mean}", f"booster:f1<={mean}"):
        assert not Requirement.parse(rule).check(audited[0].typed_results.runs)[0].passed
    with pytest.raises(InputError, match="Cannot read the rule"):
        Requirement.parse("f1 > 0.9")


def test_an_interrupted_audit_resumes_unless_something_changed(
    farm, sender_only, tmp_path, monkeypatch
):
    fits, fit, noise = [], trial.Trial.fit, STAGES["noise"]
    monkeypatch.setattr(trial.Trial, "fit", lambda *given: fits.append(1) or fit(*given))

    def interrupt(_case):
        raise KeyboardInterrupt

    def fits_after_interruption(flows, **changes):
        monkeypatch.setitem(STAGES, "noise", replace(noise, assess=interrupt))
        with pytest.raises(KeyboardInterrupt):
            hedgerow.audit(farm, detectors="hardened", out=tmp_path, **sender_only)
        monkeypatch.setitem(STAGES, "noise", noise)
        fits.clear()
        report = hedgerow.audit(flows, detectors="hardened", out=tmp_path, **sender_only, **changes)
        return len(fits), report.summary

    assert fits_after_interruption(farm) == (
        0,
        hedgerow.audit(farm, detectors="hardened", **sender_only).summary,
    )
    assert fits_after_interruption(farm[1:])[0] == 1
    assert fits_after_interruption(farm, max_fpr=0.1)[0] == 1


def test_a_rule_over_all_policies_fails_if_one_has_no_value():
    metrics = [
        {"policy": "header", "level": 1.0, "metric": "asr_upper", "value": 0.0},
        {"policy": "padding", "level": 1.0, "metric": "asr", "value": 1.0},
    ]
    runs = [
        Run(
            detector="mine",
            seed=1,
            model=None,
            fit_seconds=0,
            stages={"evasion": {"metrics": metrics}},
        )
    ]
    assert not Requirement.parse("asr_upper<=0").check(runs)[0].passed
    assert Requirement.parse("asr_upper@header<=0").check(runs)[0].passed


def test_a_test_table_with_no_classes_gets_no_class_figures(farm, sender_only, means):
    test = simulate_farm(600, seed=9).drop("detailed-label")
    report = hedgerow.audit(farm, test=test, detectors="booster", **sender_only)
    assert means(report, "booster", "clean", "macro_f1")[0] > 0.85
    assert not means(report, "booster", "clean", "class_accuracy")


def test_two_audits_into_one_folder_keep_each_others_stages(
    farm, sender_only, tmp_path, monkeypatch
):
    fits, fit, noise = [], trial.Trial.fit, STAGES["noise"]
    monkeypatch.setattr(trial.Trial, "fit", lambda *given: fits.append(1) or fit(*given))

    def audit_another_then_stop(_case):
        monkeypatch.setitem(STAGES, "noise", noise)
        hedgerow.audit(farm, detectors=["booster", "forest"], out=tmp_path, **sender_only)
        raise KeyboardInterrupt

    monkeypatch.setitem(STAGES, "noise", replace(noise, assess=audit_another_then_stop))
    with pytest.raises(KeyboardInterrupt):
        hedgerow.audit(farm, detectors="booster", out=tmp_path, **sender_only)
    fits.clear()
    assert hedgerow.audit(farm, detectors="booster", out=tmp_path, **sender_only).model("booster")
    assert not fits


def test_overlaps_are_counted_and_not_assumed(audited, farm):
    assert [split["overlaps_remaining"] for split in audited[0].results["splits"]] == [0, 0]
    split = split_at_random(take_census(hedgerow.read_flows(farm)).rows, 0)
    leaky = replace(split, test=split.test.joined(split.training.fit.take(np.arange(7))))
    assert SplitFacts.of(0, leaky).overlaps_remaining == 7


def test_a_saved_report_is_loaded_whole(audited, tmp_path):
    report, out = audited
    loaded = hedgerow.load_report(out)
    assert loaded.typed_results == report.typed_results
    assert loaded.results == json.loads((out / "results.json").read_text())
    loaded.save(tmp_path)
    for name in ("report.html", "results.json", "models/layered-2.hedge"):
        assert (tmp_path / name).read_bytes() == (out / name).read_bytes()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:500], "is cut short"),
        (lambda text: text.replace('"format": 1', '"format": 99'), "upgrade Hedgerow"),
        (lambda text: text.replace('"models/', '"../'), r"not valid at 'runs\.0\.model'"),
    ],
)
def test_damaged_results_are_refused(audited, tmp_path, change, message):
    (tmp_path / "results.json").write_text(change((audited[1] / "results.json").read_text()))
    with pytest.raises(InputError, match=message):
        hedgerow.load_report(tmp_path)
