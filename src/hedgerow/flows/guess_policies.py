"""Policies and units for a table that no profile describes, from its columns' names.

A proof is only as wide as its policy. So any size or time that is not plainly the reply's is
taken to move with padding, even where the name does not say how.
"""

import re

from hedgerow.flows.profile import Change, PolicySpec
from hedgerow.readers.names import spaced_key

_SENDER = "(src|orig|fwd|client|sent|tx|out|s|up|upload|toserver|flow)"
_UP_ONLY = re.compile(
    r"((flow|conn|session)_)?(dur|duration|elapsed)(_\w{1,12})?|flow_time"
    rf"|(tot_|num_|n_)?({_SENDER}_?)?(ip_|payload_)?(bytes|pkts|octets)(_{_SENDER})?(_(tot|count))?"
)
_DEPENDENT = re.compile(
    r"(.*_)?(rate|ratio|per|mean|avg|average|std|stddev|var|min|max|iat|jitter|[sd]jit|active|idle"
    r"|[sd]?load|[bp]ps|throughput|interarrival|interval|size|len|gap|diff|difference)(_.*)?"
    r"|.*(bytes|pkts)_s(ec)?"
)
_AMOUNT = re.compile(r"bytes|pkts|octets|duration|elapsed|payload|(^|_)(dur|time)(_|$)")
_REPLY_ONLY = re.compile(
    r"(?!.*(rate|per|iat|dur|time|_s$|ps$))"
    r"((.*_)?(bwd|resp|response|reply|dst|server|rx|recv|received|down|download|toclient)(_.*)?"
    r"|d(bytes|pkts))"
)
_HEADER = re.compile(rf"({_SENDER}_?)?(ip_|init_|tcp_)?(ttl|time_to_live|win|window)(_size)?")
_UNITS = {"bytes": "bytes", "octets": "bytes", "pkts": "packets", "ms": "ms", "us": "us"}
_UNITS |= {"s": "s", "sec": "s", "secs": "s", "seconds": "s", "milliseconds": "ms"}


def _is_padded(key: str) -> bool:
    return bool(_UP_ONLY.fullmatch(key)) and not _DEPENDENT.fullmatch(key)


def guess_units(numbers: list[str]) -> dict[str, str]:
    units = {}
    for name in numbers:
        key = spaced_key(name)
        if _UP_ONLY.fullmatch(key):
            found = re.search("bytes|octets|pkts", key)
            if unit := _UNITS.get(found.group() if found else key.rsplit("_", 1)[-1]):
                units[name] = unit
    return units


def guess_policies(numbers: list[str]) -> dict[str, PolicySpec]:
    """Policies for the numeric columns whose names are clear."""
    keys = {name: spaced_key(name) for name in numbers}
    padded = [name for name, key in keys.items() if _is_padded(key)]
    headers = [name for name, key in keys.items() if _HEADER.fullmatch(key)]
    follow = {
        name: "free" if _DEPENDENT.fullmatch(key) else "rises"
        for name, key in keys.items()
        if (_DEPENDENT.fullmatch(key) or _AMOUNT.search(key))
        and not _REPLY_ONLY.fullmatch(key)
        and name not in padded + headers
    }
    policies = {}
    if padded:
        policies["padding"] = PolicySpec(
            about="Wait longer, pad payloads, send extra packets (inferred from column names).",
            scale="relative",
            change={name: Change(direction="up") for name in padded},
            follow=follow,
        )
    if headers:
        policies["header"] = PolicySpec(
            about="Set the TTL and window size (inferred from column names).",
            change={name: Change() for name in headers},
        )
    return policies
