"""`novelty`'s verdicts: for each row as it was given, and as alerts in time order."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import polars as pl

from hedgerow.core.arrays import Bools, Ints
from hedgerow.detectors.novelty.judging import STRENGTHS, Judged
from hedgerow.detectors.novelty.kinds import FLOW_KINDS
from hedgerow.detectors.novelty.wording import passing, phrases
from hedgerow.flows.labels import Classes
from hedgerow.model.verdicts import Explanation, Verdicts, outside_ranges
from hedgerow.readers.conn import ENDS

_col = pl.col


class NoveltyVerdicts(Verdicts):
    """`order` sorts the given `flows` by time. An alert's `row` counts in that order."""

    def __init__(
        self,
        flows: pl.DataFrame,
        order: Ints,
        parts: Sequence[Judged],
        cut: float,
        classes: Classes,
        ranges: Mapping[str, tuple[float, float]],
    ) -> None:
        self._flows, self._order, self._cut, self._ranges = flows, order, cut, ranges
        self.classes, self._rank = classes, np.empty_like(order)
        self._rank[order] = np.arange(len(order))
        starts = np.cumsum([0, *(part.rows.height for part in parts)]).tolist()
        self._rows = pl.concat(part.rows for part in parts)
        self.alerts = pl.concat(
            (
                part.alerts.with_columns(_col("row") + start)
                for part, start in zip(parts, starts, strict=False)
            ),
            how="diagonal_relaxed",
        )
        self.times, self.has_device = self._rows["time"], self._as_given("ours")
        self.is_flow = self._as_given("is_flow")

    def _as_given(self, column: str) -> Bools:
        return self._rows[column].to_numpy()[self._rank]

    def activity(self) -> pl.DataFrame:
        """A row for each flow, or piece of one, that has a device."""
        rows = self._rows.filter("ours", "traffic").with_columns(answered=~_col("failed"))
        return rows.drop("failed", "traffic", "ours", "known", "is_flow", *STRENGTHS)

    @cached_property
    def _shown(self) -> pl.DataFrame:
        """The alerts by the given row that shows them: their own, and their conversation's flow."""
        alerts = self.alerts.filter(~_col("is_absence"))
        own = alerts.with_columns(given=self._order[alerts["row"].to_numpy()])
        flows = self._flows.with_columns(given=pl.int_range(pl.len()))
        if "event" not in flows or "ts" not in flows or not flows["event"][own["given"]].count():
            return own
        ends = [name for name in ENDS if name in flows]
        events = own.hstack(flows[own["given"]].select("event", "ts", *ends)).drop("given")
        # A captured flow's row is its last piece, so pieces lead to it. Its `since` is its start.
        began = pl.coalesce("since", "ts")
        whole = (
            flows.filter(_col("event").is_null()).select(*ends, "given", ts=began).drop_nulls("ts")
        )
        # A meter that missed a conversation's start may have its ends the other way round.
        opposite = dict(zip(ENDS, (*ENDS[2:], *ENDS[:2]), strict=True))
        if len(ends) == len(ENDS):
            whole = pl.concat([whole.rename(opposite), whole], how="diagonal")
        moved = (
            events.drop_nulls(["event", "ts"])
            .sort("ts")
            .join_asof(
                whole.sort("ts", maintain_order=True), on="ts", by=ends, check_sortedness=False
            )
        )
        return pl.concat([own, moved.drop_nulls("given").select(own.columns)])

    @cached_property
    def strengths(self) -> np.ndarray:
        """(rows as given, FLOW_KINDS)"""
        strengths, shown = self._rows.select(STRENGTHS).to_numpy()[self._rank], self._shown
        kinds = shown["kind"].cast(pl.Enum(FLOW_KINDS)).to_physical().to_numpy()
        np.maximum.at(strengths, (shown["given"].to_numpy(), kinds), shown["strength"].to_numpy())
        return strengths

    @cached_property
    def score(self) -> np.ndarray:  # type: ignore[override]
        strongest = self.strengths.max(axis=1)
        return strongest / (1 + strongest)

    @cached_property
    def alert(self) -> Bools:  # type: ignore[override]
        alert = np.zeros(len(self._order), bool)
        alert[self._shown["given"].to_numpy()] = True
        return alert

    @cached_property
    def class_index(self) -> Ints:
        return np.where(self.alert, 1 + (self.strengths >= self._cut).argmax(axis=1), 0)

    def raised(self, rows: Ints) -> dict[str, Bools]:
        return dict(zip(FLOW_KINDS, (self.strengths[rows] >= self._cut).T, strict=True))

    def explain(self, rows: Ints, device_names: Mapping[str, str] | None = None) -> Explanation:
        names = device_names or {}
        alerts = self._shown.filter(_col("given").is_in(pl.Series(rows).cast(pl.Int64).implode()))
        alerts = alerts.sort(
            _col("kind").cast(pl.Enum(FLOW_KINDS)),
            "strength",
            descending=[False, True],
            maintain_order=True,
        )
        alerts = alerts.unique(["given", "kind"], keep="first", maintain_order=True)
        worded = alerts.select("given", text=pl.Series(phrases(alerts, names), dtype=pl.String))
        reasons = dict(worded.group_by("given").agg(_col("text").str.join("; ")).rows())
        chosen = self._rows["ours", "device_id", "device", "host_name"][self._rank[rows]]
        texts = [
            reasons.get(row) or passing(flow, names)
            for row, flow in zip(rows.tolist(), chosen.iter_rows(named=True), strict=True)
        ]
        evidence = pl.from_numpy(self.strengths[rows], STRENGTHS, orient="row")
        return Explanation(pl.Series("reasons", texts, pl.String), evidence)

    def caveats(self, attack: Bools) -> list[str]:
        if 2 * self.raised(np.flatnonzero(attack))["new-device"].sum() <= attack.sum():
            return []
        return ["Most attacks came from addresses that were new, so finding them is trivial."]

    def unusual(self) -> dict[str, Bools]:
        ours, known = self.has_device, self._as_given("known")
        ways = outside_ranges(self._flows, self._ranges) | {
            "have no local address at either end": ~ours,
            "are of devices that training did not show": ours & ~known,
        }
        return {way: rows & self.is_flow for way, rows in ways.items()}
