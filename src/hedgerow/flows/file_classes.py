"""Classes from the names of files, for data sets that have one file for each class."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Self

import polars as pl

from hedgerow.core.errors import listed
from hedgerow.core.progress import log
from hedgerow.flows.labels import is_benign_word, is_unlabelled_word, label_key
from hedgerow.flows.layout import describe_columns, label_rule, matching
from hedgerow.flows.profile import Profile
from hedgerow.flows.values import as_text
from hedgerow.readers.batch import Batch
from hedgerow.readers.compression import plain_name
from hedgerow.readers.streams import InputFile

ASSUMED_BENIGN = "assumed label"  # as `label`, it stands for a column that calls every row benign
_SUFFIXES = re.compile(
    r"(\.(csv|tsv|txt|log|jsonl?|ndjson|parquet|pq|xlsx|arff|binetflow|p?cap|pcapng|conn|eve"
    r"|pcap_(iscx|flow)|labell?ed))+$",
    re.IGNORECASE,
)
# N-BaIoT's mirrors put a device's number first. CICIoMT2024 numbers its parts, and marks its split.
_PART = re.compile(
    r"^\d+[._ -]+|^(train|test)[._ -]"
    r"|([._ -](train|training|test|testing|val|final|part)|[._ -]?\d)+$",
    re.IGNORECASE,
)
_NO_CLASS = re.compile(
    r"|conn|eve|flows?|data|traffic|capture|part|train|test|today|day|week|unlabell?ed|unknown"
    r"|mixed|combined|merged|all|full|valid(ation)?|sample|(mon|tues|wednes|thurs|fri|satur|sun)day.*",
    re.IGNORECASE,
)


# `benign_camera` stops the command later, with the candidates. `clean_night` would not.
_HALF_BENIGN = re.compile(r"clean[._ -]", re.IGNORECASE)


def _class_in(name: str) -> str:
    name = _SUFFIXES.sub("", plain_name(name))
    return _PART.sub("", name[-200:]).strip("._ -")


def classes_by_file(files: Sequence[InputFile], benign: Sequence[str]) -> dict[str, str]:
    """Each file's class, by its location. Empty unless some are named as benign and some not.

    The names of their folders are tried first, so that no file in a benign one is an attack.
    """
    given = set(map(label_key, benign))
    paths = [PurePosixPath(file.location) for file in files]
    for names in ([path.parent.name for path in paths], [path.name for path in paths]):
        classes = list(map(_class_in, names))
        sides = {is_benign_word(name) or label_key(name) in given for name in classes}
        is_unclear = any(map(_NO_CLASS.fullmatch, classes)) or any(
            _HALF_BENIGN.match(name) and not is_benign_word(name) and label_key(name) not in given
            for name in classes
        )
        if sides == {False, True} and not is_unclear:
            return {file.location: name for file, name in zip(files, classes, strict=True)}
    return {}


def _unlabelled(values: pl.Series) -> pl.Series:
    text = as_text(values)
    words = list(filter(is_unlabelled_word, text.drop_nulls().unique()))
    return text.is_null() | text.is_in(words)


@dataclass(frozen=True)
class FileLabels:
    """`column` is added, or filled in where an exporter left it as `NeedManualLabel` or so."""

    classes: dict[str, str]
    column: str = "label"

    @classmethod
    def of(
        cls,
        files: Sequence[InputFile],
        first: Batch,
        profile: Profile,
        label: str | None,
        benign: Sequence[str],
    ) -> Self:
        """Without classes, unless the files' names give them and no column does."""
        if label == ASSUMED_BENIGN:
            return cls({}, label)
        if label is not None or not (classes := classes_by_file(files, benign)):
            return cls({})
        rule = label_rule(describe_columns(first, tuple, profile, None, ()), profile, None, ())
        columns = () if rule.is_doubtful else rule.candidates
        if not all(_unlabelled(first.frame[name]).all() for name in columns):
            return cls({})
        return cls(classes, *columns[:1])

    def added_to(self, batch: Batch) -> Batch:
        if self.column == ASSUMED_BENIGN:
            return replace(
                batch, frame=batch.frame.with_columns(pl.lit("benign").alias(self.column))
            )
        if not self.classes:
            return batch
        labels, name = pl.lit(self.classes[batch.origin.location]), self.column
        for name in matching([self.column], batch.frame.columns):
            own = batch.frame[name]
            labels = pl.when(_unlabelled(own)).then(labels).otherwise(as_text(own))
        return replace(batch, frame=batch.frame.with_columns(labels.alias(name)))

    def announce(self) -> None:
        if self.classes:
            names = listed(sorted(set(self.classes.values())), 40)
            log.warning(
                f"No column has labels, so the classes come from the files' names: {names}. "
                "Any that is not named as benign is an attack."
            )
