"""One detector's results, as the verdict reads them: means over the seeds, and the worst test."""

from hedgerow.auditing.facts import deciding_policies
from hedgerow.auditing.results import DetectorFacts, Estimate, OwnDetails, Results
from hedgerow.auditing.stages.other_traffic import LaterDetails, UnfamiliarDetails
from hedgerow.auditing.summary import Lookup

FEWEST_FLOWS = 30  # of a label, for a rate to be relied on
# Each test's stage, the ending of its metrics, and its name in a sentence.
TESTS = {
    "distinct": ("clean", "", "the test flows"),
    "rows": ("clean", "_rows", "all test rows with repeats"),
    "unfamiliar": ("unfamiliar", "_unfamiliar", "flows unlike any in training"),
    "later": ("later", "_later", "later traffic"),
}


def name_of_test(estimate: Estimate) -> str:
    return TESTS[estimate.test][2]


def complement(estimate: Estimate) -> Estimate:
    return Estimate(
        value=1 - estimate.value, low=1 - estimate.high, high=1 - estimate.low, test=estimate.test
    )


class DetectorResults:
    def __init__(self, detector: DetectorFacts, results: Results, lookup: Lookup) -> None:
        self.facts, self.name, self.results, self.lookup = detector, detector.name, results, lookup
        self.runs, self.policies = results.runs_of(self.name), deciding_policies(results.policies)

    def mean(
        self, stage: str, metric: str, policy: str | None = None, level: float | None = None
    ) -> float | None:
        return self.lookup.mean(self.name, stage, metric, policy, level)

    def clean(self, metric: str) -> float | None:
        return self.mean("clean", metric)

    def details(self, kind: type[OwnDetails]) -> OwnDetails | None:
        """From the first seed, which stands for the others in charts and examples."""
        return self.runs[0].details(kind)

    def estimate(
        self, stage: str, metric: str, test: str, at: tuple[str, float] | tuple[()] = ()
    ) -> Estimate | None:
        value = self.mean(stage, metric, *at)
        ends = self.lookup.interval(self.name, stage, metric, *at)
        if value is None or ends is None:
            return None
        return Estimate(value=value, low=ends[0], high=ends[1], test=test)

    def on_each_test(self, rate: str) -> dict[str, Estimate]:
        """A harder test is left out where it has too few flows to go by."""
        harder = {
            "unfamiliar": self.details(UnfamiliarDetails),
            "later": self.details(LaterDetails),
        }
        too_small = {
            test
            for test, one in harder.items()
            if one and (one.flows.benign if rate == "fpr" else one.flows.attack) < FEWEST_FLOWS
        }
        return {
            test: found
            for test, (stage, ending, _) in TESTS.items()
            if test not in too_small and (found := self.estimate(stage, rate + ending, test))
        }

    def worst_rate(self, rate: str) -> Estimate | None:
        return max(self.on_each_test(rate).values(), key=lambda one: one.value, default=None)

    def under_evasion(self, metric: str, *, highest: bool) -> tuple[str | None, float | None]:
        """The worst policy at its largest budget, and its value. Unknown if any policy lacks it."""
        known = {
            one.name: value
            for one in self.policies
            if (value := self.mean("evasion", metric, *one.at_largest_budget)) is not None
        }
        if not known or len(known) < len(self.policies):
            return None, None
        return (max if highest else min)(known.items(), key=lambda pair: pair[1])

    def caught_under_evasion(self, metric: str) -> Estimate | None:
        name = self.under_evasion(metric, highest=False)[0]
        worst = [one.at_largest_budget for one in self.policies if one.name == name]
        return self.estimate("evasion", metric, "distinct", worst[0]) if worst else None
