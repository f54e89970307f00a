"""Input that does not fit a model is respelt, reported or refused, and never passed as benign."""

from pathlib import Path

import polars as pl
import pytest
from gateway.support import LATER, Watch, append, flow, frame, normal, once
from polars.testing import assert_frame_equal

import hedgerow
from hedgerow import InputError

NUMBERS = ["orig_pkts", "orig_ip_bytes", "resp_pkts", "resp_ip_bytes"]
AS_NUMBER = pl.col("proto").replace({"tcp": "6", "udp": "17", "icmp": "1"})
STORED = Path(__file__).parents[1] / "stored"


def booster_of(flows):
    return hedgerow.train(flows, detector="booster", quick=True, settings={"booster.trees": 20})


@pytest.fixture(scope="module")
def booster(farm):
    return booster_of(farm)


@pytest.fixture(scope="module")
def novelty():
    return hedgerow.train(frame(normal()))


def stops(model, flows, message, folder):
    model.save(folder / "model.hedge")
    flows.write_csv(path := folder / "a.csv")
    for use in (model.score, model.explain, lambda path: once(folder / "model.hedge", path)):
        with pytest.raises(InputError, match=message):
            use(path)


@pytest.mark.parametrize("rows", [3, 50])
def test_an_empty_column_stops_and_is_named(booster, farm, tmp_path, rows):
    empty = farm[:rows].with_columns(orig_pkts=pl.lit("NaN"), resp_pkts=None)
    stops(booster, empty, "no value in 'orig_pkts', 'resp_pkts'", tmp_path)


def test_a_wholly_foreign_column_stops_but_a_new_category_does_not(booster, farm, tmp_path):
    foreign = farm[:50].with_columns(conn_state="state " + pl.col("conn_state"))
    stops(booster, foreign, "no value of 'conn_state' is one that training showed", tmp_path)
    assert booster.score(pl.concat([foreign, farm[:1]]))["score"].null_count() == 0
    assert booster.score(foreign[:2]).height == 2


def test_a_later_file_is_checked_before_any_of_it_is_scored(booster, farm, tmp_path):
    farm[:30].write_csv(tmp_path / "a.csv")
    farm[:30].with_columns(orig_pkts=None).write_csv(tmp_path / "b.csv")
    tables = booster.score_batches(hedgerow.read_flows(tmp_path))
    assert next(tables).height == 30
    with pytest.raises(InputError, match=r"In b\.csv, there is no value in 'orig_pkts'"):
        next(tables)


def test_odd_flows_do_not_stop_a_watch_that_has_begun(booster, farm, tmp_path):
    booster.save(model := tmp_path / "model.hedge")
    farm[:5].write_csv(log := tmp_path / "a.csv")
    for _ in range(2):
        with Watch(model, log, state=tmp_path / "state") as watch:
            watch.catch_up()
            watch.finish()
        append(log, farm[:50].with_columns(service=pl.lit("irc")).write_csv(include_header=False))
    assert watch.metrics.registry.get_sample_value("hedgerow_flows_total") == 50


def test_protocols_by_number_and_by_name_are_the_same(booster, novelty, farm):
    numbered = farm.with_columns(AS_NUMBER.cast(int))
    for model in (booster, novelty, hedgerow.load(STORED / "layered.hedge")):
        assert_frame_equal(model.score(numbered), model.score(farm))
    columns = ("proto", "orig_pkts", "label")
    of_numbers = booster_of(numbered.select(columns))
    assert_frame_equal(*(of_numbers.score(one.select(columns)) for one in (farm, numbered)))


@pytest.mark.parametrize("unit", [1e3, 1e6, 1e9])
def test_times_in_finer_units_are_the_same(novelty, tmp_path, unit):
    flood = frame([flow(LATER + n / 4) for n in range(100)])
    finer = flood.with_columns((pl.col("ts") * unit).cast(pl.Int64))
    finer.write_ndjson(tmp_path / "conn.log")
    expected = novelty.score(flood)["class"]
    assert "rate" in expected
    for source in (finer, tmp_path / "conn.log"):
        assert novelty.score(source)["class"].equals(expected)


def test_a_column_in_another_unit_is_reported(booster, farm, caplog):
    booster.score(farm)
    booster.score(farm.filter(label="Malicious"))
    assert "far outside" not in caplog.text
    booster.score(farm.with_columns(pl.col("duration") * 1e6))
    assert "'duration' is far outside" in caplog.text


def test_flows_with_no_local_address_stop(novelty, tmp_path):
    elsewhere = frame([flow(source="100.20.1.1", target="100.20.0.1")] * 3)
    stops(novelty, elsewhere, "no flow has an address in .*local_net=", tmp_path)


def test_a_flow_that_was_not_judged_is_not_benign(booster, novelty, farm, caplog):
    outside = frame([flow(), flow(source="100.20.1.1", target="100.20.0.1")])
    first = pl.int_range(2) == 0
    blank = farm[:2].with_columns(pl.when(first).then(pl.col(NUMBERS)))
    for model, flows in ((novelty, outside), (booster, blank)):
        for scores in (model.score(flows, explain=True), model.explain(flows)):
            verdict = scores.select("score", "alert", "class", "reasons", "uid")
            assert verdict.row(1) == (None, None, "unjudged", None, flows["uid"][1])
            assert scores["class"][0].lower() == "benign"
    assert "1 flows could not be judged" in caplog.text


def test_an_empty_duration_stops_unless_nothing_was_answered(booster, farm, tmp_path):
    stops(booster, farm[:99].with_columns(duration=None), "no value in 'duration'", tmp_path)
    scan = farm.filter(resp_pkts=0)[:99]
    unset, zero = (scan.with_columns(duration=pl.lit(cell)) for cell in ("-", "0"))
    assert_frame_equal(booster.score(unset), booster.score(zero))


def test_a_model_in_format_1_still_refuses_an_empty_column():
    model, flows = hedgerow.load(STORED / "layered.hedge"), pl.read_csv(STORED / "flows.csv")
    with pytest.raises(InputError, match="no value in 'orig_pkts'"):
        model.score(flows.with_columns(orig_pkts=None))


def test_a_flood_that_training_showed_is_not_far_outside_it(farm, caplog):
    flood = farm.filter(label="Malicious")[[0] * 2_000].with_columns(duration=1e-7, orig_pkts=10**7)
    flows = pl.concat([farm, flood], how="vertical_relaxed")
    assert booster_of(flows).score(flows)["alert"].null_count() == 0
    assert "far outside" not in caplog.text
