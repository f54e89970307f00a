"""Giving a fitted model back the gaps that we read as 0, such as Zeek's unset durations.

We read them as 0 so that a sender can raise them. An exporter leaves such a column unset by a
rule, as Zeek does its byte counts where the duration is 0, and that rule holds for changed flows.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from hedgerow.adapters.pipelines import Lineage, Shape
from hedgerow.adapters.scorer import ForeignModel
from hedgerow.adapters.views import view_through
from hedgerow.core.arrays import Floats
from hedgerow.core.errors import InputError, listed
from hedgerow.flows.dataset import Flows
from hedgerow.flows.encoding import TreeView
from hedgerow.flows.layout import matching
from hedgerow.flows.values import typed
from hedgerow.trees.rewriting import with_missing_at

_GAP = -1e-30  # in a proof, a gap lies just below 0, so that one box holds it and all above it


def _is_unset(name: str, anchor: str) -> pl.Expr:
    return (pl.col(name) == 0) & (pl.col(anchor) <= 0)


@dataclass(frozen=True)
class UnsetRule:
    anchors: dict[str, str]  # a column is unset where it and its anchor are 0
    inexact: tuple[str, ...] = ()  # columns whose gaps do not all keep to that

    @classmethod
    def of(cls, flows: Flows, columns: Iterable[str]) -> Self:
        """For those of the columns that have such gaps in the table's first batch."""
        zeroed = matching(flows.base_profile.zero_when_unset, flows.features)
        given = typed(flows.first, dict.fromkeys(zeroed, "number"))
        read, anchors, inexact = given.fill_null(0.0), {}, []
        for name in (name for name in columns if name in zeroed and given[name].has_nulls()):
            guesses = read.select(_is_unset(name, one).alias(one) for one in zeroed)
            errors = {one.name: (one != given[name].is_null()).sum() for one in guesses}
            anchors[name] = min(errors, key=errors.__getitem__)
            if errors[anchors[name]]:
                inexact.append(name)
        return cls(anchors, tuple(inexact))

    def _restored(self, frame: pl.DataFrame) -> pl.DataFrame:
        return frame.with_columns(
            pl.when(~_is_unset(name, anchor).fill_null(False)).then(name)
            for name, anchor in self.anchors.items()
        )

    def _view(self, view: TreeView, flows: pl.DataFrame) -> TreeView:
        """With these columns in the flows' own units, whatever scaler or imputer they meet."""
        gappy = self.anchors.keys() - view.stepped
        lineages = [Lineage(n, Shape.RISING if n in gappy else Shape.SAME) for n in view.sources]
        raw = view_through(view.forest, view.encode, lineages, flows)
        places = [index for index, name in enumerate(view.sources) if name in gappy]

        def encode(frame: pl.DataFrame) -> Floats:
            matrix = raw.encode(self._restored(frame))
            matrix[:, places] = np.where(np.isnan(matrix[:, places]), _GAP, matrix[:, places])
            return matrix

        return replace(view, forest=with_missing_at(raw.forest, _GAP, places), encode=encode)

    def applied(self, model: ForeignModel, flows: pl.DataFrame) -> ForeignModel:
        """The model on flows with their gaps, unless it refuses gaps or treats them as 0."""
        if not self.anchors:
            return model

        def on_gaps(function: Callable[[pl.DataFrame], Any]) -> Callable[[pl.DataFrame], Any]:
            return lambda frame: function(self._restored(frame).select(model.columns))

        trees = model.trees
        note = (
            f"Gaps in {listed(self.inexact)} cannot all be told from zeros, so it was given one "
            "for the other in some flows. Fill those gaps in the table as it expects them."
        )
        changed = replace(
            model,
            columns=tuple(dict.fromkeys([*model.columns, *self.anchors.values()])),
            outputs=on_gaps(model.outputs),
            predict=model.predict and on_gaps(model.predict),
            trees=trees and (lambda rows: self._view(trees(rows), rows)),
            notes=(*model.notes, note) if self.inexact else model.notes,
        )
        try:
            with_gaps = changed.probabilities(flows)
        except InputError:
            return model
        with suppress(InputError):  # an encoder may know the gap, and no 0
            if np.array_equal(with_gaps, model.probabilities(flows)):
                return model
        return changed
