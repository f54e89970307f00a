import ipaddress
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
    write,
)
from hypothesis import given
from hypothesis import strategies as st

from hedgerow import InputError
from hedgerow.gateway.allow import AllowFile, AllowList
from hedgerow.gateway.rules import AllowRule, narrowest_rule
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


def test_a_file_may_use_a_name_from_the_page_even_after_a_renaming(model, log, state, tmp_path):
    with StateFile(state, "watch") as kept:
        kept.decisions.name(PUMP, "Pump")
        kept.decisions.name(PUMP, "Top pump")
    append(log, lines(telnet(0), flow(LATER, PROBE, port=23)))
    allow = write(tmp_path / "allow.toml", '[[allow]]\ndevice = "Pump"')
    records = once(model, log, state=state, allow=allow).out.records
    assert {one["hedgerow"]["device"] for one in records} == {PROBE}


@pytest.mark.parametrize(
    "rule",
    [
        'service = "tcp/90-80"',
        'service = "tcp/1-70000"',
        "service = []",
        'side = "outside"',
        'peer = "no such name"',
        'peer = "10.0.0.0/99"',
        'kind = "rate"\nexpires = "soon"',
    ],
)
def test_a_bad_rule_is_refused(model, log, tmp_path, rule):
    with pytest.raises(InputError):
        once(model, log, allow=write(tmp_path / "allow.toml", f"[[allow]]\n{rule}"))


PEERS = {"10.0.0.2": None, "198.51.100.7": "a.example.com", "203.0.113.1": "notexample.com"}
ALERTS = [
    {"device": device, "peer": peer, "peer_name": name, "peer_local": name is None}
    | {"service": f"{protocol}/{port}", "port": port, "kind": kind, "inbound": False, "time": LATER}
    for device in (PUMP, PROBE)
    for peer, name in PEERS.items()
    for protocol in ("tcp", "udp")
    for port in (79, 80, 90, 91)
    for kind in ("rate", "size")
]
CHOICES = {
    "device": {
        "Pump": lambda a: a["device"] == PUMP,
        "10.0.0.4/31": lambda a: a["device"] == PROBE,
    },
    "peer": {
        "Example.com": lambda a: a["peer_name"] == "a.example.com",
        "198.0.0.0/8": lambda a: ipaddress.ip_address(a["peer"]).packed[0] == 198,
    },
    "service": {
        "tcp/80-90": lambda a: a["service"] in ("tcp/80", "tcp/90"),
        "udp/79": lambda a: a["service"] == "udp/79",
    },
    "kind": {"rate": lambda a: a["kind"] == "rate"},
    "side": {"inside": lambda a: a["peer_local"], "outside": lambda a: not a["peer_local"]},
    "expires": {"2020-01-01": lambda _: False, "2999-01-01T00:00:00Z": lambda _: True},
}
RULES = st.fixed_dictionaries(
    {}, optional={field: st.sampled_from(list(values)) for field, values in CHOICES.items()}
).filter(lambda rule: set(rule) - {"side", "expires"})


@given(st.lists(RULES, max_size=3))
def test_rules_agree_with_a_plain_reading_and_with_their_own_toml(rules):
    text = "".join(AllowRule.model_validate(rule).toml() for rule in rules)
    file = AllowFile.model_validate(tomllib.loads(text) | {"names": {PUMP: "Pump"}})
    with StateFile(None, "watch") as kept:
        left = AllowList(file, kept.decisions).remaining(completed(pl.DataFrame(ALERTS)))
    assert left.select(ALERTS[0].keys()).to_dicts() == [
        alert
        for alert in ALERTS
        if not any(all(CHOICES[key][value](alert) for key, value in rule.items()) for rule in rules)
    ]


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
