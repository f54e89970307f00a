"""Splitting flows into five roles: fit, selection, calibration, threshold and test.

A *vector* is one set of feature values, however many rows have it. No vector is in two roles.
"""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from hedgerow.core.arrays import Bools, Floats, Ints
from hedgerow.core.errors import InputError, listed
from hedgerow.core.options import option
from hedgerow.flows.rows import Rows, group_numbers
from hedgerow.flows.times import as_seconds

TEST_SHARE = 0.3
VALIDATION_SHARE = 0.15
MAX_FIT_ROWS = 500_000
# A flow that occurs this often is always used for fitting, so that the model does not forget it.
COMMON_COUNT = 10
_FEWEST_TRAINING = 10  # of each label: four to fit on, and two for each validation role
_RARE_CLASS_ROWS = 200


@dataclass(frozen=True)
class TrainingRoles:
    """All that training code is given. The test rows are not here."""

    fit: Rows
    selection: Rows
    calibration: Rows
    threshold: Rows

    def joined(self) -> Rows:
        return self.fit.joined(self.selection).joined(self.calibration).joined(self.threshold)


@dataclass(frozen=True)
class Split:
    training: TrainingRoles
    test: Rows  # distinct, with no vector that is also on the training side
    overlaps: int  # distinct test rows that were dropped for that reason
    fit_rows_before_cap: int
    # For rates over all rows. Where `rows_training` is set, they need a model fitted on it.
    rows_test: Rows
    rows_training: TrainingRoles | None = None
    tests_every_row: bool = False  # so nothing may be fitted on `training`

    def flows_in_two_roles(self) -> int:
        """Counted afresh, as a check on the split: it should be 0."""
        roles = (*vars(self.training).values(), self.test)
        hashes = np.concatenate([np.unique(role.feature_hash) for role in roles])
        return int((np.unique(hashes, return_counts=True)[1] > 1).sum())


def _evenly(class_index: Ints, size: int, rng: np.random.Generator) -> Ints:
    """`size` positions, with each class getting its share to within one."""
    order = np.lexsort((rng.random(len(class_index)), class_index))
    return order[((np.arange(size) + rng.random()) * len(class_index) / max(size, 1)).astype(int)]


def stratified_sample(rows: Rows, size: int, rng: np.random.Generator) -> Rows:
    """About `size` entries in the classes' proportions, keeping rare classes and common flows."""
    if len(rows) <= size:
        return rows
    keep = np.zeros(len(rows), bool)
    commonest = np.argsort(-rows.count, kind="stable")[: size // 10]
    keep[commonest[rows.count[commonest] >= COMMON_COUNT]] = True
    floor = min(_RARE_CLASS_ROWS, size // (4 * len(rows.classes.names)) + 1)
    for class_index in np.flatnonzero(np.bincount(rows.class_index) * size / len(rows) < floor):
        keep[rng.permutation(np.flatnonzero(rows.class_index == class_index))[:floor]] = True
    rest = np.flatnonzero(~keep)
    keep[rest[_evenly(rows.class_index[rest], max(size - int(keep.sum()), 0), rng)]] = True
    return rows.take(keep)


def _pools(rows: Rows) -> tuple[Ints, Ints, list[Ints]]:
    """Each vector's commonest entry; each entry's vector; the benign, attack and mixed vectors."""
    commonest, group = rows.grouped(rows.feature_hash)
    benign, attack = (np.bincount(group, rows.attack == side) > 0 for side in (False, True))
    pools: list[Ints] = [np.flatnonzero(pool) for pool in (~attack, ~benign, benign & attack)]
    return commonest, group, pools


def _hold_out(
    rows: Rows, share: float, fewest: int, rng: np.random.Generator, spare_common: bool = False
) -> Bools:
    """Entries of a stratified share of the vectors, with at least `fewest` from each side."""
    commonest, group, pools = _pools(rows)
    class_index, count = rows.class_index[commonest], np.bincount(group, rows.count)
    benign, attack, mixed = map(len, pools)
    # Each side's minimum comes from its own vectors, or from mixed ones if those are more.
    supplies = (benign >= mixed, attack >= mixed, mixed > min(benign, attack))
    held = np.zeros(len(commonest), bool)
    for pool, supplies_minimum in zip(pools, supplies, strict=True):
        size = min(len(pool), max(fewest * supplies_minimum, round(share * len(pool))))
        if spare_common and size:
            # Common flows are held out only where their label has too few others.
            limit = np.sort(count[pool])[size - 1] * supplies_minimum
            pool = pool[count[pool] <= max(COMMON_COUNT - 1, limit)]
            size = min(size, len(pool))
        held[pool[_evenly(class_index[pool], size, rng)]] = True
    return held[group]


def folds_of(rows: Rows, folds: int, seed: int) -> Ints:
    """Each entry's fold. A vector is in one fold, and each class is spread evenly."""
    commonest, group = rows.grouped(rows.feature_hash)
    shuffled = np.random.default_rng([seed, 2]).random(len(commonest))
    order = np.lexsort((shuffled, rows.class_index[commonest]))
    return (np.argsort(order) % folds)[group]


def _require_both_labels(rows: Rows, fewest: int, where: str) -> None:
    if not len(rows):
        raise InputError(f"There are no labelled rows in {where}.")
    for side, present in (("benign", ~rows.attack), ("attack", rows.attack)):
        if not present.any():
            raise InputError(
                f"There are no {side} rows in {where}, and both benign and attack rows are "
                f"needed ({option('benign')} says which are benign)."
            )
    benign, attack, mixed = map(len, _pools(rows)[2])
    for side, found in (("benign", max(benign, mixed)), ("attack", max(attack, mixed))):
        if found < fewest:
            raise InputError(
                f"There are too few {side} flows in {where} to split: {found} distinct, "
                f"where at least {fewest} are needed."
            )


def training_roles(rows: Rows, seed: int, fit_cap: int = MAX_FIT_ROWS) -> TrainingRoles:
    """85% to fit on, and 15% split 50/25/25 into selection, calibration and threshold."""
    _require_both_labels(rows, _FEWEST_TRAINING, "the training rows")
    rng = np.random.default_rng([seed, 1])
    held = _hold_out(rows, VALIDATION_SHARE, 6, rng, spare_common=True)
    validation = rows.take(held)
    scoring = _hold_out(validation, 0.5, 4, rng)
    last = _hold_out(rest := validation.take(scoring), 0.5, 2, rng)
    parts = (rows.take(~held), validation.take(~scoring), rest.take(~last), rest.take(last))
    caps = (fit_cap, *(max(fit_cap // share, 5_000) for share in (6, 12, 12)))
    return TrainingRoles(
        *(stratified_sample(p, cap, rng) for p, cap in zip(parts, caps, strict=True))
    )


def split_given(train: Rows, test: Rows, seed: int, fit_cap: int = MAX_FIT_ROWS) -> Split:
    """Test rows that were set apart already. Overlaps leave the test side, as in the paper."""
    train, test = train.merged(), test.merged()
    training = training_roles(train, seed, fit_cap)
    distinct = test.distinct()
    unseen = distinct.take(~np.isin(distinct.feature_hash, train.feature_hash))
    _require_both_labels(unseen, 1, "the test rows that are not also training rows")
    before_cap = len(training.fit)
    if before_cap >= fit_cap:
        before_cap = max(before_cap, round(len(train) * (1 - VALIDATION_SHARE)))
    return Split(training, unseen, len(distinct) - len(unseen), before_cap, test)


def all_for_testing(rows: Rows, seed: int, fit_cap: int = MAX_FIT_ROWS) -> Split:
    """For models that are already fitted. The training roles only show what is usual."""
    rows = rows.merged()
    _require_both_labels(rows, 1, "the data")
    usual = stratified_sample(rows, fit_cap, np.random.default_rng([seed, 1]))
    roles = TrainingRoles(usual, usual, usual, usual)
    return Split(roles, rows.distinct(), 0, len(usual), rows, tests_every_row=True)


def split_at_random(rows: Rows, seed: int, fit_cap: int = MAX_FIT_ROWS) -> Split:
    """A stratified 30% of the vectors for testing, and a row-level split beside it.

    The two are coupled. One row of each vector follows the vector, and each further row is
    drawn on its own. So whatever was fitted on the first split's training side has seen only
    rows that the row-level split trains on too, and may be reused there.
    """
    rows = rows.merged()
    _require_both_labels(rows, _FEWEST_TRAINING + 4, "the data")
    rng = np.random.default_rng([seed, 0])
    tested = _hold_out(rows, TEST_SHARE, 2, rng)
    split = split_given(rows.take(~tested), rows.take(tested), seed, fit_cap)
    if rows.count.max() == 1:
        return split
    test_count = tested + rng.binomial(rows.count - 1, TEST_SHARE)
    train = rows.recounted(rows.count - test_count)
    roles = split.training
    held = [
        np.isin(train.feature_hash, role.feature_hash)
        for role in (roles.selection, roles.calibration, roles.threshold)
    ]
    fit = stratified_sample(train.take(~np.any(held, axis=0)), fit_cap, rng)
    return replace(
        split,
        rows_test=rows.recounted(test_count),
        rows_training=TrainingRoles(fit, *(train.take(role) for role in held)),
    )


def held_out_groups(groups: pl.Series, attack: Bools, column: str, seed: int) -> Bools:
    """Rows of whole groups: of 200 random choices, that nearest 30% of each label."""
    first, group = group_numbers(groups.hash().to_numpy())
    sizes = np.stack([np.bincount(group, attack == side) for side in (False, True)], axis=1)
    if (np.count_nonzero(sizes, axis=0) < 2).any():
        raise InputError(
            f"{option('split_by')} needs benign rows in two groups of {listed([column])} "
            "and attack rows in two, so that training and testing each get both."
        )
    rng = np.random.default_rng([seed, 0])
    shares: Floats = sizes / sizes.sum(axis=0)

    def imbalance(choice: Bools) -> float:
        tested = shares[choice].sum(axis=0)
        one_sided = (tested < 1e-12) | (tested > 1 - 1e-12)
        return float(np.abs(tested - TEST_SHARE).max() + one_sided.any())

    return min((rng.random(len(first)) < TEST_SHARE for _ in range(200)), key=imbalance)[group]


def split_by_group(rows: Rows, column: str, seed: int, fit_cap: int = MAX_FIT_ROWS) -> Split:
    tested = held_out_groups(rows.frame[column], rows.attack, column, seed)
    return split_given(rows.take(~tested), rows.take(tested), seed, fit_cap)


def latest_rows(times: pl.Series, count: Ints, column: str) -> Bools:
    """The latest 30% of the rows."""
    if (times := as_seconds(times.alias(column))).has_nulls():
        raise InputError(f"{option('split_time')} needs a time in every row of {listed([column])}.")
    seconds = times.to_numpy()
    cut = np.quantile(seconds, 1 - TEST_SHARE, weights=count, method="inverted_cdf")
    return seconds > cut if cut < seconds.max() else seconds >= cut


def split_by_time(rows: Rows, column: str, seed: int, fit_cap: int = MAX_FIT_ROWS) -> Split:
    later = latest_rows(rows.frame[column], rows.count, column)
    for side, where in ((~later, "the earliest 70% of the rows"), (later, "the latest 30%")):
        _require_both_labels(rows.take(side), 1, f"{where} by {listed([column])}")
    return split_given(rows.take(~later), rows.take(later), seed, fit_cap)
