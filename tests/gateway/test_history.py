import json
import random
import sqlite3
import threading
from contextlib import closing
from pathlib import Path

import httpx
import pytest
from gateway.servers import form_fields, page_server
from gateway.support import (
    CLOUD,
    DAY,
    LATER,
    PROBE,
    PUMP,
    Watch,
    append,
    eventually,
    flow,
    having,
    ids,
    lines,
    normal,
    once,
    running,
    telnet,
    write,
)

from hedgerow import InputError
from hedgerow.gateway.state import StateFile
from hedgerow.gateway.store import devices, history
from hedgerow.gateway.store.history import WAITING, Selection

STORED = Path(__file__).parents[1] / "stored"


def entries(state, which=None):
    with StateFile(state, "read") as kept:
        return kept.history.entries(which or Selection(), 10_000)


def test_incidents_gives_each_latest_record_while_watch_runs(cli, model, log, state):
    append(log, lines(telnet(0), *[flow(LATER + 9_000 + n) for n in range(0, 900, 30)], telnet(2)))
    with Watch(model, log, state=state) as watch:
        latest = {one["event"]["id"]: one for one in watch.catch_up()}
        printed = cli("incidents", state, "--json").stdout
        table = cli("incidents", state).stdout
    assert list(map(json.loads, printed.splitlines())) == list(latest.values())
    assert len(latest) == 2
    assert all(name[:8] in table for name in latest)
    for name in latest:
        cli("allow", state, name)
    assert cli("incidents", state, "--waiting").stdout == "Nothing needs a look.\n"


def test_an_open_incident_is_kept_current_between_its_records(model, log, state):
    with Watch(model, log, state=state) as watch:
        for count in (1, 2, 3):
            append(log, lines(flow(LATER + count, port=23)))
            eventually(lambda: watch.catch_up() and entries(state)[0].flows == count)  # noqa: B023
        assert len(watch.out.records) == 1


@pytest.mark.parametrize("stored", ["watch.state", "watch-2.state", "watch-3.state"])
def test_a_stored_state_is_read_untouched_and_then_takes_a_decision(cli, log, state, stored):
    write(state, content := (STORED / stored).read_bytes())
    [waiting] = entries(state, WAITING)
    assert (waiting.address, waiting.services, waiting.is_open) == (PUMP, ["tcp/23"], True)
    assert state.read_bytes() == content
    assert 'service = "tcp/23"' in cli("allow", state, waiting.id[:6]).stdout
    append(log, lines(telnet(9)))
    records = once(STORED / "novelty.hedge", log, state=state).out.records
    assert (ids(records), having("opened", records)) == ({waiting.id}, [])


def test_a_stored_state_keeps_its_decisions():
    with StateFile(STORED / "watch-3.state", "read") as kept:
        assert kept.decisions.names() == {PUMP: "Top pump"}
        assert [rule.service for rule in kept.decisions.rules().values()] == [["tcp/8443"]]
        assert kept.history.count(Selection(verdict="harmless")) == 1


def test_a_state_that_an_earlier_release_is_using_is_left_alone(state):
    write(state, (STORED / "watch-2.state").read_bytes())
    with closing(sqlite3.connect(state, isolation_level=None)) as earlier:
        earlier.execute("BEGIN EXCLUSIVE")
        with pytest.raises(InputError, match="in use by another"):
            StateFile(state, "decide")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "There is no state file"),
        ("", "is not a Hedgerow"),
        ("notes" * 99, "is not a Hedgerow"),
    ],
)
def test_only_watch_makes_a_state_file(state, content, message):
    if content is not None:
        write(state, content)
    with pytest.raises(InputError, match=message):
        StateFile(state, "decide")
    assert (state.read_text() if state.exists() else None) == content


def test_the_history_is_bounded_and_gives_up_the_least_severe_first(model, log, state, monkeypatch):
    monkeypatch.setattr(history, "MAX_INCIDENTS", 30)
    monkeypatch.setattr(history, "_PRUNE_EVERY", 5)
    append(log, lines(telnet(0)))
    once(model, log, state=state)
    for turn in range(1, 11):
        append(log, lines(*(flow(LATER + turn, f"10.9.{turn}.{n}") for n in range(10))))
        once(model, log, state=state)
    kept = entries(state)
    assert 20 <= len(kept) <= 30
    assert kept[-1].services == ["tcp/23"]


def test_forged_addresses_do_not_fill_the_list_of_devices(model, log, state, monkeypatch):
    monkeypatch.setattr(devices, "MAX_STRANGERS", 60)
    for turn in range(3):
        append(log, lines(*(flow(LATER + turn, f"10.9.{turn}.{n}") for n in range(200))))
        once(model, log, state=state)
    with StateFile(state, "read") as kept:
        assert sum(not one.is_known for one in kept.devices.all().values()) == 60


def test_hourly_totals_count_each_flow_once_across_crashes(model, log, state):
    rng, expected = random.Random(1), {}
    for turn in range(6):
        times = sorted(LATER + 7_200 * turn + rng.uniform(0, 7_200) for _ in range(20))
        append(log, lines(*(flow(ts, PROBE) for ts in times)))
        for ts in times:
            expected[int(ts // 3_600)] = expected.get(int(ts // 3_600), 0) + 1
        with Watch(model, log, state=state) as watch:
            watch.catch_up()
    once(model, log, state=state)
    with StateFile(state, "read") as kept:
        assert kept.devices.by_hour(PROBE, "flows", 0, 10**9) == expected
        assert kept.devices.hours_watched(0, 10**9) == len(expected)


def test_sigkill_of_watch_or_serve_loses_no_incident_and_no_decision(model, log, state, tmp_path):
    rng, written, confirmed = random.Random(0), 0, {}
    for _ in range(3):
        with (
            running(model, log, "--state", state, "--out", tmp_path / "out") as watch,
            page_server("serve", state) as server,
            httpx.Client(base_url=server.url, trust_env=False) as client,
        ):
            append(
                log,
                lines(
                    *(
                        flow(LATER + 3 * DAY * n, port=2_000 + n)
                        for n in range(written, written + 40)
                    )
                ),
            )
            eventually(lambda: entries(state, WAITING))
            written += 40
            delays = rng.uniform(0.3, 0.8), rng.uniform(0.3, 0.8)
            for victim, delay in zip((watch, server), delays, strict=True):
                threading.Timer(delay, victim.kill).start()
            with pytest.raises(httpx.TransportError):
                while True:
                    append(log, lines(flow(LATER + 3 * DAY * written, port=2_000 + written)))
                    written += 1
                    client.get("/")
                    for one in entries(state, Selection(waiting=True))[-1:]:
                        verdict, path = rng.choice(["real", "harmless"]), f"/incidents/{one.id}"
                        fields = form_fields(client.get(path).text) | {"verdict": verdict}
                        confirmed.pop(one.id, None)
                        assert client.post(path, data=fields).status_code == 303
                        confirmed[one.id] = verdict
    once(model, log, state=state)
    found = entries(state)
    assert sorted(one.services[0] for one in found) == [f"tcp/{2_000 + n}" for n in range(written)]
    assert confirmed and confirmed.items() <= {one.id: one.verdict for one in found}.items()
    with StateFile(state, "read") as kept:
        assert set(kept.decisions.rules()) == {one.id for one in found if one.verdict == "harmless"}


def test_flows_that_cannot_be_judged_do_not_show_that_the_sensor_works(model, log, state):
    def last_flow(*flows):
        append(log, lines(*flows))
        once(model, log, state=state)
        with StateFile(state, "read") as kept:
            return kept.db.fact("last_flow")

    assert last_flow(*normal(LATER, 3)) == last_flow(flow(LATER + 2_000, "203.0.113.9", CLOUD))
