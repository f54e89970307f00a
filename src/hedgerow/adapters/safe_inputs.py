"""From a user's frame, through their own steps, to a matrix that no sender can lower."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.utils import _safe_indexing

from hedgerow.adapters.constraints import HardeningPlan
from hedgerow.adapters.inputs import columns_by_position, dummy_owner, for_scikit_learn, has_names
from hedgerow.adapters.libraries import parts_of, takes_text
from hedgerow.adapters.pipelines import Lineage, Shape, dense, trace, transformed
from hedgerow.core.arrays import Floats, Ints
from hedgerow.core.errors import InputError
from hedgerow.flows.encoding import Encoder
from hedgerow.flows.layout import matching
from hedgerow.flows.quantities import Quantity
from hedgerow.flows.values import Kind, typed
from hedgerow.model.hardened_scorer import encode
from hedgerow.readers.names import by_key, column_key
from hedgerow.readers.typed import read_frame
from hedgerow.trees import UnsupportedModel


def _as_frame(x: Any, plan: HardeningPlan) -> Any:
    if has_names(x):
        return x
    columns = np.asarray(x).T.tolist()
    names = columns_by_position(len(columns), plan.features, "The hardened estimator")
    return pl.DataFrame(dict(zip(names, columns, strict=True)), strict=False)


def _typed(x: Any, kinds: Mapping[str, Kind], plan: HardeningPlan) -> pl.DataFrame:
    zeroed = matching(plan.zeroed, kinds)
    return pl.concat(typed(batch, kinds, zeroed) for batch in read_frame(_as_frame(x, plan)))


def _kinds(x: Any, plan: HardeningPlan) -> dict[str, Kind]:
    """Under the frame's own names. What it holds as numbers stays so, for the user's steps."""
    names, types = list(map(str, x.columns)), next(read_frame(x)).frame.dtypes
    numbers = matching((name for name, kind in plan.features.items() if kind == "number"), names)
    return {
        name: "number" if name in numbers or own.is_numeric() or own == pl.Boolean else "category"
        for name, own in zip(names, types, strict=True)
    }


def _fitted_steps(estimator: Any, frame: pl.DataFrame, y: Ints) -> tuple[list[Any], list[Lineage]]:
    if steps := [clone(step) for step in parts_of(estimator).steps]:
        steps = [step for _, step in make_pipeline(*steps).fit(for_scikit_learn(frame), y).steps]
    try:
        return steps, trace(steps, [Lineage(name) for name in frame.columns])
    except UnsupportedModel as error:
        raise InputError(
            f"The pipeline cannot be hardened. {error} Harden it without that step."
        ) from None


@dataclass(frozen=True)
class SafeInputs:
    """The matrix has the `kept` outputs of the steps, the `encoder`'s, and the quantities."""

    plan: HardeningPlan
    kinds: dict[str, Kind]
    steps: list[Any]
    stepped: list[str]  # the columns that the steps take
    held: dict[str, object]  # one training value for each of those that a sender can move
    kept: list[int]
    encoder: Encoder
    quantities: tuple[Quantity, ...]
    sources: tuple[str, ...]  # the frame's column behind each input but the quantities
    can_rise: list[bool]

    @classmethod
    def fitted(cls, plan: HardeningPlan, estimator: Any, x: Any, y: Ints) -> Self:
        kinds, known = _kinds(_as_frame(x, plan), plan), by_key(plan.features)
        frame = _typed(x, kinds, plan)
        feature = {n: known.get(column_key(n)) or dummy_owner(n, plan.features) for n in kinds}
        fixed = {name for name in kinds if feature[name] in plan.fixed}
        rising = {name for name in kinds if feature[name] in plan.rising}

        takes_all = takes_text(estimator)
        stepped = [name for name, kind in kinds.items() if takes_all or kind == "number"]
        steps, outputs = _fitted_steps(estimator, frame.select(stepped), y)
        outputs += [Lineage(name) for name in kinds if name not in stepped]
        kept = [
            index
            for index, one in enumerate(outputs)
            if steps and one.column in fixed
            if one.shape != Shape.SAME or kinds[one.column] == "number"  # text must be encoded
        ]
        others = (one.column for index, one in enumerate(outputs) if index not in kept)
        direct = {name: kinds[name] for name in others if name in fixed | rising}
        encoder = Encoder.for_trees(frame, direct, lowest=rising)
        # The steps never see a new value of a column that moves, so none can make them fail.
        held = {name: frame[name][0] for name in stepped if kept and name not in fixed}

        spelling = {known[column_key(name)]: name for name in matching(plan.features, kinds)}
        derived = {
            one.renamed(spelling): rises
            for one, rises in plan.quantities.items()
            if set(one.columns) <= set(spelling)
        }
        sources = (*(outputs[index].column for index in kept), *encoder.sources)
        if not (can_rise := [*(name in rising for name in sources), *derived.values()]):
            raise InputError("A sender can lower every column that the estimator reads.")
        return cls(
            plan, kinds, steps, stepped, held, kept, encoder, tuple(derived), sources, can_rise
        )

    def __call__(self, x: Any) -> Floats:
        frame = _typed(x, self.kinds, self.plan)
        direct = encode(self.encoder, self.quantities, frame)
        if not self.kept:
            return direct
        held = (pl.lit(value, frame[name].dtype).alias(name) for name, value in self.held.items())
        outputs = transformed(
            self.steps, for_scikit_learn(frame.with_columns(held).select(self.stepped))
        )
        return np.hstack([dense(_safe_indexing(outputs, self.kept, axis=1)), direct])
