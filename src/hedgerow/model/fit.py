"""Whether input fits a model. What does not is refused before any verdict on it is given."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from hedgerow.core.arrays import Bools
from hedgerow.core.errors import InputError, listed
from hedgerow.core.progress import log
from hedgerow.core.quantities import percent
from hedgerow.model.columns import ColumnSummary
from hedgerow.readers.batch import Batch
from hedgerow.readers.names import folded

FEWEST_ROWS = 20  # fewer may share a gap or a new category by chance
_MOST_HELD_ROWS = 500_000
_USUALLY_FILLED = 0.25  # the most gaps in training, for a column that is needed
_FAR_SHARE = 0.25


class Misfit(NamedTuple):
    """Something that is wrong with every row of some flows."""

    problem: str  # follows "In FILE, "; {} stands for the columns
    column: str = ""
    fewest_rows: int = FEWEST_ROWS  # that show it, if they are the whole input


_EMPTY = (
    "there is no value in {}, which the model needs; fill in what is empty, or train without it"
)
_FOREIGN = (
    "no value of {} is one that training showed; spell the values as in training, "
    "or train on flows like these"
)


def _needed(summaries: Mapping[str, ColumnSummary]) -> list[str]:
    return [name for name, one in summaries.items() if one.gaps < _USUALLY_FILLED]


def column_misfits(flows: pl.DataFrame, summaries: Mapping[str, ColumnSummary]) -> set[Misfit]:
    found = set()
    for name in _needed(summaries):
        values, summary = flows[name], summaries[name]
        if values.null_count() == len(values):
            found.add(Misfit(_EMPTY, name, FEWEST_ROWS if summary.gaps else 1))
        elif summary.values:
            distinct = pl.select(folded(pl.lit(values.unique()))).to_series()
            if not summary.may_have_shown(distinct):
                found.add(Misfit(_FOREIGN, name))
    return found


def without_numbers(flows: pl.DataFrame, numbers: list[str]) -> Bools:
    """The rows in which all of these are missing."""
    if not numbers or not all(flows[name].has_nulls() for name in numbers):
        return pl.repeat(False, flows.height, eager=True).to_numpy()
    return flows.select(pl.all_horizontal(pl.col(numbers).is_null())).to_series().to_numpy()


def needed_numbers(summaries: Mapping[str, ColumnSummary], zeroed: Iterable[str]) -> list[str]:
    """The numbers that a flow cannot all lack, if training never lacked one of them."""
    names = [n for n in _needed(summaries) if summaries[n].span and n not in set(zeroed)]
    return names if any(not summaries[name].gaps for name in names) else []


def in_words(misfits: Iterable[Misfit], name: str) -> str:
    columns: dict[str, list[str]] = {}
    for one in sorted(misfits):
        columns.setdefault(one.problem, []).append(one.column)
    found = (text.replace("{}", listed(names, 50)) for text, names in columns.items())
    return f"In {name}, {'. Also, '.join(found)}."


@dataclass
class Doubts:
    """What has been wrong with every row so far. One row that fits settles the matter."""

    find: Callable[[pl.DataFrame], set[Misfit]]
    open: set[Misfit] | None = None  # None before the first row
    rows: int = 0
    name: str = ""

    @property
    def are_settled(self) -> bool:
        return self.open == set()

    def add(self, flows: pl.DataFrame, name: str) -> None:
        if flows.height and not self.are_settled:
            found = self.find(flows)
            self.open = found if self.open is None else self.open & found
            self.rows, self.name = self.rows + flows.height, self.name or name

    def refuse_if_enough(self) -> None:
        if self.open and self.rows >= FEWEST_ROWS:
            raise InputError(in_words(self.open, self.name))

    def conclude(self, *, is_all: bool) -> None:
        """At the end of the input. `is_all` says that these rows were all of it."""
        self.refuse_if_enough()
        if is_all and (certain := [one for one in self.open or () if self.rows >= one.fewest_rows]):
            raise InputError(in_words(certain, self.name))
        if self.open:
            log.warning(in_words(self.open, self.name))


class FarValues:
    """Counts the numbers that lie far outside training, and reports each such column once."""

    def __init__(self, summaries: Mapping[str, ColumnSummary]) -> None:
        self._summaries = {name: one for name, one in summaries.items() if one.span}
        self._far, self.rows = Counter[str](), 0

    def add(self, flows: pl.DataFrame) -> None:
        stride = 1 + flows.height // 2_000
        sample = flows.gather_every(stride)
        self.rows += sample.height * stride
        for name, summary in self._summaries.items():
            self._far[name] += stride * int(summary.is_far(sample[name]).sum())

    def report(self) -> None:
        for name, count in self._far.items():
            if count > 1 and count >= _FAR_SHARE * self.rows:
                low, high = self._summaries.pop(name).span or (0, 0)
                log.warning(
                    f"In {percent(count / self.rows)} of the flows, {listed([name])} is far "
                    f"outside what training showed (about {low:g} to {high:g}); check its unit."
                )
        self._far, self.rows = Counter(), 0


def fitting(
    batches: Iterable[Batch],
    read: Callable[[Batch], pl.DataFrame],
    find: Callable[[pl.DataFrame], set[Misfit]],
    summaries: Mapping[str, ColumnSummary],
) -> Iterator[tuple[Batch, pl.DataFrame]]:
    """Each batch with its typed flows. A file's batches are held back until some row fits."""
    doubts, far, origin, is_all = Doubts(find), FarValues(summaries), None, True
    held: list[tuple[Batch, pl.DataFrame]] = []
    for batch in batches:
        if batch.origin is not origin:
            doubts.refuse_if_enough()
            origin, doubts = batch.origin, doubts if doubts.open else Doubts(find)
        held.append((batch, flows := read(batch)))
        doubts.add(flows, batch.origin.name)
        far.add(flows)
        if doubts.rows >= _MOST_HELD_ROWS:
            doubts.refuse_if_enough()
        if not doubts.open:
            is_all &= not flows.height
            yield from held
            held = []
    doubts.conclude(is_all=is_all)
    yield from held
    far.report()
