"""Cells to times. A date or a clock that could mean two things is an error."""

import polars as pl

from hedgerow.core.errors import InputError, listed
from hedgerow.flows.values import as_text, parse_spelt, share_of_numbers

_YEAR_FIRST = ["%Y-%m-%d", "%Y/%m/%d"]
_DATES = ["%d-%b-%y", "%d-%b-%Y", "%d %b %Y", "%b %d, %Y"] + [
    order.replace(" ", mark) + year
    for year in ("%y", "%Y")
    for order in ("%d %m ", "%m %d ")
    for mark in "/.-"
]
_CLOCKS = [" %H:%M:%S%.f", "T%H:%M:%S%.f", "T%H:%M:%S%.f%#z", " %H:%M:%S%.f%#z", " %H:%M"]
_CLOCKS += [" %I:%M:%S %p", " %I:%M %p", ""]
_FEWEST_TO_SHOW_CLOCK = 20


def _parsed(text: pl.Series, first: pl.Series, shape: str) -> pl.Series | None:
    if first.str.to_datetime(shape, strict=False).has_nulls():
        return None
    times = text.str.to_datetime(shape, strict=False, time_unit="us")
    is_whole = times.null_count() == text.null_count() and (times.dt.year() > 1900).all()
    return times if is_whole else None


def _refuse_twelve_hour_clock(times: pl.Series) -> None:
    """With no AM or PM, a day's afternoon would come before its morning."""
    hours = times.drop_nulls().dt.hour()
    if len(hours) < _FEWEST_TO_SHOW_CLOCK or not hours.is_between(1, 12).all():
        return
    days = pl.DataFrame({"day": times.drop_nulls().dt.date(), "hour": hours})
    hour = pl.col("hour")
    # On a 24-hour clock, a run of hours has no gap, and would seldom be exactly 1 to 12.
    wraps = (hour.n_unique() <= hour.max() - hour.min()) | (hour.n_unique() == 12)
    spans_noon = (hour.min() <= 6) & (hour.max() >= 8)
    passes_noon = (hour == 12).any() | (hour.diff() < 0).any()
    if days.group_by("day").agg(wraps & spans_noon & passes_noon)["hour"].any():
        raise InputError(
            f"The values of {listed([times.name])} seem to be on a 12-hour clock with no AM or PM, "
            "which puts the afternoon before the morning; write them like 2024-03-31 14:05:00."
        )


def as_seconds(values: pl.Series, *, day_first: bool = False) -> pl.Series:
    """Times as Float64: numbers as they are, dates as seconds since 1970 in UTC.

    `day_first` settles a date that could be read either way.
    """
    if values.dtype.is_temporal():
        return values.cast(pl.Datetime("us")).dt.epoch("us") / 1e6
    values = values if values.dtype == pl.String else as_text(values)
    if (plain := values.cast(pl.Float64, strict=False)).null_count() == values.null_count():
        return plain
    text = as_text(values)
    first = text.drop_nulls().head(20)
    if first.is_empty() or (share_of_numbers(first) == 1 == share_of_numbers(text.drop_nulls())):
        return parse_spelt(text, "," if text.str.contains(",").any() else ".")
    is_year_first = first.str.contains(r"^\d{4}").all()
    readings = []
    for date in _YEAR_FIRST if is_year_first else _DATES:
        if first.str.to_date(date, strict=False, exact=False).has_nulls():
            continue
        for clock in _CLOCKS:
            if (times := _parsed(text, first, date + clock)) is not None:
                if "%H" in clock and not is_year_first:
                    _refuse_twelve_hour_clock(times)
                readings.append(times.dt.epoch("us") / 1e6)
                break
    if not readings or not (day_first or all(other.equals(readings[0]) for other in readings)):
        problem = "could be day-first or month-first" if readings else "are not all dates and times"
        raise InputError(
            f"The values of {listed([values.name])}, such as {listed(first[:1])}, "
            f"{problem}; write them like 2024-03-31 14:05:00."
        )
    return readings[0]
