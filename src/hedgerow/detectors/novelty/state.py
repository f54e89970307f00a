"""What `novelty` remembers from one batch to the next. Every part of it is bounded."""

from typing import Literal

from pydantic import Field, JsonValue

from hedgerow.core.validation import StrictModel
from hedgerow.detectors.novelty.baseline import Baseline
from hedgerow.detectors.novelty.identity import Directory, SavedDirectory
from hedgerow.detectors.novelty.silence import Presence, SavedPresence
from hedgerow.detectors.novelty.strangers import Newcomer, Newcomers, Stranger, Strangers
from hedgerow.detectors.novelty.windows import (
    ReleasedSlot,
    SavedWindow,
    Windows,
    rekeyed_from_polars,
)
from hedgerow.model.contract import State


class _Saved(StrictModel):
    hash: Literal["polars", "blake2b"] = "polars"  # of the windows' keys; format 1 does not say
    windows: dict[str, SavedWindow] = {}
    directory: SavedDirectory = SavedDirectory()
    presence: SavedPresence = SavedPresence()
    newcomers: dict[str, Newcomer] = {}
    strangers: dict[str, Stranger] = {}
    # The minute's counts in formats 1 and 2.
    known: list[ReleasedSlot] = Field(default=[], exclude=True)
    unknown: list[ReleasedSlot] = Field(default=[], exclude=True)


class NoveltyState(State):
    def __init__(self, baseline: Baseline, saved: JsonValue = None) -> None:
        kept = _Saved.model_validate(saved or {})
        self.windows = Windows(kept.windows)
        for group, slots, devices in (
            ("known", kept.known, baseline.devices),
            ("unknown", kept.unknown, kept.newcomers),
        ):
            is_format_1 = slots and kept.hash == "polars"
            self.windows.adopt(group, rekeyed_from_polars(slots, devices) if is_format_1 else slots)
        self.directory = Directory(kept.directory, baseline)
        self.presence = Presence(kept.presence, baseline.outage, baseline)
        self.newcomers, self.strangers = Newcomers(kept.newcomers), Strangers(kept.strangers)

    def save(self) -> JsonValue:
        saved = _Saved.model_construct(
            hash="blake2b",
            windows=self.windows.save(self.presence.clock.now),
            directory=self.directory.save(),
            presence=self.presence.save(),
            newcomers=self.newcomers.saved,
            strangers=self.strangers.saved,
        )
        return saved.model_dump(mode="json")
