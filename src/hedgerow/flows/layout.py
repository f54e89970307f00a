"""Deciding what each column of one table is for, and recording why."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import polars as pl

from hedgerow.core.errors import InputError, listed
from hedgerow.flows import guess
from hedgerow.flows.labels import (
    MAX_CLASSES,
    NO_CLASS,
    LabelRule,
    LabelTally,
    is_benign_word,
    reads_like_labels,
)
from hedgerow.flows.profile import Profile
from hedgerow.flows.values import Kind, as_text, present
from hedgerow.readers.batch import Batch
from hedgerow.readers.names import UNNAMED, by_key, column_key

Role = Literal["feature", "identifier", "label", "ignored"]
_SAMPLE_ROWS = 5_000
_NOT_LISTED = "not among the profile's columns"
_UNDECIDED = "it holds only zeros or gaps"
# How a column came to be taken for a label or class.
_LISTED = "a label or class column"
_NAMED = "its name says that it is a label"
_HOLDS_LABELS = "it holds values such as 'benign', or 'normal' and an attack"
_NAMED_CLASS = "its name says that it is a class"
_PERHAPS = "it may be a label"
_OVER_LIMIT = f"its name says that it is a label, but it has over {MAX_CLASSES} values"


@dataclass(frozen=True)
class Column:
    name: str
    role: Role
    kind: Kind
    reason: str


def matching(wanted: Iterable[str | None], names: Iterable[str]) -> list[str]:
    """Those of `wanted` that are among `names`, spelt as `names` spells them."""
    known = by_key(names)
    keys = (column_key(name) for name in wanted if name)
    return list(dict.fromkeys(known[key] for key in keys if key in known))


def require_column(name: str, names: Sequence[str], asked_by: str) -> str:
    if found := matching([name], names):
        return found[0]
    raise InputError(f"{asked_by} names {listed([name])}, which is not among {listed(names, 12)}.")


def _sample(values: pl.Series) -> pl.Series:
    """Present cells in runs from all over the batch, as files are often sorted."""
    if len(values) <= _SAMPLE_ROWS:
        return present(values)
    starts = np.linspace(0, len(values) - 100, _SAMPLE_ROWS // 100).astype(int)
    sample = present(values.gather((starts[:, None] + np.arange(100)).ravel()))
    # Rare values decide what a column of zeros or gaps is.
    if values.dtype == pl.String and sample.str.contains(guess.ZERO).all():
        rest = values.filter(~values.str.contains(guess.ZERO) & (values != "-"))
        return pl.concat([sample, present(rest).head(_SAMPLE_ROWS)])
    return sample


class _Describer:
    def __init__(self, profile: Profile, label: str | None, names: list[str]) -> None:
        self.profile = profile
        self.labels = matching([label, *profile.labels, *profile.classes], names)
        self.identifiers = matching(profile.identifiers, names)
        self.ignored = {column_key(name): why for name, why in profile.ignore.items()}
        self.only = matching(profile.only, names)
        self.declared: dict[str, Kind] = dict.fromkeys(
            matching(profile.numbers + profile.zero_when_unset, names), "number"
        )
        self.declared |= dict.fromkeys(matching(profile.categories, names), "category")

    def __call__(self, values: pl.Series, *, may_label: bool = True) -> Column:
        name = values.name
        if name in self.labels:
            return Column(name, "label", "category", _LISTED)
        if why := self.ignored.get(column_key(name)):
            return Column(name, "ignored", "category", why)
        if name in self.declared and name not in self.identifiers:
            if self.profile.only and name not in self.only:
                return Column(name, "ignored", "category", _NOT_LISTED)
            return Column(name, "feature", self.declared[name], "listed in the profile")
        text = _sample(values)
        kind = self.declared.get(name) or guess.guess_kind(text)
        if name in self.identifiers:
            return Column(name, "identifier", kind, "listed in the profile")
        role, why = self._guess(name, text, kind, values.dtype)
        if may_label and (reason := self._why_label(name, text, role, kind)):
            role, why = "label", reason
        if role == "feature" and self.profile.only and name not in self.only:
            role, why = "ignored", _NOT_LISTED
        return Column(name, role, kind, why)

    def _why_label(self, name: str, text: pl.Series, role: Role, kind: Kind) -> str | None:
        values = text.unique()
        fractions = kind == "number" and values.str.contains(r"[.,]\d*[1-9]").any()
        if fractions:
            return None
        if len(values) > MAX_CLASSES:
            return _OVER_LIMIT if guess.surely_named_label(name) else None
        has_benign = any(map(is_benign_word, values))
        if guess.named_like_label(name):
            return _PERHAPS if guess.named_like_opinion(name) else _NAMED
        if guess.named_like_class(name):
            return _HOLDS_LABELS if has_benign else _NAMED_CLASS
        if role == "feature" and not self.labels and has_benign:
            is_clear = reads_like_labels(values) and not guess.named_like_opinion(name)
            return _HOLDS_LABELS if is_clear else _PERHAPS
        return None

    def _guess(
        self, name: str, text: pl.Series, kind: Kind, dtype: pl.DataType
    ) -> tuple[Role, str]:
        if name.startswith(UNNAMED) and text.is_empty():
            return "ignored", "empty and unnamed"
        if guess.named_like_label(name) or guess.named_after_label(name):
            return "ignored", "its name says that it comes from a label"
        if dtype.is_nested():
            return "ignored", "it holds lists or records"
        if why := guess.why_identifier(name, text, kind):
            return "identifier", why
        if dtype == pl.String and (why := guess.why_payload(name, text)):
            return "ignored", why
        if kind == "number":
            blank = text.is_empty() or (dtype == pl.String and text.str.contains(guess.ZERO).all())
            return "feature", _UNDECIDED if blank else "it holds numbers"
        if why := guess.why_free_text(name, text):
            return "ignored", why
        return "feature", f"it holds {text.n_unique()} categories in a sample"


def identifiers_among(frame: pl.DataFrame, profile: Profile) -> list[str]:
    columns = map(_Describer(profile, None, frame.columns), frame)
    return [column.name for column in columns if column.role == "identifier"]


def label_rule(
    columns: list[Column], profile: Profile, label: str | None, benign: Sequence[str]
) -> LabelRule:
    labelish = [column.name for column in columns if column.role == "label"]
    profiled = matching([label] if label else profile.labels, labelish)[:1]

    def having(*reasons: str) -> list[str]:
        return [one.name for one in columns if one.role == "label" and one.reason in reasons]

    clear = profiled or having(_NAMED, _HOLDS_LABELS) or having(_LISTED) or having(_OVER_LIMIT)
    clear = clear or matching(["y"], labelish)
    candidates = clear or labelish
    classes = matching(profile.classes, labelish)[:1]
    if not profile.labels and not classes:
        opinions = [name for name in labelish if guess.named_like_opinion(name)]
        classes = [name for name in labelish if name not in profiled + opinions]
    known = {column_key(name): values for name, values in profile.labels.items()}
    listed_benign = known.get(column_key(profiled[0]), []) if profiled else []
    return LabelRule(
        candidates=tuple(candidates),
        class_columns=tuple(classes),
        benign=tuple(benign or listed_benign),
        # A user's own profile lists its benign values as fully as --benign does.
        benign_is_complete=bool(benign) or bool(listed_benign and not profile.recognise),
        is_doubtful=not (clear or benign),
    )


def _sides(batch: Batch, rule: LabelRule) -> tuple[pl.Series, pl.Series] | None:
    """The benign rows and the attacks, if the batch shows enough of both."""
    tally = LabelTally(replace(rule, class_columns=()))
    try:
        combination = tally.add(batch.columns(rule.candidates))
        labelling = tally.resolve()
    except InputError:
        return None  # raised again, from all rows, when labels are needed
    kind = labelling.class_of[combination]
    benign = pl.Series((kind != NO_CLASS) & (kind < labelling.classes.benign))
    attack = pl.Series(kind >= labelling.classes.benign)
    return (benign, attack) if min(benign.sum(), attack.sum()) >= 20 else None


def _restates(values: pl.Series, benign: pl.Series, attack: pl.Series) -> bool:
    """Whether it has one value on every benign row, and never on an attack."""
    if values.filter(benign).n_unique() > 1:
        return False
    text = as_text(values).fill_null("")
    attacks = text.filter(attack).unique()
    return len(attacks) <= 40 and text.filter(benign)[0] not in attacks


def _refines(values: pl.Series, benign: pl.Series, attack: pl.Series) -> bool:
    """Whether each of its values keeps to one side, as a class does, on nearly every row."""
    counts = pl.DataFrame({"value": as_text(values), "benign": benign, "attack": attack})
    by_value = counts.group_by("value").sum()
    strays = by_value.select(pl.min_horizontal("benign", "attack").sum()).item()
    smaller = int(min(benign.sum(), attack.sum()))
    return bool(strays <= 0.1 * smaller and 5 * by_value.height <= len(values))


def describe_columns(
    first: Batch,
    later: Callable[[], Iterable[Batch]],
    profile: Profile,
    label: str | None,
    benign: Sequence[str],
) -> list[Column]:
    """A decision for each column. `later` is read only while the first batch leaves one open."""
    describe = _Describer(profile, label, first.frame.columns)
    columns = {values.name: describe(values) for values in first.frame}
    undecided = [name for name, one in columns.items() if one.reason == _UNDECIDED]
    # A known layout's unlisted columns are numbers, and need no second pass.
    for batch in later() if undecided and not profile.recognise else ():
        for name in matching(batch.frame.columns, undecided):
            columns[name] = describe(batch.columns([name]).to_series())
        if not (undecided := [name for name in undecided if columns[name].reason == _UNDECIDED]):
            break
    rule = label_rule(list(columns.values()), profile, label, benign)
    if rule.candidates and not profile.labels and (sides := _sides(first, rule)):
        for name in set(rule.class_columns) - set(rule.candidates):
            if not _refines(first.frame[name], *sides):
                columns[name] = describe(first.frame[name], may_label=False)
        for name, column in columns.items():
            if column.role == "feature" and _restates(first.frame[name], *sides):
                columns[name] = replace(column, role="ignored", reason="it restates the label")
    return list(columns.values())
