"""The flows that a sequential model learns from, which are never needed all at once."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import polars as pl

from hedgerow.core.errors import InputError
from hedgerow.flows.clock import LATEST_TIME
from hedgerow.flows.context import is_flow
from hedgerow.flows.dataset import Flows
from hedgerow.flows.history import history_columns, history_parts, read_history
from hedgerow.flows.rows import Rows
from hedgerow.flows.sorting import sorted_by
from hedgerow.flows.spool import Spool

_ROWS_AT_ONCE = 20_000


def _start(flows: pl.DataFrame) -> pl.Series:
    """Flows with no time come first."""
    times = flows.get_column("ts", default=pl.zeros(flows.height, eager=True))
    return times.fill_null(float("-inf"))


@dataclass(frozen=True)
class BenignHistory:
    rows: Spool  # flows and events, in time order
    class_name: str = "benign"
    left_out: int = 0  # flows that are not labelled benign

    @classmethod
    def of(cls, history: Rows) -> Self:
        if not (is_benign := history.benign).any():
            raise InputError("novelty learns from benign flows, and there are none to learn from.")

        def benign_parts() -> Iterator[pl.DataFrame]:
            for start in range(0, len(history), _ROWS_AT_ONCE):
                part = slice(start, start + _ROWS_AT_ONCE)
                yield history.frame[part].filter(is_benign[part])

        name = history.classes.names[0] if history.classes.benign == 1 else "benign"
        left_out = history.frame.select("event").filter(~is_benign, is_flow).height
        return cls(Spool(benign_parts()), name, left_out)

    @classmethod
    def read(cls, flows: Flows) -> Self:
        """Labelled flows pass through memory, as an event's label is that of its nearest flow."""
        if flows.label_rule.candidates:
            return cls.of(read_history(flows))
        parts = history_parts(flows, history_columns(flows), lambda _: {})
        return cls(Spool(sorted_by(_start, parts)))

    def columns(self, *names: str) -> pl.DataFrame:
        """Those of these columns that it has, for its flows alone."""
        flows = (part.filter(is_flow) for part in self.rows)
        return pl.concat(part.select(name for name in names if name in part) for part in flows)

    def period(self) -> tuple[float, float] | None:
        """Its first and its last time, if it has any."""
        known = (part["ts"].drop_nulls().clip(0, LATEST_TIME) for part in self.rows if "ts" in part)
        ends = [(times[0], times[-1]) for times in known if len(times)]
        return (ends[0][0], ends[-1][1]) if ends else None
