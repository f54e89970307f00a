"""Rules that let an audit gate a release: `[detector:]metric[@policy,level]<=X` or `>=X`."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from hedgerow.auditing.results import RequirementResult, Run
from hedgerow.auditing.stages.registry import STAGES
from hedgerow.core.errors import InputError, listed
from hedgerow.flows.policies import SPLIT
from hedgerow.threat.policy import UNBOUNDED

_RULE = re.compile(
    r"(?:(?P<detector>[^:@<>=]+):)?(?P<metric>\w+)(?:@(?P<policy>[^,<>=]+)(?:,(?P<level>[^<>=]+))?)?"
    r"(?P<operator>[<>]=)(?P<limit>.+)"
)


@dataclass(frozen=True)
class Requirement:
    text: str
    detector: str | None
    metric: str
    policy: str | None
    level: float | None
    at_most: bool
    limit: float

    @classmethod
    def parse(cls, text: str) -> "Requirement":
        try:
            found = _RULE.fullmatch("".join(text.split()))
            if not found:
                raise ValueError
            level = None
            if found["level"]:
                level = min(float(found["level"].replace("unbounded", "inf")), UNBOUNDED)
            limit = float(found["limit"].removesuffix("%")) / (
                100 if found["limit"][-1] == "%" else 1
            )
            if math.isnan(limit):
                raise ValueError
        except ValueError:
            raise InputError(
                f"Cannot read the rule {listed([text])}; write [detector:]metric[@policy,level]<=X "
                "or >=X, such as 'hardened:asr@padding,10<=0.01'."
            ) from None
        at_most = found["operator"] == "<="
        return cls(
            text, found["detector"], found["metric"].lower(), found["policy"], level, at_most, limit
        )

    def _matches(self, run: Run) -> list[float]:
        """This run's values, from the first stage that has any. An unnamed level means all.

        So does an unnamed policy, but for `split`, which no proof covers.
        """
        for metrics in (run.stages[stage].metrics for stage in STAGES if stage in run.stages):
            found = [
                one
                for one in metrics
                if one.metric == self.metric
                and self.policy in (None, one.policy)
                and (one.policy != SPLIT or self.policy)
                and (self.level is None or math.isclose(self.level, one.level or 0))
            ]
            if found:
                # With no policy named, a policy that has no value is a gap, not a pass.
                lacking = {one.policy for one in metrics} - {one.policy for one in found}
                is_whole = lacking <= {SPLIT}
                has_gap = self.policy is None and self.level is None and not is_whole
                return [] if has_gap else [one.value for one in found]
        return []

    def check(self, runs: Sequence[Run]) -> list[RequirementResult]:
        """One result for each detector, at its worst seed. What was not assessed fails."""
        results = []
        for name in [self.detector] if self.detector else dict.fromkeys(r.detector for r in runs):
            by_seed = [self._matches(run) for run in runs if run.detector == name]
            values = [value for found in by_seed for value in found]
            worst = (max if self.at_most else min)(values) if by_seed and all(by_seed) else None
            passed = worst is not None and (
                worst <= self.limit if self.at_most else worst >= self.limit
            )
            results.append(
                RequirementResult(rule=self.text, detector=name, worst=worst, passed=passed)
            )
        return results
