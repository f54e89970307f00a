"""Letting pass the alerts that the operator's rules cover, and what to call devices."""

import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import polars as pl
from pydantic import Field

from hedgerow.core.arrays import Bools
from hedgerow.core.errors import InputError, listed
from hedgerow.core.quantities import MINUTE
from hedgerow.core.validation import StrictModel, read_toml, validated
from hedgerow.flows.addresses import Networks, Packed, canonical, is_address, pack
from hedgerow.gateway.rules import (
    ENDLESS,
    HARDWARE_ADDRESS,
    MAX_NAME,
    AllowRule,
    WrittenRule,
    port_range,
)
from hedgerow.gateway.store.decisions import Decisions

MAX_FILE_RULES = 1_000
_MINUTES_KEPT = 10  # as flows are logged out of order
_DOMAIN = re.compile(r"(\*\.)?([\w-]+\.)+[a-z][a-z0-9-]+\.?", re.IGNORECASE)

_col = pl.col


def _spelling(text: str) -> str:
    return text.lower().replace("-", ":") if HARDWARE_ADDRESS.fullmatch(text) else canonical(text)


class AllowFile(StrictModel):
    names: dict[str, Annotated[str, Field(min_length=1, max_length=MAX_NAME)]] = Field(default={})
    allow: list[WrittenRule] = Field(default=[], max_length=MAX_FILE_RULES)


def read_allow_file(path: Path | None, kinds: Sequence[str]) -> AllowFile:
    given = validated(AllowFile, read_toml(path), path.name) if path else AllowFile()
    if unknown := {kind for rule in given.allow for kind in rule.kind or ()} - set(kinds):
        raise InputError(
            f"The allow-list names the kind {listed(sorted(unknown))}, "
            f"but this model raises {listed(kinds, 20)}."
        )
    names = {_spelling(device): name for device, name in given.names.items()}
    return given.model_copy(update={"names": names})


class _Hosts:
    """One end of a rule, as identities, networks and domains."""

    def __init__(
        self, ids: Sequence[str], ranges: Sequence[str] = (), domains: Sequence[str] = ()
    ) -> None:
        self.ids, self._networks, self._domains = list(ids), Networks(ranges), list(domains)
        self.is_exact = not (ranges or domains)

    @classmethod
    def written(cls, texts: Sequence[str], named: Mapping[str, list[str]], end: str) -> "_Hosts":
        ids, ranges, domains = [], [], []
        for text in (_spelling(one) for given in texts for one in named.get(given, [given])):
            if HARDWARE_ADDRESS.fullmatch(text):
                ids.append(text)
            elif end == "peer" and _DOMAIN.fullmatch(text):
                domains.append(text.lower().removeprefix("*.").rstrip("."))
            elif is_address(text.strip().partition("/")[0]):
                ranges.append(text)
            else:
                known = "a device's name or a domain" if end == "peer" else "a device's name"
                raise InputError(f"{listed([text])} is not an address, a network or {known}.")
        return cls(ids, ranges, domains)

    def hold(self, alerts: pl.DataFrame, end: str, packed: dict[str, Packed]) -> pl.Expr:
        holds = _col(f"{end}_id").is_in(self.ids) | _col(end).is_in(self.ids)
        for domain in self._domains:
            name = _col("peer_name")
            holds |= (
                (name == domain) | name.str.ends_with(f".{domain}") | (_col("peer_id") == domain)
            )
        if self._networks.ranges:
            if end not in packed:
                packed[end] = pack(alerts[end])
            holds |= pl.lit(pl.Series(self._networks.hold(packed[end])))
        return holds


def _terms(rule: AllowRule) -> list[pl.Expr]:
    """All that a rule asks, but for its ends."""
    terms = [pl.lit(True)]
    if rule.kind:
        terms.append(_col("kind").is_in(rule.kind))
    if rule.side:
        terms.append(_col("peer_local") == (rule.side == "inside"))
    if rule.inbound is not None:
        terms.append(_col("inbound") == rule.inbound)
    if rule.service:
        ranges = [
            _col("service").str.starts_with(ports[0]) & _col("port").is_between(*ports[1:])
            for service in rule.service
            if "-" in service and (ports := port_range(service))
        ]
        terms.append(pl.any_horizontal(_col("service").is_in(rule.service), *ranges))
    if rule.detail:  # the flow that carries a command has no detail of its own
        terms.append(
            _col("detail").is_in(rule.detail) | (_col("detail").is_null() & bool(rule.kind))
        )
    if rule.limits:
        within = [
            (_col("measure") == one.measure)
            & (_col("window") == one.window)
            & (_col("value") <= one.most)
            for one in rule.limits
        ]
        unmeasured = _col("measure").is_null()
        if all(one.measure != ENDLESS for one in rule.limits):
            unmeasured |= _col("measure") == ENDLESS
        terms.append(pl.any_horizontal(unmeasured, *within))
    if rule.flow_bytes:
        is_limited = _col("measure").is_not_null() & bool(rule.limits)
        terms.append(is_limited | (_col("size") <= rule.flow_bytes))
    if rule.began_by:
        terms.append(_col("time") <= rule.began_by.timestamp())
    if rule.expires:
        terms.append(_col("time").fill_null(0) <= rule.expires.timestamp())
    return terms


class _Pace:
    """Counts the flows that a rule matches, by the minute and across batches."""

    def __init__(self) -> None:
        self._counts: dict[float, int] = {}

    def within(self, most: int, alerts: pl.DataFrame, matches: Bools) -> Bools:
        minute = _col("time").fill_null(time.time()) // MINUTE
        flows = alerts.filter(matches).select(minute=minute, count=_col("row").is_first_distinct())
        before = _col("minute").replace_strict(self._counts, default=0, return_dtype=pl.Int64)
        flows = flows.with_columns(count=_col("count").cum_sum().over("minute") + before)
        latest = flows.group_by("minute", maintain_order=True).max().tail(_MINUTES_KEPT)
        self._counts = dict([*self._counts.items()][-_MINUTES_KEPT:] + latest.rows())
        passes = matches.copy()
        passes[matches] = flows["count"] <= most
        return passes


class AllowList:
    """The rules of a file, and those that marking incidents as harmless has made."""

    def __init__(self, file: AllowFile, decisions: Decisions, only_lasting: bool = False) -> None:
        self.names = file.names | decisions.names()
        named: dict[str, list[str]] = {}
        for device, name in file.names.items():
            named.setdefault(name, []).append(device)
        named |= {
            name: [device]
            for name, device in decisions.devices_by_name().items()
            if name not in named
        }
        self._rules: list[tuple[AllowRule, _Hosts | None, _Hosts | None]] = [
            (
                rule,
                _Hosts.written([rule.device], named, "device") if rule.device else None,
                _Hosts.written(rule.peer, named, "peer") if rule.peer else None,
            )
            for rule in file.allow
        ]
        # These came from traffic, so they are taken as they are, and never as someone's name.
        self._rules += [
            (rule, _Hosts([rule.device or ""]), _Hosts(rule.peer) if rule.peer else None)
            for rule in decisions.rules().values()
        ]
        self._rules = [one for one in self._rules if not (only_lasting and one[0].expires)]
        self._paces = [_Pace() for _ in self._rules]

    def remaining(self, alerts: pl.DataFrame) -> pl.DataFrame:
        """The alerts that no rule allows."""
        if not self._rules or alerts.is_empty():
            return alerts
        raised: dict[str, set[str]] = {}  # so that most of many rules are passed over at once
        for device_id, address, kind in (
            alerts.select("device_id", "device", "kind").unique().rows()
        ):
            for key in (device_id, address):
                raised.setdefault(key, set()).add(kind)
        allowed = np.zeros(alerts.height, bool)
        packed: dict[str, Packed] = {}
        for (rule, device, peer), pace in zip(self._rules, self._paces, strict=True):
            if device and device.is_exact:
                kinds = {kind for key in device.ids for kind in raised.get(key, ())}
                if kinds.isdisjoint(rule.kind or kinds):
                    continue
            if rule.has_expired():
                continue
            ends = (("device", device), ("peer", peer))
            terms = _terms(rule) + [one.hold(alerts, end, packed) for end, one in ends if one]
            matches = alerts.select(pl.all_horizontal(terms).fill_null(False)).to_numpy()[:, 0]
            if rule.flows_per_minute and matches.any():
                matches = pace.within(rule.flows_per_minute, alerts, matches)
            allowed |= matches
        return alerts.filter(~allowed)
