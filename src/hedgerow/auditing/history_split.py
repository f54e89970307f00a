"""The split for sequential detectors: they learn from one history, and judge another in order."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from hedgerow.core.errors import InputError, listed
from hedgerow.flows.context import is_flow
from hedgerow.flows.dataset import Flows
from hedgerow.flows.file_classes import ASSUMED_BENIGN
from hedgerow.flows.history import (
    SPLIT_COLUMN,
    divided,
    is_unlabelled,
    later_half,
    missing_endpoints,
    read_history,
    sequence_roles,
)
from hedgerow.flows.labels import NO_CLASS
from hedgerow.flows.roles import Split, held_out_groups, latest_rows
from hedgerow.flows.rows import Rows
from hedgerow.model.schema import InputSchema

IS_BENIGN = "\0benign"  # a column of the test rows, which also covers events


@dataclass(frozen=True)
class HistorySplit:
    schema: InputSchema
    split: Split
    notes: list[str]


def assumed_benign(flows: Flows, test: object) -> Flows | None:
    """Traffic with no labels, which is what an operator has, as if each flow were benign."""
    if missing_endpoints(flows) or not is_unlabelled(flows):
        return None
    if test is not None and not is_unlabelled(flows.alike(test)):
        return None
    return Flows(flows.table, profile=flows.base_profile, label=ASSUMED_BENIGN, names=flows.header)


def _flows_labelled(rows: Rows) -> Rows:
    """Events are judged, but only flows count towards a figure."""
    flows = rows.frame.select(is_flow).to_series().to_numpy()
    frame = rows.frame.with_columns(pl.Series(IS_BENIGN, rows.benign))
    return replace(rows, frame=frame, class_index=np.where(flows, rows.class_index, NO_CLASS))


def split_history(
    flows: Flows, test: Flows | None, split_by: str | None, split_time: str | None, seed: int
) -> HistorySplit:
    """By the audit's own kind of split, except that the default is by time and not at random."""
    column = split_by or split_time
    history, overlaps = read_history(flows, column), 0
    if test is not None:
        training, tested = history, read_history(test).with_classes(history.classes)
        is_repeat = np.isin(tested.frame.hash_rows(), training.frame.hash_rows())
        tested, overlaps, rule = (
            tested.take(~is_repeat),
            int(is_repeat.sum()),
            "all of the benign flows",
        )
    else:
        if split_by:
            chosen = held_out_groups(history.frame[SPLIT_COLUMN], history.attack, split_by, seed)
            rule = f"the benign flows of some groups of {listed([column])}"
        elif split_time:
            chosen = latest_rows(history.frame[SPLIT_COLUMN], history.count, split_time)
            rule = f"the benign flows of the earliest 70% by {listed([column])}"
        else:
            chosen, rule = later_half(history)
        training, tested = divided(history, chosen)
    tested = _flows_labelled(tested)
    if not tested.labelled.any():
        raise InputError("No labelled flow is left to test on, after those that are learnt from.")
    learnt = _flows_labelled(training).benign.sum()
    notes = [
        f"It was given {rule} to learn from ({learnt:,}), and judged "
        f"{tested.labelled.sum():,} other labelled flows in order, duplicates kept. Its figures "
        "are not comparable with those of the other detectors, and its score is not a probability.",
        "Noise, evasion, attribution, hard cases and privacy do not apply to it, as it judges "
        "a flow by its device's history. It draws no random numbers, so it has one run.",
    ]
    if overlaps:
        notes.append(f"{overlaps:,} test flows are also in the training table, and were left out.")
    if flows.label == ASSUMED_BENIGN:
        notes.append("The flows have no labels, so every incident in them counts as false.")
    elif not tested.attack.any():
        notes.append("There is no attack among the flows that it judged.")
    split = Split(sequence_roles(training), tested, overlaps, len(training), tested)
    return HistorySplit(InputSchema.of_history(flows, seed), split, notes)
