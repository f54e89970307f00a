"""An audit from start to finish: survey the splits, run the steps, and put the results together."""

import statistics
import time
from pathlib import Path

import polars as pl

from hedgerow.auditing.checkpoints import Checkpoints
from hedgerow.auditing.comparison import compare
from hedgerow.auditing.detector_results import FEWEST_FLOWS
from hedgerow.auditing.environment import machine, versions
from hedgerow.auditing.facts import DataFacts, PolicyFacts, SplitFacts
from hedgerow.auditing.plan import AuditPlan, Request, labelled, prepare
from hedgerow.auditing.requirements import Requirement
from hedgerow.auditing.results import AuditSettings, Comparison, DetectorFacts, Results, Run
from hedgerow.auditing.runner import Outcomes, run_steps
from hedgerow.auditing.stages.evasion import EVADING_FLOWS
from hedgerow.auditing.stages.registry import STAGES
from hedgerow.auditing.summary import summarise
from hedgerow.auditing.trial import FIT, FitDetails, Step, Trial
from hedgerow.auditing.verdicts import with_verdicts
from hedgerow.core.errors import InputError, listed
from hedgerow.core.options import option
from hedgerow.core.progress import log
from hedgerow.detectors.false_alarms import require_resolvable
from hedgerow.flows.dataset import Flows
from hedgerow.model.contract import Model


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
        traffic=plan.traffic,
        baseline=plan.baseline,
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
        for rule in self._requirements:
            rule.require_in(self.names, self._policies)
        self.notes += self._caveats()

    def _survey(self, trial: Trial, may_leave_out: bool) -> None:
        self._splits.append(SplitFacts.of(trial.seed, trial.split))
        self._policies = self._policies or [PolicyFacts.of(policy) for policy in trial.job.policies]
        if not all(one.sequential or one.name == self.plan.baseline for one in self.candidates):
            require_resolvable(trial.job, max(one.heads for one in self.candidates))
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
        purposes = {"testing": split.test}
        if not all(one.already_fitted for one in self.candidates):
            purposes["choosing the threshold"] = split.threshold
        for purpose, counts in purposes.items():
            fewest, label = min((counts.benign, "benign"), (counts.attack, "attack"))
            if fewest < FEWEST_FLOWS:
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

    def _comparisons(self, outcomes: Outcomes) -> list[Comparison]:
        if not (baseline := self.plan.baseline):
            return []
        others = (name for name in self.names if name != baseline)
        theirs = outcomes.tables_of(baseline)
        return [one for name in others for one in compare(name, outcomes.tables_of(name), theirs)]

    def _with_fitness_rules(self, results: Results) -> Results:
        """They read the verdict, which in turn reads the other rules."""
        assert results.decision
        fit = [one.detector for one in results.verdicts if one.fitness and not one.fitness.failures]
        rules = (rule for rule in self._requirements if rule.is_on_fitness)
        checked = [rule.check_fitness(fit, results.decision.detector) for rule in rules]
        return results.model_copy(update={"requirements": results.requirements + checked})

    def results(self, outcomes: Outcomes) -> Results:
        found = (_run(name, seed, outcomes) for name in self.names for seed in self.plan.seeds)
        runs, trivial = list(filter(None, found)), [split.always_attack for split in self._splits]
        rules = [rule for rule in self._requirements if not rule.is_on_fitness]
        measured = Results(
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
            requirements=[one for rule in rules for one in rule.check(runs, self.plan.baseline)],
            comparisons=self._comparisons(outcomes),
            summary=summarise(runs),
            runs=runs,
        )
        return self._with_fitness_rules(with_verdicts(measured))


def run_audit(
    audit: Audit, kept: Checkpoints | None, scheduler: str | None
) -> tuple[Results, dict[str, Model | Path], dict[str, pl.DataFrame]]:
    """The results, the models by file name, and the evading flows by detector."""
    for note in audit.notes:
        log.warning(note)
    outcomes = run_steps(audit.plan, audit.candidates, kept, scheduler)
    models = {_model_file(step.detector, step.seed): one for step, one in outcomes.models.items()}
    evading = {
        name: pl.concat(parts)
        for name in audit.names
        if (
            parts := [
                one[EVADING_FLOWS] for one in outcomes.tables_of(name) if EVADING_FLOWS in one
            ]
        )
    }
    return audit.results(outcomes), models, evading
