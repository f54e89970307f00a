"""Intrusion detection for farm IoT networks, with evidence of how it fails."""

from typing import TYPE_CHECKING, Any

from hedgerow.core import forks  # noqa: F401 (it notes which process imported it)
from hedgerow.core.errors import InputError
from hedgerow.core.progress import show_progress
from hedgerow.version import __version__

if TYPE_CHECKING:
    from hedgerow.api import audit, load, load_report, read_flows, train

__all__ = [
    "InputError",
    "__version__",
    "audit",
    "load",
    "load_report",
    "read_flows",
    "show_progress",
    "train",
]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `hedgerow --help` loads no numerical library.
    if name in __all__:
        from importlib import import_module

        return getattr(import_module("hedgerow.api"), name)
    raise AttributeError(f"module 'hedgerow' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
