"""What to do about a detector, in the words of the interface that was called."""

import math
from collections.abc import Sequence

from hedgerow.auditing.figures import DetectorFigures
from hedgerow.auditing.fitness import LEAST_CAUGHT, false_alarm_limit
from hedgerow.auditing.results import Fitness
from hedgerow.auditing.stages.attribution import AttributionDetails
from hedgerow.auditing.stages.clean import CleanDetails
from hedgerow.auditing.stages.hardening import HardeningDetails
from hedgerow.auditing.stages.operating import OperatingDetails
from hedgerow.core.options import option
from hedgerow.core.quantities import percent, rate

MORE_TRAFFIC = (
    "Collect two weeks of traffic or more, as packets or with Zeek's other logs, and audit again."
)
_NAMED_COLUMNS = 4
_USUAL_RATE = 0.01


def most_missed(figures: DetectorFigures) -> str | None:
    tables = [found.classes for run in figures.runs if (found := run.details(CleanDetails))]
    missed = {
        one.name: sum(table.flows[index] - table.alerts[index] for table in tables)
        for index, one in enumerate(figures.results.data.classes)
        if one.attack and all(index < len(table.flows) for table in tables)
    }
    return max(missed, key=missed.__getitem__) if len(missed) > 1 else None


def _leading(columns: Sequence[str], figures: DetectorFigures) -> str:
    """Those that the detector relies on most come first."""
    found = figures.details(AttributionDetails)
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
        else "The built-in detector hardened is made this way. It catches"
    )
    return (
        f"{who} {percent(found.after.recall)} of attacks, evading or not, at "
        f"{rate(found.after.fpr)} false alarms, against {percent(found.before.recall)} at "
        f"{rate(found.before.fpr)} now."
    )


def against_evasion(figures: DetectorFigures) -> str:
    found = figures.details(HardeningDetails)
    if not (found and (found.drop or found.constrain)):
        if figures.clean("recall_proved_rows") is not None:
            return "Against a sender who adapts, rely only on its alerts that are marked as proved."
        return "Collect what a sender cannot undo: the service, and the payload of the answer."
    changes = [f"drop {_leading(found.drop, figures)}"] if found.drop else []
    if found.constrain:
        changes.append(f"let its score only rise with {_leading(found.constrain, figures)}")
    return f"Train it again, and {', and '.join(changes)}. {hardening_cost(found)}"


def _rounded_down(share: float) -> float:
    """To 1, 2 or 5 times a power of ten."""
    decade = math.floor(math.log10(share))
    return max(one for step in (1, 2, 5) if (one := float(f"{step}e{decade}")) <= share)


def _stricter_rate(figures: DetectorFigures, fitness: Fitness) -> float:
    """One at which the worst test should pass, if it stays as many times worse as it is now."""
    usual, worst = figures.clean("fpr") or 0.0, fitness.false_alarms
    if not (usual and worst):
        return _USUAL_RATE
    wanted = min(usual / 2, usual * false_alarm_limit(figures.results) / worst.value)
    return _rounded_down(min(wanted, _USUAL_RATE))


def against_false_alarms(figures: DetectorFigures, fitness: Fitness) -> str:
    if figures.facts.sequential:
        return MORE_TRAFFIC
    stricter, found = _stricter_rate(figures, fitness), figures.details(OperatingDetails)
    if found and stricter < found.lowest_rate:
        return "Train it on more benign flows, from more days and devices."
    caught = figures.lookup.mean(figures.name, "operating", "recall_at_fpr", None, _USUAL_RATE)
    if caught is not None and caught < LEAST_CAUGHT:
        return (
            f"Train it on other flows or columns. A higher threshold will not do: at "
            f"{percent(_USUAL_RATE)} false alarms it catches {percent(caught)} of attacks."
        )
    return f"Raise its threshold: audit again with {option('max_fpr', stricter)}."


def against_misses(figures: DetectorFigures) -> str:
    if figures.facts.sequential:
        return "Pair it with a detector that learns from labelled attacks, such as layered."
    kind = most_missed(figures)
    return (
        f"Train it on more of the attacks that it misses{f', above all {kind}' * bool(kind)}, or "
        "add columns that tell them from benign traffic."
    )


def _to_ship(figures: DetectorFigures, fitness: Fitness) -> str:
    if figures.facts.already_fitted:
        return (
            "Check that it was not trained on these flows, which would flatter it. Then deploy it, "
            f"and audit each later version against it with {option('baseline')}."
        )
    if figures.facts.sequential:
        return "Train it on all of this traffic with hedgerow train, and start hedgerow watch."
    step = "Deploy your estimator, fitted on all of these flows."
    if path := figures.runs[0].model:
        step = f"Deploy {path} from the audit's folder, which is the model that was tested."
    precision, max_fpr = figures.clean("precision_at_attack_rate"), figures.results.settings.max_fpr
    if max_fpr is not None or precision is None or precision >= LEAST_CAUGHT:
        return step
    stricter = option("max_fpr", _stricter_rate(figures, fitness))
    return f"{step} If that is too many alerts a day, first audit again with {stricter}."


def next_step(figures: DetectorFigures, fitness: Fitness) -> str:
    """One step, for the most basic of its failures."""
    fails = fitness.fails
    if fails("regression"):
        return "Keep the baseline. The comparison in the report shows where this one is worse."
    if figures.facts.sequential and {one.check for one in fitness.failures} - {"rule"}:
        return MORE_TRAFFIC
    if fails("too few flows"):
        return "Label more flows of both kinds, and audit again."
    if figures.results.settings.split == "test" and (fails("false alarms") or fails("caught")):
        return (
            "Train on labelled flows from the network that the test flows come from. If it has "
            "none, use the detector novelty, which learns that network's normal traffic."
        )
    if fails("caught"):
        return against_misses(figures)
    if fails("evasion"):
        return against_evasion(figures)
    if fails("false alarms"):
        return against_false_alarms(figures, fitness)
    if fails("other traffic"):
        return f"Audit it on other traffic, with {option('split_time')} or {option('test')}."
    if fails("rule"):
        return "Change the detector or its threshold until your rule holds, or relax the rule."
    return _to_ship(figures, fitness)
