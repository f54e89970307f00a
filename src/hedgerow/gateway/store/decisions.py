"""What the operator has decided: verdicts and their rules, names, and reviews of flagged habits.

Each decision is one transaction, which is on the disk before anyone is told that it was taken.
"""

import time
import unicodedata

from hedgerow.core.errors import InputError, listed
from hedgerow.gateway.entries import Verdict
from hedgerow.gateway.rules import MAX_NAME, AllowRule
from hedgerow.gateway.store.database import Database

SCHEMA = """
CREATE TABLE rules (incident TEXT PRIMARY KEY, rule TEXT NOT NULL, made REAL NOT NULL);
CREATE TABLE names (name TEXT PRIMARY KEY, device TEXT NOT NULL, is_current INTEGER NOT NULL);
CREATE TABLE reviews (flag TEXT PRIMARY KEY, is_approved INTEGER NOT NULL);
"""

MAX_RULES = 5_000


class Decisions:
    def __init__(self, database: Database) -> None:
        self._db = database

    def mark(self, incident: str, verdict: Verdict | None, rule: AllowRule | None = None) -> None:
        """Replaces any earlier verdict and its rule. With no verdict, it undoes them."""
        db, now = self._db, time.time()
        with db.transaction():
            db.execute("DELETE FROM rules WHERE incident = ?", [incident])
            if rule and db.one("SELECT count(*) FROM rules") >= MAX_RULES:
                raise InputError(f"There are {MAX_RULES:,} rules, the limit; undo an old one.")
            if rule:
                text = rule.model_dump_json(exclude_defaults=True)
                db.execute("INSERT INTO rules VALUES (?, ?, ?)", [incident, text, now])
            db.execute(
                "UPDATE incidents SET verdict = ?, decided = ? WHERE id = ?",
                [verdict, now if verdict else None, incident],
            )

    def rules(self, most: int = MAX_RULES, skip: int = 0) -> dict[str, AllowRule]:
        """By the incident that each was made for, the latest first."""
        query = "SELECT incident, rule FROM rules ORDER BY made DESC LIMIT ? OFFSET ?"
        found = self._db.rows(query, most, skip)
        return {incident: AllowRule.model_validate_json(text) for incident, text in found}

    def rule_of(self, incident: str) -> AllowRule | None:
        text = self._db.one("SELECT rule FROM rules WHERE incident = ?", incident)
        return AllowRule.model_validate_json(text) if text else None

    def name(self, device: str, name: str) -> None:
        """An empty name removes it. A former name is kept, as the allow-list may use it."""
        db, name = self._db, " ".join(unicodedata.normalize("NFC", name).split())
        if (
            len(name) > MAX_NAME
            or not name.replace("\u200c", "").replace("\u200d", "").isprintable()
        ):
            raise InputError(f"A name is plain text of up to {MAX_NAME} characters.")
        with db.transaction():
            owner = db.one("SELECT device FROM names WHERE name = ? AND is_current", name)
            if owner not in (None, device):
                raise InputError(f"Another device is already called {listed([name])}.")
            db.execute("UPDATE names SET is_current = 0 WHERE device = ?", [device])
            if name:
                db.execute("REPLACE INTO names VALUES (?, ?, 1)", [name, device])

    def names(self) -> dict[str, str]:
        """Each device's present name."""
        return dict(self._db.rows("SELECT device, name FROM names WHERE is_current"))

    def devices_by_name(self) -> dict[str, str]:
        """Former names too."""
        return dict(self._db.rows("SELECT name, device FROM names"))

    def review(self, flag: str, is_approved: bool | None) -> None:
        if is_approved is None:
            self._db.execute("DELETE FROM reviews WHERE flag = ?", [flag])
        else:
            self._db.execute("REPLACE INTO reviews VALUES (?, ?)", [flag, is_approved])

    def reviews(self) -> dict[str, bool]:
        return {
            flag: bool(is_approved) for flag, is_approved in self._db.rows("SELECT * FROM reviews")
        }
