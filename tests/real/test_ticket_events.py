"""The hook's JSON events, sent to a local receiver by the recipes in docs/integrations.md."""

import json
import re
import shutil
import tomllib
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from urllib.parse import unquote

import pytest

from coldaisle.core.tables import ATTENTION
from coldaisle.lake.site import SitePaths
from coldaisle.pipelines.hook import notify_news
from coldaisle.synthetic import TIMEZONE, simulate
from tests.support import ROOT, coldaisle, configure, rows_of, update

RECIPES = re.findall(r"(?s)```toml\n(.*?)```", (ROOT / "docs" / "integrations.md").read_text())
CHAT, TICKETS = (tomllib.loads(recipe)["schedule"] for recipe in RECIPES)


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.status == 200:
            self.server.received.append((unquote(self.path.rpartition("/")[2]), body))
        self.send_response(self.server.status)
        self.end_headers()

    do_PUT = do_POST  # noqa: N815


@pytest.fixture
def receiver():
    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.received, server.status = [], 200
        Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def follow(recipe, site, receiver):
    hook = re.sub(r"https://[\w.]+", f"http://127.0.0.1:{receiver.server_port}", recipe["hook"])
    configure(
        site, "schedule", hook_format=recipe["hook_format"], hook=f"export no_proxy='*'\n{hook}"
    )
    return SitePaths.open(site)


def test_a_fortnight_gives_one_event_for_each_opening_and_closing(receiver, tmp_path):
    simulate(tmp_path, seed=3, nodes=40, days=14, fault_share=0.2)
    (live := tmp_path / "live").mkdir()
    shutil.copy(tmp_path / "raw" / "nodes.csv", live)
    coldaisle("init", tmp_path / "site", live, "--timezone", TIMEZONE)
    paths, before, closings = follow(TICKETS, tmp_path / "site", receiver), set(), 0
    for file in sorted((tmp_path / "raw" / "telemetry").iterdir()):
        shutil.copy(file, live)
        receiver.received.clear()
        now = set(update(tmp_path / "site").table("attention")["id"])
        notify_news(paths)
        events = sorted((body["state"], name) for name, body in receiver.received)
        expected = [("closed", name) for name in before - now]
        expected += [("opened", name) for name in now - before]
        assert [event for event in events if event[0] != "changed"] == sorted(expected)
        assert {name for state, name in events if state == "changed"} <= before & now
        before, closings = now, closings + len(before - now)
    assert closings > 0
    assert before


def test_a_chat_hears_of_real_changes_once_and_of_what_it_missed(receiver, tmp_path):
    coldaisle("init", tmp_path)
    paths = follow(CHAT, tmp_path, receiver)

    def told(**changes):
        ticket = {"rank": 1, "id": "a", "kind": "loop", "title": "Down 30%", "nodes": ["n1"]}
        ticket |= {"summary": "<!channel> $(touch ran)", "action": "Look."} | changes
        with paths.lake.writing():
            paths.lake.write(ATTENTION, rows_of(ATTENTION, ticket), str(changes))
        receiver.received.clear()
        notify_news(paths)
        return [body["text"].partition(": the ticket ")[2] for _, body in receiver.received]

    receiver.status = 500
    assert told() == []
    receiver.status = 200
    assert told() == ["a has opened.\n&lt;!channel&gt; $(touch ran)\nAction: Look."]
    assert told(title="Down 35%", rank=2) == []
    assert told(nodes=["n1", "n2"])[0].startswith("a has changed.")
    assert [text[:12] for text in told(id="b")] == ["b has opened", "a has closed"]
    assert not (tmp_path / "ran").exists()
