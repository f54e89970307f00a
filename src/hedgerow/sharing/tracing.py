"""From the service's scores back to the farm's own flows, in flat memory."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

import polars as pl

from hedgerow.core.errors import InputError, listed
from hedgerow.core.outputs import Output
from hedgerow.core.progress import log
from hedgerow.flows.dataset import Flows
from hedgerow.flows.values import as_text, typed
from hedgerow.readers.batch import Batch
from hedgerow.readers.finding import distinct_names
from hedgerow.sharing.codes import RECORD, holds_codes
from hedgerow.sharing.records import RECORD_MAP, entries

# A spreadsheet saves true and false in its own language.
_TRUE = "true 1 1.0 1,0 yes t y wahr vrai verdadero vero waar verdadeiro sant sann sand tosi prawda"
_TRUE += " pravda igaz doğru adevărat истина істина"
_FALSE = "false 0 0.0 0,0 no f n falsch faux falso onwaar falskt usann falsk epätosi fałsz nepravda"
_FALSE += " hamis yanliş yanlış fals ложь хибність"
_MEANINGS = dict.fromkeys(_TRUE.split(), True) | dict.fromkeys(_FALSE.split(), False)
_ROWS_AT_ONCE = 20_000
_PREFIX_DIGITS = 6  # of an id; a table of those seen spares most lines of the map a query
_TYPES: dict[frozenset[type], type[pl.DataType]] = {
    frozenset([int]): pl.Int64,
    frozenset([float]): pl.Float64,
    frozenset([int, float]): pl.Float64,
    frozenset([bool]): pl.Boolean,
}


def _refuse_any(bad: pl.Series, cells: pl.Series, batch: Batch, expected: str) -> None:
    if len(rows := bad.arg_true()):
        raise InputError(
            f"Column {listed([cells.name])} should hold {expected}, but {batch.where(rows[0])} has "
            f"{listed([cells[rows[0]] or ''])}; use the scores as `hedgerow score` wrote them."
        )


def _alerts(batch: Batch) -> pl.DataFrame:
    name, word, record = map(as_text, batch.columns(["class", "alert", RECORD]))
    alert = word.str.to_lowercase().replace_strict(_MEANINGS, default=None, return_dtype=pl.Boolean)
    _refuse_any(alert.is_null(), word, batch, "true or false")
    # A spreadsheet rounds an id that happens to look like a number.
    is_id = record.str.contains("^[0-9a-fA-F]{32}$").fill_null(False)
    _refuse_any(alert & ~is_id, record, batch, "ids of 32 hexadecimal digits")
    score = typed(batch, {"score": "number"}).to_series()
    is_odd = alert & ~score.is_between(0, 1).fill_null(False)
    _refuse_any(is_odd, as_text(batch.columns(["score"]).to_series()), batch, "numbers from 0 to 1")
    return pl.DataFrame([score, name, record.str.to_lowercase()]).filter(alert)


class _Join:
    """Alerts and their entries in the map, joined in a scratch database."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database, self._prefixes = database, bytearray(16**_PREFIX_DIGITS)
        self._files: set[bytes] = set()
        self._types: dict[str, set[type]] = {"file": set(), "row": {int}}
        database.execute("CREATE TABLE alerts (score REAL, class TEXT, record TEXT)")
        database.execute("CREATE TABLE entries (record TEXT PRIMARY KEY, line BLOB)")

    def add_alerts(self, alerts: pl.DataFrame) -> None:
        self._database.executemany("INSERT INTO alerts VALUES (?, ?, ?)", alerts.iter_rows())
        for prefix in alerts[RECORD].str.head(_PREFIX_DIGITS).str.to_integer(base=16):
            self._prefixes[prefix] = 1

    def _wanted(self, path: Path) -> Iterator[tuple[str, bytes]]:
        for record, file, line in entries(path):
            self._files.add(file)
            with suppress(ValueError):  # a torn line, whose code was never sent
                if self._prefixes[int(record[:_PREFIX_DIGITS], 16)]:
                    json.loads(line)
                    yield record.decode(), line

    def add_map(self, path: Path) -> None:
        self._database.executemany(
            "INSERT OR IGNORE INTO entries VALUES (?, ?)", self._wanted(path)
        )

    def _matches(self) -> sqlite3.Cursor:
        return self._database.execute(
            "SELECT score, class, line FROM alerts CROSS JOIN entries USING (record) "
            "ORDER BY alerts.rowid"
        )

    def _schema(self) -> dict[str, type[pl.DataType]]:
        """Of all the entries, as the map may hold flows of several layouts."""
        for *_, line in self._matches():
            for key, value in json.loads(line).items():
                kinds = self._types.setdefault(key, set())
                kinds.update([] if value is None else [type(value)])
        known = {key: _TYPES.get(frozenset(kinds), pl.String) for key, kinds in self._types.items()}
        return {RECORD: pl.String} | known

    def traced(self) -> Iterator[pl.DataFrame]:
        """At least one frame."""
        schema, matches = self._schema(), self._matches()
        names = distinct_names(json.loads(b'"%b"' % file) for file in self._files if file)
        while True:
            rows = matches.fetchmany(_ROWS_AT_ONCE)
            flows = pl.DataFrame(schema=schema)
            if rows:
                flows = pl.read_ndjson(b"\n".join(line.strip() for *_, line in rows), schema=schema)
            verdicts = {
                "score": pl.Series([row[0] for row in rows], dtype=pl.Float64),
                "alert": pl.repeat(True, len(rows), eager=True),
                "class": pl.Series([row[1] for row in rows], dtype=pl.String),
            }
            yield pl.DataFrame(verdicts).hstack(flows.with_columns(pl.col("file").replace(names)))
            if len(rows) < _ROWS_AT_ONCE:
                return


def trace_alerts(scores: Flows, path: Path) -> Iterator[pl.DataFrame]:
    """The alerts among the service's scores, each with its flow's file, row and identifiers."""
    if not (path.is_file() and path.stat().st_size and Output(path, RECORD_MAP).is_own()):
        raise InputError(f"{path} is not a record map; `hedgerow encode` says where it wrote one.")
    if holds_codes(scores) and "alert" not in scores.first.frame.columns:
        raise InputError("These are codes; trace the scores that `hedgerow score` makes of them.")
    with closing(sqlite3.connect("")) as database:  # which lies on disk, and has no name there
        join, unknown = _Join(database), 0
        for batch in scores.batches():
            join.add_alerts(alerts := _alerts(batch))
            unknown += alerts.height
        join.add_map(path)
        for frame in join.traced():
            unknown -= frame.height
            yield frame
    if unknown:
        log.warning(f"{unknown:,} alerts are not in {path.name}, and were left out.")
