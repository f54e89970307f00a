"""Counting duplicates, and splitting without leaks."""

from itertools import combinations

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hedgerow
from hedgerow import InputError
from hedgerow.flows import roles
from hedgerow.flows.census import take_census
from hedgerow.readers import typed


def table(seed, rows=3_000):
    """Heavy duplicates, conflicts, and one rare class."""
    rng = np.random.default_rng(seed)
    size = rng.zipf(1.3, rows) % 700
    label = np.where((size % 3 == 0) ^ (rng.random(rows) < 0.002), "flood", "normal")
    label[np.flatnonzero(size > 600)[:6]] = "theft"
    site = rng.choice(list("abcdefgh"), rows)
    return pl.DataFrame({"size": size, "site": site, "ts": rng.random(rows), "label": label})


def census_of(frame, **more):
    return take_census(hedgerow.read_flows(frame), **more)


def vectors(rows):
    return set(rows.frame["size"])


@settings(max_examples=10)
@given(st.integers(0, 10_000))
def test_counts_match_a_plain_group_by(seed):
    frame = table(seed)
    census = census_of(frame)
    pairs = {(size, label != "normal") for size, label in frame.select("size", "label").rows()}
    assert census.distinct_rows == len(pairs) == len(census.rows.distinct())
    assert census.conflicting_groups == len(pairs) - len({size for size, _ in pairs})
    assert census.rows.count.sum() == frame.height


def test_a_capped_census_still_counts_everything_and_keeps_rare_classes(monkeypatch):
    frame = table(0, 20_000)
    whole = census_of(frame)
    monkeypatch.setattr(typed, "BATCH_CELLS", 16 * 500)
    capped = census_of(frame, cap=200)
    assert (capped.distinct_rows, capped.class_rows) == (whole.distinct_rows, whole.class_rows)
    assert len(capped.rows) < 240
    assert capped.kept_cap == 200
    assert (capped.rows.class_index == 2).sum() == (whole.rows.class_index == 2).sum()
    true_counts = dict(
        zip(
            zip(whole.rows.feature_hash, whole.rows.class_index, strict=True),
            whole.rows.count,
            strict=True,
        )
    )
    for vector, kind, count in zip(
        capped.rows.feature_hash, capped.rows.class_index, capped.rows.count, strict=True
    ):
        assert true_counts[vector, kind] == count


@settings(max_examples=10)
@given(st.integers(0, 10_000))
def test_five_roles_are_disjoint_and_complete(seed):
    rows = census_of(table(seed)).rows
    split = roles.split_at_random(rows, seed)
    parts = [*vars(split.training).values(), split.test]
    assert all(not vectors(a) & vectors(b) for a, b in combinations(parts, 2))
    assert set().union(*map(vectors, parts)) == vectors(rows)
    assert all(0 < part.attack.sum() < len(part) for part in parts)
    assert len(vectors(split.test)) == pytest.approx(0.3 * len(vectors(rows)), abs=3)
    assert split.training.selection.count.max() < roles.COMMON_COUNT

    row_level = list(vars(split.rows_training).values())
    assert sum(part.count.sum() for part in [*row_level, split.rows_test]) == rows.count.sum()
    assert split.rows_test.count.sum() == pytest.approx(0.3 * rows.count.sum(), rel=0.15)
    for first, second in zip(vars(split.training).values(), row_level, strict=True):
        assert vectors(first) <= vectors(second)


def test_groups_and_times_stay_on_one_side():
    for column, split in (("site", roles.split_by_group), ("ts", roles.split_by_time)):
        rows = census_of(table(1), carry={column: "category"}, apart_by=column).rows
        made = split(rows, column, 42)
        train = pl.concat(part.frame for part in vars(made.training).values())
        assert not set(train["size"]) & vectors(made.test)
        assert made.overlaps > 0
        assert not set(train[column]) & set(made.rows_test.frame[column])
    assert train["ts"].cast(float).max() < made.rows_test.frame["ts"].cast(float).min()


def test_a_sample_keeps_rare_classes_and_common_flows():
    rows = census_of(table(2, 20_000)).rows
    sample = roles.stratified_sample(rows, 100, np.random.default_rng(0))
    assert len(sample) == 100
    assert (sample.class_index == 2).sum() == (rows.class_index == 2).sum()
    assert sample.count.max() == rows.count.max()


@pytest.mark.parametrize(
    ("attacks", "message"), [(0, "no attack rows"), (5, "too few attack flows.*5 distinct")]
)
def test_a_side_too_small_to_split_is_refused(attacks, message):
    frame = pl.DataFrame({"size": np.arange(200) * 1.5, "label": np.arange(200) < attacks})
    with pytest.raises(InputError, match=message):
        roles.split_at_random(census_of(frame).rows, 42)
