import json
import signal
import socket
import subprocess
import sys
import urllib.request
from contextlib import closing
from functools import partial

import pytest
from gateway.servers import broker, is_listening, needs_broker, subscriber
from gateway.support import (
    Collected,
    Watch,
    append,
    eventually,
    flow,
    free_port,
    having,
    ids,
    lines,
    once,
    read_records,
    running,
    telnet,
    write,
)

from hedgerow import InputError
from hedgerow.gateway import watcher
from hedgerow.gateway.delivery import syslog
from hedgerow.gateway.delivery.broker import Broker
from hedgerow.gateway.delivery.mqtt import MqttSink
from hedgerow.gateway.delivery.sinks import JsonLinesSink
from hedgerow.gateway.delivery.syslog import SyslogSink
from hedgerow.gateway.metrics import serving, total


@needs_broker
def test_incidents_outlast_a_broker_outage_and_a_kill(model, log, tmp_path):
    port, out = free_port(), tmp_path / "out"
    options = (
        "--state",
        tmp_path / "state",
        "--out",
        out,
        "--mqtt",
        f"mqtt://127.0.0.1:{port}/a/b",
    )

    def report(number):
        append(log, lines(telnet(number)))
        eventually(lambda: len(ids(read_records(out))) == number + 1)

    def arrived(messages):
        return ids(json.loads(message.payload) for message in messages)

    with running(model, log, *options):
        with broker(tmp_path, port), subscriber(port) as early:
            report(0)
            eventually(lambda: early)
        report(1)
    with running(model, log, *options):
        report(2)
        with broker(tmp_path, port), subscriber(port) as late:
            eventually(lambda: arrived(early + late) == ids(read_records(out)))
    assert {(message.topic, message.qos) for message in early + late} == {("a/b", 1)}


@needs_broker
def test_tls_checks_the_broker_and_the_broker_checks_the_password(
    model, log, tmp_path, monkeypatch, caplog
):
    cert, key, passwords, port = tmp_path / "cert", tmp_path / "key", tmp_path / "pw", free_port()
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", cert]
    subprocess.run([*request.split(), *names], check=True, capture_output=True)
    subprocess.run(["mosquitto_passwd", "-c", "-b", passwords, "farm", "s3:cret"], check=True)
    url, right = f"mqtts://127.0.0.1:{port}", write(tmp_path / "right", "farm:s3:cret\n")
    append(log, lines(telnet(0)))
    with broker(tmp_path, port, f"certfile {cert}\nkeyfile {key}\npassword_file {passwords}"):
        with closing(MqttSink(Broker.at(url, right))):
            eventually(lambda: "CERTIFICATE_VERIFY_FAILED" in caplog.text)
        with closing(MqttSink(Broker.at(url, write(tmp_path / "wrong", "farm:x"), cert))):
            eventually(lambda: "refused the connection (Not authorized)" in caplog.text)
        monkeypatch.setenv("HEDGEROW_MQTT_USERNAME", "farm")
        monkeypatch.setenv("HEDGEROW_MQTT_PASSWORD", "s3:cret")
        for credentials in (right, None):
            with closing(MqttSink(Broker.at(url, credentials, cert))) as sink:
                assert total(once(model, log, sink).metrics.delivered) == 4
    assert "s3:cret" not in caplog.text


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("mqtt://farm:secret@127.0.0.1", "takes no credentials"),
        ("http://127.0.0.1", "takes mqtt://"),
        ("mqtt://127.0.0.1:port", "takes HOST:PORT"),
        ("mqtt://127.0.0.1/farm/#", "cannot hold"),
    ],
)
def test_a_bad_broker_address_is_refused(url, message):
    with pytest.raises(InputError, match=message) as refusal:
        Broker.at(url)
    assert "secret" not in str(refusal.value)


def test_an_overflow_is_counted_and_reported(model, log, tmp_path):
    sink, options = Collected("mqtt", away=True), {"state": tmp_path / "state", "queue_limit": 4}
    append(log, lines(*map(telnet, range(5))))
    with Watch(model, log, sink, **options) as watch:
        everything = watch.catch_up()
        assert total(watch.metrics.dropped) == (dropped := len(everything) - 4) > 0
    sink.away = False
    with Watch(model, log, sink, **options) as watch:
        watch.catch_up()
    assert sink.records[:4] == everything[-4:]
    assert having("queue-overflow", sink.records)[0]["hedgerow"] == {
        "sink": "mqtt",
        "dropped": dropped,
    }


def test_records_that_cannot_be_kept_or_sent_are_an_error(model, log, monkeypatch):
    monkeypatch.setattr(watcher, "_DRAIN_AT_END", 0.05)
    append(log, lines(telnet(0)))
    with pytest.raises(ConnectionError, match="2 records did not reach mqtt"):
        once(model, log, Collected("mqtt", away=True))


@pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_UNIX])
def test_syslog_gets_one_datagram_for_each_record(model, log, tmp_path_factory, family):
    append(log, lines(telnet(0)))
    with socket.socket(family, socket.SOCK_DGRAM) as server:
        is_local = family == socket.AF_UNIX
        server.bind(str(tmp_path_factory.mktemp("s") / "log") if is_local else ("127.0.0.1", 0))
        address = server.getsockname() if is_local else f"127.0.0.1:{server.getsockname()[1]}"
        with closing(SyslogSink(address)) as sink:
            records = once(model, log, sink).out.records
        head, brace, rest = server.recv(65_536).decode().partition("{")
    assert head.startswith("<28>hedgerow[" if is_local else "<28>1 2")
    assert json.loads(brace + rest) == records[0]


def test_syslog_over_tcp_waits_for_its_server(monkeypatch):
    monkeypatch.setattr(syslog, "_RETRY_SECONDS", 0)
    with closing(SyslogSink(f"tcp://127.0.0.1:{(port := free_port())}")) as sink:
        assert sink.send([(1, '{"a":"%s"}')]) == []
        with socket.create_server(("127.0.0.1", port)) as server:
            assert sink.send([(1, '{"a":"%s"}')]) == [1]
            with server.accept()[0] as connection:
                assert connection.recv(999).endswith(b' - - {"a":"%s"}\n')


def test_out_appends_to_our_files_only(tmp_path):
    JsonLinesSink(out := write(tmp_path / "out", '{"@timestamp":"20')).send([(1, "{}")])
    assert out.read_text() == '{"@timestamp":"20\n{}\n'
    with pytest.raises(InputError, match="is not a file of Hedgerow's incidents"):
        JsonLinesSink(write(tmp_path / "notes", "my notes"))


def test_metrics_are_served_on_loopback(model, log):
    append(log, lines(telnet(0), telnet(1)) + "junk\n")
    with serving(once(model, log).metrics, str(port := free_port())):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{port}/metrics") as response:
            page = response.read().decode()
        assert not is_listening(port, "127.0.0.2")
    assert 'hedgerow_incidents_total{kind="new-service"} 2.0' in page
    assert "hedgerow_malformed_lines_total 1.0" in page


def test_a_counter_is_served_from_the_start_and_the_last_flow_outlasts_a_restart(model, log, state):
    append(log, lines(flow()))
    earlier = total(once(model, log, state=state).metrics.last_flow)
    with Watch(model, log, state=state) as watch:
        value = watch.metrics.registry.get_sample_value
        assert value("hedgerow_incidents_total", {"kind": "new-service"}) == 0
        assert total(watch.metrics.last_flow) == earlier > 0


@pytest.mark.parametrize("is_noticed", [True, False])
def test_syslog_loses_nothing_when_its_server_hangs_up(monkeypatch, is_noticed):
    monkeypatch.setattr(syslog, "_RETRY_SECONDS", 0)
    if not is_noticed:  # as when the server closes just as a record leaves
        monkeypatch.setattr(syslog, "_was_closed", lambda _: False)
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        closing(SyslogSink(f"tcp://127.0.0.1:{server.getsockname()[1]}")) as sink,
    ):
        server.settimeout(30)
        for number in range(1, 4):
            eventually(partial(sink.send, [(number, f"record {number}")]))
            with server.accept()[0] as connection:
                assert connection.recv(999).endswith(f"record {number}\n".encode())


@needs_broker
def test_a_publish_that_the_broker_denies_waits_until_it_is_allowed(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("hedgerow.gateway.delivery.broker._RETRY_SECONDS", 0.1)
    acl, port = write(tmp_path / "acl", "topic read #\n"), free_port()
    waiting = {number: f"record {number}" for number in range(1, 101)}

    def pump():
        for number in sink.send(list(waiting.items())):
            del waiting[number]

    with (
        broker(tmp_path, port, f"allow_anonymous true\nacl_file {acl}") as process,
        subscriber(port) as messages,
        closing(MqttSink(Broker.at(f"mqtt://127.0.0.1:{port}"))) as sink,
    ):
        eventually(lambda: pump() or "denied a publish (Not authorized)" in caplog.text)
        assert len(waiting) == 100
        write(acl, "topic readwrite #\n")
        process.send_signal(signal.SIGHUP)
        eventually(lambda: pump() or (not waiting and len(messages) == 100))


def test_a_broker_that_lacks_version_5_is_spoken_to_in_3(caplog):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(30)
        with closing(MqttSink(Broker.at(f"mqtt://127.0.0.1:{server.getsockname()[1]}"))) as sink:
            with server.accept()[0] as connection:
                assert b"MQTT\x05" in connection.recv(999)
                connection.sendall(b"\x20\x02\x00\x01")  # CONNACK: unacceptable protocol version
                eventually(lambda: sink.send([]) or "lacks MQTT 5" in caplog.text)
            with server.accept()[0] as connection:
                assert b"MQTT\x04" in connection.recv(999)


def test_sighup_during_the_imports_does_not_end_watch(model, log):
    command = [sys.executable, "-X", "importtime", "-m", "hedgerow", "watch", model, log, "--once"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        has_begun = False
        for number, line in enumerate(process.stderr):
            if (has_begun := has_begun or "typer" in line) and number % 10 == 0:
                process.send_signal(signal.SIGHUP)
        assert has_begun and process.wait() == 0
