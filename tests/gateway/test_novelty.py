import base64
import json
import logging
from hashlib import blake2b

import numpy as np
import polars as pl
import pytest
from gateway.support import BROKER, CLOUD, DAY, LATER, PROBE, PUMP, START, flow, frame, normal
from polars.testing import assert_frame_equal

import hedgerow
from hedgerow import InputError
from hedgerow.auditing.stages.registry import STAGES
from hedgerow.readers import typed

OUTSIDER, STRANGER = "203.0.113.9", "10.0.0.99"


def judged(model, *flows):
    return model.score(frame(list(flows)), explain=True)


@pytest.mark.parametrize(
    ("flows", "kind", "reason"),
    [
        ([flow(port=23)], "new-service", f"{PUMP} has never used tcp/23"),
        ([flow(LATER, OUTSIDER, PUMP, 22)], "new-service", f"{PUMP} has never served tcp/22"),
        ([flow(LATER, PUMP, OUTSIDER, 443)], "new-peer", f"used tcp/443 with {OUTSIDER}"),
        ([flow(LATER, PUMP, PROBE)], "new-peer", f"used tcp/1883 with {PROBE}"),
        ([flow(LATER, STRANGER)], "new-device", f"{STRANGER} is a new device"),
        ([flow(sent=5_000_000)], "size", "sent 5,000,000 bytes in one tcp/1883 flow"),
        (
            [flow(LATER + n / 2) for n in range(70)],
            "rate",
            "70 flows in a minute, usually at most 2",
        ),
        ([flow(LATER + n, state="REJ") for n in range(25)], "failures", "25 failed flows"),
        ([flow(LATER, PUMP, f"10.1.0.{n}") for n in range(30)], "fan-out", "peers in a minute"),
        (
            [flow(LATER, OUTSIDER, PUMP, n, state="S0") for n in range(30)],
            "failures",
            "from outside",
        ),
    ],
)
def test_each_kind_of_news_has_its_reason(novelty, flows, kind, reason):
    last = judged(novelty, *flows).row(-1, named=True)
    assert (last["alert"], last["class"]) == (True, kind)
    assert reason in last["reasons"]
    assert novelty.threshold <= last["score"] < 1


@pytest.mark.parametrize(
    "flows",
    [
        normal(LATER),
        [flow(LATER, PROBE, OUTSIDER, 123, proto="udp", sent=76)],
        [flow(LATER, PUMP, "198.51.100.77", 443)],
        [flow(LATER, PUMP, CLOUD, 443, proto="udp")],
        [flow(LATER, PUMP, "10.0.0.1", 67, proto="udp")],
        [flow(LATER, PUMP, "224.0.0.251", 5353, proto="udp", state="S0")],
        [flow(LATER, BROKER, PUMP, 51_000, **{"id.orig_p": 1883})],
        [flow(LATER, OUTSIDER, STRANGER, 23, state="S0")],
        [flow(sent=200_000, duration=DAY)],
        [flow(LATER - 100 * n) for n in range(500)],
    ],
)
def test_ordinary_change_is_not_news(novelty, flows):
    scores = judged(novelty, *flows)
    assert scores.select("alert", "class", "reasons").unique().rows() == [(False, "benign", None)]


def test_rotating_peers_and_ports_are_learnt():
    calls = [flow(START + 99 * n, PUMP, f"203.0.{n}.1", 40_000 + n) for n in range(30)]
    model = hedgerow.train(frame(calls))
    later = judged(model, flow(LATER, PUMP, CLOUD, 61_000), flow(LATER, PUMP, CLOUD, 23))
    assert later["alert"].to_list() == [False, True]


def test_a_new_device_settles_and_is_then_watched(novelty):
    turns = [(0, 1883), (60, 8080), (DAY, 1883), (DAY, 8080), (DAY, 23)]
    classes = judged(novelty, *(flow(LATER + ts, STRANGER, port=port) for ts, port in turns))[
        "class"
    ]
    assert classes.to_list() == ["new-device", "new-device", "benign", "new-device", "new-service"]


def test_ipv6_is_one_device_however_it_is_spelt():
    model = hedgerow.train(frame([flow(START, "fd00::3", "fd00::2")]))
    full = "fd00:0000:0000:0000:0000:0000:0000:000"
    assert not judged(model, flow(LATER, full + "3", full + "2"))["alert"][0]


def test_the_peer_count_is_close(novelty):
    scan = [flow(LATER, PUMP, f"10.1.{n // 200}.{n % 200}") for n in range(412)]
    assert int(judged(novelty, *scan)["reasons"][-1].split()[2]) == pytest.approx(412, rel=0.05)


def test_the_cut_of_batches_makes_no_difference(farm, monkeypatch):
    jitter = np.random.default_rng(0).normal(0, 30, farm.height)
    dense = farm.with_columns(ts=pl.col("ts") / 2_000 + jitter)

    def run():
        model = hedgerow.train(dense.gather_every(9), detector="novelty", max_fpr=0.2)
        return model.parameters, model.explain(dense)

    whole = run()
    monkeypatch.setattr(typed, "BATCH_CELLS", 19 * 173)
    cut = run()
    assert whole[0] == cut[0]
    assert_frame_equal(whole[1], cut[1])
    assert whole[1]["class"].n_unique() > 3


def test_it_is_the_default_only_without_labels(novelty):
    assert novelty.detector == "novelty"
    assert hedgerow.train(frame(normal()).with_columns(label=pl.lit("-"))).detector == "novelty"


def test_with_labels_it_learns_from_benign_rows_alone():
    rows = [flow(label="Benign"), flow(port=23, label="Malicious"), flow(port=80, label="Unknown")]
    scores = hedgerow.train(frame(rows), detector="novelty").score(frame(rows))
    assert scores["class"].to_list() == ["Benign", "new-service", "new-service"]
    assert scores.columns[:5] == ["score", "alert", "class", "ts", "uid"]


def test_training_lists_what_it_took_to_be_normal(caplog):
    with caplog.at_level(logging.INFO, "hedgerow"):
        hedgerow.train(frame([*normal(), flow(START, PROBE, OUTSIDER, 6667)]))
    assert caplog.messages[1].startswith(PROBE)
    assert "uses tcp/6667 with 203.0.113.0/24" in caplog.messages[2]
    assert "CHECK" in caplog.messages[2]


def test_local_net_says_what_a_device_is():
    public = frame([flow(START, OUTSIDER, CLOUD)])
    with pytest.raises(InputError, match="name the farm's own networks with local_net="):
        hedgerow.train(public)
    with pytest.raises(InputError, match="'farm' is not an address or a network"):
        hedgerow.train(public, local_net="farm")
    assert list(hedgerow.train(public, local_net="203.0.113.0/24").parameters.baseline.devices) == [
        OUTSIDER
    ]


def test_max_fpr_only_raises_the_threshold():
    flows = frame(normal() + [flow(START + 110_000 + n, sent=30_000 + n) for n in range(10)])
    assert hedgerow.train(flows, max_fpr=0.1).threshold == 0.5
    strict = hedgerow.train(flows, max_fpr=0.001)
    assert strict.threshold > 0.5
    assert judged(strict, flow(port=23))["alert"][0]


def test_it_does_without_times_but_not_without_addresses():
    untimed = hedgerow.train(frame(normal()).drop("ts"))
    assert untimed.score(frame([flow(), flow(port=23)]).drop("ts"))["alert"].to_list() == [
        False,
        True,
    ]
    with pytest.raises(InputError, match=r"lacks 'id\.orig_h', which novelty needs"):
        hedgerow.train(frame(normal()).drop("id.orig_h"), detector="novelty")


def test_a_saved_model_explains_alike(novelty, model):
    flows = frame([flow(), flow(port=23)])
    explained = hedgerow.load(model).explain(flows)
    assert_frame_equal(explained, novelty.explain(flows))
    assert explained["reasons"][0] == f"within what is normal for {PUMP}"
    assert novelty.score(flows.clear(), explain=True).height == 0


def test_the_audit_learns_only_from_the_earlier_half():
    benign = [one | {"label": "benign"} for one in normal()]
    attacks = [flow(ts, port=23, label="attack") for ts in (START + 9, START + DAY, START + DAY)]
    rows = frame([flow(START + DAY, port=80, label="benign"), *attacks, *benign])
    report = hedgerow.audit(rows, detectors="novelty")
    (run,) = report.results["runs"]
    clean = run["stages"]["clean"]
    metrics, classes = (
        {m["metric"]: m["value"] for m in clean["metrics"]},
        clean["details"]["classes"],
    )
    assert classes["alerts"] == [1, 2]
    assert (metrics["fnr"], metrics["fpr"]) == (0, 1 / classes["flows"][0])
    assert report.model("novelty").detector == "novelty"
    assert report.results["settings"]["split"] == "time"
    assert "10.0.0." not in json.dumps(report.results)


@pytest.fixture
def no_scenes(monkeypatch):
    monkeypatch.delitem(STAGES, "gateway")


def labelled(benign, attacks):
    return frame(
        [
            *(one | {"label": "benign"} for one in benign),
            *(one | {"label": "attack"} for one in attacks),
        ]
    )


def judged_counts(report):
    classes = report.results["runs"][0]["stages"]["clean"]["details"]["classes"]
    return classes["flows"], classes["alerts"]


def test_the_audit_honours_the_test_table_and_the_threshold(model, no_scenes):
    training = labelled(normal(), [flow(START + 9, port=23)])
    test = labelled(normal(LATER, 5), [flow(port=23), flow(sent=30_000), flow(port=22)])
    for detector in ("novelty", model):
        assert judged_counts(hedgerow.audit(training, test=test, detectors=detector)) == (
            [20, 3],
            [0, 3],
        )
        strict = hedgerow.audit(training, test=test, detectors=detector, threshold=0.7)
        assert judged_counts(strict) == ([20, 3], [0, 2])
    assert hedgerow.audit(training, test=test, detectors="novelty", threshold=0.7).model(
        "novelty"
    ).threshold == pytest.approx(0.7)


def test_the_audit_leaves_out_test_flows_that_it_learnt_from(no_scenes):
    training = labelled(normal(), [flow(START + 9, port=23)])
    test = pl.concat([training, labelled(normal(LATER, 5), [flow(port=23)])])
    assert judged_counts(hedgerow.audit(training, test=test, detectors="novelty"))[0] == [20, 1]


def test_a_saved_model_is_not_audited_under_options_that_it_ignores(model):
    with pytest.raises(hedgerow.InputError, match="keeps its own threshold"):
        hedgerow.audit(labelled(normal(), [flow(port=23)]), detectors=model, max_fpr=0.01)


def test_the_audit_honours_the_kind_of_split(no_scenes):
    attacks = [flow(START + 600 * turn + 9, port=23) for turn in range(200)]
    flows = labelled(normal(), attacks).with_columns(part=(pl.col("ts") - START) // 12_000)
    for split in ({"split_time": "ts"}, {"split_by": "part"}):
        assert judged_counts(hedgerow.audit(flows, detectors="novelty", **split))[0] == [240, 60]


def test_the_state_holds_no_hash_that_a_library_may_change(novelty):
    novelty.judge(
        novelty.read(hedgerow.read_flows(frame([flow()])).first), state := novelty.new_state()
    )
    device = int.from_bytes(blake2b(PUMP.encode(), digest_size=8).digest(), "little")
    table = np.frombuffer(base64.b64decode(state.save()["windows"]["known devices 60"][1]), "<i8")
    assert table.tolist() == [(device >> 3) + int(LATER // 15), LATER, 1, 1, 1, 0]


def test_the_rates_in_a_state_of_format_1_carry_on(novelty):
    key = pl.Series([PUMP]).hash()[0] // 8 + int(LATER // 15)
    state = novelty.new_state(
        {"known": [[key, 69, "1", 0], [5, 1, "1", 0]], "unknown": [], "newcomers": {}}
    )
    verdicts = novelty.judge(novelty.read(hedgerow.read_flows(frame([flow()])).first), state)
    assert "70 flows in a minute" in verdicts.explain(np.arange(1)).reasons[0]
