"""Evidence that builds up: peers that training did not show, and devices that it did not."""

from collections import OrderedDict

import polars as pl

from hedgerow.core.quantities import DAY, HOUR

ARRIVAL_SECONDS = HOUR
MAX_NEWCOMERS = 4_096
MAX_STRANGERS = 8_192
_NEWCOMER_HABITS = 64
HALF_HOUR = HOUR // 2
_HALF_HOURS_KEPT = 6
_FORGOTTEN_AFTER = 2 * DAY
ONE_MEETING = 30  # seconds, within which further flows are retries
_JITTER = 0.1

_col = pl.col
Newcomer = tuple[float, list[str]]  # when it arrived, and with what services and peers
Stranger = tuple[float, float, bool, int, float, list[int]]
"""Its latest meeting, the gap before that, whether gaps are steady, the meetings, the bytes sent,
and the latest half-hours in which it was met."""

MET = {
    "meetings": pl.Int64,
    "half_hours": pl.Int64,
    "interval": pl.Float64,
    "sent_to_stranger": pl.Float64,
}


class Newcomers:
    def __init__(self, saved: dict[str, Newcomer]) -> None:
        self.saved = OrderedDict(saved)

    def stages(self, seen: pl.DataFrame) -> pl.Series:
        """For each flow of an unknown device: `first`, then `arriving` for an hour, and after that
        `usual`, `other-peer` or `other-service`, by what it did in that hour.
        """
        stages, newcomers = [], self.saved
        peer = pl.format("{} {}", "habit", "peer_key")
        for device, time, habit, with_peer in seen.select(
            "device_id", _col("time").fill_null(0), "habit", peer.alias("with_peer")
        ).iter_rows():
            entry = newcomers.get(device)
            stage = "arriving" if entry else "first"
            if entry is None or time < entry[0] - DAY:  # its first flow was dated ahead
                entry = newcomers[device] = (time, entry[1] if entry else [])
                if len(newcomers) > MAX_NEWCOMERS:
                    newcomers.popitem(last=False)
            first, habits = entry
            if time < first + ARRIVAL_SECONDS:
                if with_peer not in habits and len(habits) < _NEWCOMER_HABITS:
                    habits.append(with_peer)
                stages.append(stage)
            elif with_peer in habits or habit in habits:  # formats 1 and 2 have no peers
                stages.append("usual")
            else:
                is_used = any(one.startswith(f"{habit} ") for one in habits)
                stages.append("other-peer" if is_used else "other-service")
        return pl.Series(stages, dtype=pl.String)


class Strangers:
    def __init__(self, saved: dict[str, Stranger]) -> None:
        self.saved = OrderedDict(saved)

    def meet(self, seen: pl.DataFrame) -> pl.DataFrame:
        """The columns of MET, for rows of `key`, `time`, `duration` and `sent`."""
        strangers, found = self.saved, []
        for key, time, duration, size in seen.iter_rows():
            entry = strangers.pop(key, None)
            if entry is None or abs(time - entry[0]) > _FORGOTTEN_AFTER + duration:
                entry = time, 0.0, False, 1, 0.0, []
            last, gap, is_steady, meetings, sent, halves = entry
            if time - last >= ONE_MEETING:
                is_steady = abs(time - last - gap) <= _JITTER * gap
                last, gap, meetings = time, time - last, meetings + 1
            first = int(time // HALF_HOUR)
            for half in range(first, first + 1 + int(min(duration // HALF_HOUR, _HALF_HOURS_KEPT))):
                if half not in halves:
                    halves = [*halves[1 - _HALF_HOURS_KEPT :], half]
            strangers[key] = last, gap, is_steady, meetings, sent + size, halves
            if len(strangers) > MAX_STRANGERS:
                strangers.popitem(last=False)
            found.append((meetings, len(halves), gap * is_steady, sent + size))
        return pl.DataFrame(found, MET, orient="row")
