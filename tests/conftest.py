import os
import shutil
import signal

import pytest
from hypothesis import settings
from playwright.sync_api import sync_playwright

from coldaisle.synthetic import TIMEZONE, simulate
from tests.support import init_and_run
from tests.sysfs import FILES

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def simulation(tmp_path_factory):
    """A small simulated cluster's `raw` and `truth` folders. Tests must not change it."""
    folder = tmp_path_factory.mktemp("simulation")
    simulate(folder, seed=7, nodes=60, days=4)
    return folder


@pytest.fixture(scope="session")
def site(simulation):
    """The folder of a site that has been run on `simulation`. Tests must not change it."""
    init_and_run(simulation / "site", simulation / "raw", timezone=TIMEZONE)
    return simulation / "site"


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        yield browser.new_page()
        browser.close()


@pytest.fixture
def sysfs(tmp_path, monkeypatch):
    for name, value in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{value}\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLDAISLE_SYSFS", str(tmp_path))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    return tmp_path
