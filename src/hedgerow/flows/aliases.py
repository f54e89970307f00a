"""Columns that a table and a profile know by different names."""

import json
import re
from collections.abc import Sequence
from typing import Any

from hedgerow.flows.layout import matching
from hedgerow.flows.meanings import FORMULA, parse_meaning
from hedgerow.flows.profile import Profile
from hedgerow.readers.names import column_key

_WORD = re.compile(r'"[^"]*"|[A-Za-z_][\w.]*')  # of a formula
_NAME_COLUMNS = ("classes", "identifiers", "numbers", "categories", "zero_when_unset")
_KEYED_BY_COLUMN = ("labels", "ignore", "units", "meanings")


def aliased(names: Sequence[str], profile: Profile) -> dict[str, str]:
    """The profile's name for each of these columns that goes by an alias."""
    return {
        found[0]: name
        for name, aliases in profile.aliases.items()
        if not matching([name], names) and (found := matching(aliases, names))
    }


def respelt(profile: Profile, renames: dict[str, str]) -> Profile:
    """The profile in a table's own names, with its former names as aliases."""
    if not renames:
        return profile
    theirs = {column_key(ours): name for name, ours in renames.items()}

    def spelt(name: str) -> str:
        return theirs.get(column_key(name), name)

    def in_formula(word: re.Match[str]) -> str:
        return word[0] if spelt(word[0]) == word[0] else json.dumps(spelt(word[0]))

    def rekeyed(table: dict[str, Any]) -> dict[str, Any]:
        return {spelt(name): value for name, value in table.items()}

    data = profile.model_dump()
    data |= {field: list(map(spelt, data[field])) for field in _NAME_COLUMNS}
    data |= {field: rekeyed(data[field]) for field in _KEYED_BY_COLUMN}
    data |= {field: data[field] and spelt(data[field]) for field in ("device", "time")}
    data["aliases"] = {spelt(name): [name, *others] for name, others in profile.aliases.items()}
    data["meanings"] = {
        name: _WORD.sub(in_formula, text) if parse_meaning(text).measure == FORMULA else text
        for name, text in data["meanings"].items()
    }
    for policy in data["policies"].values():
        policy["change"] = rekeyed(policy["change"])
        policy["follow"] = {
            name: _WORD.sub(in_formula, rule) for name, rule in rekeyed(policy["follow"]).items()
        }
    return Profile.model_validate(data)
