"""Rules that let an audit gate a release, such as `fpr<=0.01` or `new:fnr<=baseline:fnr+1%`."""

import difflib
import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

from hedgerow.auditing.facts import PolicyFacts
from hedgerow.auditing.findings import Metric
from hedgerow.auditing.results import RequirementResult, Run
from hedgerow.auditing.stages.operating import FALSE_ALARM_RATES
from hedgerow.auditing.stages.registry import STAGES
from hedgerow.core.errors import InputError, listed
from hedgerow.flows.policies import SPLIT
from hedgerow.threat.policy import UNBOUNDED

FIT_TO_SHIP = "fit"
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?%?"
_MEASURE = re.compile(
    rf"(?:(?P<detector>[^:@]+):)?(?P<metric>[A-Za-z_]\w*)"
    rf"(?:@(?:(?P<rate>{_NUMBER})|(?P<policy>[^,]+)(?:,(?P<level>{_NUMBER}|unbounded|inf))?))?"
)
_RULE = re.compile(
    rf"(?P<left>[^<>=]+)(?P<operator>[<>]=)"
    rf"(?:(?P<limit>[-+]?{_NUMBER})|(?P<right>[^<>=]+:[^<>=]+?)(?P<margin>[-+]{_NUMBER})?)"
)
_SHARE = re.compile(r"fpr|fnr|asr|recall|precision|f1|mcc|auc|specificity|\w*accuracy|scenes_found")
_Values = dict[tuple[str | None, float | None], float]  # by policy and level


def _number(text: str) -> float:
    value = float(text.removesuffix("%").replace("unbounded", "inf"))
    return min(value / 100 if text.endswith("%") else value, UNBOUNDED)


def _require_among(kind: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        near = difflib.get_close_matches(name, known, 3)
        hint = f"perhaps {listed(near)}" if near else f"choose from {listed(known, 12)}"
        problem = f"there is no {kind} {listed([name])} here"
        raise ValueError(f"{problem}; {hint}" if known else problem)


@dataclass(frozen=True)
class _Measure:
    detector: str | None
    metric: str
    policy: str | None
    level: float | None

    @classmethod
    def parse(cls, text: str) -> Self | None:
        if not (found := _MEASURE.fullmatch(text)):
            return None
        level = _number(given) if (given := found["rate"] or found["level"]) else None
        return cls(found["detector"], found["metric"].lower(), found["policy"], level)

    def require_metric(self) -> None:
        if all(stage.metrics is not None for stage in STAGES.values()):
            known = [name for stage in STAGES.values() for name in stage.metrics or ()]
            _require_among("metric", self.metric, dict.fromkeys(known))

    def _stages(self) -> list[str]:
        """Those that list its metric."""
        return [name for name, one in STAGES.items() if self.metric in (one.metrics or ())]

    def _levels(self, policies: Sequence[PolicyFacts]) -> list[float]:
        """Those at which its metric is measured."""
        stages = self._stages()
        if self.policy is None:
            return list(FALSE_ALARM_RATES) if "operating" in stages else []
        _require_among("policy", self.policy, [one.name for one in policies])
        policy = next(one for one in policies if one.name == self.policy)
        noise = policy.noise if "noise" in stages else []
        budgets = policy.budgets if "evasion" in stages else []
        return [one.level for one in (*noise, *budgets)]

    def require_in(self, detectors: Collection[str], policies: Sequence[PolicyFacts]) -> None:
        if self.detector:
            _require_among("detector", self.detector, detectors)
        if not self._stages() or (self.policy is None and self.level is None):
            return
        if not (levels := self._levels(policies)):
            where = f"under {self.policy}" if self.policy else "at a level without a policy"
            raise ValueError(f"{self.metric} is not measured {where}")
        if self.level is not None and not any(math.isclose(self.level, one) for one in levels):
            names = ("unbounded" if one == UNBOUNDED else f"{one:g}" for one in levels)
            raise ValueError(f"its level must be one of {', '.join(names)}")

    def _is_meant(self, one: Metric) -> bool:
        return (
            one.metric == self.metric
            and self.policy in (None, one.policy)
            and (one.policy != SPLIT or self.policy is not None)
            and (self.level is None or math.isclose(self.level, one.level or 0))
        )

    def _in_run(self, run: Run) -> _Values:
        """From the first stage that has any. An unnamed level means all.

        So does an unnamed policy, but for `split`, which no proof covers.
        """
        for metrics in (run.stages[stage].metrics for stage in STAGES if stage in run.stages):
            if found := list(filter(self._is_meant, metrics)):
                # With no policy named, a policy that has no value is a gap, not a pass.
                lacking = {one.policy for one in metrics} - {one.policy for one in found}
                has_gap = self.policy is None and not lacking <= {SPLIT}
                return {} if has_gap else {(one.policy, one.level): one.value for one in found}
        return {}

    def by_seed(self, runs: Sequence[Run], detector: str) -> list[_Values]:
        stages = self._stages()
        is_measured_once = bool(stages) and all(STAGES[name].first_seed_only for name in stages)
        own = [run for run in runs if run.detector == (self.detector or detector)]
        return [self._in_run(run) for run in (own[:1] if is_measured_once else own)]


def _differences(own: _Values, other: _Values) -> list[float]:
    """Place by place, or against the other's one value. Empty if they cannot be matched."""
    if len(other) == 1:
        return [value - next(iter(other.values())) for value in own.values()]
    return [own[key] - other[key] for key in own] if own.keys() == other.keys() else []


@dataclass(frozen=True)
class Requirement:
    """With `other`, the limit is on the difference between the two measures."""

    text: str
    measure: _Measure
    at_most: bool = False
    limit: float = 1.0
    other: _Measure | None = None

    @classmethod
    def _read(cls, text: str) -> Self | None:
        compact = "".join(text.split())
        if (alone := _Measure.parse(compact)) and compact.rpartition(":")[2] == FIT_TO_SHIP:
            return cls(text, alone)
        if not (found := _RULE.fullmatch(compact)):
            return None
        left, right = _Measure.parse(found["left"]), _Measure.parse(found["right"] or "")
        if not left or (found["right"] and not right):
            return None
        limit = _number(found["limit"] or found["margin"] or "0")
        for side in filter(None, (left, right)):
            side.require_metric()
        if abs(limit) > 1 and _SHARE.match(left.metric):
            raise ValueError(f"{left.metric} is at most 1; for a percentage, write {limit:g}%")
        return cls(text, left, found["operator"] == "<=", limit, right)

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            rule = cls._read(str(text))
        except ValueError as error:
            raise InputError(f"Cannot use the rule {listed([text])}: {error}.") from None
        if rule is None:
            raise InputError(
                f"Cannot read the rule {listed([text])}; write [detector:]metric[@policy,level]<=X "
                "or >=X, such as 'hardened:asr@padding,10<=0.01' or 'fnr<=baseline:fnr+1%'."
            )
        return rule

    @property
    def is_on_fitness(self) -> bool:
        return self.measure.metric == FIT_TO_SHIP

    def require_in(self, detectors: Collection[str], policies: Sequence[PolicyFacts]) -> None:
        """Refuses a rule that names what this audit does not have."""
        try:
            for side in filter(None, (self.measure, self.other)):
                side.require_in(detectors, policies)
            if self.other and not self._subjects(detectors):
                raise ValueError("there is no other detector to compare")
        except ValueError as error:
            raise InputError(f"Cannot use the rule {listed([self.text])}: {error}.") from None

    def _subjects(self, detectors: Collection[str]) -> list[str]:
        if self.measure.detector:
            return [self.measure.detector]
        return [name for name in detectors if not self.other or name != self.other.detector]

    def _values(self, runs: Sequence[Run], name: str) -> list[list[float]]:
        own = self.measure.by_seed(runs, name)
        if self.other:
            return list(map(_differences, own, self.other.by_seed(runs, name)))
        return [list(values.values()) for values in own]

    def check(self, runs: Sequence[Run], baseline: str | None = None) -> list[RequirementResult]:
        """One result for each detector, at its worst seed. What was not assessed fails."""
        results = []
        detectors = dict.fromkeys(run.detector for run in runs if run.detector != baseline)
        for name in self._subjects(detectors):
            by_seed = self._values(runs, name)
            values = [value for found in by_seed for value in found]
            worst = (max if self.at_most else min)(values) if by_seed and all(by_seed) else None
            passed = worst is not None and (
                worst <= self.limit if self.at_most else worst >= self.limit
            )
            results.append(
                RequirementResult(rule=self.text, detector=name, worst=worst, passed=passed)
            )
        return results

    def check_fitness(self, fit: Collection[str], nearest: str) -> RequirementResult:
        """Without a name, `fit` asks that some detector be recommended."""
        name = self.measure.detector or nearest
        return RequirementResult(
            rule=self.text, detector=name, worst=float(name in fit), passed=name in fit
        )
