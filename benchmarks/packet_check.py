"""The sender model against packets: `python -m benchmarks.packet_check [CAPTURE ...]`.

Benign conversations are rewritten by each action and metered before and after. Every column must
move only as the model allows. Only files are read and written: nothing is sent.
"""

import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np

from benchmarks.harness import DATA, data_file, skip
from benchmarks.packets.comparison import RewrittenCapture
from benchmarks.packets.conversations import read_conversations
from benchmarks.packets.meters import METERS
from benchmarks.packets.rewrites import BEYOND_THE_MODEL, REWRITES

CAPTURES = (
    "pcap/hue.pcap",
    "pcap/coap-thermostat.pcapng",
    "pcap/lemay-modbus-scan.pcap",
    "pcap/mqttset-benign.pcap",
    "protocols/dns-normal.pcap.gz",
    "protocols/modbus-fake-command.pcap",
    "protocols/modbus/modbus_example.pcap",
    "protocols/mqtt/mqtt.pcap",
    "protocols/ssl/tls-conn-with-extensions.pcap",
)
FROM_EACH_CAPTURE, SEED = 150, 2027


def benign_conversations(path):
    """Of an archive, its first capture. Labels beside a capture are `packet number;0 or 1`."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return read_conversations(archive.read(min(archive.namelist())))
    labels = path.with_suffix(".labels.csv")
    lines = labels.read_text().split() if labels.exists() else []
    attacks = {int(line.removesuffix(";1")) for line in lines if line.endswith(";1")}
    return read_conversations(path.read_bytes(), attacks)


def sampled_conversations(paths):
    rng, sample = np.random.default_rng(SEED), []
    for found in map(benign_conversations, paths):
        sample += [found[index] for index in rng.permutation(len(found))[:FROM_EACH_CAPTURE]]
    return sample


def print_table(title, comparisons, rewrites):
    print(f"\n### {title}\n")
    print("| meter | action | rewritten | paired | columns | moved | violations |")
    print("| --- " * 7 + "|")
    for meter, by_rewrite in comparisons.items():
        for name in (rewrite.name for rewrite in rewrites):
            one = by_rewrite[name]
            faults = ", ".join(f"{column} {count}" for column, count in one.violations.items())
            counts = one.rewritten, one.before.height, one.before.width, len(one.moved)
            print("|", " | ".join([meter, name, *map(str, counts), faults or "0"]), "|")


def main(names):
    public = [
        *filter(None, map(data_file, () if names else CAPTURES)),
        *sorted(DATA.glob("lsif/*.zip")),
    ]
    paths = [Path(name) for name in names] or public
    if not (conversations := sampled_conversations(paths)):
        return 0
    print(f"{len(conversations):,} conversations from {len(paths)} captures")
    comparisons = {}
    with tempfile.TemporaryDirectory() as folder:
        capture = RewrittenCapture(conversations, REWRITES + BEYOND_THE_MODEL, Path(folder), SEED)
        for name, meter in METERS.items():
            if missing := meter.missing():
                skip(name, f"needs {', '.join(missing)}")
            else:
                comparisons[name] = capture.compare(meter, capture.meter(meter))
    print_table("The sender's actions", comparisons, REWRITES)
    print_table("Beyond the model", comparisons, BEYOND_THE_MODEL)
    checked = [found[one.name] for found in comparisons.values() for one in REWRITES]
    pairs, faults = (
        sum(c.before.height for c in checked),
        sum(sum(c.violations.values()) for c in checked),
    )
    print(f"\n{pairs:,} pairs of flows, {faults:,} violations")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
