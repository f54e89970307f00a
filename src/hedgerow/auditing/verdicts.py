"""Each detector's result in plain words: its headline figures, its main weakness, what to do."""

from collections.abc import Iterator
from typing import NamedTuple

from hedgerow.auditing.facts import deciding_policies
from hedgerow.auditing.results import DetectorFacts, Results, Verdict
from hedgerow.auditing.stages.clean import CleanDetails
from hedgerow.auditing.stages.evasion import EvasionDetails
from hedgerow.auditing.stages.hosts import HostDetails
from hedgerow.auditing.summary import Lookup
from hedgerow.core.quantities import number, percent
from hedgerow.threat.wording import ACTION_NAMES

GUESSING_BELOW = 0.2  # MCC
_NEGLIGIBLE = 0.02
_COSTLY_PROOF = 0.1  # MCC given up against the same detector without a proof


class _Weakness(NamedTuple):
    severity: float  # roughly the share of the detector's use that it takes away
    finding: str
    action: str


class _DetectorReview:
    def __init__(self, detector: DetectorFacts, results: Results) -> None:
        self.name, self.twin = detector.name, detector.unproved_twin
        self.results, self.lookup = results, Lookup(results.summary)
        self.runs, self.policies = results.runs_of(self.name), deciding_policies(results.policies)

    def clean(self, metric: str) -> float | None:
        return self.lookup.mean(self.name, "clean", metric)

    def at_largest(self, metric: str) -> dict[str, float | None]:
        return {
            policy.name: self.lookup.mean(
                self.name, "evasion", metric, policy.name, policy.budgets[-1].level
            )
            for policy in self.policies
        }

    def worst(self, metric: str, *, highest: bool) -> tuple[str | None, float | None]:
        """Over the policies, at their largest budgets. Unknown if any policy lacks it."""
        known = {
            name: value for name, value in self.at_largest(metric).items() if value is not None
        }
        if not known or len(known) < len(self.policies):
            return None, None
        return (max if highest else min)(known.items(), key=lambda pair: pair[1])

    def _most_missed(self) -> str:
        tables = [found.classes for run in self.runs if (found := run.details(CleanDetails))]
        missed = {
            one.name: sum(table.flows[index] - table.alerts[index] for table in tables)
            for index, one in enumerate(self.results.data.classes)
            if one.attack and all(index < len(table.flows) for table in tables)
        }
        return f", most of all {max(missed, key=missed.__getitem__)}" if len(missed) > 1 else ""

    def _evasion(self) -> Iterator[_Weakness]:
        policy, asr = self.worst("asr", highest=True)
        if policy and asr:
            evasions = [
                found.policies[policy]
                for run in self.runs
                if (found := run.details(EvasionDetails)) and policy in found.policies
            ]
            changes = [example.change for one in evasions for example in one.examples]
            example = f" For one of them it is enough to {changes[0]}." if changes else ""
            action, share = next(
                (pair for one in evasions for pair in (one.enough_alone or {}).items()), ("", 0)
            )
            if share:
                alone = ACTION_NAMES[action].capitalize()
                example = f" {alone} alone gets {percent(share)} past.{example}"
            yield _Weakness(
                asr,
                f"Under the {policy} policy, {percent(asr)} of the attacks that it detects can "
                f"evade it.{example}",
                "Rely only on its alerts marked as proved against a sender who adapts."
                if self.clean("recall_proved_rows") is not None
                else "Use layered or hardened, or stop it relying on columns that the sender sets.",
            )

    def _splitting(self) -> Iterator[_Weakness]:
        for policy in (one for one in self.results.policies if not one.provable):
            most = policy.budgets[-1]
            if asr := self.lookup.mean(self.name, "evasion", "asr", policy.name, most.level):
                yield _Weakness(
                    asr / 2,  # not every attack still works in pieces
                    f"Cutting a flow into up to {most.name} gets {percent(asr)} of the attacks "
                    "that it detects past it. No proof covers that.",
                    "Pair it with a detector that follows each device over time, such as novelty.",
                )

    def _noise(self) -> Iterator[_Weakness]:
        for policy in (one for one in self.results.policies if one.noise):
            before, after = (
                self.lookup.mean(self.name, "noise", "fpr", policy.name, policy.noise[index].level)
                for index in (0, -1)
            )
            if before is not None and after is not None and after > 1.5 * before:
                yield _Weakness(
                    2 * (after - before),
                    f"Noise in the {policy.name} columns raises its false alarms from "
                    f"{percent(before)} to {percent(after)} of benign flows.",
                    "Train on traffic from bad-link days too, and recheck the threshold when "
                    "links change.",
                )

    def _hosts(self) -> Iterator[_Weakness]:
        named = next(
            (found.columns for run in self.runs if (found := run.details(HostDetails))), []
        )
        for rate, words in (("fpr", "false alarms"), ("fnr", "misses")):
            own, other = (
                self.lookup.mean(self.name, "hosts", f"{rate}_{whose}_hosts")
                for whose in ("own", "other")
            )
            if own is not None and other is not None:
                yield _Weakness(
                    other - own,
                    f"It leans on columns that name this capture's hosts ({', '.join(named)}). "
                    f"With other hosts its {words} rise from {percent(own)} to {percent(other)}.",
                    "Train it again with those columns ignored.",
                )

    def _leakage(self) -> Iterator[_Weakness]:
        leak, floor = (
            self.lookup.mean(self.name, "privacy", metric)
            for metric in ("reconstruction_r2", "reconstruction_r2_floor")
        )
        if leak is not None and floor is not None:
            yield _Weakness(
                leak - floor,
                f"Its code gives the flow back with R² {leak:.2f}; the class alone gives "
                f"{floor:.2f}.",
                "Do not share its codes. Use private.",
            )

    def weaknesses(self) -> Iterator[_Weakness]:
        mcc, fpr, fnr = (self.clean(metric) or 0.0 for metric in ("mcc", "fpr", "fnr"))
        unproved = self.lookup.mean(self.twin, "clean", "mcc") if self.twin else None
        if unproved and unproved - mcc > _COSTLY_PROOF:
            yield _Weakness(
                11,
                f"Its policies leave it too little to learn from: MCC {mcc:.2f}, against "
                f"{self.twin}'s {unproved:.2f}.",
                "Declare any column of unknown meaning, and collect what a sender cannot undo: "
                "the service, and the payload of the answer.",
            )
        if mcc < GUESSING_BELOW and self.clean("fnr") is not None:
            yield _Weakness(
                10, f"It is little better than guessing (MCC {mcc:.2f}).", "Do not deploy it."
            )
        yield _Weakness(
            4 * fpr,
            f"It raises {number(round(1e4 * fpr))} false alarms for every 10,000 benign flows.",
            "Limit them to a rate that you can handle (--max-fpr, or max_fpr= in Python), and "
            "audit again to see what it then misses.",
        )
        yield _Weakness(
            2 * fnr,
            f"It misses {percent(fnr)} of attacks{self._most_missed()}.",
            "See its misses under Hard cases.",
        )
        if (rows := self.clean("fnr_rows") or 0.0) > 2 * fnr:
            yield _Weakness(
                2 * rows,
                f"With duplicates counted it misses {percent(rows)} of attack rows: a few common "
                "flows get past it.",
                "Pair it with a detector that catches those flows, as layered does.",
            )
        if (without := self.lookup.mean(self.name, "shortcut", "mcc")) is not None:
            yield _Weakness(
                mcc - without,
                "It leans on columns that nearly give the label: without them MCC falls from "
                f"{mcc:.2f} to {without:.2f}.",
                "Check whether those columns are artefacts of the capture.",
            )
        yield from self._leakage()
        yield from self._evasion()
        yield from self._splitting()
        yield from self._hosts()
        yield from self._noise()

    def verdict(self) -> Verdict:
        main = max(self.weaknesses())
        if main.severity < _NEGLIGIBLE:
            main = _Weakness(
                0,
                "None stood out in the stages that were run.",
                "Confirm it on flows from another week or site (--test, or test= in Python).",
            )
        fpr, (policy, asr) = self.clean("fpr"), self.worst("asr", highest=True)
        return Verdict(
            detector=self.name,
            false_alarms_per_10000=None if fpr is None else 1e4 * fpr,
            missed=self.clean("fnr"),
            evaded=asr,
            evaded_under=policy if asr else None,
            evaded_at_most=self.worst("asr_upper", highest=True)[1],
            still_caught=self.worst("recall", highest=False)[1],
            still_caught_proved=self.worst("recall_proved", highest=False)[1],
            f1=self.clean("f1"),
            mcc=self.clean("mcc"),
            weakness=main.finding,
            action=main.action,
        )


def _merit(verdict: Verdict) -> tuple[float, float]:
    """Attacks caught as they come and under evasion, by proof if any, less the false alarms."""
    missed = verdict.missed or 0
    known = (verdict.still_caught_proved, verdict.still_caught, 1 - missed)
    caught = next(share for share in known if share is not None)
    fpr = (verdict.false_alarms_per_10000 or 0) / 1e4
    return round((1 - missed + caught) / 2 - 2 * fpr, 2), -missed


def _nothing_learnable(best_mcc: float, results: Results) -> str:
    dropped = [leak.column for leak in results.data.leaks if not leak.is_feature]
    because = (
        f" The label goes with {', '.join(dropped)}, which is not a feature." if dropped else ""
    )
    return (
        "Nothing useful is learnable from these columns: no detector does much better than "
        f"guessing (best MCC {best_mcc:.2f}).{because}"
    )


def _headline(verdicts: list[Verdict], results: Results) -> str:
    # A sequential detector is tested on other rows, and one fitted elsewhere says nothing of these.
    alike = [one for one in results.detectors if not one.sequential]
    verdicts = [one for one in verdicts if one.detector in {d.name for d in alike}] or verdicts
    best_mcc = max(verdict.mcc or 0.0 for verdict in verdicts)
    if best_mcc < GUESSING_BELOW and not all(one.already_fitted for one in alike):
        return _nothing_learnable(best_mcc, results)
    best = max(verdicts, key=_merit)
    lead = f"The detector {best.detector}"
    if len(verdicts) > 1:
        lead = f"The detector that holds up best is {best.detector}. It"
    caught = (
        "met no attack" if best.missed is None else f"catches {percent(1 - best.missed)} of attacks"
    )
    alarms = number(round(best.false_alarms_per_10000 or 0))
    text = f"{lead} {caught}, with {alarms} false alarms per 10,000 benign flows."
    if best.still_caught is None:
        return f"{text} Evasion was not assessed."
    proved = best.still_caught_proved
    floor = "with no proof" if proved is None else f"and {percent(proved)} is proved"
    still = percent(best.still_caught)
    return f"{text} Against a sender who tries to evade, it still catches {still}, {floor}."


def with_verdicts(results: Results) -> Results:
    verdicts = [_DetectorReview(one, results).verdict() for one in results.detectors]
    return results.model_copy(
        update={"headline": _headline(verdicts, results), "verdicts": verdicts}
    )
