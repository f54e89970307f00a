"""Messages for a person, through Apprise. Each URL has a queue and a thread of its own."""

import hashlib
import json
import logging
import os
import re
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from typing import Self

import apprise

from hedgerow.core.errors import InputError, listed
from hedgerow.core.progress import log, printable
from hedgerow.gateway.delivery.sinks import Sink
from hedgerow.gateway.entries import Entry
from hedgerow.gateway.records import is_incident
from hedgerow.gateway.state import StateFile
from hedgerow.gateway.store.queues import Queued
from hedgerow.gateway.words import terms
from hedgerow.gateway.words.digest import take_digest
from hedgerow.gateway.words.directory import DeviceNames
from hedgerow.gateway.words.stories import tell
from hedgerow.incidents.alerts import SEVERITIES

URLS = "HEDGEROW_NOTIFY"
MAX_URLS = 20
_NOTICES = {
    "sensor-silent": "The sensor has gone quiet",
    "sensor-back": "The sensor is back",
    "queue-overflow": "Some of Hedgerow's messages were lost",
    "reload-failed": "Hedgerow could not reload",
}
_FIRST_RETRY, _LONGEST_RETRY = 2.0, 300.0
_BURST, _SECONDS_EACH = 5, 60.0  # after a burst, what has gathered goes out once a minute
_TOLD_AT_ONCE = 5
_DOT_IN_NAME = re.compile(r"(?<=\S)\.(?=[^\W\d])")


@dataclass(frozen=True)
class NotifyOptions:
    severity: str = "medium"
    digest: tuple[int, int] | None = (7, 0)  # the local hour and minute
    page: str | None = None

    @classmethod
    def of(cls, severity: str, digest: str, page: str | None) -> Self:
        clock = re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)", digest)
        if not clock and digest != "off":
            raise InputError(
                f"--digest takes a time such as 07:00, or off, not {listed([digest])}."
            )
        if page and not re.fullmatch(r"https?://\S+", page):
            raise InputError("--page-url takes an address such as http://gateway.local:8470.")
        return cls(severity, (int(clock[1]), int(clock[2])) if clock else None, page)


def read_urls(path: Path | None) -> list[str]:
    if path and ":/" in str(path):
        raise InputError(
            "Other users can read a command line, and Apprise URLs hold secrets; "
            f"give --notify a file with one URL to a line, or set {URLS}."
        )
    text = path.read_text("utf-8-sig", "replace") if path else "\n".join(os.environ[URLS].split())
    lines = (line.strip() for line in text.splitlines())
    urls = list(dict.fromkeys(line for line in lines if line and not line.startswith("#")))
    if not 0 < len(urls) <= MAX_URLS:
        raise InputError(f"{path.name if path else URLS} must hold 1 to {MAX_URLS} Apprise URLs.")
    return urls


def _inert(text: str) -> str:
    """A chat program would turn an attacker's name into a link, a preview or a mention."""
    text = re.sub(r"[][<>`]", " ", printable(text)).replace("@", "(at)").replace("://", "[:]//")
    return _DOT_IN_NAME.sub("[.]", text)


def _message(title: str, lines: Sequence[str], rank: int, link: str | None = None) -> str:
    body = "\n".join([*map(_inert, lines), *filter(None, [link])])
    return json.dumps({"title": _inert(title), "body": body, "rank": rank})


def _gathered(texts: Sequence[str]) -> tuple[str, str, int]:
    """One title, body and rank for all that waits."""
    messages = sorted(map(json.loads, texts), key=lambda one: -one["rank"])
    worst, rest = messages[0], len(messages) - _TOLD_AT_ONCE
    if len(messages) == 1:
        return worst["title"], worst["body"], worst["rank"]
    parts = [f"{one['title']}\n{one['body']}" for one in messages[:_TOLD_AT_ONCE]]
    parts += [f"And {rest:,} more, which the page lists."] * (rest > 0)
    return f"{worst['title']}, and {len(messages) - 1:,} more", "\n\n".join(parts), worst["rank"]


class NotificationSink(Sink):
    def __init__(self, url: str, options: NotifyOptions) -> None:
        logging.getLogger("apprise").disabled = True  # it quotes URLs, with their secrets
        self._apprise, self._options = apprise.Apprise(), options
        scheme = printable(url.partition("://")[0][:20]) if "://" in url else ""
        if not self._apprise.add(url):
            raise InputError(f"Apprise does not understand a notification URL ({scheme}://...).")
        if "overflow=" not in url:  # a service refuses a long message, which would block the queue
            self._apprise[0].overflow_mode = apprise.OverflowMode.SPLIT
        self.name = f"notify-{scheme}-{hashlib.sha256(url.encode()).hexdigest()[:6]}"
        self._sending: list[int] = []
        self._results: SimpleQueue[bool] = SimpleQueue()
        self._retry_at = self._retry_after = self._paid_until = 0.0

    def _link(self, path: str = "") -> str | None:
        return f"{self._options.page.rstrip('/')}/{path}" if self._options.page else None

    def _is_news(self, entry: Entry, earlier: Entry | None) -> bool:
        if entry.rank < SEVERITIES.index(self._options.severity):
            return False
        return earlier is None or entry.rank > earlier.rank

    def select(self, records: Sequence[str], state: StateFile) -> list[str]:
        """An incident is told when it opens, and again only if it becomes more severe."""
        messages, directory = [], None
        latest: dict[str, Entry] = {}
        for record in records:
            if not is_incident(record):
                notice = json.loads(record)
                if title := _NOTICES.get(notice["event"]["action"]):
                    messages.append(_message(title, [notice["message"]], 1, self._link()))
                continue
            entry = Entry.of(record)
            if self._is_news(entry, latest.get(entry.id) or state.history.last_sent(entry.id)):
                story = tell(entry, directory := directory or DeviceNames(state))
                title = f"{terms.URGENCY[entry.severity]}: {story.title}"
                link = self._link(f"incidents/{entry.id}")
                messages.append(_message(title, [story.happened, story.advice], entry.rank, link))
            latest[entry.id] = entry
        return messages

    def scheduled(self, state: StateFile) -> list[str]:
        digest = self._options.digest and take_digest(state, self.name, *self._options.digest)
        return [_message(digest[0], digest[1:], 0, self._link())] if digest else []

    def _notify(self, title: str, body: str, rank: int) -> None:
        kinds, has_arrived = apprise.NotifyType, False
        kind = (kinds.INFO, kinds.WARNING, kinds.FAILURE, kinds.FAILURE)[rank]
        try:
            has_arrived = bool(self._apprise.notify(body, title, kind, apprise.NotifyFormat.TEXT))
        finally:
            self._results.put(has_arrived)

    def send(self, oldest: list[Queued]) -> list[int]:
        now = time.monotonic()
        if not self._sending:
            is_paced = not self.is_ending and self._paid_until - now > (_BURST - 1) * _SECONDS_EACH
            if now >= self._retry_at and not is_paced:
                self._sending = [number for number, _ in oldest]
                message = _gathered([text for _, text in oldest])
                threading.Thread(target=self._notify, args=message, daemon=True).start()
            return []
        if self._results.empty():
            return []
        sent, self._sending = self._sending, []
        if self._results.get():
            self._retry_after, self._paid_until = 0, max(self._paid_until, now) + _SECONDS_EACH
            return sent
        if not self._retry_after:
            log.warning(f"{self.name} did not take a notification, which waits in the queue.")
        self._retry_after = min(2 * self._retry_after or _FIRST_RETRY, _LONGEST_RETRY)
        self._retry_at = now + self._retry_after
        return []
