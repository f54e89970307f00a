"""Tables on the flows as they are: partitions, cost, errors and classes."""

from collections.abc import Iterator
from operator import attrgetter

from hedgerow.auditing.stages.clean import CleanDetails
from hedgerow.auditing.stages.errors import HardCaseDetails
from hedgerow.core.quantities import number, percent
from hedgerow.detectors.registry import DETECTORS
from hedgerow.report.cells import Cell, Number, Table, decimals, whole
from hedgerow.report.tables.measures import F1, FNR, FPR, MCC, Measure, by_detector
from hedgerow.report.view import View


def partition_table(view: View) -> Table:
    roles = ("fit", "selection", "calibration", "threshold", "test")
    return Table(
        "1-partitions",
        "Table 1. Partitions and overlaps",
        "Distinct flows, as benign / attack. Overlaps are flows that are in two roles, before "
        "and after they are removed. Ambiguous test flows are labelled both ways, and are kept "
        "as they are.",
        ["Seed", *map(str.capitalize, roles), "Overlaps before / after", "Ambiguous rows / groups"],
        [
            [
                str(split.seed),
                *(f"{role.benign:,} / {role.attack:,}" for role in attrgetter(*roles)(split)),
                f"{split.overlaps_removed:,} / {Number(split.overlaps_remaining, whole)}",
                f"{split.ambiguous_test_rows:,} / {split.ambiguous_test_groups:,}",
            ]
            for split in view.results.splits
        ],
    )


def cost_table(view: View) -> Table:
    rows: list[list[Cell]] = []
    for run in view.results.runs:
        if details := run.details(CleanDetails):
            cost, size = details.cost, details.cost.forest_bytes
            counts = [
                Number(count, whole)
                for count in (cost.input_dimension, cost.epochs, cost.selected_latents)
            ]
            rows.append(
                [
                    run.detector,
                    str(run.seed),
                    *counts,
                    Number(cost.threshold),
                    Number(size and size / 2**20, number),
                    Number(run.fit_seconds, number),
                    Number(1e3 * cost.latency_ms, number),
                ]
            )
    return Table(
        "2-cost",
        "Table 2. Configuration and cost",
        "Measured in batches on the machine that ran the audit, not on a gateway.",
        [
            "Detector",
            "Seed",
            "Inputs",
            "Epochs",
            "Latents kept",
            "Threshold",
            "Trees (MiB)",
            "Fit (s)",
            "Score (µs per flow)",
        ],
        rows,
    )


def clean_tables(view: View) -> Iterator[Table]:
    measures = [
        F1,
        MCC,
        FPR,
        FNR,
        ("Balanced accuracy", "balanced_accuracy", decimals),
        ("Specificity", "specificity", decimals),
        ("AUC", "auc", decimals),
    ]
    table = by_detector(
        view,
        ("3a-clean", "Table 3(a). Clean performance", "On distinct test flows."),
        "clean",
        measures,
    )
    if baseline := view.results.baseline:
        table.rows.append(
            [
                'always "attack"',
                *(Number(baseline.get(metric), shown) for _, metric, shown in measures),
            ]
        )
    yield table
    how = (
        "From a separate row-level split with its own fit, so it includes flows seen in training."
        if any(split.row_level_split for split in view.results.splits)
        else "Every test row is counted, so it may include flows seen in training."
    )
    yield by_detector(
        view,
        ("all-rows", "With duplicates counted", f"{how} A missed flood shows here."),
        "clean",
        [(title, f"{metric}_rows", shown) for title, metric, shown in (F1, MCC, FPR, FNR)]
        + [("Attack rows caught with proof", "recall_proved_rows", percent)],
    )
    yield by_detector(
        view,
        (
            "calibration",
            "Calibration",
            "Before and after the sigmoid, on the test flows. Lower is better.",
        ),
        "clean",
        [
            (f"{title} {when}", metric + suffix, "{:.4f}".format)
            for title, metric in (("Brier", "brier"), ("ECE", "ece"))
            for when, suffix in (("before", "_uncalibrated"), ("after", ""))
        ],
    )
    present = [name for name, one in DETECTORS.items() if one.ablation and name in view.names]
    caption = "The paper's pipeline beside all latents, the flow columns, and the network alone."
    yield by_detector(
        view,
        ("7-ablation", "Table 7. Ablation", caption),
        "clean",
        [F1, MCC, FPR],
        present if len(present) > 1 else [],
    )


def shortcut_table(view: View) -> Table:
    rows: list[list[Cell]] = []
    for name in view.having("shortcut"):
        first = view.results.runs_of(name)[0].stages["clean"]
        pairs = [
            (Number(first.values(m)[0]), view.number(name, "shortcut", m)) for m in ("f1", "mcc")
        ]
        rows.append([name, *pairs[0], *pairs[1]])
    caption = "Each detector refitted, for the first seed, without the flagged features."
    return Table(
        "shortcut",
        "Shortcut check",
        caption,
        ["Detector", "F1", "F1 without", "MCC", "MCC without"],
        rows,
    )


def hard_case_tables(view: View) -> Iterator[Table]:
    rows: list[list[Cell]] = [
        [
            name,
            title,
            view.number(name, "errors", f"{kind}_total", whole),
            view.number(name, "errors", f"{kind}_mean_score"),
            view.number(name, "errors", f"{kind}_mean_margin"),
            Number(errors.sample if errors else 0, whole),
        ]
        for name in view.having("errors")
        for found in [view.details(name, HardCaseDetails) or HardCaseDetails()]
        for kind, title, errors in (("fp", "false alarms", found.fp), ("fn", "misses", found.fn))
    ]
    caption = "Totals are complete. The margin is the score less the threshold."
    yield Table(
        "6-hard-cases",
        "Table 6. Hard cases",
        caption,
        ["Detector", "Error", "Total", "Mean score", "Mean margin", "Explained"],
        rows,
    )
    yield by_detector(
        view,
        (
            "faithfulness",
            "Checks on the explanations",
            "The mean fall in an alert's score when three columns are reset to benign values "
            "must be larger for the columns named than for random ones.",
        ),
        "attribution",
        [
            ("Named columns", "fall_top_columns", decimals),
            ("Random columns", "fall_random_columns", decimals),
            ("TreeSHAP additivity error", "additivity_error", "{:.0e}".format),
        ],
    )


def class_tables(view: View) -> Iterator[Table]:
    names = [name for name in view.names if view.lookup.row(name, "clean", "class_accuracy")]
    measures: list[Measure] = [
        ("Class accuracy", "class_accuracy", decimals),
        ("Macro-F1", "macro_f1", decimals),
    ]
    yield by_detector(
        view,
        ("class-summary", "Naming the class", "On distinct test flows."),
        "clean",
        measures,
        names,
    )
    for name, details in view.each(CleanDetails).items():
        found = details.classes
        by_heading = {
            "Precision": found.precision,
            "Detection rate": found.detection_rate,
            "F1": found.f1,
            "Accuracy": found.accuracy,
            "G-measure": found.g_measure,
        }
        known = {heading: values for heading, values in by_heading.items() if values}
        rows: list[list[Cell]] = [
            [
                one.name,
                Number(flows, whole),
                Number(found.alerts[index] / flows, percent),
                *(Number(values[index]) for values in known.values()),
            ]
            for index, (one, flows) in enumerate(zip(view.data.classes, found.flows, strict=False))
            if flows
        ]
        yield Table(
            view.key("classes", name),
            f"By class: {name}",
            "First seed."
            + (" A second model predicts the class." if found.by_second_model else ""),
            ["Class", "Flows", "Alerted", *known],
            rows,
        )
