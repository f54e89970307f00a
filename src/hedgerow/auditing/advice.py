"""What to do about a detector, in the words of the interface that was called."""

from collections.abc import Sequence

from hedgerow.auditing.detector_results import DetectorResults
from hedgerow.auditing.fitness import LEAST_CAUGHT, false_alarm_limit
from hedgerow.auditing.results import Fitness
from hedgerow.auditing.stages.attribution import AttributionDetails
from hedgerow.auditing.stages.clean import CleanDetails
from hedgerow.auditing.stages.hardening import HardeningDetails
from hedgerow.auditing.stages.privacy import PrivacyDetails
from hedgerow.core.options import option
from hedgerow.core.quantities import percent, rate
from hedgerow.flows.roles import TEST_SHARE
from hedgerow.model.thresholds import lowest_rate

MORE_TRAFFIC = (
    "Collect two weeks of traffic or more, as packets or with Zeek's other logs, and audit again."
)
AGAINST_SPLITTING = "Pair it with a detector that follows each device over time, such as novelty."
_COLLECT = "Collect what a sender cannot undo: the service, and the payload of the answer."
_NAMED_COLUMNS = 4
_USUAL_RATE = 0.01
_FAR_OVER = 2  # times the limit on false alarms
_LEAST_PRECISION = 0.5  # below it, most alerts are false
_SOUND_AUC = 0.9
_ROUND_RATES = [float(f"{step}e-{decade}") for decade in range(2, 7) for step in (5, 2, 1)]


def _most_missed(detector: DetectorResults) -> str | None:
    tables = [found.classes for run in detector.runs if (found := run.details(CleanDetails))]
    missed = {
        one.name: sum(table.flows[index] - table.alerts[index] for table in tables)
        for index, one in enumerate(detector.results.data.classes)
        if one.attack and all(index < len(table.flows) for table in tables)
    }
    return max(missed, key=missed.__getitem__) if len(missed) > 1 else None


def _leading(columns: Sequence[str], detector: DetectorResults) -> str:
    """Those that the detector relies on most come first."""
    found = detector.details(AttributionDetails)
    relied_on = [one.name for one in found.columns if one.name in columns] if found else []
    names = list(dict.fromkeys([*relied_on, *columns]))
    if len(names) > _NAMED_COLUMNS + 1:
        names[_NAMED_COLUMNS:] = [f"{len(names) - _NAMED_COLUMNS} more columns"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def hardening_cost(found: HardeningDetails) -> str:
    if not (found.before and found.after):
        return f"The cost of that is not known: {found.obstacle}."
    who = (
        "hedgerow.harden(estimator, flows) does this. Your model then catches"
        if found.is_own_estimator
        else "hedgerow.harden does this to your own trees. The built-in detector hardened is made "
        "this way, and catches"
    )
    return (
        f"{who} {percent(found.after.recall)} of attacks, evading or not, at "
        f"{rate(found.after.fpr)} false alarms, against {percent(found.before.recall)} at "
        f"{rate(found.before.fpr)} now."
    )


def against_evasion(detector: DetectorResults) -> str:
    found = detector.details(HardeningDetails)
    if not any(one.provable for one in detector.policies):
        return AGAINST_SPLITTING
    if not (found and (found.drop or found.constrain)):
        if detector.clean("recall_proved_rows") is not None:
            return "Against a sender who adapts, rely only on its alerts that are marked as proved."
        return _COLLECT
    after, too_many = found.after, _FAR_OVER * false_alarm_limit(detector.results)
    if after and (after.recall < LEAST_CAUGHT or after.fpr > too_many):
        layered = "Audit the detector layered, which puts a hardened model beside an ordinary one."
        step = _COLLECT if detector.clean("recall_proved_rows") is not None else layered
        return (
            f"{step} Hardening alone will not do: it catches {percent(after.recall)} of attacks, "
            f"at {rate(after.fpr)} false alarms."
        )
    changes = [f"drop {_leading(found.drop, detector)}"] if found.drop else []
    if found.constrain:
        changes.append(f"let its score only rise with {_leading(found.constrain, detector)}")
    return f"Train it again, and {', and '.join(changes)}. {hardening_cost(found)}"


def _lowest_max_fpr(detector: DetectorResults) -> float:
    """One that an audit of these rows would accept, for a detector of up to two thresholds."""
    split = detector.results.splits[0]
    roles = (split.fit, split.selection, split.calibration, split.threshold)
    flows = sum(one.benign for one in roles) or int((1 - TEST_SHARE) * split.test.benign)
    return lowest_rate(flows, heads=2)


def _stricter_rate(detector: DetectorResults, fitness: Fitness) -> float | None:
    """One at which the worst test should pass, if it stays as many times worse as it is now."""
    usual, worst = detector.clean("fpr"), fitness.false_alarms
    if not (usual and worst):
        return None
    wanted = usual * min(0.5, false_alarm_limit(detector.results) / worst.value)
    lowest = _lowest_max_fpr(detector)
    return next((one for one in _ROUND_RATES if lowest <= one <= wanted), None)


def against_false_alarms(detector: DetectorResults, fitness: Fitness) -> str:
    if detector.facts.sequential:
        return MORE_TRAFFIC
    if not (stricter := _stricter_rate(detector, fitness)):
        return "Train it on more benign flows, from more days and devices."
    caught = detector.mean("operating", "recall_at_fpr", None, _USUAL_RATE)
    if stricter <= _USUAL_RATE and caught is not None and caught < LEAST_CAUGHT:
        return (
            f"Train it on other flows or columns. A higher threshold will not do: at "
            f"{percent(_USUAL_RATE)} false alarms it catches {percent(caught)} of attacks."
        )
    return f"Raise its threshold: audit again with {option('max_fpr', stricter)}."


def _ranks_well(detector: DetectorResults) -> bool:
    return (detector.clean("auc") or 0.0) >= _SOUND_AUC


def is_held_back(detector: DetectorResults) -> bool:
    """Whether its scores are sound, and the threshold that was asked for loses the attacks."""
    settings = detector.results.settings
    is_asked = settings.max_fpr is not None or settings.threshold is not None
    return is_asked and _ranks_well(detector) and (detector.clean("recall") or 0.0) < LEAST_CAUGHT


def against_misses(detector: DetectorResults) -> str:
    if detector.facts.sequential:
        return "Pair it with a detector that learns from labelled attacks, such as layered."
    if is_held_back(detector):
        change = f"Lower {option('threshold')}"
        if detector.results.settings.max_fpr is not None:
            change = f"Give more benign flows, or raise {option('max_fpr')}"
        return f"{change}. Its scores tell attacks apart, but few reach the threshold."
    kind = _most_missed(detector)
    above_all = f", above all {kind}" if kind else ""
    return (
        f"Train it on more of the attacks that it misses{above_all}, or "
        "add columns that tell them from benign traffic."
    )


def _deploying_fitted(detector: DetectorResults) -> str:
    settings, clean = detector.results.settings, detector.details(CleanDetails)
    check = "Check that it was not trained on these flows, which would flatter it. Then deploy it"
    if not clean or (settings.max_fpr is None and settings.threshold is None):
        return f"{check}, and audit each later version against it with {option('baseline')}."
    return (
        f"{check} to alert where its score for an attack is at least {clean.cost.threshold}. "
        "These figures do not hold at its own threshold. A Hedgerow model has to be trained "
        f"again, with {option('max_fpr', settings.max_fpr)}."
    )


def _to_ship(detector: DetectorResults, fitness: Fitness) -> str:
    if detector.facts.already_fitted:
        return _deploying_fitted(detector)
    if detector.facts.sequential:
        return "Train it on all of this traffic with hedgerow train, and start hedgerow watch."
    if not (path := detector.runs[0].model):
        return (
            "Fit your estimator, and audit the fitted model on other flows before you deploy it. "
            "Here the audit set its threshold, so its own predictions will differ."
        )
    step = f"Deploy {path} from the audit's folder, which is the model that was tested."
    precision, max_fpr = (
        detector.clean("precision_at_attack_rate"),
        detector.results.settings.max_fpr,
    )
    is_noisy = max_fpr is None and precision is not None and precision < _LEAST_PRECISION
    if not (is_noisy and (stricter := _stricter_rate(detector, fitness))):
        return step
    again = option("max_fpr", stricter)
    return f"{step} If that is too many alerts a day, first audit again with {again}."


def next_step(detector: DetectorResults, fitness: Fitness) -> str:
    """One step, for the most basic of its failures."""
    fails = fitness.fails
    if fails("regression"):
        return "Keep the baseline. The comparison in the report shows where this one is worse."
    if detector.facts.sequential and {one.check for one in fitness.failures} - {"rule"}:
        return MORE_TRAFFIC
    sent = (code := detector.details(PrivacyDetails)) and code.truth_probability
    if sent and fails("false alarms") and 1 - sent > false_alarm_limit(detector.results):
        return (
            f"Its noise falsifies {percent(1 - sent)} of records. Raise private.epsilon, or use "
            "its codes only to count classes across farms."
        )
    if fails("too few flows"):
        return "Label more flows of both kinds, and audit again."
    is_poor = (fails("false alarms") and not _ranks_well(detector)) or (
        fails("caught") and not is_held_back(detector)
    )
    if detector.results.settings.split == "test" and is_poor:
        return (
            "Train on labelled flows from the network that the test flows come from. If it has "
            "none, use the detector novelty, which learns that network's normal traffic."
        )
    if fails("caught"):
        return against_misses(detector)
    if fails("evasion"):
        return against_evasion(detector)
    if fails("false alarms"):
        return against_false_alarms(detector, fitness)
    if fails("other traffic"):
        return f"Audit it on other traffic, with {option('split_time')} or {option('test')}."
    if fails("rule"):
        return "Change the detector or its threshold until your rule holds, or relax the rule."
    return _to_ship(detector, fitness)
