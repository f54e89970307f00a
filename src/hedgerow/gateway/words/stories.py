"""An incident as a title, what happened and what to do; and a rule as a list of conditions."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from hedgerow.gateway.entries import Entry
from hedgerow.gateway.rules import AllowRule
from hedgerow.gateway.words import terms
from hedgerow.gateway.words.directory import DeviceNames
from hedgerow.incidents.alerts import MANY, MAX_LISTED


@dataclass(frozen=True)
class Story:
    title: str
    happened: str
    advice: str

    def filled(self, parts: Mapping[str, str]) -> "Story":
        return Story(*(text.format_map(parts) for text in (self.title, self.happened, self.advice)))


_NEVER = "It has never done so before."
_USUAL = "Normally that is {at_most}."
_INFECTED = "unplug it, and reset it to its factory settings before it goes back on."
_SCAN = Story(
    "{who} is searching the network",
    "{who} tried {peak}, using {services}. " + _USUAL + " This is how malware looks for victims.",
    "If nobody ran a network scan from it, " + _INFECTED,
)
_FLOOD = Story(
    "{who} is flooding the network",
    "{who} sent {peak} to {peers}. " + _USUAL,
    "Restart it. If that does not stop it, unplug it: it is faulty, or someone is misusing it.",
)
_STORIES = {
    "new-write": Story(
        "{who} sent a command to {peers}",
        "{who} sent a Modbus write to {peers}. " + _NEVER,
        "If nobody reconfigured it, unplug it and check {peers}.",
    ),
    "dns-tunnel": Story(
        "{who} may be smuggling data out",
        "{who} looked up a stream of made-up names{under}, {peak}. "
        "That is a way to slip data past a firewall.",
        "Unless its maker says that this is normal, " + _INFECTED,
    ),
    "brute-force": Story(
        "{who} may be guessing passwords",
        "{who} made {peak} to {peers}, using {services}. " + _USUAL,
        "Unless a changed password has left it retrying, unplug it and change the password "
        "on {peers}.",
    ),
    "fan-out": _SCAN,
    "scan": _SCAN,
    "rate": _FLOOD,
    "flood": _FLOOD,
    "leak": Story(
        "{who} is sending far more than usual",
        "{who} sent {peak} to {peers}. " + _USUAL,
        "If nobody set up a backup or a video feed on it, unplug it and change its passwords.",
    ),
    "new-device": Story(
        "A new device joined: {who}",
        "{who} was not on the network when Hedgerow learnt what is normal. It used {services}.",
        "If it is yours, give it a name and mark this harmless. If nobody knows it, change the "
        "Wi-Fi password and look for anything that was plugged in.",
    ),
    "new-service": Story(
        "{who} did something new",
        "{who} used {services} to reach {peers}. " + _NEVER,
        "An update or a new setting can cause this. If there was neither, unplug it.",
    ),
    "beacon": Story(
        "{who} keeps calling a stranger",
        "{who} has contacted {peers} again and again, and never used to. "
        "Infected devices do this to fetch their orders.",
        "If that is not its maker or a service that you set up, " + _INFECTED,
    ),
    "new-peer": Story(
        "{who} talked to someone new",
        "{who} contacted {peers}, using {services}. " + _NEVER,
        "If you know who that is, mark this harmless. If not, check the settings of {who}.",
    ),
    "new-command": Story(
        "{who} asked {peers} something new",
        "{who} sent {peers} a Modbus request that it has never sent before{details}.",
        "If nobody reconfigured it, unplug it: someone may be exploring your controls.",
    ),
    "new-topic": Story(
        "{who} used a new message channel",
        "{who} used an MQTT topic that it has never used before{details}.",
        "If nobody reconfigured it, unplug it and check whatever that topic controls.",
    ),
    "failures": Story(
        "{who} keeps failing to connect",
        "{who} had {peak}, trying to reach {peers}. " + _USUAL,
        "Check that {peers} and your Internet link are working. If they are, unplug {who}.",
    ),
    "size": Story(
        "{who} sent an unusual amount",
        "{who} sent {peak} to {peers} in one go. " + _USUAL,
        "If nobody asked it for a backup, a log or a recording, unplug it.",
    ),
    "download": Story(
        "{who} downloaded something large",
        "{who} received {peak} from {peers} in one go. " + _USUAL,
        "This is usually a software update. If that is its maker, mark this harmless.",
    ),
    "silence": Story(
        "{who} went quiet",
        "Nothing was heard from {who} for {peak}. Its longest usual gap is {usual}.",
        "Check its power, battery and signal, and that it is still where you left it.",
    ),
}
_STILL_SILENT = replace(
    _STORIES["silence"],
    title="{who} has gone quiet",
    happened="Nothing has been heard from {who} since {since}. Its longest usual gap is {usual}.",
)
_CLOSE_IT = "Unless you set this up, turn off port forwarding and UPnP for it on your router"
_REACHED = Story(
    "{who} was reached from outside",
    "{peers} connected to {who} from outside the farm, using {services}. That is new.",
    _CLOSE_IT + ", and change its password.",
)
_BESIEGED = Story(
    "{who} is getting unusual traffic from outside",
    "{who} had {peak} from outside the farm, from {peers}, using {services}. " + _USUAL,
    _CLOSE_IT + ", and make sure that its password is strong.",
)
_FROM_OUTSIDE = dict.fromkeys(("new-service", "new-peer", "beacon"), _REACHED)
_FROM_OUTSIDE |= dict.fromkeys(
    ("brute-force", "fan-out", "scan", "rate", "flood", "failures"), _BESIEGED
)
_FROM_OUTSIDE |= dict.fromkeys(
    ("new-write", "new-command", "new-topic"),
    Story(
        "{who} was sent a command from outside",
        "{peers} sent {who} a command from outside the farm{details}. That is new.",
        _CLOSE_IT + ", and check {who} and whatever it controls.",
    ),
)
_MANY = Story(
    "Many devices raised the same alert",
    "{count} raised the alert “{kind}” together. One device may be forging addresses.",
    "Unplug recently added equipment, one piece at a time, until it stops.",
)
_OTHER = Story(
    "{who} raised the alert “{kind}”",
    "{who} had {flows} with {peers}, using {services}, that Hedgerow classed as “{kind}”.",
    "If nobody can explain it, unplug the device and show this page to whoever runs your network.",
)
_DOUBTS = {
    "beacon": Story(
        "{who} calls out like clockwork",
        "It contacts {peer} at steady intervals, using {service}.",
        "That is normal if it is the maker, or a service that you use.",
    ),
    "scan": Story(
        "{who} searches the network",
        "It tries many addresses or ports, using {service}.",
        "That is normal for a tool that manages your network, but not for a sensor.",
    ),
    "exposed": Story(
        "{who} is open to the Internet",
        "It answers connections from outside the farm, using {service}.",
        "That is normal only if you set up remote access to it.",
    ),
    "abused": Story(
        "{who} uses a service that malware favours",
        "It uses {service}.",
        "That is normal only for some old equipment.",
    ),
    "failing": Story(
        "{who} keeps failing to connect",
        "Most of its attempts to reach {peer}, using {service}, get no answer.",
        "That is normal if it is looking for something that you have removed.",
    ),
    "odd": Story(
        "{who} is the odd one out",
        "It contacts {peer}, using {service}. Other devices of its kind do not.",
        "That is normal if you set this one up differently.",
    ),
}
_KINDS = {
    "new-write": "Modbus writes",
    "dns-tunnel": "many new name look-ups",
    "brute-force": "repeated logins",
    "fan-out": "searching the network",
    "scan": "searching the network",
    "rate": "bursts of traffic",
    "flood": "bursts of traffic",
    "leak": "sending a lot",
    "new-device": "being new here",
    "new-service": "a new service",
    "beacon": "repeated contact",
    "new-peer": "a new contact",
    "new-command": "Modbus requests",
    "new-topic": "a new MQTT topic",
    "failures": "failed connections",
    "size": "a large transfer",
    "silence": "going quiet",
}


def _template(entry: Entry) -> Story:
    if entry.device_id == MANY:
        return _MANY
    if not entry.is_novelty:
        meaning = terms.attack(entry.kind)
        return replace(_OTHER, happened=f"{_OTHER.happened} {meaning}".strip())
    if entry.is_silent and entry.evidence:
        return _STILL_SILENT
    is_download = entry.evidence and entry.evidence.measure == "bytes received"
    story = _STORIES.get("download" if is_download else entry.kind, _OTHER)
    story = _FROM_OUTSIDE.get(entry.kind, story) if entry.inbound else story
    # An incident that an earlier release opened has no evidence.
    return _OTHER if "{peak}" in story.happened and not entry.evidence else story


def tell(entry: Entry, directory: DeviceNames) -> Story:
    count = entry.peer_count if len(entry.peers) >= MAX_LISTED else 0
    details = terms.joined(entry.details)
    parts = {
        "who": directory.subject(entry),
        "peers": directory.several(entry.peers, count, most=2) or "another host",
        "services": terms.joined(list(map(terms.service, entry.services))) or "the network",
        "details": f" ({details})" if details else "",
        "under": f" under {details}" if details else "",
        "flows": terms.counted(entry.flows, "connection"),
        "count": terms.counted(entry.peer_count, "device"),
        "kind": entry.kind,
        "since": terms.when(entry.start),
    }
    if evidence := entry.evidence:
        parts["peak"] = terms.amount(evidence.measure, evidence.peak) + terms.within(
            evidence.window
        )
        parts["usual"] = terms.amount(evidence.measure, evidence.usual)
        parts["at_most"] = f"at most {parts['usual']}" if round(evidence.usual) else "none at all"
    return _template(entry).filled(parts)


def doubt(flag: Mapping[str, str], directory: DeviceNames) -> Story:
    """A habit that training flagged."""
    parts = {
        "who": directory.name(flag["device"]),
        "peer": directory.name(flag["peer"]) if flag["peer"] else "others",
        "service": terms.service(flag["service"]) if flag["service"] else "the network",
    }
    return _DOUBTS[flag["reason"]].filled(parts)


def conditions(rule: AllowRule, directory: DeviceNames) -> list[tuple[str, str]]:
    """A label and a phrase for each thing that the rule asks."""

    def any_of(items: list[str]) -> str:
        return terms.joined(items, most=100, last="or")

    def service(text: str) -> str:
        return f"{name} ({text})" if " port" not in (name := terms.service(text)) else name

    side = {"inside": "anyone on the farm", "outside": "anyone outside the farm", None: ""}
    limits = [
        terms.amount(one.measure, one.most)
        + (one.measure.removeprefix("bytes") if one.measure.startswith("bytes") else "")
        + terms.within(one.window)
        for one in rule.limits or ()
    ]
    if rule.flow_bytes:
        limits.append(f"{terms.size(rule.flow_bytes)} in one connection")
    if rule.flows_per_minute:
        limits.append(f"{terms.counted(rule.flows_per_minute, 'connection')} in a minute")
    found = {
        "Device": directory.name(rule.device) if rule.device else "any",
        "Allowed": any_of([_KINDS.get(kind, kind) for kind in rule.kind or ()]) or "any alert",
        "Only from" if rule.inbound else "Only with": (
            any_of([directory.name(peer) for peer in rule.peer or ()]) or side[rule.side]
        ),
        "Only using": any_of(list(map(service, rule.service or ()))),
        "Only for": any_of(rule.detail or []),
        "Up to": "; ".join(limits),
        "Only if": f"it began by {terms.stamp(rule.began_by.timestamp())}" if rule.began_by else "",
        "Expired" if rule.has_expired() else "Until": (
            terms.when(rule.expires.timestamp()) if rule.expires else ""
        ),
        "Note": rule.note,
    }
    return [(label, phrase) for label, phrase in found.items() if phrase]
