"""Cells to numbers and categories. A cell that could mean two things is an error."""

from collections.abc import Collection, Mapping
from typing import Literal

import polars as pl

from hedgerow.core.errors import InputError, listed
from hedgerow.readers.batch import Batch

Kind = Literal["number", "category"]

MISSING = ["", "-", "--", "–", "—", "?", "na", "n/a", "#n/a", "nan", "null", "none", "(empty)"]
_GROUPED = "(\\d)[ '’\u00a0\u202f](\\d{3})"  # thousands set apart by a space or an apostrophe
_PLAIN_POINT = r"^[-+]?(\d*\.(\d{1,2}|\d{4,})|(0|\d{4,})\.\d+)([eE][-+]?\d+)?$"
_GROUPED_BY_COMMAS = r"^[-+]?\d{1,3}((,\d{3}){2,}|(,\d{3})+\.\d+)$"
_SHOWS_POINT = f"{_PLAIN_POINT}|{_GROUPED_BY_COMMAS}"
_SHOWS_COMMA = _SHOWS_POINT.replace(r"\.", "@").replace("(,", r"(\.").replace("@", ",")


def as_text(values: pl.Series) -> pl.Series:
    """Trimmed text, with null for an empty cell."""
    if values.dtype.is_nested() or values.dtype in (pl.Object, pl.Binary):
        values = pl.Series(values.name, [str(value) for value in values.to_list()], pl.String)
    text = values.cast(pl.String).str.strip_chars()
    is_empty = text.eq_missing("")
    return text.set(is_empty, None) if is_empty.any() else text


def present(values: pl.Series) -> pl.Series:
    """The cells that hold something, as text."""
    text = as_text(values).drop_nulls()
    return text.filter(~text.str.to_lowercase().is_in(MISSING))


def _tidied(text: pl.Series) -> pl.Series:
    text = text.str.strip_chars(" \t\r\u00a0\"'").str.replace("−", "-", literal=True)
    # Twice, as neighbouring matches share a digit.
    return text.str.replace_all(_GROUPED, "$1$2").str.replace_all(_GROUPED, "$1$2")


def _decimal_mark(cells: Mapping[str, pl.Series], batch: Batch) -> str:
    """The file's decimal mark, from cells that can be read only one way."""
    if batch.origin.decimal_mark:
        return batch.origin.decimal_mark
    text = _tidied(pl.concat([values.drop_nulls().unique() for values in cells.values()]))
    comma, point = (text.filter(text.str.contains(shape)) for shape in (_SHOWS_COMMA, _SHOWS_POINT))
    if len(comma) and len(point):
        raise InputError(
            f"{batch.origin.name} mixes decimal commas ({listed(comma[:1])}) with "
            f"decimal points ({listed(point[:1])}); save it with one of them."
        )
    unclear = text.filter(text.str.contains(r"^[-+]?\d+,\d{3}$"))
    if len(unclear) and not len(comma) and not len(point):
        raise InputError(
            f"In {batch.origin.name}, {listed(unclear[:1])} could be a decimal or a whole number; "
            "save the file with decimal points and no thousands separators."
        )
    if len(comma) or len(point):
        batch.origin.decimal_mark = "," if len(comma) else "."
    return batch.origin.decimal_mark or "."


def parse_spelt(text: pl.Series, decimal_mark: str) -> pl.Series:
    """Numbers with padding, grouping, a decimal comma or in hexadecimal; null for the rest."""
    text = _tidied(text).str.to_lowercase().str.replace("∞", "inf", literal=True)
    group = "." if decimal_mark == "," else ","
    grouped = text.str.contains(rf"^[-+]?[1-9]\d{{0,2}}([{group}]\d{{3}})+([{decimal_mark}]\d*)?$")
    plain = text.str.replace_all(group, "", literal=True).zip_with(grouped.fill_null(False), text)
    numbers = plain.str.replace(decimal_mark, ".", literal=True).cast(pl.Float64, strict=False)
    hexadecimal = text.str.extract("^0x([0-9a-f]+)$").str.to_integer(base=16, strict=False)
    truth = text.replace_strict({"true": 1.0, "false": 0.0}, default=None, return_dtype=pl.Float64)
    return numbers.fill_null(hexadecimal.cast(pl.Float64)).fill_null(truth)


def share_of_numbers(text: pl.Series) -> float:
    """How many of these present cells are numbers, under either decimal mark."""
    parsed = text.cast(pl.Float64, strict=False)
    if parsed.has_nulls():
        parsed = parse_spelt(text, ".").fill_null(parse_spelt(text, ","))
    return 1 - parsed.null_count() / max(len(text), 1)


def _refuse_strays(text: pl.Series, numbers: pl.Series, batch: Batch) -> None:
    known = _tidied(text).str.to_lowercase().is_in(MISSING).fill_null(True)
    strays = (numbers.is_null() & ~known).arg_true()
    if len(strays):
        raise InputError(
            f"Column {listed([text.name])} holds numbers, but {batch.where(strays[0])} has "
            f"{listed([text[strays[0]]])}; mend it, or list the column under "
            "'categories' in a profile."
        )


def _numbers(cells: pl.DataFrame, batch: Batch) -> pl.DataFrame:
    texts = {
        values.name: values if values.dtype == pl.String else as_text(values)
        for values in cells
        if not (
            values.dtype.is_numeric() or values.dtype.is_temporal() or values.dtype == pl.Boolean
        )
    }
    cells = cells.with_columns(**texts)
    numbers = cells.select(pl.all().cast(pl.Float64, strict=False))
    unread = {
        name: text.filter(numbers[name].is_null()).drop_nulls().unique()
        for name, text in texts.items()
        if numbers[name].null_count() > text.null_count()
    }
    spelt = [name for name, odd in unread.items() if not odd.is_in(MISSING).all()]
    if any(unread[name].str.contains(r"\d,\d|\.\d+\.").any() for name in spelt):
        _decimal_mark(texts, batch)
    mark = batch.origin.decimal_mark or "."
    if mark == ",":  # then a point groups thousands, and the plain cast misread it
        spelt = [name for name in texts if name in spelt or texts[name].str.contains(r"\.").any()]
    for name in spelt:
        numbers = numbers.with_columns(parse_spelt(texts[name], mark).alias(name))
        _refuse_strays(texts[name], numbers[name], batch)
    # Adding zero turns -0.0 into 0.0, which must hash alike.
    return numbers.select(pl.when(pl.all().is_finite()).then(pl.all() + 0.0))


def typed(batch: Batch, kinds: Mapping[str, Kind], zeroed: Collection[str] = ()) -> pl.DataFrame:
    """The named columns: Float64 with null for missing or infinite, or trimmed text.

    In the `zeroed` columns a missing number is 0.
    """
    cells = batch.columns(list(kinds))
    numeric = [name for name, kind in kinds.items() if kind == "number"]
    numbers = _numbers(cells.select(numeric), batch) if numeric else pl.DataFrame()
    columns = {
        name: numbers[name] if kind == "number" else as_text(cells[name])
        for name, kind in kinds.items()
    }
    for name in numeric:
        if name in zeroed:
            columns[name] = columns[name].fill_null(0.0)
    return pl.DataFrame(columns)
