"""`proved` is earned: it holds under the policies that the model records."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import hedgerow

STORED = Path(__file__).parents[1] / "stored"


def more_packets(flows, count):
    """Each is acknowledged if the flow was answered, and the last is a RST."""
    is_tcp = pl.col("proto") == "tcp"
    replies = count * (is_tcp & (pl.col("resp_pkts") > 0))
    return flows.with_columns(
        pl.col("orig_pkts") + count,
        pl.col("orig_ip_bytes") + 40 * count,
        pl.col("resp_pkts") + replies,
        pl.col("resp_ip_bytes") + 40 * replies,
        pl.col("duration").fill_null(0) + 0.1 * count,
        pl.col("conn_state").replace({"S0": "RSTOS0"} | ({"SF": "RSTO"} if count > 1 else {})),
    )


def proof_of(model):
    return next(head.proof for head in model.heads if head.proved)


def lost(model, flows, changed):
    """How many proved alerts there were, and how many of them the change removed."""
    proved = model.score(flows)["proved"]
    return proved.sum(), (proved & ~model.score(changed)["alert"]).sum()


@pytest.mark.parametrize("count", [1, 10, 1_000])
def test_acknowledgements_and_resets_remove_no_proved_alert(count, farm):
    model = hedgerow.train(farm, detector="hardened", quick=True)
    proved, removed = lost(model, farm, more_packets(farm, count))
    assert (proved > 100, removed) == (True, 0)


def test_the_file_records_the_policies_and_what_they_assume(farm, tmp_path):
    hedgerow.train(farm, quick=True).save(tmp_path / "all.hedge")
    proof = proof_of(hedgerow.load(tmp_path / "all.hedge"))
    assert proof.policies == ("padding", "header", "sender")
    assert set(proof.assumed_fixed) == {"proto", "service", "resp_bytes"}
    assert proof.worst_case is None
    narrow = hedgerow.train(farm, policies="header", quick=True)
    assert list(narrow.schema.profile.policies) == list(proof_of(narrow).policies) == ["header"]
    assert "duration" in proof_of(narrow).assumed_fixed


def test_a_released_model_proves_only_what_holds_today(caplog, farm, tmp_path):
    model = hedgerow.load(STORED / "layered.hedge")
    assert "only those that hold under today's policies" in caplog.text
    assert "sender" in proof_of(model).policies
    assert all(lost(model, farm, more_packets(farm, count))[1] == 0 for count in (1, 10, 1_000))
    model.save(tmp_path / "again.hedge")
    assert hedgerow.load(tmp_path / "again.hedge").score(farm).equals(model.score(farm))


def test_a_category_that_a_policy_lists_is_the_senders(farm, tmp_path):
    (policy := tmp_path / "mine.toml").write_text("[change]\nservice = {}\nconn_state = {}\n")
    model = hedgerow.train(farm, detector="hardened", policies=policy, quick=True)
    changed = farm.with_columns(pl.col("service", "conn_state").shuffle(0))
    proved, removed = lost(model, farm, changed)
    assert (proved > 100, removed) == (True, 0)
    report = hedgerow.audit(farm, detectors="booster", policies=policy, quick=True)
    assert [one.name for one in report.typed_results.policies[0].mutable] == [
        "service",
        "conn_state",
    ]


def test_a_follower_with_a_factor_of_unknown_sign_is_not_taken_to_rise(tmp_path):
    rng = np.random.default_rng(0)
    size, factor = rng.uniform(1, 10, 2_000), -rng.uniform(1, 2, 2_000)
    flows = pl.DataFrame({"size": size, "k": factor, "product": size * factor})
    flows = flows.with_columns(label=pl.col("product") > -8)
    (policy := tmp_path / "mine.toml").write_text(
        'scale = "relative"\n[change]\nsize = {direction = "up"}\n[follow]\nproduct = "size * k"\n'
    )
    model = hedgerow.train(flows, detector="hardened", policies=policy, quick=True)
    assert lost(model, flows, flows.with_columns(pl.col("size", "product") * 10))[1] == 0


def test_a_sum_of_durations_is_not_taken_to_be_fixed():
    rng = np.random.default_rng(0)
    attack = rng.random(1_000) < 0.5
    seconds = rng.uniform(0, 1, 1_000) + 10 * ~attack
    flows = pl.DataFrame({"dur": seconds, "sum": seconds, "label": attack}).with_columns(
        sbytes=rng.integers(60, 900, 1_000) + 600 * attack, spkts=rng.integers(1, 9, 1_000)
    )
    model = hedgerow.train(flows, detector="hardened", quick=True)
    proved, removed = lost(model, flows, flows.with_columns(pl.col("dur", "sum") + 10))
    assert (proved > 100, removed) == (True, 0)


def told_by(column, **others):
    """Flows whose attacks have more of one column, and that is all that tells them."""
    rng = np.random.default_rng(0)
    attack = rng.random(1_000) < 0.5
    columns = {column: rng.integers(400, 500, 1_000) + 110 * attack, "label": attack}
    return pl.DataFrame(columns).with_columns(orig_pkts=10, duration=rng.random(1_000), **others)


@pytest.mark.parametrize("protocols", [("MQTT", "DNS"), ("1", "2"), ("MQTT", "TCP")])
def test_a_protocol_by_another_name_may_be_tcp_and_drop_its_options(protocols):
    flows = told_by("orig_ip_bytes", protocol=pl.Series(protocols * 500))
    model = hedgerow.train(flows, detector="hardened", quick=True)
    assert lost(model, flows, flows.with_columns(pl.col("orig_ip_bytes") - 120))[1] == 0


def test_what_a_host_received_is_not_taken_for_its_reply():
    flows = told_by("bytes_received", pkts_received=10).with_columns(~pl.col("label"))
    model = hedgerow.train(flows, detector="hardened", quick=True)
    assert lost(model, flows, flows.with_columns(pl.col("bytes_received") + 3_000))[1] == 0


def test_a_formula_over_an_estimate_is_not_fixed(tmp_path):
    (profile := tmp_path / "mine.toml").write_text(
        '[meanings]\nanswer = "reply payload bytes"\na = "~ answer"\nb = "= 2 * a"\n'
    )
    flows = told_by("a", answer=pl.int_range(1_000) ** 2 % 7).with_columns(b=2 * pl.col("a"))
    model = hedgerow.train(hedgerow.read_flows(flows, profile=profile), quick=True)
    assert proof_of(model).assumed_fixed == ("answer",)


def test_a_policy_file_named_like_a_built_in_one_is_proved_too(farm, tmp_path, caplog):
    (policy := tmp_path / "paper.toml").write_text("[change]\nservice = {}\norig_pktz = {}\n")
    proof = proof_of(hedgerow.train(farm, policies=["sender", policy], quick=True))
    assert (proof.policies, "service" in proof.assumed_fixed) == (("sender", "paper.toml"), False)
    assert "names 'orig_pktz', which this table lacks" in caplog.text


def test_an_unknown_column_is_free_where_no_attack_can_set_anything():
    flows = told_by("mystery", proto=pl.lit("udp"), window=0).drop("orig_pkts", "duration")
    (verdict,) = hedgerow.audit(flows, detectors="booster", quick=True).typed_results.verdicts
    assert verdict.still_caught_proved == 0


def test_a_shortcut_behind_a_derived_quantity_can_be_left_out():
    flows = told_by("orig_ip_bytes", proto=pl.Series(["udp", "udp", "udp", "tcp"] * 250))
    report = hedgerow.audit(flows, detectors="hardened", quick=True)
    assert any(row.stage == "shortcut" for row in report.typed_results.summary)
