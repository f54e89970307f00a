"""The incidents that `watch` would report for a history that has been read."""

from collections.abc import Callable, Iterable

import polars as pl

from hedgerow.detectors.novelty.model import NoveltyModel
from hedgerow.detectors.novelty.state import NoveltyState
from hedgerow.detectors.novelty.wording import phrases
from hedgerow.incidents.grouping import Change, Incidents


def replay(
    model: NoveltyModel,
    history: pl.DataFrame | Iterable[pl.DataFrame],
    state: NoveltyState | None = None,
    remaining: Callable[[pl.DataFrame], pl.DataFrame] = lambda alerts: alerts,
) -> list[Change]:
    """Every record, to the closing of the last incident. `remaining` drops allowed alerts.

    A long history may come in runs, in the order of judging.
    """
    state, incidents = state or model.new_state(), Incidents()
    for run in [history] if isinstance(history, pl.DataFrame) else history:
        verdicts = model.judge(run, state)
        incidents.add(verdicts.times, remaining(verdicts.alerts), lambda some: phrases(some, {}))
    incidents.close_all()
    return incidents.take_changes()
