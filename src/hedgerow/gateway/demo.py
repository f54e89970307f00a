"""A simulated farm with a few things wrong, and the real `watch` following its logs."""

import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl

from hedgerow.core.progress import log
from hedgerow.core.quantities import DAY, HOUR, MINUTE
from hedgerow.detectors.novelty.kinds import MODBUS
from hedgerow.detectors.novelty.scenes import ADDING, Planter, Victim, with_rows
from hedgerow.detectors.settings import Settings
from hedgerow.detectors.training import train_model
from hedgerow.flows import made_up
from hedgerow.flows.dataset import as_flows
from hedgerow.flows.farm_network import DEVICE_NAMES, simulate_network
from hedgerow.flows.zeek_logs import write_logs
from hedgerow.gateway.setup import load_novelty
from hedgerow.gateway.state import StateFile

_LEARNT_DAYS, _PAST_DAYS, _COMING_DAYS = 7, 2, 2
_IDS = {name: device for device, name in DEVICE_NAMES.items()}
_BROKER, _VALVE = ("10.20.0.11", _IDS["Broker 1"]), ("10.20.0.32", _IDS["Valve 2"])


def _learn(week: pl.DataFrame, folder: Path) -> Path:
    """One weather station calls a stranger all week, which training flags for review."""
    own = week.filter(pl.col("event").is_null(), orig_mac=_IDS["Weather station 2"]).gather_every(3)
    times, station = own["ts"].to_numpy() + 5, (own["id.orig_h"], own["orig_mac"])
    calls = made_up.flows(times, station, ("203.0.113.40", None), "tcp/8080", 300, 200)
    write_logs(with_rows(week, calls), folder / "training")
    log.disabled = True  # the page lists what was learnt
    try:
        flows, settings = as_flows(folder / "training"), Settings.of(quick=False, changes={})
        model = train_model(flows, None, policies=(), local_net=(), seed=0, settings=settings)
    finally:
        log.disabled = False
    model.save(path := folder / "farm.hedge")
    return path


def _with_trouble(planter: Planter, now: float) -> pl.DataFrame:
    def victim(name: str, ago: float) -> Victim:
        found = planter.victim(_IDS[name], now - ago)
        assert found
        return found

    sensor = victim("Soil sensor 4", 25 * MINUTE)
    once = np.array([sensor.start])
    command = once, sensor.host(once), _VALVE, MODBUS
    feeder = victim("Feeder 1", 3 * HOUR)
    reports = feeder.times(5 * MINUTE, _COMING_DAYS * DAY)
    added = [
        made_up.rows(*command, event="modbus", function=5, register=7, quantity=1, count=1),
        made_up.flows(reports, feeder.host(reports), _BROKER, "tcp/8883", 900, 400),
        ADDING["beacon by name"](victim("Camera 3", 5 * HOUR), 1),
        ADDING["leak to a usual peer"](victim("Weather station 1", 20 * HOUR), 1),
    ]
    history = planter.silenced({_IDS["Soil sensor 11"]: 3 * DAY}, now - 9 * HOUR)
    return with_rows(history, pl.concat(one for one in added if one is not None))


def _feed(coming: pl.DataFrame, logs: Path, written: float, stop: threading.Event) -> None:
    while not stop.wait(1):
        since, written = written, time.time()
        write_logs(coming.filter(pl.col("ts").is_between(since, written, "right")), logs)


@contextmanager
def running_farm(folder: Path) -> Iterator[Path]:
    """Yields the state file, once `watch` has caught up with the present."""
    now, logs, state = time.time(), folder / "logs", folder / "state"
    log.info("Simulating a farm, and learning a week of its traffic.")
    start = now - (_LEARNT_DAYS + _PAST_DAYS) * DAY
    traffic = simulate_network(_LEARNT_DAYS + _PAST_DAYS + _COMING_DAYS, start=start)
    is_learnt = pl.col("ts") < now - _PAST_DAYS * DAY
    model = _learn(traffic.filter(is_learnt), folder)
    watched = _with_trouble(Planter(load_novelty(model), traffic.filter(~is_learnt)), now)
    write_logs(past := watched.filter(pl.col("ts") <= now), logs)
    with StateFile(state, "watch") as kept, kept.db.transaction():
        kept.db.set_fact("is_demo", True)
        for name, device in _IDS.items():
            kept.decisions.name(device, name)
    log.info(f"Watching the logs in {logs}")
    command = [sys.executable, "-m", "hedgerow", "watch", str(model), str(logs / "conn.log")]
    command += ["--state", str(state), "--out", str(folder / "incidents.jsonl")]
    stop = threading.Event()
    feeder = threading.Thread(target=_feed, args=(watched, logs, now, stop))
    with subprocess.Popen(command) as watch:
        try:
            _await(state, watch, past["ts"][-1] - HOUR / 6)
            feeder.start()
            yield state
        finally:
            stop.set()
            watch.terminate()
            if feeder.is_alive():
                feeder.join()


def _await(state: Path, watch: subprocess.Popen[bytes], latest: float) -> None:
    with StateFile(state, "read") as kept:
        while not any((one.heard or 0) >= latest for one in kept.devices.all().values()):
            if watch.poll() is not None:
                raise ChildProcessError("`hedgerow watch` has stopped")
            time.sleep(0.1)
