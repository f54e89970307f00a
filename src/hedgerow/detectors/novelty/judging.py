"""One run of rows in time order, through everything that `novelty` knows and remembers."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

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
from hedgerow.incidents.alerts import NOBODY, SEVERITIES

STRENGTHS = [f"strength.{kind}" for kind in FLOW_KINDS]

_col = pl.col
_ACTIVITY = ["device_id", "device", "time", "duration", "sent", "received", "is_first"]
_ACTIVITY += ["peer_id", "peer_local"]
_KEPT = [*_ACTIVITY, "host_name", "failed", "traffic", "ours", "known", *STRENGTHS]
_DETAILED = ["dns-tunnel", "new-write", "new-command", "new-topic"]
# What allow-rules match, and then what the wording needs.
_OF_ALERTS = ["device_id", "device", "host_name", "inbound", "time", "duration", "is_first"]
_OF_ALERTS += ["peer", "peer_id", "peer_name", "peer_local", "service", "port"]
_OF_ALERTS += ["failed", "known", "serves", "interval", "half_hours", "name"]
_OF_ALERTS += ["hour_names", "day_names", "hour_probes", "day_probes"]


@cache
def _of_its_kind() -> dict[str, pl.Expr]:
    kind, (low, _, high, _) = _col("kind"), range(len(SEVERITIES))

    def by_kind(values: Mapping[str, Any], dtype: type[pl.DataType]) -> pl.Expr:
        return kind.replace_strict(values, default=None, return_dtype=dtype)

    is_grave = _col("service").is_in([*ABUSED, MODBUS]) | _col("inbound")
    severity = (
        pl.when(kind.is_in(["new-device", "new-service", "new-peer"]) & is_grave)
        .then(high)
        .when(((kind == "new-peer") & ~_col("peer_local")) | (_col("measure") == "bytes received"))
        .then(low)
        .otherwise(
            by_kind({n: SEVERITIES.index(one.severity) for n, one in KINDS.items()}, pl.Int32)
        )
    )
    apart = by_kind({name: one.apart for name, one in KINDS.items()}, pl.String)
    joins = by_kind({name: one.joins for name, one in KINDS.items()}, pl.String)
    return {
        "severity": severity,
        "score": _col("strength") / (1 + _col("strength")),
        "detail": pl.when(kind.is_in(_DETAILED)).then("detail"),
        # Calls that nobody answers are one search, however many addresses it tries.
        "apart": pl.when((kind != "new-peer") | ~_col("failed")).then(apart),
        "joins": pl.when((kind == "rate") & _col("is_scanning"))
        .then(pl.lit("scan"))
        .otherwise(joins),
        "lingers": by_kind({name: float(one.lingers) for name, one in KINDS.items()}, pl.Float64),
        "is_absence": kind == SILENCE,
    }


def _silences(found: pl.DataFrame) -> pl.DataFrame:
    limits = pl.Series([silence_limit(gap) for gap in found["usual"]], dtype=pl.Float64)
    return found.with_columns(
        **dict.fromkeys(("peer", "peer_id", "service"), pl.lit(NOBODY)),
        **dict.fromkeys(("inbound", "peer_local", "is_first"), False),
        strength=(_col("value") / limits).clip(1),
        measure=pl.lit("seconds"),
        window=0,
        size=0.0,
        kind=pl.lit(SILENCE),
    )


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
    def _with_stages(found: pl.DataFrame, state: NoveltyState) -> pl.DataFrame:
        at = found.select((is_habitual & ~_col("known")).arg_true()).to_series()
        stages = state.newcomers.stages(found["device_id", "time", "habit", "peer_key"][at])
        return found.with_columns(_placed(stages.to_frame("stage"), at, found.height))

    @staticmethod
    def _with_meetings(found: pl.DataFrame, state: NoveltyState) -> pl.DataFrame:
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

    def _evidence(self, found: pl.DataFrame, kind: str, cut: float) -> pl.DataFrame:
        check, strength = self._checks[kind], _col(f"strength.{kind}")
        evidence = {
            name: getattr(check, name).cast(pl.Float64) for name in ("window", "value", "usual")
        }
        rows = found.lazy().filter(strength >= cut)
        kept = rows.select(
            "row", kind=pl.lit(kind), strength=strength, measure=check.measure, **evidence
        )
        return kept.collect()

    def _alerts(self, found: pl.DataFrame, cut: float) -> pl.DataFrame:
        strongest = found.select(STRENGTHS).max().fill_null(0).row(0)
        raised = [kind for kind, most in zip(FLOW_KINDS, strongest, strict=True) if most >= cut]
        parts = [self._evidence(found, kind, cut) for kind in raised or ["new-device"]]
        evidence = pl.concat(parts).sort("row", maintain_order=True)
        rows = found.select(
            *_OF_ALERTS,
            size=_col("sent") + _col("received") - _col("earlier"),
            detail=pl.coalesce("said", "asked"),
            is_scanning=2 * _col("hour_targets") > _col("flows"),
            is_over=False,
        )
        return evidence.hstack(rows[evidence["row"]])

    def __call__(self, seen: pl.DataFrame, state: NoveltyState, cut: float) -> Judged:
        """Alerts are by `row`, and then in the order of KINDS."""
        seen = state.directory.identify(seen).with_columns(row=pl.int_range(pl.len()))
        found = measured(self._with_stages(self._lookups(seen), state), state.windows)
        found = self._with_meetings(self._commands(found), state)
        found = found.lazy().with_columns(self._strengths).collect()
        alerts = self._alerts(found, cut)
        if (silences := state.presence.silences(seen)).height:
            alerts = pl.concat([alerts, _silences(silences)], how="diagonal_relaxed")
            alerts = alerts.sort("row", maintain_order=True)
        trained = _col("device_id").replace_strict(
            self._host_names, default=None, return_dtype=pl.String
        )
        described = alerts.lazy().with_columns(
            _col("host_name").fill_null(trained), **_of_its_kind()
        )
        return Judged(found.select(*_KEPT, is_flow=is_flow), described.collect())
