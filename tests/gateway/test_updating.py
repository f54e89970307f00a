import json
from pathlib import Path

import polars as pl
import pytest
from gateway.support import (
    BROKER,
    DAY,
    LATER,
    PROBE,
    PUMP,
    append,
    flow,
    having,
    lines,
    normal,
    once,
)

import hedgerow
from hedgerow.detectors.novelty.scenes import ADDING, Planter, with_rows
from hedgerow.flows import made_up
from hedgerow.flows.farm_network import DEVICE_NAMES, START, simulate_network
from hedgerow.flows.zeek_logs import write_logs
from hedgerow.gateway.rules import narrowest_rule
from hedgerow.gateway.state import StateFile

IDS = {name: device for device, name in DEVICE_NAMES.items()}
ATTACKS = {
    "Camera 1": "beacon by name",
    "Camera 2": "beacon by address",
    "Soil sensor 1": "slow scan",
    "Soil sensor 2": "slow leak",
    "Soil sensor 3": "leak to a usual peer",
    "Soil sensor 4": "dns tunnel",
    "Soil sensor 5": "silence",
    "Soil sensor 6": "telnet sweep",
    "Soil sensor 7": "brute force",
    "Soil sensor 8": "flood",
    "Soil sensor 9": "new topic",
    "Irrigation controller 1": "modbus write",
}
CHANGED, FOR_A_WHILE = IDS["Feeder 1"], IDS["Feeder 2"]


def troubled(model, week, folder):
    """Its last half day has every attack, and two feeders that take up a new service."""
    start, planter = week["ts"][-1] - DAY / 2, Planter(model, week)
    added = [
        ADDING[scene](planter.victim(IDS[name], start), 1)
        for name, scene in ATTACKS.items()
        if scene in ADDING
    ]
    for device in (CHANGED, FOR_A_WHILE):
        times = (feeder := planter.victim(device, start)).times(600, DAY / 3)
        added.append(
            made_up.flows(times, feeder.host(times), ("10.20.0.11", None), "tcp/8883", 900, 400)
        )
    week = planter.plant("silence", IDS["Soil sensor 5"], start)
    write_logs(with_rows(week, pl.concat(added)), folder)
    return folder


def reported(model, logs, **options):
    closed = having("closed", once(model, logs / "conn.log", **options).out.records)
    return {(one["hedgerow"]["device_id"], one["hedgerow"]["kind"]): one for one in closed}


def test_after_an_update_on_a_bad_week_each_attack_is_still_found(cli, tmp_path, state):
    traffic, old, new = simulate_network(12, seed=3), tmp_path / "old", tmp_path / "new"
    clean, bad, later = (
        traffic.filter(((pl.col("ts") - START) / DAY).is_between(*days, "left"))
        for days in ((0, 3), (3, 10), (10, 12))
    )
    write_logs(clean, tmp_path / "clean")
    (model := hedgerow.train(tmp_path / "clean")).save(old)
    found = reported(old, bad := troubled(model, bad, tmp_path / "bad"), state=state)
    with StateFile(state, "decide") as kept:
        for device, days in ((CHANGED, None), (FOR_A_WHILE, 30)):
            entry = kept.history.find(found[device, "new-service"]["event"]["id"])
            kept.decisions.mark(entry.id, "harmless", narrowest_rule(entry, days))
    said = cli("train", bad, "--update", old, "--state", state, "--out", new).stdout
    after = set(reported(new, troubled(model, later, tmp_path / "later")))
    attacked = set(map(IDS.get, ATTACKS))
    assert {device for device, _ in after} >= attacked
    assert after >= {one for one in found if one[0] in attacked and one[1] != "size"}  # firmware
    assert (CHANGED, "new-service") not in after
    assert (FOR_A_WHILE, "new-service") in after
    [added] = [line for line in said.splitlines() if "uses tcp/8883" in line]
    assert added.startswith("  feeder-1 (") and added.endswith("with 10.20.0.11")  # no MAC
    assert "attacker" not in said and "203.0.113" not in said


def test_an_update_shows_what_it_would_add_and_leaves_out_what_no_watch_saw(cli, model, log):
    multicast = flow(LATER, PUMP, "224.0.0.9", 520, proto="udp")  # new, but no alert
    append(log, lines(*normal(LATER), multicast, flow(LATER + DAY, PROBE, port=23)))
    before = model.read_bytes()
    left_out, _, added = cli("train", log, "--update", model).stdout.partition("Would add:")
    assert PROBE in left_out and PUMP not in left_out
    assert f"{PUMP} uses udp/520" in added and "tcp/23" not in added
    assert model.read_bytes() == before


def test_an_update_lists_neither_moved_servers_nor_a_rise_that_moves_no_limit(cli, tmp_path):
    traffic = simulate_network(6, start=(start := 1.79e9))  # the servers first move after two days
    is_early = pl.col("ts") < start + 2 * DAY
    write_logs(traffic.filter(is_early), tmp_path / "early")
    write_logs(traffic.filter(~is_early), tmp_path / "late")
    hedgerow.train(tmp_path / "early").save(old := tmp_path / "old")
    done = cli("train", tmp_path / "late", "--update", old, "--out", new := tmp_path / "new")
    assert "No new device, service or peer." in done.stdout
    assert "Left out (" not in done.stderr  # dhcp.log is context too

    def rotating(path):
        devices = hedgerow.load(path).parameters.baseline.devices.values()
        return sum(habit.rotates_outside for device in devices for habit in device.habits)

    assert rotating(new) > rotating(old) + 10


def test_devices_lists_each_with_its_usual_peers(cli, model):
    listed = map(json.loads, cli("devices", model, "--json").stdout.splitlines())
    pump = next(one for one in listed if one["address"] == PUMP)
    assert ("tcp/1883", [BROKER]) in [(one["service"], one["peers"]) for one in pump["services"]]
    assert f"uses tcp/1883 with {BROKER}" in cli("devices", model).stdout
    supervised = Path(__file__).parents[1] / "stored/layered.hedge"
    assert "only novelty" in cli("devices", supervised, expect=2).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((), "with --out"),
        (("--state", "state", "--out", "x"), "needs --update"),
        (("--update", "farm.hedge", "--max-fpr", "0.1"), "keeps the model's own"),
    ],
)
def test_options_that_do_not_go_together_are_refused(cli, model, log, options, message):
    assert message in cli("train", log, *options, cwd=model.parent, expect=2).stderr
