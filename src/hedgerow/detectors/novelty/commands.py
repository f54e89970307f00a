"""Control protocols: the Modbus functions and registers, and the MQTT topics, of each habit."""

import re
from collections.abc import Iterable, Sequence

import polars as pl

from hedgerow.detectors.novelty.baseline import HABIT, Baseline, Command, Habit, HabitKey
from hedgerow.detectors.novelty.measures import is_command
from hedgerow.readers.events import MODBUS_FUNCTIONS, MODBUS_WRITES

_LAST_REGISTER = 65_535
_MAX_RANGES = 64  # of one function and server; more become one
_FEW_TOPICS = 50  # a device that publishes to more has numbers or times in them
_MAX_TOPICS = 1_000
_NUMBERED_LEVEL = re.compile(r"(?<=[/ ])[^/]*\d[^/]*")

_col = pl.col
_first = _col("register").clip(0, _LAST_REGISTER).cast(pl.Int64)
_last = (_first + _col("quantity").fill_null(1).clip(1) - 1).clip(0, _LAST_REGISTER).cast(pl.Int64)
_function = _col("function").clip(0, 255).cast(pl.Int64)
_topic = pl.when(_col("event") != "modbus").then(pl.format("{} {}", "event", "name"))


def command_text(function: int, first: int | None, last: int | None) -> str:
    name = MODBUS_FUNCTIONS.get(function, f"function {function}").lower().replace("_", " ")
    if first is None or (first, last) == (0, _LAST_REGISTER):
        return name
    return f"{name} {first}" + f"-{last}" * (last != first)


def merged_commands(commands: Iterable[Command]) -> list[Command]:
    """Ranges that touch become one."""
    ranges: dict[tuple[str, int], list[list[int]]] = {}
    for one in sorted(commands, key=lambda one: (one.peer, one.function, one.first)):
        spans = ranges.setdefault((one.peer, one.function), [])
        if spans and (one.first <= spans[-1][1] + 1 or len(spans) == _MAX_RANGES):
            spans[-1][1] = max(spans[-1][1], one.last)
        else:
            spans.append([one.first, one.last])
    return [
        Command(peer=peer, function=function, first=first, last=last)
        for (peer, function), spans in ranges.items()
        for first, last in spans
    ]


def _widenings(topic: str) -> tuple[str, ...]:
    """A published topic, then with + for each level that has a digit, then all but its root as #.

    Nobody can publish to a wildcard, so these never stand for a real topic by mistake.
    """
    if not topic.startswith("publish "):
        return (topic,) * 3
    return topic, _NUMBERED_LEVEL.sub("+", topic), topic.partition("/")[0] + "/#"


def merged_topics(topics: Iterable[str]) -> list[str]:
    for level in zip(*map(_widenings, set(topics)), strict=True):
        if len(distinct := sorted(set(level))) <= _FEW_TOPICS:
            return distinct
    return distinct[:_MAX_TOPICS] if topics else []


def learn_commands(seen: pl.DataFrame) -> dict[HabitKey, list[Command]]:
    requests = seen.filter(_col("event") == "modbus", _col("function").is_not_null()).select(
        *HABIT,
        peer="peer_id",
        function=_function,
        first=_first.fill_null(0),
        last=_last.fill_null(_LAST_REGISTER),
    )
    groups = requests.unique().rows_by_key(HABIT, named=True)
    return {key: merged_commands(Command(**row) for row in rows) for key, rows in groups.items()}


def learn_topics(seen: pl.DataFrame) -> dict[HabitKey, list[str]]:
    topics = seen.filter(is_command).select(*HABIT, topic=_topic).drop_nulls()
    groups = topics.group_by(HABIT).agg(_col("topic").unique())
    return {row[:3]: merged_topics(row[3]) for row in groups.rows()}


def _is_usual(
    commands: Sequence[Command], peer: str, function: int, first: int | None, last: int
) -> bool:
    return any(
        (one.peer, one.function) == (peer, function)
        and (first is None or one.first <= first <= last <= one.last)
        for one in commands
    )


class CommandChecks:
    def __init__(self, baseline: Baseline) -> None:
        self._habits: dict[HabitKey, Habit] = {
            (id_, habit.serves, habit.habit): habit
            for id_, device in baseline.devices.items()
            for habit in device.habits
        }
        self._context = baseline.context

    def _judge(
        self,
        key: HabitKey,
        peer: str,
        topic: str | None,
        function: int | None,
        first: int | None,
        last: int,
    ) -> tuple[str | None, str | None]:
        """A habit that training saw without its messages is not held to them."""
        habit = self._habits.get(key)
        if topic:
            is_new = (
                habit
                and "mqtt" in self._context
                and not any(one in habit.topics for one in _widenings(topic))
            )
            return "new-topic" if is_new else None, topic
        if function is None:
            return None, None
        text = command_text(function, first, last)
        if habit and (
            "modbus" not in self._context or _is_usual(habit.commands, peer, function, first, last)
        ):
            return None, text
        if function in MODBUS_WRITES:
            return "new-write", text
        return "new-command" if habit else None, text

    def __call__(self, seen: pl.DataFrame) -> pl.DataFrame:
        """Adds `command`, the kind that a message raises, and `said`, the message in words."""
        asked = (
            seen.with_row_index("place")
            .filter(is_command, "ours")
            .select(
                "place",
                *HABIT,
                "peer_id",
                topic=_topic,
                function=_function,
                first=_first,
                last=_last,
            )
        )
        kinds = said = seen["name"].clear(seen.height)
        if asked.height:
            distinct = asked.group_by(pl.exclude("place")).agg("place")
            verdicts = [self._judge(row[:3], *row[3:]) for row in distinct.drop("place").rows()]
            found = pl.DataFrame(verdicts, {"kind": pl.String, "said": pl.String}, orient="row")
            found = found.with_columns(distinct["place"]).explode("place").sort("place")
            kinds, said = (
                kinds.clone().scatter(found["place"], found[name]) for name in ("kind", "said")
            )
        return seen.with_columns(command=kinds, said=said)
