"""What an observer learns from the model file, and from the shared code."""

from dataclasses import dataclass, replace

import numpy as np

from hedgerow.auditing.findings import Details, Findings
from hedgerow.auditing.stages import membership
from hedgerow.auditing.stages.contract import StageInput
from hedgerow.auditing.stages.observers import Recovery, Secrets, observe
from hedgerow.core.validation import StrictModel
from hedgerow.flows.rows import Rows
from hedgerow.sharing.coder import Coder

KNOWN_PAIRS = 2_000
EPSILONS = (0.5, 1.0, 2.0, 4.0, 8.0)
# Rows that an observer with the encoder runs it on, and victims, for each of the effort's
# explained rows. They shrink with it in a quick audit.
_ENCODED_FOR_EACH, _VICTIMS_FOR_EACH = 15, 5
_CODE_METRICS = tuple(
    figure + side
    for figure in ("reconstruction_r2", "device_accuracy")
    for side in ("", "_floor", "_ceiling")
)
METRICS = (*_CODE_METRICS, *membership.METRICS)


class TradeOff(StrictModel):
    epsilon: float | None
    truth_probability: float | None
    accuracy: float
    fpr: float | None
    reconstruction_r2: float
    device_accuracy: float | None


class ObserverResult(StrictModel):
    observer: str
    rows: int
    learner: str
    reconstruction_r2: float
    device_accuracy: float | None


class ColumnRecovery(StrictModel):
    column: str
    encoded: bool
    r2: float
    floor: float
    ceiling: float
    learner: str


class PrivacyDetails(Details):
    epsilon: float | None
    symbols: int | None
    truth_probability: float | None
    strongest_learner: str
    victim_rows: int
    observers: list[ObserverResult]
    columns: list[ColumnRecovery]
    constant_columns: list[str]
    points: list[TradeOff]


@dataclass(frozen=True)
class _PrivacyTest:
    """Every array here has the studied rows first, and then the victims."""

    case: StageInput
    coder: Coder
    victims: Rows
    secrets: Secrets

    def leaks(self, shared: np.ndarray) -> dict[str, Recovery]:
        """What each observer recovers."""
        few, all_ = min(KNOWN_PAIRS, self.secrets.known), self.secrets.known
        found = {
            rows: observe(shared, self.secrets, rows, self.case.job.seed) for rows in {few, all_}
        }
        return {"known pairs": found[few], "runs the encoder": found[all_]}

    def send(self, code: np.ndarray, epsilon: float | None) -> tuple[TradeOff, dict[str, Recovery]]:
        """Leakage against accuracy, for the code as the service receives it."""
        truth = None
        if epsilon and self.coder.mechanism:
            mechanism = replace(self.coder.mechanism, epsilon=epsilon)
            code, truth = mechanism(code, self.case.rng("sent")), mechanism.truth_probability
        verdicts = self.case.model.judge_codes(code[self.secrets.known :])
        leaks, benign = self.leaks(code), ~self.victims.attack
        best = Recovery.of_all(leaks.values())
        point = TradeOff(
            epsilon=epsilon,
            truth_probability=truth,
            accuracy=float((verdicts.class_index == self.victims.class_index).mean()),
            fpr=float(verdicts.alert[benign].mean()) if benign.any() else None,
            reconstruction_r2=best.mean_r2,
            device_accuracy=best.devices_named,
        )
        return point, leaks

    def by_column(self, leak: Recovery, floor: Recovery, ceiling: Recovery) -> list[ColumnRecovery]:
        encoded = self.case.model.facts().selected_columns or ()
        return [
            ColumnRecovery(
                column=name,
                encoded=name in encoded,
                r2=float(leak.by_column[index]),
                floor=float(floor.by_column[index]),
                ceiling=float(ceiling.by_column[index]),
                learner=leak.learners[leak.r2[:, index].argmax()],
            )
            for index, name in enumerate(self.secrets.spans)
        ]


def _assess_code(case: StageInput) -> Findings:
    """Observers study training flows, and are scored on distinct test flows."""
    coder, columns = case.model.coder(), case.model.schema.columns
    if coder is None:
        return Findings()
    size = case.effort.explained_rows
    studied = case.sample(case.job.roles.fit, max(KNOWN_PAIRS, _ENCODED_FOR_EACH * size), "studied")
    victims = case.sample(case.test, max(KNOWN_PAIRS, _VICTIMS_FOR_EACH * size), "victims")
    both = studied.joined(victims)
    secrets = Secrets.of(both.frame, len(studied), columns, case.device_column)
    if not secrets.spans:
        return Findings(notes=["Privacy was not assessed: no column varies among the test flows."])

    trial, code = _PrivacyTest(case, coder, victims, secrets), coder.code(both.frame)
    epsilon = coder.mechanism.epsilon if coder.mechanism else None
    point, leaks = trial.send(code, epsilon)
    others = [trial.send(code, level)[0] for level in EPSILONS if epsilon and level != epsilon]
    leak = Recovery.of_all(leaks.values())
    floor = Recovery.of_all(trial.leaks(both.class_index.astype(int)[:, None]).values())
    # Whoever has the columns can work out the code too.
    with_columns = case.job.once(
        ("observer of the columns", *columns),
        lambda job: observe(secrets.values, secrets, len(studied), job.seed),
    )
    ceiling = Recovery.of_all([with_columns, leak])

    findings = Findings()
    findings.add(leak.figures() | floor.figures("_floor") | ceiling.figures("_ceiling"))
    findings.details = PrivacyDetails(
        epsilon=epsilon,
        symbols=coder.mechanism.symbols if coder.mechanism else None,
        truth_probability=point.truth_probability,
        strongest_learner=leak.strongest,
        victim_rows=len(victims),
        observers=[
            ObserverResult(
                observer=name,
                rows=one.rows,
                learner=one.strongest,
                reconstruction_r2=one.mean_r2,
                device_accuracy=one.devices_named,
            )
            for name, one in leaks.items()
        ],
        columns=trial.by_column(leak, floor, ceiling),
        constant_columns=[name for name in columns if name not in secrets.spans],
        points=sorted([point, *others], key=lambda one: one.epsilon or 0),
    )
    if not secrets.devices.size:
        findings.notes.append("Device inference was not assessed: no column tells senders apart.")
    return findings


def assess_privacy(case: StageInput) -> Findings:
    (findings := _assess_code(case)).add(membership.assess_membership(case))
    return findings
