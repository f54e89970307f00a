import json
import os
import re
import time
from contextlib import closing

import pytest
from gateway.servers import broker, needs_broker, subscriber, webhook
from gateway.support import (
    LATER,
    PROBE,
    PUMP,
    Watch,
    append,
    eventually,
    flow,
    free_port,
    having,
    lines,
    once,
    read_records,
    running,
    telnet,
    write,
)

from hedgerow.gateway.delivery import notifications, outbox
from hedgerow.gateway.delivery.broker import Broker
from hedgerow.gateway.delivery.home_assistant import HomeAssistant
from hedgerow.gateway.delivery.notifications import NotificationSink, NotifyOptions
from hedgerow.gateway.state import StateFile


def until(watch, condition):
    return eventually(lambda: (watch.catch_up(), condition())[1])


def test_an_incident_is_told_once_in_words_with_a_link(cli, model, log, tmp_path):
    append(log, lines(telnet(0), flow(LATER + 60, port=23)))
    names = write(tmp_path / "allow.toml", f'names = {{ "{PUMP}" = "Top pump" }}')
    with webhook() as hook:
        urls = write(tmp_path / "urls", f"\ufeff# the phone\r\n{hook.url}\r\n")
        options = ("--notify", urls, "--page-url", "http://gateway.local:8470", "--allow", names)
        done = cli("watch", model, log, "--once", *options)
    [message], incident = hook.messages, json.loads(done.stdout.splitlines()[0])["event"]["id"]
    assert message["title"].endswith(": Top pump did something new")
    assert message["message"].startswith("Top pump used Telnet remote login to reach 10.0.0.2.")
    assert message["message"].endswith(f"http://gateway.local:8470/incidents/{incident}")


@pytest.mark.parametrize(("severity", "told"), [("medium", 1), ("critical", 0)])
def test_the_threshold(model, log, severity, told):
    append(log, lines(flow(port=8000)))
    with webhook() as hook:
        once(model, log, NotificationSink(hook.url, NotifyOptions(severity)))
    assert len(hook.messages) == told


def test_a_message_outlasts_an_outage_and_a_kill_and_is_not_repeated_elsewhere(
    model, log, state, tmp_path
):
    append(log, lines(telnet(0)))
    with webhook() as broken, webhook() as working:
        broken.code, options = 503, (model, log, "--state", state, "--out", tmp_path / "out")
        environment = os.environ | {"HEDGEROW_NOTIFY": f"{broken.url} {working.url}"}
        with running(*options, env=environment) as process:
            eventually(lambda: len(broken.refused) >= 2)
            process.kill()
            assert "s3cret" not in process.stderr.read()
        broken.code = 200
        with running(*options, env=environment):
            eventually(lambda: broken.messages)
    assert broken.messages == working.messages
    assert len(working.messages) == len(having("opened", read_records(tmp_path / "out"))) == 1
    assert b"s3cret" not in b"".join(path.read_bytes() for path in tmp_path.glob("state*"))


def test_a_storm_is_one_message(model, log):
    append(log, lines(*(flow(LATER, f"10.9.0.{n}") for n in range(200))))
    with webhook() as hook:
        once(model, log, NotificationSink(hook.url, NotifyOptions("low")))
    [message] = hook.messages
    assert re.search(r", and \d+ more$", message["title"])
    assert len(message["message"]) < 2_000


def test_a_message_is_split_to_the_length_that_its_service_takes(model, log):
    append(log, lines(*(flow(LATER, f"10.9.0.{n}") for n in range(9))))
    with webhook() as hook:
        rocket_chat = f"rocket://a/b@127.0.0.1:{hook.server_port}?mode=webhook"
        once(model, log, NotificationSink(rocket_chat, NotifyOptions("low")))
    assert max(len(one["text"]) for one in hook.messages) <= 1_000
    assert "And 4 more" in hook.messages[-1]["text"]


def test_a_name_from_traffic_is_no_link_and_no_mention():
    text = notifications._inert("to [a](http://evil.example/x) <!here> @everyone 10.0.0.3. Next.\n")
    assert text == "to  a (http[:]//evil[.]example/x)  !here  (at)everyone 10.0.0.3. Next.\\n"


def test_the_digest_comes_once_a_day_and_has_what_was_below_the_threshold(
    model, log, state, monkeypatch
):
    monkeypatch.setattr(outbox, "_SCHEDULE_SECONDS", 0)
    append(log, lines(flow(port=8000)))
    with webhook() as hook:
        sink, now = NotificationSink(hook.url, NotifyOptions("critical")), time.time
        once(model, log, sink, state=state)
        assert hook.messages == []
        monkeypatch.setattr(time, "time", lambda: now() + 86_400)
        for _ in range(2):
            once(model, log, sink, state=state)
    [digest] = hook.messages
    assert digest["title"] == "Hedgerow's daily summary: 1 thing needs a look"
    assert f"Worth a look: {PUMP} did something new" in digest["message"]


def test_a_dead_sensor_is_told_once_and_so_is_its_return(model, log, monkeypatch):
    with (
        webhook() as hook,
        Watch(model, log, NotificationSink(hook.url, NotifyOptions(digest=None))) as watch,
    ):
        now = time.time
        monkeypatch.setattr(time, "time", lambda: now() + 1_801)
        until(watch, lambda: hook.messages)
        append(log, lines(flow()))
        until(watch, lambda: hook.messages[1:])
    assert [one["title"] for one in hook.messages] == [
        "The sensor has gone quiet",
        "The sensor is back",
    ]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", ("--notify", "json://farm:s3cret@127.0.0.1:1"), "give --notify a file"),
        ("# none", (), "must hold 1 to 20"),
        ("nosuch://farm:s3cret@127.0.0.1:1", (), "does not understand"),
        ("json://127.0.0.1:1", ("--digest", "25:00"), "--digest takes a time"),
    ],
)
def test_bad_settings_are_refused(cli, model, log, tmp_path, content, options, message):
    urls = write(tmp_path / "urls", content)
    said = cli("watch", model, log, "--once", "--notify", urls, *options, expect=2).stderr
    assert message in said
    assert "s3cret" not in said


def sensors(messages):
    """As Home Assistant would read them: each discovered device's name, and its state."""
    latest = {message.topic: message.payload.decode() for message in list(messages)}
    found = {}
    for topic, payload in latest.items():
        if payload and re.fullmatch(r"homeassistant/binary_sensor/[\w-]+/config", topic, re.ASCII):
            config = json.loads(payload)
            assert (config["device_class"], config["unique_id"]) == ("problem", topic.split("/")[2])
            is_online = latest.get(config["availability_topic"]) == "online"
            found[config["device"]["name"]] = is_online and latest.get(config["state_topic"])
    return found


@needs_broker
def test_home_assistant_discovers_a_problem_sensor_for_each_device(model, log, state, tmp_path):
    port, out = free_port(), tmp_path / "out"
    options = ("--state", state, "--out", out, "--mqtt", f"mqtt://127.0.0.1:{port}")
    calm = dict.fromkeys(["Hedgerow", "10.0.0.2", PUMP, PROBE], "OFF")
    append(log, lines(flow()))
    with broker(tmp_path, port), subscriber(port) as messages:
        with running(model, log, *options, "--home-assistant"):
            eventually(lambda: sensors(messages) == calm)
            append(log, lines(telnet(1)))
            eventually(lambda: sensors(messages) == calm | {"Hedgerow": "ON", PUMP: "ON"})
            with StateFile(state, "decide") as kept:
                kept.decisions.mark(
                    eventually(lambda: read_records(out))[0]["event"]["id"], "harmless"
                )
                kept.decisions.name(PUMP, "Pump #1/+")
            calm["Pump #1/+"] = calm.pop(PUMP)
            eventually(lambda: sensors(messages) == calm)
        eventually(lambda: sensors(messages) == dict.fromkeys(calm, False))  # by its will


@needs_broker
def test_sensors_are_retained_and_one_that_is_gone_is_removed(model, log, state, tmp_path):
    port = free_port()
    append(log, lines(flow(LATER, "10.0.0.99")))
    once(model, log, state=state)
    with broker(tmp_path, port):
        for name in ("New pump", ""):
            with StateFile(state, "decide") as kept:
                kept.decisions.name("10.0.0.99", name)
            with closing(HomeAssistant(Broker.at(f"mqtt://127.0.0.1:{port}"))) as assistant:
                once(model, log, state=state, sensors=assistant)
            with subscriber(port, clean=True) as messages:
                eventually(lambda: len(messages) >= 3 * (4 + bool(name)) + 1)  # noqa: B023
                assert set(sensors(messages)) - {"Hedgerow", "10.0.0.2", PUMP, PROBE} == {name} - {
                    ""
                }
