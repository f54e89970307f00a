"""Reaching a Dask scheduler that the user runs."""

import pickle
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from hedgerow.core.errors import InputError, listed
from hedgerow.core.options import option
from hedgerow.core.progress import log
from hedgerow.version import __version__

Item = TypeVar("Item")
Result = TypeVar("Result")
_CONNECT_SECONDS = 10


def _installed_version() -> str:
    return __version__


@contextmanager
def connect(address: str) -> Iterator[Any]:
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            f"{option('scheduler')} needs Dask: install Hedgerow with the extra 'cluster'."
        ) from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, KeyError):
        raise InputError(f"No Dask scheduler answers at {listed([address])}.") from None
    with client, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")  # see `share`
        if not client.nthreads():
            log.warning("Waiting for a worker to join the scheduler.")
            client.wait_for_workers(1)
        found = client.run(_installed_version, on_error="return").values()
        if any(version != __version__ for version in found):
            raise InputError(f"Every worker needs Hedgerow {__version__} installed.")
        yield client


def share(client: Any, value: object) -> Any:
    """A future for `value`. Unlike scattered data, it outlives the workers that hold it."""
    import cloudpickle

    return client.submit(pickle.loads, cloudpickle.dumps(value), pure=False)


def map_in_order(
    address: str, work: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """`work` on each item on the cluster, with only a few items in flight at once."""
    with connect(address) as client:
        shared, most = share(client, work), 2 * sum(client.nthreads().values())
        pending: deque[Any] = deque()
        for item in items:
            pending.append(client.submit(_call, shared, share(client, item), pure=False))
            if len(pending) > most:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _call(work: Callable[[Item], Result], item: Item) -> Result:
    return work(item)
