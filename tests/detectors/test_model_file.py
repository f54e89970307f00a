"""The model file: what it holds, and what loading refuses."""

import json
import os
import subprocess
import sys
import zipfile

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hedgerow
from hedgerow import InputError
from hedgerow.flows.simulate import simulate_farm
from hedgerow.model import archive


@pytest.fixture(scope="module")
def fresh():
    return simulate_farm(1_500, seed=2)


@pytest.fixture(scope="module")
def saved(farm, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "farm.hedge"
    settings = {"booster.trees": 5, "booster.namer_trees": 2}
    hedgerow.train(farm, settings=settings).save(path)
    return path


def test_a_model_holds_no_address(saved):
    with zipfile.ZipFile(saved) as members:
        assert not any(b"10.20." in members.read(name) for name in members.namelist())


def test_scoring_imports_no_training_library(saved, farm_csv):
    code = (
        "import sys, hedgerow; hedgerow.load(sys.argv[1]).score(sys.argv[2]);"
        "print(*{'torch', 'sklearn', 'lightgbm', 'matplotlib'} & set(sys.modules))"
    )
    done = subprocess.run(
        [sys.executable, "-c", code, saved, farm_csv], capture_output=True, check=True
    )
    assert done.stdout.strip() == b""


def test_a_seed_gives_the_same_file_at_any_thread_count(farm_csv, tmp_path, cli):
    for detector in ("forest", "layered"):
        for threads in "13":
            environment = os.environ | {
                "OMP_NUM_THREADS": threads,
                "POLARS_MAX_THREADS": threads,
                "OMP_WAIT_POLICY": "passive",
            }
            cli(
                "train",
                farm_csv,
                "--quick",
                "--detector",
                detector,
                "--out",
                tmp_path / f"{threads}.hedge",
                env=environment,
            )
        assert (tmp_path / "1.hedge").read_bytes() == (tmp_path / "3.hedge").read_bytes()


def rewritten(path, target, change, *, sign):
    with zipfile.ZipFile(path) as source:
        members = {name: source.read(name) for name in source.namelist()}
    manifest = json.loads(members["manifest.json"])
    change(manifest)
    members["manifest.json"] = json.dumps(manifest).encode()
    if sign:
        del members["checksum"]
        members["checksum"] = archive._checksum(members)
    with zipfile.ZipFile(target, "w") as copy:
        for name, content in members.items():
            copy.writestr(name, content)
    return target


def test_altered_and_newer_files_are_refused(saved, tmp_path):
    target = tmp_path / "m.hedge"
    with pytest.raises(InputError, match="was altered"):
        hedgerow.load(
            rewritten(
                saved, target, lambda m: m["model"]["heads"][0].update(threshold=1), sign=False
            )
        )
    with pytest.raises(InputError, match=r"format 99.*upgrade Hedgerow"):
        hedgerow.load(rewritten(saved, target, lambda m: m.update(format=99), sign=False))


def test_a_file_that_expands_too_far_is_refused(saved, monkeypatch):
    monkeypatch.setattr(archive, "MAX_MODEL_BYTES", 1_000)
    with pytest.raises(InputError, match="expands past the limit"):
        hedgerow.load(saved)


def loads_whole_or_is_refused(path, flows):
    try:
        scores = hedgerow.load(path).score(flows)["score"]
    except InputError:
        return None
    assert scores.is_between(0, 1).all()
    return scores


@given(st.floats(0, 1, exclude_max=True), st.integers(0, 255))
def test_a_damaged_file_never_gives_other_scores(saved, fresh, place, flip):
    content = bytearray(saved.read_bytes())
    index = int(place * len(content))
    content[index] ^= flip
    (path := saved.with_name("damaged.hedge")).write_bytes(content if flip % 4 else content[:index])
    scores = loads_whole_or_is_refused(path, fresh.head(5))
    assert scores is None or scores.equals(hedgerow.load(saved).score(fresh.head(5))["score"])


@given(st.randoms(), st.sampled_from([None, -1, 1e308, "", "0.npy", "namer", [], {}, [[]], True]))
def test_a_forged_manifest_never_crashes(saved, fresh, random, value):
    def corrupt(manifest):
        node, key = manifest, "model"
        while isinstance(node[key], dict | list) and node[key] and random.random() < 0.85:
            node = node[key]
            key = random.choice(list(node) if isinstance(node, dict) else range(len(node)))
        node[key] = value

    path = rewritten(saved, saved.with_name("forged.hedge"), corrupt, sign=True)
    scores = loads_whole_or_is_refused(path, fresh.head(5))
    assert scores is None or len(scores) == 5


def test_a_table_of_the_widest_kind_gives_a_model_that_loads(tmp_path):
    values = np.random.default_rng(0).normal(size=(120, 1_999))
    flows = pl.DataFrame(values).with_columns(label=values[:, 0] > 0)
    model = hedgerow.train(flows, detector="booster", settings={"booster.trees": 3})
    model.save(tmp_path / "wide.hedge")
    assert (
        hedgerow.load(tmp_path / "wide.hedge").explain(flows[:3]).equals(model.explain(flows[:3]))
    )


def test_a_damaged_field_is_named(saved, tmp_path):
    forged = rewritten(
        saved, tmp_path / "m.hedge", lambda m: m["model"]["heads"][0].update(threshold=7), sign=True
    )
    with pytest.raises(InputError, match=r"at 'heads\.0\.threshold'"):
        hedgerow.load(forged)
