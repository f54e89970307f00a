"""Intrusion detection for farm IoT networks, with evidence of how it fails."""

from typing import TYPE_CHECKING, Any

from hedgerow.core import forks  # noqa: F401 (it notes which process imported it)
from hedgerow.core.errors import InputError
from hedgerow.core.progress import show_progress
from hedgerow.core.threads import spin_briefly
from hedgerow.version import __version__

if TYPE_CHECKING:
    from hedgerow.adapters.classifier import Classifier
    from hedgerow.adapters.own_model import OwnModel
    from hedgerow.api import audit, harden, load, load_report, read_flows, train

__all__ = [
    "Classifier",
    "InputError",
    "OwnModel",
    "__version__",
    "audit",
    "harden",
    "load",
    "load_report",
    "read_flows",
    "show_progress",
    "train",
]
_HOMES = {"Classifier": "adapters.classifier", "OwnModel": "adapters.own_model"}

spin_briefly()


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `hedgerow --help` loads no numerical library.
    if name in __all__:
        from importlib import import_module

        return getattr(import_module(f"hedgerow.{_HOMES.get(name, 'api')}"), name)
    raise AttributeError(f"module 'hedgerow' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
