"""The types of results.json. docs/formats.md describes it."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field, field_validator, model_serializer

from hedgerow.auditing.facts import DataFacts, PolicyFacts, SplitFacts
from hedgerow.auditing.findings import Details, Findings
from hedgerow.auditing.stages.contract import Effort
from hedgerow.auditing.stages.registry import with_typed_details
from hedgerow.auditing.timeline import Traffic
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


class Comparison(StrictModel):
    """One detector against the baseline on the same flows. A lower value is better."""

    detector: str
    measure: str
    value: float
    baseline: float
    worse: int  # flows that only the detector gets wrong
    better: int
    p_value: float
    regressed: bool


class Estimate(StrictModel):
    """A share with its 95% interval, and the test that it comes from."""

    value: float
    low: float
    high: float
    test: str


Check = Literal[
    "false alarms",
    "caught",
    "evasion",
    "too few flows",
    "other traffic",
    "rule",
    "regression",
    "false incidents",
    "planted attacks",
    "too little traffic",
]


class Failure(StrictModel):
    check: Check
    finding: str  # to follow the detector's name


class Fitness(Details):
    """A detector's worst figures over all of the tests, and why they do not pass."""

    failures: list[Failure]
    false_alarms: Estimate | None = None
    caught: Estimate | None = None
    still_caught: Estimate | None = None
    proved: Estimate | None = None

    def fails(self, check: Check) -> bool:
        return any(failure.check == check for failure in self.failures)


class Decision(Details):
    detector: str  # the one that is recommended, or else the nearest to being fit
    title: str
    reasons: list[str]
    daily_cost: str | None
    next_step: str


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
    fitness: Fitness | None = None  # release 0.1.0 lacks it


class AuditSettings(Details):
    """The detectors' settings and the policies are kept beside these, as their release had them."""

    quick: bool
    max_fpr: float | None
    fit_rows: int
    seeds: list[int]
    split: str  # random, group, time, test or all
    split_column: str | None
    threshold: float | None
    effort: Effort
    traffic: Traffic | None = None
    baseline: str | None = None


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
    recommended: str | None = None  # None when no detector is fit to ship
    decision: Decision | None = None
    comparisons: list[Comparison] = Field(default_factory=list)

    @model_serializer(mode="wrap")
    def _as_it_was_read(self, serialise: Any) -> Any:
        """Earlier results made no decision, which is not a decision against."""
        newer = () if self.decision else ("recommended", "decision", "comparisons")
        return {key: value for key, value in serialise(self).items() if key not in newer}

    def runs_of(self, detector: str) -> list[Run]:
        return [run for run in self.runs if run.detector == detector]
