"""Naming an option in a message: as a flag on the command line, and as a keyword in Python."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_FLAGS = {"policies": "--policy", "record_map": "--map", "detectors": "--model"}
# In Python these belong to `read_flows`, and not to the function that meets the problem.
_READING = ("profile", "label", "benign", "mutable", "keep_identifiers", "names")
_on_command_line = ContextVar("on_command_line", default=False)


@contextmanager
def naming_flags(wanted: bool = True) -> Iterator[None]:
    token = _on_command_line.set(wanted)
    try:
        yield
    finally:
        _on_command_line.reset(token)


def are_flags_named() -> bool:
    return _on_command_line.get()


def option(keyword: str, value: str | float | bool | None = None) -> str:
    """The option as the caller would write it.

    >>> option("max_fpr"), option("detector", "private"), option("label")
    ('max_fpr=', "detector='private'", 'read_flows(label=...)')
    >>> with naming_flags():
    ...     option("max_fpr"), option("detector", "private"), option("unprotected", True)
    ('--max-fpr', '--detector private', '--unprotected')
    """
    if _on_command_line.get():
        flag = _FLAGS.get(keyword, "--" + keyword.replace("_", "-"))
        return flag if value is None or isinstance(value, bool) else f"{flag} {value}"
    if keyword in _READING:
        return f"read_flows({keyword}={'...' if value is None else repr(value)})"
    return f"{keyword}={'' if value is None else repr(value)}"


def as_list(given: Any) -> list[Any]:
    """An option that takes one value, several, or None."""
    if isinstance(given, list | tuple | range):
        return list(given)
    return [] if given is None else [given]
