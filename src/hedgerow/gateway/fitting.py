"""Checking, as flows arrive, that they are of the kind that the model was trained on."""

import polars as pl

from hedgerow.core.progress import log
from hedgerow.model.contract import Model
from hedgerow.model.fit import FEWEST_ROWS, Doubts, FarValues, Misfit, in_words

_COMPARED_AT_ONCE = 1_000


class FitCheck:
    """Once a source has fitted, odd flows may be an attack, and must not stop `watch`."""

    def __init__(self, model: Model, has_fitted: bool) -> None:
        self._doubts = Doubts(model.misfits, set() if has_fitted else None)
        self._reported: set[Misfit] = set()
        self.use(model)

    def use(self, model: Model) -> None:
        self._doubts.find, self._far = model.misfits, FarValues(model.schema.summaries)

    @property
    def has_fitted(self) -> bool:
        return self._doubts.are_settled

    def add(self, flows: pl.DataFrame, name: str) -> None:
        self._doubts.add(flows, name)
        self._doubts.refuse_if_enough()
        misfits = self._doubts.find(flows) if flows.height >= FEWEST_ROWS else set()
        if self.has_fitted and (new := misfits - self._reported):
            self._reported |= new
            log.warning(in_words(new, name))
        self._far.add(flows)
        if self._far.rows >= _COMPARED_AT_ONCE:
            self._far.report()

    def conclude(self) -> None:
        self._doubts.conclude(is_all=True)
        self._far.report()
