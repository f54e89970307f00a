"""Other people's detectors are audited as they score, with proofs where they are trees."""

import pickle

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost
from adapters.foreign_models import NUMBERS, TEXTS
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, f1_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import hedgerow
from hedgerow import InputError
from hedgerow.flows.simulate import simulate_farm

pytestmark = pytest.mark.usefixtures("little_effort")


@pytest.fixture
def farm(farm):
    return farm.head(1_200)


def with_gaps(flows):
    gaps = pl.when(pl.int_range(pl.len()) % 9 != 0).then("resp_pkts")
    return flows.filter(pl.col("conn_state") != "REJ", pl.col("orig_bytes") > 0).with_columns(gaps)


TRAIN, TEST = with_gaps(simulate_farm(1_500, seed=7)), with_gaps(simulate_farm(500, seed=8))
X, X_TEST = (
    pd.DataFrame(flows.select(*NUMBERS, *TEXTS, "id.resp_p").to_dict(as_series=False))
    for flows in (TRAIN, TEST)
)
Y, Y_TEST = ((flows["label"] == "Malicious").to_numpy().astype(int) for flows in (TRAIN, TEST))


def columns_then(*steps):
    scaled = make_column_transformer(
        (
            OneHotEncoder(handle_unknown="ignore", sparse_output=False),
            make_column_selector(dtype_exclude="number"),
        ),
        (StandardScaler(), NUMBERS[:5]),
    )
    return make_pipeline(scaled, *steps)


def categorical(frame):
    return frame.astype({name: pd.CategoricalDtype(sorted(X[name].unique())) for name in TEXTS})


def lightgbm_file(folder):
    model = lightgbm.LGBMClassifier(n_estimators=20, verbose=-1, min_data_per_group=5, n_jobs=1)
    model.fit(categorical(X), Y).booster_.save_model(folder / "theirs.txt")
    return folder / "theirs.txt", model.predict_proba(categorical(X_TEST)), True


def lightgbm_on_dummies(_folder):
    train = pd.get_dummies(X)
    model = lightgbm.LGBMClassifier(n_estimators=20, verbose=-1, n_jobs=1).fit(train, Y)
    return (
        model,
        model.predict_proba(
            pd.get_dummies(X_TEST).reindex(columns=train.columns, fill_value=False)
        ),
        True,
    )


def benign_as_class_1(_folder):
    model = lightgbm.LGBMClassifier(n_estimators=20, verbose=-1, n_jobs=1).fit(X[NUMBERS], 1 - Y)
    named = hedgerow.OwnModel(model, classes=["attack", "benign"])
    return named, model.predict_proba(X_TEST[NUMBERS])[:, ::-1], True


def xgboost_file(folder):
    model = xgboost.XGBClassifier(n_estimators=20, enable_categorical=True, n_jobs=1).fit(
        categorical(X), Y
    )
    model.save_model(folder / "theirs.json")
    return folder / "theirs.json", model.predict_proba(categorical(X_TEST)), True


def unnamed_inputs(_folder):
    model = HistGradientBoostingClassifier(max_iter=15).fit(X[NUMBERS].to_numpy(), Y)
    return model, model.predict_proba(X_TEST[NUMBERS].to_numpy()), True


def fitted_pipeline(_folder):
    labels = np.where(Y, "Attack", "Benign")
    model = columns_then(RandomForestClassifier(7, random_state=0)).fit(X, labels)
    return model, model.predict_proba(X_TEST)[:, ::-1], True


def scaled_trees(_folder):
    model = columns_then(RandomForestClassifier(7, random_state=0)).fit(X, Y)
    return model, model.predict_proba(X_TEST), True


def mixed_columns(_folder):
    model = columns_then(PCA(3), RandomForestClassifier(7, random_state=0)).fit(X, Y)
    return model, model.predict_proba(X_TEST), False


def onnx_file(folder):
    # It cannot be imported beside every release of scikit-learn.
    skl2onnx = pytest.importorskip("skl2onnx", exc_type=ImportError)
    columns = NUMBERS[:3] + TEXTS
    steps = make_column_transformer((OneHotEncoder(), TEXTS), (StandardScaler(), NUMBERS[:3]))
    model = make_pipeline(steps, LogisticRegression()).fit(X[columns], Y)
    types = skl2onnx.common.data_types
    inputs = [
        (n, (types.StringTensorType if n in TEXTS else types.FloatTensorType)([None, 1]))
        for n in columns
    ]
    (folder / "theirs.onnx").write_bytes(
        skl2onnx.convert_sklearn(model, initial_types=inputs).SerializeToString()
    )
    return folder / "theirs.onnx", model.predict_proba(X_TEST[columns]), False


@pytest.mark.parametrize(
    "make",
    [
        lightgbm_file,
        lightgbm_on_dummies,
        benign_as_class_1,
        xgboost_file,
        unnamed_inputs,
        fitted_pipeline,
        scaled_trees,
        mixed_columns,
        onnx_file,
    ],
)
def test_a_fitted_model_is_used_as_it_is(make, tmp_path, sender_only, means):
    model, chances, provable = make(tmp_path)
    report = hedgerow.audit(TRAIN, test=TEST, detectors=[model], **sender_only)
    (name,) = [one["name"] for one in report.results["detectors"]]
    assert report.results["splits"][0]["overlaps_removed"] == 0
    assert means(report, name, "clean", "f1") == [
        pytest.approx(f1_score(Y_TEST, chances[:, 1] >= 0.5))
    ]
    assert means(report, name, "clean", "brier") == [
        pytest.approx(brier_score_loss(Y_TEST, chances[:, 1]), abs=1e-5)
    ]
    assert "Overlap between its training rows" in " ".join(report.results["notes"])
    stages = report.results["runs"][0]["stages"]
    assert bool(means(report, name, "evasion", "asr_upper")) == bool(provable)
    assert ("No exact SHAP and no proof" in str(stages["clean"]["notes"])) == (not provable)
    assert "though proved safe" not in str(stages["evasion"]["notes"])


def test_estimators_are_refitted_and_left_untouched(farm, sender_only, means):
    theirs = {
        "pipeline": columns_then(RandomForestClassifier(10)),
        "bare": RandomForestClassifier(10),
        "numbers-only": make_pipeline(StandardScaler(), LogisticRegression()),
    }
    report = hedgerow.audit(farm, detectors=theirs, **sender_only)
    for name in theirs:
        assert means(report, name, "clean", "mcc")[0] > 0.4
        assert bool(means(report, name, "evasion", "asr_upper")) == (name != "numbers-only")
    assert not hasattr(theirs["bare"], "estimators_")
    assert all(run["model"] is None for run in report.results["runs"])


def test_a_function_gets_the_users_kind_of_frame_and_a_flat_score_is_flagged(sender_only, means):
    def by_state(frame):
        assert isinstance(frame, pd.DataFrame)
        return np.where(frame["service"] == "ssh", 0.4, 0.1)

    report = hedgerow.audit(X.assign(label=Y), detectors=by_state, threshold=0.3, **sender_only)
    assert means(report, "by_state", "clean", "recall")[0] > 0.1
    assert not means(report, "by_state", "evasion", "asr_upper")
    assert "ever moved the score" in str(report.results["runs"][0]["stages"]["evasion"]["notes"])


def test_a_saved_model_is_audited_on_a_table_spelt_another_way(tmp_path, sender_only, means):
    (model := hedgerow.train(TRAIN, **sender_only)).save(path := tmp_path / "deployed.hedge")
    scores = model.score(TEST)["score"]
    for spell, threshold in ((str, None), (str.upper, 0.9)):
        report = hedgerow.audit(
            TRAIN.rename(spell), test=TEST, detectors=path, threshold=threshold, **sender_only
        )
        expected = f1_score(Y_TEST, scores >= (threshold or model.threshold))
        assert means(report, "deployed", "clean", "f1") == [pytest.approx(expected)]
        assert means(report, "deployed", "evasion", "asr_upper")


def test_what_cannot_be_audited_is_refused(tmp_path, sender_only):
    (tmp_path / "model.bin").write_bytes(pickle.dumps({}))
    (tmp_path / "notes.txt").write_text("hello")
    (tmp_path / "cut.txt").write_bytes(lightgbm_file(tmp_path)[0].read_bytes()[:3_000])
    refused = {
        "is a pickle": tmp_path / "model.bin",
        "not a Hedgerow, LightGBM, XGBoost or ONNX model": tmp_path / "notes.txt",
        "not a whole LightGBM model": tmp_path / "cut.txt",
        "Cannot import": "no_such_module:score",
        "one score from 0 to 1": lambda frame: frame["orig_bytes"],
        "failed on the flows with .*nope": lambda frame: frame["nope"],
        "needs 'ttl'": RandomForestClassifier(2).fit(pd.DataFrame({"ttl": Y}), Y),
        "no detector 'boster'": "boster",
    }
    for message, detector in refused.items():
        with pytest.raises(InputError, match=message):
            hedgerow.audit(TRAIN, detectors=[detector], **sender_only)


def test_a_dict_names_built_in_detectors_and_files(tmp_path, sender_only, means):
    hedgerow.train(TRAIN, detector="booster", **sender_only).save(path := tmp_path / "m.hedge")
    named = {"mine": "booster", "as-path": path, "as-text": str(path), "booster": "forest"}
    report = hedgerow.audit(TRAIN, test=TEST, detectors=named, out=tmp_path / "out", **sender_only)
    assert [one["name"] for one in report.results["detectors"]] == list(named)
    assert means(report, "as-path", "clean", "f1") == means(report, "as-text", "clean", "f1")
    assert [report.model(name).detector for name in ("mine", "booster")] == ["booster", "forest"]


@pytest.mark.parametrize("rename", [{}, {"orig_pkts": "src_pkts", "resp_pkts": "dst_pkts"}])
def test_a_saved_portable_model_is_audited_on_any_table_that_it_scores(
    farm, sender_only, means, rename
):
    model = hedgerow.train(hedgerow.read_flows(farm, profile="portable"), **sender_only)
    test = simulate_farm(800, seed=9).rename(rename)
    report = hedgerow.audit(farm.rename(rename), test=test, detectors={"it": model}, **sender_only)
    expected = f1_score(test["label"] == "Malicious", model.score(test)["alert"])
    assert means(report, "it", "clean", "f1_rows") == [pytest.approx(expected)]


def test_a_test_table_keeps_its_own_reading_options(farm, sender_only, means):
    plain = simulate_farm(600, seed=9).drop("detailed-label")
    other = plain.select(pl.exclude("label"), truth=pl.col("label").replace({"Benign": "fine"}))
    own = hedgerow.read_flows(other, label="truth", benign="fine")
    one, two = (
        hedgerow.audit(farm, test=t, detectors="booster", **sender_only) for t in (plain, own)
    )
    assert means(one, "booster", "clean", "f1") == means(two, "booster", "clean", "f1")


def test_a_pipeline_that_fails_on_its_columns_is_not_fitted_on_others(farm, sender_only):
    by_position = make_column_transformer((StandardScaler(), [0, 1]))
    with pytest.raises(InputError, match=r"fitted on the flow columns.*drop the text columns"):
        hedgerow.audit(
            farm, detectors=make_pipeline(by_position, LogisticRegression()), **sender_only
        )


def test_trees_are_known_by_their_type_and_not_their_name(farm, sender_only, means):
    class Mine(RandomForestClassifier): ...

    class NoForest(LogisticRegression): ...

    report = hedgerow.audit(farm, detectors=[Mine(5), NoForest()], **sender_only)
    assert means(report, "Mine", "evasion", "asr_upper")
    assert not report.results["runs"][1]["stages"]["clean"]["notes"]
