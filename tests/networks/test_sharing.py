"""The farm encodes, the service scores, and the farm traces the alerts."""

import json
import stat
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import hedgerow
from hedgerow import InputError
from hedgerow.sharing.tracing import trace_alerts

VERDICT = ["score", "alert", "class"]


@pytest.fixture
def private(trained):
    return trained("private")


@pytest.fixture
def model_file(private, tmp_path):
    private.save(path := tmp_path / "coop.hedge")
    return path


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_the_papers_code_scores_as_the_flows_do(trained, farm, tmp_path, suffix):
    model = trained("scae-agru")
    codes = model.encode(farm, unprotected=True)
    getattr(codes, f"write_{suffix}")(path := tmp_path / f"codes.{suffix}")
    model.save(tmp_path / "m.hedge")
    scores = hedgerow.load(tmp_path / "m.hedge").score(path)
    assert scores.columns == [*VERDICT, "record"]
    assert scores["record"].equals(codes["record"])
    assert scores.select(VERDICT).equals(model.score(farm).select(VERDICT))


def test_a_private_code_is_an_id_and_a_symbol(private, farm):
    codes = private.encode(farm)
    assert [name[:5] for name in codes.columns] == ["recor", "code_"]
    assert codes["record"].n_unique() == farm.height
    agree = private.score(codes)["class"] == private.score(farm)["class"]
    assert agree.mean() > 0.985
    assert private.encode(farm.clear()).columns == codes.columns


def test_two_runs_draw_different_noise_and_ids(private, farm):
    one, other = (private.encode(farm, epsilon=1) for _ in range(2))
    assert (one[:, 1] != other[:, 1]).mean() > 0.5
    assert not set(one["record"]) & set(other["record"])


def test_the_farm_cannot_be_given_less_noise_than_the_model_states(fit, farm):
    model = fit(farm, "private", private__epsilon=0.5, scae__epochs=1)
    one, other = (model.encode(farm, epsilon=30) for _ in range(2))
    assert (one[:, 1] != other[:, 1]).mean() > 0.5


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("scae-agru", {}, "unprotected=True"),
        ("scae-agru", {"epsilon": 1, "unprotected": True}, "needs a model trained as private"),
        ("agru", {"unprotected": True}, "no code to share"),
        ("cnn", {"unprotected": True}, "no code to share"),
        ("private", {"epsilon": 0}, "above 0"),
        ("private", {"epsilon": float("nan")}, "above 0"),
    ],
)
def test_encode_refuses_and_writes_no_map(name, options, message, trained, farm, tmp_path):
    with pytest.raises(InputError, match=message):
        trained(name).encode(farm, record_map=tmp_path / "map", **options)
    assert not list(tmp_path.iterdir())


def test_another_models_codes_are_refused(private, trained, fit, farm):
    codes = private.encode(farm)
    for other in (fit(farm, "private", seed=1), trained("scae-agru"), trained("cnn")):
        with pytest.raises(InputError, match="another model"):
            other.score(codes)


@pytest.mark.parametrize("bad", ["-1", "99", "1.5", "nan", "inf", "x", None])
def test_a_malformed_symbol_is_named(private, farm, bad):
    codes = private.encode(farm[:5]).cast(pl.String)
    codes[2, 1] = bad
    with pytest.raises(InputError, match="code in data row 3 "):
        private.score(codes)


def test_other_misuses_of_codes_are_refused(trained, farm):
    model = trained("scae-agru")
    codes = model.encode(farm[:5], unprotected=True)
    last = codes.columns[-1]
    for given, message in (
        (codes.drop(last), "lacks the column 'code_"),
        (codes.drop("record"), "lacks the column 'record'"),
        (codes.with_columns(pl.lit(1e300).alias(last)), "code in data row 1 "),
    ):
        with pytest.raises(InputError, match=message):
            model.score(given)
    with pytest.raises(InputError, match="cannot be explained"):
        model.explain(codes)
    with pytest.raises(InputError, match="codes already"):
        model.encode(codes, unprotected=True)


def test_the_map_only_grows_even_after_a_torn_write(private, farm, tmp_path):
    path = tmp_path / "map"
    first = private.encode(farm[:200], record_map=path)
    with path.open("a") as stream:
        stream.write('{"record":"00ff')
    path.chmod(0o644)
    second = private.encode(farm[200:400].drop("ts"), record_map=path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    elsewhere = private.encode(farm[400:600])
    scores = private.score(pl.concat([first, second, elsewhere]))
    traced = pl.concat(trace_alerts(hedgerow.read_flows(scores), path))
    alerts = scores["alert"][:400].arg_true()
    assert traced["uid"].to_list() == farm["uid"].gather(alerts).to_list() != []
    assert traced["row"].to_list() == (alerts % 200 + 1).to_list()


def test_the_map_and_other_files_are_never_overwritten(cli, model_file, farm_csv, tmp_path):
    record_map, codes = tmp_path / "map.jsonl", tmp_path / "codes.jsonl"
    for _ in range(2):
        cli("encode", model_file, farm_csv, "--out", codes, "--map", record_map)
    kept = record_map.read_bytes(), codes.read_bytes()
    assert len({json.loads(line)["record"] for line in kept[0].splitlines()}) == 6_000
    assert (
        "is not a table that `hedgerow encode` wrote"
        in cli("encode", model_file, farm_csv, "--out", record_map, expect=2).stderr
    )
    assert (
        "not a record map" in cli("encode", model_file, farm_csv, "--map", codes, expect=2).stderr
    )
    assert (record_map.read_bytes(), codes.read_bytes()) == kept


def test_a_stream_is_encoded_as_it_arrives(model_file, farm):
    command = [sys.executable, "-m", "hedgerow", "encode", model_file, "-"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as encoder:
        for index in range(3):
            encoder.stdin.write(farm[index].write_csv(include_header=index == 0))
            encoder.stdin.flush()
            if index == 0:
                assert encoder.stdout.readline().startswith("record,code_")
            record = encoder.stdout.readline().split(",")[0]
            entry = json.loads(Path(f"{model_file}.map").read_text().splitlines()[index])
            assert (entry["record"], entry["uid"]) == (record, farm["uid"][index])
        assert "the true one is sent 99." in encoder.communicate()[1]
    assert encoder.returncode == 0


def test_the_documented_walk_through_runs(blocks, cli, shell, farm, tmp_path):
    farm[:2_000].write_csv(tmp_path / "consented.csv")
    (today := farm[2_000:]).write_csv(tmp_path / "today.csv")
    said = shell("".join(blocks("docs/privacy.md", "sh")), tmp_path)
    shared, alerts = (tmp_path / "codes.csv").read_text(), pl.read_csv(tmp_path / "alerts.csv")
    assert not any(value in shared for name in ("uid", "id.orig_h") for value in today[name])
    assert f"Wrote {alerts.height:,} alerts to alerts.csv." in said
    mistaken = cli("trace", tmp_path / "records.map", tmp_path / "codes.csv", expect=2)
    assert "These are codes" in mistaken.stderr
    flows = today[alerts["row"] - 1]
    assert flows["uid"].equals(alerts["uid"])
    assert (flows["detailed-label"] == alerts["class"]).mean() > 0.6
