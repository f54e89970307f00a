"""The Model contract. `score`, `explain`, `encode`, `watch` and the audit use only what is here."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
import polars as pl
from pydantic import JsonValue

from hedgerow.core.arrays import Bools, Floats
from hedgerow.core.errors import InputError
from hedgerow.core.options import option
from hedgerow.explain.conversion import BASE_VALUE, as_shap
from hedgerow.flows.addresses import Networks
from hedgerow.flows.dataset import Flows, as_flows
from hedgerow.flows.labels import Classes
from hedgerow.flows.roles import TrainingRoles
from hedgerow.model.archive import write_archive
from hedgerow.model.columns import ColumnSummary, summaries_of_typical
from hedgerow.model.fit import Misfit, column_misfits, fitting, needed_numbers, without_numbers
from hedgerow.model.head import Head
from hedgerow.model.in_order import Read, tables_in_order
from hedgerow.model.manifest import Stored
from hedgerow.model.schema import InputSchema
from hedgerow.model.scorer import Facts
from hedgerow.model.unjudged import blanked, counting_unjudged
from hedgerow.model.verdicts import Verdicts
from hedgerow.readers.batch import Batch
from hedgerow.sharing.coder import Coder
from hedgerow.sharing.codes import RECORD, holds_codes, read_codes, warning_of_added_noise
from hedgerow.sharing.counting import count_classes
from hedgerow.sharing.encoding import Consent, encode_batches


class State(ABC):
    """What a model remembers from one batch to the next."""

    @abstractmethod
    def save(self) -> JsonValue:
        """What `Model.new_state` goes on from."""


OwnState = TypeVar("OwnState", bound=State)


class Model(Stored, ABC, Generic[OwnState]):
    """A deployable detector, as `hedgerow.train` and `hedgerow.load` return it.

    It has a schema, a threshold and a state. `judge` takes a batch and a state to verdicts.
    """

    # Whether a verdict depends on earlier flows, which must then all be given, in time order.
    is_sequential: ClassVar[bool] = False

    @property
    @abstractmethod
    def detector(self) -> str:
        """Its name."""

    @property
    @abstractmethod
    def schema(self) -> InputSchema: ...

    @property
    @abstractmethod
    def classes(self) -> Classes: ...

    @property
    @abstractmethod
    def threshold(self) -> float:
        """The lowest score that alerts."""

    @abstractmethod
    def at_threshold(self, threshold: float) -> Self:
        """The model that alerts where this one's score is at least `threshold`."""

    @abstractmethod
    def new_state(self, saved: JsonValue = None) -> OwnState:
        """The state before any flow, or the one that was saved. Raises ValueError if damaged."""

    @abstractmethod
    def judge(self, flows: pl.DataFrame, state: OwnState | None = None) -> Verdicts:
        """Verdicts on a batch that `read` has typed. Updates `state`; with none, starts anew."""

    # What a model may offer beyond that.

    def review(self, roles: TrainingRoles) -> None:
        """Log what whoever has just trained it on these rows should know."""

    @property
    def heads(self) -> tuple[Head, ...]:
        """Its scorers, if it alerts exactly where one of them does. Proofs work on these."""
        return ()

    def with_heads(self, heads: Sequence[Head]) -> Self:
        """The same model with these in place of its `heads`."""
        return self

    @property
    def predicts_classes(self) -> bool:
        """Whether it tells the training labels' attack classes apart."""
        return False

    @property
    def local_networks(self) -> Networks | None:
        """Where the farm's devices are, if training settled that."""
        return None

    def facts(self) -> Facts:
        return Facts()

    def typical_flows(self) -> pl.DataFrame:
        """A few typed flows that stand for benign traffic."""
        return pl.DataFrame(schema=self.schema.dtypes)

    def uncalibrated(self, flows: pl.DataFrame) -> Floats | None:
        """The scores before calibration, if it has one calibration."""
        return None

    def coder(self) -> Coder | None:
        return None

    def judge_codes(self, codes: np.ndarray) -> Verdicts:
        """For a model that has a `coder`."""
        raise NotImplementedError

    def read(self, batch: Batch) -> pl.DataFrame:
        """The batch as `judge` takes it."""
        return self.schema.read(batch, self.summaries)

    @cached_property
    def summaries(self) -> Mapping[str, ColumnSummary]:
        """What training showed of its columns."""
        return self.schema.summaries or summaries_of_typical(self.typical_flows())

    def misfits(self, flows: pl.DataFrame) -> set[Misfit]:
        """What is wrong with every one of these typed flows."""
        return column_misfits(flows, self.summaries)

    def unjudged(self, flows: pl.DataFrame, verdicts: Verdicts) -> Bools:
        """The flows that give it nothing to go on, so that their verdicts mean nothing."""
        return without_numbers(flows, needed_numbers(self.summaries, self.schema.zeroed))

    # Written once, on the above.

    def read_batches(self, flows: Flows) -> Iterator[tuple[Batch, pl.DataFrame]]:
        """Each batch with its typed flows. Refuses input that does not fit."""
        batches = flows.batches(context=self.is_sequential)
        return fitting(batches, self.read, self.misfits, self.schema.summaries)

    def score_batch(
        self,
        read: tuple[Batch, pl.DataFrame],
        identifiers: list[str],
        state: OwnState | None,
        *,
        explain: bool,
    ) -> pl.DataFrame:
        batch, flows = read
        verdicts = self.judge(flows, state)
        unjudged = self.unjudged(flows, verdicts)
        table = blanked(verdicts.table(batch.columns(identifiers)), unjudged, identifiers)
        if not explain:
            return table
        alerts = np.flatnonzero(verdicts.alert & ~unjudged)
        reasons = pl.repeat(None, table.height, dtype=pl.String, eager=True)
        if len(alerts):
            reasons = reasons.scatter(alerts, verdicts.explain(alerts).reasons)
        return table.with_columns(reasons=reasons)

    def _tables(
        self, flows: Flows, tabulate: Callable[[Read, list[str], OwnState], pl.DataFrame]
    ) -> Iterator[pl.DataFrame]:
        identifiers, state = self.schema.identifiers(flows), self.new_state()

        def table(read: Read) -> pl.DataFrame:
            return tabulate(read, identifiers, state)

        batches = self.read_batches(flows)
        if self.is_sequential:
            return counting_unjudged(tables_in_order(batches, identifiers, table))
        return counting_unjudged(map(table, batches))

    def _explain_batch(self, read: Read, identifiers: list[str], state: OwnState) -> pl.DataFrame:
        batch, flows = read
        verdicts = self.judge(flows, state)
        reasons, evidence = verdicts.explain(np.arange(flows.height))
        table = verdicts.table(batch.columns(identifiers))
        bases = [] if (found := verdicts.base_values()) is None else [pl.Series(BASE_VALUE, found)]
        table = table.with_columns(reasons.alias("reasons"), *bases, *evidence)
        return blanked(table, self.unjudged(flows, verdicts), identifiers)

    def _score_codes(self, codes: Flows, explain: bool) -> Iterator[pl.DataFrame]:
        if (coder := self.coder()) is None:
            raise InputError(
                f"These are codes from another model, and {self.detector} can score only flows."
            )
        if explain:
            raise InputError("Codes cannot be explained; only the flows themselves can.")
        for batch in warning_of_added_noise(codes.batches(), coder):
            yield self.judge_codes(read_codes(batch, coder)).table(batch.columns([RECORD]))

    def score_batches(self, flows: Flows, *, explain: bool = False) -> Iterator[pl.DataFrame]:
        """The rows of `score`, a batch at a time, in flat memory."""
        if holds_codes(flows):
            yield from self._score_codes(flows, explain)
            return
        yield from self._tables(flows, partial(self.score_batch, explain=explain))

    def score(self, flows: Any, *, explain: bool = False) -> pl.DataFrame:
        """`score`, `alert`, `class` and the identifiers, for each row in order.

        `flows` is anything that `hedgerow.read_flows` takes or returns.
        With `explain`, alerts get their `reasons`.

        >>> scores = hedgerow.load("farm.hedge").score("flows.csv")
        >>> scores.columns[:3], scores.height
        (['score', 'alert', 'class'], 3000)
        """
        parts = self.score_batches(as_flows(flows), explain=explain)
        return pl.concat(parts, how="vertical_relaxed")

    def explain(self, flows: Any) -> pl.DataFrame:
        """The rows of `score`, each with its `reasons` and the numbers behind them.

        Those are a `base_value` and a `shap.COLUMN` for each feature, which add up to the margin
        before calibration; or `novelty`'s `strength.KIND` for each check.

        >>> explained = hedgerow.load("farm.hedge").explain("flows.csv")
        >>> {"reasons", "base_value", "shap.duration"} <= set(explained.columns)
        True
        """
        flows = as_flows(flows)
        if holds_codes(flows):
            return self.score(flows, explain=True)  # which says why it cannot be done
        return pl.concat(self._tables(flows, self._explain_batch), how="vertical_relaxed")

    def to_shap(self, flows: Any) -> Any:
        """The numbers of `explain` as a `shap.Explanation`, for that package's plots.

        >>> hedgerow.load("farm.hedge").to_shap("flows.csv").shape
        (3000, 10)
        """
        flows = as_flows(flows)
        explained = self.explain(flows)
        return as_shap(explained, pl.concat(typed for _, typed in self.read_batches(flows)))

    def encode_batches(
        self, flows: Flows, *, record_map: Path | None, consent: Consent
    ) -> Iterator[pl.DataFrame]:
        """The rows of `encode`, a batch at a time."""
        if (coder := self.coder()) is None:
            raise InputError(
                f"{self.detector} has no code to share; train with {option('detector', 'private')}."
            )
        if holds_codes(flows):
            raise InputError("These are codes already, which can be scored as they are.")
        return encode_batches(
            coder,
            self.read_batches(flows),
            self.schema.identifiers(flows),
            detector=self.detector,
            classes=len(self.classes.names),
            record_map=record_map,
            consent=consent,
        )

    def encode(
        self,
        flows: Any,
        *,
        record_map: str | os.PathLike[str] | None = None,
        epsilon: float | None = None,
        max_symbols: int | None = None,
        unprotected: bool = False,
    ) -> pl.DataFrame:
        """A random `record` id and the code, for each row in order. `score` takes the result.

        The options are those of `hedgerow encode`, but no map is written unless one is named.

        >>> model = hedgerow.load("private.hedge")
        >>> model.score(model.encode("flows.csv")).columns
        ['score', 'alert', 'class', 'record']
        """
        path = Path(record_map) if record_map else None
        consent = Consent(epsilon, max_symbols, unprotected)
        return pl.concat(self.encode_batches(as_flows(flows), record_map=path, consent=consent))

    def count(self, codes: Any, *, before: Any = None) -> pl.DataFrame:
        """How many `flows` of each `class` lie behind these codes, from `low` to `high` at 95%.

        Given the codes of an earlier period as `before`, it says which shares have `risen`.

        >>> model = hedgerow.load("private.hedge")
        >>> round(model.count(model.encode("flows.csv", epsilon=1))["flows"].sum())
        3000
        """
        if not ((coder := self.coder()) and coder.mechanism):
            raise InputError(f"Counting needs a model trained as private, not {self.detector}.")
        class_of = self.judge_codes(np.arange(coder.mechanism.symbols)[:, None]).class_index
        earlier = None if before is None else as_flows(before)
        return count_classes(coder, class_of, self.classes.names, as_flows(codes), earlier)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file. It replaces an earlier model, and no other file.

        A model that holds addresses, as `novelty` does, can be read only by its owner.

        >>> hedgerow.load("farm.hedge").save("copy.hedge")
        >>> hedgerow.load("copy.hedge").detector
        'layered'
        """
        write_archive(self, Path(path), private=self.schema.reads_identifiers)
