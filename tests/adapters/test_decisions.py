"""A stranger's model is audited as it decides."""

from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from adapters.foreign_models import NUMBERS, PROVED, TEXTS, UNPROVED, Team, prepared
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import hedgerow
from hedgerow import InputError
from hedgerow.adapters.choosing import candidates_for
from hedgerow.flows.simulate import simulate_farm


@cache
def flows_of(seed):
    """With gaps, and with a tenth of the labels wrong, so that many flows are close calls."""
    flows = simulate_farm(700, seed=seed).with_columns(pl.col(NUMBERS).fill_null(0).cast(float))
    frame, rng = pd.DataFrame(flows.to_dict(as_series=False)), np.random.default_rng(seed)
    frame.loc[rng.random(len(frame)) < 0.1, "resp_pkts"] = np.nan
    labels, wrong = ["label", "detailed-label"], rng.choice(len(frame), 70, replace=False)
    frame.loc[wrong, labels] = frame.loc[rng.permutation(wrong), labels].to_numpy()
    return frame


def with_edits(flows, seed):
    """The flows, and as many whose numbers are mixed from others', zeros and ones."""
    rng, edited = np.random.default_rng(seed), flows.copy()
    for name in NUMBERS:
        pool = np.concatenate([flows[name], [0.0, 1.0] * 100])
        chosen = rng.random(len(flows)) < 0.4
        edited.loc[chosen, name] = rng.choice(pool, chosen.sum())
    return pd.concat([flows, edited], ignore_index=True)


@pytest.fixture
def team(tmp_path):
    return Team(flows_of(0), 0, tmp_path)


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("kind", PROVED | UNPROVED)
def test_our_alerts_are_the_models_own(kind, seed, built, tmp_path):
    flows = flows_of(seed)
    given, own_alerts = (PROVED | UNPROVED)[kind](Team(flows, seed, tmp_path))
    model, rows = built(given, flows), with_edits(flows, seed)
    theirs = np.asarray(own_alerts(rows))
    assert 0 < theirs.mean() < 1
    assert np.array_equal(model.score(rows)["alert"], theirs)
    view = model.heads[0].scorer.tree_view()
    assert (view is not None) == (kind in PROVED)
    if view:  # what a proof takes to alert does alert
        typed = pl.DataFrame(rows[NUMBERS + TEXTS].to_dict("list")).fill_nan(None)
        is_sure = view.forest.margin(view.encode(typed)) >= model.heads[0].cut()
        assert theirs[is_sure].all() and is_sure.any()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "kind", ["rising_steps", "search_over_a_pipeline", "xgboost_with_zero_missing"]
)
def test_trees_on_flow_columns_match_the_pipeline_at_every_threshold(kind, team, built):
    pipeline, _ = PROVED[kind](team)
    view = built(pipeline, team.flows).heads[0].scorer.tree_view()
    assert not view.stepped
    arrays, rows, rng = view.forest.to_arrays(), team.x.copy(), np.random.default_rng(0)
    owner = np.repeat(arrays["feature"][arrays["feature"] >= 0], arrays["threshold_count"])
    for index, name in enumerate(view.sources):
        edges = arrays["thresholds"][owner == index]
        pool = np.concatenate([edges, np.nextafter(edges, np.inf), [np.nan, -0.5, -7, 0, 1e9] * 5])
        pool = pool[~np.isinf(pool) & (pool != -1)]  # the scaler refuses the logarithm of 0
        rows[name] = np.where(rng.random(len(rows)) < 0.6, rng.choice(pool, len(rows)), rows[name])
    ours = view.forest.predict(view.encode(pl.DataFrame(rows.to_dict("list")).fill_nan(None)))
    assert ours == pytest.approx(pipeline.predict_proba(rows)[:, 1], abs=1e-6)


@pytest.mark.parametrize(
    "step", [np.sin, np.negative, lambda x: 1 / (x + 1), lambda x: x - x.mean()]
)
def test_a_step_that_may_lower_a_value_gets_no_proof(step, team, built):
    pipeline = make_pipeline(FunctionTransformer(step), team.xgboost()).fit(team.x, team.y)
    try:
        view = built(pipeline, team.flows).heads[0].scorer.tree_view()
    except InputError as error:  # its verdict on a flow depends on the batch
        assert "disagrees" in str(error)
    else:
        assert view is None or view.stepped == set(NUMBERS)


def test_the_audit_stops_where_predict_goes_its_own_way(team):
    class Wary(RandomForestClassifier):
        def predict(self, x):
            return (self.predict_proba(x)[:, 1] > 0.2).astype(int)

    with pytest.raises(InputError, match=r"on \d+ of \d+ flows, its `predict` disagrees"):
        hedgerow.audit(team.flows, detectors=Wary(10).fit(team.x, team.y), quick=True)


@pytest.mark.parametrize("labels", [["Malicious", "Benign"], [1, 0]])
def test_a_wrong_model_is_not_turned_round(labels, team, built):
    wrong, alerts = team.fit(team.forest(5), np.array(labels)[team.y])
    model = built(wrong, team.flows)
    assert np.array_equal(model.score(team.flows)["alert"], alerts(team.flows))
    assert "scores benign flows above attacks" in model.facts().notes[0]


def test_the_tables_own_benign_value_counts(team, built):
    flows = team.flows.drop(columns="detailed-label").assign(label=1 - team.y)
    fitted, _ = team.fit(team.forest(5), 1 - team.y)
    alerts = built(fitted, flows, benign=1).score(flows)["alert"]
    assert np.array_equal(alerts, fitted.predict(team.x) == 0)


def test_numbered_classes_in_another_order_must_be_named(team, built):
    names = np.unique(team.classes)[::-1]
    fitted, _ = team.fit(team.xgboost(), 4 - team.codes)
    with pytest.raises(InputError, match=r"Cannot tell which .* is benign.*OwnModel"):
        built(fitted, team.flows)
    model = built(hedgerow.OwnModel(fitted, classes=list(names)), team.flows)
    assert model.score(team.flows)["class"].to_list() == list(names[fitted.predict(team.x)])


def test_a_fitted_pipeline_names_the_classes_itself(team, built):
    fitted, _ = team.fit(prepared(LogisticRegression()), team.classes)
    model = built(fitted, team.flows[team.classes != "beacon"])
    assert model.predicts_classes and model.class_predictor is None
    assert model.score(team.flows)["class"].to_list() == list(fitted.predict(team.x))


def test_categories_that_are_numbers_reach_a_pipeline_as_numbers(team, built):
    flows = team.flows.assign(proto=np.where(team.y, 6, 17))
    columns = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["proto"]))
    fitted = make_pipeline(columns, LogisticRegression()).fit(flows[["proto"]], team.y)
    assert np.array_equal(built(fitted, flows).score(flows)["alert"], team.y)


@pytest.mark.parametrize("kind", ["xgboost", "lightgbm", "dummies", "histogram", "pipeline"])
def test_numbers_that_pandas_read_as_text_reach_a_model_as_its_words(kind, team, built, tmp_path):
    chosen = np.random.default_rng(0).integers(0, 3, len(team.y)) + 2 * team.y
    flows = team.flows.assign(version=np.array(["1", "-", "1.10", "2", "0"])[chosen])
    flows.to_csv(path := tmp_path / "flows.csv", index=False)
    text = pd.read_csv(path)[["version", "proto"]]
    encoded = make_column_transformer((OneHotEncoder(), list(text)))
    model, x = {
        "xgboost": (team.xgboost(enable_categorical=True), text.astype("category")),
        "lightgbm": (team.lightgbm(), text.astype("category")),
        "dummies": (team.forest(), pd.get_dummies(text)),
        "histogram": (HistGradientBoostingClassifier(max_iter=9), text.astype("category")),
        "pipeline": (make_pipeline(encoded, team.forest()), text),
    }[kind]
    ours = built(model.fit(x, team.y), path)
    assert ours.schema.columns["version"] == "number"
    assert np.array_equal(ours.score(path)["alert"], model.predict(x))
    assert (ours.heads[0].scorer.tree_view() is None) == (kind == "histogram")


def test_a_step_that_makes_words_of_numbers_still_gets_the_numbers(team, built):
    binned = FunctionTransformer(lambda x: (x > 3).replace({True: "many", False: "none"}))
    pipeline = make_pipeline(binned, OneHotEncoder(), team.forest())
    fitted, alerts = team.fit(pipeline, columns=["orig_pkts"])
    assert np.array_equal(built(fitted, team.flows).score(team.flows)["alert"], alerts(team.flows))


@pytest.mark.parametrize("encode", [pd.get_dummies, lambda x: x.astype("category")])
def test_categories_that_differ_only_in_case_stay_apart(encode, team, built):
    flows = team.flows.assign(service=np.where(team.y, "Dd", "dD"))
    fitted = team.xgboost(enable_categorical=True).fit(encode(flows[["service"]]), team.y)
    assert np.array_equal(built(fitted, flows).score(flows)["alert"], team.y)


def test_a_gap_in_text_is_the_same_gap_in_a_batch_of_nothing_else(team, built):
    flows = team.flows.assign(service=team.flows["service"].fillna("dns").mask(team.y == 1))
    columns = make_column_transformer((OneHotEncoder(), ["service"]))
    fitted = make_pipeline(columns, LogisticRegression()).fit(flows[["service"]], team.y)
    assert built(fitted, flows).score(flows[team.y == 1])["alert"].all()


def test_files_get_names_that_tell_them_apart(team):
    booster = team.fit(team.xgboost())[0].get_booster()
    names = ["old/model.json", "new/model.json", "new/other.json", "new/a.json", "new/a.ubj"]
    for path in (paths := [team.folder / name for name in names]):
        path.parent.mkdir(exist_ok=True)
        booster.save_model(path)
    found = candidates_for([(None, str(path)) for path in paths], hedgerow.read_flows(team.flows))
    assert [one.name for one in found] == ["old-model", "new-model", "other", "a-json", "a-ubj"]


@pytest.mark.parametrize("kind", ["trees", "imputer", "refuses gaps"])
def test_what_zeek_leaves_unset_reaches_a_model_as_a_gap(kind, team, built, tmp_path):
    flows, unset = team.flows.fillna({"resp_pkts": 0}), ["duration", "orig_bytes", "resp_bytes"]
    flows["duration"] += 1e-6
    flows.loc[np.random.default_rng(0).random(len(flows)) < 0.1 + 0.5 * team.y, unset] = np.nan
    flows.to_csv(path := tmp_path / "conn.csv", index=False)
    model, x = {
        "trees": (team.xgboost(), flows[unset]),
        "imputer": (prepared(team.forest()), flows[NUMBERS]),
        "refuses gaps": (LogisticRegression(max_iter=999), flows[unset].fillna(0)),
    }[kind]
    ours = built(model.fit(x, team.y), path)
    assert np.array_equal(ours.score(path)["alert"], model.predict(x))
    assert (ours.heads[0].scorer.tree_view() is None) == (kind == "refuses gaps")


@pytest.mark.usefixtures("little_effort")
def test_the_class_report_counts_a_class_that_the_table_lacks_as_wrong(team, tmp_path):
    fitted, _ = team.fit(team.lightgbm(), team.classes)
    shown = team.classes != "beacon"
    flows = team.flows[shown].drop_duplicates(NUMBERS + TEXTS)
    report = hedgerow.audit(
        flows, detectors=fitted, policies="split", quick=True, out=tmp_path / "a"
    )
    (ours,) = (row["mean"] for row in report.summary if row["metric"] == "class_accuracy")
    assert ours == pytest.approx(fitted.score(flows[NUMBERS], team.classes[flows.index]))
