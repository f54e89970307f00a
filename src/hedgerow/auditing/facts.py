"""The data, the splits and the policies of an audit. No cell of a flow is among them."""

from dataclasses import asdict
from typing import Self

import numpy as np

from hedgerow.auditing.findings import Details
from hedgerow.auditing.stages.metrics import decision_metrics
from hedgerow.auditing.stages.noise import SIGMAS, has_noise
from hedgerow.core.validation import StrictModel
from hedgerow.flows.census import Census
from hedgerow.flows.dataset import Flows
from hedgerow.flows.leakage import LabelLeak
from hedgerow.flows.policies import PAPER, SENDER, SPLIT
from hedgerow.flows.roles import Split
from hedgerow.flows.rows import LabelCounts
from hedgerow.threat.policy import Policy, left_alone
from hedgerow.threat.wording import budget_in_units, budget_name, label, noise_in_units


class ClassFacts(StrictModel):
    name: str
    attack: bool
    rows: int


class ColumnFacts(Details):
    name: str
    role: str
    kind: str
    reason: str


class LeakFacts(StrictModel):
    column: str
    accuracy: float
    balanced_accuracy: float
    is_feature: bool


class CensusFacts(Details):
    rows: int
    unlabelled_rows: int
    distinct_rows: int
    distinct_benign: int
    distinct_attack: int
    conflicting_groups: int
    distinct_rows_kept: int | None
    label: str
    class_column: str
    benign_values: list[str]
    classes: list[ClassFacts]


def _describe_census(census: Census) -> CensusFacts:
    labelling, classes = census.labelling, census.labelling.classes
    return CensusFacts(
        rows=census.total_rows,
        unlabelled_rows=census.unlabelled_rows,
        distinct_rows=census.distinct_rows,
        distinct_benign=census.distinct_benign,
        distinct_attack=census.distinct_attack,
        conflicting_groups=census.conflicting_groups,
        distinct_rows_kept=len(census.rows) if census.kept_cap else None,
        label=labelling.column,
        class_column=labelling.class_column,
        benign_values=list(labelling.benign_values),
        classes=[
            ClassFacts(name=name, attack=index >= classes.benign, rows=rows)
            for index, (name, rows) in enumerate(zip(classes.names, census.class_rows, strict=True))
        ],
    )


class DataFacts(CensusFacts):
    files: list[str]
    profile: str
    title: str
    simulated: bool
    columns: list[ColumnFacts]
    leaks: list[LeakFacts]
    test: CensusFacts | None = None

    @classmethod
    def of(cls, flows: Flows, census: Census, leaks: list[LabelLeak], test: Census | None) -> Self:
        own = _describe_census(census)
        if test:  # attack classes that only the test table has go last
            names = test.rows.with_classes(census.rows.classes).classes.names[len(own.classes) :]
            own.classes.extend(ClassFacts(name=name, attack=True, rows=0) for name in names)
        return cls(
            **dict(own),
            files=flows.table.names,
            profile=flows.profile.name,
            title=flows.profile.title,
            simulated=flows.profile.simulated,
            columns=[
                ColumnFacts(
                    name=one.name,
                    role="feature" if one.name in flows.features else one.role,
                    kind=one.kind,
                    reason=one.reason,
                )
                for one in flows.columns
            ],
            leaks=[
                LeakFacts(**asdict(leak), is_feature=leak.column in flows.features)
                for leak in leaks
            ],
            test=_describe_census(test) if test else None,
        )


class SplitFacts(Details):
    seed: int
    fit: LabelCounts
    selection: LabelCounts
    calibration: LabelCounts
    threshold: LabelCounts
    test: LabelCounts
    overlaps_removed: int
    overlaps_remaining: int | None = None  # flows that are in two roles; release 0.1.0 lacks it
    ambiguous_test_rows: int
    ambiguous_test_groups: int
    fit_rows_sampled: int | None
    all_test_rows: int
    row_level_split: bool
    always_attack: dict[str, float]

    @classmethod
    def of(cls, seed: int, split: Split) -> Self:
        training, test, ambiguous = split.training, split.test, split.test.conflicted()
        trivial = decision_metrics(test.attack, np.ones(len(test), bool))
        is_sampled = split.fit_rows_before_cap > len(training.fit)
        fit, selection, calibration, threshold = (
            LabelCounts(benign=0, attack=0) if split.tests_every_row else LabelCounts.of(rows)
            for rows in vars(training).values()
        )
        return cls(
            seed=seed,
            fit=fit,
            selection=selection,
            calibration=calibration,
            threshold=threshold,
            test=LabelCounts.of(test),
            overlaps_removed=split.overlaps,
            overlaps_remaining=0 if split.tests_every_row else split.flows_in_two_roles(),
            ambiguous_test_rows=int(ambiguous.sum()),
            ambiguous_test_groups=len(np.unique(test.feature_hash[ambiguous])),
            fit_rows_sampled=len(training.fit) if is_sampled else None,
            all_test_rows=int(split.rows_test.count.sum()),
            row_level_split=split.rows_training is not None,
            always_attack={name: value for name, value in trivial.items() if value is not None},
        )


class MutableFacts(StrictModel):
    name: str
    up_only: bool


class Level(StrictModel):
    level: float
    meaning: str


class Budget(Level):
    name: str


class PolicyFacts(Details):
    name: str
    about: str
    relative: bool
    mutable: list[MutableFacts]
    recomputed: list[str]
    free_in_proofs: list[str]
    absent: list[str]
    protected: int
    assumed_fixed: list[str] | None = None  # release 0.1.0 has only their number
    budgets: list[Budget]
    noise: list[Level]

    @property
    def provable(self) -> bool:
        return self.name != SPLIT

    @property
    def at_largest_budget(self) -> tuple[str, float]:
        """The policy and the level under which to look up a metric."""
        return self.name, self.budgets[-1].level

    @classmethod
    def of(cls, policy: Policy) -> Self:
        free = left_alone(policy)
        return cls(
            name=policy.name,
            about=policy.about,
            relative=policy.relative,
            mutable=[MutableFacts(name=label(one), up_only=one.up_only) for one in policy.mutable],
            recomputed=[one.name for one in policy.followers if one.name not in free],
            free_in_proofs=[*free, *policy.free_categories],
            absent=list(policy.absent),
            protected=len(policy.fixed),
            assumed_fixed=list(policy.fixed),
            budgets=[
                Budget(
                    level=level,
                    name=budget_name(policy, level),
                    meaning=budget_in_units(policy, level),
                )
                for level in (0.0, *policy.budgets)
            ],
            noise=[
                Level(level=level, meaning=noise_in_units(policy, level))
                for level in SIGMAS
                if has_noise(policy)
            ],
        )


def deciding_policies(policies: list[PolicyFacts]) -> list[PolicyFacts]:
    """Those that a verdict rests on: `sender` in place of its parts and `paper`, and the user's."""
    has_sender = any(one.name == SENDER for one in policies)
    left_out = (PAPER, "padding", "header", "pace") if has_sender else ()
    return [one for one in policies if one.provable and one.name not in left_out] or policies
