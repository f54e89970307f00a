"""The Python interface: read_flows, train, harden, audit, load and load_report."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hedgerow.core.defaults import ATTACK_RATE, SEED
from hedgerow.core.options import as_list
from hedgerow.detectors.registry import load_model
from hedgerow.flows.dataset import Flows, as_flows
from hedgerow.model.contract import Model

if TYPE_CHECKING:
    from hedgerow.adapters.hardening import Hardened
    from hedgerow.report.report import Report

Name = str | os.PathLike[str]


def read_flows(
    source: Any,
    *,
    profile: Name | None = None,
    label: str | None = None,
    benign: object = (),
    mutable: str | Sequence[str] = (),
    keep_identifiers: bool = False,
    names: Name | Sequence[str] = (),
) -> Flows:
    """Flows from a path, a glob, a folder, a list of those, or a Polars or pandas frame.

    The options are those of the command line. `benign` is one label value or a list.
    `names` names the columns of files that have no header.

    >>> flows = hedgerow.read_flows("flows.csv", label="label", benign="Benign")
    >>> len(flows), flows.features["duration"]
    (3000, 'number')
    """
    return Flows(
        source.table if isinstance(source, Flows) else source,
        profile=profile,
        label=label,
        benign=benign,
        mutable=mutable,
        keep_identifiers=keep_identifiers,
        names=names,
    )


def load(path: Name) -> Model:
    """A model that `save`, `hedgerow train` or an audit wrote.

    >>> hedgerow.load("farm.hedge")
    <Model 'layered' on 10 columns>
    """
    return load_model(Path(path))


def train(
    flows: Any,
    *,
    detector: str | None = None,
    policies: Name | Sequence[Name] = (),
    seed: int = SEED,
    max_fpr: float | None = None,
    local_net: str | Sequence[str] = (),
    quick: bool = False,
    tune: int = 0,
    journal: Name | None = None,
    device: str = "auto",
    settings: Mapping[str, object] | None = None,
) -> Model:
    """A detector fitted on all of the flows: `layered`, or `novelty` if none is labelled.

    `local_net` tells `novelty` which addresses are devices. The default is the private ranges.
    `tune` is a number of trials. With a `journal` file, an interrupted search resumes.

    >>> hedgerow.train("flows.csv", detector="booster", quick=True)
    <Model 'booster' on 10 columns>
    """
    from hedgerow.detectors.settings import Settings, require_seed
    from hedgerow.detectors.training import train_model

    flows = as_flows(flows)
    require_seed(seed)
    changes = {"max_fpr": max_fpr, "device": device, "tune": tune, "journal": journal}
    return train_model(
        flows,
        detector,
        policies=as_list(policies),
        local_net=as_list(local_net or None),
        seed=seed,
        settings=Settings.of(quick=quick, changes={**changes, **(settings or {})}),
    )


def harden(estimator: Any, flows: Any, *, policies: Name | Sequence[Name] = ()) -> "Hardened":
    """An unfitted copy of the estimator whose alerts no action of the sender can remove.

    It takes XGBoost, LightGBM and those of scikit-learn's trees that have monotone constraints,
    alone or in a pipeline. `flows` only say what each column means; fit the result as usual.

    >>> from xgboost import XGBClassifier
    >>> hardened = hedgerow.harden(XGBClassifier(n_estimators=20), "flows.csv")
    >>> "duration" in hardened.plan.rising, "conn_state" in hardened.plan.dropped
    (True, True)
    """
    from hedgerow.adapters import hardening

    return hardening.harden(estimator, as_flows(flows), as_list(policies))


def audit(
    flows: Any,
    *,
    detectors: Any = (),
    policies: Name | Sequence[Name] = (),
    test: Any = None,
    split_by: str | None = None,
    split_time: str | None = None,
    seeds: int | Sequence[int] = (),
    quick: bool = False,
    require: str | Sequence[str] = (),
    baseline: Any = None,
    attack_rate: float = ATTACK_RATE,
    flows_per_day: float | None = None,
    threshold: float | None = None,
    max_fpr: float | None = None,
    local_net: str | Sequence[str] = (),
    tune: int = 0,
    scheduler: str | None = None,
    device: str = "auto",
    settings: Mapping[str, object] | None = None,
    out: Name | None = None,
) -> "Report":
    """Train detectors and stress-test them. The options are those of `hedgerow audit`.

    Each of `detectors` is a built-in name, a model file, an estimator (refitted for each seed),
    a fitted model, or a function from a frame to scores. A dict gives them names.
    `baseline` is one more, which the others must be no worse than.
    With `out`, the report is saved there, and an interrupted audit resumes.

    >>> report = hedgerow.audit("flows.csv", detectors="booster", quick=True, require="fpr<=0.1")
    >>> report.passed
    True
    """
    from hedgerow.auditing.audit import Audit, run_audit
    from hedgerow.auditing.checkpoints import checkpoints_in
    from hedgerow.auditing.plan import Request
    from hedgerow.detectors.settings import Settings
    from hedgerow.report.folder import Folder
    from hedgerow.report.report import PAGE, RESULTS, Report

    folder = None if out is None else Folder(Path(out))
    journal = folder.resume / "tuning.json" if folder and not scheduler else None
    changes = {"max_fpr": max_fpr, "device": device, "tune": tune, "journal": journal}
    request = Request(
        Settings.of(quick=quick, changes={**changes, **(settings or {})}),
        detectors=[(str(name), given) for name, given in detectors.items()]
        if isinstance(detectors, Mapping)
        else [(None, given) for given in as_list(detectors)],
        policies=as_list(policies),
        test=test,
        split_by=split_by,
        split_time=split_time,
        seeds=as_list(seeds),
        threshold=threshold,
        require=as_list(require),
        baseline=baseline,
        attack_rate=attack_rate,
        flows_per_day=flows_per_day,
        local_net=as_list(local_net or None),
    )
    ready = Audit(as_flows(flows), request)
    if folder is None:
        return Report(*run_audit(ready, None, scheduler))
    folder.claim([PAGE, RESULTS, *ready.model_files])
    with checkpoints_in(folder.resume, ready.plan, ready.names) as kept:
        report = Report(*run_audit(ready, kept, scheduler))
        report.save(folder.path)
    return report


def load_report(folder: Name) -> "Report":
    """The report that an audit saved in this folder. The path of its results.json will do too.

    >>> report = hedgerow.load_report("audit")
    >>> [verdict.detector for verdict in report.typed_results.verdicts]
    ['booster']
    """
    from hedgerow.report.report import Report

    return Report.load(Path(folder))
