"""A table together with the profile that says how to read it."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import polars as pl

from hedgerow.core.errors import InputError, listed
from hedgerow.core.forks import require_working_threads
from hedgerow.core.options import option
from hedgerow.flows import guess
from hedgerow.flows.aliases import aliased, respelt
from hedgerow.flows.derive import with_derived
from hedgerow.flows.exporters import with_portable
from hedgerow.flows.file_classes import FileLabels, classes_by_file
from hedgerow.flows.labels import LabelRule
from hedgerow.flows.layout import (
    Column,
    describe_columns,
    identifiers_among,
    label_rule,
    matching,
    require_column,
)
from hedgerow.flows.meanings import units_of
from hedgerow.flows.policies import CUSTOM, custom_policy, meanings_of, policies_for
from hedgerow.flows.profile import Profile, load_profile, recognise
from hedgerow.flows.protocols import as_portable
from hedgerow.flows.tidying import as_conversations
from hedgerow.flows.values import Kind, typed
from hedgerow.readers.batch import Batch
from hedgerow.readers.headerless import Names, given_names
from hedgerow.readers.table import BatchSource
from hedgerow.readers.typed import is_frame


def adapted(batch: Batch, profile: Profile) -> Batch:
    """The batch with columns that go by an alias under the profile's names, and derived ones."""
    is_portable = "coarse_state" in profile.derive
    batch = with_portable(batch) if is_portable else batch
    renames = aliased(batch.frame.columns, profile)
    if not renames and not profile.derive:
        return batch
    frame = with_derived(batch.frame.rename(renames), profile.derive)
    for name in matching(["proto"], frame.columns) if is_portable else ():
        frame = frame.with_columns(as_portable(frame[name], keep_other_names=True))
    return replace(batch, frame=frame)


class Flows:
    """Flows from files or a frame. Rows are read in batches when they are needed.

    Make one with `hedgerow.read_flows`.
    """

    def __init__(
        self,
        source: Any,
        *,
        profile: str | os.PathLike[str] | Profile | None = None,
        label: str | None = None,
        benign: object = (),
        mutable: str | Sequence[str] = (),
        keep_identifiers: bool = False,
        names: Names = (),
    ) -> None:
        self.header = given_names(names)
        self.benign = [str(v) for v in (benign if isinstance(benign, list | tuple) else [benign])]
        if not isinstance(source, BatchSource):
            classes = partial(classes_by_file, benign=self.benign)
            source = BatchSource(source, self.header, as_conversations, classes)
        self.table: BatchSource = source
        self.has_given_profile = profile is not None
        if not isinstance(profile, Profile):
            own = self.table.first.frame.columns
            found = load_profile(profile) if profile else recognise(own) or Profile(name="inferred")
            # `only` fixes the columns for every source. Otherwise users' own names are kept.
            profile = found if found.only else respelt(found, aliased(own, found))
        self.base_profile = profile
        self.first = adapted(self.table.first, profile)
        self._file_labels = FileLabels.of(self.table.files, self.first, profile, label, self.benign)
        self.first = self._file_labels.added_to(self.first)
        self.label = None
        if label is not None:
            self.label = require_column(str(label), self.first.frame.columns, option("label"))
        self.mutable = [mutable] if isinstance(mutable, str) else list(mutable)
        self.keep_identifiers = keep_identifiers

    def __len__(self) -> int:
        return sum(batch.frame.height for batch in self.table.batches())

    def __repr__(self) -> str:
        return f"<Flows from {listed(self.table.names, 3)}, profile {self.base_profile.name!r}>"

    def alike(self, source: Any) -> "Flows":
        """Another table, read as this one is, except where it has options of its own."""
        if not isinstance(source, Flows):
            names = () if is_frame(source) else self.header
            return Flows(
                source, profile=self.base_profile, label=self.label, benign=self.benign, names=names
            )
        # A label column of its own has benign values of its own.
        labelled_alike = source.label is None or source.label == self.label
        return Flows(
            source.table,
            profile=source.base_profile if source.has_given_profile else self.base_profile,
            label=source.label or self.label,
            benign=source.benign or (self.benign if labelled_alike else ()),
        )

    def require_rows(self) -> None:
        if self.first.frame.is_empty():
            raise InputError(f"{listed(self.table.names, 3)} has a header but no rows.")

    def batches(self, *, context: bool = False) -> Iterator[Batch]:
        labelled, batches = self._file_labels.added_to, self.table.batches(context=context)
        return (labelled(adapted(batch, self.base_profile)) for batch in batches)

    @cached_property
    def columns(self) -> list[Column]:
        """What each column is for, and why."""
        later = self.batches if self.table.can_be_reread else tuple
        return describe_columns(self.first, later, self.base_profile, self.label, self.benign)

    @cached_property
    def features(self) -> dict[str, Kind]:
        roles = ("feature", "identifier") if self.keep_identifiers else ("feature",)
        return {column.name: column.kind for column in self.columns if column.role in roles}

    @property
    def identifiers(self) -> list[str]:
        return [column.name for column in self.columns if column.role == "identifier"]

    def identifiers_beside(self, features: Iterable[str], known: Iterable[str]) -> list[str]:
        """The identifiers, for a model that has settled its `features` and `known` identifiers.

        Features are not examined, so this is quick, and reads no further than the first batch.
        """
        names = self.first.frame.columns
        settled = set(matching(features, names))
        listed_here = matching([*known, *self.base_profile.identifiers], names)
        others = self.first.frame.select(name for name in names if name not in settled)
        guessed = identifiers_among(others, self.base_profile)
        return [name for name in names if name in listed_here or name in guessed]

    @cached_property
    def label_rule(self) -> LabelRule:
        self._file_labels.announce()
        return label_rule(self.columns, self.base_profile, self.label, self.benign)

    @cached_property
    def profile(self) -> Profile:
        """The base profile, completed by what was inferred and by `mutable`."""
        base = self.base_profile
        meanings = meanings_of(base, self.first.frame.columns, list(self.features))
        guessed: dict[str, Any] = {"identifiers": self.identifiers, "meanings": meanings}
        guessed["units"] = (units_of(meanings) if base.physical else {}) | base.units
        if base.device is None:
            guessed["device"] = guess.guess_device(self.identifiers)
        profile = base.model_copy(update=guessed)
        if self.mutable:
            policies = {CUSTOM: custom_policy(self.mutable, self.features, profile)}
        else:
            policies = policies_for(profile)
        return profile.model_copy(update={"policies": policies})

    def typed(self, batch: Batch, kinds: dict[str, Kind] | None = None) -> pl.DataFrame:
        """The features of one batch, or the columns in `kinds`, as numbers and categories."""
        kinds = self.features if kinds is None else kinds
        return typed(batch, kinds, matching(self.base_profile.zero_when_unset, kinds))

    def to_frame(self) -> pl.DataFrame:
        """Every row and column in memory: features typed, and the rest as the source has them.

        >>> hedgerow.read_flows("flows.csv").to_frame()["duration"].dtype
        Float64
        """
        names = [column.name for column in self.columns]
        parts = [b.columns(names).with_columns(self.typed(b)) for b in self.batches()]
        return pl.concat(parts, how="vertical_relaxed")


def as_flows(source: Any) -> Flows:
    require_working_threads()
    return source if isinstance(source, Flows) else Flows(source)
