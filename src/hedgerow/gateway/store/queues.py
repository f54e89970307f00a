"""For each sink, the records that it has yet to take."""

from collections.abc import Iterable, Sequence

from hedgerow.gateway.store.database import Database

SCHEMA = """
CREATE TABLE queue (
  number INTEGER PRIMARY KEY AUTOINCREMENT, sink TEXT NOT NULL, record TEXT NOT NULL
);
CREATE INDEX queue_by_sink ON queue (sink, number);
CREATE TABLE dropped (sink TEXT PRIMARY KEY, records INTEGER NOT NULL);
"""

Queued = tuple[int, str]


class Queues:
    def __init__(self, database: Database) -> None:
        self._db = database

    def add(self, sink: str, records: Sequence[str], limit: int | None) -> int:
        """Returns how many old records were dropped to make room."""
        rows = ((sink, record) for record in records)
        self._db.executemany("INSERT INTO queue (sink, record) VALUES (?, ?)", rows)
        if not records or limit is None or (excess := self.waiting(sink) - limit) <= 0:
            return 0
        self.remove(number for number, _ in self.oldest(sink, excess))
        self._db.execute("REPLACE INTO dropped VALUES (?, ?)", [sink, self.dropped(sink) + excess])
        return excess

    def waiting(self, sink: str) -> int:
        return int(self._db.one("SELECT count(*) FROM queue WHERE sink = ?", sink))

    def oldest(self, sink: str, most: int) -> list[Queued]:
        query = "SELECT number, record FROM queue WHERE sink = ? ORDER BY number LIMIT ?"
        return self._db.rows(query, sink, most)

    def remove(self, numbers: Iterable[int]) -> None:
        with self._db.transaction():
            self._db.executemany("DELETE FROM queue WHERE number = ?", ([one] for one in numbers))

    def dropped(self, sink: str) -> int:
        """Records lost to an overflow that has not been reported yet."""
        return int(self._db.one("SELECT records FROM dropped WHERE sink = ?", sink) or 0)

    def forget_dropped(self, sink: str) -> None:
        self._db.execute("DELETE FROM dropped WHERE sink = ?", [sink])
