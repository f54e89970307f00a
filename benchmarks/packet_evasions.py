"""Whether evasions found on ToN-IoT's table still evade once they are packets in a capture file."""

import sys
import tempfile
from pathlib import Path

import polars as pl

from benchmarks.harness import data_file
from benchmarks.packets.evasions import check_evasions

ATTACKED, SEED = 1_000, 2027


def main():
    if not (path := data_file("ton-iot/train_test_network.csv.gz")):
        return 0
    table = pl.read_csv(path, infer_schema_length=None)
    with tempfile.TemporaryDirectory() as folder:
        found = check_evasions(table, table["label"] == 1, Path(folder), ATTACKED, SEED)
    alerts = found.still_alerting.total()
    print("\n### ToN-IoT\n")
    print(f"- {found.evaded:,} of {found.attacked:,} detected attacks evade on the table")
    for cause, count in found.unwritten.most_common():
        print(f"- {count:,} not written: {cause}")
    print(f"- {found.written:,} written; unedited, {found.originals_alerting:,} of them alert")
    print(f"- {found.written - alerts:,} give no alert when read from the capture")
    for cause, count in found.still_alerting.most_common():
        print(f"- {count:,} alert: {cause}")
    return int(alerts > 0)


if __name__ == "__main__":
    sys.exit(main())
