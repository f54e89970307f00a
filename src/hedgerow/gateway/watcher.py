"""The loop of `hedgerow watch`: read, judge, group, store, deliver."""

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import polars as pl
from pydantic import JsonValue

from hedgerow.core.errors import InputError
from hedgerow.core.progress import log
from hedgerow.core.quantities import MINUTE
from hedgerow.flows.context import is_flow
from hedgerow.flows.profile import load_profile
from hedgerow.gateway.checkpoint import Checkpoint
from hedgerow.gateway.delivery.home_assistant import HomeAssistant
from hedgerow.gateway.delivery.outbox import Outbox
from hedgerow.gateway.delivery.sinks import Sink
from hedgerow.gateway.detection import Detection, with_sizes
from hedgerow.gateway.drift import Drift
from hedgerow.gateway.fitting import FitCheck
from hedgerow.gateway.intake import Intake
from hedgerow.gateway.journal import Journal
from hedgerow.gateway.metrics import Metrics, start_at_zero, total
from hedgerow.gateway.records import incident_record, notice_record
from hedgerow.gateway.setup import Setup
from hedgerow.gateway.sources.conversations import Conversations
from hedgerow.gateway.sources.opening import open_source
from hedgerow.gateway.state import StateFile
from hedgerow.incidents.grouping import QUIET_SECONDS, Incidents
from hedgerow.incidents.incident import Action, Incident
from hedgerow.readers.batch import Batch
from hedgerow.readers.headerless import Names, given_names

_POLL_SECONDS = 0.05
_REST, _LONGEST_REST = 4, 1.0  # once caught up: times the last turn's work, and seconds
_RECORD_DELAY = 0.25  # under a backlog, records are stored and sent together at this interval
_CHECKPOINT_SECONDS = 60  # with no record to store; a restart only reads this much again
_FITS = "fits"  # in the position: the source, once it has shown flows that fit the model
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
    close_after: float = QUIET_SECONDS
    interim: int = MINUTE
    queue_limit: int = 10_000


class Watcher:
    """`stop_asked` and `reload_asked` may be set from a signal handler."""

    def __init__(
        self,
        options: WatchOptions,
        sinks: Sequence[Sink],
        metrics: Metrics,
        stack: ExitStack,
        home_assistant: HomeAssistant | None = None,
    ) -> None:
        self.stop_asked = self.reload_asked = False
        self._options, self._metrics, self._home_assistant = options, metrics, home_assistant
        setup = Setup.load(options.model, options.allow, options.local_net)
        profile = load_profile(options.profile) if options.profile else None
        state = self._state = stack.enter_context(StateFile(options.state, "watch"))
        saved = state.checkpoint()
        self._incidents, self._drift = Incidents(options.close_after, saved.incidents), saved.drift
        self._journal, self._has_changed = Journal(state, saved.incidents.recent), True
        metrics.last_flow.set(self._journal.last_flow or 0)
        metrics.open_incidents.set(len(self._incidents))
        try:
            self._use(setup, saved.memory)
            records = open_source(
                options.source,
                saved.position,
                stack,
                once=options.once,
                waits=bool(options.state),
                interim=options.interim,
                header=given_names(options.names),
                context=self._model.is_sequential,
            )
            self._source = Conversations(records, saved.position)
        except InputError:
            raise
        except (ValueError, TypeError, AttributeError, KeyError) as error:
            raise state.damaged(error) from None
        self._fit = FitCheck(self._model, saved.position.get(_FITS) == options.source)
        self._outbox = Outbox(state, sinks, options.queue_limit, metrics)
        self._records: list[str] = []
        self._intake = Intake(self._source, profile, self._fit, self._judge, metrics)
        self._is_saved, self._saved_at, self._saving_took = True, time.monotonic(), 0.0
        self._has_grown = False
        self._journal.clear_notices()
        state.history.close_all_but({one.id for one in self._incidents})
        self._close_harmless()
        self._commit()  # so that a rotation from now on is noticed after a crash
        self._saved_at -= _CHECKPOINT_SECONDS  # and the page shows the first flows at once

    def _use(self, setup: Setup, memory: JsonValue) -> None:
        """Changes nothing if it fails."""
        version, reviews = self._state.version(), self._state.decisions.reviews()
        model, allow_list = setup.reviewed(reviews), setup.allow_list(self._state)
        self._model_state, self._model = model.new_state(memory), model
        self._setup, self._allow_list = setup, allow_list
        self._version, self._reviews = version, reviews
        setup.share(self._state)
        self._journal.recall_devices()
        start_at_zero(self._metrics.incidents, model.classes.names[model.classes.benign :])

    def _close_harmless(self) -> None:
        self._incidents.close(self._state.history.open_ids("harmless"))
        self._note_changes()

    def _take_decisions(self) -> None:
        if (version := self._state.version()) == self._version:
            return
        self._version, self._has_changed = version, True
        self._allow_list = self._setup.allow_list(self._state)
        if self._state.decisions.reviews() != self._reviews:
            self._use(self._setup, self._model_state.save())
        self._close_harmless()

    def _notice(self, action: str, message: str | None) -> None:
        if message:
            log.warning(message)
            self._records.append(notice_record(action, message))
            self._journal.show_notice(action, message)

    def _reload(self) -> None:
        self.reload_asked, options = False, self._options
        try:
            setup = Setup.load(options.model, options.allow, options.local_net)
            self._intake.require_columns(setup.trained)
            self._use(setup, self._model_state.save())
        except (ValueError, OSError) as error:
            self._metrics.reloads.labels("failed").inc()
            self._notice("reload-failed", f"Kept the old model and allow-list: {error}")
            return
        self._drift, self._has_changed = Drift(), True
        self._fit.use(self._model)
        self._journal.clear_notices()
        self._close_harmless()
        self._metrics.reloads.labels("done").inc()
        log.info("Reloaded the model and the allow-list.")

    def _judge(self, flows: pl.DataFrame, batch: Batch | None) -> None:
        self._take_decisions()
        verdicts = self._model.judge(flows, self._model_state)
        unjudged = self._model.unjudged(flows, verdicts)
        if unjudged.any() and not total(self._metrics.unjudged):
            log.warning("Some flows cannot be judged: they have no local address, or no numbers.")
        self._metrics.unjudged.inc(int(unjudged.sum()))
        if batch:
            found = Detection.of(self._model, batch, flows, verdicts, self._setup.local)
        else:
            found = Detection.of_sequence(verdicts)
        count = (flows if batch else flows.filter(is_flow)).height
        times, alerts = found.times, with_sizes(self._allow_list.remaining(found.alerts))
        self._incidents.add(times, alerts, lambda some: found.explain(some, self._allow_list.names))
        self._metrics.flows.inc(count)
        self._metrics.alerts.inc(alerting := found.alerts["row"].n_unique())
        self._metrics.allowed.inc(alerting - alerts["row"].n_unique())
        if (activity := found.activity()).height or count > unjudged.sum():
            self._journal.count(activity, times)  # or else the sensor is as good as silent
        self._metrics.last_flow.set(now := time.time())
        self._has_grown |= not alerts.is_empty()
        self._note_changes()
        # Alerts are reported as such, so only what would pass in silence counts as drift.
        unusual = {way: int((do & ~verdicts.alert).sum()) for way, do in verdicts.unusual().items()}
        times = times.fill_null(now)
        self._notice("drift", self._drift.add(count, unusual, times[0], times[-1]))
        self._metrics.drift.set(self._drift.share)

    def _record(self, action: Action, one: Incident) -> str:
        return incident_record(action, one, self._model.detector, self._allow_list.names)

    def _note_changes(self) -> None:
        changes = self._incidents.take_changes()
        self._records += [self._record(*change) for change in changes]
        for kind, count in Counter(one.kind for did, one in changes if did == "opened").items():
            self._metrics.incidents.labels(kind).inc(count)
        self._metrics.open_incidents.set(len(self._incidents))

    def _commit(self) -> None:
        start, checkpoint = time.monotonic(), None
        if self._options.state:
            fits = {_FITS: self._options.source} if self._fit.has_fitted else {}
            checkpoint = Checkpoint(
                position=self._source.position() | fits,
                incidents=self._incidents.save(),
                memory=self._model_state.save(),
                drift=self._drift,
            )
        with self._state.db.transaction():
            if checkpoint:
                self._state.save(checkpoint)
            self._journal.save()
            self._outbox.post(self._records)
            if self._has_grown and self._journal.is_refresh_due():
                self._journal.refresh(self._incidents, partial(self._record, "updated"))
                self._has_grown = False
        self._has_changed |= bool(self._records)
        self._records, self._is_saved, self._saved_at = [], True, time.monotonic()
        self._saving_took = self._saved_at - start

    def step(self) -> bool:
        """One turn of the loop. False if there was nothing to read."""
        if self.reload_asked:
            self._reload()
        self._take_decisions()
        is_idle = not self._intake.read(self._model, self._options.once, lambda: self.stop_asked)
        if is_idle:
            self._incidents.close_idle()
            self._note_changes()
        if news := self._journal.sensor_news():
            self._notice(*news)
        self._is_saved &= is_idle
        waited = time.monotonic() - self._saved_at
        is_due = waited >= max(_RECORD_DELAY, 8 * self._saving_took) or is_idle
        has_news = self._records or (self._has_grown and self._journal.is_refresh_due())
        has_news = has_news or (is_idle and self._journal.is_behind())
        if (has_news and is_due) or (not self._is_saved and waited >= _CHECKPOINT_SECONDS):
            self._commit()
        self._outbox.post_scheduled()
        self._outbox.pump()
        if self._home_assistant:
            self._home_assistant.pump(self._state, self._has_changed)
        self._has_changed = False
        return not is_idle

    def _finish(self) -> None:
        """Incidents stay open across a restart, unless the input is over or nothing is kept."""
        if self._source.ended:
            self._notice("drift", self._drift.end_window())
        if self._source.ended or not self._options.state:
            self._incidents.close_all()
            self._note_changes()
        self._commit()
        self._outbox.drain(_DRAIN_AT_END if self._source.ended else _DRAIN_ON_STOP)
        if self._home_assistant:
            self._home_assistant.drain(self._state, _DRAIN_ON_STOP)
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
        took = 0.0
        try:
            while not (self.stop_asked or self._source.ended):
                start = time.monotonic()
                if self.step():
                    took = time.monotonic() - start
                else:  # a small batch costs as much as a large one, so let flows gather
                    time.sleep(min(max(_POLL_SECONDS, _REST * took), _LONGEST_REST))
                    took = 0.0
            for batch in () if self._options.state else self._source.stop():
                self._intake.take(self._model, batch)
            self._intake.judge_backlog()
            if self._source.ended:
                self._fit.conclude()
        except InputError:
            # What was found goes out, but the position may be past flows that were not judged.
            if self._fit.has_fitted:
                self._intake.judge_backlog()
            if not self._options.state:
                self._incidents.close_all()
            self._note_changes()
            self._outbox.post(self._records)
            self._outbox.drain(_DRAIN_ON_STOP)
            raise
        self._finish()
