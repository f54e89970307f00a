"""Which policies apply to a table: those that its meanings allow, and the profile's own."""

from collections.abc import Mapping, Sequence

from hedgerow.core.options import option
from hedgerow.flows.aliases import aliased, respelt
from hedgerow.flows.guess_meanings import guess_meanings
from hedgerow.flows.layout import require_column
from hedgerow.flows.meanings import (
    HEADER_FIELDS,
    RECENT,
    SIZES,
    STATES,
    WITH_HEADERS,
    Meaning,
    parse_meaning,
)
from hedgerow.flows.profile import ACTIONS, Change, PolicySpec, Profile, recognise
from hedgerow.flows.values import Kind
from hedgerow.readers.names import column_key

PAPER, SENDER, SPLIT, CUSTOM = "paper", "sender", "split", "custom"
_FROM_MUTABLE = "The columns that were named as mutable."
_FROM_MEANINGS = {
    "padding": PolicySpec(
        about="Wait, pad, send more packets, which may draw replies, and close differently.",
        scale="relative",
        actions=["wait", "pad", "send", "close"],
    ),
    "header": PolicySpec(
        about="Set the TTL, window, sequence base, type of service and TCP options.",
        budgets=[0.01, 0.05, 0.2, 0.5, 1.0],
        actions=["header"],
    ),
    "pace": PolicySpec(
        about="Slow down, or open decoy connections.", budgets=[0.05, 0.2, 1.0], actions=["pace"]
    ),
    SENDER: PolicySpec(
        about="Every action at once, with no limit.",
        scale="relative",
        budgets=[1e30],
        actions=list(ACTIONS),
    ),
    SPLIT: PolicySpec(
        about="Cut a long flow into pieces, none of which may alert.",
        scale="relative",
        budgets=[2, 4, 8],
        actions=["split"],
    ),
}
BUILT_IN_NAMES = (PAPER, *_FROM_MEANINGS)


def sender_policy() -> PolicySpec:
    return _FROM_MEANINGS[SENDER]


def meanings_of(
    profile: Profile, columns: Sequence[str], features: Sequence[str]
) -> dict[str, str]:
    """The profile's meanings of these features, completed by a recognised layout's or by guesses.

    In a recognised layout nothing is guessed: a column that it does not list is unknown.
    """
    known = recognise(columns)
    fallback = (
        respelt(known, aliased(columns, known)).meanings if known else guess_meanings(features)
    )
    declared = {column_key(name): text for name, text in (fallback | profile.meanings).items()}
    return {name: declared[column_key(name)] for name in features if column_key(name) in declared}


def _is_padded(one: Meaning) -> bool:
    is_amount = one.is_total and one.measure in (*SIZES, "packets", "duration")
    return (is_amount and one.side != "reply") or one.measure in STATES


def policies_for(profile: Profile) -> dict[str, PolicySpec]:
    """A policy of the profile's own replaces a built-in one of the same name.

    The one that `mutable` made replaces them all, as it did before the profile was written.
    """
    if (custom := profile.policies.get(CUSTOM)) and custom.about == _FROM_MUTABLE:
        return profile.policies
    found = [parse_meaning(text) for text in profile.meanings.values()]
    totals = {one.measure for one in found if one.is_total and one.side != "reply"}
    applies = {
        "padding": any(map(_is_padded, found)),
        "header": any(one.measure in HEADER_FIELDS and one.side == "sender" for one in found)
        or (
            profile.physical
            and bool(totals & {*WITH_HEADERS, "header bytes"})
            and "packets" in totals
        ),
        "pace": any(one.measure == RECENT for one in found),
    }
    applies |= {SENDER: any(applies.values()), SPLIT: profile.physical and "packets" in totals}
    built_in = {name: spec for name, spec in _FROM_MEANINGS.items() if applies[name]}
    return profile.policies | built_in | profile.policies


def own_policies(profile: Profile) -> dict[str, PolicySpec]:
    """Those that do not follow from the meanings."""
    return {name: one for name, one in profile.policies.items() if one != _FROM_MEANINGS.get(name)}


def custom_policy(
    mutable: Sequence[str], features: Mapping[str, Kind], profile: Profile
) -> PolicySpec:
    """The policy that `mutable` describes. What follows from its columns still does."""
    change = {}
    for item in mutable:
        name, up = item.removesuffix(":up"), item.endswith(":up")
        column = require_column(name, list(features), f"{option('mutable')} takes a feature, and")
        change[column] = Change(direction="up" if up else "both")
    keys, up_only = set(map(column_key, change)), all(c.direction == "up" for c in change.values())
    follow = {
        name: "free" if rule == "rises" and not up_only else rule
        for spec in profile.policies.values()
        if keys & set(map(column_key, spec.change))
        for name, rule in spec.follow.items()
        if column_key(name) not in keys
    }
    return PolicySpec(
        about=_FROM_MUTABLE,
        scale="relative" if up_only else "range",
        change=change,
        follow=follow,
        follow_meanings=True,
    )
