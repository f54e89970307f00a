"""For a sequential model: judging a table in time order, and answering in the table's own."""

from collections.abc import Callable, Iterable, Iterator

import polars as pl

from hedgerow.flows.connections import judging_time
from hedgerow.flows.sorting import Sorter
from hedgerow.readers.batch import Batch, Origin

Read = tuple[Batch, pl.DataFrame]  # a batch, and its typed flows followed by its events
_PLACE, _CARRIED = "\0place", "\0carried "


def tables_in_order(
    batches: Iterable[Read], identifiers: list[str], tabulate: Callable[[Read], pl.DataFrame]
) -> Iterator[pl.DataFrame]:
    """`tabulate` gets sorted runs, whose batches hold just the identifiers. Events get no row."""
    by_time, by_place, flows, empty = Sorter(), Sorter(), 0, None
    for batch, typed in batches:
        places = pl.int_range(flows, flows := flows + batch.frame.height, eager=True)
        carried = [one.alias(_CARRIED + one.name) for one in batch.columns(identifiers)]
        blanks = typed.height - batch.frame.height
        padded = (one.extend_constant(None, blanks) for one in (places.alias(_PLACE), *carried))
        by_time.add(rows := typed.with_columns(padded), judging_time(typed))
        empty = rows.clear()
    for run in by_time.drain() if flows or empty is None else [empty]:
        named = run.select(pl.col(_CARRIED + name).alias(name) for name in identifiers)
        typed = run.drop(_PLACE, *(_CARRIED + name for name in identifiers))
        table = tabulate((Batch(named, Origin("flows")), typed))
        if not flows:
            yield table
        by_place.add(table.filter(run[_PLACE].is_not_null()), run[_PLACE].drop_nulls())
    yield from by_place.drain()
