import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings
from playwright.sync_api import sync_playwright

from hedgerow.flows.simulate import simulate_farm

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def real_data():
    """A function from a path under the folder of public data sets to the file; skips if absent."""
    folder = Path(os.environ.get("HEDGEROW_DATA", Path(__file__).parents[2] / "shared" / "data"))

    def find(name):
        if not (folder / name).exists():
            pytest.skip(f"{name} is not in HEDGEROW_DATA; see docs/data.md")
        return folder / name

    return find


@pytest.fixture(scope="session")
def farm():
    """Simulated, labelled flows in Zeek's columns."""
    return simulate_farm(3_000, seed=1)


@pytest.fixture(scope="session")
def farm_csv(farm, tmp_path_factory):
    farm.write_csv(path := tmp_path_factory.mktemp("farm") / "farm.csv")
    return path


@pytest.fixture
def little_effort(monkeypatch):
    """Quick audits in this process go through every stage, but on a handful of flows."""
    from hedgerow.auditing import plan

    few = {"noise_rows": 100, "attacked_rows": 20, "explained_rows": 10, "hard_case_rows": 3}
    monkeypatch.setattr(plan, "QUICK_EFFORT", plan.Effort(noise_seeds=1, attack_seeds=1, **few))


@pytest.fixture(scope="session")
def cli():
    """Runs the command in a process of its own. No run may end in a traceback."""

    def run(*arguments, expect=0, **more):
        command = [sys.executable, "-m", "hedgerow", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=600, **more)
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == expect, done.stderr
        return done

    return run


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=path, args=quiet)


@pytest.fixture(scope="session")
def blocks():
    """A function from a page of the manual and a language to its code blocks."""

    def find(page, language):
        text = (Path(__file__).parents[1] / page).read_text()
        return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)

    return find


@pytest.fixture(scope="session")
def shell():
    """Runs a script in a folder, with `hedgerow` on the path. Returns all that it printed."""

    def run(script, folder, **variables):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment = os.environ | {"PATH": path, **variables}
        done = subprocess.run(
            ["sh", "-ec", script], cwd=folder, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    return run
