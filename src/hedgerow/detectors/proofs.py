"""Earning the mark `proved`: a finished head is checked against the policies, tree by tree."""

from collections.abc import Sequence
from dataclasses import replace

from hedgerow.core.progress import log
from hedgerow.flows.policies import PAPER, SENDER, meanings_of, own_policies, sender_policy
from hedgerow.flows.profile import Profile, load_profile, profile_names
from hedgerow.model.contract import Model
from hedgerow.model.head import Head, Proof
from hedgerow.model.tree_scorer import TreeScorer
from hedgerow.threat.binding import bind_policies
from hedgerow.threat.guarantee import assumed_fixed, policies_to_prove, under_attack
from hedgerow.threat.policy import Policy

_LISTED_IN_FORMAT_1 = {"padding", "header"}


def with_proof(head: Head, policies: Sequence[Policy]) -> Head:
    """If a sender can lower its trees, only alerts that outlast the worst case are proved."""
    scorer, policies = head.scorer, policies_to_prove(policies)
    assert isinstance(scorer, TreeScorer)
    view = scorer.tree_view()
    lowest = under_attack(view, policies)
    proof = Proof(
        policies=tuple(one.name for one in policies),
        assumed_fixed=tuple(assumed_fixed(view, policies)),
        worst_case=None if lowest is view.forest else replace(scorer, forest=lowest),
    )
    return replace(head, proved=True, proof=proof)


def _todays_profile(stored: Profile, columns: Sequence[str]) -> Profile:
    """Format 1 listed the columns of `padding` and `header` by hand, and had no meanings."""
    today = load_profile(stored.name) if stored.name in profile_names() else stored
    policies = {
        name: spec.model_copy(update={"follow_meanings": name != PAPER})
        for name, spec in own_policies(stored).items()
    }
    if not policies or _LISTED_IN_FORMAT_1 & set(policies):
        policies[SENDER] = sender_policy()
    changes = {"meanings": meanings_of(today, columns, columns), "policies": policies}
    return stored.model_copy(
        update=changes | {"physical": today.physical, "ipv4_only": today.ipv4_only}
    )


def with_todays_proofs(model: Model, file_name: str) -> Model:
    """Format 1 claimed proofs without a record of them. Scores and alerts stay as they were."""
    columns = model.schema.columns
    profile = _todays_profile(model.schema.profile, list(columns))
    policies = bind_policies(profile.policies, model.typical_flows(), columns, profile)
    heads = [with_proof(head, policies) if head.proved else head for head in model.heads]
    if any(head.proof and head.proof.worst_case for head in heads):
        log.warning(
            f"{file_name} was trained against a weaker sender. Its scores and alerts are "
            "unchanged, but only those that hold under today's policies are marked as proved. "
            "Train it again to prove more."
        )
    return model.with_heads(heads)
