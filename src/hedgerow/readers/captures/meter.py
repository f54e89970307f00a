"""Frames in, batches of flows and their events out."""

from collections import Counter
from dataclasses import replace

import numpy as np
import polars as pl

from hedgerow.readers.batch import Batch, Origin
from hedgerow.readers.captures import columns, links
from hedgerow.readers.captures.conversations import FLOW, FlowTable
from hedgerow.readers.captures.frames import Frames
from hedgerow.readers.captures.headers import read_headers
from hedgerow.readers.captures.payloads import Payloads
from hedgerow.readers.captures.repair import Repairer
from hedgerow.readers.clock import MEDIAN_WINDOW, latest_time
from hedgerow.readers.events import INTERIM, LAST_PIECE, as_events, joined_events

BATCH_ROWS = 10_000
_FAULTS = {
    links.NOT_IP: "not IP, or encrypted",
    links.CUT_SHORT: "cut off before the ports",
    links.DAMAGED: "with a damaged header or time",
}


class Meter:
    """With context, the pieces of long flows are events. Without, they are rows with the totals."""

    def __init__(self, origin: Origin, interim: float = np.inf) -> None:
        origin.format = "packets"
        self._origin, self._has_interim_rows = origin, interim < np.inf and not origin.with_context
        self._repairer, self._table, self._payloads = Repairer(), FlowTable(interim), Payloads()
        self._flows: list[np.ndarray] = []
        self._events: list[pl.DataFrame] = []
        self._times, self._rows = np.zeros(0), 0
        self.understood = self.repeated = self._reported = 0
        self.faults = Counter[str]()  # the packets that were not understood, by cause

    @property
    def waiting(self) -> int:
        """The rows that `release` would give. Packets that were skipped count as one."""
        rows = sum(map(len, self._flows)) + sum(map(len, self._events))
        return rows + (self.faults.total() > self._reported)

    def _tally(self, frames: Frames, status: np.ndarray) -> None:
        counts = np.bincount(status, minlength=links.DAMAGED + 1).tolist()
        self.understood += counts[links.UNDERSTOOD]
        self.repeated += counts[links.REPEATED]
        self.faults += {cause: counts[fault] for fault, cause in _FAULTS.items()}
        kinds = np.unique_counts(frames.places["link"][status == links.UNKNOWN_LINK])
        self.faults += {f"of link type {link}": int(n) for link, n in zip(*kinds, strict=True)}

    def faults_in_words(self) -> str:
        return "; ".join(f"{count:,} {cause}" for cause, count in self.faults.most_common(6))

    def _keep(self, flows: np.ndarray) -> None:
        self._flows += [flows] if len(flows) else []

    def take(self, frames: Frames) -> None:
        packets = read_headers(frames)
        self._repairer.repair(packets)
        self._tally(frames, packets["status"])
        self._keep(self._table.track(frames.data, packets))
        times = packets["time"][packets["status"] == links.UNDERSTOOD]
        self._times = np.concatenate([self._times, times[-MEDIAN_WINDOW:]])[-MEDIAN_WINDOW:]
        if self._origin.with_context:
            events = self._payloads.events(frames.data, packets)
            self._events += [] if events is None else [events]

    def end_idle(self, now: float | None = None) -> bool:
        """By the clock of the packets, unless `now` is given. Infinity ends every flow.

        Returns whether a batch is due. More flows may then be idle, so call it again.
        """
        if now is not None or len(self._times):
            time = latest_time(self._times) if now is None else now
            self._keep(self._table.end_idle(time, is_certain=now is not None, most=BATCH_ROWS))
        return self.waiting >= BATCH_ROWS

    def release(self) -> Batch:
        """The flows that have ended, in that order, and the events so far."""
        flows = np.concatenate([np.zeros(0, FLOW), *self._flows])
        flows, events = flows[np.lexsort((flows["number"], flows["last"]))], self._events
        self._flows, self._events, frame = [], [], columns.whole_flows(flows)
        if self._origin.with_context:
            frame, pieces = frame.hstack(columns.hardware(flows)), columns.latest_pieces(flows)
            goes_on = pl.Series(flows["is_open"].copy())
            interim = frame.with_columns(*pieces, event=pl.lit(INTERIM)).filter(goes_on)
            events.append(as_events(interim))
            frame = frame.hstack(pieces.rename(LAST_PIECE)).filter(~goes_on)
        elif self._has_interim_rows:
            frame = frame.with_columns(columns.earlier_bytes(flows))
        self._rows += frame.height
        skipped, self._reported = self.faults.total() - self._reported, self.faults.total()
        batch = Batch(frame, self._origin, self._rows - frame.height)
        return replace(batch, events=joined_events(events), skipped_packets=skipped)
