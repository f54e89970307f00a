"""hedgerow inspect"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from hedgerow.cli import options
from hedgerow.cli.terminal import print_table, say
from hedgerow.core.quantities import percent

if TYPE_CHECKING:
    from hedgerow.flows.census import Census
    from hedgerow.flows.dataset import Flows


def _show_columns(flows: "Flows") -> None:
    profile = flows.profile
    known = f"{profile.name} ({profile.title})" if profile.title else profile.name
    say(f"Profile: {known}")
    rows = [
        [
            one.name,
            one.kind if one.name in flows.features else one.role,
            profile.meanings.get(one.name, ""),
            one.reason,
        ]
        for one in flows.columns
    ]
    print_table(["Column", "Use", "Meaning", "Why"], rows)


def _show_policies(flows: "Flows") -> None:
    from hedgerow.threat.binding import bind_policies
    from hedgerow.threat.layout import Layout
    from hedgerow.threat.wording import label

    frame, profile = flows.typed(flows.first), flows.profile
    policies = bind_policies(profile.policies, frame, flows.features, profile)
    for policy in policies:
        sets = ", ".join(
            label(one) + (" (up only)" if one.up_only else "") for one in policy.mutable
        )
        follow = ", ".join(one.name for one in policy.followers)
        say(f"Policy {policy.name}: sets {sets}" + (f"; these follow: {follow}" if follow else ""))
        if policy.is_provable:
            say(f"  assumed fixed: {', '.join(policy.fixed) or 'no column'}")
        if policy.absent:
            say(f"  not in this table: {', '.join(policy.absent)}")
    unknown = Layout.of(flows.features, profile).unknown
    if unknown and (not policies or any(policy.actions for policy in policies)):
        say(
            f"Unknown meaning: {', '.join(unknown)}. Proofs take these to be the sender's, and "
            "hardened does not read them. To declare one, save the profile with --write-profile, "
            'add a line such as COLUMN = "reply packets" under [meanings], and pass --profile.'
        )
    if not policies:
        say(
            "No policy applies, so noise and evasion would not be assessed. Declare what the "
            "columns measure in a profile, or name those that a sender can change with --mutable."
        )


def _show_labels(flows: "Flows", census: "Census") -> None:
    from hedgerow.flows.leakage import find_leaks

    labelling, classes = census.labelling, census.labelling.classes
    say(f"Label: {labelling.column}; benign: {', '.join(labelling.benign_values) or 'no row'}")
    rows = [
        [name, "benign" if index < classes.benign else "attack", f"{count:,}"]
        for index, (name, count) in enumerate(zip(classes.names, census.class_rows, strict=True))
    ]
    print_table([f"Class ({labelling.class_column})", "Label", "Rows"], rows, numeric_from=2)
    conflicts = census.conflicting_groups
    say(
        f"{census.total_rows:,} rows; {census.distinct_rows:,} distinct "
        f"({census.distinct_benign:,} benign, {census.distinct_attack:,} attacks); "
        f"{conflicts:,} conflicting {'group' if conflicts == 1 else 'groups'}"
    )
    for note in census.notes():
        say(note)
    leaks = find_leaks(census, flows.features)
    for leak in leaks:
        use = (
            "it is a feature, so check that it is real"
            if leak.column in flows.features
            else "it is not a feature"
        )
        say(f"Leak: {leak.column} alone gives {percent(leak.accuracy)} of the labels; {use}.")
    if not leaks:
        say("No single column nearly gives the label.")


@options.reads_flows
def inspect(
    flows: options.FlowPaths,
    reading: options.Reading,
    write_profile: Annotated[
        Path | None, Option(metavar="FILE", help="Save the decisions as a profile to edit.")
    ] = None,
) -> None:
    """Show what is recognised, dropped, duplicated and leaking."""
    from hedgerow.core.outputs import Output, OutputKind
    from hedgerow.flows.census import take_census
    from hedgerow.flows.explicit_profile import explicit_profile

    source = reading.read(flows)
    source.require_rows()
    _show_columns(source)
    _show_policies(source)
    census = take_census(source) if source.label_rule.candidates else None
    if census:
        _show_labels(source, census)
    else:
        rows = sum(source.typed(batch).height for batch in source.batches())
        say(f"{rows:,} rows, with no label column. If there is one, name it with --label.")
    if write_profile:
        output = Output(write_profile, OutputKind("a profile that `hedgerow inspect` wrote"))
        output.require_apart_from(source.table.paths)
        with output.writing() as stream:
            stream.write(explicit_profile(source, census).to_toml().encode())
        say(f"Wrote {write_profile}; use it with --profile.")
