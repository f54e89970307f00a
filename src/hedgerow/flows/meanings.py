"""What a column measures, in one small vocabulary. docs/profiles.md lists it.

What a sender can do to a column follows from its meaning: see `threat/actions.py`.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Literal, cast

Side = Literal["sender", "reply", "both"]

PAYLOAD = "payload bytes"
SIZES = (PAYLOAD, "header bytes", "ip bytes", "frame bytes", "bytes")
WITH_HEADERS = SIZES[2:]  # plain "bytes" may be any of the others
FLAGS = tuple(f"{flag} flags" for flag in ("syn", "ack", "psh", "fin", "rst", "urg", "ece", "cwr"))
COUNTS = ("packets", "data packets", "retransmissions", *FLAGS)
TIMES = ("duration", "gap", "handshake time")
HEADER_FIELDS = ("ttl", "window", "sequence base", "type of service")
STATES = ("zeek state", "argus state")
OUTCOME = "outcome"
ASSUMED = ("protocol", "service", "answer", OUTCOME)  # no action moves these
RECENT, FOLLOWS_PADDING, FREE, FORMULA = "recent connections", "follows padding", "free", "formula"

SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6}
_UNSIDED = (*STATES, *ASSUMED, RECENT, FOLLOWS_PADDING, FREE, "handshake time")
_GRAMMAR = re.compile(
    r"(?:(?P<statistic>min|max|mean|std|variance) )?(?:(?P<side>sender|reply) )?(?P<measure>.+?)"
    r"(?P<rate> per second)?(?: in (?P<unit>s|ms|us))?(?P<either_way>, either way)?"
)


@dataclass(frozen=True)
class Meaning:
    measure: str
    side: Side = "both"
    statistic: str = "total"  # or min, max, mean, std or variance over packets, or rate
    unit: str | None = None  # of a time
    formula: str | None = None
    is_estimate: bool = False  # attacks use the formula, but proofs do not rely on it
    either_way: bool = False  # its meter can make it fall as well

    @property
    def is_total(self) -> bool:
        return self.statistic == "total" and self.measure in (*SIZES, *COUNTS, "duration")

    @property
    def names_the_other_host(self) -> bool:
        """The sender cannot set it, but it tells more of a machine than of an attack."""
        return self.side == "reply" and self.measure in (*HEADER_FIELDS, "header bytes")


def _is_coherent(one: Meaning) -> bool:
    if one.unit and one.measure not in TIMES:
        return False
    if one.measure in _UNSIDED:
        return one.side == "both" and one.statistic == "total"
    if one.measure in HEADER_FIELDS:
        return one.side != "both" and one.statistic == "total"
    if one.measure == "gap":
        return one.statistic not in ("total", "rate")
    if one.measure in (*COUNTS, "duration"):
        return one.statistic == "total" or (one.statistic == "rate" and one.measure in COUNTS)
    return one.measure in SIZES


@cache
def parse_meaning(text: str) -> Meaning:
    """Raises ValueError for anything that is not in the vocabulary.

    >>> parse_meaning("max reply gap in ms").side, parse_meaning("sender ip bytes").measure
    ('reply', 'ip bytes')
    """
    if text.lstrip().startswith(("=", "~")):
        mark, formula = text.lstrip()[0], text.lstrip()[1:]
        return Meaning(FORMULA, formula=formula.strip(), is_estimate=mark == "~")
    if (found := _GRAMMAR.fullmatch(" ".join(text.lower().split()))) and not (
        found["rate"] and found["statistic"]
    ):
        meaning = Meaning(
            found["measure"],
            cast(Side, found["side"] or "both"),
            "rate" if found["rate"] else found["statistic"] or "total",
            found["unit"],
            either_way=bool(found["either_way"]),
        )
        if _is_coherent(meaning):
            return meaning
    raise ValueError(
        f"{text[:60]!r} is not a meaning; write one such as 'duration', 'sender packets', "
        "'reply payload bytes', 'protocol' or 'free', as docs/profiles.md lists them"
    )


def units_of(meanings: Mapping[str, str]) -> dict[str, str]:
    """For reasons and examples, where a meaning says what its column counts."""
    found = {name: parse_meaning(text) for name, text in meanings.items()}
    units = dict.fromkeys(SIZES, "bytes") | dict.fromkeys(("packets", "data packets"), "packets")
    return {
        name: unit
        for name, one in found.items()
        if one.statistic not in ("rate", "variance")
        and (unit := one.unit or units.get(one.measure))
    }
