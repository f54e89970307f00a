"""The totals of a conversation that a sender's actions set, from whatever columns hold them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from hedgerow.core.arrays import Bools, Floats
from hedgerow.flows.meanings import PAYLOAD, WITH_HEADERS, Side
from hedgerow.flows.quantities import Condition, Quantity
from hedgerow.threat.actions import reply_total
from hedgerow.threat.layout import Layout, Weights
from hedgerow.threat.states import DIALECTS

# These stand beside the columns among the values that attacks propose.
DURATION, PADDED, PACKETS, REPLIES = "(duration)", "(payload)", "(packets)", "(replies)"
REPLY_OPTIONS, CLOSING, OPTIONS, PIECES = "(reply options)", "(closing)", "(options)", "(pieces)"

# What each kind of total counts for a packet, beyond its payload and its TCP or UDP header.
OUTER_HEADERS = {"header bytes": 0, "ip bytes": 20, "frame bytes": 34, "bytes": 34}
TCP_HEADER, UDP_HEADER = 20, 8


@dataclass(frozen=True)
class Conversations:
    """One entry for each flow. A total that the table lacks is 0."""

    layout: Layout
    frame: pl.DataFrame
    tcp: Bools  # True where the protocol is not known
    answered: Bools
    may_be_answered: Bools
    duration: Floats  # in seconds
    packets: Floats  # the sender's, as are the next two
    payload: Floats
    header: Floats  # the mean size of its TCP or UDP header, or the least where that is not known
    replies: Floats

    @classmethod
    def of(cls, layout: Layout, frame: pl.DataFrame) -> Self:
        def total(weights: Weights) -> Floats:
            values = Quantity(name="", weights=weights)(frame) if weights else np.zeros(len(frame))
            return np.nan_to_num(values).clip(0, 1e300)

        def sent(measure: str) -> Weights:
            return layout.total(measure, "sender")

        tcp = layout.is_tcp.holds(frame) if layout.is_tcp else np.ones(len(frame), bool)
        clock = layout.column("duration") or layout.column("duration", "sender")
        # Where the two directions are counted together, at least one packet is the sender's.
        packets = (
            total(sent("packets"))
            if sent("packets")
            else total(layout.total("packets", "both")).clip(0, 1)
        )
        header, payload = np.where(tcp, TCP_HEADER, UDP_HEADER) * 1.0, total(sent(PAYLOAD))
        outer = next(
            (measure for measure in WITH_HEADERS if sent(measure) or layout.column(measure)), None
        )
        if sent("header bytes"):
            header = np.maximum(header, total(sent("header bytes")) / packets.clip(1))
        elif outer and sent(PAYLOAD):
            each = (total(sent(outer)) - payload) / packets.clip(1) - OUTER_HEADERS[outer]
            header = np.maximum(header, each)
        if outer and not sent(PAYLOAD):
            size = total(sent(outer) or layout.total(outer, "both"))
            payload = (size - packets * (header + OUTER_HEADERS[outer])).clip(0).round()
        answered = may_be_answered = total(reply_total(layout)) > 0
        if not reply_total(layout):
            answered, may_be_answered = cls._answered_by_state(layout, frame)
        return cls(
            layout,
            frame,
            tcp,
            answered,
            may_be_answered,
            total(((clock, layout.seconds_in(clock)),) if clock else ()),
            packets,
            payload,
            header,
            total(layout.total("packets", "reply")),
        )

    @staticmethod
    def _answered_by_state(layout: Layout, frame: pl.DataFrame) -> tuple[Bools, Bools]:
        answered = np.zeros(len(frame), bool)
        if layout.state:
            dialect = DIALECTS[layout.meanings[layout.state].measure]
            only_answered = {*dialect.answered, *dialect.rejected} - set(dialect.unanswered)
            answered = Condition(column=layout.state, among=tuple(only_answered)).holds(frame)
        return answered, np.ones(len(frame), bool)

    def statistic(self, measure: str, side: Side, statistic: str) -> Floats | None:
        column = self.layout.column(measure, side, statistic)
        return self.frame.get_column(column).to_numpy() if column else None

    def as_columns(self) -> dict[str, Floats]:
        """The values that attacks propose, as the flows came."""
        none = np.zeros(len(self.tcp))
        totals = {
            DURATION: self.duration,
            PADDED: self.payload,
            PACKETS: self.packets,
            REPLIES: self.replies,
        }
        return totals | {REPLY_OPTIONS: none, CLOSING: none, OPTIONS: none, PIECES: none + 1}
