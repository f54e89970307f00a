"""What each page shows. A page returns its template's name and values."""

import math
import re
import time
from collections.abc import Callable, Mapping
from datetime import date, datetime, timedelta
from functools import cached_property
from typing import Any

from starlette.exceptions import HTTPException

from hedgerow.core.errors import InputError
from hedgerow.core.quantities import DAY, HOUR
from hedgerow.gateway.entries import Entry
from hedgerow.gateway.rules import AllowRule, narrowest_rule
from hedgerow.gateway.state import StateFile
from hedgerow.gateway.store.history import WAITING, Selection
from hedgerow.gateway.web.charts import activity_chart, incident_charts
from hedgerow.gateway.words.directory import DeviceNames
from hedgerow.gateway.words.isolation import UNDO, isolating_rules
from hedgerow.gateway.words.status import Status

PER_PAGE = 50
_ON_HOME, _ON_DEVICE, _IN_SUMMARY, _DEVICES_PER_PAGE = 20, 10, 200, 500
_NOTICE_SECONDS = 3 * DAY
_FILTERS = {
    "all": Selection(),
    "waiting": WAITING,
    "real": Selection(verdict="real"),
    "harmless": Selection(verdict="harmless"),
}

Shown = tuple[str, dict[str, Any]]


class Visit:
    """One request. `given` holds the fields of its path, and of its query or form."""

    def __init__(self, state: StateFile, given: Mapping[str, str]) -> None:
        self.state, self.given = state, given

    @cached_property
    def directory(self) -> DeviceNames:
        return DeviceNames(self.state)

    @cached_property
    def page(self) -> int:
        text = self.given.get("page", "")
        return max(1, int(text)) if text.isdecimal() and len(text) < 7 else 1

    def entry(self) -> Entry:
        try:
            return self.state.history.find(self.given["incident"])
        except InputError as error:
            raise HTTPException(404, str(error)) from None

    def device_id(self) -> str:
        """A stranger may have left the list of devices, and still have incidents."""
        device = self.given.get("id", "")
        if device in self.directory.devices or self.state.history.count(Selection(device=device)):
            return device
        raise HTTPException(404, "There is no such device.")

    def flags(self) -> list[dict[str, Any]]:
        reviews = self.state.decisions.reviews()
        return [one | {"is_approved": reviews.get(one["id"])} for one in self.state.devices.flags()]


def home(visit: Visit) -> Shown:
    state = visit.state
    return "home", {
        "status": Status.of(state),
        "entries": state.history.entries(WAITING, _ON_HOME, worst=True),
        "unreviewed": sum(one["is_approved"] is None for one in visit.flags()),
        "notices": {
            action: message
            for action, (when, message) in state.db.fact("notices", {}).items()
            if action in ("drift", "reload-failed") and time.time() - when < _NOTICE_SECONDS
        },
    }


def incidents(visit: Visit) -> Shown:
    show, device = visit.given.get("show", "all"), visit.given.get("device")
    which = Selection(device=device) if device else _FILTERS.get(show, Selection())
    skip = PER_PAGE * (visit.page - 1)
    entries = visit.state.history.entries(which, PER_PAGE + 1, skip, worst=which.waiting)
    return "incidents", {
        "entries": entries[:PER_PAGE],
        "has_more": len(entries) > PER_PAGE,
        "query": {"device": device} if device else {"show": show},
    }


def incident(visit: Visit) -> Shown:
    entry = visit.entry()
    return "incident", {
        "entry": entry,
        "charts": incident_charts(visit.state, entry),
        "rule": visit.state.decisions.rule_of(entry.id),
        "offered": narrowest_rule(entry),
        "isolation": isolating_rules(entry),
        "undo_isolation": UNDO,
    }


def devices(visit: Visit) -> Shown:
    directory, wanted = visit.directory, visit.given.get("find", "").strip()
    waiting = visit.state.history.tally(WAITING, "device")
    rows = [
        (device, name, *waiting.get(device.id, (0, -1)))
        for device in directory.devices.values()
        for name in [directory.name(device.id)]
        if wanted.casefold() in f"{name} {device.address} {device.id}".casefold()
    ]
    rows.sort(key=lambda row: (-row[3], not row[0].is_known, _natural(row[1])))
    skip = _DEVICES_PER_PAGE * (visit.page - 1)
    return "devices", {
        "rows": rows[skip : skip + _DEVICES_PER_PAGE],
        "has_more": len(rows) > skip + _DEVICES_PER_PAGE,
        "query": {"find": wanted},
        "has_baseline": any(one.is_known for one in directory.devices.values()),
    }


def _natural(name: str) -> str:
    """So that Sensor 2 comes before Sensor 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(8), name.casefold())


def device(visit: Visit) -> Shown:
    state, device_id = visit.state, visit.device_id()
    entries = state.history.entries(Selection(device=device_id), _ON_DEVICE + 1)
    return "device", {
        "id": device_id,
        "device": visit.directory.devices.get(device_id),
        "summary": state.devices.summary(device_id),
        "callers": state.devices.callers(device_id),
        "chart": activity_chart(state, device_id),
        "entries": entries[:_ON_DEVICE],
        "has_more": len(entries) > _ON_DEVICE,
        "flags": [one for one in visit.flags() if one["device"] == device_id],
    }


def review(visit: Visit) -> Shown:
    flags = sorted(visit.flags(), key=lambda one: one["is_approved"] is not None)
    skip = PER_PAGE * (visit.page - 1)
    return "review", {
        "flags": flags[skip : skip + PER_PAGE],
        "has_more": len(flags) > skip + PER_PAGE,
        "query": {},
    }


def rules(visit: Visit) -> Shown:
    skip = PER_PAGE * (visit.page - 1)
    made = list(visit.state.decisions.rules(PER_PAGE + 1, skip).items())
    written = visit.state.db.fact("allow_file", {}).get("allow", [])[skip:]
    return "rules", {
        "made": made[:PER_PAGE],
        "written": list(map(AllowRule.model_validate, written[:PER_PAGE])),
        "has_more": max(len(made), len(written)) > PER_PAGE,
        "query": {},
    }


def _days(given: Mapping[str, str]) -> tuple[date, date]:
    try:
        last = date.fromisoformat(given["to"]) if given.get("to") else date.today()
        first = date.fromisoformat(given["from"]) if given.get("from") else last - timedelta(29)
    except (ValueError, OverflowError):
        raise InputError("Give each date as year, month and day, such as 2025-03-31.") from None
    if not date(1970, 1, 2) <= first <= last < date(9999, 1, 1):
        raise InputError("The first day must come before the last, and after 1970.")
    return first, last


def summary(visit: Visit) -> Shown:
    state, (first, last) = visit.state, _days(visit.given)
    start, end = (
        datetime(*day.timetuple()[:3]).timestamp() for day in (first, last + timedelta(1))
    )
    which = Selection(between=(start, end))
    skip = _IN_SUMMARY * (visit.page - 1)
    entries = state.history.entries(which, _IN_SUMMARY + 1, skip, worst=True)
    hours = range(int(start // HOUR), math.ceil(min(end, time.time()) / HOUR))
    return "summary", {
        "first": first,
        "last": last,
        "hours": len(hours),
        "hours_watched": state.devices.hours_watched(hours.start, hours.stop - 1),
        "known": sum(one.is_known for one in visit.directory.devices.values()),
        "counts": state.history.outcomes(which),
        "entries": entries[:_IN_SUMMARY],
        "skipped": skip,
        "has_more": len(entries) > _IN_SUMMARY,
        "query": {"from": first, "to": last},
        "forgotten": state.history.forgotten,
        "now": time.time(),
    }


PAGES: dict[str, Callable[[Visit], Shown]] = {
    "/": home,
    "/incidents": incidents,
    "/incidents/{incident}": incident,
    "/devices": devices,
    "/device": device,
    "/review": review,
    "/rules": rules,
    "/summary": summary,
}
