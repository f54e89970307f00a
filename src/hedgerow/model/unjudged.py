"""Rows of `score` for flows that the model could not judge. They are never written as benign."""

from collections.abc import Iterable, Iterator

import polars as pl

from hedgerow.core.arrays import Bools
from hedgerow.core.progress import log

UNJUDGED = "unjudged"


def blanked(table: pl.DataFrame, unjudged: Bools, identifiers: list[str]) -> pl.DataFrame:
    """These rows keep only their identifiers, and have the class `unjudged`."""
    if not unjudged.any():
        return table
    kept, judged = table.columns[3 : 3 + len(identifiers)], pl.Series(~unjudged)
    return table.with_columns(
        pl.when(judged)
        .then(values)
        .otherwise(pl.lit(UNJUDGED if values.name == "class" else None))
        .alias(values.name)
        for values in table
        if values.name not in kept
    )


def counting_unjudged(tables: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    count = 0
    for table in tables:
        count += table["alert"].null_count()
        yield table
    if count:
        log.warning(
            f"{count:,} flows could not be judged, having no local address or none of the numbers "
            f"that the model needs. Their class is '{UNJUDGED}'."
        )
