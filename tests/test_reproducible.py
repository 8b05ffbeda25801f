"""The tables are a function of the inputs and settings, whatever happened on the way."""

import random
import shutil
import signal
import subprocess
import sys

import pytest

from coldaisle import open_site
from coldaisle.synthetic import TIMEZONE
from tests.support import COMMAND, assert_same_tables, build, coldaisle, edit_settings, update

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


def written(site):
    return {
        path: path.stat().st_mtime_ns
        for path in site.rglob("*")
        if path.suffix in {".parquet", ".html", ".csv"}
    }


def changed_folders(before, site):
    return {
        path.parent.relative_to(site).as_posix()
        for path, _ in written(site).items() - before.items()
    }


@pytest.fixture
def copy(site, tmp_path):
    return shutil.copytree(site, tmp_path / "copy", symlinks=True)


def test_a_second_run_writes_nothing(copy):
    before = written(copy)
    assert "new or changed inputs: 0" in coldaisle("run", "--site", copy).out
    assert written(copy) == before


def test_shuffled_batches_give_the_same_tables(simulation, site, tmp_path):
    files = sorted((simulation / "raw").rglob("*.*"))
    random.Random(1).shuffle(files)
    inbox = tmp_path / "inbox"
    inbox.mkdir()
    build(tmp_path / "site", inbox, timezone=TIMEZONE)
    for batch in (files[:1], files[1:4], files[4:]):
        for file in batch:
            shutil.copy(file, inbox)
        update(tmp_path / "site")
    assert_same_tables(site, tmp_path / "site")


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


def test_a_setting_redoes_only_what_it_affects_and_can_be_undone(site, copy):
    before = written(copy)
    edit_settings(copy, "# margin_c = 4.0", "margin_c = 40.0")
    update(copy)
    assert open_site(copy).table("hotspots").is_empty()
    assert not any("telemetry" in f or "node_steps" in f for f in changed_folders(before, copy))
    edit_settings(copy, "margin_c = 40.0", "")
    update(copy)
    assert_same_tables(site, copy)


def test_a_range_redoes_those_days(site, copy):
    before = written(copy)
    coldaisle("run", "--site", copy, "--from", "2025-03-04", "--to", "2025-03-04")
    steps = {folder for folder in changed_folders(before, copy) if "node_steps" in folder}
    assert steps == {"lake/node_steps/day=2025-03-04"}
    assert_same_tables(site, copy)


def test_lost_and_damaged_tables_are_made_again(site, copy):
    shutil.rmtree(copy / "lake" / "node_steps")
    (copy / "lake" / "hotspots" / "data.parquet").write_bytes(b"oops")
    update(copy)
    assert_same_tables(site, copy)
