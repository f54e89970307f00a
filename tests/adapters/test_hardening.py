"""A user's estimator is refitted as they meant it, and hardened so that no sender gains."""

import pickle

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from adapters.foreign_models import NUMBERS, TEXTS, prepared
from sklearn import ensemble, tree
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import hedgerow
from hedgerow import InputError
from hedgerow.flows.simulate import simulate_farm
from hedgerow.threat.guarantee import policies_to_prove, under_attack

FLOWS = pd.DataFrame(simulate_farm(1_200, seed=3).to_dict(as_series=False))
X, Y = FLOWS[NUMBERS + TEXTS].fillna(dict.fromkeys(NUMBERS, 0)), FLOWS["label"] == "Malicious"
FEW = {"n_estimators": 10, "n_jobs": 1}


def by_kind(*steps):
    numbers = make_pipeline(FunctionTransformer(np.log1p), StandardScaler())
    columns = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore"),
    )
    return make_pipeline(columns, *steps)


ESTIMATORS = {
    "xgboost in a pipeline": by_kind(xgboost.XGBClassifier(missing=0, **FEW)),
    "xgboost alone": xgboost.XGBClassifier(enable_categorical=True, **FEW),
    "lightgbm": prepared(lightgbm.LGBMClassifier(zero_as_missing=True, verbose=-1, **FEW)),
    "histogram booster": ensemble.HistGradientBoostingClassifier(max_iter=10),
    "random forest": by_kind(ensemble.RandomForestClassifier(max_depth=6, **FEW)),
    "extra trees": ensemble.ExtraTreesClassifier(max_depth=6, **FEW),
    "one tree": tree.DecisionTreeClassifier(max_depth=6),
    "thresholded": FixedThresholdClassifier(xgboost.XGBClassifier(**FEW), threshold=0.3),
}


def cannot_be_lowered(model, job):
    view = model.heads[0].scorer.tree_view()
    return under_attack(view, policies_to_prove(job.policies)) is view.forest


@pytest.mark.parametrize("labels", [(0, 1), ("Benign", "Attack")])
@pytest.mark.parametrize("kind", ESTIMATORS)
def test_no_padding_lowers_a_hardened_estimators_score(kind, labels, adopt):
    hardened = clone(hedgerow.harden(ESTIMATORS[kind], FLOWS))
    fitted = pickle.loads(pickle.dumps(hardened.fit(X, np.array(labels)[Y.astype(int)])))
    attack, rng = list(fitted.classes_).index(labels[1]), np.random.default_rng(0)
    padded = X.assign(duration=X["duration"] + rng.exponential(5, len(X)))
    padded[["orig_bytes", "orig_ip_bytes"]] += rng.integers(0, 900, (len(X), 1))
    before, after = (fitted.predict_proba(rows)[:, attack] for rows in (X, padded))
    assert (after >= before - 1e-6).all() and before[Y].mean() > before[~Y].mean()
    candidate, job = adopt(fitted, FLOWS)
    assert cannot_be_lowered(candidate.build(job), job)


def test_it_is_hardened_on_dummies_and_on_an_array(adopt):
    hardened = hedgerow.harden(xgboost.XGBClassifier(**FEW), FLOWS)
    on_dummies = clone(hardened).fit(pd.get_dummies(X), Y)
    assert (
        "proto_tcp" in on_dummies.inputs_.sources
        and "conn_state_SF" not in on_dummies.inputs_.sources
    )
    numbers = [name for name in FLOWS if name in NUMBERS]
    for fitted in (on_dummies, hardened.fit(X[numbers].to_numpy(), Y)):
        candidate, job = adopt(fitted, FLOWS)
        assert cannot_be_lowered(candidate.build(job), job)


def test_a_pipeline_gets_its_columns_under_their_own_names():
    padded = X.rename(columns=lambda name: f" {name}")
    columns = make_column_transformer((StandardScaler(), [" duration", " resp_bytes"]))
    hardened = hedgerow.harden(make_pipeline(columns, xgboost.XGBClassifier(**FEW)), FLOWS)
    assert hardened.fit(padded, Y).inputs_.sources == (" resp_bytes", " duration")


@pytest.mark.parametrize("is_fitted", [False, True])
def test_a_candidate_offers_its_hardened_form(is_fitted, adopt):
    pipeline = by_kind(xgboost.XGBClassifier(**FEW))
    candidate, job = adopt(pipeline.fit(X, Y) if is_fitted else pipeline, FLOWS)
    assert cannot_be_lowered(candidate.hardened(job), job)
    assert adopt(by_kind(LogisticRegression()), FLOWS)[0].hardened is None


def test_class_weights_go_by_the_users_own_labels():
    y = np.where(Y, "attack", "normal")
    weighted = (
        tree.DecisionTreeClassifier(max_depth=1, class_weight={"attack": weight, "normal": 1})
        for weight in (1e-3, 1e3)
    )
    few, many = ((hedgerow.harden(w, FLOWS).fit(X, y).predict(X) == "attack") for w in weighted)
    assert few.mean() < Y.mean() < many.mean()


def test_what_cannot_be_hardened_is_refused():
    with pytest.raises(InputError, match="GradientBoostingClassifier cannot be hardened"):
        hedgerow.harden(ensemble.GradientBoostingClassifier(), FLOWS)
    with pytest.raises(InputError, match="PCA step may mix columns"):
        hedgerow.harden(prepared(PCA(2), xgboost.XGBClassifier()), FLOWS).fit(X, Y)
    with pytest.raises(InputError, match="Only binary"):
        hedgerow.harden(xgboost.XGBClassifier(), FLOWS).fit(X, FLOWS["detailed-label"])
    with pytest.raises(InputError, match="no policy"):
        hedgerow.harden(xgboost.XGBClassifier(), pd.DataFrame({"a": X["duration"], "label": Y}))


@pytest.mark.parametrize(
    "estimator",
    [
        xgboost.XGBClassifier(n_estimators=300, learning_rate=1, early_stopping_rounds=2),
        by_kind(xgboost.XGBClassifier(n_estimators=300, learning_rate=1, early_stopping_rounds=2)),
        by_kind(
            lightgbm.LGBMClassifier(n_estimators=300, early_stopping_round=2, verbose=-1, n_jobs=1)
        ),
    ],
)
def test_early_stopping_gets_the_selection_rows(estimator, adopt):
    candidate, job = adopt(estimator, FLOWS)
    for build in (candidate.build, candidate.hardened):
        assert build(job).heads[0].scorer.tree_view().forest.n_trees < 300


@pytest.mark.parametrize(
    "last",
    [ensemble.RandomForestClassifier(10), xgboost.XGBClassifier(objective="multi:softprob", **FEW)],
)
def test_an_unfitted_pipeline_names_the_classes(last, built):
    scores = built(by_kind(last), FLOWS).score(FLOWS)
    caught = scores["alert"].to_numpy() & Y.to_numpy()
    assert np.mean(scores["class"].to_numpy()[caught] == FLOWS["detailed-label"][caught]) > 0.8


@pytest.mark.usefixtures("little_effort")
def test_a_logged_and_scaled_xgboost_pipeline_comes_out_proved_on_unsw(real_data):
    flows = pd.read_csv(real_data("unsw-nb15/UNSW_NB15_testing-set.csv.gz")).iloc[::16]
    train, test = flows.iloc[::2], flows.iloc[1::2]
    hardened = hedgerow.harden(by_kind(xgboost.XGBClassifier(n_estimators=40)), train)
    fitted = clone(hardened).fit(train.drop(columns=["id", "label", "attack_cat"]), train["label"])
    detectors = {"unfitted": hardened, "fitted": fitted}
    report = hedgerow.audit(train, test=test, detectors=detectors, policies="sender", quick=True)
    for verdict in report.typed_results.verdicts:
        assert verdict.evaded_at_most == 0 and verdict.mcc > 0.4
