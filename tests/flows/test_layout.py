"""What columns and labels are taken to be."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hedgerow
from hedgerow import InputError
from hedgerow.flows.categories import category_codes
from hedgerow.flows.census import take_census
from hedgerow.flows.explicit_profile import explicit_profile
from hedgerow.flows.leakage import find_leaks
from hedgerow.flows.profile import load_profile, profile_names
from hedgerow.readers.names import folded
from hedgerow.threat.binding import bind_policies


@pytest.fixture(scope="module")
def unknown():
    rng, rows = np.random.default_rng(0), 400
    attack = rng.random(rows) < 0.4
    return pl.DataFrame(
        {
            "n": np.arange(rows),
            "seen": 1.7e9 + rng.random(rows) * 1e4,
            "day": ["2024-05-01"] * rows,
            "peer": [f"10.0.0.{i % 9}" for i in range(rows)],
            "DstPort": rng.integers(1, 9999, rows),
            "remark": [f"flow number {i}" for i in range(rows)],
            "Duration": rng.random(rows),
            "BytesSent": rng.integers(40, 900, rows),
            "bytes_per_sec": rng.random(rows),
            "ttl": np.where(attack ^ (rng.random(rows) < 0.01), 255, 64),
            "proto": rng.choice(["tcp", "udp"], rows),
            "campaign": np.where(attack, rng.choice(["mirai", "okiru"], rows), "-"),
            "attack_type": np.where(attack, rng.choice(["scan", "flood"], rows), "Normal"),
            "is_malicious": attack,
        }
    )


def test_unknown_layout_keeps_only_real_features(unknown):
    flows = hedgerow.read_flows(unknown)
    assert list(flows.features) == ["Duration", "BytesSent", "bytes_per_sec", "ttl", "proto"]
    assert flows.identifiers == ["n", "seen", "day", "peer", "DstPort"]
    census = take_census(flows)
    assert census.labelling.classes.names == ("Normal", "flood", "scan")
    assert [leak.column for leak in find_leaks(census, flows.features)] == ["ttl"]
    assert flows.profile.meanings == {
        "Duration": "duration",
        "BytesSent": "sender bytes",
        "ttl": "sender ttl",
        "proto": "protocol",
    }


def test_options_override_what_was_inferred(unknown):
    flows = hedgerow.read_flows(unknown, mutable=["ttl", "duration:up"], keep_identifiers=True)
    assert "peer" in flows.features
    assert "attack_type" not in flows.features
    (policy,) = flows.profile.policies.values()
    assert {name: one.direction for name, one in policy.change.items()} == {
        "ttl": "both",
        "Duration": "up",
    }


def test_written_profile_gives_the_same_decisions(unknown, tmp_path):
    flows = hedgerow.read_flows(unknown)
    (path := tmp_path / "mine.toml").write_text(
        explicit_profile(flows, take_census(flows)).to_toml()
    )
    again = hedgerow.read_flows(unknown, profile=path)
    assert (again.features, again.identifiers) == (flows.features, flows.identifiers)
    assert again.profile.policies == flows.profile.policies
    assert take_census(again).class_rows == take_census(flows).class_rows


def test_a_profile_written_with_mutable_columns_keeps_that_policy_alone(farm, tmp_path):
    flows = hedgerow.read_flows(farm, mutable="duration:up")
    text = explicit_profile(flows, take_census(flows)).to_toml()
    (path := tmp_path / "mine.toml").write_text(text)
    policies = hedgerow.read_flows(farm, profile=path).profile.policies
    assert (list(policies), policies) == (["custom"], flows.profile.policies)

    # A user's own policy that only has the same name must not narrow the sender.
    path.write_text('extends = ["zeek"]\n[policies.custom]\nchange.duration = {}\n')
    assert {"custom", "sender"} <= set(hedgerow.read_flows(farm, profile=path).profile.policies)


def census_of(options=None, **labels):
    rows = len(next(iter(labels.values())))
    frame = pl.DataFrame({"size": np.arange(rows) * 1.5, **labels})
    return take_census(hedgerow.read_flows(frame, **(options or {})))


def test_unlabelled_rows_never_become_attacks():
    census = census_of(label=["Benign", " benign ", "BENIGN", "DoS", None, "", "Unknown", "-"])
    assert (census.class_rows, census.unlabelled_rows) == ([3, 1], 4)


@pytest.mark.parametrize("spelt", [["0", "1.0", "1"], ["no", "Yes", "yes"], [False, True, True]])
def test_binary_labels_in_any_spelling(spelt):
    assert census_of(label=spelt).class_rows == [1, 2]


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ({"label": ["red", "green"]}, {}, "benign=...\\) with one of 'green', 'red'"),
        ({"label": [0, 1, 4]}, {}, "which value of 'label' is benign"),
        ({"label": ["benign", "<b>benign</b>", "dos"]}, {}, "name each benign value"),
        ({"label": [-1, 1]}, {}, "which value of 'label' is benign"),
        (
            {"label": [0, 1], "is_attack": [1, 1]},
            {},
            "'label', 'is_attack'; choose one with read_flows",
        ),
        ({"colour": ["red", "green"]}, {}, "no label column; name one with read_flows"),
        ({"label": ["red", "green"]}, {"benign": "blue"}, "No row has 'blue'"),
        ({"label": [0, 1]}, {"label": "verdict"}, "names 'verdict'"),
    ],
)
def test_ambiguous_labels_stop_with_the_fix(labels, options, message):
    with pytest.raises(InputError, match=message):
        census_of(options, **labels)


def test_named_label_and_benign_value_settle_it():
    census = census_of({"label": "Colour", "benign": "GREEN"}, colour=["red", "green", "blue"])
    assert census.labelling.classes.names == ("green", "blue", "red")


@pytest.mark.parametrize(
    "header",
    [
        " Flow Duration, Total Fwd Packets,Total Length of Fwd Packets,Flow Bytes/s, Flow IAT Mean,Init_Win_bytes_forward, Label",  # noqa: E501
        "Flow_Duration,Tot_Fwd_Pkts,TotLen_Fwd_Pkts,Flow_Byts/s,Flow_IAT_Mean,Init_Fwd_Win_Byts,Label",
        "Flow Duration,Total Fwd Packet,Total Length of Fwd Packet,Flow Bytes/s,Flow IAT Mean,FWD Init Win Bytes,Label",  # noqa: E501
    ],
)
def test_every_cicflowmeter_spelling_gets_its_policies(header, tmp_path):
    (path := tmp_path / "cic.csv").write_text(
        f"{header}\n9,2,80,Infinity,4,512,BENIGN\n7,1,3,5,1,9,DoS\n"
    )
    flows = hedgerow.read_flows(path)
    profile = flows.profile
    padding, header, *_ = bind_policies(
        profile.policies, flows.typed(flows.first), flows.features, profile
    )
    assert (profile.name, len(padding.mutable), len(padding.followers), len(header.mutable)) == (
        "cicflowmeter",
        3,
        5,
        1,
    )


@pytest.mark.parametrize("name", profile_names())
def test_built_in_profiles_survive_being_written(name, tmp_path):
    (path := tmp_path / "copy.toml").write_text(load_profile(name).to_toml())
    assert load_profile(path) == load_profile(name)


KEYS = st.sampled_from(
    ["labels", "extends", "policies", "numbers", "change", "p", "bounds", "units"]
)
VALUES = st.recursive(
    st.one_of(st.integers(-2, 2), st.floats(), st.sampled_from(["zeek", "up", "", "a +"])),
    lambda inner: st.one_of(st.lists(inner, max_size=2), st.dictionaries(KEYS, inner, max_size=2)),
)


@given(st.dictionaries(KEYS, VALUES, max_size=3))
def test_any_profile_loads_or_is_refused(tmp_path_factory, settings):
    import tomli_w

    (path := tmp_path_factory.getbasetemp() / "fuzzed.toml").write_text(tomli_w.dumps(settings))
    try:
        assert load_profile(path).name == "fuzzed"
    except InputError as error:
        assert "fuzzed.toml" in str(error)


@pytest.mark.parametrize(
    ("name", "profile", "features", "leak"),
    [
        ("unsw-nb15/UNSW_NB15_testing-set.csv.gz", "unsw-nb15", 42, "id"),
        ("ton-iot/train_test_network.csv.gz", "ton-iot", 32, "src_ip"),
        ("ton-iot/Train_Test_IoT_Weather.csv.gz", "ton-iot-telemetry", 3, "date"),
        ("rt-iot2022/RT_IOT2022.csv.gz", "rt-iot2022", 81, None),
        ("bot-iot/NF-BoT-IoT-v2_reduced.csv.gz", "netflow", 38, None),
        ("ciciot2023/sample500_coded_labels.csv", "ciciot2023", 46, None),
        ("farm-flow/raw_excerpt.csv", "farm-flow", 91, None),
        ("farm-flow/scaled_excerpt.csv", "farm-flow-scaled", 29, None),
    ],
)
def test_public_data_sets_are_recognised(real_data, name, profile, features, leak):
    flows = hedgerow.read_flows(real_data(name))
    census = take_census(flows)
    assert (flows.profile.name, len(flows.features), census.unlabelled_rows) == (
        profile,
        features,
        0,
    )
    assert leak is None or leak in [one.column for one in find_leaks(census, flows.features)]
    if profile == "unsw-nb15":
        assert (census.distinct_rows, census.conflicting_groups) == (53_952, 6)


def test_zero_for_an_absent_word_is_a_category_but_a_typo_among_numbers_is_not():
    method = ["0.0"] * 20_001 + ["GET"] * 3
    flags = ["0", "1"] * 10_000 + ["l"] * 4
    flows = hedgerow.read_flows(
        pl.DataFrame({"method": method[150:] + method[:150], "flag": flags})
    )
    assert flows.features == {"method": "category", "flag": "number"}
    with pytest.raises(InputError, match="'flag' holds numbers"):
        flows.to_frame()


def test_addresses_that_are_kept_become_categories():
    addresses = [f"192.168.100.{100 + host}" for host in range(30)]
    frame = pl.DataFrame({"src_ip": addresses, "label": [0, 1] * 15})
    assert hedgerow.read_flows(frame, keep_identifiers=True).features == {"src_ip": "category"}


@pytest.mark.parametrize(
    ("column", "benign"), [("is_benign", "1"), ("is_abnormal", "0"), ("non_benign", "0")]
)
def test_a_binary_columns_name_says_which_way_it_runs(column, benign):
    assert census_of({"label": column}, **{column: [0, 1, 1]}).labelling.benign_values == (benign,)


def test_a_benign_word_is_never_left_on_the_attack_side():
    with pytest.raises(InputError, match="also holds 'benign'"):
        census_of({"benign": "Normal"}, label=["Normal", "Benign", "dos"])


def test_scaled_farm_flow_needs_only_its_class_codes():
    columns = dict.fromkeys(load_profile("farm-flow-scaled").recognise, (0.5, 1.5, 2.5))
    census = census_of(traffic=[4, 0, 1], **columns)
    assert census.labelling.classes.names == ("4", "0", "1")


def test_features_that_are_only_named_like_classes_or_identifiers_stay(unknown):
    rng = np.random.default_rng(5)
    more = {
        "y": rng.integers(0, 150, 400),
        "type": unknown["proto"],
        "pkts_per_host": unknown["ttl"],
    }
    frame = unknown.select(
        "attack_type", anomaly_score=rng.random(400), difficulty=unknown["ttl"], **more
    )
    flows = hedgerow.read_flows(frame.with_columns(wait=pl.duration(milliseconds="y")))
    assert list(flows.features) == [*more, "wait"]
    assert take_census(flows).labelling.class_column == "attack_type"
    assert flows.to_frame()["wait"].to_list() == pytest.approx(more["y"] / 1000)


def test_addresses_and_text_among_zeros_are_not_features():
    rare = {
        "arp.target": "192.168.0.128",
        "link": "http://a.example/x",
        "form": "user=bob",
        "net": "10.1.0.0/24",
    }
    frame = pl.DataFrame({name: ["0"] * 95 + [value] * 5 for name, value in rare.items()})
    frame = frame.with_columns(
        **{"tcp.srcport": 80, "method": pl.Series(["0", "0.0", "GET", "GET"] * 25)}
    )
    flows = hedgerow.read_flows(frame.with_columns(label=pl.lit(0)))
    assert list(flows.features) == ["method"]
    assert take_census(flows).distinct_rows == 2


def test_an_inferred_policy_holds_only_the_replys_payload_fixed():
    moved = [
        "byte_count",
        "flow_bytes",
        "in_bytes",
        "bytes_toserver",
        "elapsed",
        "mean_gap",
        "duration_mean",
    ]
    moved += ["dst_bytes", "bytes_received", "failed_logins"]  # with headers, or of unknown meaning
    kept = ["resp_payload_bytes"]
    flows = hedgerow.read_flows(pl.DataFrame(dict.fromkeys(moved + kept, (1.5, 2.5))))
    padding, *_ = bind_policies(
        flows.profile.policies, flows.to_frame(), flows.features, flows.profile
    )
    assert padding.fixed == ("resp_payload_bytes",)


def test_aliased_columns_keep_the_tables_names():
    names = [
        "Flow Duration",
        "Total Fwd Packets",
        "Flow IAT Mean",
        "Fwd Packets Length Total",
        "Fwd Packet Length Mean",
        "Min Packet Length",
    ]
    flows = hedgerow.read_flows(pl.DataFrame(dict.fromkeys(names, (1.0, 2.0))))
    assert list(flows.features) == names
    padding, *_ = bind_policies(
        flows.profile.policies, flows.to_frame(), flows.features, flows.profile
    )
    followers = {one.name: one.formula for one in padding.followers}
    assert followers["Fwd Packet Length Mean"].left == "Fwd Packets Length Total"
    assert followers["Min Packet Length"] is None
    other = flows.alike(flows.to_frame().rename({"Min Packet Length": "Pkt_Len_Min"}))
    assert other.first.frame.columns == names


@given(
    st.lists(st.none() | st.sampled_from(["TCP", "tcp", "6.0", "6", "\uff55dp.", ""]) | st.text())
)
def test_categories_are_numbered_as_their_folded_spellings(cells):
    values, text = ["6", "tcp", "udp"], pl.Series(cells, dtype=pl.String)
    spelt = pl.select(folded(pl.lit(text).fill_null("UDP"))).to_series()
    expected = [values.index(one) if one in values else -1 for one in spelt]
    for _ in range(2):  # the second time, its spellings are remembered
        assert category_codes(text, values, "UDP").tolist() == expected
