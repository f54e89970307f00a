"""Meanings for a table that no profile describes, where a column's whole name makes one plain.

A wrong guess could make a proof false, so anything less than plain is left unknown. For the same
reason, "bytes" is not taken to be payload unless the name says so.
"""

import re
from collections.abc import Iterable

from hedgerow.readers.names import spaced_key

# What a host has received may be the attacker's bytes, so that word is no sign of a reply.
_SIDES = {
    "sender ": "src|orig|fwd|client|sent|tx|s|up|upload|toserver",
    "reply ": "dst|resp|response|reply|bwd|server|d|down|download|toclient",
    "": "flow|conn|session",
}
_AMOUNTS = {
    "packets": "pkts",
    "payload bytes": "payload(_bytes)?",
    "ip bytes": "ip_bytes",
    "bytes": "bytes|octets",
}
_UNITS = {"s": "s|secs?|seconds", "ms": "ms|msecs?|milliseconds", "us": "us|usecs?|microseconds"}
_DURATION = r"((flow|conn|session)_)?(dur|duration|elapsed)"
_SENDER = f"(({_SIDES['sender ']})_?)?"


def _amount(side: str, amount: str) -> str:
    core = rf"(({side})_?({amount})|({amount})_({side}))"
    return rf"(tot_|num_|n_)?{core}(_(tot|count))?"


_PATTERNS = {
    "duration": _DURATION,
    **{f"duration in {unit}": rf"{_DURATION}_({words})" for unit, words in _UNITS.items()},
    **{
        side + measure: _amount(words, amount)
        for side, words in _SIDES.items()
        for measure, amount in _AMOUNTS.items()
    },
    "sender ttl": rf"{_SENDER}(ip_)?(ttl|time_to_live)",
    "sender window": rf"{_SENDER}(init_|tcp_)?(win|window)(_size)?",
    "protocol": "(ip_|l4_|transport_)?(proto|protocol)(_type)?|transport",
    "service": "service",
    "zeek state": "conn_state",
}
_UNSIDED = {
    measure: rf"(tot_|num_|n_)?({words})(_(tot|count))?" for measure, words in _AMOUNTS.items()
}


def guess_meanings(names: Iterable[str]) -> dict[str, str]:
    patterns = [*_PATTERNS.items(), *_UNSIDED.items()]
    return {
        name: found[0]
        for name in names
        if (found := [one for one, pattern in patterns if re.fullmatch(pattern, spaced_key(name))])
    }
