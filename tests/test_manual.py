"""The manual's examples run, and its links lead somewhere."""

import json
import re
from pathlib import Path

import pytest

import hedgerow
from hedgerow.detectors.registry import DETECTORS
from hedgerow.flows.profile import profile_names

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture
def folder(farm, tmp_path, monkeypatch):
    farm.write_csv(tmp_path / "flows.csv")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_demo_audits_every_default_detector(shell, tmp_path):
    assert "Simulated data" in shell("hedgerow demo", tmp_path)
    results = json.loads((tmp_path / "hedgerow-demo" / "results.json").read_text())
    assert [verdict["detector"] for verdict in results["verdicts"]] == [
        name for name, one in DETECTORS.items() if one.audited_by_default
    ]
    assert all(0.3 < verdict["mcc"] < 0.99 for verdict in results["verdicts"])
    assert "faithfulness" not in json.dumps(results["runs"])
    page = (tmp_path / "hedgerow-demo" / "report.html").read_text()
    assert all(
        part in page for part in ("Table 7", "latent coordinates", "Leakage against accuracy")
    )


def test_the_engineers_walk_through(blocks, shell, folder):
    said = shell("".join(blocks("docs/audit.md", "sh")), folder)
    assert "passed: fpr<=0.1" in said
    assert "the usual benign" in (folder / "scores.csv").read_text()


def test_the_python_example(blocks, folder):
    exec("".join(blocks("docs/python.md", "python")), names := {})
    assert names["report"].passed
    assert names["scores"].height == 3_000


def test_the_example_profile(blocks, folder):
    (folder / "mine.toml").write_text(*blocks("docs/profiles.md", "toml"))
    flows = hedgerow.read_flows("flows.csv", profile="mine.toml")
    assert "resp_ip_bytes" not in flows.features
    report = hedgerow.audit(flows, detectors="hardened", policies="slow", quick=True)
    assert {row["level"] for row in report.summary if row["stage"] == "evasion"} == {0, 0.5, 5}


def test_every_detector_and_profile_is_listed():
    for page, names in (("commands", DETECTORS), ("profiles", profile_names())):
        text = (ROOT / "docs" / f"{page}.md").read_text()
        assert [name for name in names if f"`{name}`" not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
