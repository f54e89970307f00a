"""Polars' threads do not survive a fork, and a child that needs them waits for ever."""

import os
import sys
import threading
from functools import cache

from hedgerow.core.errors import InputError

_PATIENCE_SECONDS = 5
_IMPORTED_IN = os.getpid()


def _is_forked() -> bool:
    if os.getpid() != _IMPORTED_IN:
        return True
    # A worker may be the first to import Hedgerow.
    workers = sys.modules.get("multiprocessing")
    return bool(workers and workers.parent_process() and workers.get_start_method(True) != "spawn")


@cache
def _threads_work(_process: int) -> bool:
    """They do if the parent had not started them yet, which only a trial shows."""
    import polars as pl

    query = pl.LazyFrame({"key": [2, 1]}).group_by("key").len().sort("key")
    trial = threading.Thread(target=lambda: query.collect(), daemon=True)
    trial.start()
    trial.join(_PATIENCE_SECONDS)
    return not trial.is_alive()


def require_working_threads() -> None:
    if _is_forked() and not _threads_work(os.getpid()):
        raise InputError(
            "This process was forked after Polars had started its threads, so it would hang; "
            "start workers with multiprocessing.get_context('spawn'), or use threads."
        )
