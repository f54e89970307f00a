"""Arguments and options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from hedgerow.core.errors import InputError, listed

if TYPE_CHECKING:
    from hedgerow.flows.dataset import Flows

FlowPaths = Annotated[
    list[str], Argument(metavar="FLOWS...", help="Files, globs or folders; - is standard input.")
]
ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A model file.")]
TableOut = Annotated[
    Path | None,
    Option(metavar="FILE", help="CSV, TSV, JSON lines or Parquet. Default: CSV on stdout."),
]
StatePath = Annotated[Path, Argument(metavar="STATE", help="The file of `watch --state`.")]
Port = Annotated[int, Option(metavar="N", min=0, max=65_535, help="The page's; 0 is any free one.")]
PAGE_PORT = 8470
Policies = Annotated[
    list[str] | None,
    Option(
        "--policy", metavar="NAME|FILE", help="What a sender may change. Default: all that apply."
    ),
]
MaxFpr = Annotated[
    float | None,
    Option(metavar="X", help="Keep false alarms within this rate."),
]
Tune = Annotated[
    int, Option(metavar="TRIALS", help="Choose settings by this many trials, on the training rows.")
]
Device = Annotated[str, Option(metavar="auto|cpu|cuda", help="Where networks are trained.")]
Changes = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a setting, such as booster.trees=200."),
]
LocalNets = Annotated[
    list[str] | None,
    Option(metavar="CIDR", help="The farm's own addresses. Repeatable. Default: private ranges."),
]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
]


class Severity(StrEnum):
    low = "low"
    medium = "medium"
    high = "high"
    critical = "critical"


@dataclass(frozen=True)
class Reading:
    """The options of every command that reads a table."""

    profile: Annotated[
        str | None, Option(metavar="NAME|FILE", help="The layout. Default: told from the header.")
    ] = None
    label: Annotated[str | None, Option(metavar="COLUMN", help="The label column.")] = None
    benign: Annotated[
        list[str] | None, Option(metavar="VALUE", help="A label that means benign. Repeatable.")
    ] = None
    mutable: Annotated[
        list[str] | None,
        Option(metavar="COLUMN[:up]", help="A column that a sender can change. Repeatable."),
    ] = None
    keep_identifiers: Annotated[
        bool, Option("--keep-identifiers", help="Learn from addresses, ports and times too.")
    ] = False
    names: Annotated[
        str | None,
        Option(metavar="A,B,...|FILE", help="The columns' names, for a file that has no header."),
    ] = None

    def read(self, paths: list[str]) -> "Flows":
        from hedgerow.api import read_flows

        return read_flows(
            paths,
            profile=self.profile,
            label=self.label,
            benign=self.benign or (),
            mutable=self.mutable or (),
            keep_identifiers=self.keep_identifiers,
            names=self.names or (),
        )


def reads_flows(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer the fields of `Reading` in place of the command's `reading` parameter."""
    shared = inspect.signature(Reading).parameters
    own = [p for p in inspect.signature(command).parameters.values() if p.name != "reading"]

    @functools.wraps(command)
    def run(**given: Any) -> None:
        command(reading=Reading(**{name: given.pop(name) for name in shared}), **given)

    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*own, *shared.values())]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in parameters}
    return run


def parse_changes(changes: list[str] | None) -> dict[str, str]:
    if bad := [change for change in changes or () if "=" not in change]:
        raise InputError(f"--set takes KEY=VALUE, not {listed(bad)}.")
    return dict(change.split("=", 1) for change in changes or ())
