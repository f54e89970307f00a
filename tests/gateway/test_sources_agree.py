"""Packets, Zeek's logs and Suricata's events of the same traffic give the same incidents."""

import pytest
from captures.support import capture, icmp
from gateway.scenes import BROKER, FORMS, PANEL, PUMP, VALVE, routine
from gateway.support import CLOUD, DAY, having, once

import hedgerow
from hedgerow.gateway.metrics import total

LATER = 2 * DAY


@pytest.fixture(scope="module")
def traffic():
    attacked = routine(LATER, 72)
    for turn in range(12):
        attacked.look_up(LATER + 900 * turn + 20, PUMP, "relay.invalid", "203.0.113.9")
        attacked.tls(LATER + 900 * turn + 21, PUMP, "203.0.113.9", "relay.invalid")
    for turn in range(200):
        attacked.look_up(LATER + 15_000 + 5 * turn, PUMP, f"{turn:040x}.tunnel.test", "192.0.2.1")
    for host in range(60):
        attacked.probe(LATER + 25_020 + host / 2, PANEL, (f"10.0.0.{100 + host}", 23))
    attacked.modbus(LATER + 30_100, PANEL, VALVE, 6, 100)
    attacked.mqtt(LATER + 35_000, PUMP, BROKER, "valves/open", "orders/a,b")
    return routine(0, 288), attacked


def incidents(traffic, learnt_from, watched, folder):
    hedgerow.train(traffic[0].write(learnt_from, folder / "week")).save(folder / "model")
    records = once(folder / "model", traffic[1].write(watched, folder / "now")).out.records
    return sorted(
        (*map(one["hedgerow"].get, ("kind", "device", "device_id")), one["event"]["start"][:19])
        for one in having("closed", records)
    )


@pytest.fixture(scope="module")
def from_packets(traffic, tmp_path_factory):
    return incidents(traffic, "packets", "packets", tmp_path_factory.mktemp("packets"))


def test_packets_show_each_attack(from_packets):
    assert {one[:2] for one in from_packets} == {
        *((kind, PUMP) for kind in ("beacon", "dns-tunnel", "new-topic")),
        *((kind, PANEL) for kind in ("fan-out", "new-service", "new-write")),
    }


@pytest.mark.parametrize(
    ("learnt_from", "watched"), [*((form, form) for form in FORMS[1:]), ("packets", "zeek json")]
)
def test_logs_give_the_incidents_of_packets(traffic, from_packets, tmp_path, learnt_from, watched):
    assert incidents(traffic, learnt_from, watched, tmp_path) == from_packets


def test_an_icmp_error_in_a_capture_is_no_news(novelty, tmp_path):
    packets = capture(tmp_path / "a", [(LATER, icmp(PUMP, CLOUD, 3, 3))])
    assert novelty.score(packets)["alert"].to_list() == [False]


def test_watch_counts_the_packets_that_it_does_not_understand(model, tmp_path):
    packets = [(LATER, icmp(PUMP, CLOUD, 3, 3)), (LATER, b"\x41" + bytes(30))]
    assert total(once(model, capture(tmp_path / "a", packets)).metrics.skipped_packets) == 1
