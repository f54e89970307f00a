"""Each detector's main weakness in plain words, and what to do about it."""

from collections.abc import Iterator
from typing import NamedTuple

from hedgerow.auditing import advice
from hedgerow.auditing.detector_results import DetectorResults, name_of_test
from hedgerow.auditing.results import Fitness
from hedgerow.auditing.stages.evasion import EvasionDetails
from hedgerow.auditing.stages.hosts import HostDetails
from hedgerow.core.options import option
from hedgerow.core.quantities import number, percent
from hedgerow.threat.wording import ACTION_NAMES

GUESSING_BELOW = 0.2  # MCC
_NEGLIGIBLE = 0.02
_GUESSING, _NOTHING_TO_LEARN_FROM = 10, 11  # severities above any that is measured
_COSTLY_PROOF = 0.1  # MCC given up against the same detector without a proof


class Weakness(NamedTuple):
    severity: float  # roughly the share of the detector's use that it takes away
    finding: str
    action: str


class _DetectorReview:
    def __init__(self, detector: DetectorResults, fitness: Fitness) -> None:
        self.detector, self.fitness, self.clean = detector, fitness, detector.clean

    def _evasion(self) -> Iterator[Weakness]:
        policy, asr = self.detector.under_evasion("asr", highest=True)
        if policy and asr:
            evasions = [
                found.policies[policy]
                for run in self.detector.runs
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
            yield Weakness(
                asr,
                f"Under the {policy} policy, {percent(asr)} of the attacks that it detects can "
                f"evade it.{example}",
                advice.against_evasion(self.detector),
            )

    def _splitting(self) -> Iterator[Weakness]:
        for policy in (one for one in self.detector.results.policies if not one.provable):
            most = policy.budgets[-1]
            if asr := self.detector.mean("evasion", "asr", policy.name, most.level):
                yield Weakness(
                    asr / 2,  # not every attack still works in pieces
                    f"Cutting a flow into up to {most.name} gets {percent(asr)} of the attacks "
                    "that it detects past it. No proof covers that.",
                    advice.AGAINST_SPLITTING,
                )

    def _noise(self) -> Iterator[Weakness]:
        for policy in (one for one in self.detector.results.policies if one.noise):
            before, after = (
                self.detector.mean("noise", "fpr", policy.name, policy.noise[index].level)
                for index in (0, -1)
            )
            if before is not None and after is not None and after > 1.5 * before:
                yield Weakness(
                    2 * (after - before),
                    f"Noise in the {policy.name} columns raises its false alarms from "
                    f"{percent(before)} to {percent(after)} of benign flows.",
                    "Train on traffic from bad-link days too, and recheck the threshold when "
                    "links change.",
                )

    def _hosts(self) -> Iterator[Weakness]:
        each_seed = (run.details(HostDetails) for run in self.detector.runs)
        named = next((found.columns for found in each_seed if found), [])
        for rate, words in (("fpr", "false alarms"), ("fnr", "misses")):
            own, other = (
                self.detector.mean("hosts", f"{rate}_{whose}_hosts") for whose in ("own", "other")
            )
            if own is not None and other is not None:
                yield Weakness(
                    other - own,
                    f"It leans on columns that name this capture's hosts ({', '.join(named)}). "
                    f"With other hosts its {words} rise from {percent(own)} to {percent(other)}.",
                    "Train it again with those columns ignored.",
                )

    def _leakage(self) -> Iterator[Weakness]:
        leak, floor = (
            self.detector.mean("privacy", metric)
            for metric in ("reconstruction_r2", "reconstruction_r2_floor")
        )
        if leak is not None and floor is not None:
            yield Weakness(
                leak - floor,
                f"Its code gives the flow back with R² {leak:.2f}; the class alone gives "
                f"{floor:.2f}.",
                "Do not share its codes. Use private.",
            )

    def weaknesses(self) -> Iterator[Weakness]:
        mcc, fnr = (self.clean(metric) or 0.0 for metric in ("mcc", "fnr"))
        twin = self.detector.facts.unproved_twin
        unproved = self.detector.lookup.mean(twin, "clean", "mcc") if twin else None
        if unproved and unproved - mcc > _COSTLY_PROOF:
            yield Weakness(
                _NOTHING_TO_LEARN_FROM,
                f"Its policies leave it too little to learn from: MCC {mcc:.2f}, against "
                f"{twin}'s {unproved:.2f}.",
                "Declare any column of unknown meaning, and collect what a sender cannot undo: "
                "the service, and the payload of the answer.",
            )
        is_guessing = mcc < GUESSING_BELOW and not advice.is_held_back(self.detector)
        if is_guessing and self.clean("fnr") is not None:
            yield Weakness(
                _GUESSING,
                f"It is little better than guessing (MCC {mcc:.2f}).",
                "Do not deploy it.",
            )
        if alarms := self.fitness.false_alarms:
            yield Weakness(
                4 * alarms.value,
                f"It raises {number(round(1e4 * alarms.value))} false alarms for every 10,000 "
                f"benign flows, on {name_of_test(alarms)}.",
                advice.against_false_alarms(self.detector, self.fitness),
            )
        for missed in self.detector.on_each_test("fnr").values():
            if missed.test != "rows":
                yield Weakness(
                    2 * missed.value,
                    f"It misses {percent(missed.value)} of attacks, on {name_of_test(missed)}.",
                    advice.against_misses(self.detector),
                )
        if (rows := self.clean("fnr_rows") or 0.0) > 2 * fnr:
            yield Weakness(
                2 * rows,
                f"With duplicates counted it misses {percent(rows)} of attack rows: a few common "
                "flows get past it.",
                "Pair it with a detector that catches those flows, as layered does.",
            )
        if (without := self.detector.mean("shortcut", "mcc")) is not None:
            yield Weakness(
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


def main_weakness(detector: DetectorResults, fitness: Fitness) -> Weakness:
    main = max(_DetectorReview(detector, fitness).weaknesses())
    if main.severity >= _NEGLIGIBLE:
        return main
    return Weakness(
        0,
        "None stood out in the stages that were run.",
        f"Confirm it on flows from another week or site, with {option('test')}.",
    )
