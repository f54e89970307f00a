"""Flows cut into equal pieces. The pieces are alike, so one flow stands for them all."""

import numpy as np
import polars as pl

from hedgerow.core.arrays import Floats, Ints
from hedgerow.flows.meanings import RECENT, Meaning, Side
from hedgerow.threat.cohort import Box, Cohort
from hedgerow.threat.conversation import OUTER_HEADERS, TCP_HEADER, UDP_HEADER, Conversations
from hedgerow.threat.policy import Policy

_OVERHEAD = {"sender": 4, "reply": 3, "both": 7}  # packets that open and close each TCP piece
_IN_EVERY_PIECE = ("syn flags", "fin flags", "rst flags")


class SplitCohort(Cohort):
    """Its one mutable value is the number of pieces, and a budget is the most that it may be."""

    def __init__(self, policy: Policy, frame: pl.DataFrame) -> None:
        assert policy.layout
        self.layout, self.conversations = policy.layout, Conversations.of(policy.layout, frame)
        super().__init__(policy, frame)

    def values_of(self, frame: pl.DataFrame) -> Floats:
        return np.ones((frame.height, 1))

    def _packets(self, side: Side) -> tuple[Floats, Floats]:
        """Each flow's packets, and how many of them are divided among the pieces."""
        flows, both = self.conversations, self.conversations.statistic("packets", "both", "total")
        count = {
            "sender": flows.packets,
            "reply": flows.replies,
            "both": flows.packets + flows.replies if both is None else np.nan_to_num(both),
        }[side]
        return count, (count - _OVERHEAD[side] * (flows.tcp & flows.answered)).clip(0)

    def _new_box(self, budget: float) -> Box:
        side: Side = "sender" if self.layout.total("packets", "sender") else "both"
        most = np.clip(np.floor(self._packets(side)[1]), 1, max(1, int(budget)))
        return Box(self.original, most[:, None])

    def _piece(self, one: Meaning, old: Floats, rows: Ints, pieces: Floats) -> Floats:
        count, divided = (part[rows] for part in self._packets(one.side))
        fewer = divided - np.ceil(divided / pieces)
        if one.measure == "duration":
            return old / pieces
        if one.measure in _IN_EVERY_PIECE:  # a flood of them is divided like any other count
            return np.where(old > 2, np.ceil(old / pieces), old)
        if one.measure in ("packets", "ack flags", "header bytes"):
            return np.ceil(old * (1 - fewer / count.clip(1)) - 1e-9)
        if one.measure in OUTER_HEADERS:
            header = (
                np.where(self.conversations.tcp[rows], TCP_HEADER, UDP_HEADER)
                + OUTER_HEADERS[one.measure]
            )
            headers = np.minimum(old, count * header)
            return np.ceil(headers * (1 - fewer / count.clip(1)) + (old - headers) / pieces - 1e-9)
        return np.ceil(old / pieces)

    def _set_directly(self, rows: Ints, values: Floats) -> dict[str, Floats | pl.Series]:
        pieces, columns = values[:, 0], {}
        for follower in (one for one in self.policy.followers if one.formula is None):
            one, old = self.layout.meanings.get(follower.name), self._values[follower.name][rows]
            if one and one.is_total:
                new = self._piece(one, old, rows, pieces)
                columns[follower.name] = np.where(
                    pieces > 1, np.round(new) if follower.whole else new, old
                )
            elif one and one.measure == RECENT and follower.whole:
                columns[follower.name] = old + pieces - 1
        return dict(columns)
