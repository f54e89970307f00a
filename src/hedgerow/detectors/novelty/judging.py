"""One run of rows in time order, through everything that `novelty` knows and remembers."""

from dataclasses import dataclass

import polars as pl

from hedgerow.detectors.novelty.baseline import Baseline
from hedgerow.detectors.novelty.checks import STRONGEST_POSSIBLE, checks
from hedgerow.detectors.novelty.commands import CommandChecks
from hedgerow.detectors.novelty.kinds import ABUSED, FLOW_KINDS, KINDS, MODBUS, SILENCE
from hedgerow.detectors.novelty.lookups import Lookups
from hedgerow.detectors.novelty.measures import is_habitual, measured, uploaded
from hedgerow.detectors.novelty.signs import is_followed, is_weak_service
from hedgerow.detectors.novelty.silence import silence_limit
from hedgerow.detectors.novelty.state import NoveltyState
from hedgerow.detectors.novelty.strangers import MET
from hedgerow.flows.context import is_flow
from hedgerow.incidents.alerts import NOBODY, SEVERITIES, completed

STRENGTHS = [f"strength.{kind}" for kind in FLOW_KINDS]

_col = pl.col
_ACTIVITY = ["device_id", "device", "time", "duration", "sent", "received", "is_first"]
_ACTIVITY += ["peer_id", "peer_local"]
_KEPT = [*_ACTIVITY, "host_name", "failed", "traffic", "ours", "known", *STRENGTHS]
# What allow-rules match, and then what the wording needs.
_OF_ALERTS = ["row", *_ACTIVITY, "host_name", "inbound", "peer", "peer_name", "service", "port"]
_OF_ALERTS += ["known", "serves", "interval", "half_hours"]
_OF_ALERTS += ["hour_names", "day_names", "name"]
_DETAILS = {"dns-tunnel": "asked"} | dict.fromkeys(
    ("new-write", "new-command", "new-topic"), "said"
)
# A burst and the hour around it are one event.
_JOINS = {
    "fan-out": pl.lit("scan"),
    "scan": pl.lit("fan-out"),
    "flood": pl.lit("rate"),
    "rate": pl.when("is_scanning").then(pl.lit("scan")).otherwise(pl.lit("flood")),
}


def _severity(kind: str) -> pl.Expr:
    low, _, high, _ = range(len(SEVERITIES))
    is_grave = _col("service").is_in([*ABUSED, MODBUS]) | _col("inbound")
    exceptions = {
        "new-device": pl.when(is_grave).then(high),
        "new-service": pl.when(is_grave).then(high),
        "new-peer": pl.when(_col("service") == MODBUS)
        .then(high)
        .when(~_col("peer_local") & ~is_grave)
        .then(low),
        "size": pl.when(_col("measure") == "bytes received").then(low),
    }
    return pl.coalesce(exceptions.get(kind), SEVERITIES.index(KINDS[kind].severity)).cast(pl.Int32)


def _as_kind(rows: pl.DataFrame, kind: str) -> pl.DataFrame:
    """For rows that have their `strength` and their evidence."""
    return rows.with_columns(
        _col("window", "value", "usual").cast(pl.Float64),
        kind=pl.lit(kind),
        severity=_severity(kind),
        score=_col("strength") / (1 + _col("strength")),
        apart=pl.lit(KINDS[kind].apart, pl.String),
        joins=_JOINS.get(kind, pl.lit(None, pl.String)),
        lingers=pl.lit(KINDS[kind].lingers, pl.Float64),
        is_absence=kind == SILENCE,
    )


def _silences(found: pl.DataFrame) -> pl.DataFrame:
    limits = pl.Series([silence_limit(gap) for gap in found["usual"]], dtype=pl.Float64)
    rows = found.with_columns(
        **dict.fromkeys(("peer", "peer_id", "service"), pl.lit(NOBODY)),
        **dict.fromkeys(("inbound", "peer_local", "is_first"), False),
        strength=(_col("value") / limits).clip(1),
        measure=pl.lit("seconds"),
        window=0,
        size=0.0,
    )
    return _as_kind(rows, SILENCE)


def _placed(found: pl.DataFrame, chosen: pl.Series, height: int) -> list[pl.Series]:
    """The columns of `found` at the chosen rows, with null at the rest."""
    return [values.clear(height).scatter(chosen, values) for values in found]


@dataclass(frozen=True)
class Judged:
    rows: pl.DataFrame
    alerts: pl.DataFrame


class Judge:
    def __init__(self, baseline: Baseline) -> None:
        self._lookups, self._commands = Lookups(baseline), CommandChecks(baseline)
        self._checks = checks(baseline.seconds > 0, frozenset(baseline.context))
        self._host_names = {
            id_: one.host_name for id_, one in baseline.devices.items() if one.host_name
        }
        self._strengths = [
            self._checks[kind]
            .strength.cast(pl.Float64)
            .fill_null(0)
            .clip(0, STRONGEST_POSSIBLE)
            .alias(name)
            for kind, name in zip(FLOW_KINDS, STRENGTHS, strict=True)
        ]

    @staticmethod
    def _remembered(found: pl.DataFrame, state: NoveltyState) -> pl.DataFrame:
        """Adds a newcomer's `stage`, and what is known of meetings with a stranger."""
        at = found.select((is_habitual & ~_col("known")).arg_true()).to_series()
        stages = state.newcomers.stages(found["device_id", "time", "habit", "peer_key"][at])
        found = found.with_columns(_placed(stages.to_frame("stage"), at, found.height))
        at = found.select((is_followed & _col("time").is_not_null()).arg_true()).to_series()
        whom = pl.when(is_weak_service).then("service").otherwise("peer_key")
        met = pl.DataFrame(schema=MET)
        if len(at):
            sent = pl.when(~is_weak_service).then(uploaded).otherwise(0)
            calls = found[at].select(
                pl.format("{} {}", "device_id", whom), "time", "duration", sent
            )
            met = state.strangers.meet(calls)
        return found.with_columns(_placed(met, at, found.height))

    def _alerts(self, found: pl.DataFrame, kind: str, cut: float) -> pl.DataFrame:
        check, strength = self._checks[kind], _col(f"strength.{kind}")
        rows = (
            found.lazy()
            .filter(strength >= cut)
            .select(
                *_OF_ALERTS,
                strength=strength,
                measure=check.measure,
                window=check.window,
                value=check.value,
                usual=check.usual,
                detail=_DETAILS.get(kind, pl.lit(None, pl.String)),
                size=_col("sent") + _col("received") - _col("earlier"),
                is_over=False,
                is_scanning=2 * _col("hour_targets") > _col("flows"),
            )
        )
        return _as_kind(rows.collect(), kind)

    def __call__(self, seen: pl.DataFrame, state: NoveltyState, cut: float) -> Judged:
        """Alerts are by `row`, and then in the order of KINDS."""
        seen = state.directory.identify(seen).with_columns(row=pl.int_range(pl.len()))
        found = self._commands(measured(self._lookups(seen), state.windows))
        found = self._remembered(found, state).lazy().with_columns(self._strengths).collect()
        strongest = found.select(STRENGTHS).max().row(0)
        raised = [
            kind for kind, most in zip(FLOW_KINDS, strongest, strict=True) if (most or 0) >= cut
        ]
        alerts = [self._alerts(found, kind, cut) for kind in raised or ["new-device"]]
        if (silences := state.presence.silences(seen)).height:
            alerts.append(_silences(silences))
        table = pl.concat(alerts, how="diagonal_relaxed").sort("row", maintain_order=True)
        trained = _col("device_id").replace_strict(
            self._host_names, default=None, return_dtype=pl.String
        )
        return Judged(
            found.select(*_KEPT, is_flow=is_flow),
            completed(table.with_columns(_col("host_name").fill_null(trained))),
        )
