"""Evasions are flows that packets could make, and nothing unknown is taken to be fixed."""

import numpy as np
import polars as pl
import pytest

import hedgerow
from hedgerow.flows.profile import profile_names
from hedgerow.threat import conversation
from hedgerow.threat.binding import bind_policies
from hedgerow.threat.cohorts import cohort_of
from hedgerow.threat.policy import UNBOUNDED


def cohort_under(name, flows):
    frame, profile = flows.typed(flows.first), flows.profile
    (policy,) = bind_policies({name: profile.policies[name]}, frame, flows.features, profile)
    return cohort_of(policy, frame)


@pytest.mark.parametrize("budget", [0.1, 10.0, UNBOUNDED])
def test_every_changed_flow_could_be_sent(budget, farm, wild_values):
    cohort = cohort_under("padding", hedgerow.read_flows(farm))
    values = wild_values(cohort, budget, np.random.default_rng(0))
    old, new = cohort.frame.fill_null(0), cohort.flows(np.arange(len(cohort)), values).fill_null(0)
    added = {name: (new[name] - old[name]).to_numpy() for name in cohort.moving}
    assert min(one.min() for one in added.values()) == 0 < added["resp_pkts"].max()
    assert (
        new["orig_ip_bytes"] <= np.maximum(old["orig_ip_bytes"], 1_500 * new["orig_pkts"])
    ).all()
    assert (added["orig_ip_bytes"] >= added["orig_bytes"] + 28 * added["orig_pkts"]).all()
    assert (added["resp_pkts"] <= added["orig_pkts"]).all()
    assert (added["resp_ip_bytes"] >= 40 * added["resp_pkts"]).all()
    assert (added["duration"] <= 60 * new["orig_pkts"].to_numpy()).all()
    assert not added["resp_pkts"][(old["resp_pkts"] == 0) | (old["proto"] != "tcp")].any()
    assert new["resp_bytes"].equals(old["resp_bytes"])


def test_an_acknowledged_segment_is_metered_as_zeek_would(farm):
    flows = hedgerow.read_flows(farm)
    cohort = cohort_under("sender", flows)
    row = cohort.frame.with_row_index().filter(conn_state="SF", proto="tcp")["index"][:1].to_numpy()
    steps = {
        conversation.PACKETS: 1,
        conversation.PADDED: 100,
        conversation.REPLIES: 1,
        conversation.DURATION: 2,
        conversation.CLOSING: 3,
    }
    values = cohort.original[row] + [steps.get(name, 0) for name in cohort.names]
    old, new = cohort.frame[row].row(0, named=True), cohort.flows(row, values).row(0, named=True)
    added = {name: new[name] - old[name] for name in cohort.moving if new[name] != old[name]}
    assert added == pytest.approx(
        {"duration": 2, "orig_bytes": 100, "orig_pkts": 1, "orig_ip_bytes": 140}
        | {"resp_pkts": 1, "resp_ip_bytes": 40}
    )
    assert new["conn_state"] == ("S1" if "S1" in cohort.frame["conn_state"] else "SF")


def test_pieces_together_carry_the_whole_flow(farm):
    cohort = cohort_under("split", hedgerow.read_flows(farm))
    pieces = cohort.box(8).upper
    piece, pieces = cohort.flows(np.arange(len(cohort)), pieces), pieces[:, 0]
    assert pieces.max() == 8
    for name in ("orig_bytes", "resp_bytes", "orig_pkts"):
        assert (piece[name] * pieces >= cohort.frame[name]).all()
        assert (piece[name] <= cohort.frame[name]).all()


@pytest.mark.parametrize("profile_name", profile_names())
def test_an_unlisted_column_that_moves_with_padding_loses_no_proved_alert(
    profile_name, messy_flows, wild_values, tmp_path
):
    frame, _, profile = messy_flows(profile_name, rows=600, missing=0)
    rng = np.random.default_rng(len(profile_name))
    attack = rng.random(frame.height) < 0.5
    unlisted = pl.Series(f"x{rng.integers(10**6)}", rng.normal(-5.0 * attack))
    # Every column tells a little, so that something is proved; the unlisted one tells the most.
    frame = frame.with_columns(pl.selectors.numeric() * (1 + 30 * attack), unlisted)
    plain = profile.model_copy(update={"derive": {}, "ignore": {}, "policies": {}})
    (path := tmp_path / "profile.toml").write_text(plain.to_toml())
    flows = hedgerow.read_flows(
        frame.with_columns(verdict=attack), profile=path, label="verdict", benign="false"
    )
    if "sender" not in flows.profile.policies:
        pytest.skip("the layout has no column of a conversation")
    assert unlisted.name in flows.features or profile_name == "portable"  # it reads only its own
    model, cohort = hedgerow.train(flows, quick=True), cohort_under("sender", flows)
    proved = model.judge(cohort.frame).proved
    if proved is None:
        pytest.skip("the layout has no column that a sender cannot lower")
    assert proved[attack].any()
    padded = cohort.flows(np.arange(len(cohort)), wild_values(cohort, UNBOUNDED, rng))
    assert model.judge(padded.with_columns(unlisted + 5)).alert[proved].all()
