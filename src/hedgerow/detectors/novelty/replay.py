"""The incidents that `watch` would report for a history that is already in memory."""

from collections.abc import Callable

import polars as pl

from hedgerow.detectors.novelty.model import NoveltyModel
from hedgerow.detectors.novelty.state import NoveltyState
from hedgerow.detectors.novelty.wording import phrases
from hedgerow.incidents.grouping import Change, Incidents


def replay(
    model: NoveltyModel,
    history: pl.DataFrame,
    state: NoveltyState | None = None,
    remaining: Callable[[pl.DataFrame], pl.DataFrame] = lambda alerts: alerts,
) -> list[Change]:
    """Every record, to the closing of the last incident. `remaining` drops allowed alerts."""
    verdicts, incidents = model.judge(history, state), Incidents()
    incidents.add(verdicts.times, remaining(verdicts.alerts), lambda some: phrases(some, {}))
    incidents.close_all()
    return incidents.take_changes()
