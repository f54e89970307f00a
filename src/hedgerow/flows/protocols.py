"""IP protocols, which sources give by number or by one of several names."""

import re
import unicodedata
from collections.abc import Collection

import polars as pl

from hedgerow.readers.conn import OTHER_PROTOCOL
from hedgerow.readers.names import spaced_key

_NAMES = {
    0: "hopopt", 1: "icmp icmpv4", 2: "igmp", 4: "ipip ipv4 ipencap", 6: "tcp", 17: "udp",
    41: "ipv6", 47: "gre", 50: "esp", 51: "ah", 58: "ipv6-icmp icmp6 icmpv6 ipv6_icmp",
    89: "ospf", 103: "pim", 112: "vrrp", 132: "sctp",
}  # fmt: skip
_NUMBERS = {name: number for number, names in _NAMES.items() for name in names.split()}
_PORTABLE = {1: "icmp", 6: "tcp", 17: "udp", 58: "icmp"}
_OVER_UDP = ("rtp", "rtcp")  # Argus names these in its place
_COLUMN = re.compile(r"((ip|l4|transport|network)_)?(pr|proto|protocol|transport)(_type|_name)?")


def names_protocol(column: str) -> bool:
    return bool(_COLUMN.fullmatch(spaced_key(column)))


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().lower().removesuffix(".")


def protocol_number(text: str) -> int | None:
    text = _plain(text)
    if not re.fullmatch(r"[0-9]{1,3}([.,][0-9]*)?(e[-+]?[0-9]{1,2})?", text):
        return _NUMBERS.get(text)
    number = float(text.replace(",", "."))
    return int(number) if number.is_integer() else None


def _distinct(values: pl.Series) -> tuple[pl.Series, list[str]]:
    text = values.cast(pl.String)
    return text, text.drop_nulls().unique().to_list()


def as_numbers(values: pl.Series) -> pl.Series:
    """Names as their numbers, and any other cell as it is."""
    if values.dtype.is_numeric():
        return values
    text, distinct = _distinct(values)
    named = {one: _NUMBERS.get(_plain(one)) for one in distinct}
    return text.replace({one: str(number) for one, number in named.items() if number is not None})


def spelt_like(values: pl.Series, known: Collection[str]) -> pl.Series:
    """Each protocol in the spelling that `known` has for it, if it has one."""
    text, distinct = _distinct(values)
    spelling = {protocol_number(one): one for one in reversed(list(known))}
    if "icmp" in known:  # Zeek's name for both versions
        spelling.setdefault(58, "icmp")
    changes = {}
    for one in distinct:
        if one.lower() not in known and (number := protocol_number(one)) is not None:
            changes[one] = spelling.get(number) or (
                OTHER_PROTOCOL if OTHER_PROTOCOL in known else one
            )
    return text.replace(changes) if changes else text


def as_portable(values: pl.Series, *, keep_other_names: bool = False) -> pl.Series:
    """`tcp`, `udp`, `icmp` or `unknown_transport`."""
    text, distinct = _distinct(values)
    changes = {}
    for one in distinct:
        name = "udp" if _plain(one) in _OVER_UDP else _plain(one)
        is_kept = not name or (keep_other_names and not name[0].isdigit())
        portable = _PORTABLE.get(protocol_number(name) or 0, name if is_kept else OTHER_PROTOCOL)
        if portable != one:
            changes[one] = portable
    return text.replace(changes) if changes else text
