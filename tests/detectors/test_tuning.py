"""Tuning sees only the training roles, prunes, resumes, and records what it chose."""

import json

import polars as pl
import pytest

import hedgerow
from hedgerow import InputError
from hedgerow.detectors.tuning import search

SMALL = {"booster.trees": 10, "booster.namer_trees": 2, "forest_trees": 5}
SMALL |= {"scae.epochs": 1, "cnn.epochs": 1}


def train(flows, detector="booster", settings=None, **more):
    return hedgerow.train(flows, detector=detector, settings=SMALL | (settings or {}), **more)


@pytest.fixture
def attempts(monkeypatch):
    """Every trial that is run."""
    made, attempt = [], search._attempt
    monkeypatch.setattr(search, "_attempt", lambda *given: made.append(attempt(*given)) or made[-1])
    return made


def test_changing_the_test_rows_changes_nothing_that_tuning_chose(farm, attempts):
    flows = farm.drop("detailed-label")
    flipped = pl.when(label="Benign").then(pl.lit("Malicious")).otherwise(pl.lit("Benign"))
    other = flows[2_400:].with_columns(pl.col("duration") * 3, label=flipped)
    chosen = []
    for test in (flows[1_500:2_400], other):
        report = hedgerow.audit(
            hedgerow.read_flows(flows[:1_500], mutable="duration"),
            test=test,
            detectors="booster",
            tune=6,
            quick=True,
            settings=SMALL,
        )
        chosen.append(report.results["runs"][0]["stages"]["clean"]["details"]["cost"]["tuned"])
    assert chosen[0] == chosen[1]
    assert chosen[0]["booster"]["settings"]
    assert attempts[: len(attempts) // 2] == attempts[len(attempts) // 2 :]


def test_the_model_is_the_one_that_its_record_describes(farm, attempts, tmp_path):
    train(farm, tune=8, settings={"booster.leaves": 9}).save(tmp_path / "m.hedge")
    model = hedgerow.load(tmp_path / "m.hedge")
    record = model.facts().tuned["booster"]
    finished = [one.loss for one in attempts if one.loss is not None]
    assert (record.trials, record.pruned) == (8, 8 - len(finished))
    assert record.pruned > 0
    assert record.loss == min(finished) < record.untuned_loss == finished[0]
    assert "booster.leaves" not in record.settings
    by_hand = train(farm, settings={"booster.leaves": 9} | record.settings)
    assert by_hand.score(farm)["score"].equals(model.score(farm)["score"])


def test_a_resumed_search_is_the_same_search(farm, attempts, tmp_path):
    whole, journal = train(farm, tune=7).facts().tuned, tmp_path / "journal"
    train(farm, tune=3, journal=journal)
    assert train(farm, tune=7, journal=journal).facts().tuned == whole
    assert attempts[:7] == attempts[7:]
    train(farm[1:], tune=2, journal=journal)
    assert len(attempts) == 16


@pytest.mark.parametrize(
    ("detector", "searches"),
    [
        ("layered", ["booster", "hardened"]),
        ("forest", ["forest"]),
        ("cnn-rf", ["cnn"]),
        ("private", ["scae-agru"]),
    ],
)
def test_each_kind_is_tuned_once_even_with_refits(detector, searches, farm, attempts):
    model = train(farm[:600], detector, tune=2, max_fpr=0.1)
    assert list(model.facts().tuned) == searches
    assert len(attempts) == 2 * len(searches)
    assert attempts[0].first_loss != attempts[1].first_loss


def test_the_command_keeps_a_journal_and_spares_other_files(cli, farm_csv, tmp_path):
    options = ["--detector", "forest", "--quick", "--set", "forest_trees=5", "--tune", 2]
    done = cli("train", farm_csv, *options, "--out", tmp_path / "m.hedge")
    assert "Tuning forest (2 trials" in done.stderr
    (trials,) = json.loads((tmp_path / "m.hedge.tuning").read_text())["hedgerow_tuning"].values()
    assert len(trials) == 2
    with pytest.raises(InputError, match="not a journal"):
        train(farm_csv, tune=2, journal=farm_csv)


def test_what_cannot_be_tuned_is_refused(farm):
    with pytest.raises(InputError, match="no settings to tune"):
        train(farm, "novelty", tune=2)
    with pytest.raises(InputError, match="built-in supervised"):
        hedgerow.audit(farm, detectors=lambda flows: flows["duration"], tune=2)
    with pytest.raises(InputError, match="'tune'"):
        train(farm, tune=-1)
