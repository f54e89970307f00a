"""Our detectors and their explanations, in the hands of scikit-learn and shap."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

import hedgerow
from hedgerow import InputError

SMALL = {"quick": True, "settings": {"booster.trees": 20, "booster.namer_trees": 5}}


def test_it_passes_scikit_learns_checks():
    results = check_estimator(hedgerow.Classifier(**SMALL), on_fail=None, on_skip=None)
    assert len(results) > 40
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []
    check_dataframe_column_names_consistency("Classifier", hedgerow.Classifier(**SMALL))


def test_it_is_cross_validated_and_searched_on_a_frame_of_flows(farm):
    flows = pd.DataFrame(farm.to_dict(as_series=False))
    x, y = flows.drop(columns="label"), flows["label"] == "Malicious"
    assert cross_val_score(hedgerow.Classifier(**SMALL), x, y, cv=2, scoring="roc_auc").min() > 0.8
    grid = {"detector": ["forest", "hardened"]}
    search = GridSearchCV(hedgerow.Classifier(**SMALL), grid, cv=2, error_score="raise").fit(x, y)
    model = search.best_estimator_.model_
    assert np.array_equal(search.predict(x), model.score(x)["alert"])
    assert not {"detailed-label", "id.orig_h"} & set(model.schema.columns)


def test_it_predicts_the_models_classes(farm):
    y = farm.select(pl.when(label="Benign").then(pl.lit("quiet")).otherwise("detailed-label"))
    fitted = hedgerow.Classifier(benign="quiet", **SMALL).fit(farm, y.to_series())
    assert list(fitted.predict(farm)) == fitted.model_.score(farm)["class"].to_list()
    assert fitted.model_.score(farm)["proved"].any()
    with pytest.raises(InputError, match="'calm', which y does not hold"):
        hedgerow.Classifier(benign="calm").fit(farm, y.to_series())


def test_it_says_which_of_many_numbered_classes_it_takes_to_be_benign(farm, caplog):
    flows = farm.head(600)
    hedgerow.Classifier("booster", **SMALL).fit(flows, np.arange(flows.height) % 3)
    assert "'0' is taken to be benign" in caplog.text


@pytest.mark.parametrize("detector", ["booster", "function"])
def test_the_base_value_and_the_attributions_add_up_to_the_margin(detector, farm, built):
    def score(flows):
        return np.tanh(flows["orig_pkts"] / 9) * np.where(flows["proto"] == "tcp", 1, 0.5)

    flows = farm.head(200)
    if detector == "function":
        model, expected = built(score, farm), score(flows)
    else:
        model = hedgerow.train(farm, detector=detector, **SMALL)
        calibration, scores = model.heads[0].calibration, model.score(flows)["score"].to_numpy()
        expected = (np.log(scores / (1 - scores)) - calibration.intercept) / calibration.slope
    total = model.explain(flows).select(pl.sum_horizontal("base_value", pl.col(r"^shap\..*$")))
    assert total.to_numpy().ravel() == pytest.approx(np.asarray(expected))


def test_an_explanation_goes_into_shaps_plots(farm):
    shap = pytest.importorskip("shap")
    import matplotlib.pyplot as plt

    model, flows = hedgerow.train(farm, **SMALL), farm.head(50)
    explanation, explained = model.to_shap(flows), model.explain(flows)
    assert isinstance(explanation, shap.Explanation)
    assert np.array_equal(explanation[:, "orig_pkts"].values, explained["shap.orig_pkts"])
    assert np.array_equal(explanation[:, "orig_pkts"].data, flows["orig_pkts"])
    assert np.array_equal(explanation.base_values, explained["base_value"])
    shap.plots.beeswarm(explanation, show=False)
    plt.close("all")
    axes = shap.plots.waterfall(explanation[0], show=False)
    assert any(flows["proto"][0] in label.get_text() for label in axes.get_yticklabels())
    plt.close("all")


def test_no_alert_is_explained_by_a_value_being_usual(farm):
    explained = hedgerow.train(farm, **SMALL).explain(farm)
    alerts, others = (" ".join(explained.filter(alert=side)["reasons"]) for side in (True, False))
    assert "within" not in alerts and "as in benign traffic" not in alerts
    assert "where typical benign flows have at" in alerts and "as in benign traffic" in others
