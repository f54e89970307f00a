"""The checks that need context or more than a minute, on the simulated farm."""

import polars as pl
import pytest

import hedgerow
from hedgerow.detectors.novelty.replay import replay
from hedgerow.detectors.novelty.scenes import Planter, with_rows
from hedgerow.flows.farm_network import DEVICE_NAMES, START, simulate_network
from hedgerow.flows.made_up import flows, look_ups, rows
from hedgerow.flows.zeek_logs import write_logs

HOUR, DAY = 3_600, 86_400
NOW = START + 3 * DAY + HOUR
MACS = {name: mac for mac, name in DEVICE_NAMES.items()}
SENSOR, CAMERA, CONTROLLER = (
    MACS[f"{n} 1"] for n in ("Soil sensor", "Camera", "Irrigation controller")
)
ROUTER, BROKER = ("10.20.0.1", "00:00:5e:00:53:01"), ("10.20.0.11", MACS["Broker 1"])
VALVE = ("10.20.0.31", MACS["Valve 1"])


@pytest.fixture(scope="module")
def traffic():
    return simulate_network(5.5, seed=1)


@pytest.fixture(scope="module")
def model(traffic, tmp_path_factory):
    write_logs(traffic.filter(pl.col("ts") < NOW - HOUR), logs := tmp_path_factory.mktemp("logs"))
    return hedgerow.train(logs)


@pytest.fixture(scope="module")
def planter(model, traffic):
    return Planter(model, traffic.filter(pl.col("ts").is_between(NOW - HOUR, NOW + 7 * HOUR)))


def closed(model, history):
    return [one for action, one in replay(model, history) if action == "closed"]


def at(*seconds):
    return NOW + pl.Series(seconds, dtype=pl.Float64).to_numpy()


def host(planter, mac):
    return planter.victim(mac, NOW).host(at(0))[0][0], mac


def kinds(model, planter, *added):
    found = closed(model, with_rows(planter.history, pl.concat(added)))
    return [one.kind for one in found]


def test_leases_phones_and_moving_clouds_raise_next_to_nothing(model, traffic):
    later = traffic.filter(pl.col("ts") >= NOW - HOUR)
    assert later.filter(event="lease").height >= 5
    for one in closed(model, later):
        assert one.kind == "size" or one.host_name.startswith("visitor")
        assert one.severity == 0


@pytest.mark.parametrize(
    ("scene", "device", "kind", "words"),
    [
        ("beacon by address", SENSOR, "beacon", "calls 203.0.113.66 on tcp/443"),
        ("beacon by name", CAMERA, "beacon", "calls cdn.attacker.example on tcp/443"),
        ("slow scan", SENSOR, "scan", "different addresses and ports in a day"),
        ("slow leak", SENSOR, "leak", "lately to 203.0.113.66"),
        ("leak to a usual peer", SENSOR, "leak", "soil-maker.example"),
        ("dns tunnel", SENSOR, "dns-tunnel", "asked for 180 names"),
        ("telnet sweep", CAMERA, "fan-out", ""),
        ("brute force", CAMERA, "brute-force", "flows of tcp/22 in an hour"),
        ("flood", SENSOR, "flood", "flows of tcp/1883 in an hour"),
        ("modbus write", CONTROLLER, "new-write", "'write single register 4000' to 10.20.0.3"),
        ("new topic", SENSOR, "new-topic", "never published to the MQTT topic 'valves/all/open'"),
        ("silence", SENSOR, "silence", "was silent for 6"),
    ],
)
def test_each_scene_is_named_within_three_hours(model, planter, scene, device, kind, words):
    changes = [
        (did, one)
        for did, one in replay(model, planter.plant(scene, device, NOW))
        if one.kind == kind
    ]
    assert {one.device_id for _, one in changes} == {device}
    assert changes[0][1].reported - NOW <= 3 * HOUR
    assert words in changes[-1][1].reasons[0]


def test_a_new_name_met_once_is_no_news_and_a_shared_host_is_no_cover(model, planter):
    def calls(name, times):
        client = host(planter, SENSOR)
        server = "203.0.113.7", ROUTER[1]
        return look_ups(times, client, ROUTER, name, server[0]), flows(
            times + 1, client, server, "tcp/443", 900, 900
        )

    often = at(*range(0, 3 * HOUR, 1_000))
    assert kinds(model, planter, *calls("other.example", at(0))) == []
    assert kinds(model, planter, *calls("eu.api.soil-maker.example", often)) == []
    assert kinds(model, planter, *calls("soil-maker.example.duckdns.org", often)) == ["beacon"]


def test_a_phone_that_inherits_a_sensors_address_is_not_that_sensor(model, planter):
    phone = host(planter, SENSOR)[0], "f6:00:00:00:00:09"
    [found] = closed(model, flows(at(0), phone, BROKER, "tcp/1883", 400, 260))
    assert (found.kind, found.device_id, found.device) == ("new-device", phone[1], phone[0])


def test_a_lease_alone_carries_a_device_to_its_new_address(model):
    lease = rows(at(0), ("10.20.9.9", SENSOR), ROUTER, "udp/67", event="lease")
    calls = [
        flows(at(5), ("10.20.9.9", None), BROKER, service, 400, 260)
        for service in ("tcp/1883", "tcp/23")
    ]
    [found] = closed(model, pl.concat([lease, *calls]))
    assert (found.kind, found.device_id, found.device) == ("new-service", SENSOR, "10.20.9.9")


def test_hosts_behind_a_router_stay_apart():
    turns = [
        flows(at(*range(n, 600, 60)), (f"10.5.0.{n}", ROUTER[1]), BROKER, "tcp/1883", 400, 260)
        for n in (1, 2)
    ]
    table = pl.concat(turns).select(
        pl.exclude("event", "name", "address", "since", "function", "register", "quantity", "count")
    )
    assert list(hedgerow.train(table).parameters.baseline.devices) == [
        BROKER[1],
        "10.5.0.1",
        "10.5.0.2",
    ]


def test_an_unknown_device_earns_no_service_or_peer_by_waiting(model, planter):
    stranger = "10.20.9.9", "00:11:22:33:44:55"
    arrival = flows(at(0, 2 * HOUR), stranger, BROKER, "tcp/1883", 400, 260)
    later = [
        flows(at(2 * HOUR), stranger, VALVE, service, 400, 260)
        for service in ("tcp/502", "tcp/1883")
    ]
    assert sorted(kinds(model, planter, arrival, *later)) == [
        "new-device",
        "new-peer",
        "new-service",
    ]


def test_one_long_connection_is_a_leak_whole_or_in_pieces(model, planter):
    victim = planter.victim(CAMERA, NOW)
    service, cloud = victim.usual(pl.col("service") == "tcp/443")
    ends = host(planter, CAMERA), cloud, service
    whole = flows(at(0), *ends, 2e9, 1e5, 3 * DAY)
    pieces = flows(at(*range(0, 3 * DAY, 60)), *ends, 2e9 / 4_320, 30, 60).with_columns(
        event=pl.lit("interim"), since=pl.when(pl.col("ts") > NOW).then(NOW)
    )
    for rows_ in (whole, pieces):
        leak = next(
            one for one in closed(model, with_rows(planter.history, rows_)) if one.kind == "leak"
        )
        assert 1.8e9 < leak.bytes < 2.1e9


def test_a_flood_inside_one_mqtt_session_is_found_by_its_bytes_or_its_messages(model, planter):
    ends = host(planter, SENSOR), BROKER, "tcp/1883"
    messages = rows(
        at(*range(600)), *ends, event="publish", name="farm/soil-sensor-1/state", count=5
    )
    assert kinds(model, planter, flows(at(0), *ends, 3e6, 1e3, 10 * HOUR)) == ["leak"]
    assert kinds(model, planter, messages) == ["flood"]


def test_a_write_to_a_valve_outranks_a_firmware_download(model, planter):
    controller = "10.20.0.21", CONTROLLER
    service, cloud = planter.victim(CONTROLLER, NOW).usual(pl.col("service") == "tcp/443")
    requests = rows(
        at(0, 1, 2),
        controller,
        VALVE,
        "tcp/502",
        event="modbus",
        function=[5, 3, 16],
        register=[0, 90, 0],
        quantity=1,
    )
    found = closed(
        model,
        with_rows(
            planter.history,
            pl.concat([requests, flows(at(0), controller, cloud, service, 5e5, 2e7)]),
        ),
    )
    assert {one.kind: one.severity for one in found} == {
        "new-write": 3,
        "new-command": 1,
        "size": 0,
    }


def test_an_outage_or_a_jump_of_the_clock_silences_nobody(model, planter):
    time = pl.col("ts")
    assert closed(model, planter.history.filter(~time.is_between(NOW, NOW + 5 * HOUR))) == []
    for jump in (400 * DAY, -400 * DAY):
        state = model.new_state()
        for part in (
            planter.history.filter(time < NOW),
            planter.history.filter(time >= NOW).with_columns(time + jump),
        ):
            assert model.judge(part, state).alerts.is_empty()


@pytest.mark.parametrize("scene", ["slow leak", "dns tunnel", "silence"])
def test_restarts_change_no_alert(model, planter, scene):
    history, saved, parts = Planter(model, planter.plant(scene, SENSOR, NOW)).history, None, []
    for part in history.iter_slices(900):
        parts.append(model.judge(part, state := model.new_state(saved)).alerts)
        saved = state.save()
    columns = ["kind", "device_id", "time", "value"]
    whole = model.judge(history).alerts.select(columns).rows()
    assert whole
    assert [row for part in parts for row in part.select(columns).rows()] == whole


def test_forged_addresses_and_names_leave_memory_flat_and_hide_nothing(model, planter):
    def flood(turn):
        numbers = pl.int_range(turn * 20_000, (turn + 1) * 20_000, eager=True)
        n = pl.lit(numbers)
        forged = pl.select(
            address=pl.format("10.{}.{}.{}", 100 + n // 62_500, n // 250 % 250, n % 250),
            mac=pl.format("00:00:00:{}:{}:{}", *((n // unit % 90 + 10) for unit in (8_100, 90, 1))),
            name=pl.format("{}.example", n),
        )
        client = forged["address"], forged["mac"]
        answer = forged["address"].str.replace("10", "11")
        return look_ups(NOW + numbers.to_numpy() / 1e3, client, ROUTER, forged["name"], answer)

    state, sizes = model.new_state(), []
    model.judge(planter.history.filter(pl.col("ts") < NOW), state)
    own = {entry[0] for entry in state.save()["directory"]["own_names"]}
    for turn in range(2):
        model.judge(flood(turn), state)
        sizes.append(len(str(saved := state.save())))
    assert sizes[1] < 1.05 * sizes[0]
    assert own <= {entry[0] for entry in saved["directory"]["own_names"]}


def test_training_flags_an_infection_and_extends_it_to_no_twin(traffic, tmp_path):
    early, twin = traffic.filter(pl.col("ts") < START + DAY), MACS["Soil sensor 2"]

    def address_of(mac):
        return early.filter(orig_mac=mac)["id.orig_h"][0], mac

    def beacon(mac, start):
        times, client = start + at(*range(0, 6 * HOUR, 600)) - NOW, address_of(mac)
        asked = look_ups(times, client, ROUTER, "evil.example", "203.0.113.7")
        return pl.concat(
            [asked, flows(times + 1, client, ("203.0.113.7", ROUTER[1]), "tcp/443", 900, 900)]
        )

    scan = flows(
        START + at(*range(0, 9_000, 300)) - NOW,
        address_of(CAMERA),
        ([f"10.9.0.{n}" for n in range(30)], None),
        "tcp/443",
        60,
        0,
    )
    exposed = flows(at(-3 * DAY), ("203.0.113.8", ROUTER[1]), VALVE, "tcp/80", 400, 400)
    write_logs(with_rows(early, pl.concat([beacon(SENSOR, START), scan, exposed])), tmp_path)
    model = hedgerow.train(tmp_path)
    devices = model.parameters.baseline.devices
    [flag] = devices[SENSOR].flags
    assert (flag.reason, flag.text) == ("beacon", "it calls evil.example every 10 minutes")
    assert "scan" in {one.reason for one in devices[CAMERA].flags}
    assert [one.reason for one in devices[VALVE[1]].flags] == ["exposed"]
    assert devices[twin].flags == []

    def alerts(model):
        return [[one.kind for one in closed(model, beacon(mac, NOW))] for mac in (SENSOR, twin)]

    assert alerts(model) == [[], ["beacon"]]
    assert alerts(model.reviewed({flag.id}, ())) == [[], []]
    assert alerts(model.reviewed((), {flag.id})) == [["beacon"], ["beacon"]]


def test_training_says_what_context_is_missing(model, novelty):
    assert model.facts().notes == []
    said = " ".join(novelty.facts().notes)
    assert all(f"without {one}" in said for one in ("DNS answers", "hardware addresses", "MQTT"))
    assert "Modbus" not in said


def test_the_real_dns_tunnel_is_found(real_data):
    model = hedgerow.train(real_data("protocols/dns-normal.pcap.gz"))
    scores = model.score(real_data("protocols/dns-tunnel.pcap.gz"), explain=True)
    assert "a DNS tunnel" in " ".join(scores["reasons"].drop_nulls())


def test_a_global_ipv6_address_does_not_make_a_device_a_router(tmp_path):
    solicited = flows(at(0), ("fe80::1", ROUTER[1]), ("2001:db8::5", SENSOR), "icmp", 72, 64)
    call = flows(at(1), ("10.20.1.1", SENSOR), ("203.0.113.7", ROUTER[1]), "tcp/443", 900, 900)
    write_logs(pl.concat([solicited, call]), tmp_path)
    assert hedgerow.train(tmp_path).parameters.baseline.routers == [ROUTER[1]]


def test_a_device_learnt_from_flows_alone_gains_its_hardware_address(novelty):
    def call(seconds, address, mac):
        return flows(at(seconds), (address, mac), ("10.0.0.2", None), "tcp/1883", 400, 260)

    moves = [
        call(0, "10.0.0.3", SENSOR),
        call(9, "10.0.0.77", SENSOR),
        call(99, "10.0.0.3", CAMERA),
    ]
    assert [(one.kind, one.device_id) for one in closed(novelty, pl.concat(moves))] == [
        ("new-device", CAMERA)
    ]


def test_last_packets_from_an_old_lease_do_not_make_a_router(tmp_path):
    def call(seconds, lease):
        return flows(at(seconds), (f"10.20.1.{lease}", SENSOR), BROKER, "tcp/1883", 400, 260)

    steps = ((0, 0), (9, 1), (20, 0), (30, 1))
    write_logs(
        pl.concat(call(n * DAY + s, n + new) for n in range(1, 6) for s, new in steps), tmp_path
    )
    assert SENSOR in hedgerow.train(tmp_path).parameters.baseline.devices


def test_a_phone_that_only_joined_may_browse_and_do_what_other_phones_do(traffic, tmp_path):
    phone = "10.20.9.9", "f6:00:00:00:00:09"
    lease = rows(at(-3 * DAY), phone, ROUTER, "udp/67", event="lease", name="spare")
    write_logs(with_rows(traffic.filter(pl.col("ts") < START + DAY), lease), tmp_path)
    servers = {"tcp/443": ("203.0.113.7", ROUTER[1]), "tcp/8123": BROKER, "tcp/502": VALVE}
    calls = [flows(at(0), phone, server, service, 400, 260) for service, server in servers.items()]
    [found] = closed(hedgerow.train(tmp_path), pl.concat(calls))
    assert list(found.services) == ["tcp/502"]


def test_a_session_from_before_the_log_does_not_delay_a_silence(model, planter):
    early = at(*(-9 * DAY + n for n in range(5)))
    sessions = flows(early, host(planter, SENSOR), BROKER, "tcp/1883", 400, 260, 9 * DAY - 60)
    changes = replay(model, with_rows(planter.plant("silence", SENSOR, NOW), sessions))
    assert next(one.reported for _, one in changes if one.kind == "silence") < NOW + 2 * HOUR


def test_a_slow_scan_is_one_search_until_it_is_named(model, planter):
    found = closed(model, planter.plant("slow scan", SENSOR, NOW, 0.4))
    assert sorted(one.kind for one in found) == ["new-peer", "scan"]


def trained_on(folder, *parts):
    write_logs(pl.concat(parts).sort("ts"), folder)
    return hedgerow.train(folder)


def outside(seconds, network, service, received=260):
    camera, server = ("10.20.1.1", CAMERA), (f"198.{network}.100.7", ROUTER[1])
    return flows(at(seconds), camera, server, service, 400, received)


def test_many_peers_on_one_service_do_not_hide_a_scan(tmp_path):
    model = trained_on(tmp_path, *(outside(n * 120 - DAY, n, "udp/5060") for n in range(200)))
    probes = pl.concat(outside(n * 600, 201 + n, "udp/5060", 0) for n in range(13))
    [found] = closed(model, probes.with_columns(coarse_state=pl.lit("unanswered")))
    assert found.kind == "scan"
    assert found.reasons[0].endswith("usually at most 0 that do not answer on udp/5060")


@pytest.mark.parametrize(("repeats", "incidents"), [(1, 0), (3, 1)])
def test_a_few_media_streams_show_that_ports_are_random(tmp_path, repeats, incidents):
    streams = (
        outside(n * HOUR + repeat - DAY, 51, f"udp/{16_400 + 902 * n}")
        for n in range(5)
        for repeat in range(repeats)
    )
    assert len(closed(trained_on(tmp_path, *streams), outside(0, 51, "udp/21450"))) == incidents


def test_a_conversation_that_opens_with_a_reply_is_the_clients(model, planter):
    backwards = flows(at(0), ROUTER, host(planter, SENSOR), "udp/63605", 900_000, 900_000, 600)
    found = closed(model, backwards.with_columns(pl.lit(53.0).alias("id.orig_p")))
    assert {(one.device_id, *one.services) for one in found} == {(SENSOR, "udp/53")}
