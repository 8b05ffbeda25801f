"""Tests of when `coldaisle run` may end at once, and when it may not."""

import os
from datetime import UTC, datetime

import pytest

from coldaisle.lake.site import SitePaths
from coldaisle.pipelines import nightly, unchanged
from coldaisle.reports.publish import publish_nightly
from tests.support import coldaisle, configure, init_and_run

pytestmark = pytest.mark.slow

ROWS = "time,node,cpu_c\n2025-03-03T10:00,n1,44\n"


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unchanged")
    (folder / "raw").mkdir()
    (folder / "raw" / "a.csv").write_text(ROWS)
    (folder / "slurm.conf").write_text("Include nodes.conf\n")
    (folder / "nodes.conf").write_text("NodeName=n1 CPUs=4\n")
    init_and_run(folder, folder / "raw")
    return folder


def test_a_second_run_succeeds_without_the_job_unless_days_are_to_be_redone(small, monkeypatch):
    coldaisle("run", "--site", small)
    monkeypatch.setattr(nightly, "run_nightly", lambda *_, **__: nightly.Outcome(0, ["It ran."]))
    assert "new or changed inputs: 0" in coldaisle("run", "--site", small).out
    assert "It ran." in coldaisle("run", "--site", small, "--from", "2025-03-03", code=1).err


def test_lost_files_of_the_report_are_written_again(small):
    site = SitePaths.open(small)
    files = [small / "reports" / name for name in ("coldaisle.prom", "heat.html")]
    for file in [*files, next((small / "reports" / "data").rglob("*.js"))]:
        saved = file.read_bytes()
        file.write_bytes(saved[:10])
        assert not unchanged.is_unchanged(site)
        publish_nightly(site, site.lake)
        assert file.read_bytes() == saved


def rewrite_in_place(path):
    """Change a byte, and keep the file's size and modification time."""
    before = path.stat()
    path.write_bytes(path.read_bytes()[:-1] + b" ")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


CHANGES = {
    "a new file": lambda site: (site / "raw" / "b.csv").write_text(ROWS),
    "an edited file": lambda site: rewrite_in_place(site / "raw" / "a.csv"),
    "a deleted file": lambda site: (site / "raw" / "b.csv").unlink(),
    "a note": lambda site: (site / "notes.toml").write_text("# none\n"),
    "a setting": lambda site: configure(site, "steering", slurm_conf="slurm.conf"),
    "an included file": lambda site: (site / "nodes.conf").write_text("NodeName=n1 CPUs=8\n"),
    "a forgotten file": lambda site: coldaisle("forget", site / "raw", "--site", site, "--yes"),
    "a damaged table": lambda site: rewrite_in_place(site / "lake" / "nodes" / "data.parquet"),
    "a damaged export": lambda site: rewrite_in_place(site / "exports" / "placement.csv"),
    "a deleted report": lambda site: (site / "reports" / "index.html").unlink(),
}


def test_every_change_is_noticed(small, monkeypatch):
    def remember():
        site = SitePaths.open(small)
        unchanged.remember(site, unchanged.inputs_fingerprint(site))
        assert unchanged.is_unchanged(site)

    class Later(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime(2100, 1, 1, tzinfo=UTC)

    remember()
    monkeypatch.setattr(unchanged, "datetime", Later)
    assert not unchanged.is_unchanged(SitePaths.open(small))

    for name, change in CHANGES.items():
        remember()
        change(small)
        assert not unchanged.is_unchanged(SitePaths.open(small)), name


def test_a_site_with_a_live_source_always_runs(tmp_path):
    coldaisle("init", tmp_path)
    with (tmp_path / "coldaisle.toml").open("a") as file:
        file.write('[[sources]]\nname = "jobs"\nslurm = true\nsince = 2025-03-03\n')
    assert unchanged.inputs_fingerprint(SitePaths.open(tmp_path)) is None
