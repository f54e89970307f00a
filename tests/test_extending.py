"""The examples in docs/architecture.md, each added by one entry in its registry."""

import pytest

import hedgerow
from hedgerow.auditing.stages.registry import STAGES
from hedgerow.detectors.registry import DETECTORS
from hedgerow.readers.formats import FORMATS
from hedgerow.threat.attacks.registry import ATTACKS


@pytest.fixture
def extended(blocks):
    registries = (FORMATS, DETECTORS, ATTACKS, STAGES)
    before = [dict(registry) for registry in registries]
    for example in blocks("docs/architecture.md", "python"):
        exec(example, {})
    yield
    for registry, entries in zip(registries, before, strict=True):
        registry.clear()
        registry.update(entries)


@pytest.mark.usefixtures("little_effort")
def test_a_new_reader_detector_attack_and_stage_work_in_an_audit(extended, farm, tmp_path):
    (tmp_path / "flows").mkdir()
    farm.write_ipc(tmp_path / "flows/week.arrow")
    report = hedgerow.audit(
        tmp_path / "flows", detectors="stumps", quick=True, require="alert_rate<=0.5", out=tmp_path
    )
    assert report.passed
    assert report.model("stumps").score(farm)["alert"].any()
    evasion = report.results["runs"][0]["stages"]["evasion"]["details"]
    assert all("random" in one["by_queries"]["asr"] for one in evasion["policies"].values())
    assert "alert_rate" in (tmp_path / "report.html").read_text()
    assert hedgerow.load_report(tmp_path).typed_results == report.typed_results
