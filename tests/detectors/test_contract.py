"""The Model contract, on every detector in the registry."""

import json
import pickle

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import hedgerow
from hedgerow import InputError
from hedgerow.detectors.registry import DETECTORS
from hedgerow.flows.simulate import simulate_farm

SMALL = {"scae.epochs": 4, "scae.pretraining_epochs": 1, "cnn.epochs": 3, "forest_trees": 20}
SMALL |= {"search.iterations": 1, "search.trees": 3, "booster.namer_trees": 10}


@pytest.fixture(scope="module")
def fresh():
    return simulate_farm(1_500, seed=2)


@pytest.fixture(scope="module", params=DETECTORS)
def model(request, farm):
    return hedgerow.train(farm, detector=request.param, quick=True, settings=SMALL)


def typed(model, flows):
    return model.read(hedgerow.read_flows(flows).first)


def test_scores_have_the_documented_shape(model, fresh):
    scored = model.score(fresh)
    assert scored.columns[:9] == ["score", "alert", "class", *fresh.columns[:6]]
    assert scored["uid"].equals(fresh["uid"])
    assert scored["score"].is_between(0, 1).all()
    assert (scored["alert"] == (scored["score"] >= model.threshold)).all()
    assert (scored["alert"] == (scored["class"] != "Benign")).all()
    assert model.score(fresh.clear(), explain=True).columns == [*scored.columns, "reasons"]
    assert model.is_sequential == DETECTORS[model.detector].sequential


def test_it_tells_attacks_from_benign_flows(model, fresh):
    scored, attack = model.score(fresh), fresh["label"] == "Malicious"
    assert scored["alert"].filter(attack).mean() > scored["alert"].filter(~attack).mean() + 0.2
    if model.predicts_classes:
        caught = scored["alert"] & attack
        assert (scored["class"] == fresh["detailed-label"]).filter(caught).mean() > 0.6


def test_it_survives_saving_pickling_and_another_spelling(model, fresh, tmp_path):
    expected = model.score(fresh)
    respelt = fresh.drop("label").with_columns(pl.col("proto").str.to_uppercase(), extra=1)
    respelt.select(respelt.columns[::-1]).rename(str.upper).write_csv(tmp_path / "f.csv")
    model.save(tmp_path / "m.hedge")
    loaded = hedgerow.load(tmp_path / "m.hedge")
    assert loaded.score(tmp_path / "f.csv")["score"].equals(expected["score"])
    assert loaded.score(fresh).equals(expected)
    assert pickle.loads(pickle.dumps(model)).score(fresh).equals(expected)


def test_a_saved_state_goes_on_where_any_batch_ended(model, fresh):
    flows, state, scores = typed(model, fresh), model.new_state(), []
    for rows in (slice(0, 1), slice(1, 1), slice(1, 334), slice(334, None)):
        scores.append(model.judge(flows[rows], state).score)
        state = model.new_state(json.loads(json.dumps(state.save())))
    np.testing.assert_array_equal(np.concatenate(scores), model.judge(flows).score)
    if not model.is_sequential:  # repeats and order then make no difference either
        order = np.random.default_rng(0).integers(flows.height, size=9_000)
        once, repeated = model.judge(flows), model.judge(flows[order])
        np.testing.assert_array_equal(repeated.score, once.score[order])
        np.testing.assert_array_equal(repeated.class_index, once.class_index[order])


def test_another_threshold_moves_the_alerts(model, fresh):
    flows = typed(model, fresh)
    for threshold in (0.21, 0.93):
        moved = model.at_threshold(threshold)
        assert moved.threshold == pytest.approx(threshold)
        np.testing.assert_array_equal(
            moved.judge(flows).alert, model.judge(flows).score >= threshold
        )


def test_odd_values_are_handled_and_missing_columns_named(model, fresh):
    values = {"number": [1e30, -1e30, 1.7e308, 0.0, None], "category": ["?!", "", "x", "é", None]}
    odd = pl.DataFrame({column: values[kind] for column, kind in model.schema.columns.items()})
    odd = odd.with_columns(pl.col(pl.String).replace("x", "10.0.0.3"))  # a device, for novelty
    assert model.score(odd)["score"].is_not_null().any()
    assert model.score(odd)["score"].is_between(0, 1).all()
    with pytest.raises(InputError, match="lacks the columns 'proto', 'duration'"):
        model.score(fresh.drop("proto", "duration"))


def test_alerts_are_explained_and_name_what_they_raise(model, fresh):
    flows = fresh.head(60)
    scored, explained = model.score(flows, explain=True), model.explain(flows)
    assert (scored["reasons"].is_not_null() == scored["alert"]).all()
    assert_frame_equal(scored.filter("alert"), explained.filter("alert").select(scored.columns))
    assert explained["reasons"].str.len_chars().min() > 5
    verdicts = model.judge(typed(model, flows))
    raised = verdicts.raised(alerts := np.flatnonzero(verdicts.alert))
    first = [next(name for name in raised if raised[name][i]) for i in range(len(alerts))]
    assert first == scored["class"].gather(alerts).to_list() != []
    assert {len(flags) for flags in verdicts.unusual().values()} == {60}


@pytest.mark.parametrize("detector", ["forest", "booster"])
def test_the_attributions_of_trees_add_up_to_the_margin(detector, farm, fresh):
    model = hedgerow.train(farm, detector=detector, quick=True, settings=SMALL)
    scorer, explained = model.heads[0].scorer, model.explain(fresh)
    total = explained.select(pl.sum_horizontal(pl.col("^shap.*$"))).to_series()
    margin = scorer.margin(typed(model, fresh))
    np.testing.assert_allclose(total + scorer.forest.expected_margin, margin, atol=1e-6)
    assert (explained["alert"] == (fresh["label"] == "Malicious")).mean() > 0.85
