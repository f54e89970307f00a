"""The tables that the decision rests on."""

from collections.abc import Iterator

from hedgerow.auditing.comparison import MEASURES
from hedgerow.auditing.detector_results import FEWEST_FLOWS, TESTS, complement
from hedgerow.auditing.results import Verdict
from hedgerow.auditing.stages.operating import FALSE_ALARM_RATES
from hedgerow.auditing.stages.other_traffic import LaterDetails, UnseenDetails
from hedgerow.core.quantities import number, percent, rate, roughly
from hedgerow.report.cells import NOT_ASSESSED, Cell, Number, Table, decimals, whole
from hedgerow.report.view import View


def _headline_figures(verdict: Verdict) -> list[Cell]:
    if not (found := verdict.fitness):  # release 0.1.0 made no decision, and had one test
        alarms, missed = verdict.false_alarms_per_10000, verdict.missed
        caught = (None if missed is None else 1 - missed, verdict.still_caught)
        return [
            NOT_ASSESSED,
            Number(alarms and alarms / 1e4, rate),
            *(Number(share, percent) for share in (*caught, verdict.still_caught_proved)),
        ]
    return [
        "no" if found.failures else "yes",
        Number.of(found.false_alarms, rate, found.fails("false alarms")),
        Number.of(found.caught, percent, found.fails("caught")),
        Number.of(found.still_caught, percent, found.fails("evasion")),
        Number.of(found.proved if verdict.still_caught_proved else None, percent),
    ]


def verdict_table(view: View) -> Table:
    which = "each detector's worst over all of its tests, with 95% intervals"
    return Table(
        "verdict",
        "Every detector",
        f"The rates are {which if view.results.decision else 'on distinct test flows'}. "
        "Proved is the share of attacks that no sender can hide. F1 is on the test flows.",
        [
            "Detector",
            "Fit to ship",
            "False alarms",
            "Caught",
            "Caught under evasion",
            "Proved",
            "F1",
        ],
        [
            [
                one.detector,
                *_headline_figures(one),
                Number(None)
                if one.missed is None
                else view.estimate(one.detector, "clean", "f1", decimals),
            ]
            for one in view.results.verdicts
        ],
    )


def _test_table(view: View) -> Table:
    rows: list[list[Cell]] = []
    for name, detector in view.detectors.items():
        alarms, misses = detector.on_each_test("fpr"), detector.on_each_test("fnr")
        rows += [
            [
                name,
                words.capitalize(),
                Number.of(alarms.get(test), rate),
                Number.of(complement(misses[test]) if test in misses else None, percent),
            ]
            for test, (_, _, words) in TESTS.items()
            if test in alarms or test in misses
        ]
    later = [
        f" Later traffic is the last 30% of each class, by {one.time_column or 'file order'}."
        for one in view.each(LaterDetails).values()
    ]
    return Table(
        "other-traffic",
        "On each test",
        f"With 95% intervals.{''.join(later[:1])} A harder test is left out where it has fewer "
        f"than {FEWEST_FLOWS} flows.",
        ["Detector", "Test", "False alarms", "Caught"],
        rows,
    )


def _unseen_table(view: View) -> Table:
    return Table(
        "unseen-attack-classes",
        "Attacks that it was not trained on",
        "Each class was left out of training in turn, for the first seed.",
        ["Detector", "Class", "Flows", "Caught when trained on", "Caught when not"],
        [
            [
                name,
                one.class_name,
                Number(one.flows, whole),
                *(Number(share, percent) for share in (one.caught, one.caught_unseen)),
            ]
            for name, details in view.each(UnseenDetails).items()
            for one in details.classes
        ],
    )


def _operating_table(view: View) -> Table:
    return Table(
        "operating-points",
        "At other thresholds",
        "Read off the test flows, with 95% intervals. A rate that they cannot resolve is left out.",
        ["Detector", "False alarms", "Caught"],
        [
            [name, rate(fpr), caught]
            for name in view.names
            for fpr in FALSE_ALARM_RATES
            if (caught := view.estimate(name, "operating", "recall_at_fpr", percent, fpr)).interval
        ],
    )


def _daily_tables(view: View) -> Iterator[Table]:
    if not (traffic := view.results.settings.traffic):
        return
    metrics = (
        ("alerts_per_day", roughly),
        ("false_alerts_per_day", roughly),
        ("precision_at_attack_rate", rate),
    )
    yield Table(
        "daily-alerts",
        "Alerts a day",
        f"From all test rows, for {number(traffic.flows_per_day)} flows a day ({traffic.source}), "
        f"of which 1 in {number(1 / traffic.attack_rate)} is an attack.",
        ["Detector", "Alerts", "False ones", "Share that is real"],
        [
            [name, *(view.estimate(name, "clean", *metric) for metric in metrics)]
            for name in view.names
            if view.lookup.row(name, "clean", "alerts_per_day")
        ],
    )


def _gate_tables(view: View) -> Iterator[Table]:
    yield Table(
        "baseline-comparison",
        "Against the baseline",
        "Both judged the same flows. Worse and better count the flows on which they differ, and "
        "the p-value is the chance of so many getting worse by luck.",
        ["Detector", "Measure", "Its rate", "Baseline", "Worse", "Better", "p-value", "Result"],
        [
            [
                one.detector,
                MEASURES[one.measure].capitalize(),
                Number(one.value, rate, fails=one.regressed),
                Number(one.baseline, rate),
                *(Number(flows, whole) for flows in (one.worse, one.better)),
                Number(one.p_value, "{:.2g}".format),
                "REGRESSED" if one.regressed else "no regression",
            ]
            for one in view.results.comparisons
        ],
    )
    yield Table(
        "requirements",
        "Your rules",
        "A rule that compares two detectors shows their difference.",
        ["Rule", "Detector", "Worst seed", "Result"],
        [
            [
                one.rule,
                one.detector,
                Number(one.worst, "{:.4g}".format, fails=not one.passed),
                "passed" if one.passed else "FAILED",
            ]
            for one in view.results.requirements
        ],
    )


def decision_tables(view: View) -> Iterator[Table]:
    yield from (verdict_table(view), _test_table(view), _unseen_table(view), _operating_table(view))
    yield from _daily_tables(view)
    yield from _gate_tables(view)
