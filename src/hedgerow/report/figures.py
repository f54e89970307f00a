"""Which lines go on which chart."""

from hedgerow.auditing.facts import PolicyFacts
from hedgerow.auditing.stages.clean import CleanDetails
from hedgerow.auditing.stages.evasion import EvasionDetails
from hedgerow.auditing.stages.privacy import PrivacyDetails
from hedgerow.flows.policies import SENDER
from hedgerow.report.cells import View
from hedgerow.report.charts import Chart, Line
from hedgerow.threat.attacks.registry import ATTACKS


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
        charts.append(Chart(policy.name, "noise level σ", "F1", lines, {x: str(x) for x in levels}))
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
        charts.append(
            Chart(policy.name, label, "detected attacks that evade", lines, ticks, shares=True)
        )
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
                    title,
                    "queries for each flow",
                    "detected attacks that evade",
                    lines,
                    ticks,
                    True,
                    True,
                )
            )
    return charts


def roc_chart(view: View) -> list[Chart]:
    ticks = {1e-4: "0.01%", 1e-3: "0.1%", 1e-2: "1%", 0.1: "10%", 1.0: "100%"}
    lines = [
        Line(view.names.index(name), [max(rate, 1e-4) for rate in roc.fpr], roc.tpr)
        for name, details in view.each(CleanDetails).items()
        if (roc := details.roc)
    ]
    chart = Chart(
        "ROC, first seed", "benign flows flagged", "attacks caught", lines, ticks, True, True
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
                charts += [Chart(f"{name}: {measure}", "epoch", measure, lines)] if lines else []
    return charts


def privacy_chart(view: View) -> list[Chart]:
    lines = []
    for name, details in view.each(PrivacyDetails).items():
        accuracy = [point.accuracy for point in details.points]
        leak = [point.reconstruction_r2 for point in details.points]
        lines.append(Line(view.names.index(name), accuracy, leak))
    floor = view.lookup.mean(view.having("privacy")[0], "privacy", "reconstruction_r2_floor")
    return [
        Chart("First seed", "class accuracy", "reconstruction R²", lines, shares=True, level=floor)
    ]
