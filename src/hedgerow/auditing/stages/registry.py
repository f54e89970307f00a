"""Every stage by name. A rule on a metric that several stages give reads the first of them."""

from collections.abc import Callable
from dataclasses import dataclass

from hedgerow.auditing.findings import Details, Findings
from hedgerow.auditing.stages import (
    attribution,
    clean,
    errors,
    evasion,
    gateway,
    hosts,
    noise,
    privacy,
    refits,
)
from hedgerow.auditing.stages.contract import StageInput


@dataclass(frozen=True)
class Stage:
    assess: Callable[[StageInput], Findings | None]  # None leaves the stage out of the results
    details: type[Details] = Details
    cost: float = 0.5  # its rough share of an audit's time, for the progress bar
    keeps_order: bool = False  # it judges all the test flows in order, as sequential models need
    recorded_as: str | None = None  # its metrics go under this other stage


STAGES = {
    "clean": Stage(clean.assess_clean, clean.CleanDetails, keeps_order=True),
    "rows": Stage(refits.assess_all_rows, cost=2.0, keeps_order=True, recorded_as="clean"),
    "gateway": Stage(gateway.assess_gateway, gateway.GatewayDetails, keeps_order=True),
    "privacy": Stage(privacy.assess_privacy, privacy.PrivacyDetails),
    "errors": Stage(errors.assess_errors, errors.HardCaseDetails),
    "attribution": Stage(attribution.assess_attribution, attribution.AttributionDetails),
    "noise": Stage(noise.assess_noise, noise.NoiseDetails, cost=1.5),
    "evasion": Stage(evasion.assess_evasion, evasion.EvasionDetails, cost=8.0),
    "hosts": Stage(hosts.assess_hosts, hosts.HostDetails),
    "shortcut": Stage(refits.assess_shortcut),
}


def with_typed_details(stage: str, findings: Findings) -> Findings:
    """Findings that were read from JSON, with their details in that stage's own type."""
    if type(findings.details) is not Details:
        return findings
    given, kind = (
        findings.details.model_extra,
        STAGES[stage].details if stage in STAGES else Details,
    )
    return findings.model_copy(update={"details": kind.model_validate(given) if given else None})
