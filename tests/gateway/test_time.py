"""Times that cannot be trusted, rows in any order, and incidents as they grow."""

import random

import numpy as np
import polars as pl
import pytest
from gateway.support import (
    BROKER,
    DAY,
    LATER,
    PROBE,
    PUMP,
    Watch,
    append,
    flow,
    frame,
    having,
    lines,
    normal,
    once,
)
from hypothesis import given
from hypothesis import strategies as st

from hedgerow.detectors.novelty.windows import Windows
from hedgerow.flows import sorting
from hedgerow.incidents import alerts

NEWCOMER = "10.0.0.9"


def followed(model, log, flows, rows_at_once=1):
    with Watch(model, log) as watch:
        for start in range(0, len(flows), rows_at_once):
            append(log, lines(*flows[start : start + rows_at_once]))
            watch.catch_up()
    return watch.out.records


def essence(records):
    return [(one["event"]["start"], one["message"]) for one in records]


def test_a_newcomer_dated_ahead_is_still_watched(model, log):
    flows = [flow(2.033e9, NEWCOMER), *(flow(LATER + 600 * n, NEWCOMER) for n in range(9))]
    opened = having("opened", followed(model, log, [*flows, flow(LATER + DAY, NEWCOMER, port=23)]))
    assert opened[-1]["message"].endswith(f"{NEWCOMER} has never used tcp/23")


def test_attacks_a_day_apart_do_not_join_one_dated_ahead(model, log):
    flows = [flow(LATER + days * DAY, port=23) for days in (20, 0, 1, 2)]
    assert len(having("opened", followed(model, log, flows))) == 4


@pytest.mark.parametrize(
    "wrong",
    [
        flow(LATER + 20 * DAY, PROBE),
        flow(9.0, PUMP),
        flow(LATER - 31 * DAY, duration=31 * DAY),
        flow(duration=31 * DAY),
    ],
)
def test_one_wrong_time_changes_nothing_for_other_flows(model, log, wrong):
    flows = [flow(LATER + 600 * n, port=445 if n == 20 else 23) for n in range(40)]
    expected = essence(followed(model, log, flows, 8))
    assert len(expected) == 5
    for place in (0, 16):
        log.write_text(log.read_text().split("\n1")[0].split("\n9")[0] + "\n")
        assert essence(followed(model, log, [*flows[:place], wrong, *flows[place:]], 8)) == expected


def test_an_unknown_devices_odd_service_stays_reported(model, log):
    calls = (flow(LATER + 3_000 + DAY * n, NEWCOMER, "203.0.113.5", 6667) for n in range(5))
    append(log, lines(flow(LATER, NEWCOMER), *calls))
    assert [one["rule"]["name"] for one in having("opened", once(model, log).out.records)] == [
        "new-device",
        *["new-service"] * 4,
    ]


def test_a_shuffled_table_gives_the_sorted_tables_alerts(novelty, model, tmp_path, monkeypatch):
    for name, rows in (("_RUN_ROWS", 300), ("_PIECE_ROWS", 40), ("_GIVEN_ROWS", 400)):
        monkeypatch.setattr(sorting, name, rows)
    monkeypatch.setattr("hedgerow.gateway.intake._JUDGED_AT_ONCE", 100)
    flows = normal(LATER, 300) + [flow(LATER + DAY + 5 + n / 4) for n in range(200)]
    random.Random(0).shuffle(flows)
    (shuffled := frame(flows)).write_csv(mixed := tmp_path / "mixed.csv")
    shuffled.sort("ts").write_csv(ordered := tmp_path / "sorted.csv")
    scores = novelty.score(shuffled)
    assert scores["ts"].equals(shuffled["ts"])
    assert scores.sort("ts").equals(novelty.score(shuffled.sort("ts")))
    expected = essence(once(model, ordered).out.records)
    assert "rate" in expected[0][1]
    assert essence(once(model, mixed).out.records) == expected


@given(st.lists(st.lists(st.integers(0, 9), max_size=30), max_size=6))
def test_the_sorter_agrees_with_pythons(batches):
    with pytest.MonkeyPatch.context() as patch:
        for name, rows in (("_RUN_ROWS", 10), ("_PIECE_ROWS", 3), ("_GIVEN_ROWS", 6)):
            patch.setattr(sorting, name, rows)
        sorter, keys = sorting.Sorter(), [key for batch in batches for key in batch]
        for batch in batches:
            places = pl.int_range(sorter.rows, sorter.rows + len(batch), eager=True)
            sorter.add(places.to_frame("place"), pl.Series(batch, dtype=pl.Float64))
        found = [place for part in sorter.drain() for place in part["place"]]
    assert found == sorted(range(len(keys)), key=keys.__getitem__)


@given(
    st.lists(
        st.tuples(st.integers(0, 200), st.integers(0, 2), st.integers(0, 9)),
        min_size=1,
        max_size=40,
    ),
    st.integers(1, 40),
)
def test_windows_agree_with_counting_by_hand(rows, at_once):
    rows, windows = sorted(rows), Windows()
    table = pl.DataFrame(rows, ["time", "key", "amount"], orient="row").with_columns(
        known=True, counts=True
    )
    found = []
    for part in table.iter_slices(at_once):
        keys = part["key"].to_numpy().astype(np.int64) * 10**9
        found += windows.sums("test", 60, part, keys, part.select("amount"))["amount"].to_list()
        windows = Windows(windows.save(part["time"][-1]))
    assert found == [
        sum(a for t, k, a in rows[: n + 1] if k == key and time // 15 - t // 15 < 4)
        for n, (time, key, _) in enumerate(rows)
    ]


def test_the_message_gives_the_peak_and_the_totals(model, log):
    append(
        log,
        lines(
            *(flow(LATER + 60 * n, sent=size) for n, size in enumerate((30_015, 90_015, 40_015)))
        ),
    )
    [closed] = having("closed", once(model, log).out.records)
    assert closed["message"].startswith(
        f"size on {PUMP} closed, 3 flows, 160,945 bytes: {PUMP} sent 90,015 bytes"
    )
    evidence = closed["hedgerow"]["evidence"]
    assert (evidence["peak"], evidence["usual"], len(evidence["series"])) == (90_015, 400, 3)


def test_a_new_peer_in_an_open_incident_is_reported_even_if_nothing_else_alerts(model, log):
    flows = [
        flow(port=8443),
        flow(LATER + 9, target="203.0.113.5", port=8443),
        *normal(LATER + 10, 3),
    ]
    [update] = having("updated", followed(model, log, flows, 4))
    assert update["hedgerow"]["peers"] == [BROKER, "203.0.113.5"]


def test_a_flood_judged_in_bulk_has_the_same_totals_peak_and_peers(model, log, monkeypatch):
    append(
        log,
        lines(
            *(flow(LATER + n / 50, target=f"10.1.{n % 300 // 200}.{n % 200}") for n in range(6_000))
        ),
    )

    def closing():
        records = [one["hedgerow"] for one in having("closed", once(model, log).out.records)]
        return [
            (one["kind"], one["flows"], one["peer_count"], set(one["peers"]), one["raised"])
            for one in records
        ]

    bulk = closing()
    monkeypatch.setattr(alerts, "_FOLDED_FROM", 10**9)
    assert bulk == closing()
    assert sum(flows for _, flows, *_ in bulk) == 6_000


def test_absurd_numbers_spoil_neither_the_records_nor_the_state(model, tmp_path):
    odd = [
        flow(ts, source, "203.0.113.5", 443, sent=size, duration=size)
        for ts in (LATER, -5.0, 9e10, 1e300, None)
        for size in (1e308, -1.0, None)
        for source in (PUMP, NEWCOMER)
    ]
    for turn in range(2):
        frame(odd).write_csv(path := tmp_path / f"{turn}.csv")
        assert having("closed", once(model, path, state=tmp_path / "state").out.records)
