"""The devices, and their traffic by the hour. `watch` writes them, so `serve` needs no model."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from hedgerow.gateway.store.database import Database

SCHEMA = """
CREATE TABLE devices (
  id TEXT PRIMARY KEY, address TEXT NOT NULL, host_name TEXT, heard REAL, flags TEXT, summary TEXT
);
CREATE TABLE activity (
  device TEXT NOT NULL, hour INTEGER NOT NULL, flows INTEGER NOT NULL,
  sent REAL NOT NULL, received REAL NOT NULL, UNIQUE (device, hour)
);
CREATE TABLE watched (hour INTEGER NOT NULL UNIQUE);
"""

MAX_STRANGERS = 500  # devices that the model does not know
MAX_DEVICE_HOURS, MAX_WATCHED_HOURS = 500_000, 100_000

Total = Literal["flows", "sent", "received"]


@dataclass(frozen=True)
class DeviceRow:
    id: str
    address: str
    host_name: str | None
    heard: float | None
    is_known: bool


class Devices:
    def __init__(self, database: Database) -> None:
        self._db = database

    def describe(self, summaries: Sequence[dict[str, Any]]) -> None:
        """Replaces what the model says. An address that was seen since training is kept."""
        self._db.execute("UPDATE devices SET flags = NULL, summary = NULL")
        self._db.executemany(
            "INSERT INTO devices VALUES (?1, ?2, ?3, NULL, ?4, ?5) "
            "ON CONFLICT (id) DO UPDATE SET host_name = ?3, flags = ?4, summary = ?5",
            (
                (
                    *(one[key] for key in ("id", "address", "host_name")),
                    json.dumps(one["flags"]) if one["flags"] else None,
                    json.dumps(one),
                )
                for one in summaries
            ),
        )

    def hear(self, heard: Iterable[tuple[str, str, float]], answered: dict[str, float]) -> None:
        """Takes each sender's id, its address and the time; and when other devices answered."""
        self._db.executemany(
            "INSERT INTO devices (id, address, heard) VALUES (?1, ?2, ?3) "
            "ON CONFLICT (id) DO UPDATE SET address = ?2, heard = ?3",
            heard,
        )
        self._db.executemany(
            "UPDATE devices SET heard = max(?2, coalesce(heard, 0)) WHERE id = ?1", answered.items()
        )
        self._db.execute(
            "DELETE FROM devices WHERE id IN (SELECT id FROM devices WHERE summary IS NULL "
            "AND id NOT IN (SELECT device FROM names WHERE is_current) "
            "ORDER BY heard DESC LIMIT -1 OFFSET ?)",
            [MAX_STRANGERS],
        )

    def announce(self, device: str, host_name: str) -> None:
        """What a device that the model does not know calls itself."""
        query = "UPDATE devices SET host_name = ? WHERE id = ? AND summary IS NULL"
        self._db.execute(query, [host_name, device])

    def count(self, hours: Iterable[tuple[str, int, int, float, float]]) -> None:
        """Adds flows, bytes sent and bytes received to a device's hour."""
        self._db.executemany(
            "INSERT INTO activity VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (device, hour) DO UPDATE "
            "SET flows = flows + ?3, sent = sent + ?4, received = received + ?5",
            hours,
        )
        self._db.keep_latest("activity", MAX_DEVICE_HOURS)

    def mark_watched(self, hours: Iterable[int]) -> None:
        self._db.executemany("INSERT OR IGNORE INTO watched VALUES (?)", ([one] for one in hours))
        self._db.keep_latest("watched", MAX_WATCHED_HOURS)

    def all(self) -> dict[str, DeviceRow]:
        query = "SELECT id, address, host_name, heard, summary IS NOT NULL FROM devices"
        return {row[0]: DeviceRow(*row) for row in self._db.rows(query)}

    def summary(self, device: str) -> dict[str, Any] | None:
        """As `hedgerow devices --json` gives it."""
        text = self._db.one("SELECT summary FROM devices WHERE id = ?", device)
        return json.loads(text) if text else None

    def callers(self, device: str) -> list[str]:
        """The devices that normally open connections to this one."""
        query = "SELECT id, summary FROM devices WHERE instr(summary, ?)"
        return [
            caller
            for caller, text in self._db.rows(query, json.dumps(device))
            if any(
                device in one["peers"] and not one["serves"] for one in json.loads(text)["services"]
            )
        ]

    def flags(self) -> list[dict[str, Any]]:
        """What training flagged, each with its `device`."""
        found = self._db.rows("SELECT id, flags FROM devices WHERE flags IS NOT NULL")
        return [flag | {"device": device} for device, text in found for flag in json.loads(text)]

    def by_hour(self, device: str, total: Total, first: int, last: int) -> dict[int, float]:
        query = f"SELECT hour, {total} FROM activity WHERE device = ? AND hour BETWEEN ? AND ?"
        return dict(self._db.rows(query, device, first, last))

    def hours_watched(self, first: int, last: int) -> int:
        """How many of these hours have any flow."""
        query = "SELECT count(*) FROM watched WHERE hour BETWEEN ? AND ?"
        return int(self._db.one(query, first, last))
