"""The gateway's own audit: false incidents in held-out traffic, and attacks planted in it."""

import statistics

import numpy as np
import polars as pl

from hedgerow.auditing.findings import Details, Findings
from hedgerow.auditing.history_split import IS_BENIGN
from hedgerow.auditing.stages.contract import StageInput
from hedgerow.auditing.stages.gateway_trials import Trials, device_days, false_incidents
from hedgerow.core.quantities import DAY
from hedgerow.core.validation import StrictModel
from hedgerow.detectors.novelty.model import NoveltyModel
from hedgerow.detectors.novelty.scenes import SCENES, Planter

METRICS = (
    "false_incidents_per_device_day",
    "scenes_found",
    "scenes_found_in_3_hours",
    "median_hours_to_find",
    "most_unnoticed_bytes_a_day",
)
INTENSITIES = (0.25, 1.0, 4.0)
_STARTS = (0.1, 0.4, 0.7)  # as shares of the held-out rows
_MOST_DEVICES, _QUICK_DEVICES = 100, 10
_SOON = 3 * 3_600


class SceneResult(StrictModel):
    scene: str
    intensity: float
    planted: int
    found: int
    median_seconds: float | None
    longest_seconds: float | None
    kinds: list[str]  # of the incidents that it opened, the commonest first


class DeviceResult(StrictModel):
    """Results are shared, so they hold no address."""

    number: int  # its place among the model's devices, from 1
    service: str  # its commonest
    general_purpose: bool
    false_incidents: int
    missed: list[str]  # scenes of intensity 1
    unnoticed_bytes: float | None  # in a day; None if no amount was noticed


class GatewayDetails(Details):
    device_days: float
    false_incidents: dict[str, int]  # by kind
    scenes: list[SceneResult]
    devices: list[DeviceResult]


def _scene_results(trials: pl.DataFrame) -> list[SceneResult]:
    seconds, kinds = pl.col("seconds"), pl.col("kinds").explode().drop_nulls()
    table = trials.group_by("scene", "intensity", maintain_order=True).agg(
        planted=pl.len(),
        found=seconds.count(),
        median_seconds=seconds.median(),
        longest_seconds=seconds.max(),
        kinds=kinds.unique(maintain_order=True).sort_by(
            kinds.unique_counts(), descending=True, maintain_order=True
        ),
    )
    rows = sorted(table.to_dicts(), key=lambda row: (SCENES.index(row["scene"]), row["intensity"]))
    return [SceneResult(**row) for row in rows]


def _shares(trials: pl.DataFrame) -> dict[str, float]:
    if not (seconds := trials["seconds"].to_list()):
        return {}
    found = [one for one in seconds if one is not None]
    return {
        "scenes_found": len(found) / len(seconds),
        "scenes_found_in_3_hours": sum(one <= _SOON for one in found) / len(seconds),
    } | ({"median_hours_to_find": statistics.median(found) / 3_600} if found else {})


def assess_gateway(case: StageInput) -> Findings | None:
    model, frame, is_quick = case.model, case.test.frame, case.job.settings.quick
    if not isinstance(model, NoveltyModel):
        return None
    history = frame.filter(IS_BENIGN).drop(IS_BENIGN)
    if "ts" not in history or not history["ts"].count():
        return Findings(notes=["No scene was planted, as no held-out benign flow has a time."])
    planter, known = Planter(model, history), model.parameters.baseline.devices
    active = set(planter.seen.filter("ours", "traffic", ~pl.col("upkeep"))["device_id"])
    tried = [id_ for id_ in known if id_ in active]
    most = _QUICK_DEVICES if is_quick else _MOST_DEVICES
    chosen = [tried[at] for at in np.sort(case.rng("devices").permutation(len(tried))[:most])]
    starts = np.quantile(history["ts"].drop_nulls(), _STARTS, method="lower").tolist()
    # Starts that are close together would only repeat each other.
    starts = starts[:1] if is_quick or starts[-1] - starts[0] < DAY else starts
    runs = [Trials(model, planter, chosen, start) for start in starts]
    trials = pl.concat(run.scenes(INTENSITIES) for run in runs)
    usual, leaks = trials.filter(intensity=1), runs[0].unnoticed_bytes()
    false, days = false_incidents(model, planter), device_days(planter)
    missed = usual.filter(pl.col("seconds").is_null())
    numbers = {id_: number for number, id_ in enumerate(known, 1)}
    devices = [
        DeviceResult(
            number=numbers[id_],
            service=next((one.habit for one in known[id_].habits), "-"),
            general_purpose=known[id_].general_purpose,
            false_incidents=sum(one.device_id == id_ for one in false),
            missed=missed.filter(device_id=id_)["scene"].unique(maintain_order=True).to_list(),
            unnoticed_bytes=leaks[id_],
        )
        for id_ in chosen
    ]
    kinds = sorted(one.kind for one in false)
    details = GatewayDetails(
        device_days=days,
        false_incidents={kind: kinds.count(kind) for kind in kinds},
        scenes=_scene_results(trials),
        devices=devices,
    )
    findings = Findings(details=details)
    bounded = [leaks[id_] for id_ in chosen if not known[id_].general_purpose]
    findings.add(
        _shares(usual)
        | {
            "false_incidents_per_device_day": len(false) / days if days else None,
            "most_unnoticed_bytes_a_day": None
            if None in bounded
            else max(filter(None, bounded), default=0),
        }
    )
    if len(chosen) < len(tried):
        findings.notes.append(
            f"Scenes were planted on {len(chosen)} of its {len(tried):,} devices, drawn at random."
        )
    return findings
