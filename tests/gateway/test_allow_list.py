import ipaddress
import tomllib

import polars as pl
import pytest
from gateway.support import (
    LATER,
    PROBE,
    PUMP,
    append,
    flow,
    lines,
    once,
    telnet,
    write,
)
from hypothesis import given
from hypothesis import strategies as st

from hedgerow import InputError
from hedgerow.gateway.allow import AllowFile, AllowList
from hedgerow.gateway.rules import AllowRule
from hedgerow.gateway.state import StateFile
from hedgerow.incidents.alerts import completed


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
