import time
import tomllib
from types import SimpleNamespace

import polars as pl
import pytest
from gateway.support import (
    BROKER,
    CLOUD,
    DAY,
    LATER,
    PROBE,
    PUMP,
    Watch,
    append,
    flow,
    having,
    ids,
    lines,
    normal,
    once,
    telnet,
)

from hedgerow.gateway.allow import AllowFile, AllowList
from hedgerow.gateway.rules import narrowest_rule
from hedgerow.gateway.state import StateFile
from hedgerow.gateway.store.history import Selection
from hedgerow.gateway.words.isolation import isolating_rules
from hedgerow.incidents.alerts import completed


def mark_harmless(state, incident, days=None):
    with StateFile(state, "decide") as kept:
        rule = narrowest_rule(kept.history.find(incident), days)
        kept.decisions.mark(incident, "harmless", rule)
    return rule


def opened_by(watch, log, *flows):
    before = len(watch.out.records)
    append(log, lines(*flows))
    return [one["hedgerow"] for one in having("opened", watch.catch_up()[before:])]


def sweep(start, hosts):
    return [flow(start + n / 10, target=f"10.0.1.{n}", port=8080, state="S0") for n in range(hosts)]


def port_scan(start):
    return [flow(start + n, target=PROBE, port=n, state="S0", sent=60) for n in range(1, 40)]


def burst(start, count):
    return [flow(start + 30 * n / count) for n in range(count)]


# What happens, and something else on the same device that must still be reported.
BEHAVIOURS = {
    "another port": (lambda t: [flow(t, port=8443)], lambda t: [flow(t, port=8444)]),
    "another peer": (lambda t: [flow(t, port=23)], lambda t: [flow(t, target=PROBE, port=23)]),
    "a larger burst": (lambda t: burst(t, 100), lambda t: burst(t, 1_000)),
    "a larger upload": (lambda t: [flow(t, sent=10**6)], lambda t: [flow(t, sent=10**8)]),
    "an upload after a download": (
        lambda t: [flow(t, PUMP, CLOUD, 443, resp_ip_bytes=10**8)],
        lambda t: [flow(t, PUMP, CLOUD, 443, sent=10**7)],
    ),
    "a new device": (
        lambda t: [flow(t, "10.0.0.99", port=8080)],
        lambda t: [flow(t, "10.0.0.99", port=502)],
    ),
    "a wider sweep": (lambda t: sweep(t, 40), lambda t: sweep(t, 250)),
    "a login after a port scan": (port_scan, lambda t: [flow(t, target=PROBE, port=23)]),
    "a download after a scan that found a port open": (
        lambda t: [*port_scan(t), flow(t + 41, target=PROBE, port=80)],
        lambda t: [flow(t, target=PROBE, port=80, resp_ip_bytes=9_000)],
    ),
    "a port after a protocol with none": (
        lambda t: [flow(t, port=0, proto="eigrp")],
        lambda t: [flow(t, port=23)],
    ),
    "a new device with a cloud of its own": (
        lambda t: [flow(t, "10.0.0.99"), flow(t + 1, "10.0.0.99", "203.0.113.9", 8883)],
        lambda t: [flow(t, "10.0.0.99", "203.0.113.9", 6667)],
    ),
    "the other direction": (
        lambda t: [flow(t, PUMP, "203.0.113.9", 22)],
        lambda t: [flow(t, "203.0.113.9", PUMP, 22)],
    ),
}


@pytest.mark.parametrize("name", BEHAVIOURS)
def test_harmless_does_not_return_but_something_else_does(model, log, state, name):
    same, other = BEHAVIOURS[name]
    with Watch(model, log, state=state) as watch:
        assert opened_by(watch, log, *same(LATER))
    first = once(model, log, state=state).out.records
    with Watch(model, log, state=state) as watch:
        for one in having("closed", first):
            mark_harmless(state, one["event"]["id"])
        assert opened_by(watch, log, *same(LATER + 2 * DAY)) == []
        assert opened_by(watch, log, *other(LATER + 4 * DAY))


@pytest.mark.parametrize(
    ("every", "more"),
    [
        (600, {"target": "203.0.113.9", "port": 443}),
        (600, {"target": "203.0.113.9", "port": 8883}),
        (120, {"target": CLOUD, "port": 443, "sent": 10**6}),
        (0.5, {}),
    ],
    ids=["peer", "service", "uploads", "flows"],
)
def test_what_is_marked_harmless_while_it_goes_on_may_go_on(model, log, state, every, more):
    count = int(min(2 * DAY / every, 16_000))
    going_on = [flow(LATER + every * n, **more) for n in range(count)]
    early = int(1_500 / every) + 1
    with Watch(model, log, state=state) as watch:
        assert opened_by(watch, log, *going_on[:early])
        for incident in ids(watch.out.records):
            mark_harmless(state, incident)
        later = opened_by(watch, log, *going_on[early:])
    assert [one["kind"] for one in later if one["kind"] != "silence"] == []


def test_what_has_stopped_may_not_keep_up_its_pace_all_day(model, log, state):
    def upload(start, minutes):
        return [flow(start + 60 * n, PUMP, CLOUD, 443, sent=10**6) for n in range(minutes)]

    with Watch(model, log, state=state) as watch:
        assert opened_by(watch, log, *upload(LATER, 20))
        assert opened_by(watch, log, *normal(LATER + 1_200, 12)) == []
        for incident in ids(watch.out.records):
            mark_harmless(state, incident)
        for day, minutes, kinds in ((2, 20, set()), (4, 100, {"leak"})):
            found = opened_by(watch, log, *upload(LATER + day * DAY, minutes))
            assert {one["kind"] for one in found} - {"silence"} == kinds


def test_one_visit_to_a_stranger_does_not_allow_a_beacon(model, log, state):
    def visits(start, count):
        return [flow(start + 300 * n, PUMP, "203.0.113.9", 443) for n in range(count)]

    with Watch(model, log, state=state) as watch:
        assert opened_by(watch, log, *visits(LATER, 1), *normal(LATER + 1, 12))
        mark_harmless(state, watch.out.records[0]["event"]["id"])
        assert opened_by(watch, log, *visits(LATER + 7_200, 2)) == []
        assert "beacon" in [
            one["kind"] for one in opened_by(watch, log, *visits(LATER + 9_000, 40))
        ]


def test_a_supervised_models_false_alarm_hides_no_flood_and_no_large_flow(booster, log, state):
    def knocks(start, count):
        knock = {"port": 23, "state": "S0", "sent": 60, "orig_pkts": 1, "duration": 0}
        return [flow(start + n / 10, **knock) for n in range(count)]

    with Watch(booster, log, state=state) as watch:
        assert opened_by(watch, log, *knocks(LATER + 40, 2))
        rule = mark_harmless(state, watch.out.records[0]["event"]["id"])
        assert opened_by(watch, log, *knocks(LATER + 40 + DAY, 3)) == []
        assert opened_by(watch, log, *knocks(LATER + 40 + 2 * DAY, 15)) == []
        assert opened_by(watch, log, *knocks(LATER + 42 + 2 * DAY, 15))  # in the same minute
    alerts = {
        "device": PUMP,
        "peer": BROKER,
        "kind": rule.kind[0],
        "service": "tcp/23",
        "row": [0, 1],
        "peer_local": True,
    }
    alerts = pl.DataFrame(alerts | {"inbound": False, "time": LATER, "size": [200, 10**6]})
    with StateFile(state, "read") as kept:
        left = AllowList(AllowFile(), kept.decisions).remaining(completed(alerts))
    assert left["size"].to_list() == [10**6]


def test_an_incident_that_doubles_while_it_is_read_is_shown_again(model, log, state):
    outlines = []
    for sent in (10**5, 10**5, 10**8):
        with Watch(model, log, state=state) as watch:
            opened_by(watch, log, flow(LATER + len(outlines), sent=sent))
            watch.finish()
        with StateFile(state, "read") as kept:
            [entry] = [one for one in kept.history.entries(Selection(), 9) if one.kind == "size"]
        outlines.append(entry.outline())
    assert outlines[0] == outlines[1] != outlines[2]


@pytest.mark.parametrize("is_over", [True, False])
def test_a_harmless_silence_does_not_hide_a_longer_one(model, log, state, is_over):
    def day(number, quiet_hours):
        start = LATER + number * DAY
        return [
            one
            for one in normal(start, 144)
            if one["id.orig_h"] != PROBE or one["ts"] < start + DAY - 3_600 * quiet_hours
        ]

    with Watch(model, log, state=state) as watch:
        [silence] = opened_by(watch, log, *day(0, 0), *day(1, 5), *day(2, 0) * is_over)
        mark_harmless(state, watch.out.records[0]["event"]["id"])
        goes_on = day(3, 5) if is_over else [*day(2, 24), *day(3, 24)]
        assert opened_by(watch, log, *goes_on, *day(4, 0)) == []
        [longer] = opened_by(watch, log, *day(5, 24), *day(6, 24))
    assert (silence["kind"], longer["kind"]) == ("silence", "silence")


def test_a_running_watch_closes_a_harmless_incident_and_takes_an_undo(cli, model, log, state):
    with Watch(model, log, state=state) as watch:
        opened_by(watch, log, telnet(0))
        incident = watch.out.records[0]["event"]["id"]
        shown = tomllib.loads(cli("allow", state, incident).stdout.partition("\n")[2])
        assert len(having("closed", watch.catch_up())) == 1
        assert opened_by(watch, log, telnet(1)) == []
        cli("allow", state, incident, "--undo")
        assert len(opened_by(watch, log, telnet(2))) == 1
    [rule] = AllowFile.model_validate(shown).allow
    assert (rule.device, rule.peer, rule.service) == (PUMP, [BROKER], ["tcp/23"])
    assert "There is no incident 'ffff'" in cli("allow", state, "ffff", expect=2).stderr


def test_what_joined_a_harmless_incident_unseen_is_asked_about_again(model, log, state):
    with Watch(model, log, state=state) as watch:
        opened_by(watch, log, telnet(0))
    mark_harmless(state, incident := watch.out.records[0]["event"]["id"])
    with StateFile(state, "decide") as kept:
        [record] = kept.history.records(Selection())
        kept.history.add(record.replace('"services":["tcp/23"]', '"services":["tcp/23","tcp/22"]'))
        assert kept.history.find(incident).verdict is None
        assert kept.decisions.rule_of(incident).service == ["tcp/23"]


def test_a_rule_expires_while_watch_runs(model, log, state, monkeypatch):
    with Watch(model, log, state=state) as watch:
        opened_by(watch, log, telnet(0))
        mark_harmless(state, watch.out.records[0]["event"]["id"], days=1)
        assert opened_by(watch, log, telnet(1)) == []
        now = time.time
        monkeypatch.setattr(time, "time", lambda: now() + DAY + 5)
        assert opened_by(watch, log, telnet(2))


@pytest.mark.parametrize(
    ("device_id", "address", "match"),
    [
        ("02:00:00:00:00:07", PUMP, "ether saddr 02:00:00:00:00:07 drop"),
        (PUMP, PUMP, f"ip saddr {PUMP} drop"),
        ("fe80::1", "fe80::1%; flush ruleset", "ip6 saddr fe80::1 drop"),
        ("x; flush ruleset", "x; flush ruleset", None),
        ("*", "*", None),
    ],
)
def test_only_an_address_enters_the_isolating_rule(device_id, address, match):
    rules = isolating_rules(SimpleNamespace(device_id=device_id, address=address))
    assert rules is None if match is None else (match in rules and "flush" not in rules)
