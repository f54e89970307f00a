"""The software and the machine that produced a result."""

import platform
from importlib import metadata

from hedgerow.auditing.results import Machine
from hedgerow.core.threads import thread_count
from hedgerow.version import __version__

_LIBRARIES = ("numpy", "polars", "numba", "scikit-learn", "lightgbm", "onnxruntime", "torch")


def versions() -> dict[str, str]:
    found = {"hedgerow": __version__, "python": platform.python_version()}
    for name in _LIBRARIES:
        for distribution in metadata.distributions(name=name):
            found.setdefault(name, distribution.version)
    return found


def machine() -> Machine:
    return Machine(system=platform.system(), processor=platform.machine(), threads=thread_count())
