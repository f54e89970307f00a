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
    hardening,
    hosts,
    noise,
    operating,
    other_traffic,
    privacy,
    refits,
)
from hedgerow.auditing.stages.contract import StageInput


@dataclass(frozen=True)
class Stage:
    assess: Callable[[StageInput], Findings | None]  # None leaves the stage out of the results
    details: type[Details] = Details
    metrics: tuple[str, ...] | None = None  # all that it can give, so that rules can be checked
    cost: float = 0.5  # its rough share of an audit's time, for the progress bar
    keeps_order: bool = False  # it judges all the test flows in order, as sequential models need
    recorded_as: str | None = None  # its metrics go under this other stage
    first_seed_only: bool = False
    # It gets the model without the noise of its codes, to study the classifier or add that itself.
    noiseless: bool = False
    needs_only_model: bool = False  # and no part that its fit made, so any worker can run it


STAGES = {
    "clean": Stage(clean.assess_clean, clean.CleanDetails, clean.METRICS, keeps_order=True),
    "rows": Stage(
        refits.assess_all_rows,
        metrics=refits.ROW_METRICS,
        cost=2.0,
        keeps_order=True,
        recorded_as="clean",
        noiseless=True,
    ),
    "gateway": Stage(
        gateway.assess_gateway, gateway.GatewayDetails, gateway.METRICS, keeps_order=True
    ),
    "operating": Stage(
        operating.assess_operating_points, operating.OperatingDetails, operating.METRICS
    ),
    "unfamiliar": Stage(
        other_traffic.assess_unfamiliar,
        other_traffic.UnfamiliarDetails,
        other_traffic.UNFAMILIAR_METRICS,
    ),
    "later": Stage(
        other_traffic.assess_later, other_traffic.LaterDetails, other_traffic.LATER_METRICS
    ),
    "unseen": Stage(
        other_traffic.assess_unseen,
        other_traffic.UnseenDetails,
        other_traffic.UNSEEN_METRICS,
        cost=2.0,
        first_seed_only=True,
    ),
    "privacy": Stage(
        privacy.assess_privacy, privacy.PrivacyDetails, privacy.METRICS, noiseless=True
    ),
    "errors": Stage(errors.assess_errors, errors.HardCaseDetails, errors.METRICS, noiseless=True),
    "attribution": Stage(
        attribution.assess_attribution,
        attribution.AttributionDetails,
        attribution.METRICS,
        noiseless=True,
        needs_only_model=True,
    ),
    "noise": Stage(
        noise.assess_noise, noise.NoiseDetails, noise.METRICS, cost=1.5, needs_only_model=True
    ),
    "evasion": Stage(
        evasion.assess_evasion,
        evasion.EvasionDetails,
        evasion.METRICS,
        cost=8.0,
        noiseless=True,
        needs_only_model=True,
    ),
    "hardening": Stage(
        hardening.assess_hardening, hardening.HardeningDetails, (), first_seed_only=True
    ),
    "hosts": Stage(hosts.assess_hosts, hosts.HostDetails, hosts.METRICS),
    "shortcut": Stage(
        refits.assess_shortcut, metrics=refits.SHORTCUT_METRICS, first_seed_only=True
    ),
}
SHIPPED_STAGES = dict(STAGES)


def with_typed_details(stage: str, findings: Findings) -> Findings:
    """Findings that were read from JSON, with their details in that stage's own type."""
    if type(findings.details) is not Details:
        return findings
    given, kind = (
        findings.details.model_extra,
        STAGES[stage].details if stage in STAGES else Details,
    )
    return findings.model_copy(update={"details": kind.model_validate(given) if given else None})
