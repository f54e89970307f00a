"""What an audit says of the sender, and of the capture's hosts."""

import numpy as np
import polars as pl
import pytest

import hedgerow
from hedgerow.auditing.stages.evasion import EvasionDetails


def test_the_verdict_is_under_sender_and_names_what_it_assumes(audited):
    report, out = audited
    _, booster, hardened, _ = report.typed_results.verdicts
    assert (booster.evaded_under, hardened.evaded_at_most) == ("sender", 0)
    assumption = "assume that the sender cannot change: proto, service, resp_bytes."
    assert assumption in (out / "report.html").read_text()


def test_sender_does_at_least_what_each_of_its_parts_does(audited):
    found = audited[0].typed_results.runs_of("booster")[0].details(EvasionDetails)
    sender = found.policies["sender"]
    assert sender.valid >= max(found.policies[name].valid for name in ("padding", "header")) > 0
    assert 0 < max(sender.enough_alone.values()) <= sender.valid / found.attacked
    assert not any("resp_bytes" in example.columns for example in sender.examples)


@pytest.mark.usefixtures("little_effort")
def test_a_detector_that_knows_attacks_by_the_victims_ttl_is_shown_to():
    rng = np.random.default_rng(0)
    attack = rng.random(2_000) < 0.5
    flows = pl.DataFrame({"dttl": np.where(attack, 252, 29), "label": attack}).with_columns(
        dur=rng.random(2_000), sbytes=rng.integers(60, 900, 2_000) + 400 * attack
    )
    flows = hedgerow.read_flows(flows, profile="unsw-nb15")
    summary = hedgerow.audit(
        flows, detectors=["booster", "hardened"], quick=True
    ).typed_results.summary
    rates = {(one.detector, one.metric): one.mean for one in summary if one.stage == "hosts"}
    assert (rates["booster", "fpr_own_hosts"], rates["booster", "fpr_other_hosts"]) == (0, 1)
    assert rates["hardened", "fpr_own_hosts"] == rates["hardened", "fpr_other_hosts"]
