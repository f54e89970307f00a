import json

import polars as pl
import pytest
from gateway.support import having, once
from hedgerow.detectors.novelty.scenes import ADDING, Planter, with_rows
from hedgerow.flows.farm_network import DEVICE_NAMES, START, simulate_network
from hedgerow.flows.zeek_logs import write_logs

import hedgerow
from hedgerow.flows import made_up
from hedgerow.gateway.rules import narrowest_rule
from hedgerow.gateway.state import StateFile

DAY = 86_400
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
    """With every attack, and two feeders that take up a new service."""
    start, planter = week["ts"][0] + 3 * DAY, Planter(model, week)
    added = [
        ADDING[scene](planter.victim(IDS[name], start), 1)
        for name, scene in ATTACKS.items()
        if scene in ADDING
    ]
    for device in (CHANGED, FOR_A_WHILE):
        times = (feeder := planter.victim(device, start)).times(1_800, 2 * DAY)
        added.append(
            made_up.flows(times, feeder.host(times), ("10.20.0.11", None), "tcp/8883", 900, 400)
        )
    week = planter.plant("silence", IDS["Soil sensor 5"], start)
    write_logs(with_rows(week, pl.concat(added)), folder)
    return folder


def reported(model, logs, **options):
    closed = having("closed", once(model, logs / "conn.log", **options).out.records)
    return {(one["hedgerow"]["device_id"], one["hedgerow"]["kind"]): one for one in closed}


@pytest.fixture(scope="module")
def weeks(tmp_path_factory):
    """A model of a clean week, two bad weeks, and the state after watching the first of those."""
    folder, traffic = tmp_path_factory.mktemp("weeks"), simulate_network(21, seed=3)
    clean, bad, later = (
        traffic.filter((pl.col("ts") - START) // (7 * DAY) == number) for number in range(3)
    )
    write_logs(clean, folder / "clean")
    (model := hedgerow.train(folder / "clean")).save(folder / "old.hedge")
    troubled(model, later, folder / "later")
    found = reported(
        folder / "old.hedge", troubled(model, bad, folder / "bad"), state=folder / "state"
    )
    with StateFile(folder / "state", "decide") as kept:
        for device, days in ((CHANGED, None), (FOR_A_WHILE, 30)):
            entry = kept.history.find(found[device, "new-service"]["event"]["id"])
            kept.decisions.mark(entry.id, "harmless", narrowest_rule(entry, days))
    return folder, set(reported(folder / "old.hedge", folder / "later"))


@pytest.mark.parametrize("has_state", [True, False])
def test_after_an_update_on_a_bad_week_each_attack_is_still_found(cli, weeks, tmp_path, has_state):
    folder, before = weeks
    options = ("--update", "old.hedge", *("--state", "state") * has_state)
    said = cli("train", "bad", *options, "--out", tmp_path / "new.hedge", cwd=folder).stdout
    after, attacked = (
        set(reported(tmp_path / "new.hedge", folder / "later")),
        set(map(IDS.get, ATTACKS)),
    )
    assert {device for device, _ in after} >= attacked
    assert after >= {one for one in before if one[0] in attacked}
    assert ((CHANGED, "new-service") in after) != has_state
    assert (FOR_A_WHILE, "new-service") in after
    assert ("uses tcp/8883" in said) == has_state
    assert "attacker" not in said and "203.0.113" not in said


def test_without_out_an_update_only_shows_what_it_would_add(cli, weeks):
    folder, _ = weeks
    before = (folder / "old.hedge").read_bytes()
    said = cli("train", "bad", "--update", "old.hedge", "--state", "state", cwd=folder).stdout
    left_out, _, added = said.partition("Would add:")
    assert "camera-1" in left_out and "feeder-1" in added
    assert (folder / "old.hedge").read_bytes() == before


def test_devices_lists_each_with_its_usual_peers(cli, weeks, booster):
    folder, _ = weeks
    listed = map(json.loads, cli("devices", folder / "old.hedge", "--json").stdout.splitlines())
    camera = next(one for one in listed if one["id"] == IDS["Camera 1"])
    assert ["camera-maker.example"] in [one["peers"] for one in camera["services"]]
    assert "uses tcp/443 with camera-maker.example" in cli("devices", folder / "old.hedge").stdout
    assert "only novelty" in cli("devices", booster, expect=2).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((), "with --out"),
        (("--state", "state", "--out", "x"), "needs --update"),
        (("--update", "old.hedge", "--max-fpr", "0.1"), "keeps the model's own"),
        (("--update", "old.hedge", "--state", "missing"), "no state file"),
    ],
)
def test_options_that_do_not_go_together_are_refused(cli, weeks, options, message):
    assert message in cli("train", "bad", *options, cwd=weeks[0], expect=2).stderr
