"""The published figures' floors, on the public data sets where they are at hand."""

import numpy as np
import polars as pl
from sklearn.metrics import f1_score

import hedgerow


def test_unsw_nb15_is_bracketed_tightly_and_hardened_is_proved(real_data, means):
    flows = real_data("unsw-nb15/UNSW_NB15_testing-set.csv.gz")
    report = hedgerow.audit(
        flows,
        detectors=["booster", "hardened", "layered"],
        policies=["paper", "sender"],
        quick=True,
    )
    assert means(report, "hardened", "clean", "f1")[0] >= 0.74
    assert set(means(report, "hardened", "evasion", "asr_upper", "sender")) == {0}
    assert means(report, "layered", "clean", "f1")[0] >= 0.945
    assert means(report, "layered", "evasion", "recall_proved", "sender")[-1] >= 0.5
    paper = report.to_frame().filter(detector="booster", stage="evasion", policy="paper")
    low, high = (paper.filter(metric=metric)["mean"] for metric in ("asr", "asr_upper"))
    assert low.max() > 0.05
    assert (high - low).max() <= 0.02


def test_layered_keeps_its_floor_on_ton_iot_under_padding(real_data):
    table = pl.read_csv(real_data("ton-iot/train_test_network.csv.gz"), infer_schema_length=None)
    rng = np.random.default_rng(0)
    held = rng.random(table.height) < 0.3
    model, test = hedgerow.train(table.filter(~held)), table.filter(held)
    scored = model.score(test)
    assert f1_score(test["label"], scored["alert"]) >= 0.995
    attacks, proved = test.filter(label=1), scored["proved"].filter(test["label"] == 1)
    columns = pl.struct(list(model.schema.columns))
    assert proved.filter(attacks.select(columns.is_first_distinct()).to_series()).mean() >= 0.9
    more = {
        name: pl.col(name) + np.round(10 ** rng.uniform(-1, 7, attacks.height))
        for name in ("duration", "src_bytes", "src_pkts", "src_ip_bytes")
    }
    assert model.score(attacks.with_columns(**more))["alert"].filter(proved).all()


def test_nothing_that_learnt_from_ton_iot_is_recommended_for_iot_23(real_data):
    flows = hedgerow.read_flows(real_data("ton-iot/train_test_network.csv.gz"), profile="portable")
    test = real_data("zeek/iot23-malware-34-1.conn.log.labeled.gz")
    report = hedgerow.audit(flows, test=test, detectors="hardened", policies="sender", quick=True)
    assert report.recommended is None
    assert report.typed_results.verdicts[0].fitness.fails("false alarms")
