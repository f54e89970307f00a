"""How kernels are compiled: without the GIL, without allocation, and cached where possible.

Kernels get their working memory from the caller. That lets Numba drop reference counting, which
otherwise costs two atomic operations for each array passed to each small function.
"""

import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event

from hedgerow.core.progress import log

Function = TypeVar("Function", bound=Callable[..., Any])

_kernels: set[Any] = set()

int64: Callable[[Any], int] = cast(Any, np.int64)
"""NumPy's cast, which type checkers are told gives a plain integer, as it does in a kernel."""


def _compile(function: Function, **options: Any) -> Function:
    options |= {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(**options)(function))


@cache
def _source_digest(folder: Path) -> str:
    sources = sorted(folder.glob("*.py"))
    return f"{zlib.crc32(b''.join(source.read_bytes() for source in sources)):08x}"


def kernel(function: Function, **options: Any) -> Function:
    """Compile a function that Python calls."""
    # Numba notices changes only to the kernel's own file, but names its cache after the function.
    function.__qualname__ += f"_{_source_digest(Path(function.__code__.co_filename).parent)}"
    try:
        compiled = _compile(function, cache=True, **options)
    except RuntimeError:
        # Numba could not write to NUMBA_CACHE_DIR, beside the source, or to the user's cache.
        compiled = _compile(function, **options)
    _kernels.add(compiled)
    return compiled


def inner(function: Function) -> Function:
    """Compile a function that only kernels call. It is inlined, and cached as part of them."""
    return _compile(function, no_cpython_wrapper=True, forceinline=True)


def shared(function: Function) -> Function:
    """Like `inner`, for a function too large to be worth inlining."""
    return _compile(function, no_cpython_wrapper=True)


def pasted(function: Function) -> Function:
    """Like `inner`, for a large function with one caller. Pasted there, it compiles only once."""
    return _compile(function, inline="always")


def checked_kernel(function: Function) -> Function:
    """Like `kernel`, for untrusted bytes: an index out of bounds raises IndexError."""
    return kernel(function, boundscheck=True)


def checked(function: Function) -> Function:
    """Like `shared`, with the bounds checks of `checked_kernel`."""
    return _compile(function, no_cpython_wrapper=True, boundscheck=True)


@cache
def _announce(kept: bool) -> None:
    ending = "This happens only once" if kept else "Set NUMBA_CACHE_DIR to a folder to keep them"
    log.info("Compiling kernels for this machine. %s.", ending)


class _Announcer(event.Listener):
    """Numba sends its compile event only when the cache does not have the kernel."""

    def on_start(self, started: Any) -> None:
        compiled = started.data["dispatcher"]
        if compiled in _kernels:
            _announce(compiled.stats.cache_path is not None)

    def on_end(self, ended: Any) -> None:
        """There is nothing to say once it is done."""


event.register("numba:compile", _Announcer())
