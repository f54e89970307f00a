"""Tables of docs/privacy.md. Name the parts to run, and after them any one table.

The parts are rows, identifiers, distinct and comparisons.
"""

import sys
from dataclasses import replace

import numpy as np
import polars as pl
from sklearn.metrics import accuracy_score, f1_score
from sklearn.model_selection import train_test_split

import hedgerow
from benchmarks.harness import data_file
from hedgerow.auditing.plan import SEEDS
from hedgerow.auditing.stages.contract import Effort, StageInput
from hedgerow.auditing.stages.privacy import assess_privacy
from hedgerow.detectors.job import Job
from hedgerow.detectors.registry import CAPSULE_PIPELINES
from hedgerow.detectors.settings import Settings
from hedgerow.detectors.training import fit_model
from hedgerow.flows.census import take_census
from hedgerow.flows.roles import split_at_random, training_roles
from hedgerow.model.schema import InputSchema
from hedgerow.sharing.codes import code_columns

SEED = 42
# The network of the paper's Table 2, with nothing added, on a short schedule.
AS_IN_PAPER = {"scae.waves": 0, "scae.nodes": 60, "scae.encoder_layers": 4, "scae.dropout": 0.2}
AS_IN_PAPER |= {"scae.epochs": 10, "scae.learning_rate": 0.004, "scae.weight_decay": 0.05}
AS_IN_PAPER |= {"scae.columns": 20}
ROUNDS, ROUND_RECORDS, RISE = 200, 20_000, 0.05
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


def job_on(train, seed=SEED, settings=None, **reading):
    """As `hedgerow.train` makes it. Detectors that are fitted on one job share their parts."""
    flows = hedgerow.read_flows(train, **reading)
    roles = training_roles(take_census(flows).rows.merged(), seed)
    return Job(roles, InputSchema.of(flows, seed), [], Settings.of(changes=settings))


def _round(model, symbols, epsilon, rng):
    """What the farms would send for these true symbols."""
    mechanism = replace(model.coder().mechanism, epsilon=epsilon)
    (name,) = code_columns(model.coder())
    ids = np.arange(len(symbols))
    return pl.DataFrame({"record": ids, name: mechanism(symbols, rng), "epsilon": float(epsilon)})


def counts(model, test, label):
    """Each round draws test flows anew, and is compared with the round before it."""
    rng, names = np.random.default_rng(SEED), list(model.classes.names)
    flows = pl.concat(typed for _, typed in model.read_batches(hedgerow.read_flows(test)))
    symbols, detected = model.coder().code(flows)[:, 0], model.judge(flows).class_index
    labelled = test[label].replace_strict(names, range(len(names))).to_numpy()
    rising = np.bincount(detected[detected >= model.classes.benign]).argmax()
    titles = "covers detected", "covers labelled", "half-width", "false rise", "rise found"
    header("epsilon", *titles, "largest bias")
    for epsilon in (1, 2):
        found, errors = [], []
        before = _round(model, rng.choice(symbols, ROUND_RECORDS), epsilon, rng)
        for _ in range(ROUNDS):
            drawn = rng.integers(test.height, size=ROUND_RECORDS)
            codes = _round(model, symbols[drawn], epsilon, rng)
            table = model.count(codes, before=before)
            low, high = table["low"].to_numpy(), table["high"].to_numpy()
            truths = [np.bincount(one[drawn], minlength=len(names)) for one in (detected, labelled)]
            covers = [((low <= truth) & (truth <= high)).mean() for truth in truths]
            outbreak, swapped = symbols[drawn], round(RISE * ROUND_RECORDS)
            outbreak[:swapped] = rng.choice(symbols[detected == rising], swapped)
            after = model.count(_round(model, outbreak, epsilon, rng), before=before)
            risen = table["risen"].any(), after["risen"][int(rising)]
            found.append([*covers, (high - low).max() / 2, *risen])
            errors.append(table["flows"].to_numpy() - truths[0])
            before = codes
        cells(epsilon, *np.mean(found, axis=0), np.abs(np.mean(errors, axis=0)).max())


def rows(name, path, label):
    train, test = split_by_row(path, label)
    job = job_on(train)
    header(f"{name}, by row", "accuracy", "macro-F1", "mean activation")
    for detector in ("booster", "scae-agru", "private"):
        model = fit_model(detector, job)
        named = model.score(test)["class"]
        cells(f"`{detector}`", *quality(test[label], named), model.facts().mean_activation or "")
    cells("`private` on its codes", *quality(test[label], model.score(model.encode(test))["class"]))
    counts(model, test, label)


def identifiers(name, path, label):
    train, test = split_by_row(path, label)
    job = job_on(train, keep_identifiers=True)
    header(f"{name}, by row, with identifiers", "accuracy", "macro-F1")
    for detector in ("booster", "scae-agru"):
        cells(f"`{detector}`", *quality(test[label], fit_model(detector, job).score(test)["class"]))


def comparisons(name, path, label):
    """Each cell is the mean and the standard deviation over three seeds."""
    train, test = split_by_row(path, label)
    jobs = [job_on(train, seed, AS_IN_PAPER) for seed in SEEDS]
    header(f"{name}, by row", "parameters", "accuracy", "macro-F1", "mean activation")
    for detector in CAPSULE_PIPELINES:
        models = [fit_model(detector, job) for job in jobs]
        found = [
            (*quality(test[label], one.score(test)["class"]), one.facts().mean_activation or np.nan)
            for one in models
        ]
        spread = zip(np.mean(found, axis=0), np.std(found, axis=0, ddof=1), strict=True)
        size = models[0].facts().parameters
        cells(
            f"`{detector}`",
            f"{size:,}",
            *(f"{mean:.4f} ± {sd:.4f}" if mean > 0 else "" for mean, sd in spread),
        )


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
        case = StageInput(models[detector], job, split, Effort(), lambda _: job, None, device)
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
    parts = {part.__name__: part for part in (rows, identifiers, distinct, comparisons)}
    tables = [name for name in asked if name in TABLES]
    for part in [name for name in asked if name not in TABLES] or parts:
        for name in tables or TABLES:
            relative, label = TABLES[name]
            if path := data_file(relative):
                parts[part](name, path, label)


if __name__ == "__main__":
    main(sys.argv[1:])
