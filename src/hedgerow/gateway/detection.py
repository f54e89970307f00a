"""What `watch` needs of a batch beside the verdicts: the readable rows, and who and when."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from hedgerow.core.arrays import Ints
from hedgerow.core.errors import InputError
from hedgerow.detectors.novelty.verdicts import NoveltyVerdicts
from hedgerow.detectors.novelty.wording import phrases
from hedgerow.flows.addresses import Networks, describe
from hedgerow.flows.connections import OPTIONAL, REQUIRED, observe
from hedgerow.flows.dataset import adapted
from hedgerow.flows.layout import matching
from hedgerow.flows.portable import portable_profile, typed_portable
from hedgerow.incidents.alerts import completed
from hedgerow.model.contract import Model
from hedgerow.model.verdicts import Verdicts
from hedgerow.readers.batch import Batch
from hedgerow.readers.conn import EARLIER
from hedgerow.readers.lines import read_skipping_bad_rows

_PROBED_ROWS = 20


def require_columns(model: Model, batch: Batch) -> None:
    """Refuses, by name, a source that lacks one of the model's columns."""
    model.schema.read(replace(batch, frame=batch.frame.clear()))


def _read_what_can_be(
    frame: pl.DataFrame, read: Callable[[pl.DataFrame], pl.DataFrame]
) -> tuple[Ints, pl.DataFrame]:
    """The rows that `read` takes, and what it makes of them. Its error stands if it takes none."""
    rows = np.arange(frame.height)
    try:
        return rows, read(frame)
    except InputError:
        empty = read(frame.clear())
        probed = frame.gather_every(max(1, frame.height // _PROBED_ROWS))
        if probed.height >= _PROBED_ROWS and not read_skipping_bad_rows(probed, read)[0]:
            raise
        parts, refused = read_skipping_bad_rows(frame, read)
        if not refused:  # the fault is in the rows together, as with a 12-hour clock
            raise
    return np.delete(rows, refused), pl.concat([empty, *parts], how="diagonal_relaxed")


def readable_rows(model: Model, batch: Batch) -> tuple[Batch, pl.DataFrame]:
    """The rows that can be read, as they came and typed. If none can, that is an error."""
    kept, flows = _read_what_can_be(
        batch.frame, lambda rows: model.read(replace(batch, frame=rows, events=None))
    )
    is_whole = len(kept) == batch.frame.height
    return batch if is_whole else replace(batch, frame=batch.frame[kept]), flows


def _column(batch: Batch, name: str) -> pl.Series:
    """A cell that cannot be read is unknown."""
    kept, typed = _read_what_can_be(
        batch.frame, lambda rows: typed_portable(replace(batch, frame=rows), [name])
    )
    if len(kept) == batch.frame.height:
        return typed.to_series()
    places = pl.Series(dtype=pl.Int64).clear(batch.frame.height).scatter(kept, np.arange(len(kept)))
    return typed.to_series().gather(places)


@dataclass(frozen=True)
class FlowOrigins:
    """Who talked to whom, and when. A model can judge a flow without either."""

    batch: Batch

    @classmethod
    def of(cls, model: Model, batch: Batch) -> "FlowOrigins":
        profile = model.schema.profile
        batch = adapted(batch, profile)
        with suppress(InputError):  # in a column that the model itself does not read
            batch = adapted(batch, portable_profile())
        present = batch.frame.columns
        stand_ins = {
            name: pl.col(found[0])
            for name, own in (("id.orig_h", profile.device), ("ts", profile.time))
            if not matching([name], present) and (found := matching([own], present))
        }
        return cls(replace(batch, frame=batch.frame.with_columns(**stand_ins)))

    def _columns(self, batch: Batch, names: tuple[str, ...]) -> list[pl.Series]:
        """A column that is absent or cannot be read is unknown for every row."""
        columns = []
        for name in (name for name in names if matching([name], batch.frame.columns)):
            with suppress(InputError):
                columns.append(_column(batch, name))
        return columns

    def times(self) -> pl.Series:
        unknown = pl.repeat(None, self.batch.frame.height, dtype=pl.Float64, eager=True)
        return next(iter(self._columns(self.batch, ("ts",))), unknown)

    def begun(self, times: pl.Series, local: Networks) -> pl.DataFrame:
        """The flows that devices began, with no sizes or peers, which would be slow to read."""
        found = {one.name: one for one in self._columns(self.batch, ("id.orig_h", EARLIER))}
        origins = found.get("id.orig_h", times.cast(pl.String).clear(len(times)))
        earlier = pl.lit(found.get(EARLIER, 0)).fill_null(0)
        flows = describe(origins, local).with_columns(time=times, is_first=earlier == 0)
        return flows.filter("local").select(
            "time",
            "is_first",
            **dict.fromkeys(("device_id", "device", "peer_id"), "address"),
            **dict.fromkeys(("duration", "sent", "received"), 0.0),
            **dict.fromkeys(("peer_local", "answered"), False),
        )

    def connections(self, rows: Ints, local: Networks) -> pl.DataFrame:
        """These flows as their devices saw them, each with its `row`."""
        chosen = replace(self.batch, frame=self.batch.frame[rows])
        names = tuple(name for name in (*REQUIRED, *OPTIONAL, EARLIER) if name != "ts")
        flows = pl.DataFrame([pl.Series("row", rows), *self._columns(chosen, names)])
        return observe(flows, local).with_columns(row=rows)


def with_sizes(alerts: pl.DataFrame) -> pl.DataFrame:
    """An alert that measures nothing gets its size as its value, so incidents keep the largest."""
    is_unmeasured = pl.col("measure").is_null()
    return alerts.with_columns(value=pl.when(is_unmeasured).then("size").otherwise("value"))


@dataclass(frozen=True)
class Detection:
    """A batch's verdicts as incidents and allow-rules take them."""

    times: pl.Series  # of each `row`
    alerts: pl.DataFrame
    explain: Callable[[pl.DataFrame, Mapping[str, str]], list[str]]  # some alerts, and names
    activity: Callable[[], pl.DataFrame]  # a row for each flow of a device

    @classmethod
    def of_sequence(cls, verdicts: Verdicts) -> "Detection":
        assert isinstance(verdicts, NoveltyVerdicts)
        return cls(verdicts.times, verdicts.alerts, phrases, verdicts.activity)

    @classmethod
    def of(
        cls, model: Model, batch: Batch, flows: pl.DataFrame, verdicts: Verdicts, local: Networks
    ) -> "Detection":
        context = FlowOrigins.of(model, batch)
        times, rows = (
            context.times(),
            np.flatnonzero(verdicts.alert & ~model.unjudged(flows, verdicts)),
        )

        def described(rows: Ints) -> pl.DataFrame:
            return context.connections(rows, local).with_columns(
                time=times.gather(rows),
                device_id="device",
                peer_id="peer",
                size=pl.col("sent") + pl.col("received") - pl.col("earlier"),
            )

        def explain(some: pl.DataFrame, names: Mapping[str, str]) -> list[str]:
            return verdicts.explain(some["row"].to_numpy(), names).reasons.to_list()

        kinds = pl.Series(verdicts.classes.names, dtype=pl.String).gather(
            verdicts.class_index[rows]
        )
        alerts = described(rows).with_columns(kind=kinds, score=verdicts.score[rows])
        return cls(times, completed(alerts), explain, lambda: context.begun(times, local))
