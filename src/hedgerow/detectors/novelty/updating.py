"""Extending a baseline with later traffic, less whatever belongs to an incident."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import polars as pl

from hedgerow.core.errors import InputError
from hedgerow.core.quantities import DAY, HOUR
from hedgerow.detectors.novelty.baseline import Baseline, Device, Habit
from hedgerow.detectors.novelty.commands import merged_commands, merged_topics
from hedgerow.detectors.novelty.habits import MAX_PEERS
from hedgerow.detectors.novelty.learning import has_habits, identified, in_judging_order, learn
from hedgerow.detectors.novelty.model import NoveltyModel
from hedgerow.detectors.novelty.replay import replay
from hedgerow.detectors.novelty.review import with_makes
from hedgerow.flows.spool import Spool
from hedgerow.incidents.alerts import MANY

_BUILD_UP = 2 * DAY  # for which evidence is kept before an incident opens

_col = pl.col
Item = TypeVar("Item")


class Span(NamedTuple):
    """An incident that is not known to be harmless."""

    device_id: str
    start: float
    end: float


def unexplained(
    model: NoveltyModel,
    history: Iterable[pl.DataFrame],
    remaining: Callable[[pl.DataFrame], pl.DataFrame],
) -> list[Span]:
    """The incidents that `watch` would report for this history, with that filter on its alerts."""
    changes = replay(model, in_judging_order(history), None, remaining)
    closed = (one for action, one in changes if action == "closed")
    return [Span(one.device_id, one.start, one.end) for one in closed]


def _is_suspect(seen: pl.DataFrame, known: Sequence[str], spans: Sequence[Span]) -> pl.Series:
    """An unknown device that has an incident is left out whole, also as another's peer."""
    table = pl.DataFrame(
        spans, {"device_id": pl.String, "start": pl.Float64, "end": pl.Float64}, orient="row"
    )
    is_shared, is_unknown = (table["device_id"] == MANY).any(), ~_col("device_id").is_in(known)
    strangers = table.filter(is_unknown)["device_id"].implode()
    # Each row is tested against the latest end of the spans that began before it was over.
    spans_so_far = table.sort("start").select(
        "device_id",
        over=_col("start") - _BUILD_UP,
        until=_col("end").cum_max().over("device_id") + HOUR,
    )
    rows = seen.select(
        "device_id", "peer_id", "time", over=_col("time") + _col("duration")
    ).with_row_index()
    rows = (
        rows.sort("over")
        .join_asof(spans_so_far, on="over", by="device_id", check_sortedness=False)
        .sort("index")
    )
    return rows.select(
        (_col("time") <= _col("until")).fill_null(False)
        | (_col("time").is_null() & _col("device_id").is_in(table["device_id"].implode()))
        | _col("device_id").is_in(strangers)
        | _col("peer_id").is_in(strangers)
        | (is_unknown & is_shared)
    ).to_series()


def _union(old: Sequence[Item], new: Sequence[Item]) -> list[Item]:
    return list(dict.fromkeys([*old, *new]))[-MAX_PEERS:]


def _highest(old: Mapping[str, float], new: Mapping[str, float]) -> dict[str, float]:
    return {name: max(old.get(name, 0), new.get(name, 0)) for name in {**old, **new}}


def _each_highest(old: Sequence[float], new: Sequence[float]) -> Any:
    return tuple(map(max, old, new))


def _merged_habit(old: Habit, new: Habit) -> Habit:
    changes = {name: getattr(old, name) + getattr(new, name) for name in ("flows", "failures")}
    for name in ("sent", "received", "duration", "rotates_local", "rotates_outside"):
        changes[name] = max(getattr(old, name), getattr(new, name))
    for name in ("networks", "domains", "visited", "unnamed"):
        changes[name] = _union(getattr(old, name), getattr(new, name))
    changes["looks_up"] = new.looks_up and (old.looks_up or not old.peaks)  # or its format is older
    changes["peaks"] = _highest(old.peaks, new.peaks)
    changes["commands"] = merged_commands([*old.commands, *new.commands])
    changes["topics"] = merged_topics([*old.topics, *new.topics])
    return old.model_copy(update=changes)


def _merged_device(old: Device, new: Device, is_whole: bool) -> Device:
    """`is_whole` is false if rows were left out, which makes gaps that the device never had."""
    habits = {(one.habit, one.serves): one for one in old.habits}
    was_known = {
        (*key, peer)
        for key, one in habits.items()
        for peer in (None, *one.domains, *one.networks, *one.visited)
    }
    for one in new.habits:
        key = one.habit, one.serves
        habits[key] = _merged_habit(habits[key], one) if key in habits else one
    flags = {
        one.id: one for one in new.flags if (one.service, one.serves, one.peer) not in was_known
    }
    gaps = [
        one for one in (old.longest_gap, new.longest_gap if is_whole else None) if one is not None
    ]
    return Device(
        flows=old.flows + new.flows,
        outbound=_each_highest(old.outbound, new.outbound),
        inbound=_each_highest(old.inbound, new.inbound),
        habits=list(habits.values()),
        address=new.address or old.address,
        host_name=new.host_name or old.host_name,
        general_purpose=new.general_purpose,
        domains=_union(old.domains, new.domains),
        peaks=_highest(old.peaks, new.peaks),
        busiest_hour=_each_highest(old.busiest_hour, new.busiest_hour),
        longest_gap=max(gaps, default=None),
        flags=list((flags | {one.id: one for one in old.flags}).values()),
    )


def extended(
    model: NoveltyModel, history: Iterable[pl.DataFrame], suspect: Sequence[Span]
) -> NoveltyModel:
    """The model that also takes this history to be normal."""
    old = model.parameters.baseline
    runs, directory = identified(history, model.local_networks, old)
    seen, is_whole = Spool(), True
    for run in runs:
        is_suspect = _is_suspect(run, list(old.devices), suspect)
        is_whole &= not is_suspect.any()
        seen.append(run.filter(~is_suspect))
    if not has_habits(seen):
        raise InputError("Every flow of a device belongs to an incident, so nothing can be learnt.")
    new = learn(seen, directory, old)
    devices = dict(old.devices)
    for id_, one in new.devices.items():
        devices[id_] = _merged_device(devices[id_], one, is_whole) if id_ in devices else one
    merged = Baseline(
        devices=with_makes(devices),
        seconds=old.seconds + new.seconds,
        outage=old.outage or new.outage,
        context=_union(old.context, new.context),
        routers=new.routers,
        leases=old.leases | new.leases,
    )
    return model.with_baseline(merged)
