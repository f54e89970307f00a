"""What the operator has told `watch`: alerts to let pass, and what to call devices."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Self

import polars as pl
from pydantic import Field, model_validator

from hedgerow.core.errors import InputError, listed
from hedgerow.core.validation import StrictModel, read_toml, validated
from hedgerow.flows.addresses import Networks, canonical, pack

MAX_RULES = 1_000


class AllowRule(StrictModel):
    """Matches an alert that agrees with every field given."""

    device: str | None = None
    peer: str | None = None
    service: (
        Annotated[str, Field(pattern=r"^((tcp|udp)/\d{1,5}|icmp|unknown_transport)$")] | None
    ) = None
    kind: str | None = None
    note: str = ""

    @model_validator(mode="after")
    def _narrow(self) -> Self:
        if not (self.device or self.peer or self.service or self.kind):
            raise ValueError("a rule with no device, peer, service or kind would allow everything")
        return self


class _File(StrictModel):
    names: dict[str, Annotated[str, Field(min_length=1, max_length=64)]] = Field(default={})
    allow: list[AllowRule] = Field(default=[], max_length=MAX_RULES)


class AllowList:
    def __init__(self, path: Path | None, kinds: Sequence[str]) -> None:
        given = validated(_File, read_toml(path), path.name) if path else _File()
        self.names = {canonical(address): name for address, name in given.names.items()}
        self._rules = given.allow
        if unknown := {rule.kind for rule in self._rules if rule.kind} - set(kinds):
            raise InputError(
                f"The allow-list names the kind {listed(sorted(unknown))}, "
                f"but this model raises {listed(kinds, 20)}."
            )
        ends = {end for rule in self._rules for end in (rule.device, rule.peer) if end}
        self._networks = {
            end: Networks([address for address, name in self.names.items() if name == end] or [end])
            for end in ends
        }

    def remaining(self, alerts: pl.DataFrame) -> pl.DataFrame:
        """The alerts that no rule allows."""
        allowed = pl.repeat(False, alerts.height, eager=True)
        ends = {end: pack(alerts[end]) for end in ("device", "peer")} if self._networks else {}
        for rule in self._rules:
            matches = pl.repeat(True, alerts.height, eager=True)
            for end, wanted in (("device", rule.device), ("peer", rule.peer)):
                if wanted:
                    matches &= pl.Series(self._networks[wanted].hold(ends[end]))
            for column, wanted in (("service", rule.service), ("kind", rule.kind)):
                if wanted:
                    matches &= alerts[column] == wanted
            allowed |= matches
        return alerts.filter(~allowed)
