"""Finding a fitted model's inputs among a table's columns."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np
import polars as pl

from hedgerow.core.arrays import Floats
from hedgerow.core.errors import InputError, listed
from hedgerow.flows.dataset import Flows
from hedgerow.flows.categories import category_codes
from hedgerow.flows.encoding import TreeView
from hedgerow.flows.layout import matching
from hedgerow.flows.values import MISSING, Kind
from hedgerow.readers.names import by_key, column_key, folded
from hedgerow.readers.typed import is_frame
from hedgerow.trees import Forest


def as_pandas(frame: pl.DataFrame) -> Any:
    import pandas

    def cells(values: pl.Series) -> np.ndarray:
        """pandas reads a gap in text as NaN, which encoders and imputers tell from None."""
        found = values.to_numpy()
        return np.where(values.is_null(), np.nan, found) if values.dtype == pl.String else found

    return pandas.DataFrame({values.name: cells(values) for values in frame})


def native(frame: pl.DataFrame) -> Any:
    """pandas where it is installed, as parts of scikit-learn take nothing else."""
    return as_pandas(frame) if find_spec("pandas") else frame


def has_names(x: Any) -> bool:
    """Whether it is a frame whose columns are not merely numbered."""
    return is_frame(x) and any(isinstance(name, str) for name in x.columns)


@dataclass(frozen=True)
class Feed:
    """Makes typed flow columns into what an estimator takes."""

    call: Callable[[pl.DataFrame], Any]
    sources: list[str]  # the flow column behind each of its inputs
    coded: frozenset[str] = frozenset()  # numbers that it gets as categories

    def __call__(self, frame: pl.DataFrame) -> Any:
        return self.call(frame)


def offered(flows: Flows) -> dict[str, Kind]:
    """Every column that a model may ask for. A label is never among them."""
    return {column.name: column.kind for column in flows.columns if column.role != "label"}


def locate(names: Sequence[str], flows: Flows, model: str) -> dict[str, str]:
    """The table's spelling of each of the model's columns."""
    known = by_key(offered(flows))
    if missing := [name for name in names if column_key(name) not in known]:
        raise InputError(
            f"{model} needs {listed(missing, 20)}, which the flows lack or use as a label."
        )
    return {name: known[column_key(name)] for name in names}


def positional(count: int, features: Mapping[str, Kind], model: str) -> list[str]:
    """For a model that kept no names: the features, or the numeric ones, in the table's order."""
    numbers = [name for name, kind in features.items() if kind == "number"]
    if count not in (len(features), len(numbers)):
        raise InputError(
            f"{model} takes {count} unnamed inputs, but the flows have {len(features)} "
            f"features, {len(numbers)} of them numeric; name them with "
            "hedgerow.OwnModel(model, columns=[...])."
        )
    return numbers if count == len(numbers) else list(features)


def are_placeholders(names: Sequence[str]) -> bool:
    return all(re.fullmatch(r"(Column_|f|x)?\d+", name) for name in names)


def spelt(numbers: pl.Series, words: Sequence[str]) -> pl.Series:
    """In a model's own words. One `-` among numbers makes pandas read them all as text."""
    parsed = pl.Series(words, dtype=pl.String).str.strip_chars().cast(pl.Float64, strict=False)
    known = {number: word for number, word in zip(parsed, words, strict=True) if number is not None}
    gap = next((word for word in words if word.strip().lower() in MISSING), None)
    return numbers.replace_strict(
        {**known, None: gap}, default=numbers.cast(pl.String), return_dtype=pl.String
    )


@dataclass(frozen=True)
class _Input:
    column: str
    codes: tuple[object, ...] | None = None  # a category becomes its index here
    dummy: str | None = None  # 1 where the category, with its column's name, has this key
    rivals: tuple[str, ...] = ()  # other dummies with that key, as in `history_Dd` and `history_dD`
    word: str | None = None  # 1 where a number is spelt so

    def __call__(self, values: pl.Series) -> Floats:
        if self.word is not None:
            return (spelt(values, [self.word]) == self.word).fill_null(False).to_numpy() * 1.0
        if self.dummy is not None:
            hits = [
                value
                for value in values.drop_nulls().unique()
                if _dummy_key(self.column, value) == self.dummy
                if not any(rival.endswith(f"_{value}") for rival in self.rivals)
            ]
            return values.is_in(hits).fill_null(False).to_numpy().astype(float)
        if self.codes is None:
            return values.to_numpy()
        if values.dtype != pl.String and isinstance(self.codes[0], str):
            values = spelt(values, list(map(str, self.codes)))
        if values.dtype != pl.String:
            places = {float(str(code)): float(index) for index, code in enumerate(self.codes)}
            return values.replace_strict(places, default=None).to_numpy()
        known = pl.select(folded(pl.lit(pl.Series([str(code).strip() for code in self.codes]))))
        places_of = {code: index for index, code in enumerate(known.to_series())}
        codes = category_codes(values, list(places_of))
        folded_places = pl.Series(np.array([*places_of.values(), np.nan])[codes])
        exact = {str(code).strip(): float(index) for index, code in enumerate(self.codes)}
        return values.replace_strict(exact, default=folded_places).to_numpy()


def _dummy_key(column: str, value: str) -> str:
    return column_key(f"{column}_{value}")


def dummy_owner(name: str, kinds: Mapping[str, Kind]) -> str | None:
    """The category that a name such as `proto_tcp` would be a dummy of."""
    key, categories = column_key(name), (one for one in kinds if kinds[one] == "category")
    owners = (one for one in categories if f"{key}_".startswith(f"{column_key(one)}_"))
    return max(owners, key=len, default=None)


def _dummy_of_number(name: str, names: Sequence[str], kinds: Mapping[str, Kind]) -> _Input | None:
    """Such as `http_version_1.1`, which `http_version_-` shows to be one."""
    stem, _, word = name.rpartition("_")
    column = next(iter(matching([stem], kinds)), None)
    if column and kinds[column] == "number" and f"{stem}_-" in names and name not in kinds:
        return _Input(column, word=word)
    return None


@dataclass(frozen=True)
class Inputs:
    """Builds the matrix that a model was trained on."""

    each: tuple[_Input, ...]
    needs: dict[str, Kind]

    @classmethod
    def of(
        cls,
        names: Sequence[str],
        flows: Flows,
        model: str,
        codes: Mapping[int, Sequence[object]] | None = None,
    ) -> "Inputs":
        """`names` are columns or pandas-style dummies. `codes` gives categories by position."""
        kinds, known = offered(flows), by_key(offered(flows))
        if are_placeholders(names) and not all(column_key(name) in known for name in names):
            names = positional(len(names), flows.features, model)
        each, missing, keys = [], [], list(map(column_key, names))
        for index, key in enumerate(keys):
            listing = (codes or {}).get(index)
            owner = dummy_owner(names[index], kinds)
            if dummy := _dummy_of_number(names[index], names, kinds):
                each.append(dummy)
            elif key in known and (listing is not None or kinds[known[key]] == "number"):
                each.append(_Input(known[key], None if listing is None else tuple(listing)))
            elif owner and (key not in known or not names[index][-1].isalnum()):
                rivals = (names[i] for i, other in enumerate(keys) if other == key and i != index)
                each.append(_Input(owner, dummy=key, rivals=tuple(rivals)))
            elif key in known:
                raise InputError(
                    f"{model} takes {listed([known[key]])} as numbers and does not say which "
                    "category each one is; wrap it in a function and pass that."
                )
            else:
                missing.append(names[index])
        locate(missing, flows, model)
        return cls(tuple(each), {one.column: kinds[one.column] for one in each})

    def __call__(self, frame: pl.DataFrame) -> Floats:
        return np.stack([one(frame[one.column]) for one in self.each]).T

    def feed(self) -> Feed:
        coded = frozenset(one.column for one in self.each if one.codes is not None or one.word)
        return Feed(self, [one.column for one in self.each], coded)

    def view(self, forest: Forest) -> TreeView:
        feed = self.feed()
        return TreeView(forest, self, tuple(feed.sources), feed.coded)
