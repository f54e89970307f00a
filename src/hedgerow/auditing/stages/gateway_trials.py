"""Planting scenes in held-out traffic, and seeing which incidents they add."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from hedgerow.core.quantities import DAY, MINUTE
from hedgerow.detectors.novelty.model import NoveltyModel
from hedgerow.detectors.novelty.replay import replay
from hedgerow.detectors.novelty.scenes import (
    ADDING,
    SCENE_SECONDS,
    SILENCE_SCENE,
    Planter,
    Victim,
    with_rows,
)
from hedgerow.flows.made_up import flows
from hedgerow.incidents.incident import Incident

_LEAST_LEAK, _MOST_LEAK, _HALVINGS = 1e4, 1e12, 9  # bytes a day, to within 4%
_SILENT_AT_ONCE = 0.2  # of the devices, so that the others are still heard
_TRIAL: dict[str, Any] = {
    "scene": pl.String,
    "intensity": pl.Float64,
    "device_id": pl.String,
    "seconds": pl.Float64,
    "kinds": pl.List(pl.String),
}

_col = pl.col
Trial = tuple[str, float, str, float | None, list[str]]


def false_incidents(model: NoveltyModel, planter: Planter) -> list[Incident]:
    return [one for action, one in replay(model, planter.history) if action == "closed"]


def device_days(planter: Planter) -> float:
    """Devices that took part in more than upkeep, times the days less any gap of over one."""
    seen = planter.seen.filter("ours", "traffic", ~_col("upkeep"))
    peers = seen.filter("peer_local", ~_col("failed"))["peer_id"]
    gaps = planter.seen["time"].drop_nulls().sort().diff()
    return len({*seen["device_id"], *peers}) * float(gaps.filter(gaps < DAY).sum()) / DAY


class Trials:
    """Scenes that start at one time, after the detector has watched everything before it.

    A scene is planted on all of the devices at once, as each is judged by its own traffic.
    """

    def __init__(
        self, model: NoveltyModel, planter: Planter, devices: Sequence[str], start: float
    ) -> None:
        self._model, self._planter, self._start = model, planter, start
        victims = {id_: planter.victim(id_, start) for id_ in devices}
        self._victims = {id_: one for id_, one in victims.items() if one}
        model.judge(planter.history.filter(_col("ts") < start), state := model.new_state())
        self._memory = state.save()
        self._benign: dict[float, set[tuple[str, str, float]]] = {}

    def _opened(
        self, history: pl.DataFrame, seconds: float, added: Sequence[pl.DataFrame] = ()
    ) -> list[Incident]:
        part = history.filter(_col("ts").is_between(self._start, self._start + seconds))
        part = with_rows(part, pl.concat(added)) if added else part
        changes = replay(self._model, part, self._model.new_state(self._memory))
        return [one for action, one in changes if action == "opened"]

    def _added(
        self, history: pl.DataFrame, seconds: float, added: Sequence[pl.DataFrame] = ()
    ) -> list[Incident]:
        """The incidents that the benign traffic of that time does not have by itself."""
        if seconds not in self._benign:
            benign = self._opened(self._planter.history, seconds)
            self._benign[seconds] = {(one.device_id, one.kind, one.start) for one in benign}
        opened = self._opened(history, seconds, added)
        return [
            one
            for one in opened
            if (one.device_id, one.kind, one.start) not in self._benign[seconds]
        ]

    def _trial(self, scene: str, intensity: float, id_: str, opened: list[Incident]) -> Trial:
        own = [
            one
            for one in opened
            if one.device_id == id_ and (one.kind == "silence") == (scene == SILENCE_SCENE)
        ]
        delay = max(0, min(one.reported for one in own) - self._start) if own else None
        return scene, intensity, id_, delay, list(dict.fromkeys(one.kind for one in own))

    def _adding(self, scene: str, intensity: float) -> Iterator[Trial]:
        made = {id_: ADDING[scene](victim, intensity) for id_, victim in self._victims.items()}
        if planted := {id_: rows for id_, rows in made.items() if rows is not None}:
            opened = self._added(self._planter.history, SCENE_SECONDS, list(planted.values()))
            yield from (self._trial(scene, intensity, id_, opened) for id_ in planted)

    def _silences(self, intensity: float) -> Iterator[Trial]:
        """A silence is planted only where the traffic goes on for as long."""
        planter, left = self._planter, self._planter.history["ts"].to_numpy()[-1] - self._start
        lengths = {id_: planter.silence_seconds(id_, intensity) for id_ in self._victims}
        fitting = [(id_, seconds) for id_, seconds in lengths.items() if seconds <= left]
        size = max(1, int(_SILENT_AT_ONCE * len(self._victims)))
        for group in (dict(fitting[at : at + size]) for at in range(0, len(fitting), size)):
            opened = self._added(
                planter.silenced(group, self._start), max(group.values()) + MINUTE * 30
            )
            yield from (self._trial(SILENCE_SCENE, intensity, id_, opened) for id_ in group)

    def scenes(self, intensities: Sequence[float]) -> pl.DataFrame:
        """A row for each scene, intensity and device. `seconds` is null if it was not found."""
        trials = [
            one for scene in ADDING for level in intensities for one in self._adding(scene, level)
        ]
        trials += [one for level in intensities for one in self._silences(level)]
        return pl.DataFrame(trials, _TRIAL, orient="row")

    def _leak(self, victim: Victim) -> pl.DataFrame | None:
        """One byte in a day, spread evenly over its busiest outside service."""
        times = self._start + np.arange(0, DAY, MINUTE, dtype=float)
        return victim.outward(
            lambda service, peer: flows(times, victim.host(times), peer, service, 1, 1, MINUTE)
        )

    def unnoticed_bytes(self) -> dict[str, float | None]:
        """The most that each device could send to a usual outside peer in a day, on top of its own
        traffic, with no incident. None if no amount is noticed.
        """
        made = {id_: self._leak(victim) for id_, victim in self._victims.items()}
        leaks = {id_: rows for id_, rows in made.items() if rows is not None}
        low, high = dict.fromkeys(leaks, _LEAST_LEAK), dict.fromkeys(leaks, _MOST_LEAK)
        for _ in range(_HALVINGS if leaks else 0):
            tried = {id_: (low[id_] * high[id_]) ** 0.5 for id_ in leaks}
            added = [
                rows.with_columns(orig_ip_bytes=tried[id_] / rows.height)
                for id_, rows in leaks.items()
            ]
            noticed = {one.device_id for one in self._added(self._planter.history, DAY, added)}
            for id_, amount in tried.items():
                (high if id_ in noticed else low)[id_] = amount
        found = {id_: None if high[id_] == _MOST_LEAK else low[id_] for id_ in leaks}
        return dict.fromkeys(self._victims, 0.0) | found
