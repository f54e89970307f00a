"""Labelled flows with their duplicates counted rather than repeated."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from hedgerow.core.arrays import Bools, Floats, Ints
from hedgerow.core.validation import StrictModel
from hedgerow.flows.labels import NO_CLASS, Classes, label_key


def group_numbers(*keys: Ints | Bools) -> tuple[Ints, Ints]:
    """Each group's first row, and each row's group. Groups are numbered as they first appear."""
    table = pl.DataFrame({str(index): key for index, key in enumerate(keys)})
    firsts = table.with_row_index().select(pl.col("index").first().over(table.columns))
    first_of_row = firsts.to_series().to_numpy()
    is_first = first_of_row == np.arange(len(first_of_row))
    return np.flatnonzero(is_first), (np.cumsum(is_first) - 1)[first_of_row]


@dataclass(frozen=True)
class Rows:
    """One entry for each pair of feature vector and class, with the rows that it stands for."""

    frame: pl.DataFrame
    class_index: Ints  # index into classes.names
    count: Ints
    feature_hash: Ints  # equal for entries with equal features
    classes: Classes

    def __len__(self) -> int:
        return len(self.class_index)

    @property
    def attack(self) -> Bools:
        return self.class_index >= self.classes.benign

    @property
    def benign(self) -> Bools:
        return self.labelled & ~self.attack

    @property
    def labelled(self) -> Bools:
        """Only a history keeps flows that have no label."""
        return self.class_index != NO_CLASS

    @property
    def weight(self) -> Floats:
        """1 + ln(count): common flows matter more, but cannot drown the rest."""
        return 1 + np.log(self.count)

    def take(self, chosen: Ints | Bools) -> Self:
        index = np.flatnonzero(chosen) if chosen.dtype == bool else chosen
        return replace(
            self,
            frame=self.frame[index],
            class_index=self.class_index[index],
            count=self.count[index],
            feature_hash=self.feature_hash[index],
        )

    def recounted(self, count: Ints) -> Self:
        """With these counts, less the entries whose count is 0."""
        return replace(self, count=count).take(count > 0)

    def joined(self, other: "Rows") -> Self:
        return replace(
            self,
            frame=pl.concat([self.frame, other.frame]),
            class_index=np.concatenate([self.class_index, other.class_index]),
            count=np.concatenate([self.count, other.count]),
            feature_hash=np.concatenate([self.feature_hash, other.feature_hash]),
        )

    def with_classes(self, classes: Classes) -> Self:
        """With classes numbered as in another table. Attack classes that it lacks go last."""
        known = [(index >= classes.benign, label_key(n)) for index, n in enumerate(classes.names)]
        names, places = list(classes.names), []
        for index, name in enumerate(self.classes.names):
            key = (index >= self.classes.benign, label_key(name))
            if key not in known and key[0]:
                known.append(key)
                names.append(name)
            places.append(known.index(key) if key in known else 0)
        return replace(
            self,
            class_index=np.array([*places, NO_CLASS])[self.class_index],
            classes=Classes(tuple(names), classes.benign),
        )

    def grouped(self, *keys: Ints | Bools) -> tuple[Ints, Ints]:
        """Each group's commonest entry, and each entry's group."""
        first, group = group_numbers(*keys)
        if len(first) == len(self):
            return first, group
        order = np.lexsort((-self.count, group))
        return order[np.searchsorted(group[order], np.arange(len(first)))], group

    def _collapsed(self, *keys: Ints | Bools) -> Self:
        commonest, group = self.grouped(*keys)
        if len(commonest) == len(self):
            return self
        return replace(self.take(commonest), count=np.bincount(group, self.count).astype(np.int64))

    def merged(self) -> Self:
        """With repeats of one vector and class added up."""
        return self._collapsed(self.feature_hash, self.class_index)

    def distinct(self) -> Self:
        """One entry for each vector and binary label, under its commonest class."""
        return self._collapsed(self.feature_hash, self.attack)

    def conflicted(self) -> Bools:
        """Entries whose vector is labelled both benign and attack."""
        both = np.intersect1d(self.feature_hash[self.attack], self.feature_hash[~self.attack])
        return np.isin(self.feature_hash, both)

    def as_in_paper(self) -> Self:
        """The stress-testing paper's fitting rows: distinct, unweighted, with no conflicts."""
        distinct = self.distinct()
        clear = ~distinct.conflicted()
        if len(np.unique(distinct.attack[clear])) < 2:  # conflicts are all there is of one side
            clear[:] = True
        return distinct.recounted(clear.astype(np.int64))


class LabelCounts(StrictModel):
    """Of distinct flows."""

    benign: int
    attack: int

    @classmethod
    def of(cls, rows: Rows) -> Self:
        attack = rows.distinct().attack
        return cls(benign=int((~attack).sum()), attack=int(attack.sum()))
