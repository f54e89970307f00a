"""One-way records, paired into conversations as they stream past.

A record pairs with the next one that has the same ends, goes the other way and overlaps it in
time. A long connection that the exporter cut into pieces gives a conversation for each piece.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from hedgerow.core.arrays import Bools, Ints
from hedgerow.flows.one_way import ENDPOINT_COLUMNS, SURICATA, OneWayFormat, one_way_format_of
from hedgerow.readers.batch import Batch
from hedgerow.readers.conn import ACK, ONE_WAY_FLAGS, SYN

LONGEST_GAP = 5.0  # seconds from the end of a record to the start of its reply
WAIT_SECONDS = 60.0  # in the records' own time, for the other direction to be exported
MOST_HELD = 100_000
_ECHO_REQUESTS, _ECHO_REPLIES = [8.0, 128.0], [0.0, 129.0]  # ICMP types, held as ports are
NO_REPLY = -1

_col = pl.col


def _keyed(view: pl.DataFrame) -> pl.DataFrame:
    """With a `key` that both directions share, and which `way` each record goes."""
    is_icmp = _col("proto") == "icmp"
    is_echo = _col("source_port").is_in(_ECHO_REQUESTS + _ECHO_REPLIES)
    one, other = (
        pl.struct(address=end, port=pl.when(is_icmp).then(0.0).otherwise(f"{end}_port")).hash()
        for end in ("source", "target")
    )
    ends = view.select(one=one, other=other)  # worked out here, or each use would hash them again
    low, high = pl.min_horizontal(*ends), pl.max_horizontal(*ends)
    can_pair = _col("one_way") & _col("start").is_not_null() & (~is_icmp | is_echo)
    return view.with_row_index("row").with_columns(
        key=pl.struct("proto", "label", low=low, high=high).hash(),
        way=ends["one"] < ends["other"],
        can_pair=can_pair.fill_null(False),
    )


def _pairs(keyed: pl.DataFrame, *, by_order: bool) -> tuple[Ints, Ints]:
    """The rows of the originators' records, and those of their replies."""

    def later(name: str) -> pl.Expr:
        return _col(name).shift(-1)

    is_request = _col("source_port").is_in(_ECHO_REQUESTS)
    is_icmp, is_tcp = _col("proto") == "icmp", _col("proto") == "tcp"
    links = (
        (_col("key") == later("key"))
        & (_col("way") != later("way"))
        & (later("start") <= _col("end") + LONGEST_GAP)
        & (~is_icmp | (is_request != is_request.shift(-1)))
    )
    # A SYN with no ACK is surely the originator's; a reply to it has both, or neither.
    syn = (_col("flags") & SYN) > 0
    opens = syn.cast(pl.Int8) + (syn & ((_col("flags") & ACK) == 0)).cast(pl.Int8)
    is_tie = _col("start") == later("start")
    second_began = (
        pl.when(is_icmp)
        .then(~is_request)
        .when(opens != opens.shift(-1))
        .then(opens < opens.shift(-1))
        .when(pl.lit(not by_order) & (is_tie | (is_tcp & ~syn)))
        .then(_col("source_port") < _col("target_port"))
        .otherwise(False)
    )
    table = keyed.drop("source", "target", "label", "flag_text").filter("can_pair")
    table = table[table.select(pl.arg_sort_by("key", "start", maintain_order=True)).to_series()]
    found = table.select(link=links.fill_null(False), swap=second_began.fill_null(False))
    link, rows = found["link"].to_numpy(), table["row"].to_numpy().astype(np.int64)
    # In a run of links, every second one is taken, so that no record is used twice.
    places = np.arange(len(link))
    run_start = np.maximum.accumulate(np.where(link, -1, places)) + 1
    first = np.flatnonzero(link & ((places - run_start) % 2 == 0))
    swap = found["swap"].to_numpy()[first]
    return rows[first + swap], rows[first + ~swap]


def _also_logged_whole(keyed: pl.DataFrame, before: pl.DataFrame | None) -> Bools:
    """Suricata may log a flow both as one event and as two one-way ones."""
    whole = pl.concat([keyed] if before is None else [keyed, before]).filter(~_col("one_way"))
    whole = whole.select("key", since=_col("start") - 1e-3, until=_col("end") + 1e-3).sort("since")
    repeats = (
        keyed.filter("one_way")
        .sort("start")
        .join_asof(whole, left_on="start", right_on="since", by="key", check_sortedness=False)
        .filter(_col("start") <= _col("until"))
    )
    return np.isin(np.arange(keyed.height), repeats["row"].to_numpy())


def _first_to_hold(view: pl.DataFrame) -> int:
    is_recent = (_col("end") - _col("end").last()).abs() <= WAIT_SECONDS
    waiting = view.select(_col("one_way") & is_recent).to_series().arg_true()
    return max(waiting[0], view.height - MOST_HELD) if len(waiting) else view.height


def _rows(batch: Batch, rows: Ints) -> Batch:
    return replace(batch, frame=batch.frame[rows], positions=batch.row_numbers()[rows] - 1)


class Pairer:
    """Takes batches in order, and gives them back in order. `held` waits for its replies."""

    def __init__(self, held: list[Batch] | None = None) -> None:
        self.held = held or []
        self._released: list[Batch] = []  # Suricata's latest, whose flows may come again one-way

    def take(self, batch: Batch) -> list[Batch]:
        if batch.events is not None:  # which never wait
            first, *others = self.take(replace(batch, events=None))
            return [replace(first, events=batch.events), *others]
        exporter = one_way_format_of(batch)
        if self.held and exporter is not one_way_format_of(self.held[0]):
            if exporter:
                exporter.view(batch)  # a batch that is refused must not cost those that are held
            return self.flush() + self.take(batch)
        is_whole = exporter is SURICATA and not self.held and ONE_WAY_FLAGS not in batch.frame
        if exporter is None or is_whole:
            self._released = [batch] if is_whole else []
            return [batch]
        return self._release(exporter, [*self.held, batch], everything=False)

    def flush(self) -> list[Batch]:
        exporter = one_way_format_of(self.held[0]) if self.held else None
        return self._release(exporter, self.held, everything=True) if exporter else []

    def _release(
        self, exporter: OneWayFormat, batches: list[Batch], *, everything: bool
    ) -> list[Batch]:
        view = pl.concat(map(exporter.view, batches))
        keyed, used = _keyed(view), np.zeros(view.height, bool)
        if exporter is SURICATA:
            before = [exporter.view(batch) for batch in self._released]
            used = _also_logged_whole(keyed, _keyed(pl.concat(before)) if before else None)
            keyed = keyed.with_columns(can_pair=_col("can_pair") & pl.Series(~used))
        originators, replies = _pairs(keyed, by_order=exporter is SURICATA)
        cut = view.height if everything else _first_to_hold(view)
        is_due = np.minimum(originators, replies) < cut
        reply_of = np.full(view.height, NO_REPLY)
        reply_of[originators[is_due]] = replies[is_due]
        used[replies[is_due]] = True
        leaves = (np.arange(view.height) < cut) | (reply_of != NO_REPLY)
        ready, held, start = [], [], 0
        measures = view.drop(ENDPOINT_COLUMNS)
        for batch in batches:
            part = slice(start, start := start + batch.frame.height)
            rows = np.flatnonzero(leaves[part] & ~used[part])
            reply = pl.Series(reply_of[part][rows]).replace(NO_REPLY, None)
            own = measures[rows + part.start]
            ready.append(
                exporter.joined(_rows(batch, rows), own, measures.select(pl.all().gather(reply)))
            )
            if len(rows := np.flatnonzero(~leaves[part] & ~used[part])):
                held.append(_rows(batch, rows))
        self.held = held
        if exporter is SURICATA:
            self._released = batches
        return [batch for batch in ready if batch.frame.height] or ready[-1:]


def paired(batches: Iterator[Batch]) -> Iterator[Batch]:
    pairer = Pairer()
    for batch in batches:
        yield from pairer.take(batch)
    yield from pairer.flush()
