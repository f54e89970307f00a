"""The tables of docs/privacy.md. Name the parts to run: rows, distinct, comparisons."""

import sys

import numpy as np
import polars as pl
from sklearn.metrics import accuracy_score, f1_score
from sklearn.model_selection import train_test_split

import hedgerow
from benchmarks.harness import data_file
from hedgerow.auditing.stages.contract import Effort, StageInput
from hedgerow.auditing.stages.privacy import assess_privacy
from hedgerow.detectors.job import Job
from hedgerow.detectors.registry import CAPSULE_PIPELINES
from hedgerow.detectors.settings import Settings
from hedgerow.detectors.training import fit_model
from hedgerow.flows.census import take_census
from hedgerow.flows.roles import split_at_random
from hedgerow.model.schema import InputSchema

SEED = 42
TABLE_2 = {"scae.epochs": 20, "scae.batch": 121, "scae.most_batches": 1000}
TABLE_2 |= {"scae.learning_rate": 0.003}
TABLES = {
    "ToN-IoT": ("ton-iot/train_test_network.csv.gz", "type"),
    "BoT-IoT": ("bot-iot/NF-BoT-IoT-v2_reduced.csv.gz", "Attack"),
}


def cells(*values):
    shown = (f"{value:.4f}" if isinstance(value, float) else str(value) for value in values)
    print("| " + " | ".join(shown) + " |", flush=True)


def header(*names):
    print()
    cells(*names)
    cells(*["---"] * len(names))


def quality(truth, named):
    return accuracy_score(truth, named), f1_score(truth, named, average="macro")


def split_by_row(path, label):
    """The paper's split, in which a test row may have a twin in training."""
    table = pl.read_csv(path, infer_schema=False)
    parts = train_test_split(
        np.arange(table.height), test_size=0.3, stratify=table[label], random_state=SEED
    )
    return (table[part] for part in parts)


def rows(name, path, label):
    train, test = split_by_row(path, label)
    header(f"{name}, by row", "accuracy", "macro-F1")
    for detector in ("scae-agru", "booster"):
        for keep in (False, True):
            flows = hedgerow.read_flows(train, keep_identifiers=keep)
            named = hedgerow.train(flows, detector=detector, seed=SEED).score(test)["class"]
            cells(f"`{detector}`" + " with identifiers" * keep, *quality(test[label], named))
    model = hedgerow.train(train, detector="private", seed=SEED)
    for title, given in (("on flows", test), ("on its codes", model.encode(test))):
        cells(f"`private` {title}", *quality(test[label], model.score(given)["class"]))


def comparisons(name, path, label):
    """All on the schedule of the paper's Table 2."""
    train, test = split_by_row(path, label)
    header(f"{name}, by row", "parameters", "accuracy", "macro-F1")
    for detector in CAPSULE_PIPELINES:
        model = hedgerow.train(train, detector=detector, seed=SEED, settings=TABLE_2)
        size = model.facts().parameters
        cells(f"`{detector}`", f"{size:,}", *quality(test[label], model.score(test)["class"]))


def distinct(name, path, _label):
    """The audit's split, and its privacy stage."""
    flows = hedgerow.read_flows(path)
    device = flows.profile.device
    split = split_at_random(take_census(flows, carry={device: "category"}).rows, SEED)
    job = Job(split.training, InputSchema.of(flows, SEED), [], Settings())
    models = {one: fit_model(one, job) for one in ("scae-agru", "private", "booster")}
    header(f"{name}, distinct flows", "accuracy", "macro-F1")
    for detector, model in models.items():
        cells(
            f"`{detector}`",
            *quality(split.test.class_index, model.judge(split.test.frame).class_index),
        )
    header(f"{name}, shared", "true symbol sent", "R²", "device named", "accuracy", "FPR")
    for detector in ("private", "scae-agru"):
        case = StageInput(models[detector], job, split, Effort(), lambda _: job, device)
        findings = assess_privacy(case)
        for point in findings.details.model_dump()["points"]:
            title = f"`{detector}`" + (
                f", epsilon {point['epsilon']:g}" if point["epsilon"] else ""
            )
            keys = ("truth_probability", "reconstruction_r2", "device_accuracy", "accuracy", "fpr")
            cells(title, *("" if point[key] is None else point[key] for key in keys))
    metrics = {one.metric: one.value for one in findings.metrics}
    for end, title in (("floor", "the class alone"), ("ceiling", "the columns themselves")):
        found = metrics[f"reconstruction_r2_{end}"], metrics.get(f"device_accuracy_{end}", "")
        cells(f"{end.title()}: {title}", "", *found, "", "")


def main(asked=()):
    parts = {part.__name__: part for part in (rows, distinct, comparisons)}
    for part in asked or parts:
        for name, (relative, label) in TABLES.items():
            if path := data_file(relative):
                parts[part](name, path, label)


if __name__ == "__main__":
    main(sys.argv[1:])
