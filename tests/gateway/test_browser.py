"""The demo, as a farmer would use it in Chromium."""

import json
import re
import time
from pathlib import Path

import numpy as np
import pytest
from gateway.servers import page_server
from gateway.support import eventually, read_records

from hedgerow.flows import made_up
from hedgerow.flows.farm_network import DEVICE_NAMES
from hedgerow.flows.zeek_logs import write_logs

IDS = {name: device for device, name in DEVICE_NAMES.items()}
PHONE, DESKTOP = 360, 1280


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    out = tmp_path_factory.mktemp("demo")
    with page_server("demo", "--gateway", "--out", out) as process:
        process.logs = Path(re.search(r"Watching the logs in (.*)", process.said)[1])
        yield process
    assert process.returncode == 0
    assert list(out.iterdir()) == []


@pytest.fixture(params=[PHONE, DESKTOP])
def page(browser, demo, request):
    page, trouble = browser.new_page(viewport={"width": request.param, "height": 780}), []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("request", lambda one: one.url.startswith(demo.url) or trouble.append(one.url))
    page.goto(demo.url)
    yield page
    page.close()
    assert trouble == []


def connect(demo, name, *ports):
    """Adds to the demo's log: the device calls the broker on these ports, in turn."""
    rows = map(json.loads, (demo.logs / "conn.log").read_text().split("\n")[-2::-1])
    address = next(one["id.orig_h"] for one in rows if one["orig_l2_addr"] == IDS[name])
    ends = (address, IDS[name]), ("10.20.0.11", IDS["Broker 1"])
    for port in ports:
        write_logs(
            made_up.flows(np.array([time.time()]), *ends, f"tcp/{port}", 900, 400), demo.logs
        )


def card(page, *words):
    found = page.locator("a.card")
    for word in words:
        found = found.filter(has_text=word)
    return found


def test_harmless_does_not_return_while_a_different_incident_on_the_device_does(demo, page):
    is_phone = page.viewport_size["width"] == PHONE
    name, port, words = ("Feeder 1", 8883, "MQTT") if is_phone else ("Feeder 3", 9100, "printing")
    connect(demo, name, port)  # the demo itself has the first of these
    eventually(lambda: page.reload() and card(page, name, words).count())
    card(page, name, words).click()
    incident = page.url
    assert page.locator("figure svg").count() >= 2
    page.get_by_role("button", name="Harmless").click()
    assert f"(tcp/{port})" in page.inner_text("dl.rule")
    page.get_by_role("link", name="Done").click()
    assert card(page, name).count() == 0

    connect(demo, name, port, 22)
    eventually(lambda: page.reload() and card(page, name, "remote login").count())
    assert card(page, name).count() == 1
    records = read_records(demo.logs.parent / "incidents.jsonl")
    about = [one for one in records if one["hedgerow"].get("name") == name]
    assert (
        len({one["event"]["id"] for one in about if f"tcp/{port}" in one["hedgerow"]["services"]})
        == 1
    )

    page.goto(incident)
    page.get_by_role("button", name="Undo").click()
    page.goto(demo.url)
    assert card(page, name, words).count() == 1


def test_the_worst_comes_first_in_a_farmer_s_words(page):
    page.locator("a.card").first.click()
    text = page.inner_text("main")
    assert "Soil sensor 4 sent a Modbus write to Valve 2. It has never done so before." in text
    assert "If nobody reconfigured it, unplug it and check Valve 2." in text
    page.get_by_text("Cut it off at the router").click()
    assert f"ether saddr {IDS['Soil sensor 4']} drop" in page.inner_text("main")


def test_a_device_is_named_and_a_flagged_habit_is_reviewed(page):
    page.get_by_role("link", name="Devices", exact=True).click()
    page.get_by_label("Name or address").fill(IDS["Camera 1"])
    page.keyboard.press("Enter")
    page.wait_for_url("**find=*")
    page.locator(".list a").click()
    assert "camera-maker.example" in page.inner_text("main")
    page.get_by_label("What you call it").fill(
        name := f"Lambing shed {page.viewport_size['width']}"
    )
    page.get_by_role("button", name="Save").click()
    assert page.inner_text("h1") == name
    page.get_by_role("link", name="Home").click()
    card(page, "unsure of").click()
    habit = page.locator("form.card", has_text="Weather station 2")
    habit.get_by_role("button", name="Normal").click()
    habit.get_by_role("button", name="Undo").click()
    assert habit.get_by_role("button", name="Report it").is_visible()


def test_every_screen_fits_and_the_summary_prints_without_its_controls(demo, page):
    paths = [one.get_attribute("href") for one in page.locator("a.card, nav a").all()]
    for path in [*paths, f"/device?id={IDS['Irrigation controller 1']}", "/summary"]:
        assert page.goto(demo.url + path).ok
        page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
    page.emulate_media(media="print")
    assert "Modbus write" in page.inner_text("main")
    assert not page.locator("nav, form").filter(visible=True).count()
