"""Tests of the commands: their exit codes, error messages and output formats."""

import csv
import io
import json
import shutil
import subprocess
import sys
from datetime import date
from unittest.mock import patch

import duckdb
import polars as pl
import pytest

import coldaisle as package
from coldaisle import ColdaisleError, open_site
from coldaisle.core.tables import ENERGY_LEDGER, FINDINGS, TABLES
from coldaisle.lake.query import FIRST_TABLES, named_queries
from coldaisle.lake.site import SitePaths
from coldaisle.pipelines.summary import finding_lines
from tests.support import coldaisle, edit_settings, init_and_run, rows_of

TELEMETRY = "time,node,Sys Power\n2025-03-03T10:00:00Z,n1,100\n"


def test_demo_and_init_overwrite_nothing(tmp_path):
    coldaisle("init", tmp_path)
    assert "not a demo" in coldaisle("demo", tmp_path, code=2).err
    assert "exists" in coldaisle("init", tmp_path, code=2).err


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        (["init", "new", "nowhere.csv"], "nowhere.csv"),
        (["init", "new", "--timezone", "Mars/Olympus"], "Mars/Olympus"),
        (["run"], "coldaisle.toml"),
        (["run", "--from", "2025-03-04", "--to", "2025-03-03"], "--from"),
    ],
)
def test_a_wrong_argument_exits_with_code_2(args, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert expected in coldaisle(*args, code=2).err


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (
            "# margin_c = 4.0",
            "margn_c = 4.0",
            "thermal.margn_c: unknown setting. Did you mean margin_c?",
        ),
        ("# margin_c = 4.0", "margin_c = -1", "thermal.margin_c"),
        ("# exclude", "exclud", "Did you mean exclude?"),
        ("[sensors]\n", '[sensors]\nx = "inlet"\n', "'inlet'"),
        ("[thermal]", "[thermal", "line"),
        ("format_version = 1", "format_version = 99", "Upgrade coldaisle"),
    ],
)
def test_the_error_names_a_wrong_setting(old, new, expected, tmp_path):
    coldaisle("init", tmp_path, tmp_path)
    edit_settings(tmp_path, old, new)
    message = coldaisle("run", "--site", tmp_path, code=2).err
    assert "coldaisle.toml" in message
    assert expected in message


def test_a_newer_lake_is_refused(tmp_path):
    coldaisle("init", tmp_path)
    (tmp_path / "lake").mkdir()
    (tmp_path / "lake" / "format_version").write_text("99")
    assert "Upgrade coldaisle" in coldaisle("run", "--site", tmp_path, code=2).err


@pytest.mark.slow
def test_bad_files_are_named_and_the_others_are_read(tmp_path):
    (tmp_path / "good.csv").write_text(TELEMETRY + "yesterday,n1,100\n")
    (tmp_path / "broken.csv.gz").write_bytes(b"\x1f\x8b\x08 not gzip at all")
    (tmp_path / "notes.txt").write_text("remember the milk")
    coldaisle("init", tmp_path, tmp_path)
    result = coldaisle("run", "--site", tmp_path, code=1)
    assert all(name in result.err for name in ("broken.csv.gz", "notes.txt", "line 3"))
    assert len(open_site(tmp_path).table("telemetry")) == 1
    assert "broken.csv.gz" in coldaisle("status", "--site", tmp_path, code=1).out
    (tmp_path / "broken.csv.gz").unlink()
    coldaisle("run", "--site", tmp_path)


@pytest.mark.slow
def test_a_full_disk_gives_an_error_message(tmp_path):
    coldaisle("init", tmp_path)
    with patch(
        "polars.DataFrame.write_parquet", side_effect=OSError(28, "No space left on device")
    ):
        assert coldaisle("run", "--site", tmp_path, code=1).err.endswith(
            "No space left on device\n"
        )


@pytest.mark.slow
def test_a_failed_check_leaves_the_exports_unchanged(site, tmp_path):
    copy = shutil.copytree(site, tmp_path / "copy", symlinks=True)
    before = (copy / "exports").resolve()
    edit_settings(copy, "# tier_margin_c = 1.5", "tier_margin_c = 0.1")
    lake, day = SitePaths.open(copy).lake, date(2025, 3, 4)
    unbalanced = lake.read(ENERGY_LEDGER, [day]).with_columns(idle_kwh=0.0)
    lake.write(ENERGY_LEDGER, unbalanced, lake.fingerprint(ENERGY_LEDGER, day), day)
    assert "2025-03-04" in coldaisle("run", "--site", copy, code=1).err
    assert (copy / "exports").resolve() == before
    coldaisle("run", "--site", copy, "--from", "2025-03-04")
    assert (copy / "exports").resolve() != before


@pytest.mark.parametrize("name", ["placement", "node_placement"])
def test_exports_hold_the_table_in_three_formats(site, name):
    table = open_site(site).table(name)
    assert pl.read_parquet(site / "exports" / f"{name}.parquet").equals(table)
    assert json.loads((site / "exports" / f"{name}.json").read_text()) == table.to_dicts()
    assert pl.read_csv(site / "exports" / f"{name}.csv", schema=table.schema).equals(table)


@pytest.mark.parametrize("name", named_queries())
def test_each_named_query_is_listed_and_returns_rows(site, name):
    assert name in coldaisle("query").out
    assert json.loads(coldaisle("query", name, "--site", site, "--format", "json").out)


UNDESCRIBED = "SELECT column_name FROM duckdb_columns WHERE comment IS NULL AND NOT internal"


def test_a_plain_duckdb_opens_every_view(site):
    with duckdb.connect() as db:
        db.execute((site / "lake" / "views.sql").read_text())
        assert {name for (name,) in db.sql("SHOW TABLES").fetchall()} == {*TABLES, *named_queries()}
        assert len(db.sql("FROM hottest_nodes").fetchall()) == 20
        assert db.sql(UNDESCRIBED).fetchall() == []


def test_the_catalogue_describes_each_column_and_begins_with_ten_tables(site, tmp_path):
    coldaisle("init", tmp_path)
    for folder in (site, tmp_path):
        assert open_site(folder).sql(UNDESCRIBED).rows() == []
    first, rest = coldaisle("query").out.split("The others:")
    assert [line.split()[0] for line in first.strip().splitlines()[3:]] == list(FIRST_TABLES)
    assert "node_steps" in rest
    assert all(name in open_site(site)._repr_html_() for name in TABLES)


def test_like_warnings_share_one_line():
    gaps = ({"kind": "gap", "severity": "warning", "subject": f"n{n}"} for n in range(10))
    errors = ({"kind": "unread", "severity": "error", "subject": f"f{n}"} for n in range(2))
    rows = rows_of(FINDINGS, *(row | {"message": "Look."} for row in (*errors, *gaps)))
    assert list(finding_lines(rows)) == [
        "error: f0: Look.",
        "error: f1: Look.",
        "warning: n0: Look. (9 more like it: n1, n2, n3 and 6 more)",
        "`coldaisle status` lists all 12 errors and warnings.",
    ]


def test_the_lake_is_plain_parquet(site):
    assert len(pl.read_parquet(site / "lake" / "telemetry")) == len(
        open_site(site).table("telemetry")
    )


@pytest.mark.slow
def test_paths_may_contain_quotes_spaces_and_brackets(tmp_path):
    (tmp_path / "a[1].csv").write_text(TELEMETRY)
    assert (
        len(init_and_run(tmp_path / "it's [a] site", tmp_path / "a[1].csv").table("telemetry")) == 1
    )


def test_query_formats(site):
    sql = (
        "SELECT '=1+1' AS a, -2 AS b, TIMESTAMPTZ '2025-03-03 11:00+01' AS t, ['x', 'y'] AS l,"
        " sum(1) AS n"
    )
    out = {
        style: coldaisle("query", sql, "--site", site, "--format", style).out
        for style in ("json", "csv", "table")
    }
    assert json.loads(out["json"]) == [
        {"a": "=1+1", "b": -2, "t": "2025-03-03T10:00:00+00:00", "l": ["x", "y"], "n": 1}
    ]
    assert list(csv.reader(io.StringIO(out["csv"])))[1] == [
        "'=1+1",
        "-2",
        "2025-03-03T10:00:00Z",
        "x,y",
        "1",
    ]
    assert out["table"].splitlines()[2].split() == [
        "=1+1",
        "-2",
        "2025-03-03T10:00:00Z",
        "x,y",
        "1",
    ]


@pytest.mark.parametrize(
    "sql",
    [
        "COPY jobs TO 'out.csv'",
        "SELECT 1; COPY jobs TO 'out.csv'",
        "COPY (PIVOT jobs ON state) TO 'out.csv'",
        "ATTACH 'out.csv'",
        "DELETE FROM jobs",
        "FROM nothing",
    ],
)
def test_query_writes_nothing(site, sql, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    coldaisle("query", sql, "--site", site, code=2)
    assert not list(tmp_path.iterdir())


def test_query_and_status_work_before_the_first_run(tmp_path):
    coldaisle("init", tmp_path)
    assert coldaisle("query", "hottest_nodes", "--site", tmp_path, "--format", "json").out == "[]\n"
    assert "coldaisle run" in coldaisle("status", "--site", tmp_path, code=1).out


def test_status_shows_the_time_of_the_newest_data(site):
    rows = json.loads(coldaisle("status", "--site", site, "--format", "json", code=1).out)
    assert next(r for r in rows if r["subject"] == "telemetry")["last_seen"].startswith(
        "2025-03-06T23:55"
    )


def test_the_python_interface(site):
    assert package.__all__ == ["ColdaisleError", "Decision", "Site", "open_site", "place"]
    assert open_site(site).sql("SELECT count(*) FROM nodes").item() == 60
    with pytest.raises(ColdaisleError, match="no table"):
        open_site(site).table("nodes; SELECT 1")


def test_the_command_starts_without_the_heavy_libraries():
    code = "import sys, coldaisle.pipelines.cli; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"dagster", "sklearn", "altair", "hdbscan"} & set(loaded.stdout.split())


def test_query_prints_intervals_as_seconds_and_handles_unusual_types(site):
    sql = "SELECT INTERVAL 2 MINUTE AS a, 'infinity'::DATE AS b, union_value(x := 1) AS c"
    assert json.loads(coldaisle("query", sql, "--site", site, "--format", "json").out) == [
        {"a": 120, "b": None, "c": "1"}
    ]
    assert "Did you mean hotspots?" in coldaisle("query", "hotspot", "--site", site, code=2).err


def test_pareto_and_utility_use_the_lake_when_given_no_files(site):
    def json_output(*words):
        return json.loads(coldaisle(*words, "--site", site, "--format=json").out)

    points = json_output("pareto", "--copies=2", "--effort=0.1")
    assert {"milan#1", "skylake#2"} <= set(points[0]["assignment"])
    assert points[0]["energy_j"] > points[-1]["energy_j"]
    rows = json_output(
        "utility", "--heuristics=weighted_per_time", "--budgets=0.5", "--variation=0.3"
    )
    assert [0 < row["utility_pct"] < 100 for row in rows] == [True, True]
