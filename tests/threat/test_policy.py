"""Changed flows are valid, and intervals hold every one of them."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hedgerow import InputError
from hedgerow.flows.profile import Change, PolicySpec, Profile, profile_names
from hedgerow.threat import formula
from hedgerow.threat.binding import bind_policies
from hedgerow.threat.cohorts import cohort_of
from hedgerow.threat.formula import Trend
from hedgerow.threat.policy import trends

NAMES = {name: name for name in "abc"}
EXPRESSIONS = st.recursive(
    st.sampled_from(["a", "b", "c", "1", "2.5"]),
    lambda inner: st.builds("({} {} {})".format, inner, st.sampled_from("+-*/"), inner),
    max_leaves=6,
)


@given(EXPRESSIONS, st.integers(0, 999))
def test_intervals_hold_every_value(text, seed):
    rng, parsed = np.random.default_rng(seed), formula.parse(text, NAMES)
    ends = {name: np.sort(rng.integers(-3, 4, (2, 200)).astype(float), axis=0) for name in NAMES}
    low, high = formula.bound(parsed, {name: tuple(pair) for name, pair in ends.items()})
    for share in (0.0, 0.5, 1.0, rng.random(200)):
        value = formula.evaluate(parsed, {n: a + share * (b - a) for n, (a, b) in ends.items()})
        assert ((low <= value) & (value <= high)).all()


@pytest.mark.parametrize("text", ["__import__('os')", "a ** 2", "a[0]", "a +", "(" * 400 + "a"])
def test_a_formula_is_only_arithmetic(text):
    with pytest.raises(InputError, match="may hold only columns"):
        formula.parse(text, NAMES)


@pytest.mark.parametrize("profile_name", profile_names())
def test_changed_flows_stay_within_their_reach(profile_name, messy_flows, wild_values):
    frame, kinds, profile = messy_flows(profile_name)
    rng, rows = np.random.default_rng(1), np.arange(frame.height)
    for policy in bind_policies(profile.policies, frame, kinds, profile):
        cohort, moves = cohort_of(policy, frame), trends([policy])
        assert cohort.flows(rows, cohort.original).equals(frame)
        assert not policy.is_provable or cohort.noisy(0.0, rng).equals(frame)
        for budget in policy.budgets:
            box, values = cohort.box(budget), wild_values(cohort, budget, rng)
            assert cohort.is_valid(rows, values, budget).all(), policy.name
            if not policy.is_provable:
                continue
            changed, reach = cohort.flows(rows, values), cohort.reach(rows, box)
            assert changed.select(policy.fixed).equals(frame.select(policy.fixed))
            for name in (name for name in kinds if kinds[name] == "number"):
                old, new = frame[name].to_numpy(), changed[name].to_numpy()
                low, high = reach.get(name, (old, old))
                assert (np.isnan(new) | ((low <= new) & (new <= high))).all(), (policy.name, name)
                assert moves.get(name) != Trend.UP or not (new < old).any(), (policy.name, name)


def test_followers_get_the_formulas_change():
    frame = pl.DataFrame({"count": 4.0, "size": 400.0, "mean": 50.0, "total": 410.0})
    spec = PolicySpec(
        scale="relative",
        change={"size": Change(direction="up")},
        follow={"mean": "size / count", "total": "size + count"},
    )
    kinds = dict.fromkeys(frame.columns, "number")
    cohort = cohort_of(*bind_policies({"p": spec}, frame, kinds, Profile(name="p")), frame)
    row, values = np.array([0]), np.array([[1000.0]])
    assert cohort.flows(row, values).row(0) == (4, 1000, 125, 1010)
    assert not cohort.is_valid(row, values, 0.1).any()
