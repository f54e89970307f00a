"""The one error that means "fix your input": the command line prints it and exits with 2."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


class InputError(ValueError):
    """Bad input or usage. The message is one sentence that names the cause and the fix."""


def listed(names: Iterable[object], most: int = 8) -> str:
    """Users' names for a message: quoted, escaped, and cut short if there are many."""
    shown = [repr(str(name)[:60]) for name in names]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


@contextmanager
def naming_read_errors(path: Path) -> Iterator[None]:
    """A file or folder that the system will not let us read is bad input."""
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
