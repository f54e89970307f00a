import gzip
import re
import shutil
import sys
from pathlib import Path

import httpx
import pytest
from gateway.servers import page_server
from gateway.support import HEADER, LATER, flow, lines, normal, once, telnet, write

from hedgerow.gateway.metrics import Metrics

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/gateway.md").read_text()
UNIT = (ROOT / "deploy/hedgerow.service").read_text()
SERVE_UNIT = (ROOT / "deploy/hedgerow-serve.service").read_text()


def test_the_walk_through_runs_and_prints_what_it_shows(blocks, shell, tmp_path):
    for folder in ("2023-11-15", "current"):
        (tmp_path / "logs" / folder).mkdir(parents=True)
    week = gzip.compress((HEADER + lines(*normal())).encode())
    write(tmp_path / "logs/2023-11-15/conn.00:00:00-00:00:00.log.gz", week)
    log = write(tmp_path / "logs/current/conn.log", HEADER)
    train, *rest = blocks("docs/gateway.md", "sh")
    said = shell(train, tmp_path)
    write(log, HEADER + lines(telnet(0), flow(port=8443)))
    said += shell("".join(rest), tmp_path)
    assert [shown for shown in blocks("docs/gateway.md", "text") if shown.strip() not in said] == []
    assert "Alerts allowed: 1" in said and "Habits to check: " in said


def test_the_operating_page_s_allow_list_and_update_run(blocks, shell, model, tmp_path):
    (tmp_path / "logs").mkdir()
    log = write(tmp_path / "logs/conn.log", HEADER + lines(*normal(LATER), telnet(30)))
    allow = write(tmp_path / "allow.toml", blocks("docs/operating.md", "toml")[0])
    shutil.copy(model, tmp_path / "farm.hedge")
    once(model, log, state=tmp_path / "watch.state", allow=allow)
    said = shell(blocks("docs/operating.md", "sh")[1], tmp_path)
    assert "pump-3, whose first incident began" in said and "Wrote farm.hedge" in said


def test_the_page_names_every_metric():
    names = [one.name.removeprefix("hedgerow_") for one in Metrics().registry.collect()]
    assert names
    assert [name for name in names if f"`{name}" not in PAGE] == []


def test_the_units_command_runs(shell, model, log, tmp_path):
    command = re.search(r"ExecStart=/opt/hedgerow/bin/(.*\n.*)", UNIT)[1]
    shutil.copy(model, tmp_path / "farm.hedge")
    shutil.copy(ROOT / "deploy/allow.toml", tmp_path)
    write(log, HEADER + lines(telnet(0)))
    script = re.sub("/(etc|var/lib)/hedgerow/", "", command)
    assert "incident-closed" in shell(script, tmp_path, SOURCE=str(log), OPTIONS="--once")


def test_the_page_s_unit_serves_the_state_of_the_other(model, log, state):
    once(model, log, state=state)
    command, path = re.search(
        r"ExecStart=/opt/hedgerow/bin/hedgerow (\w+) (\S+)", SERVE_UNIT
    ).groups()
    assert f"--state {path} " in UNIT
    assert all("\nUser=hedgerow\n" in unit for unit in (UNIT, SERVE_UNIT))
    with page_server(command, state) as server:
        assert "Hedgerow is not watching" in httpx.get(server.url, trust_env=False).text


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
@pytest.mark.parametrize("text", [UNIT, SERVE_UNIT], ids=["watch", "serve"])
def test_systemd_accepts_the_unit(shell, tmp_path, text):
    unit = text.replace("/opt/hedgerow/bin/hedgerow", sys.executable).replace(
        "/bin/kill", "/bin/sh"
    )
    write(tmp_path / "unit.service", unit + (ROOT / "deploy/capture.conf").read_text())
    assert "unit.service" not in shell("systemd-analyze verify ./unit.service", tmp_path)
