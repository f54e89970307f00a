"""Tables on changed flows: the policies, noise and evasion."""

from collections.abc import Iterator
from dataclasses import replace

from hedgerow.auditing.facts import PolicyFacts
from hedgerow.auditing.stages.evasion import EvasionDetails
from hedgerow.auditing.stages.hosts import HostDetails
from hedgerow.auditing.stages.noise import SIGMAS
from hedgerow.core.quantities import percent
from hedgerow.report.cells import NOT_ASSESSED, Cell, Number, NumberFormat, Table, decimals, whole
from hedgerow.report.tables.measures import FNR, FPR
from hedgerow.report.view import View
from hedgerow.threat.wording import ACTION_NAMES


def assumed_fixed(policy: PolicyFacts) -> str:
    if policy.assumed_fixed is None:
        return f"{policy.protected} columns"
    return ", ".join(policy.assumed_fixed) or "no column"


def policy_tables(view: View) -> Iterator[Table]:
    yield Table(
        "3b-policies",
        "Table 3(b). What a sender may change",
        "↑ means up only. Attacks leave the columns without a formula as they are, and proofs let "
        "them move.",
        ["Policy", "Sets", "Recomputed", "No formula", "Assumed fixed"],
        [
            [
                policy.name,
                ", ".join(one.name + (" ↑" if one.up_only else "") for one in policy.mutable),
                *(
                    ", ".join(columns) or NOT_ASSESSED
                    for columns in (policy.recomputed, policy.free_in_proofs)
                ),
                assumed_fixed(policy),
            ]
            for policy in view.policies
        ],
    )
    rows: list[list[Cell]] = []
    for policy in view.policies:
        rows += [[policy.name, f"budget {b.name}", b.meaning] for b in policy.budgets[1:]]
        rows += [[policy.name, f"noise σ = {n.level}", n.meaning] for n in policy.noise[1:]]
    yield Table(
        "levels",
        "Every level in physical units",
        "From the first seed's training rows.",
        ["Policy", "Level", "Meaning"],
        rows,
    )


def noise_table(view: View, policy: PolicyFacts) -> Table:
    levels, name = [one.level for one in policy.noise], policy.name
    cells: list[tuple[str, str, NumberFormat, float]] = [
        (f"F1, σ = {level}", "f1", decimals, level) for level in levels
    ]
    cells += [
        (f"{title}, σ = {levels[-1]}", metric, shown, levels[-1])
        for title, metric, shown in (FPR, FNR)
    ]
    return Table(
        view.key("4-noise", name),
        f"Table 4. F1 under noise: {name}",
        "Relative noise: a factor of exp(σ) is typical."
        if policy.relative
        else "σ is in training standard deviations.",
        ["Detector", *(title for title, *_ in cells)],
        [
            [
                one,
                *(
                    view.number(one, "noise", metric, shown, (name, level))
                    for _, metric, shown, level in cells
                ),
            ]
            for one in view.having("noise")
        ],
    )


def coverage_table(view: View) -> Table:
    rows: list[list[Cell]] = []
    for run in view.results.runs:
        if (found := run.details(EvasionDetails)) and run.detector in view.having("evasion"):
            findings = run.stages["evasion"]
            rows.append(
                [
                    run.detector,
                    str(run.seed),
                    *(Number(n, whole) for n in (found.attacks, found.eligible, found.attacked)),
                    Number(found.attacked / found.eligible if found.eligible else None, percent),
                    Number(sum(one.valid for one in found.policies.values()), whole),
                    Number(sum(findings.values("rejected")), whole),
                    Number(max(findings.values("queries"), default=0) or None, whole),
                ]
            )
    return Table(
        "5a-coverage",
        "Table 5(a). Who was attacked",
        "Only attacks that were detected can be evaded. Evasions and rejections are totals over "
        "the policies. Algorithm 1's candidates are rejected, at no cost, where the policy "
        "projects them back to the start. Queries are its mean for each flow at the costliest "
        "budget.",
        [
            "Detector",
            "Seed",
            "Test attacks",
            "Detected",
            "Attacked",
            "Coverage",
            "Valid evasions",
            "Rejected",
            "Queries",
        ],
        rows,
    )


def evasion_table(view: View, policy: PolicyFacts) -> Table:
    name, budgets = policy.name, policy.budgets[1:]
    rows: list[list[Cell]] = []
    for one in view.having("evasion"):
        at = [(name, budget.level) for budget in budgets]
        paper = [view.number(one, "evasion", "asr_paper", percent, where) for where in at]
        every = [
            replace(
                view.number(one, "evasion", "asr", percent, where),
                upper=view.lookup.mean(one, "evasion", "asr_upper", *where),
            )
            for where in at
        ]
        rows += [[one, "Algorithm 1", *paper], [one, "all attacks", *every]]
    caption = (
        f"{policy.about} Share of detected attacks that evade; ≤ gives the proved upper bound."
        f" Assumed fixed: {assumed_fixed(policy)}."
        if policy.provable
        else f"{policy.about} Share of detected attacks that evade. No proof covers this."
    )
    return Table(
        view.key("5b-evasion", name),
        f"Table 5(b). Conditional attack success: {name}",
        caption,
        ["Detector", "Attack", *(b.name for b in budgets)],
        rows,
    )


def still_caught_table(view: View) -> Table:
    rows: list[list[Cell]] = []
    for name in view.having("evasion"):
        for policy in view.policies:
            at = policy.at_largest_budget
            evaded, low, high, bound = (
                view.lookup.mean(name, "evasion", metric, *at)
                for metric in ("asr", "asr_sampling_low", "asr_sampling_high", "asr_upper")
            )
            interval = None if low is None or high is None else (low, high)
            caught = (
                view.number(name, "evasion", m, percent, at) for m in ("recall", "recall_proved")
            )
            noisy = view.number(name, "noise", "fpr", percent, (policy.name, SIGMAS[-1]))
            evading = Number(evaded, percent, interval=interval)
            rows.append([name, policy.name, evading, Number(bound, percent), *caught, noisy])
    return Table(
        "still-caught",
        "Against a sender who evades",
        "A policy says what the sender may change, and each is at its largest budget. The share "
        "that evades is of the attacks that it detects, with a 95% interval. The shares caught "
        "are of all test attacks.",
        [
            "Detector",
            "Policy",
            "Evade",
            "At most",
            "Still caught",
            "At least",
            "False alarms under noise",
        ],
        rows,
    )


def example_table(view: View) -> Table:
    return Table(
        "cheapest-evasions",
        "The cheapest evasions found",
        "Test attacks of the first seed. Each was rechecked against the policy and the detector.",
        ["Detector", "Policy", "Attack", "What the sender does", "Score before", "Score after"],
        [
            [
                name,
                policy,
                one.class_name,
                one.change,
                *map(Number, (one.score_before, one.score_after)),
            ]
            for name, details in view.each(EvasionDetails).items()
            for policy, found in details.policies.items()
            for one in {one.change: one for one in found.examples}.values()
        ],
    )


def single_action_table(view: View) -> Table:
    found = {
        name: one.enough_alone
        for name, details in view.each(EvasionDetails).items()
        for one in details.policies.values()
        if one.enough_alone
    }
    actions = [one for one in ACTION_NAMES if any(one in shares for shares in found.values())]
    return Table(
        "single-actions",
        "Which single action is enough",
        "The share of detected attacks that a short search gets past with that action and no "
        "other, for the first seed.",
        ["Detector", *(ACTION_NAMES[one].capitalize() for one in actions)],
        [
            [name, *(Number(shares.get(one), percent) for one in actions)]
            for name, shares in found.items()
        ],
    )


def host_table(view: View) -> Table:
    named = next((one.columns for one in view.each(HostDetails).values()), [])
    cells = [
        (f"{title}, {whose} hosts", f"{metric}_{whose}_hosts", shown)
        for title, metric, shown in (FPR, FNR)
        for whose in ("own", "other")
    ]
    return Table(
        "hosts",
        "Reliance on the capture's hosts",
        f"These columns describe the host that answers: {', '.join(named)}. Each in turn was "
        "given the values of other hosts, and the worst rate is shown.",
        ["Detector", *(title for title, *_ in cells)],
        [
            [name, *(view.number(name, "hosts", metric, shown) for _, metric, shown in cells)]
            for name in view.having("hosts")
        ],
    )
