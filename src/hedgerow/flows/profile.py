"""A data set as plain data: its labels, identifiers, column types and policies."""

import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, Field, model_validator

from hedgerow.core.errors import InputError, listed
from hedgerow.core.validation import Positive, StrictModel, read_toml, validated
from hedgerow.flows.meanings import parse_meaning
from hedgerow.readers.names import column_key

_BUILT_IN = Path(__file__).parent / "profiles"


Action = Literal["wait", "pad", "send", "close", "header", "pace"]
ACTIONS: tuple[Action, ...] = get_args(Action)


def _checked_meaning(text: str) -> str:
    parse_meaning(text)
    return text


class Change(StrictModel):
    """What a sender may do to one column."""

    direction: Literal["both", "up"] = "both"
    bounds: tuple[float, float] | None = None
    floor: Positive | None = None

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.bounds and self.bounds[0] > self.bounds[1]:
            raise ValueError("the lower bound is above the upper")
        return self


class PolicySpec(StrictModel):
    """`follow` maps a column to a formula, to `rises`, or to `free`.

    With `actions` in place of `change` and `follow`, the columns' meanings say what moves.
    """

    about: str = ""
    scale: Literal["range", "relative"] = "range"
    budgets: Annotated[list[Positive], Field(min_length=1, max_length=20)] | None = None
    change: dict[str, Change] = {}
    follow: dict[str, str] = {}
    follow_meanings: bool = False  # what the meanings tie to a changed column follows it too
    actions: list[Action | Literal["split"]] = []

    @model_validator(mode="after")
    def _of_one_kind(self) -> Self:
        if self.actions and (self.change or self.follow):
            raise ValueError("a policy has either actions, or change and follow")
        if "split" in self.actions and len(self.actions) > 1:
            raise ValueError("split cannot be combined with other actions")
        return self


class DerivedCase(StrictModel):
    value: str
    column: str
    among: Annotated[list[str], Field(min_length=1)]


class Derived(StrictModel):
    """A category, for files that lack it: the value of the first case that holds."""

    cases: Annotated[list[DerivedCase], Field(min_length=1, max_length=50)]
    otherwise: str


class Profile(StrictModel):
    """Every list may name columns that a file lacks. docs/profiles.md describes the fields."""

    name: str = "custom"
    title: str = ""
    simulated: bool = False
    recognise: list[str] = []
    aliases: dict[str, list[str]] = {}
    derive: dict[str, Derived] = {}
    labels: dict[str, list[str]] = {}
    classes: list[str] = []
    identifiers: list[str] = []
    ignore: dict[str, str] = {}
    only: list[str] = []
    numbers: list[str] = []
    categories: list[str] = []
    zero_when_unset: list[str] = []
    device: str | None = None
    time: str | None = None
    units: dict[str, str] = {}
    meanings: dict[str, Annotated[str, AfterValidator(_checked_meaning)]] = {}
    physical: bool = True
    ipv4_only: bool = False
    policies: dict[str, PolicySpec] = {}

    def to_toml(self) -> str:
        import tomli_w

        return tomli_w.dumps(self.model_dump(mode="json", exclude_defaults=True))


def _merged(base: Any, more: Any) -> Any:
    if isinstance(base, dict) and isinstance(more, dict):
        return base | {key: _merged(base.get(key), value) for key, value in more.items()}
    if isinstance(base, list) and isinstance(more, list) and all(isinstance(n, str) for n in base):
        return base + [name for name in more if name not in base]
    return more


def _with_parents(path: Path) -> dict[str, Any]:
    """The file's settings on top of the built-in profiles that it `extends`."""
    own = read_toml(path)
    parents = own.pop("extends", [])
    inherited: dict[str, Any] = {}
    for parent in parents if isinstance(parents, list) else [parents]:
        if parent not in profile_names():
            raise InputError(f"{path.name} extends {listed([parent])}, which is not built in.")
        inherited = _merged(inherited, _with_parents(_BUILT_IN / f"{parent}.toml"))
    inherited.pop("recognise", None)
    return _merged(inherited, {"name": path.stem, "title": ""} | own)


@cache
def profile_names() -> list[str]:
    return sorted(path.stem for path in _BUILT_IN.glob("*.toml"))


def load_profile(name: str | os.PathLike[str]) -> Profile:
    """A built-in profile by name, or a TOML file."""
    path = _BUILT_IN / f"{name}.toml" if name in profile_names() else Path(name)
    if not path.is_file():
        raise InputError(
            f"{listed([name])} is neither a profile file nor one of {', '.join(profile_names())}."
        )
    return validated(Profile, _with_parents(path), path.name)


@cache
def _signatures() -> dict[str, list[set[str]]]:
    """For each profile's `recognise` columns, the keys that each may go by."""
    listings = {name: read_toml(_BUILT_IN / f"{name}.toml") for name in profile_names()}
    return {
        name: [
            set(map(column_key, [column, *own.get("aliases", {}).get(column, [])]))
            for column in own.get("recognise", [])
        ]
        for name, own in listings.items()
    }


def recognise(columns: Iterable[str]) -> Profile | None:
    """The built-in profile with the most `recognise` columns, all of them present."""
    keys = set(map(column_key, columns))
    matches = {
        name: len(need)
        for name, need in _signatures().items()
        if need and all(keys & spellings for spellings in need)
    }
    return load_profile(max(matches, key=matches.__getitem__)) if matches else None
