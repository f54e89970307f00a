"""A command replaces its own earlier output, and nothing else."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest

import hedgerow
from hedgerow import InputError
from hedgerow.gateway.delivery.sinks import JsonLinesSink

STORED = Path(__file__).parent / "stored"


def refused(cli, *command, keeps):
    before = keeps.read_bytes()
    assert "exists and is not" in cli(*command, "--out", keeps, expect=2).stderr
    assert keeps.read_bytes() == before


def test_a_table_with_the_very_same_columns_is_not_replaced(cli, farm, farm_csv, tmp_path):
    farm[:50].write_csv(few := tmp_path / "few.csv")
    (mine := tmp_path / "mine.csv").write_text(cli("flows", few).stdout)
    refused(cli, "flows", farm_csv, keeps=mine)
    cli("flows", few, "--out", mine)  # the same bytes, so nothing is lost
    cli("flows", farm_csv, "--out", mine)
    assert pl.read_csv(mine).height == farm.height
    mine.write_text(mine.read_text().replace("Malicious", "Benign", 1))
    refused(cli, "flows", farm_csv, keeps=mine)


def test_one_command_does_not_replace_anothers_table(cli, tmp_path):
    scores, explained = tmp_path / "scores.csv", tmp_path / "explained.parquet"
    cli("score", STORED / "private.hedge", STORED / "codes.csv", "--out", scores)
    for options in ((), ("--explain",)):
        cli("score", STORED / "layered.hedge", STORED / "flows.csv", *options, "--out", explained)
    refused(cli, "trace", STORED / "records.map", scores, keeps=explained)


def test_a_model_replaces_only_a_model_even_one_cut_short(tmp_path):
    model, path = hedgerow.load(STORED / "layered.hedge"), tmp_path / "farm.hedge"
    path.write_text("my notes")
    with pytest.raises(InputError, match="is not a Hedgerow model"):
        model.save(path)
    path.write_bytes((STORED / "private.hedge").read_bytes()[:999])
    model.save(path)
    assert hedgerow.load(path).detector == "layered"


def test_incidents_are_not_added_to_another_programs_log(tmp_path):
    (path := tmp_path / "log").write_text('{"@timestamp":"2024-01-01T00:00:00Z","message":"x"}\n')
    with pytest.raises(InputError, match="not a file of Hedgerow's incidents"):
        JsonLinesSink(path)


def test_an_audit_keeps_a_file_of_its_own_that_was_edited(tmp_path):
    (report := hedgerow.load_report(STORED)).save(tmp_path)
    (table := tmp_path / "table-summary.csv").write_text("with my notes")
    with pytest.raises(InputError, match="was changed afterwards"):
        report.save(tmp_path)
    assert table.read_text() == "with my notes"


def test_an_audit_replaces_the_files_that_the_first_release_listed(tmp_path):
    shutil.copy(STORED / "results.json", tmp_path)
    (tmp_path / "report.html").write_text("an earlier page")
    (tmp_path / ".hedgerow").mkdir()
    (tmp_path / ".hedgerow/files.json").write_text(json.dumps(["report.html", "results.json"]))
    hedgerow.load_report(tmp_path).save(tmp_path)
    assert "Verdict" in (tmp_path / "report.html").read_text()


def test_a_refused_encode_adds_nothing_to_the_record_map(cli, tmp_path):
    stored, codes, records = (
        Path(__file__).parent / "stored",
        tmp_path / "c.csv",
        tmp_path / "r.map",
    )
    codes.write_text("mine\n")
    model, flows = stored / "private.hedge", stored / "flows.csv"
    cli("encode", model, flows, "--out", codes, "--map", records, expect=2)
    assert not records.exists()
