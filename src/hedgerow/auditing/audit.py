"""An audit from start to finish: survey the splits, run the steps, and put the results together."""

import statistics
import time
from collections.abc import Sequence
from pathlib import Path

from hedgerow.auditing.checkpoints import Checkpoints
from hedgerow.auditing.environment import machine, versions
from hedgerow.auditing.facts import DataFacts, PolicyFacts, SplitFacts
from hedgerow.auditing.plan import AuditPlan, Request, labelled, prepare
from hedgerow.auditing.requirements import Requirement
from hedgerow.auditing.results import AuditSettings, DetectorFacts, Results, Run
from hedgerow.auditing.runner import Outcomes, run_steps
from hedgerow.auditing.stages.registry import STAGES
from hedgerow.auditing.summary import summarise
from hedgerow.auditing.trial import FIT, FitDetails, Step, Trial
from hedgerow.auditing.verdicts import with_verdicts
from hedgerow.core.errors import InputError, listed
from hedgerow.core.options import option
from hedgerow.core.progress import log
from hedgerow.flows.dataset import Flows
from hedgerow.model.contract import Model

_FEW_FLOWS = 30


def _model_file(detector: str, seed: int) -> str:
    return f"models/{detector}-{seed}.hedge"


def _run(name: str, seed: int, outcomes: Outcomes) -> Run | None:
    if (fit := outcomes.findings.get(Step(seed, name, FIT))) is None:
        return None
    found = {stage: outcomes.findings.get(Step(seed, name, stage)) for stage in sorted(STAGES)}
    stages = {stage: one for stage, one in found.items() if one and not STAGES[stage].recorded_as}
    for stage, findings in found.items():
        if findings and (other := STAGES[stage].recorded_as):
            stages[other].metrics += findings.metrics
            stages[other].notes += findings.notes
    stages["clean"].notes[:0] = fit.notes
    return Run(
        detector=name,
        seed=seed,
        model=_model_file(name, seed) if Step(seed, name, FIT) in outcomes.models else None,
        fit_seconds=FitDetails.model_validate(fit.model_dump()["details"]).seconds,
        stages=stages,
    )


def _settings(plan: AuditPlan, only_in_order: bool) -> AuditSettings:
    policies = {name: spec.model_dump(mode="json") for name, spec in plan.specs.items()}
    recorded = plan.settings.model_dump(mode="json")
    recorded["policies"] = policies
    return AuditSettings(
        **recorded,
        seeds=plan.seeds,
        split="time" if only_in_order and plan.kind_of_split == "random" else plan.kind_of_split,
        split_column=plan.split_by or plan.split_time,
        threshold=plan.threshold,
        effort=plan.effort,
    )


class Audit:
    """Making one checks all that can be checked before any detector is fitted."""

    def __init__(self, flows: Flows, request: Request) -> None:
        self._start = time.perf_counter()
        self._requirements = [Requirement.parse(text) for text in request.require]
        ready = prepare(flows := labelled(flows, request), request)
        self.plan, self.candidates, self.notes = ready.plan, ready.candidates, ready.notes
        self._data = DataFacts.of(flows, ready.census, ready.leaks, ready.test_census)
        self._splits: list[SplitFacts] = []
        self._policies: list[PolicyFacts] = []
        if not all(one.sequential for one in self.candidates):
            for seed in self.plan.seeds:
                self._survey(Trial(self.plan, seed), may_leave_out=not request.detectors)
        self.notes += self._caveats()

    def _survey(self, trial: Trial, may_leave_out: bool) -> None:
        self._splits.append(SplitFacts.of(trial.seed, trial.split))
        self._policies = self._policies or [PolicyFacts.of(policy) for policy in trial.job.policies]
        blocked = {one.name: why for one in self.candidates if (why := one.obstacle(trial.job))}
        for why in dict.fromkeys(blocked.values()):
            names = " or ".join(name for name in blocked if blocked[name] == why)
            if not may_leave_out:
                raise InputError(f"There is no {names} detector for this table: {why}.")
            self.notes.append(f"There is no {names} detector: {why}.")
        self.candidates = [one for one in self.candidates if one.name not in blocked]

    def _split_caveats(self, split: SplitFacts) -> list[str]:
        notes = []
        if not self._policies:
            notes.append(
                "Noise and evasion were not assessed: no column is known to be under the sender's "
                f"control (see {option('mutable')})."
            )
        if sampled := split.fit_rows_sampled:
            notes.append(
                f"Detectors were fitted on a stratified sample of {sampled:,} distinct flows."
            )
        for purpose, counts in (
            ("testing", split.test),
            ("choosing the threshold", split.threshold),
        ):
            fewest, label = min((counts.benign, "benign"), (counts.attack, "attack"))
            if fewest < _FEW_FLOWS:
                notes.append(
                    f"Only {fewest} {label} flows were left for {purpose}, "
                    "so the figures are rough."
                )
        outside = [leak.column for leak in self._data.leaks if not leak.is_feature]
        if outside and self.plan.kind_of_split == "random":
            notes.append(
                f"{listed(outside[:1])} is not a feature but nearly gives the label, so a "
                "random split may reward telling where or when a row was captured. "
                "Test on another capture."
            )
        return notes

    def _caveats(self) -> list[str]:
        notes = self._split_caveats(self._splits[0]) if self._splits else []
        notes += [
            f"The {policy.name} policy also covers {', '.join(policy.absent)}, "
            "which this table lacks."
            for policy in self._policies
            if policy.absent
        ]
        if fitted := [one.name for one in self.candidates if one.already_fitted]:
            notes.append(
                f"Already fitted and used as it is: {', '.join(fitted)}. Overlap between its "
                "training rows and these test rows is unknown, so its figures may flatter it."
            )
        return notes

    @property
    def names(self) -> list[str]:
        return [one.name for one in self.candidates]

    @property
    def model_files(self) -> list[str]:
        built_in = [one.name for one in self.candidates if one.built_in]
        return [_model_file(name, seed) for name in built_in for seed in self.plan.seeds]

    def results(self, runs: Sequence[Run]) -> Results:
        trivial = [split.always_attack for split in self._splits]
        return Results(
            data=self._data,
            settings=_settings(self.plan, all(one.sequential for one in self.candidates)),
            versions=versions(),
            machine=machine(),
            seconds=time.perf_counter() - self._start,
            notes=self.notes,
            detectors=[
                DetectorFacts(
                    name=one.name,
                    about=one.about,
                    already_fitted=one.already_fitted,
                    sequential=one.sequential or None,
                    unproved_twin=one.unproved_twin,
                )
                for one in self.candidates
            ],
            policies=self._policies,
            splits=self._splits,
            baseline={m: statistics.mean(one[m] for one in trivial) for m in trivial[0]}
            if trivial
            else None,
            requirements=[result for rule in self._requirements for result in rule.check(runs)],
            summary=summarise(runs),
            runs=list(runs),
        )


def run_audit(
    audit: Audit, kept: Checkpoints | None, scheduler: str | None
) -> tuple[Results, dict[str, Model | Path]]:
    """The results, and the models by file name."""
    for note in audit.notes:
        log.warning(note)
    outcomes = run_steps(audit.plan, audit.candidates, kept, scheduler)
    runs = [_run(name, seed, outcomes) for name in audit.names for seed in audit.plan.seeds]
    models = {_model_file(step.detector, step.seed): one for step, one in outcomes.models.items()}
    return with_verdicts(audit.results([run for run in runs if run])), models
