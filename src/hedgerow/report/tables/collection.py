"""Every table of one report."""

from collections.abc import Iterator

from hedgerow.core.quantities import number
from hedgerow.report.cells import Cell, Number, Table
from hedgerow.report.tables import decision, gateway, performance, privacy, stress
from hedgerow.report.view import View

_LAID_OUT = (
    *("clean", "operating", "unfamiliar", "later", "unseen", "shortcut", "hosts"),
    *("noise", "evasion", "attribution", "errors", "privacy", "gateway"),
)


def _other_stage_tables(view: View) -> Iterator[Table]:
    """A stage that has no section of its own gets a plain table of its metrics."""
    summary = [row for row in view.results.summary if row.stage not in _LAID_OUT]
    for stage in dict.fromkeys(row.stage for row in summary):
        rows: list[list[Cell]] = [
            [
                row.detector,
                row.metric,
                row.policy or "",
                Number(row.level, number),
                Number(row.mean, deviation=row.std),
            ]
            for row in summary
            if row.stage == stage
        ]
        headings = ["Detector", "Metric", "Policy", "Level", "Mean"]
        yield Table(view.key("stage", stage), stage, "Means over the seeds.", headings, rows)


def all_tables(view: View) -> dict[str, Table]:
    """Those that have rows, by key."""
    tables = [
        *decision.decision_tables(view),
        performance.partition_table(view),
        performance.cost_table(view),
        performance.shortcut_table(view),
        *performance.clean_tables(view),
        *performance.hard_case_tables(view),
        *performance.class_tables(view),
        *stress.policy_tables(view),
        stress.coverage_table(view),
        stress.still_caught_table(view),
        stress.single_action_table(view),
        stress.example_table(view),
        stress.host_table(view),
        *privacy.privacy_tables(view),
        *gateway.gateway_tables(view),
        *_other_stage_tables(view),
    ]
    for policy in view.policies:
        if policy.noise:
            tables.append(stress.noise_table(view, policy))
        tables.append(stress.evasion_table(view, policy))
    return {table.key: table for table in tables if table.rows}
