"""Devices that are no longer heard, while others are.

Gaps are measured in listening time, which stands still while the sensor hears nothing at all.
So neither an outage nor a clock that jumps makes every device silent.
"""

from collections.abc import Mapping

import numpy as np
import polars as pl

from hedgerow.core.arrays import Floats
from hedgerow.core.quantities import DAY, HOUR, MINUTE
from hedgerow.core.validation import StrictModel
from hedgerow.detectors.novelty.baseline import Baseline
from hedgerow.flows.clock import Clock
from hedgerow.flows.spool import Spool

GAP_FACTOR, SHORTEST_SILENCE = 2.5, HOUR
_SHORTEST_OUTAGE, _LONGEST_OUTAGE = HOUR / 2, 30 * DAY
_SET_BACK = 6 * HOUR  # a clock so far behind its highest reading was reset
_MISDATED = DAY  # a flow so far ahead of the clock says nothing of when its device spoke
_DOUBLINGS = 10
_REGULAR = 20  # different minutes in which a device was heard
_FIRST_GRACE = DAY  # for a device that has not been heard since training
_MOST_UNHEARD = 0.25  # if more are, the source covers only part of the network

_OF_SPEAKERS = ["device_id", "device", "peer_id", "peer", "time", "duration", "received"]
_OF_SPEAKERS += ["ours", "inbound", "peer_local", "traffic", "failed"]
_col = pl.col
_HEARD = {"device_id": pl.String, "device": pl.String, "time": pl.Float64, "until": pl.Float64}


class SavedPresence(StrictModel):
    recent: list[float] = []  # the clock's
    highest: float = 0
    listened: float = 0
    heard: list[tuple[str, str, float | None, float]] = []


def silence_limit(longest_gap: float) -> float:
    return max(SHORTEST_SILENCE, GAP_FACTOR * longest_gap)


def _speakers(seen: pl.DataFrame) -> pl.LazyFrame:
    """The `row`s at which each device sent something, as either end. They are not in order."""
    rows = seen.lazy().with_row_index("place").filter("ours", _col("time").is_not_null())
    kept = (_col("place").cast(pl.Int64).alias("row"), "time", "duration")
    is_answer = _col("peer_local") & _col("traffic") & ~_col("failed") & (_col("received") > 0)
    peers = (_col("peer_id").alias("device_id"), _col("peer").alias("device"))
    return pl.concat(
        [
            rows.filter(~(_col("inbound") & _col("failed"))).select("device_id", "device", *kept),
            rows.filter(is_answer).select(*peers, *kept),
        ]
    )


class Presence:
    def __init__(
        self, saved: SavedPresence, outage: float, baseline: Baseline | None = None
    ) -> None:
        self.clock, self._outage = Clock(saved.recent), outage
        self._highest, self.listened = saved.highest, saved.listened
        devices = baseline.devices if baseline else {}
        gaps = {id_: one.longest_gap for id_, one in devices.items() if one.longest_gap is not None}
        self._limits = pl.DataFrame(
            [(id_, gap, silence_limit(gap)) for id_, gap in gaps.items()],
            {"device_id": pl.String, "usual": pl.Float64, "limit": pl.Float64},
            orient="row",
        )
        heard = {id_: (id_, devices[id_].address or id_, None, self.listened) for id_ in gaps}
        rows = heard | {one[0]: one for one in saved.heard if one[0] in gaps}
        self._heard = pl.DataFrame(list(rows.values()), _HEARD, orient="row")

    def save(self) -> SavedPresence:
        return SavedPresence.model_construct(
            recent=self.clock.recent,
            highest=self._highest,
            listened=self.listened,
            heard=self._heard.rows(),
        )

    def listen(self, times: pl.Series) -> tuple[Floats, Floats]:
        """The clock, and the listening time, at each of these rows."""
        known = times.forward_fill().fill_null(self.clock.now)
        clocks = self.clock.advance(known)
        highest = np.maximum.accumulate(np.append(self._highest, clocks))
        steps = np.diff(highest)
        listened = np.cumsum(np.append(self.listened, np.where(steps > self._outage, 0, steps)))
        now = self.clock.now
        self._highest = float(now if now < highest[-1] - _SET_BACK else highest[-1])
        self.listened = float(listened[-1])
        return clocks, listened[1:]

    def _heard_in(self, seen: pl.DataFrame, clocks: Floats, listened: Floats) -> pl.DataFrame:
        """A row for each stretch in which a device spoke. No silence fits inside a stretch."""
        clock, at = (pl.lit(pl.Series(one)).gather(_col("row")) for one in (clocks, listened))
        # A device is heard for as long as its flow lasts.
        ahead = (_col("time") + _col("duration") - _col("clock")).clip(0, _col("duration"))
        spoken = (
            _speakers(seen)
            .filter(_col("device_id").is_in(self._limits["device_id"].implode()))
            .collect()
        )
        if spoken.is_empty():
            return pl.DataFrame(schema=_HEARD | {"row": pl.Int64, "at": pl.Float64})
        # An outage while the flow lasts is no listening time.
        ends, highest = (
            (spoken["time"] + spoken["duration"]).to_numpy(),
            np.maximum.accumulate(clocks),
        )
        over = np.interp(ends, highest, listened) + (ends - highest[-1]).clip(0)
        return (
            spoken.with_columns(clock=clock, at=at, over=over)
            .lazy()
            .filter(_col("time") < _col("clock") + _MISDATED)
            .with_columns(
                until=_col("over").clip(_col("at"), _col("at") + ahead), time=_col("time") + ahead
            )
            .group_by("device_id", stretch=(_col("at") // SHORTEST_SILENCE).cast(pl.Int64))
            .agg(_col("row", "at").min(), _col("until", "time").max(), _col("device").last())
            .sort("row", "device_id")
            .drop("stretch")
            .collect()
        )

    def silences(self, seen: pl.DataFrame) -> pl.DataFrame:
        """A row where a silence begins or has doubled, and one with `is_over` where it ends."""
        before, (clocks, listened) = self.listened, self.listen(seen["time"])
        heard = self._heard_in(seen, clocks, listened)
        ends = self._heard.select("device_id", at=pl.lit(self.listened))
        table = pl.concat([self._heard, heard, ends], how="diagonal").with_columns(
            _col("time", "device").shift().over("device_id").name.prefix("last_"),
            since=_col("until").cum_max().shift().over("device_id"),
        )
        self._heard = (
            table.filter(_col("until").is_not_null())
            .group_by("device_id", maintain_order=True)
            .agg(_col("device", "time").last(), _col("until").max())
        )
        gaps = (
            table.join(self._limits, "device_id", maintain_order="left")
            .with_columns(_col("limit") + _FIRST_GRACE * _col("last_time").is_null())
            .filter(_col("at") > _col("since") + _col("limit"))
        )
        if gaps.is_empty():
            return gaps
        if self._heard["time"].null_count() > _MOST_UNHEARD * self._heard.height:
            gaps = gaps.filter(_col("last_time").is_not_null())
        doublings = pl.DataFrame({"times": 2.0 ** np.arange(_DOUBLINGS)})
        begun = gaps.join(doublings, how="cross", maintain_order="left")
        begun = begun.with_columns(due=_col("since") + _col("limit") * _col("times")).drop("times")
        begun = begun.filter(_col("due").is_between(before, _col("at"), "left"))
        noticed = pl.Series(np.searchsorted(listened, begun["due"].to_numpy(), "right"))
        begun = begun.with_columns(row=noticed, is_over=False, device="last_device").drop("due")
        over = gaps.filter(_col("row").is_not_null()).with_columns(is_over=True)
        found = pl.concat([begun, over]).sort("row", maintain_order=True)
        rows = found["row"].to_numpy()
        now, value = pl.Series(clocks[rows]), pl.Series(listened[rows]) - _col("since")
        start = _col("last_time").fill_null(now - value).clip(upper_bound=now)
        return found.select(
            "row",
            "device_id",
            "device",
            "usual",
            "is_over",
            time=start,
            duration=now - start,
            value=now - start,
        )


def outage_seconds(seen: Spool) -> float:
    """How long the whole network can be quiet. With one talker, every gap is that device's."""
    talkers: set[str] = set()
    minutes = []
    for run in seen.frames(["device_id", "ours", "serves", "time"]):
        talkers.update(run["device_id"].filter(run["ours"] & ~run["serves"]).unique().head(2))
        minutes.append((run["time"] // MINUTE).drop_nulls().unique())
    if len(talkers) < 2:
        return _LONGEST_OUTAGE
    gaps = pl.concat(minutes).unique().sort().diff() * MINUTE
    return min(max(_SHORTEST_OUTAGE, 2 * (gaps.quantile(0.99, "lower") or 0)), _LONGEST_OUTAGE)


def longest_gaps(seen: Spool, outage: float) -> tuple[Mapping[str, float], float]:
    """The gaps of the devices that were heard regularly, and the listening time of all training.

    Gaps are between the starts of flows, since a log shows a long flow only when it is over.
    """
    presence, at, runs = Presence(SavedPresence(), outage), _col("at"), []
    for run in seen.frames(_OF_SPEAKERS):
        heard, listened = _speakers(run).sort("row").collect(), presence.listen(run["time"])[1]
        runs.append(
            heard.with_columns(at=listened[heard["row"].to_numpy()])
            .group_by("device_id")
            .agg(
                first=at.first(),
                last=at.last(),
                gap=at.diff().max(),
                minutes=(at // MINUTE).unique().head(_REGULAR),
            )
        )
    first, last, end = _col("first"), _col("last"), presence.listened
    between_runs = (first - last.shift()).max()
    table = (
        pl.concat(runs)
        .group_by("device_id")
        .agg(
            gap=pl.max_horizontal(pl.max("gap"), between_runs, first.first(), end - last.last()),
            minutes=_col("minutes").explode().n_unique(),
        )
    )
    regular = table.filter(_col("minutes") >= _REGULAR).select("device_id", "gap").rows()
    return {device: gap for device, gap in regular if 3 * silence_limit(gap) <= end}, end
