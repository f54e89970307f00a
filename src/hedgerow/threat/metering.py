"""The columns that a meter would report after a sender has edited a conversation.

New packets go at the end. Padding that they cannot carry is spread evenly over the old ones, and
with no new packet, so is the wait. Totals, extremes and spreads then follow from their old values.
"""

from dataclasses import dataclass

import numpy as np

from hedgerow.core.arrays import Bools, Floats, Ints
from hedgerow.flows.meanings import PAYLOAD, SIZES, Meaning, Side
from hedgerow.flows.quantities import Quantity
from hedgerow.threat.conversation import OUTER_HEADERS, TCP_HEADER, UDP_HEADER, Conversations


@dataclass(frozen=True)
class Edit:
    """What is added to each flow. Noise may make the amounts negative."""

    wait: Floats
    packets: Floats
    padding: Floats
    room: Floats  # for payload, in one packet
    options: Floats  # bytes, in each of the sender's headers
    replies: Floats
    reply_options: Floats
    closes_with_fin: Bools
    closes_with_rst: Bools
    never_closes: Bools


class Meter:
    def __init__(self, flows: Conversations, rows: Ints, edit: Edit) -> None:
        self.flows, self.rows, self.edit = flows, rows, edit
        self.tcp, self.answered = flows.tcp[rows], flows.answered[rows]
        self.sent, self.received = flows.packets[rows], flows.replies[rows]
        # New packets have no options, unless the old ones are so long that they may be IPv6.
        least = np.where(self.tcp, TCP_HEADER, UDP_HEADER)
        self.header = least + 20 * (flows.header[rows] >= least + 20) + np.maximum(edit.options, 0)
        self.reply_header = least + np.maximum(
            edit.reply_options, self.header - least - np.maximum(edit.options, 0)
        )
        self.in_new_packets = np.clip(edit.padding, 0, edit.packets.clip(0) * edit.room)

    def _old(self, measure: str, side: Side, statistic: str = "total") -> Floats | None:
        values = self.flows.statistic(measure, side, statistic)
        return None if values is None else values[self.rows]

    def _added(self, measure: str, side: Side) -> Floats:
        """To a total."""
        edit = self.edit
        if measure == "duration":
            # A direction's span grows only if it has a packet on each side of the wait.
            counts = {"sender": self.sent + edit.packets, "reply": self.received + edit.replies}
            is_untouched = side == "reply" and (edit.packets != 0) & (edit.replies == 0)
            return (
                edit.wait
                if side == "both"
                else np.where((counts[side] > 1) & ~np.asarray(is_untouched), edit.wait, 0)
            )
        if side == "both":
            return self._added(measure, "sender") + self._added(measure, "reply")
        count, is_sender = (edit.packets, True) if side == "sender" else (edit.replies, False)
        padding = edit.padding * is_sender
        if measure in OUTER_HEADERS:
            header = self.header if is_sender else self.reply_header
            options = edit.options * self.sent * is_sender
            return (
                count * (header + OUTER_HEADERS[measure])
                + options
                + padding * (measure != "header bytes")
            )
        with_data = np.minimum(count, self.in_new_packets) * is_sender
        if (
            measure == "data packets"
            and is_sender
            and (old := self._old(measure, side)) is not None
        ):
            with_data = with_data + np.where(
                padding > self.in_new_packets, (self.sent - old).clip(0), 0
            )
        return {
            PAYLOAD: padding,
            "packets": count,
            "data packets": with_data,
            "psh flags": with_data * self.tcp,
            "ack flags": count * (self.tcp & self.answered),
            "syn flags": count * (self.tcp & ~self.answered),
        }.get(measure, 0 * count)

    def _closing_flags(self, one: Meaning, old: Floats) -> Floats:
        edit = self.edit
        if one.measure == "rst flags":
            return (
                old if one.side == "reply" else np.where(edit.closes_with_rst, np.fmax(old, 1), old)
            )
        senders = (one.side != "reply") + 1.0 * self.answered * (one.side != "sender")
        closed = np.where(edit.closes_with_fin, np.fmax(old, senders), old)
        return np.where(edit.closes_with_rst | edit.never_closes, 0, closed)

    def _new_values(
        self, one: Meaning, unit: float
    ) -> tuple[Floats, Floats, list[tuple[Floats, Floats]]]:
        """How many old values shift, and by how much; then each new value with its count."""
        edit, packets = self.edit, self.edit.packets.clip(0)
        replies, own = edit.replies.clip(0), one.side != "reply"
        if one.measure == "gap":
            count = packets if own else replies
            old = (self._count(one.side) - 1).clip(0)
            span = self._added("duration", one.side).clip(0) / unit
            shift = np.where(count == 0, span / old.clip(1), 0)
            new = [(count, span / count.clip(1))]
            if one.side == "both":  # a reply comes as quickly as the quickest packet did
                quickest = self._old("gap", "both", "min")
                new.append((replies, 0 * replies if quickest is None else np.nan_to_num(quickest)))
            return old, shift, new
        outer = OUTER_HEADERS.get(one.measure)
        padded = one.measure != "header bytes"
        shift = padded * (edit.padding - self.in_new_packets).clip(0) / self.sent.clip(1)
        size = padded * self.in_new_packets / packets.clip(1)
        reply_size = 0 * replies
        if outer is not None:
            shift, size, reply_size = (
                shift + edit.options,
                size + self.header + outer,
                self.reply_header + outer,
            )
        new = [(packets, size)] * own + [(replies, reply_size)] * (one.side != "sender")
        return self.sent * own, shift * own, new

    def _count(self, side: Side) -> Floats:
        return self.sent * (side != "reply") + self.received * (side != "sender")

    def _sum(self, one: Meaning, side: Side, unit: float) -> Floats:
        if one.measure == "gap":
            return self.flows.duration[self.rows] / unit
        weights = self.flows.layout.total(one.measure, side)
        return (
            Quantity(name="", weights=weights)(self.flows.frame)[self.rows]
            if weights
            else np.nan * self.sent
        )

    def _extreme(self, one: Meaning, old: Floats, unit: float) -> Floats:
        _, shift, new = self._new_values(one, unit)
        pick, value = np.fmin if one.statistic == "min" else np.fmax, old + shift
        if one.side == "both" and one.measure in SIZES:  # only the sender's packets shift
            own, other = (
                self._old(one.measure, side, one.statistic) for side in ("sender", "reply")
            )
            if own is not None and other is not None:
                value = np.where(
                    shift != 0, pick(own + shift, np.where(self.received > 0, other, np.nan)), old
                )
        is_empty = self._count(one.side) <= (one.measure == "gap")
        value = np.where(is_empty, np.nan, value)
        for count, each in new:
            value = np.where(count > 0, pick(value, each), value)
        # Some meters write 0 for a size with headers that they did not record.
        is_unset = (old == 0) & ~is_empty & (one.measure in ("ip bytes", "frame bytes"))
        return np.where(np.isnan(value) | is_unset, old, value)

    def _variance(self, one: Meaning, variance: Floats, unit: float) -> Floats:
        """Of a sample, as meters give it."""
        shifted, shift, new = self._new_values(one, unit)
        count = (self._count(one.side) - (one.measure == "gap")).clip(0)
        total = self._sum(one, one.side, unit)
        shifted_total = self._sum(one, "sender", unit) if one.side == "both" else total
        squares = variance * (count - 1).clip(0) + total**2 / count.clip(1)
        squares = squares + shift * (2 * shifted_total + shifted * shift)
        total = total + shifted * shift
        for more, each in new:
            count, total, squares = count + more, total + more * each, squares + more * each**2
        return ((squares - total**2 / count.clip(1)) / (count - 1).clip(1)).clip(0)

    def column(self, name: str, old: Floats) -> Floats | None:
        """The new values, or None if the column's meaning does not say what they would be."""
        one, unit = self.flows.layout.meanings.get(name), self.flows.layout.seconds_in(name)
        if one is None:
            return None
        if one.is_total and one.measure in ("fin flags", "rst flags"):
            return np.where(np.isnan(old), old, self._closing_flags(one, old))
        if one.is_total:
            return np.maximum(old + self._added(one.measure, one.side) / unit, np.minimum(old, 0))
        if one.statistic not in ("min", "max", "std", "variance"):
            return None
        _, shift, new = self._new_values(one, unit)
        is_edited = np.any([shift != 0, *(count > 0 for count, _ in new)], axis=0) & ~np.isnan(old)
        with np.errstate(over="ignore", invalid="ignore"):
            if one.statistic in ("min", "max"):
                value = self._extreme(one, old, unit)
            else:
                power = 2 if one.statistic == "std" else 1
                value = self._variance(one, old**power, unit) ** (1 / power)
        return np.where(is_edited & ~np.isnan(value), value.clip(0), old)
