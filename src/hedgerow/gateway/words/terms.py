"""Everyday terms for services, amounts and times."""

import re
import time
from collections.abc import Sequence
from datetime import date, datetime

from hedgerow.core.quantities import HOUR, MINUTE, WINDOW_NAMES, roughly, span

URGENCY = {"critical": "Act now", "high": "Look today", "medium": "Worth a look", "low": "Minor"}
_SERVICES = {
    "file transfer": ("tcp/20", "tcp/21", "udp/69"),
    "remote login": ("tcp/22",),
    "Telnet remote login": ("tcp/23", "tcp/2323"),
    "e-mail": ("tcp/25", "tcp/465", "tcp/587", "tcp/993"),
    "name look-ups": ("udp/53", "tcp/53", "tcp/853"),
    "address requests": ("udp/67", "udp/68", "udp/547"),
    "the web": ("tcp/80", "tcp/8080"),
    "the secure web": ("tcp/443", "udp/443", "tcp/8443"),
    "clock setting": ("udp/123",),
    "file sharing": ("tcp/139", "tcp/445", "tcp/2049"),
    "device monitoring": ("udp/161",),
    "Modbus machine control": ("tcp/502",),
    "video streaming": ("tcp/554",),
    "MQTT sensor messages": ("tcp/1883", "tcp/8883"),
    "CoAP sensor messages": ("udp/5683", "udp/5684"),
    "a LoRaWAN radio link": ("udp/1700",),
    "device discovery": ("udp/1900", "udp/3702", "udp/5353", "udp/5355", "udp/137"),
    "remote desktop": ("tcp/3389", "tcp/5900"),
    "Android remote control": ("tcp/5555",),
    "IRC chat": ("tcp/6667",),
    "printing": ("tcp/631", "tcp/9100"),
    "ping": ("icmp",),
}
_SERVICE_NAMES = {service: name for name, services in _SERVICES.items() for service in services}
_NOUNS = {
    "flows": "connection",
    "peers": "address",
    "targets": "address or port",
    "failures": "failed connection",
    "meetings": "contact",
    "messages": "message",
    "characters": "character",
}
_ATTACKS = {  # by what data sets call their classes
    "scan|recon": "a search for devices to break into",
    "flood|(?<![a-z])d?dos": "a flood of traffic, meant to knock a device out",
    "brute|password|dictionary": "guessing passwords",
    "beacon|c&c|backdoor|botnet": "an infected device fetching its orders",
    "mitm|spoof": "one device posing as another",
    "exploit|injection|xss|shellcode": "an attempt to break in through a flaw",
}
_LATEST_TIME = 253_402_100_000  # in the year 9999 in every time zone


def counted(count: float, noun: str) -> str:
    if round(count) != 1:
        words = noun.split(" or ")
        noun = " or ".join(word + ("es" if word.endswith("s") else "s") for word in words)
    return f"{round(count):,} {noun}"


def joined(items: Sequence[str], count: int = 0, most: int = 3, last: str = "and") -> str:
    """Such as "a, b, c and 5 others", where `count` says how many there are in all."""
    shown = list(dict.fromkeys(items))
    rest = max(count, len(shown)) - len(shown := shown[:most])
    shown += [counted(rest, "other")] if rest else []
    return f"{', '.join(shown[:-1])} {last} {shown[-1]}" if shown[1:] else "".join(shown)


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def service(text: str) -> str:
    if name := _SERVICE_NAMES.get(text):
        return name
    protocol, _, port = text.partition("/")
    if not port:
        return "another kind of traffic"
    return f"{protocol.upper()} port{'s' * (not port.isdecimal())} {port}"


def attack(name: str) -> str:
    """What a supervised model's class means, if its name tells."""
    meanings = (text for pattern, text in _ATTACKS.items() if re.search(pattern, name.lower()))
    return next((f"That means {text}." for text in meanings), "")


def size(amount: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if amount >= scale:
            return f"{roughly(amount / scale)} {unit}"
    return counted(amount, "byte")


def amount(measure: str, value: float) -> str:
    if measure.startswith("bytes"):
        return size(value)
    return span(value) if measure == "seconds" else counted(value, _NOUNS.get(measure, measure))


def measure_title(measure: str) -> str:
    titles = {"bytes sent": "Data sent", "bytes received": "Data received", "seconds": "Silence"}
    return titles.get(measure) or amount(measure, 2).removeprefix("2 ").capitalize()


def within(window: int) -> str:
    return f" in {WINDOW_NAMES.get(window) or span(window)}" if window else ""


def local(seconds: float) -> datetime:
    return datetime.fromtimestamp(min(max(seconds, 0), _LATEST_TIME))


def day(which: date) -> str:
    return f"{which.day} {which:%b %Y}"


def stamp(seconds: float) -> str:
    return f"{day(moment := local(seconds))} at {moment:%H:%M}"


def when(seconds: float) -> str:
    near = {0: "today", 1: "yesterday"}.get((date.today() - local(seconds).date()).days)
    return f"{near} at {local(seconds):%H:%M}" if near else stamp(seconds)


def ago(seconds: float) -> str:
    passed = time.time() - seconds
    if passed < -HOUR:  # a sensor's clock may be wrong
        return when(seconds)
    return "just now" if passed < 2 * MINUTE else f"{span(passed)} ago"
