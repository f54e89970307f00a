"""One thread budget for every library, and one pool for kernels that release the GIL."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def thread_count() -> int:
    """`OMP_NUM_THREADS` where it is set (Dask workers set it), or else every usable core."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdigit() and int(asked) > 0:
        return int(asked)
    return _usable_cores()


@cache
def _usable_cores() -> int:
    """A container may see every core of its host, and be allowed the time of only a few."""
    from joblib import cpu_count

    return int(cpu_count())


def spin_briefly() -> None:
    """Idle threads of OpenMP and OpenBLAS spin for milliseconds, unless told before they load.

    On a busy machine, that takes the core from the very thread that they are waiting for.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, thread_name_prefix="hedgerow")


def parallel_map(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`work` on each item, with results in order. `work` must not call `parallel_map` itself."""
    jobs = list(items)
    threads = thread_count()
    if threads == 1 or len(jobs) < 2:
        return [work(job) for job in jobs]
    return list(_pool(threads).map(work, jobs))


if hasattr(os, "register_at_fork"):
    # A forked child inherits the pool but not its threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)
