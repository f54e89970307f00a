"""From a source to typed flows that are ready to be judged."""

import time
from collections.abc import Callable
from dataclasses import replace

import polars as pl

from hedgerow.core.progress import log
from hedgerow.core.quantities import MINUTE
from hedgerow.flows.connections import judging_time
from hedgerow.flows.dataset import adapted
from hedgerow.flows.history import MAX_FLOWS
from hedgerow.flows.profile import Profile
from hedgerow.flows.sorting import Sorter
from hedgerow.gateway.detection import readable_rows, require_columns
from hedgerow.gateway.fitting import FitCheck
from hedgerow.gateway.metrics import Metrics, total
from hedgerow.gateway.sources.conversations import Conversations
from hedgerow.model.contract import Model
from hedgerow.readers.batch import Batch

_JUDGED_AT_ONCE = 20_000
_BACKLOG_SECONDS = 2.0  # of reading, after which a live source's flows wait no longer to be sorted

# A model of single flows needs their batch too, to tell who talked to whom and when.
OnFlows = Callable[[pl.DataFrame, Batch | None], None]


class Intake:
    def __init__(
        self,
        source: Conversations,
        profile: Profile | None,
        fit: FitCheck,
        judge: OnFlows,
        metrics: Metrics,
    ) -> None:
        self._source, self._profile, self._fit = source, profile, fit
        self._judge, self._metrics, self._backlog = judge, metrics, Sorter()
        self._layout: Batch | None = None  # the source's columns, with no rows
        self._complained_at = -float("inf")

    def require_columns(self, model: Model) -> None:
        if self._layout:
            require_columns(model, self._layout)

    def _skipped(self, lines: int) -> None:
        self._metrics.malformed.inc(lines)
        if lines and time.monotonic() - self._complained_at > MINUTE:
            self._complained_at = time.monotonic()
            log.warning(f"Malformed lines skipped so far: {total(self._metrics.malformed):,}.")

    def take(self, model: Model, batch: Batch) -> None:
        self._metrics.skipped_packets.inc(batch.skipped_packets)
        batch = adapted(batch, self._profile) if self._profile else batch
        self._layout = replace(batch, frame=batch.frame.clear())
        if batch.frame.is_empty():
            require_columns(model, batch)
        for frame in batch.frame.iter_slices(_JUDGED_AT_ONCE):
            kept, flows = readable_rows(model, replace(batch, frame=frame))
            self._skipped(frame.height - flows.height)
            if not flows.height:
                continue
            self._fit.add(flows, batch.origin.name)
            if model.is_sequential:
                self._backlog.add(flows, judging_time(flows))
            else:
                self._judge(flows, kept)
        if model.is_sequential and batch.events is not None:
            self._backlog.add(batch.events, judging_time(batch.events))

    def judge_backlog(self) -> None:
        for flows in self._backlog.drain():
            self._judge(flows, None)

    def read(self, model: Model, once: bool, is_stopping: Callable[[], bool]) -> bool:
        """Whether there was anything. A sequential model gets all that waits, in time order."""
        start, has_read = time.monotonic(), False
        while (batches := self._source.read()) is not None:
            has_read = True
            for batch in batches:
                self.take(model, batch)
            is_late = not once and time.monotonic() - start > _BACKLOG_SECONDS
            is_done = self._source.ended or is_stopping() or not model.is_sequential
            if is_done or is_late or self._backlog.rows >= MAX_FLOWS:
                break
        self.judge_backlog()
        self._skipped(self._source.take_malformed())
        return has_read
