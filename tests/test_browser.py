"""The report and Dagster's UI in a real browser."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import suppress

import pytest
from playwright.sync_api import expect, sync_playwright

from coldaisle.synthetic import TIMEZONE
from tests.support import COMMAND, build

MARKUP = "</script><img src=x onerror=alert(1)>"


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        yield browser.new_page()
        browser.close()


@pytest.fixture(scope="module")
def report(simulation, tmp_path_factory):
    folder = tmp_path_factory.mktemp("markup")
    raw = shutil.copytree(simulation / "raw", folder / "raw")
    for name, word in (("sacct.psv", "user001"), ("sweeps.csv", "gromacs")):
        (raw / name).write_text((raw / name).read_text().replace(word, MARKUP))
    build(folder, raw, timezone=TIMEZONE)
    return folder / "reports" / "index.html"


def test_the_report_draws_offline_and_keeps_markup_as_text(page, report):
    trouble = []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", trouble.append)
    page.on(
        "request", lambda request: request.url.startswith("file:") or trouble.append(request.url)
    )
    page.context.set_offline(True)
    page.goto(report.as_uri())

    expect(page.locator(".chart svg.marks")).to_have_count(6)
    for chart in page.locator(".chart").all():
        assert chart.locator(".role-mark path").count() > 3
    assert MARKUP in page.locator("#placement").inner_text()
    assert page.locator("img").count() == 0
    assert trouble == []


def test_serve_shows_the_asset_graph_and_a_running_schedule(page, site, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    copy = shutil.copytree(site, tmp_path / "copy", symlinks=True)
    url = f"http://127.0.0.1:{port}"
    page.route(lambda target: not target.startswith(url), lambda route: route.abort())
    with subprocess.Popen([*COMMAND, "serve", "--site", copy, "--port", str(port)]) as server:
        try:
            for _ in range(300):
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.2)
            query = (
                "{ repositoriesOrError { ... on RepositoryConnection { nodes { schedules {"
                " cronSchedule executionTimezone scheduleState { status } } } } } }"
            )
            reply = page.request.post(f"{url}/graphql", data={"query": query}).json()
            assert reply["data"]["repositoriesOrError"]["nodes"][0]["schedules"] == [
                {
                    "cronSchedule": "0 2 * * *",
                    "executionTimezone": TIMEZONE,
                    "scheduleState": {"status": "RUNNING"},
                }
            ]
            page.goto(f"{url}/asset-groups")
            expect(page.get_by_text("thermal").first).to_be_visible(timeout=60_000)
        finally:
            server.terminate()
    assert server.returncode == 0
