"""What a model file gives away, what `trace` takes, and whether messages name the cause."""

import json
import os
import stat
import subprocess
import sys
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from gateway.support import frame, normal
from reading.samples import save

import hedgerow
from hedgerow import InputError
from hedgerow.model.archive import _checksum
from hedgerow.sharing import tracing
from hedgerow.sharing.tracing import trace_alerts

STORED = Path(__file__).parents[1] / "stored"
QUICK = {"detector": "booster", "quick": True, "settings": {"booster.trees": 5}}


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_supervised_model_holds_no_address_path_or_name(farm, tmp_path):
    secrets = {
        "peers": "['10.9.8.7', '10.9.8.6']",
        "hops": "a;2001:db8::77",
        "seen_by": "x 02:42:ac:11:00:02",
        "resource": "/home/ann/herd",
        "location": "C:\\Users\\ann",
        "feed": "farm/north/pump",
        "lookups": "pump.example.org,b",
        "wlan.ssid": "HillFarmWifi",
        "network_name": "HillFarmLan",
        "mqtt.clientid": "pump-controller",
        "ClientIdentifier": "probe-west",
    }
    third = np.arange(farm.height) % 3 == 0
    flows = farm.with_columns(
        **{name: np.where(third, text, "none") for name, text in secrets.items()}
    )
    flows = flows.with_columns(
        service=pl.when(pl.Series(third)).then(pl.lit("10.7.7.7")).otherwise("service")
    )
    hedgerow.train(flows, **QUICK).save(path := tmp_path / "a.hedge")
    manifest = zipfile.ZipFile(path).read("manifest.json").decode().lower()
    assert '"mqtt"' in manifest
    held = [
        text for text in [*secrets.values(), "10.7.7.7"] if json.dumps(text.lower()) in manifest
    ]
    assert held == []


def test_ordinary_categories_are_not_taken_for_private():
    kinds = ["TLS.Google", "text/html", "application/vnd.ms-cab-compressed", "TLSv1.2", "...AP.S."]
    flows = hedgerow.read_flows(pl.DataFrame({"app": [*kinds, "ssl,http", "a/n", " e  *"] * 9}))
    assert flows.features == {"app": "category"}


def test_a_model_that_holds_addresses_is_private(farm, tmp_path):
    novelty, path = hedgerow.train(frame(normal(count=30))), tmp_path / "a.hedge"
    earlier = os.umask(0o022)
    try:
        hedgerow.train(farm, **QUICK).save(path)
        assert mode(path) == 0o644
        novelty.save(path)
        assert mode(path) == 0o600
        path.chmod(0o640)  # as the deployment steps do, for the service
        novelty.save(path)
        assert mode(path) == 0o640
        kept = hedgerow.read_flows(farm, keep_identifiers=True)
        hedgerow.train(kept, **QUICK).save(tmp_path / "b.hedge")
        assert mode(tmp_path / "b.hedge") == 0o600
        hedgerow.audit(farm, detectors="novelty", quick=True, out=tmp_path / "audit")
        assert {mode(one) for one in (tmp_path / "audit/models").iterdir()} == {0o600}
    finally:
        os.umask(earlier)


def test_the_service_is_in_the_group_that_may_read_the_model(blocks):
    unit = (Path(__file__).parents[2] / "deploy/hedgerow.service").read_text()
    steps = blocks("docs/deployment.md", "sh")[0]
    group = unit.partition("\nSupplementaryGroups=")[2].split()[0]
    for step in (f"groupadd -f --system {group}", f"chgrp {group} ", "chmod 640 "):
        assert step in steps


@pytest.fixture(scope="module")
def private():
    return hedgerow.load(STORED / "private.hedge")


@pytest.fixture(scope="module")
def scores(private):
    return private.score(STORED / "codes.csv")


def traced(source, record_map=STORED / "records.map"):
    return pl.concat(trace_alerts(hedgerow.read_flows(source), record_map))


@pytest.mark.parametrize(
    "words", [("WAHR", "FALSCH"), ("VRAI", "FAUX"), ("TRUE", "FALSE"), ("1", "0")]
)
def test_trace_reads_what_a_spreadsheet_saved(scores, tmp_path, words):
    saved = scores.with_columns(alert=np.where(scores["alert"], *words))
    saved.write_csv(tmp_path / "a.csv", separator=";", decimal_comma=True, include_bom=True)
    found = traced(tmp_path / "a.csv").select(scores.columns)
    assert found.rows() == scores.filter("alert").rows() != []


@pytest.mark.parametrize(
    ("column", "cell"), [("alert", "ΑΛΗΘΕΣ"), ("record", "1,23E+31"), ("score", "9.876.543")]
)
def test_trace_refuses_what_it_cannot_read(scores, column, cell):
    with pytest.raises(InputError, match=f"Column '{column}' should hold"):
        traced(scores.with_columns(pl.lit(cell).alias(column)))


def test_trace_tells_apart_inputs_of_one_name(private, tmp_path):
    codes = []
    for day in ("monday", "tuesday"):
        path = save(tmp_path / day / "flows.csv", (STORED / "flows.csv").read_bytes())
        codes.append(private.encode(path, record_map=tmp_path / "map"))
    scores = private.score(pl.concat(codes)).with_columns(alert=True)
    files = traced(scores, tmp_path / "map")["file"].to_list()
    assert files == [
        f"{day}/flows.csv" for day in ("monday", "tuesday") for _ in range(len(codes[0]))
    ]


def test_trace_does_not_hold_the_alerts(tmp_path, monkeypatch):
    monkeypatch.setattr(tracing, "_ROWS_AT_ONCE", 500)
    peaks = []
    for count in (2_000, 12_000):
        ids = pl.Series([os.urandom(16).hex() for _ in range(count)])
        entries = pl.DataFrame({"record": ids, "file": "a.csv", "row": np.arange(count)})
        entries.write_ndjson(tmp_path / "map")
        flows = hedgerow.read_flows(
            pl.DataFrame({"score": 1, "alert": 1, "class": "a", "record": ids})
        )
        tracemalloc.start()
        rows = sum(part.height for part in trace_alerts(flows, tmp_path / "map"))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert rows == count
    assert peaks[1] - peaks[0] < 500_000


def test_trace_and_flows_replace_no_other_table(cli, tmp_path):
    mine = save(tmp_path / "labelled.csv", (STORED / "flows.csv").read_bytes())
    cli("flows", STORED / "flows.csv", "--out", mine, expect=2)
    assert mine.read_bytes() == (STORED / "flows.csv").read_bytes()
    cli("score", STORED / "novelty.hedge", mine, "--explain", "--out", out := tmp_path / "a.csv")
    assert (
        "`hedgerow trace` wrote"
        in cli(
            "trace",
            STORED / "records.map",
            save(tmp_path / "b.csv", f"score,alert,class,record\n0,0,a,{'0' * 32}\n"),
            "--out",
            out,
            expect=2,
        ).stderr
    )


def test_a_model_given_as_flows_is_called_a_model():
    with pytest.raises(InputError, match=r"layered\.hedge is a Hedgerow model"):
        hedgerow.read_flows(STORED / "layered.hedge")


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.csv.gz"])
def test_a_failed_write_names_the_file(cli, tmp_path, name):
    import resource

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300))

    done = cli("flows", STORED / "flows.csv", "--out", tmp_path / name, expect=3, preexec_fn=limit)
    assert str(tmp_path / name) in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("way", "value"),
    [
        (("model", "heads", 0, "threshold"), "high"),
        (("model", "heads", 1, "scorer", "encoder", "numbers", 0, "fill"), None),
        (("model", "card", "columns"), 7),
        (("model", "usual", "ranges"), []),
        (("format",), "one"),
    ],
)
def test_a_damaged_model_names_the_field(tmp_path, way, value):
    with zipfile.ZipFile(STORED / "layered.hedge") as archive:
        members = {name: archive.read(name) for name in archive.namelist() if name != "checksum"}
    part = manifest = json.loads(members["manifest.json"])
    for key in way[:-1]:
        part = part[key]
    part[way[-1]] = value
    members["manifest.json"] = json.dumps(manifest).encode()
    with zipfile.ZipFile(tmp_path / "a.hedge", "w") as archive:
        for name, content in (members | {"checksum": _checksum(members)}).items():
            archive.writestr(name, content)
    place = ".".join(map(str, way)).removeprefix("model.")
    with pytest.raises(InputError, match=f"at '{place}'"):
        hedgerow.load(tmp_path / "a.hedge")


FORKING = """
import multiprocessing, sys, hedgerow

def count(_):
    try:
        return hedgerow.load(sys.argv[1]).score(sys.argv[2]).height
    except hedgerow.InputError as error:
        return str(error)

for _ in range(2):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(pool.apply(count, [0]))
    count(0)
"""


def test_a_forked_process_scores_or_says_why_not():
    command = [sys.executable, "-c", FORKING, STORED / "novelty.hedge", STORED / "flows.csv"]
    fresh, late = subprocess.check_output(command, text=True, timeout=120).splitlines()
    assert int(fresh) == pl.read_csv(STORED / "flows.csv").height
    assert "get_context('spawn')" in late
