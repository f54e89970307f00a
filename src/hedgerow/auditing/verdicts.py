"""The decision: which detector to ship, if any, what it costs a day, and what to do next."""

from collections.abc import Iterator

from hedgerow.auditing.advice import is_held_back, next_step
from hedgerow.auditing.detector_results import DetectorResults, name_of_test
from hedgerow.auditing.fitness import best_of, fitness_of
from hedgerow.auditing.gateway_verdict import GatewayResults
from hedgerow.auditing.results import Decision, Fitness, Results, Verdict
from hedgerow.auditing.stages.other_traffic import UnseenDetails
from hedgerow.auditing.summary import Lookup
from hedgerow.auditing.weaknesses import GUESSING_BELOW, main_weakness
from hedgerow.core.options import option
from hedgerow.core.quantities import number, percent, rate, roughly
from hedgerow.flows.policies import SENDER

_FAILURES_TOLD = 3


def _verdict(detector: DetectorResults, fitness: Fitness) -> Verdict:
    main, fpr = main_weakness(detector, fitness), detector.clean("fpr")
    policy, asr = detector.under_evasion("asr", highest=True)
    return Verdict(
        detector=detector.name,
        false_alarms_per_10000=None if fpr is None else 1e4 * fpr,
        missed=detector.clean("fnr"),
        evaded=asr,
        evaded_under=policy if asr else None,
        evaded_at_most=detector.under_evasion("asr_upper", highest=True)[1],
        still_caught=detector.under_evasion("recall", highest=False)[1],
        still_caught_proved=detector.under_evasion("recall_proved", highest=False)[1],
        f1=detector.clean("f1"),
        mcc=detector.clean("mcc"),
        weakness=main.finding,
        action=main.action,
        fitness=fitness,
    )


def _nothing_learnable(contenders: list[DetectorResults]) -> str | None:
    """Poor figures say so only of detectors that were trained and tested on this one table."""
    results = contenders[0].results
    trained = [one for one in contenders if not (one.facts.already_fitted or one.facts.sequential)]
    best_mcc = max(one.clean("mcc") or 0.0 for one in contenders)
    if not trained or results.settings.split == "test" or best_mcc >= GUESSING_BELOW:
        return None
    if any(map(is_held_back, contenders)):
        return None
    dropped = [leak.column for leak in results.data.leaks if not leak.is_feature]
    because = (
        f" The label goes with {', '.join(dropped)}, which is not a feature." if dropped else ""
    )
    return (
        "Nothing useful is learnable from these columns: no detector does much better than "
        f"guessing (best MCC {best_mcc:.2f}).{because}"
    )


def _reasons_to_ship(detector: DetectorResults, fitness: Fitness) -> Iterator[str]:
    if gateway := GatewayResults.of(detector):
        yield gateway.reason_to_ship()
    if fitness.caught and fitness.false_alarms:
        yield (
            f"At its worst, it catches {percent(fitness.caught.value)} of attacks and flags "
            f"{rate(fitness.false_alarms.value)} of benign traffic."
        )
    if still := fitness.still_caught:
        proved = fitness.proved and fitness.proved.value
        floor = (
            f"and at least {percent(proved)} is proved"
            if proved
            else "but that is not proved, so a better attack may exist"
        )
        names = [one.name for one in detector.policies]
        how = "" if SENDER in names else f" by the {' or '.join(names)} policy alone"
        yield f"Against a sender who evades{how}, it still catches {percent(still.value)}, {floor}."
    elif not gateway:
        yield "Evasion was not assessed."
    if unseen := detector.details(UnseenDetails):
        worst = min(unseen.classes, key=lambda one: one.caught_unseen)
        yield (
            f"Of a kind of attack that it was not trained on, it may catch as little as "
            f"{percent(worst.caught_unseen)} ({worst.class_name})."
        )


def _reasons_not_to(subject: str, fitness: Fitness) -> list[str]:
    findings = [one.finding for one in fitness.failures[:_FAILURES_TOLD]]
    return [f"{subject} {findings[0]}.", *(f"It also {finding}." for finding in findings[1:])]


def _daily_cost(detector: DetectorResults, fitness: Fitness) -> str | None:
    if gateway := GatewayResults.of(detector):
        return gateway.daily_cost()
    traffic, worst = detector.results.settings.traffic, fitness.false_alarms
    alerts = detector.estimate("clean", "alerts_per_day", "rows")
    precision = detector.estimate("clean", "precision_at_attack_rate", "rows")
    if not (traffic and worst and alerts and precision):
        return None
    volume = {
        "given": "",
        "measured": ", as in this table",
        "assumed": f" (assumed; see {option('flows_per_day')})",
    }[traffic.source]
    cost = (
        f"At {number(traffic.flows_per_day)} flows a day{volume}, with 1 in "
        f"{number(1 / traffic.attack_rate)} an attack, expect {roughly(alerts.value)} alerts a day "
        f"({roughly(alerts.low)} to {roughly(alerts.high)}), {rate(precision.value)} of them real "
        f"({rate(precision.low)} to {rate(precision.high)})."
    )
    if (most := traffic.false_alerts(worst.value)) <= alerts.value:
        return cost
    return f"{cost} At its rate on {name_of_test(worst)}, expect {roughly(most)} false ones."


def _decide(contenders: list[DetectorResults], fitness: dict[str, Fitness]) -> Decision:
    name = best_of({one.name: fitness[one.name] for one in contenders})
    detector, own = next(one for one in contenders if one.name == name), fitness[name]
    step, cost = next_step(detector, own), _daily_cost(detector, own)
    if not own.failures:
        title, reasons = f"Ship {name}", list(_reasons_to_ship(detector, own))
    elif len(contenders) == 1:
        title, reasons = f"Do not ship {name}", _reasons_not_to("It", own)
    else:
        title = "Do not ship any of these detectors"
        reasons = _reasons_not_to(f"The nearest to being fit is {name}, which", own)
    if own.failures and (hopeless := _nothing_learnable(contenders)):
        reasons, step = [hopeless], "Collect other columns, or check the labels."
    return Decision(detector=name, title=title, reasons=reasons, daily_cost=cost, next_step=step)


def with_verdicts(results: Results) -> Results:
    lookup = Lookup(results.summary)
    every = [DetectorResults(one, results, lookup) for one in results.detectors]
    fitness = {one.name: fitness_of(one) for one in every}
    contenders = [one for one in every if one.name != results.settings.baseline]
    # A sequential detector is tested on other rows, so it is not ranked against the rest.
    contenders = [one for one in contenders if not one.facts.sequential] or contenders
    decision = _decide(contenders, fitness)
    return results.model_copy(
        update={
            "headline": " ".join([f"{decision.title}.", *decision.reasons]),
            "verdicts": [_verdict(one, fitness[one.name]) for one in every],
            "recommended": None if fitness[decision.detector].failures else decision.detector,
            "decision": decision,
        }
    )
