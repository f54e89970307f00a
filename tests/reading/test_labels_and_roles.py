"""A label is chosen only on clear evidence, and what says who or which is never a feature."""

from itertools import permutations

import numpy as np
import polars as pl
import pytest
from reading.samples import clock, save, sides

import hedgerow
from hedgerow import InputError
from hedgerow.flows.census import take_census
from hedgerow.flows.times import as_seconds

RNG = np.random.default_rng(0)
ATTACK = np.arange(60) % 2 == 1
NOISE = np.arange(60) % 3 == 0


def with_size(**columns):
    rows = len(next(iter(columns.values())))
    return pl.DataFrame({"size": np.arange(rows) * 1.5, **columns})


def test_another_detectors_alert_is_not_the_label():
    frame = with_size(
        anomaly_alert=NOISE,
        class1=np.where(ATTACK, np.where(NOISE, "Guess_keys", "Scan_ports"), "Normal"),
        class3=np.where(ATTACK, "Attack", "Normal"),
    )
    flows = hedgerow.read_flows(frame)
    assert (take_census(flows).labelling.column, list(flows.features)) == ("class3", ["size"])
    assert sides(frame) == (30, 30, 0)


@pytest.mark.parametrize(
    "columns",
    [
        {"anomaly_alert": NOISE},
        {"predicted_label": NOISE},
        {"type": NOISE.astype(int)},
        {"priority": np.where(NOISE, "high", "normal")},
        {"is_anomaly": NOISE, "category": np.where(ATTACK, "dos", "normal")},
        {"is_anomaly": NOISE, "label": np.where(ATTACK, "red", "green")},
    ],
    ids=lambda columns: "+".join(columns),
)
def test_unclear_evidence_stops_with_the_candidates(columns):
    with pytest.raises(InputError, match=r"could be .*choose one with") as stop:
        sides(with_size(**columns))
    assert all(name in str(stop.value) for name in columns)
    assert sides(with_size(**columns), label=next(iter(columns))) == (40, 20, 0)


@pytest.mark.parametrize(
    "name",
    ["Normalisation-evasion", "normalizer", "Legitimate-looking C2", "clean-up", "benignware"],
)
def test_first_letters_do_not_make_a_class_benign(name):
    assert sides(with_size(label=["Benign", name, "dos"])) == (1, 2, 0)


@pytest.mark.parametrize("name", ["BenignTraffic", "Normal traffic", "normal.", "legitimate"])
def test_benign_words(name):
    assert sides(with_size(label=[name, "dos", "abnormal"])) == (1, 2, 0)


def test_a_benign_word_with_more_to_it_is_asked_about():
    with pytest.raises(InputError, match="name each benign value"):
        sides(with_size(label=["Benign", "Normal scan", "dos"]))


def test_ctu_labels():
    labels = [f"flow=From-Botnet-V{n}-UDP-DNS" for n in range(300)] + ["flow=Background"]
    labels += ["flow=From-Normal-V42-Host", "flow=To-Normal-V42-NTP", "flow=To-Background-Proxy"]
    assert sides(with_size(Label=labels)) == (2, 300, 2)


@pytest.mark.parametrize("gap", ["   ", " "])
def test_iot23_labels_joined_in_a_table(tmp_path, gap):
    text = "size,tunnel_parents_label_detailed-label\n1.5,-_Benign_-\n2.5,(empty)_Malicious_C&C\n"
    path = save(tmp_path / "a.csv", text.replace("_", gap).replace(f"l{gap}p", "l_p"))
    assert take_census(hedgerow.read_flows(path)).labelling.classes.names == ("Benign", "C&C")


@pytest.mark.parametrize("count", [250, 12_000])
def test_too_many_classes_names_the_limit(count):
    frame = with_size(label=["benign", *(f"family {n}" for n in range(count))])
    with pytest.raises(InputError, match="limit is 200 classes"):
        hedgerow.train(frame, detector="booster")


def features_among(names):
    frame = pl.DataFrame({name: RNG.integers(0, 60_000, 50) for name in names})
    return set(hedgerow.read_flows(frame.with_columns(label=0)).features)


def test_ports_and_serial_numbers_are_no_features_in_any_order():
    words = ["src port", "dst port number", "src ip octet1", "udp stream", "tcp ack raw", "tcp seq"]
    words += ["sequence number", "stream index", "icmp seq le", "tcp checksum", "difficulty score"]
    names = {"_".join(order) for phrase in words for order in permutations(phrase.split())}
    assert (
        features_among(sorted(names | {"PortSrc", "ip.src.3", "src_ip_byte_2", "tcp.ack"})) == set()
    )


def test_totals_for_each_address_are_features():
    names = {"TnBPSrcIP", "TnP_PDstIP", "AR_P_Proto_P_Sport", "N_IN_Conn_P_SrcIP", "src_ip_bytes"}
    names |= {"total_bytes_src_ip", "pkts_dst_port", "dst_host_count", "flows_by_host", "ip.len"}
    names |= {"ack_count", "stream_duration", "tcp.flags.ack", "unique_dst_ports", "level"}
    assert features_among(sorted(names)) == names


@pytest.mark.parametrize("name", ["mqtt.msg", "payload", "blob"])
def test_hexadecimal_payloads_are_ignored(name):
    cells = ["0", "32", "1069133945571630266306836"] * 9 + [
        f"3a4f12{n}d5189565cbc" for n in range(3)
    ]
    flows = hedgerow.read_flows(with_size(**{name: cells}, label=[0, 1] * 15))
    assert list(flows.features) == ["size"]


def test_a_twelve_hour_clock_without_am_or_pm_is_refused():
    times = [1_710_406_800 + 600 * step for step in range(48)]  # from 9:00 to 16:50

    def spelt(shape):
        return pl.Series("Timestamp", [clock(time, f"%d/%m/%Y {shape}") for time in times])

    for shape in ("%H:%M", "%I:%M %p"):
        assert as_seconds(spelt(shape)).to_list() == times
    assert as_seconds(spelt("%I:%M")[:24]).to_list() == times[:24]
    for text in (spelt("%I:%M"), spelt("%I:%M:%S").shuffle(1)):
        with pytest.raises(InputError, match="12-hour clock"):
            as_seconds(text)


@pytest.mark.parametrize(
    "name",
    [
        "orig_p",
        "spt",
        "prt_dst",
        "port_nat_dst",
        "src_ip_last_byte",
        "dst_ip_long",
        "num_seq",
        "ack_seq",
        "flow_number",
    ],
)
def test_more_spellings_of_ports_address_parts_and_serials_are_not_features(name):
    flows = pl.DataFrame({name: [7, 900, 41] * 10, "duration": [1.5, 2.5, 9.0] * 10})
    assert list(hedgerow.read_flows(flows).features) == ["duration"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("wifi_network", "Smith"),
        ("mqtt_client", "pump"),
        ("mqtt.willtopic", "barn/pump"),
        ("resource", "logs/a.txt"),
        ("tag", "gw_10.9.8.7"),
    ],
)
def test_names_of_networks_clients_and_files_are_not_features(name, value):
    flows = pl.DataFrame({name: [value, "other"] * 15, "duration": [1.5, 2.5, 9.0] * 10})
    assert list(hedgerow.read_flows(flows).features) == ["duration"]


def test_every_file_in_a_benign_folder_is_benign(tmp_path):
    for index, name in enumerate(["benign/benign.csv", "benign/camera.csv", "attack/scan.csv"]):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        pl.DataFrame({"duration": [index + 0.5, index + 0.25], "size": 9}).write_csv(
            tmp_path / name
        )
    census = take_census(hedgerow.read_flows(tmp_path))
    assert (census.distinct_benign, census.distinct_attack) == (4, 2)


def test_a_morning_with_a_quiet_hour_is_not_a_twelve_hour_clock():
    times = [f"25/07/2017 {hour:02}:{minute:02}:00" for hour in (5, 6, 8, 9) for minute in range(9)]
    assert as_seconds(pl.Series("ts", times)).is_sorted()
