"""The loop of `hedgerow watch`: read, judge, group, store, deliver."""

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from hedgerow.core.errors import InputError
from hedgerow.core.progress import log
from hedgerow.detectors.registry import load_model
from hedgerow.flows.addresses import Networks, local_networks
from hedgerow.flows.dataset import adapted
from hedgerow.flows.profile import load_profile
from hedgerow.gateway.allow import AllowList
from hedgerow.gateway.checkpoint import Checkpoint
from hedgerow.gateway.delivery.outbox import Outbox
from hedgerow.gateway.delivery.sinks import Sink
from hedgerow.gateway.detection import Detection, readable_rows, require_columns
from hedgerow.gateway.drift import Drift
from hedgerow.gateway.metrics import Metrics, total
from hedgerow.gateway.records import incident_record, notice_record
from hedgerow.gateway.sources.conversations import Conversations
from hedgerow.gateway.sources.opening import open_source
from hedgerow.gateway.state import StateFile
from hedgerow.incidents.grouping import Incidents
from hedgerow.model.contract import Model
from hedgerow.model.fit import FEWEST_ROWS, Doubts, FarValues, Misfit, in_words
from hedgerow.readers.batch import Batch
from hedgerow.readers.headerless import Names, given_names

_POLL_SECONDS = 0.05
_RECORD_DELAY = 0.25  # under a backlog, records are stored and sent together at this interval
_CHECKPOINT_SECONDS = 60  # with no record to store; a restart only reads this much again
_JUDGED_AT_ONCE = 20_000
_FITS = "fits"  # in the position: the source, once it has shown flows that fit the model
_COMPARED_AT_ONCE = 1_000
_DRAIN_AT_END, _DRAIN_ON_STOP = 10.0, 2.0


@dataclass(frozen=True)
class WatchOptions:
    model: Path
    source: str
    once: bool = False
    state: Path | None = None
    allow: Path | None = None
    profile: str | None = None
    names: Names = ()
    local_net: Sequence[str] = ()
    close_after: float = 3_600
    interim: int = 60
    queue_limit: int = 10_000


class Watcher:
    """`stop_asked` and `reload_asked` may be set from a signal handler."""

    def __init__(
        self, options: WatchOptions, sinks: Sequence[Sink], metrics: Metrics, stack: ExitStack
    ) -> None:
        self.stop_asked = self.reload_asked = False
        self._options, self._metrics = options, metrics
        self._model, self._local, self._allow_list = self._load()
        self._profile = load_profile(options.profile) if options.profile else None
        state = StateFile(options.state)
        stack.callback(state.close)
        saved = state.checkpoint()
        self._incidents, self._drift = Incidents(options.close_after, saved.incidents), saved.drift
        try:
            self._model_state = self._model.new_state(saved.memory)
            records = open_source(
                options.source,
                saved.position,
                stack,
                once=options.once,
                waits=bool(options.state),
                interim=options.interim,
                header=given_names(options.names),
            )
            self._source = Conversations(records, saved.position)
        except InputError:
            raise
        except (ValueError, TypeError, AttributeError, KeyError) as error:
            raise state.damaged(error) from None
        # Once a source has fitted, odd flows may be an attack, and must not stop a restart.
        fits = saved.position.get(_FITS) == options.source
        self._doubts = Doubts(self._model.misfits, set() if fits else None)
        self._misfits_reported: set[Misfit] = set()
        self._far = FarValues(self._model.schema.summaries)
        self._outbox = Outbox(state, sinks, options.queue_limit, metrics)
        self._records: list[str] = []
        self._layout: Batch | None = None  # the source's columns, with no rows
        self._is_saved, self._saved_at, self._saving_took = True, time.monotonic(), 0.0
        self._complained_at = -float("inf")
        self._commit()  # so that a rotation from now on is noticed after a crash

    def _load(self) -> tuple[Model, Networks, AllowList]:
        model, options = load_model(self._options.model), self._options
        if model.local_networks and options.local_net:
            raise InputError(
                f"A {model.detector} model keeps its own --local-net; "
                "give that to `hedgerow train`."
            )
        # Load the kernels now, rather than while the first incident waits.
        typical = model.typical_flows().head(1)
        model.judge(typical).explain(np.arange(typical.height))
        allow_list = AllowList(options.allow, model.classes.names[model.classes.benign :])
        return model, model.local_networks or local_networks(options.local_net), allow_list

    def _notice(self, action: str, message: str | None) -> None:
        if message:
            log.warning(message)
            self._records.append(notice_record(action, message))

    def _reload(self) -> None:
        self.reload_asked = False
        try:
            model, local, allow_list = self._load()
            if self._layout:
                require_columns(model, self._layout)
            model_state = model.new_state(self._model_state.save())
        except (ValueError, OSError) as error:
            self._metrics.reloads.labels("failed").inc()
            self._notice("reload-failed", f"Kept the old model and allow-list: {error}")
            return
        self._model, self._local, self._allow_list = model, local, allow_list
        self._model_state, self._drift = model_state, Drift()
        self._doubts.find, self._far = model.misfits, FarValues(model.schema.summaries)
        self._metrics.reloads.labels("done").inc()
        log.info("Reloaded the model and the allow-list.")

    def _skipped(self, lines: int) -> None:
        self._metrics.malformed.inc(lines)
        if lines and time.monotonic() - self._complained_at > 60:
            self._complained_at = time.monotonic()
            log.warning(f"Malformed lines skipped so far: {total(self._metrics.malformed):,}.")

    def _check_fit(self, flows: pl.DataFrame, name: str) -> None:
        self._doubts.add(flows, name)
        self._doubts.refuse_if_enough()
        misfits = self._model.misfits(flows) if flows.height >= FEWEST_ROWS else set()
        if self._doubts.are_settled and (new := misfits - self._misfits_reported):
            self._misfits_reported |= new
            log.warning(in_words(new, name))
        self._far.add(flows)
        if self._far.rows >= _COMPARED_AT_ONCE:
            self._far.report()

    def _judge(self, batch: Batch, flows: pl.DataFrame) -> None:
        self._check_fit(flows, batch.origin.name)
        verdicts = self._model.judge(flows, self._model_state)
        unjudged = self._model.unjudged(flows, verdicts)
        if unjudged.any() and not total(self._metrics.unjudged):
            log.warning("Some flows cannot be judged: they have no local address, or no numbers.")
        self._metrics.unjudged.inc(int(unjudged.sum()))
        found = Detection.of(self._model, batch, flows, verdicts, self._local)
        times, alerts = found.times, self._allow_list.remaining(found.alerts)
        self._incidents.add(times, alerts, lambda some: found.explain(some, self._allow_list.names))
        self._metrics.flows.inc(batch.frame.height)
        self._metrics.alerts.inc(alerting := found.alerts["row"].n_unique())
        self._metrics.allowed.inc(alerting - alerts["row"].n_unique())
        self._metrics.last_flow.set(now := time.time())
        self._note_changes()
        # Alerts are reported as such, so only what would pass in silence counts as drift.
        unusual = {way: int((do & ~verdicts.alert).sum()) for way, do in verdicts.unusual().items()}
        times = times.fill_null(now)
        self._notice("drift", self._drift.add(flows.height, unusual, times[0], times[-1]))
        self._metrics.drift.set(self._drift.share)

    def _take(self, batch: Batch) -> None:
        batch = adapted(batch, self._profile) if self._profile else batch
        self._layout = replace(batch, frame=batch.frame.clear())
        if batch.frame.is_empty():
            require_columns(self._model, batch)
        for frame in batch.frame.iter_slices(_JUDGED_AT_ONCE):
            kept, flows = readable_rows(self._model, replace(batch, frame=frame))
            self._skipped(frame.height - flows.height)
            if flows.height:
                self._judge(kept, flows)

    def _note_changes(self) -> None:
        detector, names = self._model.detector, self._allow_list.names
        changes = self._incidents.take_changes()
        self._records += [incident_record(*change, detector, names) for change in changes]
        for kind, count in Counter(one.kind for did, one in changes if did == "opened").items():
            self._metrics.incidents.labels(kind).inc(count)
        self._metrics.open_incidents.set(len(self._incidents))

    def _commit(self) -> None:
        start, checkpoint = time.monotonic(), None
        if self._options.state:
            fits = {_FITS: self._options.source} if self._doubts.are_settled else {}
            checkpoint = Checkpoint(
                position=self._source.position() | fits,
                incidents=self._incidents.save(),
                memory=self._model_state.save(),
                drift=self._drift,
            )
        self._outbox.commit(checkpoint, self._records)
        self._records, self._is_saved, self._saved_at = [], True, time.monotonic()
        self._saving_took = self._saved_at - start

    def step(self) -> bool:
        """One turn of the loop. False if there was nothing to read."""
        if self.reload_asked:
            self._reload()
        batches = self._source.read()
        for batch in batches or ():
            self._take(batch)
        self._skipped(self._source.take_malformed())
        if batches is None:
            self._incidents.close_idle()
            self._note_changes()
        self._is_saved &= batches is None
        waited = time.monotonic() - self._saved_at
        is_due = waited >= max(_RECORD_DELAY, 8 * self._saving_took) or batches is None
        if (self._records and is_due) or (not self._is_saved and waited >= _CHECKPOINT_SECONDS):
            self._commit()
        self._outbox.pump()
        return batches is not None

    def _finish(self) -> None:
        """Incidents stay open across a restart, unless the input is over or nothing is kept."""
        if self._source.ended:
            self._notice("drift", self._drift.end_window())
        if self._source.ended or not self._options.state:
            self._incidents.close_all()
            self._note_changes()
        self._commit()
        self._outbox.drain(_DRAIN_AT_END if self._source.ended else _DRAIN_ON_STOP)
        metrics = self._metrics
        log.info(
            f"Flows: {total(metrics.flows):,}. Incidents: {total(metrics.incidents):,}. "
            f"Alerts allowed: {total(metrics.allowed):,}. "
            f"Malformed lines skipped: {total(metrics.malformed):,}."
            + (f" Not judged: {count:,}." if (count := total(metrics.unjudged)) else "")
        )
        for name, count in self._outbox.waiting.items():
            if count and self._options.state:
                log.warning(f"{count:,} records for {name} wait in {self._options.state}.")
            elif count:
                raise ConnectionError(
                    f"{count:,} records did not reach {name}; --state would keep them"
                )

    def run(self) -> None:
        try:
            while not (self.stop_asked or self._source.ended):
                if not self.step():
                    time.sleep(_POLL_SECONDS)
            for batch in () if self._options.state else self._source.stop():
                self._take(batch)
            if self._source.ended:
                self._doubts.conclude(is_all=True)
                self._far.report()
        except InputError:
            # What was found goes out, but the position may be past flows that were not judged.
            if not self._options.state:
                self._incidents.close_all()
            self._note_changes()
            self._outbox.commit(None, self._records)
            self._outbox.drain(_DRAIN_ON_STOP)
            raise
        self._finish()
