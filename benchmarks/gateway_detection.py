"""What `novelty` finds in the public logs and captures, beside scikit-learn's IsolationForest.

python benchmarks/gateway_detection.py
"""

import json
import logging
import tempfile
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.ensemble import IsolationForest

import hedgerow
from benchmarks.harness import data_file
from hedgerow.auditing.stages.metrics import decision_metrics
from hedgerow.detectors.novelty.measures import BY_MINUTE, measured
from hedgerow.detectors.novelty.windows import Windows
from hedgerow.flows.addresses import local_networks
from hedgerow.flows.connections import observe
from hedgerow.flows.portable import portable_tables
from hedgerow.gateway.delivery.sinks import JsonLinesSink
from hedgerow.gateway.metrics import Metrics
from hedgerow.gateway.watcher import Watcher, WatchOptions
from hedgerow.incidents.alerts import completed
from hedgerow.incidents.grouping import Incidents

LABELLED = {
    "IoT-23 34-1": "zeek/iot23-malware-34-1.conn.log.labeled.gz",
    "CTU-SME": "zeek/ctu-sme-11.conn.log.labeled.gz",
    "IoT-23 42-1": "zeek/iot23-malware-42-1.conn.log.labeled.gz",
    "IoT-23 4-1": "zeek/iot23-honeypot-4-1.conn.log.labeled.gz",
}
BENIGN, UNKNOWN = "benign", "unknown"
is_benign, is_attack = pl.col("truth") == BENIGN, ~pl.col("truth").is_in([BENIGN, UNKNOWN])


def read(name, truth=BENIGN):
    """The portable columns, and `truth`: benign, unknown, or the attack's name."""
    if not (path := data_file(name)):
        return None
    table = pl.concat(portable_tables(hedgerow.read_flows(path, profile="portable")))
    if "label" not in table.columns:
        return table.with_columns(truth=pl.lit(truth))
    label, detail = pl.col("label").str.to_lowercase(), pl.col(table.columns[-1])
    named = pl.when(label == "malicious").then(detail.str.split("-").list.last()).otherwise(label)
    return table.with_columns(truth=named).drop(table.columns[-2:])


def halves(table):
    early = pl.col("ts") < (table["ts"].min() + table["ts"].max()) / 2
    return table.filter(early), table.filter(~early)


def modbus():
    """A flow is an attack if any of its packets is labelled as one."""
    if (table := read("pcap/lemay-modbus-scan.pcap")) is None:
        return None
    import dpkt

    labels = data_file("pcap/lemay-modbus-scan.labels.csv").read_text().split()
    hostile = set()
    with data_file("pcap/lemay-modbus-scan.pcap").open("rb") as stream:
        for label, (_, frame) in zip(labels, dpkt.pcap.Reader(stream), strict=True):
            if label.endswith(";1"):
                packet = dpkt.ethernet.Ethernet(frame).data
                hostile.add((".".join(map(str, packet.src)), packet.data.sport))
    ends = table.select("id.orig_h", "id.orig_p").rows()
    return table.with_columns(truth=pl.Series(["scan" if e in hostile else BENIGN for e in ends]))


def closed_incidents(model, source):
    """The closing record of each incident that `watch --once` reports for a table or a path."""
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        folder = Path(name)
        model.save(folder / "model")
        if isinstance(source, pl.DataFrame):
            source.drop("truth").write_csv(source := folder / "flows.csv")
        options = WatchOptions(folder / "model", str(source), once=True)
        Watcher(options, [JsonLinesSink(folder / "out")], Metrics(), stack).run()
        lines = (folder / "out").read_text().splitlines() if (folder / "out").exists() else []
        return [
            one for one in map(json.loads, lines) if one["event"]["action"] == "incident-closed"
        ]


def novelty(normal):
    """A function from flows to those that an incident covers, and the number of incidents."""
    model = hedgerow.train(normal.drop("truth"), detector="novelty")

    def run(table):
        incidents, within = closed_incidents(model, table), pl.lit(False)
        for one in incidents:
            times = [
                datetime.fromisoformat(one["event"][key]).timestamp() for key in ("start", "end")
            ]
            ends = pl.any_horizontal(pl.col("id.orig_h", "id.resp_h") == one["hedgerow"]["device"])
            within |= ends & pl.col("ts").is_between(times[0] - 1e-5, times[1] + 1e-5)
        alert = model.score(table.drop("truth"))["alert"].fill_null(False)
        return table.select(within & alert).to_series(), len(incidents)

    return run


def features(table):
    """The peer gets the flow's own columns, its port, and the same trailing windows."""
    unnamed = dict.fromkeys(
        ("peer_name", "asked", "usual_domain", "stage"), pl.lit(None, pl.String)
    )
    seen = observe(table, local_networks(())).with_columns(
        device_id="device", habit="service", known=True, general=False, has_names=False, **unnamed
    )
    counts = measured(seen, Windows()).select(BY_MINUTE).to_numpy()
    numbers = table.select("duration", "^.*_(pkts|bytes)$", "id.resp_p").to_numpy().clip(0)
    flags = table.select(
        *((pl.col("proto") == name).alias(name) for name in ("tcp", "udp")),
        *((pl.col("coarse_state") == name).alias(name) for name in ("answered", "rejected")),
    )
    return seen, np.hstack([np.log1p(numbers), np.log1p(counts), flags.to_numpy()])


def isolation_forest(normal, contamination):
    forest = IsolationForest(contamination=contamination, random_state=0).fit(features(normal)[1])

    def run(table):
        seen, matrix = features(table)
        alert, incidents = pl.Series(forest.predict(matrix) < 0), Incidents()
        alerts = seen.with_row_index("row").filter(alert)
        alerts = completed(alerts.with_columns(kind=pl.lit("-"), score=1.0, size=0))
        incidents.add(seen["time"], alerts, lambda some: [""] * len(some))
        return alert, sum(action == "opened" for action, _ in incidents.take_changes())

    return run


def compare(title, normal, later):
    normal, later = (table.sort("ts", maintain_order=True) for table in (normal, later))
    benign = later.filter(is_benign)
    seen = observe(benign, local_networks(())).filter("ours")
    device_days = seen["device"].n_unique() * (later["ts"].max() - later["ts"].min()) / 86_400
    for name, run in {
        "`novelty`": novelty(normal),
        "IsolationForest, default": isolation_forest(normal, "auto"),
        "IsolationForest, 1%": isolation_forest(normal, 0.01),
    }.items():
        covered, incidents = run(later)
        attacks = later.with_columns(covered=covered).filter(is_attack)
        found = attacks.group_by("truth").agg(pl.col("covered").sum(), pl.len()).sort("truth")
        cells = [title, name, "; ".join(f"{a} {b:,}/{c:,}" for a, b, c in found.rows()), incidents]
        if benign.height:
            flagged, false = run(benign)
            rate = f"{false / device_days:.1f}" if device_days >= 0.1 else "too short"
            cells += [f"{flagged.sum():,}/{benign.height:,}", false, rate]
        print("| " + " | ".join(map(str, cells + [""] * (7 - len(cells)))) + " |", flush=True)
        title = ""


def table_head(title, *names):
    print(f"\n### {title}\n\n| " + " | ".join(names) + " |\n" + "| --- " * len(names) + "|")


def detection():
    names = ["data", "detector", "attack flows covered", "incidents", "benign flows flagged"]
    names += ["false incidents", "per device per day"]
    logs = {title: table for title, name in LABELLED.items() if (table := read(name)) is not None}
    table_head("Learning from the benign flows of the first half", *names)
    for title, table in logs.items():
        early, later = halves(table)
        compare(title, early.filter(is_benign), later)
    if (scan := modbus()) is not None:
        logs["Modbus"] = scan
        early, later = halves(scan)
        compare("Modbus", early.filter(is_benign), later)
        compare("Modbus, halves swapped", later, early)
    if (hue := read("zeek/hue.conn.log")) is not None:
        compare("Hue bridge", *halves(hue.filter(pl.col("ts") < 1_540_000_000)))
    if (camera := read("suricata/slips-test6.eve.json.gz")) is not None:
        compare("Suricata sample", *halves(camera))
    if (sensors := read("pcap/mqttset-benign.pcap")) is not None:
        attacks = [read(f"pcap/mqttset-{name}.pcap", name) for name in ("flood", "slowite")]
        compare("MQTTset", sensors, pl.concat(attacks).sort("ts"))
    table_head("Learning from all flows of the first half, labels ignored", *names)
    for title, table in logs.items():
        if halves(table)[0].select((~is_benign).any()).item():
            compare(title, *halves(table))


def transfer():
    if not (source := data_file("ton-iot/train_test_network.csv.gz")):
        return
    table_head("Trained on ToN-IoT", "detector", "tested on", "attack flows caught", "false alarms")
    flows = hedgerow.read_flows(source, profile="portable")
    for detector in ("layered", "forest"):
        model = hedgerow.train(flows, detector=detector)
        for title, name in LABELLED.items():
            if (table := read(name)) is None:
                continue
            table = table.filter(is_attack | is_benign)
            attack = table.select(is_attack).to_series().to_numpy()
            rates = decision_metrics(
                attack, model.score(table.drop("truth"))["alert"].fill_null(False).to_numpy()
            )
            caught = f"{rates['recall']:.1%} of {attack.sum():,}" if attack.any() else ""
            print(
                f"| `{detector}` | {title} | {caught} | {rates['fpr']:.1%} of {(~attack).sum():,} |"
            )


def agreement():
    ours, zeek = read("pcap/hue.pcap"), read("zeek/hue.conn.log")
    if ours is None or zeek is None:
        return
    zeek = zeek.filter(pl.col("ts") < 1_540_000_000)
    keys = pl.col("^id\\..*$", "proto", "^.*_(pkts|bytes)$")
    ours, theirs = (table.select(keys).group_by(pl.all()).len() for table in (ours, zeek))
    both = ours.join(theirs, on=ours.columns[:-1]).select(
        pl.min_horizontal("len", "len_right").sum()
    )
    table_head(
        "Packets against Zeek", "Zeek's flows", "our flows", "equal in ends, packets and IP bytes"
    )
    print(f"| {zeek.height} | {ours['len'].sum()} | {both.item()} |")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    detection()
    transfer()
    agreement()
