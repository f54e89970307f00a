"""Whether an update on a bad week of real traffic adopts its attacks.

python -m benchmarks.gateway_updating

LSIF's first week is learnt. Each scene is planted on every device in the second, which updates the
model, and again in the third, which is watched.
"""

import logging
import tempfile
from pathlib import Path

import polars as pl

import hedgerow
from benchmarks.gateway_detection import table_head
from benchmarks.gateway_scenes import DAY, row, unpack_lsif
from benchmarks.harness import data_file
from hedgerow.detectors.novelty.scenes import ADDING, Planter, with_rows
from hedgerow.detectors.novelty.updating import extended, unexplained
from hedgerow.flows.history import read_history


def planted(planter, scene, devices, start):
    """The history with the scene in it, and the devices that have what it needs."""
    added = {one: ADDING[scene](planter.victim(one, start), 1) for one in devices}
    added = {one: rows for one, rows in added.items() if rows is not None}
    return (with_rows(planter.history, pl.concat(added.values())) if added else None), set(added)


def incidents(model, history):
    return unexplained(model, [history], lambda alerts: alerts)


def main(source, folder):
    unpack_lsif(source, folder)
    model = hedgerow.train(folder / "learnt")
    devices = [line.split()[1].lower() for line in (source / "macs.txt").read_text().splitlines()]
    history = read_history(hedgerow.read_flows(folder / "watched")).frame
    first = history["ts"].min()
    second, third = (
        Planter(model, history.filter(((pl.col("ts") - first) / DAY).is_between(*days, "left")))
        for days in ((0, 7), (7, 9))
    )
    start = first + 8.25 * DAY
    table_head("Found in the third week", "scene", "before", "after --update", "if all is learnt")
    for scene in ADDING:
        later, victims = planted(third, scene, devices, start)
        if not victims:
            continue
        bad, _ = planted(second, scene, victims, first + 3.25 * DAY)
        cells = []
        for one in (model, *(extended(model, [bad], out) for out in (incidents(model, bad), []))):
            caused = set(incidents(one, later)) - set(incidents(one, third.history))
            cells.append(f"{len(victims & {span.device_id for span in caused})} of {len(victims)}")
        row(scene, *cells)


if __name__ == "__main__":
    logging.disable()
    if lsif := data_file("lsif"):
        with tempfile.TemporaryDirectory() as scratch:
            main(lsif, Path(scratch))
