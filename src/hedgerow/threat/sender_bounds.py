"""What proofs must allow for under a policy of actions. It is wider than what attacks do."""

import numpy as np

from hedgerow.core.arrays import Bools, Ints
from hedgerow.flows.meanings import PAYLOAD, SIZES, Meaning, Side
from hedgerow.flows.quantities import Quantity
from hedgerow.threat.actions import PADDING
from hedgerow.threat.cohort import Box, Inequality, Options
from hedgerow.threat.conversation import (
    DURATION,
    OPTIONS,
    PACKETS,
    PADDED,
    REPLIES,
    TCP_HEADER,
    UDP_HEADER,
)
from hedgerow.threat.formula import Interval, Trend
from hedgerow.threat.sender import MTU, SenderCohort
from hedgerow.threat.states import DIALECTS

_ROUNDING = 1e-9
_CLOSING_PACKETS = 2  # that a close may add in each direction, whatever the budget


class BoundedSenderCohort(SenderCohort):
    def is_still(self, rows: Ints, box: Box) -> Bools:
        """Never: where no attack can set anything, the unknown columns are still the sender's."""
        return np.zeros(len(rows), bool)

    def _added(self, one: Meaning, side: Side, rows: Ints, box: Box) -> Interval | None:
        """Bounds on what one side adds to a total, or None if only its trend is known."""
        if side == "both" and one.measure != "duration":
            own, other = (self._added(one, part, rows, box) for part in ("sender", "reply"))
            return (own[0] + other[0], own[1] + other[1]) if own and other else None
        pads = bool(self.policy.actions & PADDING)

        def span(name: str) -> Interval:
            if name not in self._place:  # no column shows it, so nothing bounds it
                return np.zeros(len(rows)), np.full(
                    len(rows), np.inf if pads and name != OPTIONS else 0.0
                )
            return self._step(name, rows, box.lower), self._step(name, rows, box.upper)

        if one.measure == "duration":
            return span(DURATION) if side == "both" else None
        low, high = span(PACKETS if side == "sender" else REPLIES)
        high = high + _CLOSING_PACKETS * pads
        if side == "reply":
            high = np.where(self.conversations.may_be_answered[rows], high, 0)
        if one.measure == "packets":
            return low, high
        if one.measure not in SIZES:
            return None
        least, most = self.layout.empty_packet(one.measure)
        if side == "reply":
            return low * least, high * most if most else 0 * low
        padding, options = span(PADDED), span(OPTIONS)
        if one.measure == PAYLOAD:
            return padding
        if "header" in self.policy.actions and OPTIONS not in self._place:
            return None
        # Where the two directions are counted together, any of the packets may be the sender's.
        sent = (
            self.conversations.packets[rows] if self.layout.total("packets", "sender") else np.inf
        )
        with np.errstate(invalid="ignore"):
            dropped, added = (
                np.nan_to_num(sent * end, posinf=np.inf, neginf=-np.inf)
                for end in (options[0].clip(None, 0), options[1].clip(0))
            )
        least = max(0, least - (TCP_HEADER - UDP_HEADER))
        if one.measure == "header bytes":
            return low * least + dropped, high * most + added
        # A retransmission adds to these totals, but not to the payload.
        return padding[0] + low * least + dropped, padding[1] + high * (most + MTU) + added

    def _direct_reach(self, rows: Ints, box: Box) -> dict[str, Interval]:
        bounds = super()._direct_reach(rows, box)
        for follower in self.policy.followers if self.layout.physical else ():
            one = self.layout.meanings.get(follower.name)
            if not one or not one.is_total or one.either_way:
                continue
            if added := self._added(one, one.side, rows, box):
                old = self._values[follower.name][rows]
                least, most = (end / self.layout.seconds_in(follower.name) for end in added)
                if one.measure != "duration":  # a total of packets or bytes is rounded
                    least, most = np.floor(least), np.ceil(most)
                slack = follower.whole and one.measure == "duration"
                lowest = old if follower.trend == Trend.UP else np.minimum(old, 0)
                low = np.maximum(old + least - slack, lowest)
                high = old + most * (1 + _ROUNDING) + slack
                bounds[follower.name] = low, high
        return bounds

    def options(self, rows: Ints, box: Box) -> dict[str, Options]:
        found, state = super().options(rows, box), self.layout.state
        if state and "close" in self.policy.actions:
            dialect, flows = DIALECTS[self.layout.meanings[state].measure], self.conversations
            names, own = dialect.answered, self._states.gather(rows)
            moves = ~own.is_in(dialect.rejected).fill_null(False).to_numpy()
            in_group = flows.may_be_answered[rows, None] | np.isin(names, dialect.unanswered)
            is_listed = own.is_in(names).fill_null(False).to_numpy()
            values = tuple(self._spelling.get(name, name.upper()) for name in names)
            found[state] = Options(
                values, in_group & moves[:, None], moves | True, moves & ~is_listed
            )
        return found

    def inequalities(self, rows: Ints) -> list[Inequality]:
        frame, layout = self.frame[rows], self.layout
        found = [
            Inequality(one.weights, one(frame))
            for one in self.policy.invariants
            if len(one.weights) > 1 and not one.sign_only
        ]
        # Each of the sender's packets has headers, beside its payload.
        columns = [layout.column(measure, "sender") for measure in ("ip bytes", "packets", PAYLOAD)]
        if layout.physical and columns[0] and columns[1]:
            tcp = self.conversations.tcp[rows] & (layout.is_tcp is not None)
            for header, applies in ((TCP_HEADER, tcp), (UDP_HEADER, ~tcp)):
                weights = tuple(
                    (name, weight)
                    for name, weight in zip(columns, (1.0, -20.0 - header, -1.0), strict=True)
                    if name
                )
                now = Quantity(name="", weights=weights)(frame)
                least = np.minimum(now, 0) if "header" in self.policy.actions else now
                found.append(Inequality(weights, np.where(applies, least, np.nan)))
        return found
