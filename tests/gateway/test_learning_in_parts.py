"""Training reads its history a part at a time, and the size of the parts changes nothing."""

from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import hedgerow
from hedgerow.detectors.novelty import learning
from hedgerow.flows.farm_network import simulate_network
from hedgerow.flows.sorting import sorted_by
from hedgerow.flows.spool import Partitions, Spool, in_runs
from hedgerow.flows.zeek_logs import write_logs


@pytest.mark.parametrize("seed", range(3))
def test_rows_come_back_whole_and_in_order(seed):
    rng = np.random.default_rng(seed)
    keys = rng.integers(0, 50, 90_000)
    table = pl.DataFrame({"key": keys, "text": keys.astype(str), "row": np.arange(len(keys))})
    cuts = [0, 0, *sorted(rng.integers(0, len(keys), 6)), len(keys)]
    spool = Spool(table[start:end] for start, end in pairwise(cuts))
    assert spool.rows == table.height
    runs = list(in_runs(spool, 7_000))
    assert {run.height for run in runs[:-1]} == {7_000}
    assert_frame_equal(pl.concat(runs), table)
    by_key = table.sort("key", maintain_order=True)
    assert_frame_equal(pl.concat(sorted_by(lambda rows: rows["key"], spool)), by_key)
    parts = list(Partitions(spool, "text", 5))
    assert sum(part["key"].n_unique() for part in parts) == 50
    assert_frame_equal(pl.concat(parts).sort("key", maintain_order=True), by_key)


def test_a_model_learnt_in_many_parts_is_the_one_learnt_in_one(tmp_path, monkeypatch):
    write_logs(simulate_network(2), tmp_path)

    def learnt(rows):
        monkeypatch.setattr(learning, "ROWS_AT_ONCE", rows)
        return hedgerow.train(tmp_path).parameters

    whole = learnt(10**6)
    assert len(whole.baseline.devices) >= 40
    assert learnt(3_000) == whole
