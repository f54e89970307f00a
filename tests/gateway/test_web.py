import re
import subprocess
import time
from typing import get_args

import httpx
import pytest
from gateway.servers import form_fields, is_listening, page_server
from gateway.support import (
    LATER,
    PUMP,
    START,
    Watch,
    append,
    flow,
    frame,
    lines,
    normal,
    once,
    telnet,
    write,
)
from starlette.testclient import TestClient

import hedgerow
from hedgerow import InputError
from hedgerow.detectors.novelty.baseline import Flag
from hedgerow.detectors.novelty.kinds import KINDS
from hedgerow.gateway.state import StateFile
from hedgerow.gateway.web.app import create_app
from hedgerow.gateway.web.pages import PAGES
from hedgerow.gateway.web.server import ServeOptions, _password
from hedgerow.gateway.words import stories

HOSTILE = '<img src=x onerror=alert(1)>"{who}\u202e'
PASSWORD = "a long password"


def client_of(state, *more):
    return TestClient(create_app(state, *more), "http://127.0.0.1:8470")


def text(response):
    return " ".join(re.sub("<[^>]*>", " ", response.text).split())


@pytest.fixture
def incident(model, log, state):
    append(log, lines(telnet(0)))
    return "/incidents/" + once(model, log, state=state).out.records[0]["event"]["id"]


def test_all_is_well_only_while_the_sensor_is_heard(model, log, state, monkeypatch):
    with Watch(model, log, state=state) as watch:
        client = client_of(state)
        assert "No traffic has been seen yet" in client.get("/").text
        append(log, lines(flow()))
        watch.catch_up()
        assert "All is well" in client.get("/").text
        later = time.time() + 3 * 3_600
        monkeypatch.setattr(time, "time", lambda: later)
        assert "The sensor has gone quiet It was last heard 3 hours ago" in text(client.get("/"))
    assert "Hedgerow is not watching" in client.get("/").text


def test_an_incident_that_ended_overnight_waits_until_it_is_decided(state, incident):
    client = client_of(state)
    fields = form_fields(client.get(incident).text)
    for verdict, waits in [("real", False), ("undo", True), ("harmless", False)]:
        client.post(incident, data=fields | {"verdict": verdict})
        assert (incident in client.get("/").text) == waits
    assert "Telnet remote login (tcp/23)" in client.get("/rules").text
    client.post("/rules", data=fields | {"incident": incident.rpartition("/")[2]})
    assert "not marked anything" in client.get("/rules").text
    assert incident in client.get("/").text


def test_harmless_is_not_taken_for_more_than_the_page_showed(model, log, state):
    append(log, lines(telnet(0)))
    with Watch(model, log, state=state) as watch:
        incident, client = "/incidents/" + watch.catch_up()[0]["event"]["id"], client_of(state)
        fields = form_fields(client.get(incident).text)
        append(log, lines(flow(LATER + 1, target="10.0.0.77", port=23)))
    once(model, log, state=state)
    assert "has grown" in client.post(incident, data=fields | {"verdict": "harmless"}).text
    with StateFile(state, "read") as kept:
        assert kept.decisions.rules() == {}


def test_a_name_is_used_by_a_running_watch_and_on_every_page(model, log, state):
    with Watch(model, log, state=state) as watch:
        client = client_of(state)
        fields = form_fields(client.get("/device", params={"id": PUMP}).text)
        client.post("/device", data=fields | {"name": " Pompe  à eau "})
        append(log, lines(telnet(0)))
        assert watch.catch_up()[0]["hedgerow"]["name"] == "Pompe à eau"
    assert all("Pompe à eau" in client.get(path).text for path in ("/", "/devices", "/incidents"))
    for change, message in [
        ({"name": "x" * 65}, "up to 64"),
        ({"name": "a\x1b[2J"}, "plain text"),
        ({"id": "10.0.0.4", "name": "Pompe à eau"}, "already called"),
    ]:
        assert message in client.post("/device", data=fields | change).text


def test_the_summary_covers_its_days_and_says_how_much_was_watched(state, incident):
    client = client_of(state)
    shown = text(client.get("/summary?from=2023-11-15&to=2023-11-18"))
    assert "Traffic was checked in 1 of the period’s 96 hours" in shown
    assert "Incidents 1" in shown and "Telnet" in shown
    assert "Incidents 0" in text(client.get("/summary?from=2023-11-18&to=2023-11-20"))


@pytest.mark.parametrize(
    ("path", "code"),
    [
        ("/summary?from=2024-02-30", 400),
        ("/summary?to=0001-01-01", 400),
        ("/summary?from=2024-02-02&to=2024-02-01", 400),
        ("/summary?from=1971-01-01&to=9998-01-01", 200),
        ("/incidents?page=-1&show=x", 200),
        ("/incidents?page=" + "9" * 50, 200),
        ("/incidents/%25%00", 404),
        ("/device?id=none", 404),
        ("/../state", 404),
    ],
)
def test_an_odd_address_gets_an_answer(state, incident, path, code):
    assert client_of(state).get(path).status_code == code


def test_text_from_traffic_stays_text_and_nothing_comes_from_elsewhere(model, log, state):
    append(log, lines(flow(target=HOSTILE, port=23, proto=HOSTILE)))
    incident = "/incidents/" + once(model, log, state=state).out.records[0]["event"]["id"]
    client = client_of(state)
    fields = form_fields(client.get(incident).text)
    client.post("/device", data=fields | {"id": PUMP, "name": HOSTILE[:-1]})
    for verdict in ("undo", "harmless"):
        client.post(incident, data=fields | {"verdict": verdict})
        for path in PAGES:
            query = {"id": PUMP, "from": "2023-01-01", "find": HOSTILE}
            page = client.get(incident if "{" in path else path, params=query)
            assert page.status_code == 200
            assert "<img src=x" not in page.text and "\u202e" not in page.text
            assert not re.search(r'(src|href|action)="(\w+:|//)', page.text)
            assert "default-src 'none'" in page.headers["content-security-policy"]
    assert "&lt;img src=x" in client.get(incident).text


@pytest.mark.parametrize(
    ("host", "code"),
    [
        *((host, 200) for host in ("localhost:9", "[::1]:8470", "127.0.0.1", "Farm.example.")),
        *((host, 400) for host in ("other.example", "localhost.example", "a@localhost", "[", "")),
        *((host, 400) for host in ("localhost/x", "localhost:x", "192.0.2.1")),
    ],
)
def test_a_foreign_host_header_is_refused(state, incident, host, code):
    client = client_of(state, None, ["farm.example"])
    assert client.get("/", headers={"host": host}).status_code == code


@pytest.mark.parametrize(
    ("headers", "change"),
    [
        ({}, {"token": ""}),
        ({}, {"token": "é"}),
        ({"origin": "http://other.example"}, {}),
        ({"origin": "http://127.0.0.1:9"}, {}),
        ({"origin": "null"}, {}),
        ({"sec-fetch-site": "same-site"}, {}),
        ({}, {"padding": "x" * 9_000}),
    ],
)
def test_a_forged_form_changes_nothing(state, incident, headers, change):
    client = client_of(state)
    fields = form_fields(client.get(incident).text) | {"verdict": "harmless"}
    assert client.post(incident, data=fields | change, headers=headers).status_code in (403, 413)
    assert "Is this harmless, or real?" in client.get(incident, params=fields).text


def test_a_password_guards_every_page_and_form(state, incident):
    client = client_of(state, PASSWORD)
    fields = form_fields(client.get("/").text)
    for path in (incident if "{" in path else path for path in PAGES):
        for page in (client.get(path), client.post(path, data=fields | {"verdict": "real"})):
            assert page.status_code == 401 and PUMP not in page.text
    page = client.post(incident, data=fields | {"password": PASSWORD})
    assert "Is this harmless, or real?" in page.text
    assert "HttpOnly" in page.history[0].headers["set-cookie"]
    for password, code in [(PASSWORD, 200), ("another password", 401)]:
        (restarted := client_of(state, password)).cookies = client.cookies
        assert restarted.get("/").status_code == code
    assert client.post("/", data=form_fields(page.text) | {"sign_out": ""}).status_code == 401


def test_guessing_is_slowed(state, incident):
    client = client_of(state, PASSWORD)
    fields = form_fields(client.get("/").text)
    tries = [client.post("/", data=fields | {"password": one}) for one in [*"12345", PASSWORD]]
    assert [one.status_code for one in tries] == [401] * 5 + [429]


@pytest.mark.parametrize(
    "options", [{"host": "0.0.0.0"}, {"host": "::"}, {"host": ""}, {"host_names": ["farm.example"]}]
)
def test_any_address_but_loopback_needs_a_password(options, monkeypatch):
    wishes = ServeOptions(**{"host": "127.0.0.1", "port": 0} | options)
    with pytest.raises(InputError, match="needs a password"):
        _password(wishes)
    monkeypatch.setenv("HEDGEROW_PASSWORD", "short")
    with pytest.raises(InputError, match="at least 8"):
        _password(wishes)


def test_serve_listens_on_loopback_with_tls_and_stops_cleanly(state, incident, tmp_path):
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    pem = subprocess.run([*request.split(), "-keyout", "-"], check=True, capture_output=True).stdout
    options = ("--tls-cert", write(tmp_path / "pem", pem))
    options += ("--password-file", write(tmp_path / "password", PASSWORD + "\r\n"))
    with (
        page_server("serve", state, *options) as server,
        httpx.Client(base_url=server.url, verify=False, trust_env=False) as client,
    ):
        assert not is_listening(client.base_url.port, "127.0.0.2")
        answer = client.post("/", data=form_fields(client.get("/").text) | {"password": PASSWORD})
        assert "Secure" in answer.headers["set-cookie"]
        assert incident in client.get("/").text
    assert server.returncode == 0


def test_a_flagged_habit_that_is_rejected_is_reported_by_a_running_watch(log, state, tmp_path):
    infected = [*normal(), *(flow(START + 600 * n, port=23) for n in range(200))]
    hedgerow.train(frame(infected)).save(model := tmp_path / "infected.hedge")
    with Watch(model, log, state=state) as watch:
        client = client_of(state)
        append(log, lines(telnet(0)))
        assert watch.catch_up() == []
        [form] = [one for one in client.get("/review").text.split("<form") if "Telnet" in one]
        page = client.post("/review", data=form_fields(form) | {"answer": "report"})
        assert "Will be reported" in page.text
        append(log, lines(flow(LATER + 600, port=23)))
        assert watch.catch_up()[0]["hedgerow"]["services"] == ["tcp/23"]


def test_a_supervised_model_s_incidents_have_pages_too(booster, farm, state, tmp_path):
    farm.head(400).write_csv(path := tmp_path / "flows.csv")
    records, client = once(booster, path, state=state).out.records, client_of(state)
    for record in {one["rule"]["name"]: one for one in records}.values():
        page = client.get(path := f"/incidents/{record['event']['id']}")
        assert f"classed as “{record['rule']['name']}”" in page.text
        assert "That means" in page.text
        assert ("hour by hour" in page.text) == record["hedgerow"]["device"].startswith(
            ("10.", "192.168.")
        )
        marked = client.post(path, data=form_fields(page.text) | {"verdict": "harmless"})
        assert "This is now allowed" in marked.text


def test_every_kind_has_words_of_its_own():
    assert set(KINDS) <= stories._STORIES.keys() & stories._KINDS.keys()
    assert set(get_args(Flag.model_fields["reason"].annotation)) == set(stories._DOUBTS)
