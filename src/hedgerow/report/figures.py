"""Which lines go on which chart."""

from collections.abc import Iterator

from hedgerow.auditing.facts import PolicyFacts
from hedgerow.auditing.fitness import LEAST_CAUGHT, false_alarm_limit
from hedgerow.auditing.stages.attribution import AttributionDetails
from hedgerow.auditing.stages.clean import CleanDetails
from hedgerow.auditing.stages.errors import HardCaseDetails
from hedgerow.auditing.stages.evasion import EvasionDetails
from hedgerow.auditing.stages.operating import OperatingDetails
from hedgerow.auditing.stages.privacy import PrivacyDetails
from hedgerow.core.quantities import number, percent, rate
from hedgerow.flows.policies import SENDER
from hedgerow.report.charts import Bars, Chart, Drawing, Line, Mark
from hedgerow.report.view import View
from hedgerow.threat.attacks.registry import ATTACKS

_EVADE, _RATES = "detected attacks that evade", ("false alarms", "attacks caught")
_RATE_TICKS = {1e-4: "≤ 0.01%", 1e-3: "0.1%", 1e-2: "1%", 0.1: "10%", 1.0: "100%"}
_LOWEST_RATE = min(_RATE_TICKS)


def overview_chart(view: View) -> list[Chart]:
    """Each detector at its worst: a solid mark, and a hollow one where evasion takes it."""
    lines, marks, limit = [], [], false_alarm_limit(view.results)
    for series, verdict in enumerate(view.results.verdicts):
        if (found := verdict.fitness) and found.false_alarms and found.caught:
            x, caught = max(found.false_alarms.value, _LOWEST_RATE), found.caught.value
            if still := found.still_caught:
                lines.append(Line(series, (x, x), (caught, still.value), has_markers=False))
                marks.append(Mark(series, x, still.value, hollow=True))
            marks.append(Mark(series, x, caught))
    if not marks:
        return []
    rates = [limit, *(mark.x for mark in marks)]
    steps = (1, 2, 5) if max(rates) < 30 * min(rates) else (1,)
    ticks = {
        x: _RATE_TICKS.get(x, rate(x))
        for x in (step * decade for decade in _RATE_TICKS for step in steps)
        if min(rates) / 2.5 < x <= min(2.5 * max(rates), 1)
    }
    return [
        Chart(
            "caught-against-false-alarms",
            "Attacks caught (solid), and under evasion (hollow)",
            view.names,
            *_RATES,
            lines,
            ticks,
            log_x=True,
            shares=True,
            marks=marks,
            goal=(limit, LEAST_CAUGHT),
        )
    ]


def precision_charts(view: View, name: str) -> list[Chart]:
    found, traffic = view.details(name, OperatingDetails), view.results.settings.traffic
    if not (found and traffic):
        return []
    series, point = view.names.index(name), found.at_threshold
    recall = [one.recall for one in found.curve]
    on_test, at_rate = zip(*((one.on_test, one.at_attack_rate) for one in found.curve), strict=True)
    return [
        Chart(
            view.key("precision-recall", name),
            f"On the test flows, and at 1 attack in {number(1 / traffic.attack_rate)} (dashed)",
            view.names,
            "attacks caught (recall)",
            "alerts that are real (precision)",
            [
                Line(series, recall, on_test, has_markers=False),
                Line(series, recall, at_rate, dashed=True, has_markers=False),
            ],
            {share / 4: percent(share / 4) for share in range(5)},
            shares=True,
            marks=[Mark(series, point.recall, y) for y in (point.on_test, point.at_attack_rate)],
        )
    ]


def _over_levels(
    view: View, stage: str, metric: str, policy: PolicyFacts, levels: list[float], x: list[float]
) -> list[Line]:
    lines = []
    for name in view.having(stage):
        rows = [view.lookup.row(name, stage, metric, policy.name, level) for level in levels]
        proved = [
            view.lookup.mean(name, stage, "asr_upper", policy.name, level) for level in levels
        ]
        if known := [row for row in rows if row]:
            upper = [bound for bound in proved if bound is not None]
            means, errors = [row.mean for row in known], [row.std or 0.0 for row in known]
            lines.append(Line(view.names.index(name), x, means, errors, upper or None))
    return lines


def noise_charts(view: View) -> list[Chart]:
    charts = []
    for policy in (one for one in view.policies if one.noise):
        levels = [one.level for one in policy.noise]
        lines = _over_levels(view, "noise", "f1", policy, levels, levels)
        key, ticks = view.key("3-f1-under-noise", policy.name), {x: str(x) for x in levels}
        charts.append(Chart(key, policy.name, view.names, "noise level σ", "F1", lines, ticks))
    return charts


def budget_charts(view: View) -> list[Chart]:
    charts = []
    for policy in (one for one in view.policies if one.name != SENDER):  # it has no budgets
        ticks = {float(i): one.name.removeprefix("ε = ") for i, one in enumerate(policy.budgets)}
        levels = [one.level for one in policy.budgets]
        lines = _over_levels(view, "evasion", "asr", policy, levels, list(ticks))
        label = (
            "the most pieces"
            if not policy.provable
            else "budget, relative to the flow"
            if policy.relative
            else "budget ε, as a share of the range"
        )
        key = view.key("4-evasion-by-budget", policy.name)
        charts.append(Chart(key, policy.name, view.names, label, _EVADE, lines, ticks, shares=True))
    return charts


def query_charts(view: View) -> list[Chart]:
    charts = []
    for policy in view.policies:
        found = {
            view.names.index(name): one.by_queries
            for name, details in view.each(EvasionDetails).items()
            if (one := details.policies.get(policy.name))
        }
        lines = [
            Line(series, curve.queries, asr, dashed=attack in ATTACKS and ATTACKS[attack].published)
            for series, curve in found.items()
            for attack, asr in curve.asr.items()
        ]
        for curve in list(found.values())[:1]:
            budget = next(one.name for one in policy.budgets if one.level == curve.budget)
            ticks = {float(count): str(count) for count in curve.queries}
            title = f"{policy.name}, {budget}"
            charts.append(
                Chart(
                    view.key("evasion-by-queries", policy.name),
                    title,
                    view.names,
                    "queries for each flow",
                    _EVADE,
                    lines,
                    ticks,
                    log_x=True,
                    shares=True,
                )
            )
    return charts


def roc_chart(view: View) -> list[Chart]:
    lines = [
        Line(view.names.index(name), [max(fpr, _LOWEST_RATE) for fpr in roc.fpr], roc.tpr)
        for name, details in view.each(CleanDetails).items()
        if (roc := details.roc)
    ]
    chart = Chart(
        "roc", "ROC, first seed", view.names, *_RATES, lines, _RATE_TICKS, log_x=True, shares=True
    )
    return [chart] if lines else []


def training_charts(view: View) -> list[Chart]:
    """Loss and accuracy by epoch. Detectors that share a network share its charts."""
    charts, seen = [], []
    for name, details in view.each(CleanDetails).items():
        if (curves := details.curves) and curves not in seen:
            seen.append(curves)
            for measure in ("loss", "accuracy"):
                lines = [
                    Line(
                        view.names.index(name),
                        range(1, len(values) + 1),
                        values,
                        dashed=key.startswith("validation"),
                    )
                    for key, values in curves.items()
                    if key.endswith(measure)
                ]
                key, title = view.key(f"training-{measure}", name), f"{name}: {measure}"
                charts += [Chart(key, title, view.names, "epoch", measure, lines)] if lines else []
    return charts


def privacy_chart(view: View) -> list[Chart]:
    lines, coded = [], view.each(PrivacyDetails)
    for name, details in coded.items():
        accuracy = [point.accuracy for point in details.points]
        leak = [point.reconstruction_r2 for point in details.points]
        lines.append(Line(view.names.index(name), accuracy, leak))
    if not lines:
        return []
    floor = view.lookup.mean(next(iter(coded)), "privacy", "reconstruction_r2_floor")
    key, labels = "leakage-against-accuracy", ("class accuracy", "reconstruction R²")
    return [Chart(key, "First seed", view.names, *labels, lines, shares=True, level=floor)]


def _reliance_bars(view: View, name: str) -> Iterator[Bars]:
    if not (found := view.details(name, AttributionDetails)):
        return
    how = "Exact TreeSHAP" if found.exact else "A permutation estimate"
    caption = f"Mean absolute Shapley value. {how}, on {found.rows:,} flows."
    yield Bars(view.key("1-attributions", name), "What it relies on", found.columns[:10], caption)
    if found.latent:
        key, title = view.key("1-latent-attributions", name), "The same, in latent coordinates"
        yield Bars(key, title, found.latent[:10], "Exact TreeSHAP of the final forest.")


def explanation_bars(view: View, name: str) -> Iterator[Bars]:
    yield from _reliance_bars(view, name)
    errors = view.details(name, HardCaseDetails) or HardCaseDetails()
    for kind, plural, found in (
        ("false alarm", "false alarms", errors.fp),
        ("miss", "misses", errors.fn),
    ):
        if not found:
            continue
        case, stem = found.example, kind.replace(" ", "-")
        title = f"A typical {kind}: {case.class_name}, score {case.score:.2f}"
        key = view.key(f"2-attributions-typical-{stem}", name)
        yield Bars(key, title, case.columns, case.reasons, signed=True)
        if case.latent:
            key = view.key(f"2-latent-attributions-typical-{stem}", name)
            yield Bars(key, f"That {kind}, in latent coordinates", case.latent, signed=True)
        title = f"The mean over {found.sample} {plural}"
        yield Bars(view.key(f"2-attributions-mean-{stem}", name), title, found.columns, signed=True)


def all_figures(view: View) -> dict[str, Drawing]:
    for_all = (
        *(overview_chart, roc_chart, noise_charts, budget_charts),
        *(query_charts, training_charts, privacy_chart),
    )
    found: list[Drawing] = [chart for make in for_all for chart in make(view) if chart.series]
    for name in view.names:
        found += [*precision_charts(view, name), *explanation_bars(view, name)]
    return {one.key: one for one in found}
