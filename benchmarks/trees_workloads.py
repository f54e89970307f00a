"""The tables and models that the tree benchmarks share."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split

from benchmarks.harness import agree, data_file
from hedgerow.core.threads import thread_count

THREADS = thread_count()
TIMING_COLUMNS = ["dur", "sinpkt", "dinpkt", "sjit", "djit", "synack", "ackdat", "tcprtt"]


@dataclass(frozen=True)
class Workload:
    name: str
    x: np.ndarray
    y: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray
    free: list[int]
    """The columns that an attacker may change."""


def _split(name, x, y, free):
    x, x_test, y, y_test = train_test_split(x, y, train_size=0.595, stratify=y, random_state=42)
    return Workload(name, x, y, x_test, y_test, free)


def flows():
    """The distinct flows of the UNSW-NB15 test file, one-hot encoded: a list of one, or none."""
    path = data_file("unsw-nb15/UNSW_NB15_testing-set.csv.gz")
    if path is None:
        return []
    frame = pl.read_csv(path, infer_schema_length=None).drop("id", "attack_cat")
    frame = frame.unique(maintain_order=True).to_dummies(["proto", "service", "state"])
    y, frame = frame["label"].to_numpy(), frame.drop("label")
    free = [frame.columns.index(name) for name in TIMING_COLUMNS]
    return [_split("UNSW-NB15", frame.to_numpy().astype(np.float64), y, free)]


def latents(source):
    """42 dense columns, shaped like an encoder's output: an untrained network's, layer-normed."""
    rng = np.random.default_rng(42)
    first, second = rng.normal(size=(source.x.shape[1], 64)), rng.normal(size=(64, 128))
    low, width = source.x.min(axis=0), np.ptp(source.x, axis=0).clip(min=1e-9)

    def encode(x):
        hidden = np.maximum((x - low) / width @ first, 0) @ second
        hidden = (hidden - hidden.mean(axis=1, keepdims=True)) / hidden.std(axis=1, keepdims=True)
        return np.ascontiguousarray(hidden[:, :42], np.float32)

    encoded = {"x": encode(source.x), "x_test": encode(source.x_test)}
    return replace(source, name=f"{source.name} latents", free=[], **encoded)


def synthetic():
    """A shape that the kernels were not tuned on: 20 smooth columns, and a rare, noisy class."""
    x, y = make_classification(
        40_000, 20, n_informative=12, weights=[0.85], flip_y=0.03, random_state=42
    )
    return _split("synthetic", x, y, [0, 1, 2, 3, 4])


def sklearn_forest(trees, kind=RandomForestClassifier):
    return kind(n_estimators=trees, class_weight="balanced", n_jobs=THREADS, random_state=42)


def intelex_forest(trees):
    """Its default is histograms of 256 bins, as ours is."""
    from sklearnex.ensemble import RandomForestClassifier

    return sklearn_forest(trees, RandomForestClassifier)


def shared_forest(x, y):
    """300 trees that every library can run: intelex runs only a forest that it grew.

    With class weights, its predictions would differ from those of the trees that it exports.
    """
    return intelex_forest(300).set_params(class_weight=None).fit(x.astype(np.float32), y)


def agree_on_average(theirs, ours):
    """Intel's libraries round some leaves and thresholds in converting, so a few rows differ."""
    return f"{agree(np.abs(theirs - ours).mean(), 0, 0.005)} on average"


def as_sklearn(grown):
    """The trees that intelex grew, in scikit-learn's own class."""
    model = sklearn_forest(grown.n_estimators)
    for name in ("estimators_", "n_features_in_", "n_classes_", "n_outputs_", "classes_"):
        setattr(model, name, getattr(grown, name))
    return model


def node_table(forest):
    """A record for each node, for peers that compare in float32: thresholds are rounded down."""
    arrays = forest.to_arrays()
    start, split = arrays["tree_start"], arrays["feature"] >= 0
    tree = np.repeat(np.arange(forest.n_trees), np.diff(start))
    left, value = np.zeros(forest.n_nodes, int), np.zeros(forest.n_nodes)
    threshold, nearest = value.astype(np.float32), arrays["thresholds"].astype(np.float32)
    threshold[split] = np.where(
        nearest > arrays["thresholds"], np.nextafter(nearest, -np.inf), nearest
    )
    left[split], value[~split] = arrays["left"], arrays["leaf_values"]
    fields = {
        "tree": tree,
        "node": np.arange(forest.n_nodes) - start[tree],
        "feature": arrays["feature"],
        "cover": arrays["cover"],
        "left": left,
        "threshold": threshold,
        "value": value,
    }
    return np.rec.fromarrays(fields.values(), names=list(fields))


def lightgbm_booster(work):
    import lightgbm

    settings = {"objective": "binary", "num_leaves": 63, "learning_rate": 0.05, "seed": 42}
    settings |= {"num_threads": THREADS, "verbose": -1}
    return lightgbm.train(settings, lightgbm.Dataset(work.x, work.y), 400)
