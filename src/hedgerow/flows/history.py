"""Flows in time order with duplicates kept, for detectors that judge a flow by those before it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from hedgerow.core.arrays import Bools
from hedgerow.core.errors import InputError, listed
from hedgerow.flows.connections import OPTIONAL, REQUIRED
from hedgerow.flows.context import in_context, is_flow
from hedgerow.flows.dataset import Flows
from hedgerow.flows.labels import NO_CLASS, Classes, LabelTally
from hedgerow.flows.portable import available, portable
from hedgerow.flows.roles import TrainingRoles
from hedgerow.flows.rows import Rows
from hedgerow.readers.batch import Batch
from hedgerow.readers.conn import ENDS

MAX_FLOWS = 20_000_000
SPLIT_COLUMN = "\0split"
_LONGEST_GAP = 86_400
_CLASS = "\0class"
_ALL_BENIGN = Classes(("benign",), 1)


def missing_endpoints(flows: Flows) -> list[str]:
    """Those of the columns that say who talked to whom which the flows lack."""
    present = available(flows.first)
    return [name for name in REQUIRED if name not in present]


def history_columns(flows: Flows) -> list[str]:
    if missing := missing_endpoints(flows):
        raise InputError(
            f"{listed(flows.table.names, 3)} lacks {listed(missing)}, which novelty needs; "
            "give it a log, a flow export or a capture, or map them by a profile's 'aliases'."
        )
    present = available(flows.first)
    return [name for name in (*REQUIRED, *OPTIONAL) if name in present]


def is_unlabelled(flows: Flows) -> bool:
    """Reads only as far as the first labelled row."""
    if not flows.label_rule.candidates:
        return True
    tally = LabelTally(flows.label_rule)
    for batch in flows.batches():
        tally.add(batch.columns(flows.label_rule.columns))
        try:
            if (tally.resolve().class_of != NO_CLASS).any():
                return False
        except InputError:
            return False  # there are labels, and the census says what is wrong with them
    return True


def _as_their_flows(frame: pl.DataFrame) -> pl.DataFrame:
    """Events take the label and the group of the nearest flow with the same ends."""
    taken = [name for name in (_CLASS, SPLIT_COLUMN) if name in frame.columns]
    ends = [name for name in (*ENDS, "proto") if name in frame.columns]
    flows = frame.filter(is_flow).select("ts", *ends, *taken)
    nearest = frame.select("ts", *ends).join_asof(
        flows, on="ts", by=ends, strategy="nearest", check_sortedness=False
    )
    frame = frame.with_columns(
        pl.when(is_flow).then(name).otherwise(nearest[name]).alias(name) for name in taken
    )
    if SPLIT_COLUMN not in taken:
        return frame
    group = pl.col(SPLIT_COLUMN)  # an event with no flow goes with the rows around it
    return frame.with_columns(
        pl.when(is_flow).then(group).otherwise(group.forward_fill().backward_fill())
    )


def history_parts(
    flows: Flows, names: list[str], others: Callable[[Batch], dict[str, Any]]
) -> Iterator[pl.DataFrame]:
    """Each batch's portable columns with the `others` that it is given, and then its events."""
    rows = 0
    for batch in flows.batches(context=True):
        rows += batch.frame.height + (0 if batch.events is None else batch.events.height)
        if rows > MAX_FLOWS:
            raise InputError(
                f"novelty learns from at most {MAX_FLOWS:,} flows; give it fewer days."
            )
        yield in_context(batch, portable(batch, names).with_columns(**others(batch)))
    if not rows:
        raise InputError(f"{listed(flows.table.names, 3)} holds no flows.")


def read_history(flows: Flows, split_column: str | None = None) -> Rows:
    """The portable columns, and `split_column` as SPLIT_COLUMN.

    An unlabelled flow has NO_CLASS, unless no flow has a label: then all are taken as benign.
    There are events too, each with the class and the group of its conversation.
    """
    names, rule = history_columns(flows), flows.label_rule
    tally = LabelTally(rule)

    def labels_and_groups(batch: Batch) -> dict[str, Any]:
        labels = tally.add(batch.columns(rule.columns)) if rule.candidates else pl.lit(0)
        if not split_column:
            return {_CLASS: labels}
        groups = flows.typed(batch, {split_column: "category"}).to_series()
        return {_CLASS: labels, SPLIT_COLUMN: groups}

    frame = pl.concat(history_parts(flows, names, labels_and_groups))
    rows = frame.height
    frame = frame.sort("ts", maintain_order=True) if "ts" in names else frame
    if frame[_CLASS].has_nulls() and (rule.candidates or split_column):
        frame = _as_their_flows(frame)
    classes, class_index = _ALL_BENIGN, np.zeros(rows, np.int32)
    if rule.candidates and (labelling := tally.resolve()).classes.names:
        class_of = np.append(labelling.class_of, NO_CLASS)
        classes, class_index = (
            labelling.classes,
            class_of[frame[_CLASS].cast(pl.Int64).fill_null(-1).to_numpy()],
        )
    return Rows(frame.drop(_CLASS), class_index, np.ones(rows, np.int8), np.arange(rows), classes)


def sequence_roles(history: Rows) -> TrainingRoles:
    """Every flow is for fitting: holding some out would leave gaps in the sequence."""
    none = history.take(np.zeros(0, np.int64))
    return TrainingRoles(history, none, none, none)


def later_half(history: Rows) -> tuple[Bools, str]:
    """The flows to test on, and which flows that leaves to learn from, in words."""
    position, benign = np.arange(len(history)), np.flatnonzero(history.benign)
    times = history.frame.get_column("ts", default=pl.Series(dtype=pl.Float64))
    if (known := times.drop_nulls()).is_empty():
        rule = "the first half of the benign flows in file order, as the flows have no times"
    else:
        # A wrong date would otherwise put the middle far from every flow.
        elapsed = known.diff().fill_null(0).clip(0, _LONGEST_GAP).cum_sum()
        earlier = times.null_count() + int((elapsed < elapsed[-1] / 2).sum())
        if history.benign[:earlier].any():
            return position >= earlier, "the benign flows of the first half by time"
        rule = "the earlier half of the benign flows, as the first half by time has none"
    return position > (benign[(len(benign) - 1) // 2] if len(benign) else -1), rule


def divided(history: Rows, tested: Bools) -> tuple[Rows, Rows]:
    """The flows to learn from, and those to test on."""
    history = replace(history, frame=history.frame.drop(SPLIT_COLUMN, strict=False))
    return history.take(~tested), history.take(tested)
