"""Time Hedgerow and its peers side by side, and print the results as Markdown table rows.

heading("Prediction")
ours = measure(lambda: forest.predict(x))
with peer("LightGBM"):
    import lightgbm
    theirs = measure(lambda: booster.predict(x))
    row("Booster", "LightGBM", theirs, ours, agree(theirs.result, ours.result, 1e-9))
"""

import os
import time
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

DATA = Path(os.environ.get("HEDGEROW_DATA", Path(__file__).parents[2] / "shared" / "data"))


@dataclass(frozen=True)
class Timing:
    seconds: float
    result: Any = None

    def per(self, items):
        """The time for one of the `items` that the call handled."""
        return replace(self, seconds=self.seconds / items)


def measure(work, *, repeats=5, budget=2.0):
    """The best of up to `repeats` calls, stopping after `budget` seconds.

    The best time leaves out warming up, unless one call uses the whole budget: call such work once
    beforehand, on a small input, if it compiles or loads anything.
    """
    times = []
    while len(times) < repeats and (not times or sum(times) < budget):
        started = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - started)
    return Timing(min(times), result)


def duration(seconds):
    unit, size = ("s", 1) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("us", 1e-6)
    amount = seconds / size
    return f"{amount:,.0f} {unit}" if amount >= 100 else f"{amount:.3g} {unit}"


def fastest(works, **options):
    """The name and the timing of the fastest of these ways to do one job."""
    timings = {name: measure(work, **options) for name, work in works.items()}
    return min(timings.items(), key=lambda item: item[1].seconds)


def one_thread():
    """Hedgerow on one thread, for a comparison with a peer that has no more."""
    return patch.dict(os.environ, OMP_NUM_THREADS="1")


def agree(theirs, ours, tolerance):
    """Fail unless the results agree, and otherwise say how closely."""
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance, equal_nan=False)
    return f"within {np.abs(np.asarray(theirs) - np.asarray(ours)).max():.0e}"


def table(title, *headings):
    print(f"\n### {title}\n")
    line(*headings)
    line(*["---"] * len(headings))


def line(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def heading(title):
    table(title, "job", "peer", "peer time", "our time", "ratio", "agreement")


def row(job, name, theirs, ours, agreement):
    """One comparison. `theirs` and `ours` are timings, or seconds."""
    slow, fast = (getattr(timing, "seconds", timing) for timing in (theirs, ours))
    line(job, name, duration(slow), duration(fast), f"{slow / fast:,.1f}x", agreement)


def skip(name, reason):
    line("skipped", name, "", "", "", reason)


@contextmanager
def peer(name):
    """Import the peer inside this block. If it is not installed, the block is skipped."""
    try:
        yield
    except ImportError as error:
        skip(name, f"needs {error.name or error}")


def data_file(relative):
    """A file in the data folder, or None after a line that says it is absent."""
    if (DATA / relative).exists():
        return DATA / relative
    skip(relative, "not found: set HEDGEROW_DATA to the data folder")
    return None
