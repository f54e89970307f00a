"""What each form does. An action returns the address to show next."""

from collections.abc import Callable
from urllib.parse import urlencode

from starlette.exceptions import HTTPException

from hedgerow.gateway.rules import narrowest_rule
from hedgerow.gateway.web.pages import Visit

_DAYS = {"": None, "1": 1, "7": 7, "30": 30}


def mark(visit: Visit) -> str:
    state, given = visit.state, visit.given
    with state.db.transaction():  # so that the incident cannot grow between the check and the rule
        entry = visit.entry()
        match given.get("verdict"):
            case "harmless" if given.get("seen") != entry.outline():
                return f"/incidents/{entry.id}?grown=1"
            case "harmless" if given.get("days", "") in _DAYS:
                rule = narrowest_rule(entry, _DAYS[given.get("days", "")])
                state.decisions.mark(entry.id, "harmless", rule)
            case "real":
                state.decisions.mark(entry.id, "real")
            case "undo":
                state.decisions.mark(entry.id, None)
            case _:
                raise HTTPException(400, "That is not one of the choices.")
    return f"/incidents/{entry.id}#decision"


def name(visit: Visit) -> str:
    device = visit.device_id()
    visit.state.decisions.name(device, visit.given.get("name", ""))
    return f"/device?{urlencode({'id': device, 'saved': 1})}"


def review(visit: Visit) -> str:
    answers, flag = {"fine": True, "report": False, "undo": None}, visit.given.get("flag")
    if visit.given.get("answer") not in answers or flag not in [one["id"] for one in visit.flags()]:
        raise HTTPException(400, "That is no longer up for review.")
    visit.state.decisions.review(str(flag), answers[visit.given["answer"]])
    return "/review"


def remove_rule(visit: Visit) -> str:
    """A rule may outlive its incident."""
    if visit.state.decisions.rule_of(incident := visit.given.get("incident", "")):
        visit.state.decisions.mark(incident, None)
    return "/rules"


ACTIONS: dict[str, Callable[[Visit], str]] = {
    "/incidents/{incident}": mark,
    "/device": name,
    "/review": review,
    "/rules": remove_rule,
}
