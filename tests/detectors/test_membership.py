"""No model file singles out a training flow, and the audit would notice if one did."""

import json
import zipfile
from dataclasses import replace

import lightgbm
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hedgerow
from hedgerow.auditing.stages.membership import exact_matches, membership
from hedgerow.core.coarse import FEWEST_FLOWS, coarse_cuts, coarse_quantile, fewest_flows
from hedgerow.detectors.booster import _on_values
from hedgerow.explain.benign_summary import BenignSummary
from hedgerow.flows.census import take_census
from hedgerow.flows.roles import training_roles
from hedgerow.trees import Forest, bin_columns

SMALL = {"scae.epochs": 1, "cnn.epochs": 1, "forest_trees": 20, "booster.trees": 30}
NUMBERS = ["wait", "rate"]


def table(seed, rows=600):
    """Every number belongs to one flow, one is an outlier, and so is one name."""
    rng = np.random.default_rng(seed)
    wait, rate = rng.lognormal(size=rows), rng.normal(size=rows) * 1e5
    label = np.where(np.log(wait) + rate / 1e5 + rng.normal(size=rows) > 0, "attack", "benign")
    wait[:3] = 2.718281e21 * rng.uniform(1, 2, 3)
    service = rng.choice(["dns", "mqtt"], rows).astype("U20")
    service[:6] = f"only-farm-{seed}"
    return pl.DataFrame({"wait": wait, "rate": rate, "service": service, "label": label})


def rows_of(frame):
    return take_census(hedgerow.read_flows(frame)).rows.merged()


def numbers_in(path):
    found = []
    with zipfile.ZipFile(path) as archive:
        text = archive.read("manifest.json").decode()
        json.loads(text, parse_float=lambda one: found.append(float(one)))
        for name in (name for name in archive.namelist() if name.endswith(".npy")):
            found += np.load(archive.open(name)).astype(float).ravel().tolist()
    return np.unique(found), text


@pytest.mark.parametrize("name", ["layered", "forest", "cnn-rf", "private"])
def test_a_file_holds_no_rare_value_and_no_midpoint(name, tmp_path):
    flows = table(0)
    source = hedgerow.read_flows(flows, mutable="wait:up")
    model = hedgerow.train(source, detector=name, settings=SMALL)
    model.save(tmp_path / "m.hedge")
    stored, text = numbers_in(tmp_path / "m.hedge")
    assert "only-farm" not in text
    for column in NUMBERS:
        values = np.sort(flows[column])
        for secret in (values, values[1:] / 2 + values[:-1] / 2):
            assert not np.isclose(secret[:, None], stored[stored != 0], 1e-12, 0).any()
    assert not exact_matches(model, flows).any()


@pytest.mark.parametrize("name", ["layered", "cnn-rf", "private"])
def test_a_column_that_few_flows_fill_does_not_show_their_values(name, tmp_path):
    row = pl.int_range(pl.len())
    flows = table(0).with_columns(dose=pl.when(row < 6).then(48213.21 + row / 100))
    source = hedgerow.read_flows(flows, mutable="wait:up")
    hedgerow.train(source, detector=name, settings=SMALL).save(tmp_path / "m.hedge")
    assert not (abs(numbers_in(tmp_path / "m.hedge")[0] - 48213.2) < 10).any()


def test_a_flood_is_scored_though_its_protocol_is_too_rare_to_be_named():
    flows = table(0).drop("service").with_columns(proto=pl.Series(["tcp", "udp"] * 300))
    flood = flows[3:9].with_columns(proto=pl.lit("icmp"), label=pl.lit("attack"))
    flood = pl.concat([flood] * 50)
    model = hedgerow.train(pl.concat([flows, flood]), detector="booster", settings=SMALL)
    assert model.schema.summaries["proto"].values == ["tcp", "udp"]
    assert model.score(flood).height == flood.height
    never_met = hedgerow.train(flows, detector="booster", settings=SMALL)
    for one, foreign in (model, flood.with_columns(proto=pl.lit("T"))), (never_met, flood):
        with pytest.raises(hedgerow.InputError, match="no value of 'proto'"):
            one.score(foreign)


def test_the_observer_finds_what_an_exact_model_gives_away():
    members = training_roles(rows_of(table(0)), 42).fit
    model = hedgerow.train(table(0), detector="booster", settings=SMALL)
    (head,) = model.heads
    exact = lightgbm.LGBMClassifier(min_child_samples=2, min_data_in_bin=1, verbosity=-1, n_jobs=1)
    exact.fit(head.scorer.encoder(members.frame), members.attack)
    scorer = replace(head.scorer, forest=Forest.from_lightgbm(exact))
    found = membership(model.with_heads([replace(head, scorer=scorer)]), members, rows_of(table(1)))
    assert found["match_advantage"] > 0.3
    assert found["membership_auc"] > 0.6
    unrelated = membership(model, rows_of(table(2)), rows_of(table(1)))
    assert unrelated["membership_auc"] == pytest.approx(0.5, abs=0.05)

    row = members.frame.row(7, named=True)
    for planted in (
        {"ranges": {"rate": (row["rate"], 1e9)}},
        {"prototypes": [row]},
    ):
        leaky = replace(model, benign_summary=model.benign_summary.model_copy(update=planted))
        assert np.flatnonzero(exact_matches(leaky, members.frame)).tolist() == [7]
    named = model.benign_summary.model_copy(update={"values": {"service": ["only-farm-0"]}})
    assert exact_matches(replace(model, benign_summary=named), table(0)[3:]).sum() == 3


def test_an_audit_reports_membership_for_its_own_detectors_only(farm):
    own = {"booster": "booster", "theirs": lambda flows: (flows["orig_pkts"] > 3) * 1.0}
    flows = farm[:800].drop("detailed-label")
    report = hedgerow.audit(
        hedgerow.read_flows(flows, mutable="duration"),
        detectors=own,
        quick=True,
        settings=SMALL,
        require="booster:match_advantage<=0.01",
    )
    assert report.passed
    assert [row[0] for row in report.tables["membership"].rows] == ["booster"]


def test_no_typical_flow_is_a_training_flow():
    rng = np.random.default_rng(0)
    flows = pl.DataFrame({name: rng.geometric(0.5, 600) * 1.0 for name in "abcdefgh"}).unique(
        maintain_order=True
    )
    summary = BenignSummary.of(flows, dict.fromkeys(flows.columns, "number"), lambda f: f["a"])
    assert summary.prototypes
    assert not {tuple(one.values()) for one in summary.prototypes} & set(flows.rows())


COLUMNS = st.lists(
    st.one_of(st.floats(allow_nan=False), st.integers(-5, 5), st.integers(0, 2**60)),
    min_size=1,
    max_size=40,
).flatmap(
    lambda values: st.integers(1, 400).map(
        lambda rows: np.random.default_rng(rows).choice(np.array(values, float), rows)
    )
)


@given(COLUMNS)
def test_every_bin_is_shared(column):
    cuts = coarse_cuts(column, 255)
    assert (np.diff(cuts) > 0).all()
    sizes = np.bincount(cuts.searchsorted(column), minlength=len(cuts) + 1)
    assert not len(cuts) or sizes.min() >= fewest_flows(len(column))


@given(COLUMNS, st.floats(0, 1))
def test_a_quantile_is_finite_whatever_the_values(column, share):
    assert np.isfinite(coarse_quantile(column, share))


@pytest.mark.parametrize("share", [0, 0.05, 0.5, 1])
def test_a_quantile_is_near_and_is_no_flows_value(share):
    column = np.random.default_rng(0).lognormal(size=1000)
    found = coarse_quantile(column, share)
    assert found not in column
    assert abs((column < found).sum() - share * 1000) <= 2 * FEWEST_FLOWS + 1
    assert coarse_quantile(np.repeat([3.14159, 254], 50), share) in (3.14159, 254)


def test_a_booster_on_values_equals_the_one_on_bins():
    rng = np.random.default_rng(0)
    x, new = rng.normal(size=(2, 3000, 3)).round(2) * [1, 100, 1e9]
    binned = bin_columns(x)
    data = lightgbm.Dataset(binned.codes.astype(float), x[:, 0] * x[:, 1] > 0)
    booster = lightgbm.train({"objective": "binary", "verbosity": -1, "num_threads": 1}, data, 20)
    new[:100] = binned.edges[:, :100].T
    forest = Forest.from_lightgbm(_on_values(booster.model_to_string(), binned))
    np.testing.assert_allclose(forest.predict(new), booster.predict(binned.apply(new) * 1.0))
