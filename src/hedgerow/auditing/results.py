"""The types of results.json. docs/formats.md describes it."""

from typing import Annotated, TypeVar

from pydantic import Field, field_validator

from hedgerow.auditing.facts import DataFacts, PolicyFacts, SplitFacts
from hedgerow.auditing.findings import Details, Findings
from hedgerow.auditing.stages.contract import Effort
from hedgerow.auditing.stages.registry import with_typed_details
from hedgerow.core.validation import StrictModel

FORMAT = 1
OwnDetails = TypeVar("OwnDetails", bound=Details)


class Run(StrictModel):
    """One detector and seed."""

    detector: str
    seed: int
    model: Annotated[str, Field(pattern=r"^models/[^/\\]+\.hedge$")] | None
    fit_seconds: float | None
    stages: dict[str, Findings]

    @field_validator("stages")
    @classmethod
    def _typed(cls, stages: dict[str, Findings]) -> dict[str, Findings]:
        return {name: with_typed_details(name, findings) for name, findings in stages.items()}

    def details(self, kind: type[OwnDetails]) -> OwnDetails | None:
        found = (findings.details for findings in self.stages.values())
        return next((details for details in found if isinstance(details, kind)), None)


class SummaryRow(StrictModel):
    detector: str
    stage: str
    policy: str | None
    level: float | None
    metric: str
    mean: float
    std: float | None  # between model seeds


class RequirementResult(StrictModel):
    rule: str
    detector: str
    worst: float | None
    passed: bool


class DetectorFacts(Details):
    name: str
    about: str
    already_fitted: bool
    sequential: bool | None = None  # it was tested on other rows than the rest, in time order
    unproved_twin: str | None = None


class Verdict(Details):
    detector: str
    false_alarms_per_10000: float | None
    missed: float | None
    evaded: float | None
    evaded_under: str | None
    evaded_at_most: float | None
    still_caught: float | None
    still_caught_proved: float | None
    f1: float | None
    mcc: float | None
    weakness: str
    action: str


class AuditSettings(Details):
    """The detectors' settings and the policies are kept beside these, as their release had them."""

    quick: bool
    max_fpr: float | None
    fit_rows: int
    seeds: list[int]
    split: str  # random, group, time or test
    split_column: str | None
    threshold: float | None
    effort: Effort


class Machine(StrictModel):
    system: str
    processor: str
    threads: int


class Results(StrictModel):
    format: int = FORMAT
    data: DataFacts
    settings: AuditSettings
    versions: dict[str, str]
    machine: Machine
    seconds: float
    notes: list[str]
    detectors: list[DetectorFacts]
    policies: list[PolicyFacts]
    splits: list[SplitFacts]
    baseline: dict[str, float] | None  # the clean metrics of always answering "attack"
    requirements: list[RequirementResult]
    summary: list[SummaryRow]
    runs: list[Run]
    headline: str = ""
    verdicts: list[Verdict] = Field(default_factory=list)

    def runs_of(self, detector: str) -> list[Run]:
        return [run for run in self.runs if run.detector == detector]
