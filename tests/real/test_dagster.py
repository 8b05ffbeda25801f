"""`serve` against Dagster's own web server and daemon, in a real browser."""

import shutil
import socket
import subprocess
import time
from contextlib import suppress

from playwright.sync_api import expect

from coldaisle.synthetic import TIMEZONE
from tests.support import COMMAND


def test_dagster_shows_the_asset_graph_and_a_running_schedule(page, site, tmp_path):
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
