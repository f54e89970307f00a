"""Choosing policies, and tying them to one table."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl

from hedgerow.core.errors import InputError, listed
from hedgerow.core.options import option
from hedgerow.core.validation import read_toml, validated
from hedgerow.flows.dataset import Flows
from hedgerow.flows.layout import matching
from hedgerow.flows.policies import BUILT_IN_NAMES
from hedgerow.flows.profile import PolicySpec, Profile
from hedgerow.flows.values import Kind
from hedgerow.threat.action_policy import bind_actions
from hedgerow.threat.layout import Layout
from hedgerow.threat.listed_policy import bind_columns
from hedgerow.threat.policy import UNBOUNDED, Policy

PolicyName = str | os.PathLike[str]  # a built-in policy, or a TOML file
DEFAULT_BUDGETS = {
    "range": (0.001, 0.01, 0.05, 0.2, 0.5, 0.8),
    "relative": (0.1, 1.0, 10.0, UNBOUNDED),
}


def choose_policies(flows: Flows, asked: Sequence[PolicyName]) -> dict[str, PolicySpec]:
    """The policies named, as built-in names or TOML files; or all of the profile's."""
    profile, chosen = flows.profile, {}
    for name in map(str, asked):
        if name in profile.policies:
            chosen[name] = profile.policies[name]
        elif (path := Path(name)).is_file():
            # A built-in policy is known by its name, which a file must not borrow.
            own_name = path.name if path.stem in BUILT_IN_NAMES else path.stem
            chosen[own_name] = validated(PolicySpec, read_toml(path), path.name)
        else:
            have = ", ".join(profile.policies) or f"none; see {option('mutable')}"
            raise InputError(
                f"{listed([name])} is neither a policy file nor a policy for this table ({have})."
            )
    for name, spec in chosen.items():
        if not spec.actions and not matching(spec.change, flows.features):
            raise InputError(f"The policy {listed([name])} changes none of this table's features.")
    return chosen if asked else dict(profile.policies)


def bind_policies(
    specs: Mapping[str, PolicySpec],
    training: pl.DataFrame,
    kinds: Mapping[str, Kind],
    profile: Profile,
) -> list[Policy]:
    """Those policies under which a sender can set something among the table's features."""
    layout, policies = Layout.of(kinds, profile).checked_on(training), []
    for name, spec in specs.items():
        budgets = tuple(sorted(set(spec.budgets or DEFAULT_BUDGETS[spec.scale])))
        empty = Policy(name, spec.about, spec.scale == "relative", budgets, (), (), ())
        bind = bind_actions if spec.actions else bind_columns
        policies.append(bind(empty, spec, layout, training))
    return [policy for policy in policies if policy.mutable]
