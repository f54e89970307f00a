"""The daily digest. It comes on quiet days too, so that its absence means something."""

import time
from datetime import timedelta

from hedgerow.core.quantities import DAY
from hedgerow.gateway.state import StateFile
from hedgerow.gateway.store.history import WAITING, Selection
from hedgerow.gateway.words import terms
from hedgerow.gateway.words.directory import DeviceNames
from hedgerow.gateway.words.status import Status
from hedgerow.gateway.words.stories import tell

_LISTED = 8


def _lines(state: StateFile, since: float) -> list[str]:
    status, directory, history = Status.of(state), DeviceNames(state), state.history
    recent = Selection(written_after=since)
    heard = sum((device.heard or 0) >= since for device in directory.devices.values())
    lines = [f"Hedgerow's daily summary: {status.headline}"]
    lines += [". ".join(status.blindness)] if status.blindness else []
    lines.append(
        f"Since {terms.when(since)}: {terms.counted(history.count(recent), 'incident')}, "
        f"and {terms.counted(heard, 'device')} heard."
    )
    # What is new comes first, or old incidents that nobody marks would hide it.
    new = history.entries(Selection(written_after=since, waiting=True), _LISTED, worst=True)
    shown = {one.id: one for one in [*new, *history.entries(WAITING, _LISTED, worst=True)]}
    listed = list(shown.values())[:_LISTED]
    lines += [f"- {terms.URGENCY[one.severity]}: {tell(one, directory).title}" for one in listed]
    if rest := sum(status.waiting.values()) - len(listed):
        lines.append(f"- And {rest:,} more.")
    return lines


def take_digest(state: StateFile, sink: str, hour: int, minute: int) -> list[str] | None:
    """Its title and lines, if one is due. Call it in the transaction that queues them."""
    now, fact = time.time(), f"digest of {sink}"
    today = terms.local(now).replace(hour=hour, minute=minute, second=0, microsecond=0)
    due = (today if today.timestamp() <= now else today - timedelta(1)).timestamp()
    last = state.db.fact(fact)
    if last is not None and due <= last <= now + DAY:  # further ahead, the clock was wrong
        return None
    state.db.set_fact(fact, now)
    return _lines(state, last) if last is not None and last < due else None
