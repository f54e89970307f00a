"""Flows under a policy of actions. Every changed flow is one that packets could make."""

from functools import cached_property

import numpy as np
import polars as pl

from hedgerow.core.arrays import Floats, Ints
from hedgerow.flows.meanings import PAYLOAD, WITH_HEADERS
from hedgerow.readers.names import folded
from hedgerow.threat.cohort import Box, Cohort
from hedgerow.threat.conversation import (
    CLOSING,
    DURATION,
    OPTIONS,
    PACKETS,
    PADDED,
    REPLIES,
    REPLY_OPTIONS,
    TCP_HEADER,
    Conversations,
)
from hedgerow.threat.metering import Edit, Meter
from hedgerow.threat.policy import Policy
from hedgerow.threat.states import CLOSINGS, DIALECTS

MTU, _IP_HEADER = 1_500, 40  # the larger of IPv4's and IPv6's
LONGEST_GAP = 55.0  # seconds; after a minute's silence, meters start a new flow
_SHORTEST_GAP = 1e-6
_TIMESTAMPS, _MOST_ADDED_OPTIONS = 12, 20  # bytes that can surely be dropped, and surely fit
_FIN, _RST, _NEVER = range(1, len(CLOSINGS) + 1)


def _whole(amount: Floats) -> Floats:
    """Packets and bytes are added whole, even to a total that is not."""
    return np.floor(amount + 1e-3)


class SenderCohort(Cohort):
    def __init__(self, policy: Policy, frame: pl.DataFrame) -> None:
        assert policy.layout
        self.layout = policy.layout
        self.conversations = Conversations.of(self.layout, frame)
        super().__init__(policy, frame)
        self._place = {name: index for index, name in enumerate(self.names)}
        self._handshakes = {
            self._place[name]: self.layout.seconds_in(name)
            for name, one in self.layout.meanings.items()
            if one.measure == "handshake time" and name in self._place
        }

    def values_of(self, frame: pl.DataFrame) -> Floats:
        flows = self.conversations if frame is self.frame else Conversations.of(self.layout, frame)
        totals = flows.as_columns()
        return np.column_stack(
            [totals[name] if name in totals else frame[name].to_numpy() for name in self.names]
        )

    def _step(self, name: str, rows: Ints, values: Floats) -> Floats:
        """How far a total is from the flow's own. 0 if the policy does not set it."""
        if name not in self._place:
            return np.zeros(len(rows))
        return values[:, self._place[name]] - self.original[rows, self._place[name]]

    def _new_box(self, budget: float) -> Box:
        box, flows, rows = super()._new_box(budget), self.conversations, np.arange(len(self))
        for index, one in enumerate(self.policy.mutable):
            measure = (
                self.layout.meanings[one.name].measure
                if one.name in self.layout.meanings
                else one.name
            )
            pinned = np.zeros(len(self), bool)
            if measure in ("window", "sequence base", "handshake time", OPTIONS):
                # A value in such a column shows that it applies, whatever the protocol is called.
                pinned = ~flows.tcp & (self.original[:, index] == 0)
            elif measure in (REPLIES, REPLY_OPTIONS):
                pinned = ~flows.may_be_answered
            if measure == REPLIES and budget:
                box.upper[:, index] = self.original[:, index] + self._step(PACKETS, rows, box.upper)
            box.lower[pinned, index] = box.upper[pinned, index] = self.original[pinned, index]
        return box

    @cached_property
    def _states(self) -> pl.Series:
        assert self.layout.state
        return self.frame.select(folded(pl.col(self.layout.state))).to_series()

    @cached_property
    def _spelling(self) -> dict[str, str]:
        """Of the states that training showed. Someone else's model may refuse any other."""
        return {state.lower(): state for state in sorted(self.policy.seen_states)}

    @cached_property
    def _closed_states(self) -> list[pl.Series]:
        """For each closing, the state that it leads to; null where it changes nothing."""
        assert self.layout.state
        closed, found = DIALECTS[self.layout.meanings[self.layout.state].measure].closed, []
        for index in range(len(CLOSINGS)):
            moves = {
                old: self._spelling[new[index]]
                for old, new in closed.items()
                if new[index] in self._spelling and new[index] != old
            }
            found.append(self._states.replace_strict(moves, default=None, return_dtype=pl.String))
        return found

    @cached_property
    def _can_close(self) -> np.ndarray:
        """(flows, 1 + closings)."""
        tcp = self.conversations.tcp
        if self.layout.state:
            return np.column_stack(
                [tcp | True, *(tcp & one.is_not_null().to_numpy() for one in self._closed_states)]
            )
        resets = self.conversations.statistic("rst flags", "both", "total")
        is_open = tcp & self.conversations.answered & (True if resets is None else resets == 0)
        return np.column_stack([tcp | True, *[is_open] * len(CLOSINGS)])

    def _room(self, rows: Ints, options: Floats) -> Floats:
        """For payload, in one packet."""
        return np.floor(
            MTU - _IP_HEADER - self.conversations.header[rows].clip(0, 60) - options.clip(0)
        )

    def _spare(self, rows: Ints, room: Floats) -> Floats:
        """The padding that the flow's own packets can carry."""
        flows = self.conversations
        if not flows.layout.total("packets", "sender") and not flows.layout.column("packets"):
            return np.full(len(rows), np.inf)  # the table would not show the packets that it takes
        for measure in (PAYLOAD, *WITH_HEADERS):
            if (largest := flows.statistic(measure, "sender", "max")) is not None:
                return np.floor(flows.packets[rows] * (room - np.nan_to_num(largest[rows])).clip(0))
        return np.floor(flows.packets[rows] * room - flows.payload[rows]).clip(0)

    def _patience(self, rows: Ints) -> Floats:
        """The wait that fits between the flow's own packets."""
        flows = self.conversations
        if not flows.layout.total("packets", "sender") and not flows.layout.column("packets"):
            return np.full(len(rows), np.inf)
        return (LONGEST_GAP * (flows.packets[rows] - 1) - flows.duration[rows]).clip(0)

    def _set(self, name: str, rows: Ints, values: Floats, step: Floats) -> None:
        if name in self._place:
            values[:, self._place[name]] = self.original[rows, self._place[name]] + step

    def _options_that_fit(self, rows: Ints, wanted: Floats) -> Floats:
        """Bytes added to, or dropped from, each of the sender's TCP headers."""
        flows, header = self.conversations, self.conversations.header[rows]
        has_timestamps = (header >= TCP_HEADER + _TIMESTAMPS) & (header < TCP_HEADER + 20)
        if (least := flows.statistic("header bytes", "sender", "min")) is not None:
            has_timestamps = least[rows] >= TCP_HEADER + _TIMESTAMPS
        spare = self._spare(rows, self._room(rows, 0 * wanted)) / flows.packets[rows].clip(1)
        most = np.minimum(spare, _MOST_ADDED_OPTIONS)
        words = np.trunc(np.clip(wanted, -_TIMESTAMPS * has_timestamps, most) / 4)
        return 4 * words * (flows.tcp[rows] & (flows.packets[rows] > 0))

    def _handshake_delay(self, rows: Ints, values: Floats) -> Floats:
        """In seconds. A delay to a handshake that never happened is taken back."""
        delay = np.zeros(len(rows))
        for index, unit in self._handshakes.items():
            own = self.original[rows, index]
            values[:, index] = np.where(own > 0, values[:, index], own)
            delay += unit * np.nan_to_num(values[:, index] - own)
        return delay

    def _set_wait(self, rows: Ints, values: Floats, wait: Floats, delay: Floats) -> None:
        if DURATION not in self._place:
            return
        too_late = delay > wait * (1 + 1e-9) + 1e-9
        for index in self._handshakes:
            values[too_late, index] = self.original[rows[too_late], index]
        # A wait that is close is left as it is, so that projecting twice changes nothing.
        moved = ~np.isclose(wait, self._step(DURATION, rows, values), 1e-9, 1e-9)
        values[moved, self._place[DURATION]] = (self.conversations.duration[rows] + wait)[moved]

    def _set_replies(self, rows: Ints, values: Floats, packets: Floats) -> None:
        """Only TCP acknowledges. Where a total may or may not count headers, no reply is drawn."""
        flows, meanings = self.conversations, self.layout.meanings.values()
        is_clear = not any(one.measure == "bytes" and one.side != "sender" for one in meanings)
        can_reply = flows.tcp[rows] & flows.answered[rows] & is_clear
        replies = _whole(np.minimum(self._step(REPLIES, rows, values), packets)) * can_reply
        words = self._step(REPLY_OPTIONS, rows, values) // 4
        self._set(REPLIES, rows, values, replies)
        self._set(REPLY_OPTIONS, rows, values, 4 * words * (replies > 0))

    def _drop_impossible_closings(self, rows: Ints, values: Floats) -> None:
        if CLOSING in self._place:
            closing = self._step(CLOSING, rows, values).astype(int)
            self._set(CLOSING, rows, values, closing * self._can_close[rows, closing])

    def _keep_ttls_in_order(self, rows: Ints, values: Floats) -> None:
        """A table may have both the lowest TTL and the highest."""
        meanings = self.layout.meanings
        places = [
            i for i, n in enumerate(self.names) if n in meanings and meanings[n].measure == "ttl"
        ]
        if len(places) > 1:
            order = np.argsort(self.original[rows][:, places], axis=1, kind="stable")
            ttls = np.sort(values[:, places], axis=1)
            ttls = np.take_along_axis(ttls, np.argsort(order, axis=1), axis=1)
            are_known = self.whole[rows][:, places].all(axis=1, keepdims=True)
            values[:, places] = np.where(are_known, ttls, values[:, places])

    def project(self, rows: Ints, values: Floats, box: Box) -> Floats:
        """Padding and waiting take packets: more are sent if the box allows, or less is done."""
        values = self._clipped(rows, values, box)
        if not self.layout.physical:
            return values
        most_packets, most_wait = (self._step(one, rows, box.upper) for one in (PACKETS, DURATION))
        packets, padding, wait, options = (
            self._step(one, rows, values) for one in (PACKETS, PADDED, DURATION, OPTIONS)
        )
        padding, options = _whole(padding), self._options_that_fit(rows, options)
        room, delay = self._room(rows, options), self._handshake_delay(rows, values)
        spare, patience = self._spare(rows, room), self._patience(rows)
        wait = np.minimum(np.maximum(wait, delay), most_wait)
        needed = np.maximum((padding - spare) / room, (wait - patience) / LONGEST_GAP - 1e-9)
        packets = _whole(np.minimum(np.maximum(packets, np.ceil(needed)), most_packets))
        wait = np.maximum(wait, np.minimum(packets * _SHORTEST_GAP, most_wait))
        self._set_wait(rows, values, np.minimum(wait, patience + packets * LONGEST_GAP), delay)
        self._set(OPTIONS, rows, values, options)
        self._set(PACKETS, rows, values, packets)
        self._set(PADDED, rows, values, _whole(np.minimum(padding, spare + packets * room)))
        self._set_replies(rows, values, packets)
        self._drop_impossible_closings(rows, values)
        self._keep_ttls_in_order(rows, values)
        return values

    def _noisy_values(self, sigma: float, rng: np.random.Generator) -> Floats:
        values, rows = super()._noisy_values(sigma, rng), np.arange(len(self))
        self._drop_impossible_closings(rows, values)
        self._set(REPLIES, rows, values, self._step(REPLIES, rows, values) * self.conversations.tcp)
        return values

    def edit(self, rows: Ints, values: Floats) -> Edit:
        closing, options = self._step(CLOSING, rows, values), self._step(OPTIONS, rows, values)
        fin, rst = closing == _FIN, closing == _RST
        return Edit(
            wait=self._step(DURATION, rows, values),
            packets=self._step(PACKETS, rows, values) + (fin | rst),
            padding=self._step(PADDED, rows, values),
            room=self._room(rows, options),
            options=options,
            replies=self._step(REPLIES, rows, values) + (fin & self.conversations.answered[rows]),
            reply_options=self._step(REPLY_OPTIONS, rows, values),
            closes_with_fin=fin,
            closes_with_rst=rst,
            never_closes=closing == _NEVER,
        )

    def _set_directly(self, rows: Ints, values: Floats) -> dict[str, Floats | pl.Series]:
        columns = super()._set_directly(rows, values)
        if not self.layout.physical:
            return columns
        meter = Meter(self.conversations, rows, self.edit(rows, values))
        for one in (one for one in self.policy.followers if one.formula is None):
            old = self._values[one.name][rows]
            if (new := meter.column(one.name, old)) is not None:
                columns[one.name] = (
                    np.where(old == np.round(old), np.round(new), new) if one.whole else new
                )
        if self.layout.state and (closing := self._step(CLOSING, rows, values)).any():
            every = pl.concat([self.frame[self.layout.state], *self._closed_states])
            closed = every.gather(closing.astype(int) * len(self) + rows)
            columns[self.layout.state] = closed.fill_null(every.gather(rows))
        return columns
