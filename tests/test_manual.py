"""The manual's examples run, and its links lead somewhere."""

import inspect
import json
import re
import shlex
from pathlib import Path

import polars as pl
import pytest
from typer.main import get_command

import hedgerow
from hedgerow.auditing.stages.registry import STAGES
from hedgerow.cli import app
from hedgerow.detectors.registry import DETECTORS
from hedgerow.flows.profile import profile_names

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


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


def test_the_example_meanings_give_an_unknown_table_its_policies(blocks, farm, folder):
    names = {"proto": "l4", "duration": "secs", "orig_bytes": "up", "resp_bytes": "down"}
    names |= {"orig_pkts": "n_up", "resp_pkts": "n_down", "label": "label"}
    table = farm.select(*names).rename(names).with_columns(ratio=pl.col("up") / pl.col("down"))
    (folder / "mine.toml").write_text(blocks("docs/profiles.md", "toml")[0])
    assert not hedgerow.read_flows(table).profile.policies
    assert "sender" in hedgerow.read_flows(table, profile="mine.toml").profile.policies


def test_the_example_profile(blocks, folder):
    (folder / "mine.toml").write_text(blocks("docs/profiles.md", "toml")[1])
    flows = hedgerow.read_flows("flows.csv", profile="mine.toml")
    assert "resp_ip_bytes" not in flows.features
    report = hedgerow.audit(flows, detectors="hardened", policies="slow", quick=True)
    assert {row["level"] for row in report.summary if row["stage"] == "evasion"} == {0, 0.5, 5}


def test_every_detector_and_profile_is_listed():
    for page, names in (("commands", DETECTORS), ("profiles", profile_names())):
        text = (ROOT / "docs" / f"{page}.md").read_text()
        assert [name for name in names if f"`{name}`" not in text] == []


def test_the_readmes_commands_are_well_formed(blocks):
    lines = [
        shlex.split(line, comments=True) for line in "".join(blocks("README.md", "sh")).split("\n")
    ]
    calls = [words[1:] for words in lines if words[:1] == ["hedgerow"]]
    for name, *arguments in calls:
        get_command(app).commands[name].make_context(name, arguments)
    assert {"audit", "watch", "count"} <= {name for name, *_ in calls}


def test_every_command_and_option_of_an_audit_is_listed():
    text, commands = (ROOT / "docs" / "commands.md").read_text(), get_command(app).commands
    options = [one.opts[0] for name in ("audit", "train") for one in commands[name].params]
    assert [name for name in commands if f"`{name} " not in text] == []
    assert [one for one in options if one.startswith("--") and one not in text] == []


def test_every_keyword_of_the_python_functions_is_listed():
    text = (ROOT / "docs" / "python.md").read_text()
    for function in (hedgerow.read_flows, hedgerow.train, hedgerow.audit, hedgerow.harden):
        (row,) = re.findall(rf"^\| `{function.__name__}\(.*\|(.*)\|$", text, re.MULTILINE)
        keywords = inspect.getfullargspec(function).kwonlyargs
        assert sorted(re.findall(r"`(\w+)`", row)) == sorted(keywords)


def test_every_metric_is_listed():
    text = "".join((ROOT / "docs" / page).read_text() for page in ("formats.md", "audit.md"))
    metrics = [name for stage in STAGES.values() for name in stage.metrics or ()]
    bounds = ("_low", "_high", "_floor", "_ceiling")
    assert [one for one in metrics if not one.endswith(bounds) and f"`{one}`" not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
