"""One streaming pass over labelled flows: count everything, and keep the distinct rows."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from hedgerow.core.arrays import Ints
from hedgerow.core.errors import InputError, listed
from hedgerow.core.options import option
from hedgerow.core.progress import log
from hedgerow.flows.dataset import Flows
from hedgerow.flows.labels import NO_CLASS, Labelling, LabelTally
from hedgerow.flows.private_text import withheld
from hedgerow.flows.rows import Rows, group_numbers
from hedgerow.flows.values import Kind
from hedgerow.readers.names import folded

MAX_KEPT_ROWS = 2_000_000
MAX_KEPT_CELLS = 100_000_000
RARE_CLASS_ROWS = 2_000
_SAMPLE_ROWS = 50_000


@dataclass(frozen=True)
class Census:
    """The counts cover every row, also where `rows` is a sample."""

    rows: Rows
    labelling: Labelling
    total_rows: int
    unlabelled_rows: int
    class_rows: list[int]
    distinct_benign: int
    distinct_attack: int
    conflicting_groups: int
    kept_cap: int | None  # set if there were more distinct rows than could be kept
    sample: pl.DataFrame  # evenly spaced rows, identifiers included
    sample_class_index: Ints

    @property
    def distinct_rows(self) -> int:
        return self.distinct_benign + self.distinct_attack

    def notes(self) -> list[str]:
        """What was left out, which users must be told."""
        notes = []
        if self.unlabelled_rows:
            notes.append(f"{self.unlabelled_rows:,} rows have no label and were left out.")
        if self.kept_cap:
            notes.append(
                f"Of {self.distinct_rows:,} distinct flows, a sample of {len(self.rows):,} "
                "that keeps rare classes was used."
            )
        return notes


@dataclass(frozen=True)
class _DistinctRows:
    """Distinct rows so far. `keys` has the columns feature_hash, label, part and count."""

    frame: pl.DataFrame
    keys: pl.DataFrame

    def merged(self) -> "_DistinctRows":
        first, group = group_numbers(
            *(self.keys[k].to_numpy() for k in ("feature_hash", "label", "part"))
        )
        if len(first) == len(group):
            return self
        count = np.bincount(group, self.keys["count"].to_numpy()).astype(np.int64)
        return _DistinctRows(self.frame[first], self.keys[first].with_columns(count=count))

    def thinned(self, cap: int) -> "_DistinctRows":
        """The flows with the lowest feature hashes, overall and in each class.

        The highest hash kept only ever falls, so a kept flow has had all its rows counted.
        """
        rank = pl.col("feature_hash").rank("ordinal")
        rare = min(RARE_CLASS_ROWS, cap // 20)
        keep = self.keys.select((rank <= cap) | (rank.over("label") <= rare)).to_series()
        return _DistinctRows(self.frame.filter(keep), self.keys.filter(keep))


def _joined(parts: list[_DistinctRows]) -> _DistinctRows:
    frames, keys = [part.frame for part in parts], [part.keys for part in parts]
    return _DistinctRows(pl.concat(frames), pl.concat(keys)).merged()


def feature_hashes(features: pl.DataFrame) -> Ints:
    """64 bits for each row, equal where the features are, whatever the categories' case."""
    return features.with_columns(folded(pl.col(pl.String))).hash_rows().to_numpy()


def _require_learnable(flows: Flows) -> None:
    name = listed(flows.table.names, 3)
    flows.require_rows()
    if not flows.label_rule.candidates:
        few = [values.name for values in flows.first.frame if 2 <= values.n_unique() <= 20]
        hint = f" (perhaps {listed(few[::-1], 5)})" if few else ""
        raise InputError(f"{name} has no label column; name one with {option('label')}{hint}.")
    if not flows.features:
        raise InputError(f"{name} has no column to learn from; `hedgerow inspect` shows why.")


def take_census(
    flows: Flows,
    *,
    features: Mapping[str, Kind] | None = None,
    carry: Mapping[str, Kind] | None = None,
    apart_by: str | None = None,
    cap: int | None = None,
) -> Census:
    """Read every row once.

    `carry` names columns to keep beside the features, from each distinct flow's first row.
    Rows that differ in the carried column `apart_by` stay separate entries.
    """
    _require_learnable(flows)
    features = dict(features or flows.features)
    kinds = features | {name: kind for name, kind in (carry or {}).items() if name not in features}
    cap = cap or min(MAX_KEPT_ROWS, MAX_KEPT_CELLS // len(kinds))
    tally = LabelTally(flows.label_rule)
    parts: list[_DistinctRows] = []
    ledger: list[pl.DataFrame] = []
    sampler = _Sampler()
    # A rare or late cell must not carry an address or a path into a model's categories.
    categories = [n for n, kind in features.items() if kind == "category"]
    categories = (
        [] if flows.keep_identifiers else [n for n in categories if n not in flows.identifiers]
    )
    private: dict[str, None] = {}
    for batch in flows.batches():
        frame, found = withheld(flows.typed(batch, kinds), categories)
        private.update(dict.fromkeys(found))
        label = tally.add(batch.columns(flows.label_rule.columns))
        keys = pl.DataFrame(
            {"feature_hash": feature_hashes(frame.select(list(features))), "label": label}
        )
        part = frame[apart_by].hash() if apart_by else pl.lit(0, pl.UInt8)
        parts.append(
            _DistinctRows(frame, keys.with_columns(part=part, count=pl.lit(1, pl.Int64))).merged()
        )
        ledger.append(parts[-1].keys.select("feature_hash", pl.col("label").cast(pl.Int16)))
        others = [name for name in flows.identifiers if name not in kinds]
        sampler.add(frame.hstack(batch.columns(others).cast(pl.String)) if others else frame, label)
        if sum(part.keys.height for part in parts) > 1.25 * cap:
            parts = [_joined(parts).thinned(cap)]
    if private:
        log.warning(
            f"Addresses, host names or paths in {listed(private)} were read as missing, so that "
            f"no model holds them; {option('keep_identifiers', True)} keeps them."
        )
    entries = _joined(parts)
    del parts
    if entries.keys.height > cap:
        entries = entries.thinned(cap)
    return _summarise(entries, pl.concat(ledger), tally, sampler, cap)


class _Sampler:
    """Every n-th row, with n doubling whenever the sample grows too large."""

    def __init__(self) -> None:
        self.frames: list[pl.DataFrame] = []
        self.labels: list[Ints] = []
        self.stride = 1

    def add(self, frame: pl.DataFrame, label: Ints) -> None:
        self.frames.append(frame.gather_every(self.stride))
        self.labels.append(label[:: self.stride])
        while sum(map(len, self.labels)) > _SAMPLE_ROWS:
            self.frames = [pl.concat(self.frames).gather_every(2)]
            self.labels = [np.concatenate(self.labels)[::2]]
            self.stride *= 2


def _summarise(
    entries: _DistinctRows, ledger: pl.DataFrame, tally: LabelTally, sampler: _Sampler, cap: int
) -> Census:
    labelling = tally.resolve()
    classes, class_of = labelling.classes, labelling.class_of
    totals = np.array([tally.counts[spellings] for spellings in tally.numbers])
    labelled = class_of != NO_CLASS

    seen_class, seen = class_of.astype(np.int16)[ledger["label"].to_numpy()], ledger["feature_hash"]
    benign = seen.filter((seen_class != NO_CLASS) & (seen_class < classes.benign)).unique()
    attack = seen.filter(seen_class >= classes.benign).unique()

    class_index = class_of[entries.keys["label"].to_numpy()]
    count, feature_hash = entries.keys["count"].to_numpy(), entries.keys["feature_hash"].to_numpy()
    rows = Rows(entries.frame.rechunk(), class_index, count, feature_hash, classes)
    sample_class_index = class_of[np.concatenate(sampler.labels)]
    return Census(
        rows=rows if labelled.all() else rows.take(class_index != NO_CLASS),
        labelling=labelling,
        total_rows=int(totals.sum()),
        unlabelled_rows=int(totals[~labelled].sum()),
        class_rows=np.bincount(class_of[labelled], totals[labelled]).astype(int).tolist(),
        distinct_benign=len(benign),
        distinct_attack=len(attack),
        conflicting_groups=int(benign.is_in(attack.implode()).sum()),
        kept_cap=cap if count.sum() < totals.sum() else None,
        sample=pl.concat(sampler.frames).filter(sample_class_index != NO_CLASS),
        sample_class_index=sample_class_index[sample_class_index != NO_CLASS],
    )
