"""`train --update`: which traffic the operator's decisions say may be learnt."""

from dataclasses import dataclass
from pathlib import Path

from hedgerow.detectors.novelty.additions import additions
from hedgerow.detectors.novelty.model import NoveltyModel
from hedgerow.detectors.novelty.updating import Span, extended, unexplained
from hedgerow.flows.benign_history import BenignHistory
from hedgerow.flows.clock import LATEST_TIME
from hedgerow.flows.dataset import Flows
from hedgerow.gateway.allow import AllowFile, AllowList
from hedgerow.gateway.setup import describe_devices, reviewed
from hedgerow.gateway.state import StateFile
from hedgerow.gateway.words import terms
from hedgerow.gateway.words.directory import DeviceNames


@dataclass(frozen=True)
class Update:
    model: NoveltyModel
    added: list[str]
    left_out: list[str]


def update(model: NoveltyModel, flows: Flows, state_path: Path | None) -> Update:
    """With no state file, nothing has been marked harmless."""
    with StateFile(state_path, "read") as state:
        model = reviewed(model, state.decisions.reviews())
        file = AllowFile.model_validate(state.db.fact("allow_file", {}))
        lasting = AllowList(file, state.decisions, only_lasting=True)
        spans = [
            Span(device, start, LATEST_TIME if is_open else end)
            for device, start, end, is_open in state.history.spans_not_harmless()
        ]
        history = BenignHistory.read(flows)
        # `watch` may not have seen all of these flows, and its history may have forgotten some.
        spans += unexplained(model, history.rows, lasting.remaining)
        extension = extended(model, history.rows, spans)
        directory = DeviceNames(state, describe_devices(extension))
    added = additions(model.parameters.baseline, extension.parameters.baseline, directory.name)
    return Update(extension, list(added), _left_out(spans, history, directory))


def _left_out(spans: list[Span], history: BenignHistory, directory: DeviceNames) -> list[str]:
    first, last = history.period() or (0, LATEST_TIME)
    starts: dict[str, float] = {}
    for span in sorted(spans, key=lambda span: span.start):
        if span.end >= first and span.start <= last:
            starts.setdefault(span.device_id, span.start)
    return [
        f"{directory.name(device)}, whose first incident began {terms.stamp(start)}"
        for device, start in starts.items()
    ]
