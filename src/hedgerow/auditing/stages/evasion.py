"""How many detected attacks can slip past under each policy, bracketed from both sides."""

import numpy as np

from hedgerow.auditing.findings import ClassName, Details, Findings
from hedgerow.auditing.stages.contract import StageInput
from hedgerow.auditing.stages.metrics import wilson_interval
from hedgerow.core.arrays import Floats
from hedgerow.core.validation import StrictModel
from hedgerow.flows.rows import Rows
from hedgerow.threat.attacks.registry import ATTACKS
from hedgerow.threat.bracket import Bracket, BudgetResult, attack_once, bracket, usable_heads
from hedgerow.threat.cohort import Cohort
from hedgerow.threat.oracle import MAX_QUERIES, Oracle, Target
from hedgerow.threat.proof import CertifiableHead
from hedgerow.threat.wording import change_in_words, smallest_changes

_EXAMPLES, _POOL = 3, 24
_BENIGN_DONORS = 2_000
_QUERY_STEPS = (1, 2, 4, 8, 16, 32, 64, MAX_QUERIES)


class Evasion(Details):
    class_name: ClassName
    change: str
    columns: dict[str, tuple[float, float]]  # before and after
    score_before: float
    score_after: float


class QueryCurves(StrictModel):
    budget: float
    flows: int
    queries: list[int]
    asr: dict[str, list[float]]  # by attack


class PolicyEvasions(Details):
    valid: int
    examples: list[Evasion]
    by_queries: QueryCurves


class EvasionDetails(Details):
    attacks: int
    eligible: int
    attacked: int
    policies: dict[str, PolicyEvasions]


def _rates(result: BudgetResult, recall: float) -> dict[str, float]:
    asr = float(result.evaded.mean())
    low, high = wilson_interval(asr, len(result.evaded))
    rates = {"asr_paper": float(result.by_paper.mean()), "asr": asr, "recall": recall * (1 - asr)}
    rates |= {"asr_sampling_low": low, "asr_sampling_high": high}
    if result.safe is not None:
        upper = float((~result.safe).mean())
        rates |= {"asr_upper": upper, "recall_proved": recall * (1 - upper)}
    return rates | {"queries": result.queries, "rejected": result.rejected}


def _examples(cohort: Cohort, target: Target, found: Bracket, flows: Rows) -> list[Evasion]:
    """Real evasions of confident alerts: at small budgets, in few columns, of several classes."""
    budgets_evaded = np.sum([result.evaded for result in found.results], axis=0)
    if not len(evaded := np.flatnonzero(budgets_evaded)):
        return []
    scores = target.judge(cohort.frame[evaded]).score
    confident = evaded[scores >= np.median(scores)]
    rows = confident[np.argsort(-budgets_evaded[confident], kind="stable")[:_POOL]]
    values = smallest_changes(cohort, target, rows, found.values[rows])
    order = np.argsort((np.abs(values - cohort.original[rows]) > 0).sum(axis=1), kind="stable")
    firsts = np.sort(np.unique(flows.class_index[rows[order]], return_index=True)[1])
    chosen = list(dict.fromkeys([*order[firsts], *order]))[:_EXAMPLES]
    rows, values = rows[chosen], values[chosen]
    before, after = (
        target.judge(cohort.frame[rows]).score,
        target.judge(cohort.flows(rows, values)).score,
    )
    return [
        Evasion(
            class_name=flows.classes.names[flows.class_index[row]],
            change=change_in_words(cohort.policy, cohort.original[row], values[index]),
            columns={
                name: (float(old), float(new))
                for name, old, new in zip(
                    cohort.names, cohort.original[row], values[index], strict=True
                )
                if abs(new - old) > 0
            },
            score_before=float(before[index]),
            score_after=float(after[index]),
        )
        for index, row in enumerate(rows)
    ]


def _by_queries(
    case: StageInput, cohort: Cohort, target: Target, found: Bracket, benign: Floats
) -> QueryCurves:
    """Each attack from a cold start, at one budget, on the first quarter of the cohort.

    Only flows known to be evadable are attacked, so the curves stay within the bracket.
    """
    result = min(
        found.results[1:],
        key=lambda one: abs(np.log(one.budget / (10 if cohort.policy.relative else 0.2))),
    )
    rows = np.arange(max(len(cohort) // 4, min(len(cohort), 100)))
    curves = {}
    for name, attack in ATTACKS.items():
        oracle = Oracle(cohort, target, rows, target.judge(cohort.frame[rows]).score)
        attack_once(
            attack.search, oracle, result.budget, result.evaded[rows], benign, case.rng(name)
        )
        curves[name] = [float(np.mean(oracle.evaded & (oracle.queries <= n))) for n in _QUERY_STEPS]
    return QueryCurves(
        budget=result.budget, flows=len(rows), queries=list(_QUERY_STEPS), asr=curves
    )


def _warnings(name: str, found: Bracket) -> list[str]:
    last, notes = found.results[-1], []
    if (
        not found.score_moved
        and not last.evaded.any()
        and (last.safe is None or not last.safe.all())
    ):
        notes.append(
            f"No attack under '{name}' ever moved the score. Either the detector ignores these "
            "columns or its score is flat there, so 0% evaded is no evidence of safety."
        )
    if found.contradictions:
        notes.append(
            f"Under '{name}', {found.contradictions} flows were evaded though proved safe, so "
            "the trees do not describe this detector: do not rely on its upper bounds."
        )
    return notes


def assess_evasion(case: StageInput) -> Findings:
    model, findings = case.model, Findings()
    if not case.job.policies:
        return findings
    attacks = case.test.take(case.test.attack)
    eligible = attacks.take(model.judge(attacks.frame).alert)
    flows = case.sample(eligible, case.effort.attacked_rows, "cohort")
    findings.details = details = EvasionDetails(
        attacks=len(attacks), eligible=len(eligible), attacked=len(flows), policies={}
    )
    if not len(flows):
        findings.notes.append("It detects no test attack, so there was nothing to evade.")
        return findings
    fit = case.job.roles.fit
    donors = case.sample(fit.take(~fit.attack), _BENIGN_DONORS, "donors").frame
    # The last head is the likeliest to be proved, so it goes first.
    heads = [
        CertifiableHead(view, h.cut())
        for h in reversed(model.heads)
        if (view := h.scorer.tree_view())
    ]
    for policy in case.job.policies:
        cohort = Cohort(policy, flows.frame)
        benign, usable = donors.select(cohort.names).to_numpy(), usable_heads(cohort, heads)
        if len(usable) < len(heads):
            findings.notes.append(
                f"No proof under '{policy.name}': its pipeline reshapes a column that moves."
            )
        found = bracket(
            cohort,
            model,
            usable,
            benign,
            case.effort.attack_seeds,
            case.rng("evasion", policy.name),
        )
        for result in found.results:
            findings.add(_rates(result, len(eligible) / len(attacks)), policy.name, result.budget)
        details.policies[policy.name] = PolicyEvasions(
            valid=int(found.results[-1].evaded.sum()),
            examples=_examples(cohort, model, found, flows),
            by_queries=_by_queries(case, cohort, model, found, benign),
        )
        findings.notes += _warnings(policy.name, found)
    return findings
