"""The farm's limits, the audit of a noisy code, and counts from many such codes."""

import math
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import hedgerow
from hedgerow import InputError
from hedgerow.flows.simulate import simulate_farm
from hedgerow.sharing import randomised_response


@pytest.fixture(autouse=True)
def _seeded_noise(monkeypatch):
    monkeypatch.setattr(randomised_response.os, "urandom", np.random.default_rng(0).bytes)


@pytest.fixture
def private(trained):
    return trained("private")


def altered(model, **changes):
    (head,) = model.heads
    return model.with_heads([replace(head, scorer=replace(head.scorer, **changes))])


def doubled(model):
    return altered(model, codebook=np.tile(model.heads[0].scorer.codebook, (2, 1)))


def detected(model, flows):
    named = model.score(flows)["class"]
    return np.array([(named == name).sum() for name in model.classes.names])


def test_a_higher_epsilon_needs_the_farms_consent(private, farm, tmp_path):
    loose = altered(private, epsilon=30.0)
    with pytest.raises(InputError, match="epsilon 30, where the limit is 8"):
        loose.encode(farm, record_map=tmp_path / "map")
    assert not list(tmp_path.iterdir())
    assert loose.encode(farm, epsilon=8)["epsilon"].unique().to_list() == [8]
    assert loose.score(loose.encode(farm, epsilon=30))["class"].equals(loose.score(farm)["class"])


def test_scoring_says_when_a_farm_added_noise(private, farm, caplog):
    private.score(private.encode(farm))
    assert "are false" not in caplog.text
    private.score(private.encode(farm, epsilon=1))
    assert caplog.text.count("has codes at epsilon 1") == 1


def test_a_larger_codebook_needs_the_farms_consent(private, farm, monkeypatch):
    symbols = 2 * len(private.classes.names)
    for options in ({}, {"epsilon": 1}, {"unprotected": True}, {"max_symbols": symbols - 1}):
        with pytest.raises(InputError, match=f"max_symbols={symbols} accepts"):
            doubled(private).encode(farm, **options)
    assert doubled(private).encode(farm, max_symbols=symbols).height == farm.height
    monkeypatch.setattr("hedgerow.sharing.encoding._MOST_CLASSES", 3)
    with pytest.raises(InputError, match="the limit is 3"):
        private.encode(farm)


@pytest.mark.parametrize("spelling", ["orig_pkts", "Orig_Pkts"])
def test_an_audit_sees_the_noise_that_the_service_will(private, spelling):
    flows, noisy = simulate_farm(1_500, seed=2), altered(private, epsilon=2.0)
    benign = flows.filter(label="Benign")
    deployed = noisy.score(noisy.encode(pl.concat([benign] * 20)))["alert"].mean()
    report = hedgerow.audit(
        hedgerow.read_flows(flows.rename({"orig_pkts": spelling}), mutable="duration"),
        detectors={"noisy": noisy},
        quick=True,
        require="fpr<=0.06",
    )
    assert not report.passed
    assert "Its noise falsifies" in report.typed_results.decision.next_step
    found = {(row.stage, row.metric): row.mean for row in report.typed_results.summary}
    assert deployed > 0.3
    assert found["clean", "fpr"] == pytest.approx(deployed, abs=0.04)
    assert found["clean", "fpr_rows"] == pytest.approx(deployed, abs=0.02)
    assert found["evasion", "recall"] <= 1 - 1 / (math.exp(2) + len(private.classes.names) - 1)
    assert found["clean", "g_measure"] == pytest.approx(
        math.sqrt(found["clean", "recall"] * found["clean", "accuracy"])
    )


def test_a_false_alarm_rate_leaves_room_for_the_noise(farm):
    def train(epsilon):
        settings = {"private.epsilon": epsilon, "scae.epochs": 2}
        return hedgerow.train(farm, detector="private", max_fpr=0.06, quick=True, settings=settings)

    with pytest.raises(InputError, match="its noise alone"):
        train(2)
    model, benign = train(5), simulate_farm(6_000, seed=3).filter(label="Benign")
    assert 0 < model.score(model.encode(benign))["alert"].mean() <= 0.06


@pytest.mark.parametrize("symbols_each", [1, 2])
def test_counts_are_unbiased_and_their_intervals_cover(private, farm, symbols_each):
    model = private if symbols_each == 1 else doubled(private)
    truth, tables = detected(model, farm), []
    codes = altered(model, epsilon=30.0).encode(farm, epsilon=30, max_symbols=99)
    name = model.encode(farm[:50], max_symbols=99).columns[1]
    epsilon = np.where(np.arange(farm.height) < 2_000, 1.0, 2.0)  # farms choose their own
    for _ in range(200):
        one, two = (
            replace(model.coder().mechanism, epsilon=e)(codes[:, 1].to_numpy()) for e in (1, 2)
        )
        sent = {
            "record": codes["record"],
            name: np.where(epsilon == 1, one, two),
            "epsilon": epsilon,
        }
        tables.append(model.count(pl.DataFrame(sent)).select("flows", "low", "high").to_numpy())
    flows, low, high = np.transpose(tables, (2, 0, 1))
    assert (np.abs(flows.mean(axis=0) - truth) < 4 * flows.std(axis=0) / 200**0.5).all()
    assert ((low <= truth) & (truth <= high)).mean() == pytest.approx(0.95, abs=0.02)


def test_a_rise_is_named_and_a_longer_period_is_not_one(private, cli, tmp_path):
    usual, name = simulate_farm(20_000, seed=4), private.classes.names[-1]
    outbreak = usual.filter(pl.col("detailed-label") == name).sample(
        4_000, with_replacement=True, seed=0
    )
    before = private.encode(usual[:10_000], epsilon=2)
    assert not private.count(private.encode(usual, epsilon=1), before=before)["risen"].any()
    private.save(tmp_path / "m.hedge")
    before.write_csv(tmp_path / "before.csv")
    private.encode(outbreak, epsilon=1).write_csv(tmp_path / "one.csv")
    private.encode(usual[10_000:]).write_csv(tmp_path / "two.csv")
    options = ["--before", "before.csv", "--out", "counts.csv"]
    done = cli("count", "m.hedge", "one.csv", "two.csv", *options, cwd=tmp_path)
    assert f"{name} has risen" in done.stderr
    table = pl.read_csv(tmp_path / "counts.csv")
    assert table.filter("risen")["class"].to_list() == [name]
    truth = detected(private, pl.concat([outbreak, usual[10_000:]]))
    assert (np.abs(table["flows"] - truth) < table["high"] - table["low"]).all()


def test_a_record_counts_once_and_bad_input_is_named(private, trained, farm):
    codes = private.encode(farm, epsilon=1)
    assert private.count(pl.concat([codes, codes[:500]])).equals(private.count(codes))
    for given, message in (
        (farm, "not codes"),
        (codes.clear(), "no codes"),
        (codes.drop("record"), "lacks the column 'record'"),
        (codes.with_columns(epsilon=9), "epsilon in data row 1 "),
        (codes.with_columns(epsilon=0), "epsilon in data row 1 "),
    ):
        with pytest.raises(InputError, match=message):
            private.count(given)
    with pytest.raises(InputError, match="trained as private"):
        trained("scae-agru").count(codes)
