"""What training promises: proofs, false-alarm rates and common flows."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest

import hedgerow
from hedgerow import InputError
from hedgerow.detectors.job import Job
from hedgerow.detectors.settings import Settings
from hedgerow.flows.simulate import simulate_farm


@pytest.fixture(scope="module")
def fresh():
    return simulate_farm(1_500, seed=2)


def test_no_padding_removes_a_proved_alert(farm, fresh):
    model, rng = hedgerow.train(farm, quick=True), np.random.default_rng(0)
    proved = fresh.filter(model.score(fresh)["proved"])
    assert proved.height > 200
    for _ in range(20):
        more = {
            name: pl.col(name)
            + np.round(10 ** rng.uniform(-1, 8, proved.height) * rng.integers(0, 2))
            for name in ("duration", "orig_bytes", "orig_pkts", "orig_ip_bytes")
        }
        assert model.score(proved.with_columns(**more))["alert"].all()


def test_without_a_policy_train_builds_booster_and_says_so(farm, caplog):
    plain = farm.select(a="duration", b="resp_bytes", label="label")
    assert hedgerow.train(plain, quick=True).detector == "booster"
    assert "Building booster" in caplog.text
    with pytest.raises(InputError, match="no hardened detector"):
        hedgerow.train(plain, detector="hardened")


@pytest.mark.parametrize("detector", ["booster", "layered"])
def test_max_fpr_holds_on_new_flows(detector):
    model = hedgerow.train(
        simulate_farm(20_000, seed=3), detector=detector, max_fpr=0.01, quick=True
    )
    benign = simulate_farm(20_000, seed=4).filter(pl.col("label") == "Benign")
    assert 0.003 < model.score(benign)["alert"].mean() <= 0.01


def test_the_commonest_flow_is_never_forgotten(farm):
    flood = (
        farm.filter(pl.col("service") == "modbus").head(1).with_columns(label=pl.lit("Malicious"))
    )
    for seed in range(3):
        flows = pl.concat([farm.filter(pl.col("uid") != flood["uid"][0]), *[flood] * 5_000])
        assert (
            hedgerow.train(flows, detector="booster", seed=seed, quick=True)
            .score(flood)["alert"]
            .all()
        )


def test_a_blind_hardened_layer_does_not_flag_everything(caplog):
    rng = np.random.default_rng(3)
    attack = rng.random(2_000) < 0.6
    size = np.where(attack, 60, 900) + rng.integers(0, 200, 2_000)
    flows = pl.DataFrame({"duration": rng.random(2_000), "src_bytes": size, "label": attack})
    alert = hedgerow.train(flows, quick=True).score(flows)["alert"].to_numpy()
    assert alert[attack].all()
    assert alert[~attack].mean() < 0.08
    assert "too little to learn from" in caplog.text


def test_threads_that_share_a_job_fit_each_part_once_and_all_count_its_time():
    job, fits = Job(None, None, [], Settings()), []

    def slow(_job):
        fits.append(time.sleep(0.05))
        return object()

    def use(_thread):
        start = job.clock()
        return job.once("part", slow), job.clock() - start

    with ThreadPoolExecutor(4) as pool:
        parts, seconds = zip(*pool.map(use, range(8)), strict=True)
    assert (len(fits), len(set(parts))) == (1, 1)
    assert min(seconds) >= 0.05
