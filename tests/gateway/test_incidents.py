import json
import time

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
    ids,
    lines,
    normal,
    once,
    telnet,
    write,
)

import hedgerow
from hedgerow import InputError
from hedgerow.gateway.detection import FlowOrigins
from hedgerow.incidents import grouping
from hedgerow.readers.batch import Batch, Origin


def watched(model, log, flows, **options):
    append(log, lines(*flows))
    return once(model, log, **options).out.records


def test_an_incident_opens_and_closes_under_one_id(model, log):
    opened, closed = watched(model, log, [flow(LATER + n, port=23) for n in (5, 0, 9)] + [flow()])
    assert opened["event"]["id"] == closed["event"]["id"]
    assert (opened["event"]["type"], closed["event"]["type"]) == (["start"], ["end"])
    assert closed["event"]["start"] == "2023-11-16T22:13:20.000000Z"
    assert closed["event"]["end"] == "2023-11-16T22:13:29.250000Z"
    assert closed["event"]["reason"] == f"{PUMP} has never used tcp/23"
    assert (closed["source"]["ip"], closed["destination"]["port"]) == (PUMP, 23)
    assert (closed["hedgerow"]["flows"], closed["hedgerow"]["peers"]) == (3, [BROKER])


def test_incidents_are_by_device_and_kind_and_end_when_quiet(model, log):
    flows = [telnet(0), flow(LATER, PROBE, port=23), flow(sent=10**7), telnet(1)]
    closed = having("closed", watched(model, log, flows))
    assert len(ids(closed)) == 4


def test_a_long_incident_gives_ever_rarer_updates_and_swallows_no_other_service(model, log):
    beacon = [flow(LATER + 600 * n, port=6667) for n in range(144)]
    records = watched(model, log, [*beacon, flow(LATER + DAY, port=23)])
    assert [one["hedgerow"]["flows"] for one in having("updated", records)] == [7, 19, 43, 91]
    opened = [one["hedgerow"]["services"] for one in having("opened", records)]
    assert opened == [["tcp/6667"], ["tcp/23"]]


def test_a_new_device_is_reported_once(model, log):
    daily = [flow(LATER + DAY * n, "10.0.0.99", port=8080) for n in range(5)]
    assert len(ids(watched(model, log, daily))) == 1


def test_a_quiet_source_closes_incidents_by_the_wall_clock(model, log, monkeypatch):
    append(log, lines(telnet(0)))
    with Watch(model, log) as watch:
        assert len(watch.catch_up()) == 1
        later = time.time() + 3_601
        monkeypatch.setattr(time, "time", lambda: later)
        assert len(having("closed", watch.catch_up())) == 1


def test_one_wrong_date_does_not_stop_the_clock(model, log):
    with Watch(model, log.parent) as watch:
        for flows in ([flow(4e9)], [flow(LATER + 600 * n, port=23) for n in range(7)]):
            append(log, lines(*flows))
            watch.catch_up()
        assert len(having("updated", watch.out.records)) == 1


def test_a_flood_of_devices_shares_one_incident(model, log, monkeypatch):
    monkeypatch.setattr(grouping, "MAX_OPEN", 5)
    closed = having("closed", watched(model, log, [flow(LATER, f"10.9.0.{n}") for n in range(105)]))
    assert len(closed) == 6
    assert closed[-1]["hedgerow"]["device_count"] == pytest.approx(100, rel=0.05)


def test_an_inbound_incident_has_the_outsider_as_its_source(model, log):
    record = watched(model, log, [flow(LATER, "203.0.113.9", PUMP, 22)])[0]
    assert (record["source"]["ip"], record["destination"]["ip"]) == ("203.0.113.9", PUMP)


def test_text_from_flows_stays_text(cli, model, log):
    hostile = '\x1b[2J\x9b"}\u202e' + "x" * 5_000
    append(log, lines(flow(target=hostile, port=23, proto=hostile)))
    done = cli("watch", model, log, "--once")
    record = json.loads(line := done.stdout.splitlines()[0])
    assert line.isascii() and line.isprintable() and len(line) < 4_096
    assert record["destination"] == {"address": hostile[:100]}


def test_the_allow_list_lets_pass_only_what_it_names(model, log, tmp_path):
    rules = f"""
        names = {{ "{PUMP}" = "pump-3" }}
        allow = [
          {{ device = "pump-3", peer = "10.0.0.0/24", service = "tcp/23" }},
          {{ device = "{PROBE}", kind = "rate" }},
        ]"""
    flows = [telnet(0), flow(port=22)] + [flow(LATER, PROBE, port=23)] * 70
    closed = having("closed", watched(model, log, flows, allow=write(tmp_path / "a.toml", rules)))
    assert [(one["event"]["reason"], one["hedgerow"]["flows"]) for one in closed] == [
        ("pump-3 has never used tcp/22", 1),
        (f"{PROBE} has never used tcp/23", 70),
    ]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ('note = "x"', "would allow everything"),
        ('devise = "x"', "allow.0.devise"),
        ('device = "pump"', "'pump' is not an address"),
        ('service = "telnet"', "allow.0.service"),
        ('kind = "worm"', "this model raises 'new-write'"),
    ],
)
def test_a_bad_allow_list_is_refused(model, log, tmp_path, rule, message):
    with pytest.raises(InputError, match=message):
        once(model, log, allow=write(tmp_path / "a.toml", f"[[allow]]\n{rule}"))


def test_a_reload_takes_a_good_model_and_keeps_the_old_one_otherwise(model, log, tmp_path):
    path = write(tmp_path / "live.hedge", model.read_bytes())
    with Watch(path, log) as watch:
        write(path, model.read_bytes()[:500])
        watch.watcher.reload_asked = True
        append(log, lines(telnet(0)))
        assert [one["event"]["action"] for one in watch.catch_up()] == [
            "reload-failed",
            "incident-opened",
        ]
        hedgerow.train(frame([*normal(), telnet(0)])).save(path)
        watch.watcher.reload_asked = True
        append(log, lines(telnet(1)))
        assert len(having("opened", watch.catch_up())) == 1


@pytest.mark.parametrize(("change", "notices"), [({}, 0), ({"orig_ip_bytes": 900}, 1)])
def test_drift_is_noticed_once(model, log, change, notices):
    with Watch(model, log) as watch:
        for week in range(3):
            append(log, lines(*(one | change for one in normal(LATER + 7 * DAY * week, 300))))
            watch.catch_up()
    assert len(watch.out.records) == len(having("drift", watch.out.records)) == notices
    assert all("orig_ip_bytes" in one["message"] for one in watch.out.records)


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".jsonl"])
def test_a_supervised_model_reports_the_alerts_that_score_gives(booster, farm, tmp_path, suffix):
    flows, path = farm.head(400), tmp_path / f"flows{suffix}"
    getattr(flows, f"write_{suffix[1:].replace('jsonl', 'ndjson')}")(path)
    closed = having("closed", once(booster, path).out.records)
    alerts = hedgerow.load(booster).score(flows).filter("alert")
    assert sum(one["hedgerow"]["flows"] for one in closed) == alerts.height > 0
    assert {one["rule"]["name"] for one in closed} == set(alerts["class"])
    assert all(" is " in one["event"]["reason"] for one in closed)


def test_a_supervised_model_needs_neither_addresses_nor_times(booster, farm, tmp_path):
    farm.head(200).drop("^id.*$").with_columns(ts=pl.lit("?!")).write_csv(
        path := tmp_path / "a.csv"
    )
    closed = having("closed", once(booster, path).out.records)
    assert closed
    assert all("source" not in one and "the network" in one["message"] for one in closed)


def halves(path):
    flows = hedgerow.read_flows(path).to_frame()
    early = pl.col("ts") < (pl.col("ts").min() + pl.col("ts").max()) / 2
    return flows.filter(early), flows.filter(~early)


@pytest.mark.parametrize(
    ("name", "fewest", "most"),
    [("iot23-malware-34-1", 2, 50), ("ctu-sme-11", 1, 5), ("iot23-honeypot-4-1", 0, 0)],
)
def test_real_attacks_become_a_few_incidents(real_data, tmp_path, name, fewest, most):
    early, later = halves(real_data(f"zeek/{name}.conn.log.labeled.gz"))
    trained = hedgerow.train(early, detector="novelty")
    trained.save(model := tmp_path / "model")
    later.write_parquet(path := tmp_path / "later")
    closed = having("closed", once(model, path).out.records)
    attack = later["label"] == "Malicious"
    assert fewest <= len(closed) <= most
    assert trained.score(later)["alert"].filter(attack).sum() >= 0.95 * attack.sum()
    assert sum(one["hedgerow"]["flows"] for one in closed) >= 0.95 * attack.sum()


def test_a_scan_is_no_drift_for_a_supervised_model(booster, farm, tmp_path):
    scan = farm.filter(pl.col("detailed-label") == "scan", pl.col("conn_state") == "S0")
    scan = scan.filter(hedgerow.load(booster).score(scan)["alert"])
    pl.concat([farm.head(300), *[scan] * 40]).write_csv(path := tmp_path / "scan.csv")
    records = once(booster, path).out.records
    assert having("closed", records)
    assert not having("drift", records)


def test_one_unreadable_time_leaves_the_others_known(booster, farm):
    times = farm["ts"][:40]
    flows = farm[:40].with_columns(times.cast(pl.String).scatter(7, "yesterday"))
    found = FlowOrigins.of(hedgerow.load(booster), Batch(flows, Origin("flows"))).times()
    assert found.to_list() == pytest.approx(times.clone().scatter(7, None).to_list())
