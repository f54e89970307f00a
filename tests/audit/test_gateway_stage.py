import json

import pytest
from gateway.support import DAY, PUMP, START, flow, frame, normal

import hedgerow
from hedgerow.detectors.novelty.checks import LEAKS
from hedgerow.flows.history import later_half, read_history


def test_unlabelled_traffic_is_audited_with_planted_scenes(tmp_path):
    flows = frame([*normal(count=576), flow(START + 3.9 * DAY, port=8080)])
    report = hedgerow.audit(flows, detectors="novelty", quick=True, out=tmp_path)
    stage = report.results["runs"][0]["stages"]["gateway"]
    metrics, details = {one["metric"]: one["value"] for one in stage["metrics"]}, stage["details"]
    assert details["false_incidents"] == {"new-service": 1}
    assert metrics["false_incidents_per_device_day"] == pytest.approx(1 / (3 * 2), rel=0.01)
    usual = {one["scene"]: one for one in details["scenes"] if one["intensity"] == 1}
    assert "dns tunnel" not in usual  # flows alone show no names
    assert (usual["silence"]["found"], usual["telnet sweep"]["found"]) == (2, 2)
    found, planted = (sum(one[key] for one in usual.values()) for key in ("found", "planted"))
    assert metrics["scenes_found"] == found / planted
    # The day's window holds from 18 to 24 hours, and the pump sends 57,600 bytes of its own.
    floor = LEAKS["day"][1]
    assert floor - 100_000 < details["devices"][0]["unnoticed_bytes"] < floor * 24 / 18
    assert PUMP not in json.dumps(report.results)
    assert "Planted attacks" in (tmp_path / "report.html").read_text()


def test_other_detectors_still_need_labels():
    with pytest.raises(hedgerow.InputError, match="no label column"):
        hedgerow.audit(frame(normal()), detectors=["novelty", "forest"])


def test_a_wrong_date_does_not_move_the_split():
    tested, _ = later_half(
        read_history(hedgerow.read_flows(frame([flow(9.0), *normal(count=600)])))
    )
    assert 1_200 < tested.sum() < 1_600
