"""How far a detector leans on columns that name the capture's hosts, such as a victim's TTL."""

import numpy as np
import polars as pl

from hedgerow.auditing.findings import Details, Findings
from hedgerow.auditing.stages.contract import StageInput
from hedgerow.auditing.stages.metrics import decision_metrics
from hedgerow.core.arrays import Bools
from hedgerow.model.contract import Model
from hedgerow.threat.layout import Layout

_OTHER_HOSTS = 3  # the commonest training values that are tried
_NEARBY_TTLS = (63.0, 127.0, 254.0)  # Linux, Windows and network gear, one hop away
_RATES = ("fpr", "fnr")
METRICS = tuple(f"{rate}_{whose}_hosts" for rate in _RATES for whose in ("own", "other"))


class HostDetails(Details):
    columns: list[str]


def _other_values(training: pl.Series, is_ttl: bool) -> list[float]:
    counts = training.filter(training != 0).alias("value").value_counts()
    commonest = counts.sort(["count", "value"], descending=True)["value"].head(_OTHER_HOSTS)
    return list(dict.fromkeys([*commonest, *_NEARBY_TTLS * is_ttl]))


def _alerts_with(model: Model, flows: pl.DataFrame, own: Bools, name: str, value: float) -> Bools:
    """With this value wherever a host answered. Only the flows that change are judged again."""
    changes, alerts = ((flows[name] != 0) & (flows[name] != value)).fill_null(False), own.copy()
    if changes.any():
        changed = flows.filter(changes).with_columns(pl.lit(value, pl.Float64).alias(name))
        alerts[changes.to_numpy()] = model.judge(changed).alert
    return alerts


def assess_hosts(case: StageInput) -> Findings | None:
    """The worst error rates when the answering host has another's value in one such column."""
    layout = Layout.of(case.job.columns, case.job.schema.profile)
    named = {name: one for name, one in layout.meanings.items() if one.names_the_other_host}
    if not named:
        return None
    rows = case.sample(case.test, case.effort.noise_rows, "host rows")
    own_alerts = case.model.judge(rows.frame).alert
    runs = [decision_metrics(rows.attack, own_alerts)]
    for name, one in named.items():
        is_ttl = layout.physical and one.measure == "ttl"
        for value in _other_values(case.job.roles.fit.frame[name], is_ttl):
            runs.append(
                decision_metrics(
                    rows.attack, _alerts_with(case.model, rows.frame, own_alerts, name, value)
                )
            )
    findings = Findings(details=HostDetails(columns=list(named)))
    for rate in (rate for rate in _RATES if runs[0][rate] is not None):
        values = np.array([run[rate] for run in runs])
        findings.add({f"{rate}_own_hosts": values[0], f"{rate}_other_hosts": values.max()})
    return findings
