"""How many detected attacks can slip past under each policy, bracketed from both sides."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from hedgerow.auditing.findings import Details, Findings
from hedgerow.auditing.stages.contract import StageInput
from hedgerow.auditing.stages.evasion_examples import Evasion, cheapest_examples, evading_flows
from hedgerow.auditing.stages.metrics import wilson_interval, with_intervals
from hedgerow.core.arrays import Bools, Floats, Ints
from hedgerow.core.validation import StrictModel
from hedgerow.flows.profile import ACTIONS
from hedgerow.model.noise import deployed_rates
from hedgerow.threat.attacks.registry import ATTACKS
from hedgerow.threat.bracket import Bracket, BudgetResult, attack_once, bracket, usable_heads
from hedgerow.threat.certifier import CertifiableHead
from hedgerow.threat.cheapest import single_actions
from hedgerow.threat.cohort import Cohort
from hedgerow.threat.cohorts import cohort_of
from hedgerow.threat.guarantee import policies_to_prove
from hedgerow.threat.oracle import MAX_QUERIES, Oracle, Target

STILL_CAUGHT, EVADING_FLOWS = "still-caught", "evading-flows"
METRICS = (
    *with_intervals("recall", "recall_proved"),
    *("asr", "asr_paper", "asr_upper", "asr_sampling_low", "asr_sampling_high"),
    *("queries", "rejected"),
)
_TRIED_ALONE = 300
_BENIGN_DONORS = 2_000
_QUERY_STEPS = (1, 2, 4, 8, 16, 32, 64, MAX_QUERIES)


class QueryCurves(StrictModel):
    budget: float
    flows: int
    queries: list[int]
    asr: dict[str, list[float]]  # by attack


class PolicyEvasions(Details):
    valid: int
    examples: list[Evasion]
    by_queries: QueryCurves
    enough_alone: dict[str, float] | None = None  # by action, the commonest first


class EvasionDetails(Details):
    attacks: int
    eligible: int
    attacked: int
    policies: dict[str, PolicyEvasions]


def _caught(name: str, lost: Bools, detected: Bools) -> dict[str, float]:
    """The share of all attacks that is detected and not `lost`, with a cautious interval."""
    shares = [(float(part.mean()), len(part)) for part in (detected, ~lost)]
    first, second = ((share, *wilson_interval(share, size)) for share, size in shares)
    return dict(zip(with_intervals(name), np.multiply(first, second), strict=True))


def _rates(result: BudgetResult, detected: Bools) -> dict[str, float]:
    asr = float(result.evaded.mean())
    low, high = wilson_interval(asr, len(result.evaded))
    rates = {"asr_paper": float(result.by_paper.mean()), "asr": asr}
    rates |= _caught("recall", result.evaded, detected)
    rates |= {"asr_sampling_low": low, "asr_sampling_high": high}
    if result.safe is not None:
        rates["asr_upper"] = float((~result.safe).mean())
        rates |= _caught("recall_proved", ~result.safe, detected)
    return rates | {"queries": result.queries, "rejected": result.rejected}


def _enough_alone(
    case: StageInput, cohort: Cohort, found: Bracket, benign: Floats
) -> dict[str, float]:
    """For each action, the share of attacked flows that it gets past alone, from a sample."""
    if cohort.policy.actions != set(ACTIONS):
        return {}
    evaded = found.results[-1].evaded
    if not len(rows := np.flatnonzero(evaded)[:_TRIED_ALONE]):
        return {}
    searches = single_actions(cohort, case.model, rows, benign, case.rng("single actions"))
    shares = {action: float(one.evaded.mean() * evaded.mean()) for action, one in searches.items()}
    return dict(sorted(shares.items(), key=lambda pair: -pair[1]))


def _hints(cohort: Cohort, earlier: Sequence[tuple[Cohort, Bracket]]) -> Iterator[Floats]:
    """An evasion that takes some of a policy's actions is one under that policy too."""
    for other, found in earlier:
        if other.policy.actions and other.policy.actions < cohort.policy.actions:
            values = cohort.original.copy()
            for name, column in zip(other.names, found.values.T, strict=True):
                values[:, cohort.names.index(name)] = column
            yield values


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


def _order_of_attack(case: StageInput, detected: Bools) -> Ints:
    """Attacks in random order, up to the last that is attacked. Paired detectors share it."""
    pool = np.arange(len(detected)) if case.is_paired else np.flatnonzero(detected)
    order = case.rng("cohort").permutation(pool)
    return order[detected[order].cumsum() <= case.effort.attacked_rows]


def _still_caught(detected: Bools, brackets: Sequence[tuple[Cohort, Bracket]]) -> pl.DataFrame:
    """For the attacks in that order. Those that were `detected` are the cohort."""
    deciding = [one.name for one in policies_to_prove([cohort.policy for cohort, _ in brackets])]
    caught = detected.copy()
    for cohort, found in brackets:
        if cohort.policy.name in deciding or not deciding:
            caught[detected] &= ~found.results[-1].evaded
    return pl.DataFrame({"wrong": ~caught})


def assess_evasion(case: StageInput) -> Findings:
    model, findings = case.model, Findings()
    if not case.job.policies:
        return findings
    attacks = case.test.take(case.test.attack)
    detected = model.judge(attacks.frame).alert
    order = _order_of_attack(case, detected)
    flows = attacks.take(order[detected[order]])
    findings.details = details = EvasionDetails(
        attacks=len(attacks), eligible=int(detected.sum()), attacked=len(flows), policies={}
    )
    if not len(flows):
        findings.notes.append("It detects no test attack, so there was nothing to evade.")
        findings.tables[STILL_CAUGHT] = _still_caught(detected[order], [])
        return findings
    fit = case.job.roles.fit
    donors = case.sample(fit.take(~fit.attack), _BENIGN_DONORS, "donors").frame
    # The last head is the likeliest to be proved, so it goes first.
    heads = [
        CertifiableHead(view, h.cut())
        for h in reversed(model.heads)
        if (view := h.scorer.tree_view())
    ]
    earlier: list[tuple[Cohort, Bracket]] = []
    for policy in case.job.policies:
        cohort = cohort_of(policy, flows.frame)
        benign, usable = cohort.values_of(donors), usable_heads(cohort, heads)
        if len(usable) < len(heads) and policy.is_provable:
            findings.notes.append(
                f"No proof under '{policy.name}': its pipeline reshapes a column that moves."
            )
        found = bracket(
            cohort,
            model,
            usable,
            benign,
            1 if policy.actions else case.effort.attack_seeds,
            case.rng("evasion", policy.name),
            list(_hints(cohort, earlier)),
        )
        earlier.append((cohort, found))
        for result in found.results:
            findings.add(
                deployed_rates(model, _rates(result, detected)), policy.name, result.budget
            )
        details.policies[policy.name] = PolicyEvasions(
            valid=int(found.results[-1].evaded.sum()),
            examples=cheapest_examples(cohort, model, found, flows),
            by_queries=_by_queries(case, cohort, model, found, benign),
            enough_alone=_enough_alone(case, cohort, found, benign) or None,
        )
        findings.notes += _warnings(policy.name, found) if policy.is_provable else []
    findings.tables[STILL_CAUGHT] = _still_caught(detected[order], earlier)
    tables = [evading_flows(cohort, model, found, flows, case.job) for cohort, found in earlier]
    findings.tables[EVADING_FLOWS] = pl.concat(tables, how="vertical_relaxed")
    return findings
