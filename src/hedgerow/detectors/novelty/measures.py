"""What each device did in the minute, hour and day up to each flow. Training keeps the peaks."""

import numpy as np
import polars as pl

from hedgerow.core.arrays import Ints
from hedgerow.core.quantities import DAY, HOUR, MINUTE
from hedgerow.core.sketch import stable_hashes
from hedgerow.detectors.novelty.windows import INBOUND, Windows, device_keys
from hedgerow.flows.connections import NTP

SCALES = {"hour": HOUR, "day": DAY}
BY_MINUTE = ("flows", "peers", "failures")
_PROBES = ("hour_probes", "day_probes")
BY_HABIT = ("hour_flows", "hour_answered", "hour_messages", "hour_sent", "day_sent", *_PROBES)
BY_DEVICE = ("hour_targets", "day_targets", "hour_characters", "day_characters")
COMMANDS = ["modbus", "publish", "subscribe"]
_MIXER = np.int64(0x5851F42D4C957F2D)

_col = pl.col
is_command = _col("event").is_in(COMMANDS).fill_null(False)
# The internet's unanswered probes are nobody's habit.
is_habitual = _col("ours") & (_col("traffic") | is_command) & ~(_col("inbound") & _col("failed"))
# What a phone or a laptop does in the outside world is its own affair.
is_personal = _col("general") & ~_col("peer_local") & ~_col("inbound")


# A download is acknowledged, which takes at most a twentieth of its size.
uploaded = pl.when(~is_personal).then((_col("sent") - _col("received") / 20).clip(0))


def spread(seconds: int) -> pl.Expr:
    """The part of a long flow's upload that falls into one window."""
    return uploaded * (seconds / _col("duration").clip(seconds))


def _within(keys: Ints, items: pl.Series) -> Ints:
    return keys * _MIXER + stable_hashes(items).view(np.int64)


def _counting(seen: pl.DataFrame, condition: pl.Expr) -> pl.DataFrame:
    """An unknown device's first flow is left out, as a forged address has no other."""
    counts = condition.fill_null(False) & _col("stage").ne_missing("first")
    return seen.select("time", "known", counts=counts)


def _by_minute(seen: pl.DataFrame, devices: Ints, peers: Ints, windows: Windows) -> pl.DataFrame:
    # A probe of an address that nothing answers for does not show a device.
    rows = _counting(seen, _col("is_first") & (_col("known") | is_habitual))
    keys = devices + seen["inbound"].to_numpy() * INBOUND
    is_new = windows.is_new("peers", MINUTE, rows, keys * _MIXER + peers)
    amounts = seen.select(flows="is_first", peers=is_new, failures="failed")
    return windows.sums("devices", MINUTE, rows, keys, amounts)


def _by_habit(seen: pl.DataFrame, devices: Ints, windows: Windows) -> list[pl.DataFrame]:
    rows = _counting(seen, is_habitual & ~_col("to_group"))
    keys = _within(devices + seen["serves"].to_numpy() * INBOUND, seen["habit"])
    hour = seen.select(
        hour_flows="is_first",
        hour_answered=_col("is_first") & ~_col("failed") & (_col("peer_local") | _col("inbound")),
        hour_messages=pl.when(is_command).then(_col("count").fill_null(1)),
        hour_sent=spread(HOUR),
        hour_pieces="traffic",
    )
    day = seen.select(day_sent=spread(DAY), day_pieces="traffic")
    return [
        windows.sums("habits", HOUR, rows, keys, hour),
        windows.sums("habits", DAY, rows, keys, day),
    ]


def _targets(
    seen: pl.DataFrame, devices: Ints, peers: Ints, windows: Windows
) -> list[pl.DataFrame]:
    """A target is a service at an address that was not found by name. Time servers are pools.

    Probes are the targets that did not answer. They are counted for each service, so that a
    device which has many peers on one cannot hide a scan on another.
    """
    is_target = _col("is_first") & _col("ours") & ~_col("serves") & ~_col("to_group")
    is_target &= _col("peer_name").is_null() & (_col("has_names") | (_col("service") != NTP))
    rows = _counting(seen, is_target & (~is_personal | _col("failed")))
    failed = rows.with_columns(_col("counts") & seen["failed"])
    services = _within(devices, seen["service"])
    items, found = services * _MIXER + peers, []
    for scale, seconds in SCALES.items():
        is_new = windows.is_new("targets", seconds, rows, items)
        found += [
            windows.sums("scans", seconds, rows, devices, is_new.to_frame(f"{scale}_targets")),
            windows.sums("probes", seconds, failed, services, is_new.to_frame(f"{scale}_probes")),
        ]
    return found


def _names(seen: pl.DataFrame, devices: Ints, windows: Windows) -> list[pl.DataFrame]:
    """Distinct names asked, and their characters: what a tunnel could carry.

    They are counted for each `usual_domain`, and together for all of the others.
    """
    rows, found = _counting(seen, _col("asked").is_not_null() & _col("ours")), []
    keys, items = (_within(devices, seen[name]) for name in ("usual_domain", "name"))
    length = _col("name").str.len_bytes()
    for scale, seconds in SCALES.items():
        is_new = windows.is_new("names", seconds, rows, items)
        amounts = seen.select(
            is_new.alias(f"{scale}_names"), (length * is_new).alias(f"{scale}_characters")
        )
        found.append(windows.sums("domains", seconds, rows, keys, amounts))
    return found


def measured(seen: pl.DataFrame, windows: Windows) -> pl.DataFrame:
    """Identified rows in time order, with the columns of `Lookups`, and a `stage`."""
    devices, peers = device_keys(seen["device_id"]), stable_hashes(seen["peer"]).view(np.int64)
    parts = [_by_minute(seen, devices, peers, windows), *_by_habit(seen, devices, windows)]
    parts += [*_targets(seen, devices, peers, windows), *_names(seen, devices, windows)]
    return seen.with_columns(column for part in parts for column in part)
