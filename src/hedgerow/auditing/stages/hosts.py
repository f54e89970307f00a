"""How far a detector leans on columns that name the capture's hosts, such as a victim's TTL."""

import numpy as np
import polars as pl

from hedgerow.auditing.findings import Details, Findings
from hedgerow.auditing.stages.contract import StageInput
from hedgerow.auditing.stages.metrics import decision_metrics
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
    return [*commonest, *_NEARBY_TTLS * is_ttl]


def assess_hosts(case: StageInput) -> Findings | None:
    """The worst error rates when the answering host has another's value in one such column."""
    layout = Layout.of(case.job.columns, case.job.schema.profile)
    named = {name: one for name, one in layout.meanings.items() if one.names_the_other_host}
    if not named:
        return None
    rows = case.sample(case.test, case.effort.noise_rows, "host rows")
    frames = [rows.frame]
    for name, one in named.items():
        is_ttl, own = layout.physical and one.measure == "ttl", pl.col(name)
        frames += [
            rows.frame.with_columns(pl.when(own != 0).then(value).otherwise(own).alias(name))
            for value in _other_values(case.job.roles.fit.frame[name], is_ttl)
        ]
    runs = [decision_metrics(rows.attack, case.model.judge(frame).alert) for frame in frames]
    findings = Findings(details=HostDetails(columns=list(named)))
    for rate in (rate for rate in _RATES if runs[0][rate] is not None):
        values = np.array([run[rate] for run in runs])
        findings.add({f"{rate}_own_hosts": values[0], f"{rate}_other_hosts": values.max()})
    return findings
