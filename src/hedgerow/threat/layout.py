"""One table's features by meaning."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import polars as pl

from hedgerow.flows.meanings import (
    ASSUMED,
    FOLLOWS_PADDING,
    FREE,
    SECONDS,
    STATES,
    Meaning,
    Side,
    parse_meaning,
)
from hedgerow.flows.profile import Profile
from hedgerow.flows.quantities import Condition
from hedgerow.flows.values import Kind
from hedgerow.readers.names import column_key

Weights = tuple[tuple[str, float], ...]
_OF_CATEGORIES = (*STATES, *ASSUMED, FOLLOWS_PADDING, FREE)
TCP_SPELLINGS = ("tcp", "6")
_USUAL_TRANSPORTS = (*TCP_SPELLINGS, "udp", "17", "icmp")
_APPLICATIONS = (
    "amqp",
    "dns",
    "ftp",
    "http",
    "https",
    "modbus",
    "modbus/tcp",
    "mqtt",
    "smb",
    "smtp",
    "ssh",
    "ssl",
    "telnet",
    "tls",
    "tlsv1.2",
    "tlsv1.3",
)
_LINK_HEADER = (14, 22)  # Ethernet, up to two VLAN tags or a cooked capture's header


@dataclass(frozen=True)
class Layout:
    kinds: Mapping[str, Kind]
    meanings: Mapping[str, Meaning]  # a feature that is not here has an unknown meaning
    units: Mapping[str, str]
    physical: bool  # whether values are in seconds, packets and bytes of one conversation
    ipv4_only: bool
    names_transport: bool = False  # its protocol column is known to tell TCP from the rest

    @classmethod
    def of(cls, kinds: Mapping[str, Kind], profile: Profile) -> Self:
        texts = {column_key(name): text for name, text in profile.meanings.items()}
        given = {column_key(name): unit for name, unit in profile.units.items()}
        meanings, units = {}, {}
        for name, kind in kinds.items():
            units[name] = given.get(key := column_key(name), "")
            if key not in texts:
                continue
            one = parse_meaning(texts[key])
            if kind == "number" and one.measure in STATES:
                one = Meaning(FOLLOWS_PADDING)  # which state each number stands for is not known
            if kind == "number" or one.measure in _OF_CATEGORIES:
                meanings[name], units[name] = one, one.unit or units[name]
        return cls(dict(kinds), meanings, units, profile.physical, profile.ipv4_only)

    def checked_on(self, training: pl.DataFrame) -> Self:
        """A protocol column may hold codes, or applications such as MQTT, which run over TCP."""
        if not (column := self.column("protocol")):
            return self
        usual, applications = (
            Condition(column=column, among=among).holds(training)
            for among in (_USUAL_TRANSPORTS, _APPLICATIONS)
        )
        return replace(
            self, names_transport=2 * usual.sum() > len(usual) and not applications.any()
        )

    @property
    def unknown(self) -> list[str]:
        return [name for name in self.kinds if name not in self.meanings]

    def seconds_in(self, column: str) -> float:
        return SECONDS.get(self.units[column], 1.0)

    def column(self, measure: str, side: Side = "both", statistic: str = "total") -> str | None:
        return self._columns.get((measure, side, statistic))

    @cached_property
    def _columns(self) -> dict[tuple[str, str, str], str]:
        """The first column with each meaning."""
        last_first = reversed([*self.meanings.items()])
        return {(one.measure, one.side, one.statistic): name for name, one in last_first}

    def total(self, measure: str, side: Side) -> Weights:
        """A total as a column, or as the sum or difference of two. Empty if the table lacks it."""
        if own := self.column(measure, side):
            return ((own, 1.0),)
        if side == "both":
            first, second, sign = self.column(measure, "sender"), self.column(measure, "reply"), 1.0
        else:
            other: Side = "reply" if side == "sender" else "sender"
            first, second, sign = self.column(measure), self.column(measure, other), -1.0
        return ((first, 1.0), (second, sign)) if first and second else ()

    @cached_property
    def state(self) -> str | None:
        return next((name for name, one in self.meanings.items() if one.measure in STATES), None)

    @cached_property
    def is_tcp(self) -> Condition | None:
        protocol = self.column("protocol")
        return (
            Condition(column=protocol, among=TCP_SPELLINGS)
            if protocol and self.names_transport
            else None
        )

    def empty_packet(self, measure: str) -> tuple[int, int]:
        """The least and the most that a TCP segment with no payload adds to a total of bytes."""
        least, most = 40, 80 if self.ipv4_only else 100  # SACK blocks fill all 40 bytes of options
        return {
            "payload bytes": (0, 0),
            "header bytes": (20, 60),
            "ip bytes": (least, most),
            "frame bytes": (least + _LINK_HEADER[0], most + _LINK_HEADER[1]),
            "bytes": (0, most + _LINK_HEADER[1]),
        }[measure]
