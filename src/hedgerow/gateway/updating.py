"""`train --update`: which traffic the operator's decisions say may be learnt."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from hedgerow.core.errors import InputError
from hedgerow.detectors.novelty.model import NoveltyModel
from hedgerow.detectors.novelty.updating import Span, extended, unexplained
from hedgerow.flows.clock import LATEST_TIME
from hedgerow.flows.dataset import Flows
from hedgerow.flows.history import read_history
from hedgerow.gateway.allow import AllowFile, AllowList
from hedgerow.gateway.setup import describe_devices, reviewed
from hedgerow.gateway.state import StateFile
from hedgerow.gateway.words import terms
from hedgerow.gateway.words.directory import Directory


@dataclass(frozen=True)
class Update:
    model: NoveltyModel
    added: list[str]
    left_out: list[str]


def update(model: NoveltyModel, flows: Flows, state_path: Path | None) -> Update:
    """With no state file, nothing has been marked harmless."""
    with StateFile(state_path, "read") as state:
        model = reviewed(model, state.decisions.reviews())
        directory = Directory(state, describe_devices(model))
        file = AllowFile.model_validate(state.db.fact("allow_file", {}))
        lasting = AllowList(file, state.decisions, only_lasting=True)
        spans = [
            Span(device, start, LATEST_TIME if is_open else end)
            for device, start, end, is_open in state.history.spans_not_harmless()
        ]
    rows = read_history(flows)
    history = rows.frame.filter(rows.benign)
    if history.is_empty():
        raise InputError("novelty learns from benign flows, and there are none to learn from.")
    # `watch` may not have seen all of these flows, and its history may have forgotten some.
    spans += unexplained(model, history, lasting.remaining)
    extension, added = extended(model, history, spans)
    return Update(extension, added, _left_out(spans, history, directory))


def _left_out(spans: list[Span], history: pl.DataFrame, directory: Directory) -> list[str]:
    first, last = (0, LATEST_TIME)
    if "ts" in history and history["ts"].count():
        first, last = history.select(first=pl.col("ts").min(), last=pl.col("ts").max()).row(0)
    starts: dict[str, float] = {}
    for span in sorted(spans, key=lambda span: span.start):
        if span.end >= first and span.start <= last:
            starts.setdefault(span.device_id, span.start)
    return [
        f"{directory.name(device)}, whose first incident began {terms.stamp(start)}"
        for device, start in starts.items()
    ]
