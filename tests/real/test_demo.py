"""The demo and the tutorial: every command of docs/tutorial.md is run once, in order."""

import re
import shlex
from contextlib import chdir

import polars as pl
import pytest

from coldaisle import open_site
from coldaisle.synthetic import simulate
from tests.support import ROOT, coldaisle

PAGE = (ROOT / "docs" / "tutorial.md").read_text()
LINES = "".join(re.findall(r"^```sh\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)).splitlines()
COMMANDS = [line for line in LINES if not line.startswith("cd ")]

# What the page tells the reader to expect, by how each command begins. The first match counts.
PRINTS = {
    "demo": ["simulated", r"Tickets +[1-9]"],
    "show node": ["[Ww]eak fan"],
    "show gpu": ["GPU 1 ran", "siblings", "vendor"],
    "show job": ["GPU 1 of g03 held back", "user013", "kWh"],
    "show user": ["kWh", "EUR", "[Ww]aste"],
    "query energy_by_user": [r"user013,\d"],
    'query "SELECT rank': [" slow ", "fell off the bus", "weak fan", " loop "],
    'query "SELECT node': ["mil018 +no_change"],
    "query": ["energy_by_user", "attention"],
    "note": ["Added the note"],
    "run": [r"Tickets +[1-9]", r"index\.html"],
    "report": [r"2025-03/index\.html"],
    "whatif --policies": ["recorded", "steering"],
    "whatif --raise-inlet": ["2 °C warmer", "nodes would pass"],
    "inspect": ["inlet_c", "2025-03-03"],
    "init": ["telemetry table", "sacct", "inventory"],
    "status": ["last run succeeded"],
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Return the reader's folder, with what an earlier demo of another cluster left in it."""
    folder = tmp_path_factory.mktemp("tutorial")
    demo = folder / "demo"
    simulate(demo, seed=1, nodes=20, days=1)
    (demo / "raw" / "sacct.psv").rename(demo / "raw" / "earlier.psv")
    (demo / ".demo").touch()
    for name in ("coldaisle.toml", "notes.toml", "lake/_manifest.json"):
        (demo / name).parent.mkdir(exist_ok=True)
        (demo / name).write_text("unreadable, so that a run fails if it stays")
    return folder


@pytest.fixture(scope="module")
def printed(folder):
    """Follow the tutorial, in which every command must succeed. Return what each line printed."""
    here, outputs = folder, []
    for line in LINES:
        program, *args = shlex.split(line)
        if program == "cd":
            here = (here / args[0]).resolve(strict=True)
            continue
        assert program == "coldaisle", line
        with chdir(here):
            result = coldaisle(*args)
        outputs.append(result.out + result.err)
    return outputs


@pytest.mark.parametrize(("number", "command"), list(enumerate(COMMANDS)), ids=COMMANDS)
def test_a_command_of_the_tutorial_prints_what_the_page_says(printed, number, command):
    starts = [start for start in PRINTS if command.startswith(f"coldaisle {start}")]
    assert starts, "add what this command prints to PRINTS"
    for pattern in PRINTS[starts[0]]:
        assert re.search(pattern, printed[number]), printed[number]


def test_the_tutorial_has_every_command_that_is_expected():
    assert [start for start in PRINTS if f"coldaisle {start}" not in "\n".join(COMMANDS)] == []


@pytest.mark.usefixtures("printed")
def test_the_tutorial_leaves_the_tickets_that_the_page_describes(folder):
    tickets = open_site(folder / "demo").table("attention")
    alone = {nodes[0] for nodes in tickets["nodes"].to_list() if len(nodes) == 1}
    assert "mil018" in alone
    assert "sky006" not in alone
    assert 0 < len(open_site(folder / "mysite").table("attention")) < len(tickets)


@pytest.mark.usefixtures("printed")
def test_demo_says_that_it_is_simulated_and_replaces_an_earlier_one(folder):
    demo = folder / "demo"
    assert "This cluster is simulated" in (demo / "reports" / "index.html").read_text()
    assert not (demo / "raw" / "earlier.psv").exists()
    assert len(open_site(demo).table("jobs")) == len(pl.read_csv(demo / "truth" / "jobs.csv"))
