"""Fitted models of every kind that an audit takes, each with its own verdicts as the oracle.

A maker gets a `Team`, and returns what the team would pass and a function from a frame to alerts.
"""

from dataclasses import dataclass
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn import ensemble, linear_model, preprocessing, svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import hedgerow

NUMBERS = [
    "duration",
    "orig_bytes",
    "resp_bytes",
    "orig_pkts",
    "orig_ip_bytes",
    "resp_pkts",
    "resp_ip_bytes",
]
TEXTS = ["proto", "service", "conn_state"]
PROVED, UNPROVED = {}, {}


@dataclass
class Team:
    flows: pd.DataFrame
    seed: int
    folder: Path

    def __post_init__(self):
        self.x, self.names = self.flows[NUMBERS], self.flows["label"].to_numpy(object)
        self.y = (self.names == "Malicious").astype(int)
        self.classes = np.where(self.y, self.flows["detailed-label"], "Benign")
        self.codes = np.unique(self.classes, return_inverse=True)[1]

    def xgboost(self, **options):
        options = {"n_estimators": 8, "subsample": 0.8, "n_jobs": 1} | options
        return xgboost.XGBClassifier(random_state=self.seed, **options)

    def lightgbm(self, **options):
        options = {"n_estimators": 15, "learning_rate": 0.3, "verbose": -1, "n_jobs": 1} | options
        return lightgbm.LGBMClassifier(random_state=self.seed, **options)

    def forest(self, trees=4):
        """An even number of trees, so that votes tie."""
        return ensemble.RandomForestClassifier(trees, max_features=1, random_state=self.seed)

    def fit(self, model, y=None, columns=NUMBERS, **options):
        model.fit(self.flows[columns], self.y if y is None else y, **options)
        return model, lambda x: ~np.isin(model.predict(x[columns]).astype(str), ["0", "Benign"])


def proved(make):
    PROVED[make.__name__] = make
    return make


def unproved(make):
    UNPROVED[make.__name__] = make
    return make


def prepared(*steps):
    logged = FunctionTransformer(np.log1p)
    return make_pipeline(logged, SimpleImputer(), StandardScaler(), *steps)


@proved
def xgboost_with_zero_missing(team):
    return team.fit(team.xgboost(missing=0))


@proved
def xgboost_with_another_sentinel(team):
    return team.fit(team.xgboost(missing=1))


@proved
def xgboost_on_a_sparse_matrix(team):
    columns = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), TEXTS),
        ("passthrough", NUMBERS),
        sparse_threshold=1,
    )
    return team.fit(make_pipeline(columns, team.xgboost()), columns=NUMBERS + TEXTS)


def _stopped_early(team):
    model = team.xgboost(n_estimators=40, learning_rate=1, early_stopping_rounds=8)
    model.fit(team.x[::2], team.y[::2], eval_set=[(team.x[1::2], team.y[1::2])], verbose=False)
    assert model.best_iteration + 1 < model.get_booster().num_boosted_rounds()
    return model


@proved
def xgboost_stopped_early(team):
    model = _stopped_early(team)
    return model, lambda x: model.predict(x[NUMBERS]) == 1


@proved
def xgboost_wrappers_file(team):
    (model := _stopped_early(team)).save_model(path := team.folder / "wrapper.json")
    return path, lambda x: model.predict(x[NUMBERS]) == 1


@proved
def xgboost_booster_stopped_early(team):
    booster = _stopped_early(team).get_booster()
    return booster, lambda x: booster.predict(xgboost.DMatrix(x[NUMBERS])) > 0.5


@proved
def xgboost_boosters_file(team):
    booster, alerts = xgboost_booster_stopped_early(team)
    booster.save_model(path := team.folder / "booster.ubj")
    return path, alerts


def _on_categories(team, model):
    kinds = {name: pd.CategoricalDtype(sorted(team.flows[name].unique())) for name in TEXTS}
    model.fit(team.flows[NUMBERS + TEXTS].astype(kinds), team.y)
    return model, lambda x: model.predict(x[NUMBERS + TEXTS].astype(kinds)) == 1


@proved
def xgboost_on_categories(team):
    return _on_categories(team, team.xgboost(enable_categorical=True))


@proved
def lightgbm_on_categories_with_a_threshold(team):
    inner = team.lightgbm(min_data_per_group=5)
    return _on_categories(team, FixedThresholdClassifier(inner, threshold=0.3))


@proved
def lightgbm_with_zero_missing(team):
    return team.fit(team.lightgbm(zero_as_missing=True), team.names)


@proved
def lightgbm_booster_stopped_early(team):
    train, held = (lightgbm.Dataset(team.x[i::2], team.y[i::2]) for i in (0, 1))
    options = {"objective": "binary", "learning_rate": 1, "verbose": -1, "early_stopping_round": 5}
    booster = lightgbm.train(options, train, 50, [held], keep_training_booster=True)
    return booster, lambda x: booster.predict(x[NUMBERS]) > 0.5


@proved
def forest_whose_ties_are_benign(team):
    return team.fit(team.forest())


@proved
def forest_whose_ties_are_attacks(team):
    return team.fit(team.forest(10), np.where(team.y, "Attack", "Benign"))


@proved
def threshold_on_the_benign_class(team):
    wrapper = FixedThresholdClassifier(team.forest(10), threshold=0.8, pos_label="Benign")
    return team.fit(wrapper, team.names)


@proved
def threshold_on_the_decision_function(team):
    inner = ensemble.HistGradientBoostingClassifier(max_iter=15)
    options = {"threshold": 0.7, "pos_label": 0, "response_method": "decision_function"}
    return team.fit(FixedThresholdClassifier(inner, **options))


@proved
def float32_threshold_that_rows_lie_on(team):
    inner, _ = team.fit(team.xgboost(max_depth=2))
    scores, counts = np.unique(inner.predict_proba(team.x)[:, 1], return_counts=True)
    threshold = scores[np.argsort(counts)[-1 - team.seed % 3]]
    return team.fit(FixedThresholdClassifier(FrozenEstimator(inner), threshold=threshold))


@proved
def tuned_threshold_in_a_pipeline(team):
    scoring = make_scorer(f1_score, pos_label=0)
    tuned = TunedThresholdClassifierCV(team.xgboost(), scoring=scoring, cv=0.3, random_state=0)
    return team.fit(prepared(tuned))


@proved
def search_over_a_pipeline(team):
    grid = {"xgbclassifier__max_depth": [2, 4]}
    return team.fit(GridSearchCV(prepared(team.xgboost()), grid, cv=2))


@proved
def rising_steps(team):
    columns = make_column_transformer(
        (FunctionTransformer(lambda x: np.log(x.clip(lower=0) + 2) / 3), NUMBERS[:2]),
        (preprocessing.QuantileTransformer(n_quantiles=30), NUMBERS[2:4]),
        (preprocessing.PowerTransformer(), NUMBERS[4:5]),
        (make_pipeline(FunctionTransformer(np.sqrt), SimpleImputer()), NUMBERS[5:]),
    )
    return team.fit(make_pipeline(columns, team.forest()))


@proved
def hardened_with_named_classes(team):
    hardened = hedgerow.harden(prepared(team.lightgbm()), team.flows)
    return team.fit(hardened, np.where(team.y, "Attack", "Benign"), NUMBERS + TEXTS)


@unproved
def many_named_classes(team):
    return team.fit(prepared(team.forest(6)), team.classes)


@unproved
def many_numbered_classes(team):
    return team.fit(team.xgboost(n_estimators=3), team.codes)


@unproved
def booster_of_many_classes(team):
    options = {"objective": "multi:softmax", "num_class": 5, "seed": team.seed}
    booster = xgboost.train(options, xgboost.DMatrix(team.x, team.codes), 3)
    return booster, lambda x: booster.predict(xgboost.DMatrix(x[NUMBERS])) > 0


@unproved
def margins_of_many_classes(team):
    return team.fit(prepared(linear_model.RidgeClassifier()), team.classes)


@unproved
def support_vectors(team):
    return team.fit(prepared(svm.SVC()), team.names)


@unproved
def support_vectors_that_vote(team):
    return team.fit(prepared(svm.SVC()), team.classes)


@unproved
def neighbours_that_tie(team):
    return team.fit(prepared(KNeighborsClassifier(4)))


@unproved
def calibrated_forest(team):
    return team.fit(CalibratedClassifierCV(team.forest(), cv=2))


@unproved
def outlier_detector(team):
    model = prepared(ensemble.IsolationForest(n_estimators=10, random_state=team.seed)).fit(team.x)
    return model, lambda x: model.predict(x[NUMBERS]) == -1


def _exported(team, y, zipmap):
    # It cannot be imported beside every release of scikit-learn.
    skl2onnx = pytest.importorskip("skl2onnx", exc_type=ImportError)
    import onnxruntime

    def matrix(x):
        return x[NUMBERS[:5]].to_numpy(np.float32)

    model = team.forest(6).fit(matrix(team.x), y)
    graph = skl2onnx.to_onnx(model, matrix(team.x), options={"zipmap": zipmap}).SerializeToString()
    (path := team.folder / "model.onnx").write_bytes(graph)
    session = onnxruntime.InferenceSession(graph)

    def alerts(x):
        return ~np.isin(session.run(None, {"X": matrix(x)})[0].astype(str), ["0", "Benign"])

    return hedgerow.OwnModel(path, columns=NUMBERS[:5]), alerts


@unproved
def onnx_with_named_classes(team):
    return _exported(team, team.classes, zipmap=True)


@unproved
def onnx_with_named_classes_in_a_tensor(team):
    return _exported(team, team.classes, zipmap=False)


@unproved
def onnx_with_numbered_classes_in_a_tensor(team):
    return _exported(team, team.codes, zipmap=False)


@unproved
def onnx_whose_first_class_is_the_attack(team):
    return _exported(team, np.where(team.y, "Attack", "Benign"), zipmap=False)


def _network(team, width, ending):
    torch = pytest.importorskip("torch")
    torch.manual_seed(team.seed)

    class Logged(torch.nn.Module):
        def forward(self, x):
            return x.nan_to_num().log1p() / 5

    layers = [Logged(), torch.nn.Linear(len(NUMBERS), 16), torch.nn.Dropout(), torch.nn.ReLU()]
    module = torch.nn.Sequential(*layers, torch.nn.Linear(16, width)).eval()
    x = torch.tensor(team.x.to_numpy(np.float32))
    target = torch.tensor(team.codes if width > 2 else team.y)
    optimiser = torch.optim.Rprop(module.parameters())
    for _ in range(30):
        optimiser.zero_grad()
        logits = module(x)
        logits = torch.cat([0 * logits, logits], 1) if width == 1 else logits
        torch.nn.functional.cross_entropy(logits, target).backward()
        optimiser.step()

    def alerts(x):
        logits = module.eval()(torch.tensor(x[NUMBERS].to_numpy(np.float32)))
        return (logits[:, 0] > 0 if width == 1 else logits.argmax(1) > 0).numpy()

    return torch.nn.Sequential(module, ending(torch.nn)).train(), alerts


@unproved
def network_with_a_logit(team):
    return _network(team, 1, lambda nn: nn.Flatten(0))


@unproved
def network_with_a_sigmoid(team):
    return _network(team, 1, lambda nn: nn.Sigmoid())


@unproved
def network_with_two_logits(team):
    return _network(team, 2, lambda nn: nn.Identity())


@unproved
def network_with_many_log_probabilities(team):
    return _network(team, 5, lambda nn: nn.LogSoftmax(1))


@unproved
def function(team):
    def score(x):
        return np.minimum(x["orig_pkts"].to_numpy() / 8, 1)

    return score, lambda x: score(x) >= 0.5
