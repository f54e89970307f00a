"""Rows against the baseline. Each check gives a strength, and 1 is where it starts to alert."""

from dataclasses import dataclass, field
from functools import cache

import polars as pl

from hedgerow.core.quantities import DAY, HOUR, MINUTE
from hedgerow.detectors.novelty.kinds import LOGINS
from hedgerow.detectors.novelty.measures import (
    SCALES,
    is_command,
    is_habitual,
    is_personal,
    spread,
    uploaded,
)
from hedgerow.detectors.novelty.signs import (
    ENOUGH_FLOWS,
    half_hours_needed,
    is_new_service,
    is_news,
    is_standby,
    is_stranger,
    is_weak_service,
    rotates,
    skips_look_up,
)

# A check alerts at the factor times the most in training, and never below the floor.
FactorAndFloor = tuple[float, float]
BURSTS: dict[str, FactorAndFloor] = {"flows": (3, 60), "peers": (3, 20), "failures": (3, 20)}
SIZES: dict[str, FactorAndFloor] = {"sent": (5, 20_000), "received": (10, 1_000_000)}
LEAKS: dict[str, FactorAndFloor] = {"hour": (5, 500_000), "day": (3, 1_000_000)}
LEAK_TO_STRANGER: FactorAndFloor = (3, 250_000)  # on the largest flow
TUNNELS: dict[str, FactorAndFloor] = {"hour": (3, 600), "day": (3, 1_000)}
SCAN: FactorAndFloor = (3, 12)
FLOOD: FactorAndFloor = (5, 1_000)
LOGIN_ATTEMPTS: FactorAndFloor = (3, 20)
SESSION_ATTEMPTS: FactorAndFloor = (5, 100)
STRONGEST_POSSIBLE = 1e12
_GENERAL_FLOORS = 10  # a phone's or a laptop's hourly and daily floors are so much higher
_SESSIONS = [f"tcp/{port}" for port in (80, 443, 554, 1883, 8080, 8883)]  # which take passwords
_FIRM = 1.5  # the strength of a finding that is no matter of degree

_col = pl.col


@dataclass(frozen=True)
class Check:
    strength: pl.Expr
    measure: pl.Expr = field(default_factory=lambda: pl.lit(None, pl.String))
    window: pl.Expr = field(default_factory=lambda: pl.lit(0))
    value: pl.Expr = field(default_factory=lambda: pl.lit(0))
    usual: pl.Expr = field(default_factory=lambda: pl.lit(0))

    def where(self, condition: pl.Expr | bool) -> "Check":
        strength = pl.when(condition).then(self.strength)
        return Check(strength, self.measure, self.window, self.value, self.usual)

    def __or__(self, other: "Check") -> "Check":
        """The stronger of the two."""
        is_other = other.strength.fill_null(0) > self.strength.fill_null(0)
        evidence = (
            pl.when(is_other).then(getattr(other, name)).otherwise(getattr(self, name))
            for name in ("measure", "window", "value", "usual")
        )
        return Check(pl.max_horizontal(self.strength, other.strength), *evidence)


def _against(column: str, limit: FactorAndFloor, measure: str, window: int) -> Check:
    usual, (factor, floor) = _col(f"most_{column}"), limit
    is_wider = _col("general") & (window > MINUTE) & (measure != "targets")
    floors = pl.when(is_wider).then(_GENERAL_FLOORS * floor).otherwise(floor)
    strength = _col(column) / pl.max_horizontal(factor * usual, floors)
    return Check(strength, pl.lit(measure), pl.lit(window), _col(column), usual)


def _burst(measure: str) -> Check:
    return _against(measure, BURSTS[measure], measure, MINUTE)


def _lasting(column: str, limit: FactorAndFloor, measure: str, window: int) -> Check:
    """What the last minute alone accounts for is a burst, and is left to those checks."""
    outlasts = _col("is_first") & (_col(column) - _col("flows") >= limit[1] / 2)
    return _against(column, limit, measure, window).where(outlasts)


def _size(way: str) -> Check:
    """Few flows say little about the largest, and a longer flow may carry more in proportion."""
    (factor, floor), usual = SIZES[way], _col(f"most_{way}")
    doubt = 1 + ENOUGH_FLOWS / _col("habit_flows").clip(1)
    longer = (_col("duration") / _col("longest").clip(MINUTE)).clip(1)
    strength = (uploaded if way == "sent" else _col(way)) / (factor * doubt * longer * usual).clip(
        floor
    )
    check = Check(strength, pl.lit(f"bytes {way}"), pl.lit(0), _col(way), usual)
    return check.where(_has_sizes & ~is_personal)


# A session that outlasted training was learnt from its messages alone.
_has_sizes = (_col("most_sent") + _col("most_received") > 0).fill_null(True)


def _leak() -> Check:
    """Only flows that carry their share of the total alert. One short, large flow is a `size`."""
    hour, day = (
        _against(f"{scale}_sent", LEAKS[scale], "bytes sent", seconds).where(
            2 * spread(seconds) * _col(f"{scale}_pieces") >= _col(f"{scale}_sent")
        )
        for scale, seconds in SCALES.items()
    )
    (factor, floor), sent = LEAK_TO_STRANGER, _col("sent_to_stranger")
    limit = (factor * _col("most_sent").fill_null(0)).clip(floor)
    stranger = Check(sent / limit, pl.lit("bytes sent"), pl.lit(DAY), sent, _col("most_day_sent"))
    is_alone = (_col("duration") <= MINUTE) & (
        2 * _col("sent") > pl.max_horizontal("day_sent", sent)
    )
    is_size = is_alone & (_size("sent").strength >= 1).fill_null(False)
    return (hour | day | stranger).where(_col("traffic") & _has_sizes & ~is_size)


def _scan() -> Check:
    hour, day = (_lasting(f"{scale}_targets", SCAN, "targets", s) for scale, s in SCALES.items())
    hourly, daily = (_lasting(f"{scale}_probes", SCAN, "targets", s) for scale, s in SCALES.items())
    probes = (hourly | daily).where(~_col("general"))
    is_unmet = _col("met_unnamed").is_null() & ~_col("shared")
    is_moving_cloud = _col("rotates_outside") & ~_col("peer_local") & ~_col("failed")
    is_suspect = is_unmet & (skips_look_up | ~is_moving_cloud.fill_null(False))
    return (hour | day | probes).where(is_suspect)


def _attempts(limit: FactorAndFloor, services: list[str]) -> Check:
    is_attempt = ~_col("failed") & (_col("peer_local") | _col("inbound"))
    check = _lasting("hour_answered", limit, "flows", HOUR)
    return check.where(is_attempt & _col("service").is_in(services))


# Many sessions with a broker or a web server are guesses at a password, unless they come this fast.
_at_flood_pace = _col("flows") * (HOUR / MINUTE) >= FLOOD[1]


def _brute_force() -> Check:
    return _attempts(LOGIN_ATTEMPTS, LOGINS) | _attempts(SESSION_ATTEMPTS, _SESSIONS).where(
        ~_at_flood_pace
    )


def _flood() -> Check:
    return _lasting("hour_flows", FLOOD, "flows", HOUR) | _attempts(
        SESSION_ATTEMPTS, _SESSIONS
    ).where(_at_flood_pace)


def _new_service() -> Check:
    never_used = _FIRM + (1 + _col("device_flows") / _col("device_habits").clip(1)).log10()
    stage = _col("stage")
    is_unearned = (stage == "other-service") | (
        stage.is_in(["usual", "other-peer"]) & ~_col("common") & ~_col("peer_local")
    )
    is_phones = is_personal & _col("common_to_phones")
    return Check(
        pl.when(is_weak_service)
        .then(_col("half_hours") / half_hours_needed)
        .when(is_new_service)
        .then(never_used)
        .when(is_unearned & ~_col("upkeep") & ~is_phones)
        .then(_FIRM)
    )


def _new_peer() -> Check:
    """A new name or standby server is weak evidence, and is left to `beacon`."""
    # A service seen in several outside networks is found by name, and may well move again.
    spread = pl.when("peer_local").then(1).otherwise(_col("outside_networks").clip(1) ** 3)
    is_new = is_news & is_stranger & ~rotates & ~_col("fallback") & _col("domain").is_null()
    is_new &= ~is_standby
    is_unearned = (_col("stage") == "other-peer") & _col("peer_local") & ~_col("upkeep")
    return Check(
        pl.when(is_new)
        .then((_col("habit_flows") / (ENOUGH_FLOWS * spread)).sqrt().clip(0, 2))
        .when(is_unearned)
        .then(_FIRM)
    )


def _beacon() -> Check:
    strength = (
        pl.when(_col("refused") & _col("traffic"))
        .then(_FIRM)
        .when(~is_new_service & ~_col("peer_local"))
        .then(_col("half_hours") / half_hours_needed)
    )
    return Check(strength, pl.lit("meetings"), pl.lit(DAY), _col("meetings").fill_null(1))


def _new_device() -> Check:
    """After its first hour, a local service that it arrived with is news unless others use it."""
    stays_odd = (_col("stage") == "usual") & _col("peer_local") & ~_col("common") & ~_col("upkeep")
    return Check(pl.when(_col("stage").is_in(["first", "arriving"]) | stays_odd).then(_FIRM))


def _command(kind: str, strength: float = _FIRM) -> Check:
    return Check(pl.when(_col("command") == kind).then(strength))


@cache
def checks(has_peaks: bool, context: frozenset[str]) -> dict[str, Check]:
    """By kind. `has_peaks` is false for a model that knows nothing of hours and days."""
    hour, day = (
        _against(f"{s}_characters", TUNNELS[s], "characters", t) for s, t in SCALES.items()
    )
    counts_messages = (
        pl.when(_col("event") == "modbus").then("modbus" in context).otherwise("mqtt" in context)
    )
    messages = _against("hour_messages", FLOOD, "messages", HOUR).where(
        is_command & counts_messages
    )
    return {
        "new-write": _command("new-write", 9),
        "dns-tunnel": (hour | day).where(has_peaks and "questions" in context),
        "brute-force": _brute_force().where(has_peaks),
        "fan-out": _burst("peers"),
        "scan": _scan().where(has_peaks),
        "rate": _burst("flows"),
        "flood": (_flood() | messages).where(has_peaks),
        "leak": _leak().where(is_habitual & has_peaks),
        "new-device": _new_device(),
        "new-service": _new_service(),
        "beacon": _beacon(),
        "new-peer": _new_peer(),
        "new-command": _command("new-command"),
        "new-topic": _command("new-topic"),
        "failures": _burst("failures").where(_col("failed")),
        "size": _size("sent") | _size("received"),
    }
