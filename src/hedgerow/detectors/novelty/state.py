"""What `novelty` remembers from one batch to the next: recent rates, and devices that are new."""

from collections import OrderedDict
from collections.abc import Iterable
from typing import Literal

import polars as pl
from pydantic import JsonValue

from hedgerow.core.validation import StrictModel
from hedgerow.detectors.novelty.windows import RateWindows, SavedSlot, rekeyed_from_polars
from hedgerow.model.contract import State

ARRIVAL_SECONDS = 3_600
MAX_NEWCOMERS = 4_096
_NEWCOMER_SERVICES = 32


class _Saved(StrictModel):
    hash: Literal["polars", "blake2b"] = "polars"  # of the windows' keys; format 1 does not say
    known: list[SavedSlot] = []
    unknown: list[SavedSlot] = []
    newcomers: dict[str, tuple[float, list[str]]] = {}  # when each arrived, and with what services


class NoveltyState(State):
    def __init__(self, saved: JsonValue = None, devices: Iterable[str] = ()) -> None:
        """`devices` are those that training showed."""
        kept = _Saved.model_validate(saved or {})
        known, unknown = kept.known, kept.unknown
        if saved and kept.hash == "polars":
            known = rekeyed_from_polars(known, devices)
            unknown = rekeyed_from_polars(unknown, kept.newcomers)
        # Apart, so that a flood from forged addresses cannot push out the known devices' slots.
        self.known, self.unknown = RateWindows(known), RateWindows(unknown)
        self.newcomers = OrderedDict(kept.newcomers)

    def save(self) -> JsonValue:
        saved = _Saved.model_construct(
            hash="blake2b",
            known=self.known.save(),
            unknown=self.unknown.save(),
            newcomers=self.newcomers,
        )
        return saved.model_dump(mode="json")

    def arrivals(self, seen: pl.DataFrame) -> list[str | None]:
        """The kind of alert, if any, for each flow of a device that training did not show.

        All of its first hour is `new-device`. After that, only services that are new to the whole
        network alert: as `new-device` if it arrived with them, and else as `new-service`.
        """
        kinds: list[str | None] = []
        rows = seen.select("device", pl.col("time").fill_null(0), "habit", "common").iter_rows()
        for device, time, habit, common in rows:
            if (entry := self.newcomers.get(device)) is None:
                entry = self.newcomers[device] = (time, [])
                if len(self.newcomers) > MAX_NEWCOMERS:
                    self.newcomers.popitem(last=False)
            first, services = entry
            if time < first + ARRIVAL_SECONDS:
                if not common and habit not in services and len(services) < _NEWCOMER_SERVICES:
                    services.append(habit)
                kinds.append("new-device")
            else:
                kinds.append(
                    None if common else "new-device" if habit in services else "new-service"
                )
        return kinds
