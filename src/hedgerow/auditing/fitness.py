"""The rule for being fit to ship, and the choice among detectors. See docs/verdict.md."""

from collections.abc import Iterator, Mapping

from hedgerow.auditing.comparison import MEASURES
from hedgerow.auditing.detector_results import (
    FEWEST_FLOWS,
    DetectorResults,
    complement,
    name_of_test,
)
from hedgerow.auditing.gateway_verdict import GatewayResults
from hedgerow.auditing.results import Estimate, Failure, Fitness, Results
from hedgerow.auditing.stages.clean import CleanDetails
from hedgerow.core.quantities import percent, rate

MOST_FALSE_ALARMS = 0.05
LEAST_CAUGHT = 0.5


def false_alarm_limit(results: Results) -> float:
    """Whoever asks for a higher rate can live with it."""
    return max(MOST_FALSE_ALARMS, results.settings.max_fpr or 0)


def _poor_figures(found: Fitness, limit: float) -> Iterator[Failure]:
    if (alarms := found.false_alarms) and alarms.value > limit:
        yield Failure(
            check="false alarms",
            finding=f"flags {rate(alarms.value)} of benign traffic on {name_of_test(alarms)}, "
            f"where the limit is {percent(limit)}",
        )
    if (caught := found.caught) and caught.value < LEAST_CAUGHT:
        yield Failure(
            check="caught",
            finding=f"misses {percent(1 - caught.value)} of attacks on {name_of_test(caught)}",
        )
    elif (still := found.still_caught) and still.value < LEAST_CAUGHT:
        left = f"only {percent(still.value)} of" if still.value else "none of the"
        yield Failure(
            check="evasion", finding=f"catches {left} attacks once their sender tries to evade it"
        )


def _missing_evidence(detector: DetectorResults) -> Iterator[Failure]:
    results, clean = detector.results, detector.details(CleanDetails)
    by_class = list(zip(results.data.classes, clean.classes.flows if clean else (), strict=False))
    for is_attack, label in ((False, "benign"), (True, "attack")):
        if (flows := sum(n for one, n in by_class if one.attack == is_attack)) < FEWEST_FLOWS:
            yield Failure(
                check="too few flows", finding=f"was tested on only {flows} {label} flows"
            )
            return
    is_trained_here = not (detector.facts.already_fitted or detector.facts.sequential)
    is_random = results.settings.split == "random"
    if is_trained_here and is_random and "later" not in detector.on_each_test("fpr"):
        yield Failure(check="other traffic", finding="was not tested on later or separate traffic")


def _failed_gates(detector: DetectorResults) -> Iterator[Failure]:
    for one in detector.results.comparisons:
        if one.detector == detector.name and one.regressed:
            yield Failure(
                check="regression",
                finding=f"has more {MEASURES[one.measure]} than the baseline "
                f"({rate(one.value)} against {rate(one.baseline)})",
            )
    for rule in detector.results.requirements:
        if rule.detector == detector.name and not rule.passed:
            yield Failure(check="rule", finding=f"fails your rule {rule.rule}")


def _lowest(*estimates: Estimate | None) -> Estimate | None:
    return min(filter(None, estimates), key=lambda one: one.value, default=None)


def _proved(detector: DetectorResults, caught: Estimate | None) -> Estimate | None:
    """Unknown where a harder test lost more than the proof did, but did not say which alerts."""
    if not (found := detector.caught_under_evasion("recall_proved")):
        return None
    if detector.under_evasion("asr_upper", highest=True)[1] == 0:
        return _lowest(found, caught)
    lowest = _lowest(found, *detector.on_each_test("recall_proved").values())
    return lowest if _lowest(lowest, caught) is lowest else None


def fitness_of(detector: DetectorResults) -> Fitness:
    missed, still = detector.worst_rate("fnr"), detector.caught_under_evasion("recall")
    caught = complement(missed) if missed else None
    found = Fitness(
        failures=[],
        false_alarms=detector.worst_rate("fpr"),
        caught=caught,
        # Evasion is tried on the test flows only. It cannot leave more than a harder test does.
        still_caught=_lowest(still, caught) if still else None,
        proved=_proved(detector, caught),
    )
    poor = _poor_figures(found, false_alarm_limit(detector.results))
    gateway = GatewayResults.of(detector)  # its attacks are planted, so it needs none labelled
    others = gateway.failures() if gateway else _missing_evidence(detector)
    failures = [*_failed_gates(detector), *poor, *others]
    return found.model_copy(update={"failures": failures})


def _measured(one: Fitness) -> tuple[float, float, float]:
    """Higher is better in each."""
    caught = one.caught.value if one.caught else 0.0
    alarms = one.false_alarms.value if one.false_alarms else 1.0
    return -alarms, caught, one.still_caught.value if one.still_caught else caught


def _beats(one: Fitness, other: Fitness) -> bool:
    pairs = list(zip(_measured(one), _measured(other), strict=True))
    return all(a >= b for a, b in pairs) and any(a > b for a, b in pairs)


def _merit(one: Fitness) -> float:
    less_alarms, caught, still_caught = _measured(one)
    return (caught + still_caught + (one.proved.value if one.proved else 0)) / 3 + 2 * less_alarms


def best_of(detectors: Mapping[str, Fitness]) -> str:
    """Of those that fail the fewest checks. A proof cannot save one that another beats outright."""
    failed = {name: len({f.check for f in one.failures}) for name, one in detectors.items()}
    nearest = {name: one for name, one in detectors.items() if failed[name] == min(failed.values())}
    unbeaten = [
        name for name, one in nearest.items() if not any(_beats(o, one) for o in nearest.values())
    ]
    return max(unbeaten, key=lambda name: _merit(detectors[name]))
