"""False incidents and planted attacks on real devices and the simulated farm, and real attacks
that show only in context: `python -m benchmarks.gateway_scenes`.
"""

import logging
import tempfile
import zipfile
from collections import Counter
from pathlib import Path

import dpkt
import polars as pl

import hedgerow
from benchmarks.gateway_detection import closed_incidents, table_head
from benchmarks.harness import data_file
from hedgerow.auditing.stages.gateway import INTENSITIES
from hedgerow.auditing.stages.gateway_trials import Trials
from hedgerow.core.quantities import span
from hedgerow.detectors.novelty.scenes import SCENES, Planter
from hedgerow.flows.farm_network import START, simulate_network
from hedgerow.flows.history import read_history
from hedgerow.flows.portable import portable_tables
from hedgerow.flows.zeek_logs import write_logs

DAY, WATCHED_DAYS = 86_400, 14
FIRST_WATCHED = "2019-07-06"  # the eighth day of LSIF
DEVELOPED_ON = ("Chime_Doorbell", "Goumia_Coffemaker", "Wemo_SmartPlug", "tp-link_LightBulb")
HELD_OUT = ("Ring_Doorbell", "Tenvis_Cam", "tp-link_SmartPlug")
GROUPS = {"developed on": DEVELOPED_ON, "held out": HELD_OUT}


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def kinds_of(incidents):
    counts = Counter(one["rule"]["name"] for one in incidents)
    return ", ".join(f"`{kind}` {count}" for kind, count in counts.most_common())


def unpack_lsif(source, folder):
    for device in (*DEVELOPED_ON, *HELD_OUT):
        with zipfile.ZipFile(source / f"{device}.zip") as archive:
            for name in (name for name in archive.namelist() if name.endswith(".pcap")):
                day = Path(name).name
                (part := folder / ("learnt" if day < FIRST_WATCHED else "watched")).mkdir(
                    exist_ok=True
                )
                (part / f"{device}-{day}").write_bytes(archive.read(name))


def flows_alone(captures):
    table = pl.concat(portable_tables(hedgerow.read_flows(captures, profile="portable")))
    table.write_parquet(path := captures.with_suffix(".parquet"))
    return path


def false_on_lsif(title, model, watched, ids):
    """`ids` has each device's hardware address and its address. Any other host is `held out`."""
    incidents = closed_incidents(model, watched)
    familiar = {id_ for name in DEVELOPED_ON for id_ in ids[name]}
    for group, names in GROUPS.items():
        own = [
            one
            for one in incidents
            if (one["hedgerow"].get("device_id") in familiar) == (names is DEVELOPED_ON)
        ]
        row(title, group, len(own), f"{len(own) / len(names) / WATCHED_DAYS:.3f}", kinds_of(own))
    row(title, "all seven", len(incidents), f"{len(incidents) / 7 / WATCHED_DAYS:.3f}", "")
    return incidents


def scenes_on_lsif(model, watched, ids):
    planter = Planter(model, read_history(hedgerow.read_flows(watched)).frame)
    first, macs = planter.history["ts"].min(), {name: own[0] for name, own in ids.items()}
    runs = [
        Trials(model, planter, list(macs.values()), first + days * DAY)
        for days in (1.25, 5.5, 9.75)
    ]
    trials = pl.concat(run.scenes(INTENSITIES) for run in runs)
    seconds = pl.col("seconds")
    names = [f"{group}: {what}" for group in GROUPS for what in ("found", "slowest")]
    table_head("Planted scenes", "scene", *names, "found at a quarter of the pace", "reported as")
    for scene in (one for one in SCENES if one in trials["scene"]):
        cells, own = [], trials.filter(scene=scene)
        for devices in GROUPS.values():
            some = own.filter(
                pl.col("device_id").is_in([macs[name] for name in devices]), intensity=1
            )
            found = some.group_by("device_id").agg(~seconds.has_nulls())["seconds"]
            slowest = some["seconds"].max()
            cells += [f"{found.sum()} of {len(found)}", "" if slowest is None else span(slowest)]
        slow = own.filter(intensity=0.25).group_by("device_id").agg(~seconds.has_nulls())["seconds"]
        kinds = own.filter(intensity=1)["kinds"].explode().drop_nulls().unique().sort()
        row(scene, *cells, f"{slow.sum()} of {len(slow)}", ", ".join(f"`{one}`" for one in kinds))
    table_head(
        "Each device", "device", "longest usual gap", "silence found after", "could leave in a day"
    )
    unnoticed, silences = runs[0].unnoticed_bytes(), trials.filter(scene="silence", intensity=1)
    for name, mac in macs.items():
        times = (
            model.parameters.baseline.devices[mac].longest_gap,
            silences.filter(device_id=mac)["seconds"].max(),
        )
        row(
            name,
            *("" if one is None else span(one) for one in times),
            f"{unnoticed[mac] / 1e6:.1f} MB",
        )


def lsif(folder):
    if not (source := data_file("lsif")):
        return
    unpack_lsif(source, folder)
    learnt, watched = folder / "learnt", folder / "watched"
    model = hedgerow.train(learnt)
    macs = {
        name: mac.lower()
        for name, mac in map(str.split, (source / "macs.txt").read_text().splitlines())
    }
    ids = {
        name: (macs[name], model.parameters.baseline.devices[macs[name]].address)
        for name in (*DEVELOPED_ON, *HELD_OUT)
    }
    table_head(
        "False incidents on LSIF", "source", "devices", "incidents", "per device-day", "kinds"
    )
    incidents = false_on_lsif("captures", model, watched, ids)
    false_on_lsif("flows alone", hedgerow.train(flows_alone(learnt)), flows_alone(watched), ids)
    print("".join(f"\n- {one['event']['start'][:16]} {one['message']}" for one in incidents))
    scenes_on_lsif(model, watched, ids)


def farm(folder):
    table_head("The simulated farm", "seed", "false incidents", "a day", "kinds")
    for seed in range(5):
        rows, is_learnt = simulate_network(7 + 28, seed), pl.col("ts") < START + 7 * DAY
        write_logs(rows.filter(is_learnt), learnt := folder / f"learnt-{seed}")
        write_logs(rows.filter(~is_learnt), watched := folder / f"watched-{seed}")
        incidents = closed_incidents(hedgerow.train(learnt), watched)
        row(seed, len(incidents), f"{len(incidents) / 28:.2f}", kinds_of(incidents))


def cut(capture, packets, folder):
    """The capture as two files, the first of which has so many packets."""
    paths = folder / "before.pcap", folder / "after.pcap"
    with capture.open("rb") as stream:
        read = list(dpkt.pcap.Reader(stream))
    for path, part in zip(paths, (read[:packets], read[packets:]), strict=True):
        with path.open("wb") as stream:
            dpkt.pcap.Writer(stream).writepkts(part)
    return paths


def protocols(folder):
    if not (source := data_file("protocols")):
        return
    labels = (source / "modbus-fake-command.labels.csv").read_text().split()
    # A third of the capture, which ends well before the first hostile packet.
    assert not any(label.endswith(";1") for label in labels[: len(labels) // 3])
    pairs = {
        "DNS tunnel": (source / "dns-normal.pcap.gz", source / "dns-tunnel.pcap.gz"),
        "Modbus command": cut(source / "modbus-fake-command.pcap", len(labels) // 3, folder),
    }
    table_head("Attacks that show in context", "capture", "severity", "incident")
    for title, (learnt, watched) in pairs.items():
        for one in closed_incidents(hedgerow.train(learnt), watched):
            row(title, one["hedgerow"]["severity"], one["message"])


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    for part in (lsif, protocols, farm):
        with tempfile.TemporaryDirectory() as scratch:
            part(Path(scratch))
