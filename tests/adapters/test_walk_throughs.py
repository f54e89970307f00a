"""The examples in docs/own-model.md run, and do what the page says."""

import json

import joblib
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier

import hedgerow

PAGE = "docs/own-model.md"
pytestmark = pytest.mark.usefixtures("little_effort")


@pytest.fixture
def folder(farm, tmp_path, monkeypatch):
    farm.write_csv(tmp_path / "flows.csv")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_a_joblib_file_is_audited_through_a_module(blocks, shell, folder):
    flows = pd.read_csv("flows.csv")
    train = flows[:2500]
    flows[2500:].to_csv("held-out.csv", index=False)
    forest = RandomForestClassifier(5, max_depth=4, random_state=0)
    joblib.dump(forest.fit(train[["orig_pkts", "resp_pkts"]], train["label"]), "model.joblib")
    shell(blocks(PAGE, "sh")[0], folder)
    (verdict,) = hedgerow.load_report("my-audit").typed_results.verdicts
    assert verdict.detector == "mine" and verdict.evaded <= verdict.evaded_at_most


def test_from_an_xgboost_model_to_a_passing_gate(blocks, shell, folder):
    (training, hardening, *_), (_, before, after) = blocks(PAGE, "python"), blocks(PAGE, "sh")
    exec(training, names := {})
    assert "Not ready." in shell(before, folder)
    exec(hardening, names)
    shell(after, folder)
    first, second = (
        [rule["passed"] for rule in hedgerow.load_report(out).results["requirements"]]
        for out in ("before", "after")
    )
    assert hedgerow.load_report("before").typed_results.verdicts[0].evaded_at_most > 0.5
    assert (first, second) == ([True, False], [True] * 3)


def test_from_a_pytorch_module_to_a_passing_gate(blocks, folder):
    pytest.importorskip("torch")
    exec(blocks(PAGE, "python")[2], names := {})
    (verdict,) = names["report"].typed_results.verdicts
    assert verdict.evaded > 0 and verdict.evaded_at_most is None
    assert names["net"].training


def test_the_example_audits_an_unfitted_pipeline(blocks, folder):
    exec(blocks(PAGE, "python")[3], {})
    mine = json.loads((folder / "my-audit" / "results.json").read_text())["verdicts"][0]
    assert mine["detector"] == "RandomForestClassifier"
    assert 0 < mine["evaded"] <= mine["evaded_at_most"]
