"""Files that earlier releases wrote from simulated flows. Later ones must open them whole."""

import json
import zipfile
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import hedgerow

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize("detector", ["layered", "cnn-iwho-rf", "scae-agru", "private"])
def test_a_model_gives_the_scores_that_it_gave(detector):
    expected = pl.read_csv(STORED / "scores.csv").filter(detector=detector).drop("detector")
    scored = hedgerow.load(STORED / f"{detector}.hedge").score(STORED / "flows.csv", explain=True)
    assert_frame_equal(scored.select(expected.columns), expected, abs_tol=1e-4)


def test_a_model_in_format_2_gives_the_scores_and_proofs_that_it_gave(caplog):
    scored = hedgerow.load(STORED / "layered-2.hedge").score(STORED / "flows.csv")
    expected = pl.read_csv(STORED / "scores-2.csv")
    assert_frame_equal(scored.select(expected.columns), expected, abs_tol=1e-9)
    assert not caplog.text


def test_codes_are_scored_and_traced_to_their_flows(cli, tmp_path):
    cli("score", STORED / "private.hedge", STORED / "codes.csv", "--out", tmp_path / "scores.csv")
    cli("trace", STORED / "records.map", tmp_path / "scores.csv", "--out", tmp_path / "alerts.csv")
    alerts = pl.read_csv(tmp_path / "scores.csv")["alert"]
    flows = pl.read_csv(STORED / "flows.csv")
    assert alerts.any()
    assert pl.read_csv(tmp_path / "alerts.csv")["uid"].equals(flows["uid"].filter(alerts))


def test_a_profile_still_reads_its_table():
    flows = hedgerow.read_flows(STORED / "flows.csv", profile=STORED / "profile.toml")
    assert (len(flows.features), list(flows.profile.policies)) == (
        10,
        ["padding", "header", "sender", "split"],
    )


def test_results_open_whole_and_still_make_a_report(tmp_path):
    results = json.loads((STORED / "results.json").read_text())
    report = hedgerow.load_report(STORED)
    assert report.results == results
    report.save(tmp_path)
    assert results["verdicts"][0]["weakness"][:30] in (tmp_path / "report.html").read_text()


def holds(whole, part):
    """Whether a manifest has all that an earlier one had."""
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


@pytest.mark.parametrize("path", sorted(STORED.glob("*.hedge")), ids=lambda path: path.stem)
def test_a_model_is_saved_again_with_nothing_lost(path, tmp_path):
    def contents(file):
        """The manifest, with each member's bytes in place of its name."""
        with zipfile.ZipFile(file) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}

        def resolved(value):
            if isinstance(value, dict):
                return {key: resolved(one) for key, one in value.items()}
            if isinstance(value, list):
                return list(map(resolved, value))
            return members.get(value, value)

        return resolved(json.loads(members["manifest.json"])["model"])

    hedgerow.load(path).save(tmp_path / "again.hedge")
    assert holds(contents(tmp_path / "again.hedge"), contents(path))


def test_a_novelty_model_in_format_3_knows_its_devices_by_their_hardware_addresses():
    ends = {"ts": 1.8e9, "id.orig_h": "10.20.9.9", "id.orig_p": 40_000, "id.resp_h": "10.20.0.11"}
    sizes = {"duration": 1, "orig_ip_bytes": 400, "resp_ip_bytes": 260, "coarse_state": "answered"}
    flows = pl.DataFrame({"id.resp_p": [1883, 23], "proto": "tcp", **ends, **sizes})
    model = hedgerow.load(STORED / "novelty-3.hedge")
    scored = model.score(flows.with_columns(orig_mac=pl.lit("00:1b:04:00:00:01")), explain=True)
    assert scored["reasons"].to_list() == [None, "soil-sensor-1 has never used tcp/23"]
