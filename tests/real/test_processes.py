"""Runs as processes of their own, killed or overlapping. They take too long for `make test`."""

import signal
import subprocess
import sys

from coldaisle import open_site
from coldaisle.synthetic import TIMEZONE
from tests.support import COMMAND, assert_same_tables, coldaisle, update

KILL_AT_RENAME = """
import itertools, os, signal, sys
from coldaisle.pipelines.cli import main
count, limit, rename = itertools.count(), int(sys.argv.pop(1)), os.replace
def replace(*paths):
    if next(count) == limit:
        os.kill(os.getpid(), signal.SIGKILL)
    rename(*paths)
os.replace = replace
main()
"""


def test_killed_runs_leave_a_lake_that_answers_and_recovers(simulation, site, tmp_path):
    coldaisle("init", tmp_path, simulation / "raw", "--timezone", TIMEZONE)
    for renames in (37, 16, 18):
        killed = subprocess.run(
            [sys.executable, "-c", KILL_AT_RENAME, str(renames), "run"],
            cwd=tmp_path,
            capture_output=True,
        )
        assert killed.returncode == -signal.SIGKILL
        assert len(open_site(tmp_path).sql("SELECT count(*) FROM telemetry, hotspots")) == 1
    update(tmp_path)
    assert_same_tables(site, tmp_path)


def test_overlapping_runs_take_turns(simulation, site, tmp_path):
    coldaisle("init", tmp_path, simulation / "raw", "--timezone", TIMEZONE)
    runs = [
        subprocess.Popen([*COMMAND, "run"], cwd=tmp_path, stdout=subprocess.DEVNULL)
        for _ in range(2)
    ]
    assert [run.wait() for run in runs] == [0, 0]
    assert_same_tables(site, tmp_path)
