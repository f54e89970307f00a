"""Binding a policy of actions, through the columns' meanings."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from hedgerow.flows.meanings import FORMULA, HEADER_FIELDS, RECENT, SIZES, WITH_HEADERS
from hedgerow.flows.profile import Change, PolicySpec
from hedgerow.threat import conversation
from hedgerow.threat.actions import PADDING, invariants, trend_under
from hedgerow.threat.columns import follower_of, formula_followers, formula_of, mutable_of
from hedgerow.threat.conversation import Conversations
from hedgerow.threat.formula import Trend
from hedgerow.threat.layout import Layout
from hedgerow.threat.policy import UNBOUNDED, Mutable, Policy
from hedgerow.threat.states import CLOSINGS

_FIELD_RANGES = {
    "ttl": (1, 255),
    "window": (0, 65_535),
    "sequence base": (0, 2**32 - 1),
    "type of service": (0, 255),
}
_MOST_OPTIONS = 40  # bytes in a TCP header


def _totals_set(actions: frozenset[str], layout: Layout, frame: pl.DataFrame) -> Iterator[Mutable]:
    """The totals that these actions set, where the table has a column that would show it."""
    totals = Conversations.of(layout, frame).as_columns()
    shown = {
        one.measure for one in layout.meanings.values() if one.is_total and one.side != "reply"
    }

    def rising(name: str, action: str, unit: str) -> Mutable:
        one = mutable_of(pl.Series(name, totals[name]), Change(direction="up"), "relative", unit)
        return replace(one, action=action, low=float(unit == "packets"), whole=unit != "s")

    if "wait" in actions and "duration" in shown:
        yield rising(conversation.DURATION, "wait", "s")
    if "pad" in actions and shown & {"payload bytes", *WITH_HEADERS}:
        yield rising(conversation.PADDED, "pad", "bytes")
    if "send" in actions and shown & {"packets", "header bytes", *WITH_HEADERS}:
        yield rising(conversation.PACKETS, "send", "packets")
        if any(
            one.is_total and one.side != "sender" and one.measure != "duration"
            for one in layout.meanings.values()
        ):
            yield rising(conversation.REPLIES, "send", "packets")
            yield Mutable(
                conversation.REPLY_OPTIONS, "any", 0, 20, whole=True, unit="bytes", action="send"
            )
    has_flags = shown & {"fin flags", "rst flags"}
    if "close" in actions and (layout.state or has_flags):
        yield Mutable(
            conversation.CLOSING,
            "any",
            0,
            len(CLOSINGS),
            whole=True,
            action="close",
            choices=CLOSINGS,
        )
    if "header" in actions and shown & {"header bytes", *WITH_HEADERS} and "packets" in shown:
        bounds = (-_MOST_OPTIONS, _MOST_OPTIONS)
        yield Mutable(
            conversation.OPTIONS, "range", *bounds, whole=True, unit="bytes", action="header"
        )
    if "split" in actions:
        yield Mutable(
            conversation.PIECES, "any", 1, UNBOUNDED, up_only=True, whole=True, action="split"
        )


def _columns_set(actions: frozenset[str], layout: Layout, frame: pl.DataFrame) -> Iterator[Mutable]:
    """The columns that these actions set directly."""
    for name, one in layout.meanings.items():
        values, unit = frame[name], layout.units[name]
        if "header" in actions and one.measure in HEADER_FIELDS and one.side == "sender":
            bounds = _FIELD_RANGES[one.measure] if layout.physical else None
            if one.measure == "window" and values.is_between(0, 255).all():
                bounds = (0, 255)  # the meter keeps only its low byte
            field = mutable_of(values, Change(bounds=bounds), "range", unit)
            yield replace(field, action="header", open_ended=True)
        elif "pace" in actions and one.measure == RECENT:
            yield replace(
                mutable_of(values, Change(), "range", unit), action="pace", open_ended=True
            )
        elif "wait" in actions and one.measure == "handshake time":
            yield replace(
                mutable_of(values, Change(direction="up"), "relative", unit or "s"), action="wait"
            )
        elif (
            not layout.physical
            and one.is_total
            and one.side != "reply"
            and one.measure in (*SIZES, "packets", "duration")
        ):
            action = {"duration": "wait", "packets": "send"}.get(one.measure, "pad")
            if action in actions:
                direction = "up" if trend_under(actions, one) == Trend.UP else "both"
                column = mutable_of(
                    values, Change.model_validate({"direction": direction}), "relative", unit
                )
                yield replace(column, action=action, open_ended=True)


def _is_unsure(name: str, layout: Layout, actions: frozenset[str]) -> bool:
    """An estimate says nothing for certain, even where none of its terms moves."""
    if layout.kinds[name] != "number":
        return False
    one = layout.meanings[name]
    rule = formula_of(one, layout, name)
    return bool(rule and rule[1] and (one.measure != FORMULA or actions & PADDING))


def bind_actions(policy: Policy, spec: PolicySpec, layout: Layout, frame: pl.DataFrame) -> Policy:
    """A policy of actions. A column is fixed only where its meaning says so."""
    actions = frozenset(spec.actions)
    mutable = [*_columns_set(actions, layout, frame)]
    moved, followers = {one.name for one in mutable}, []
    if layout.physical:
        mutable[:0] = _totals_set(actions, layout, frame)
    moving = {
        name: trend
        for name in layout.kinds
        if (trend := trend_under(actions, layout.meanings.get(name)))
    }
    for name in (name for name in moving if layout.kinds[name] == "number" and name not in moved):
        if not (name in layout.meanings and formula_of(layout.meanings[name], layout, name)):
            moved.add(name)
            followers.append(follower_of(frame[name], layout, trend=moving[name]))
    followers += formula_followers(layout, frame, moved)
    unsure = [name for name in moving if name not in moved and _is_unsure(name, layout, actions)]
    followers[:0] = [follower_of(frame[name], layout) for name in unsure]
    moved.update(unsure)
    followers += formula_followers(layout, frame, moved)
    categories = [name for name in moving if layout.kinds[name] == "category"]
    closes = "close" in actions
    return replace(
        policy,
        mutable=tuple(mutable),
        followers=tuple(followers),
        fixed=tuple(name for name in layout.kinds if name not in {*moved, *categories}),
        actions=actions,
        layout=layout,
        free_categories=tuple(name for name in categories if not (closes and name == layout.state)),
        seen_states=frozenset(frame[layout.state].drop_nulls().unique())
        if layout.state
        else frozenset(),
        invariants=invariants(layout, actions),
    )
