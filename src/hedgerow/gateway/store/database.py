"""What every table needs of SQLite, and a small table of named facts."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

SCHEMA = "CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);"


class Database(sqlite3.Connection):
    def one(self, query: str, *values: object) -> Any:
        row = self.execute(query, values).fetchone()
        return row[0] if row else None

    def rows(self, query: str, *values: object) -> list[Any]:
        return self.execute(query, values).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """One that is begun inside another is part of it."""
        if self.in_transaction:
            yield
            return
        self.execute("BEGIN IMMEDIATE")
        with self:
            yield

    def fact(self, name: str, default: Any = None) -> Any:
        text = self.one("SELECT value FROM facts WHERE name = ?", name)
        return default if text is None else json.loads(text)

    def set_fact(self, name: str, value: object) -> None:
        self.execute("REPLACE INTO facts VALUES (?, ?)", [name, json.dumps(value)])

    def keep_latest(self, table: str, most: int) -> None:
        """By the order of writing, which a wrong date cannot upset."""
        newest = f"(SELECT max(rowid) FROM {table})"
        self.execute(f"DELETE FROM {table} WHERE rowid <= {newest} - ?", [most])
