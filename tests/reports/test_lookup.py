"""Tests of `show`, and of the data files behind the lookup pages."""

import base64
import json
import re
import shutil
import zlib

import polars as pl
import pytest

from coldaisle import open_site
from tests.support import build, coldaisle, configure, edit_settings, update

HEADER = "job_id,raw_id,user,app,state,nodes,cpus,start,end\n"


def unpack(file):
    """Return the JSON text in a data file."""
    return zlib.decompress(base64.b64decode(file.read_text().split('"')[1])).decode()


def add_day(folder, day):
    """Write a day on which n1 draws 1 kW. Alice's job runs for an hour, but for three on day 5."""
    rows = (
        f"2025-03-0{day}T{m // 60:02}:{m % 60:02}Z,n1,{1000 + (m == 0)},{40 + m // 60}\n"
        for m in range(0, 1440, 15)
    )
    (folder / f"{day}.csv").write_text("time,node,power_w,cpu_c\n" + "".join(rows))
    times = f"2025-03-0{day}T10:00Z,2025-03-0{day}T{13 if day == 5 else 11}:00Z"
    job = f"70_{day},{900 + day},alice,alice_run,COMPLETED,n1,8,{times}\n"
    (folder / f"jobs-{day}.csv").write_text(HEADER + job)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    (folder / "raw").mkdir()
    for day in range(1, 6):
        add_day(folder / "raw", day)
    coldaisle("init", folder, folder / "raw", "--timezone", "Asia/Tokyo")
    configure(folder, "cost", price_per_kwh=30, currency="JPY", co2_g_per_kwh=500)
    configure(folder, "report", lookup_days=3)
    update(folder, report=True)
    return folder


def show(site, *arguments, code=0):
    result = coldaisle("show", *arguments, "--site", site, code=code)
    return " ".join((result.err if code else result.out).split())


def test_a_job_has_its_cost_its_peak_and_its_like_jobs(small):
    text = show(small, "job", "70_5")
    for expected in (
        "Started 2025-03-05 19:00",
        "Energy 3 kWh",
        "Energy's cost 90.00 JPY",
        "CO₂ 1.5 kg",
        "The median of 4 like jobs ran for 1 h. This one ran 3 times as long.",
        "CPU: 52.0 °C, on n1.",
        "Throttling Unknown",
    ):
        assert expected in text
    assert show(small, "job", "905") == text
    assert "Fewer than three are known" in show(small, "job", "70_1")


def test_a_near_miss_gets_suggestions(small):
    for kind, name, suggested in (("job", "70", "70_1, 70_2"), ("user", "alcie", "alice?")):
        assert f"Did you mean {suggested}" in show(small, kind, name, code=2)
    assert "`coldaisle query nodes` lists them" in show(small, "node", "zzz", code=2)
    assert show(small, "node", "N1").startswith("n1 ")


def test_json_and_csv_have_the_figures_of_the_tables(site):
    tables = open_site(site)
    user = tables.table("user_profiles").sort("energy_kwh").row(-1, named=True)
    [found] = json.loads(show(site, "user", user["user_name"], "--format", "json"))
    assert found["kwh"] == pytest.approx(user["energy_kwh"])
    assert len(found["tables"]["jobs"]) == found["jobs"] == user["jobs"]
    for name in ("apps", "periods"):
        assert sum(row["kwh"] for row in found["tables"][name]) == pytest.approx(found["kwh"])

    job = tables.table("jobs_on_hotspots").row(0, named=True)
    [found] = json.loads(show(site, "job", job["job_id"], "--format", "json"))
    assert job["node"] in [row["node"] for row in found["tables"]["hotspots"]]
    printed = coldaisle("show", "node", job["node"], "--site", site, "--format", "csv").out
    assert pl.read_csv(printed.encode())["excess_c"].round(1).to_list() == [job["excess_c"]]


def test_a_long_table_says_that_it_is_cut(site):
    user, jobs = open_site(site).table("user_profiles").sort("jobs")["user_name", "jobs"].row(-1)
    assert f"These are 10 of {jobs} rows" in show(site, "user", user)
    assert "These are" not in show(site, "user", user, "--all")


@pytest.mark.slow
def test_a_night_rewrites_only_the_data_files_that_change(small, tmp_path):
    site = shutil.copytree(small, tmp_path / "site", symlinks=True)
    data = site / "reports" / "data"
    before = {file: file.stat().st_ino for file in data.rglob("*.js")}
    (data / "runs" / "2025-03-05" / "0.js").write_text("")
    add_day(site / "raw", 6)
    update(site, report=True)
    same = {f for f in data.rglob("*.js") if f.stat().st_ino == before.get(f)}
    assert {str(file.parent.relative_to(data)) for file in same} >= {
        *(f"hours/2025-03-0{day}" for day in range(1, 6)),
        *("jobs/2025-03-04", "jobs/2025-03-05", "runs/2025-03-04"),
    }
    assert "70_5" in unpack(data / "runs" / "2025-03-05" / "0.js")
    assert sorted(folder.name[-1] for folder in (data / "jobs").iterdir()) == ["4", "5", "6"]
    assert "on or after 2025-03-04" in (site / "reports" / "job.html").read_text()
    assert "Energy 1 kWh" in show(site, "job", "70_1")
    for page in ("index.html", "dated/2025-03-06/heat.html"):
        path = site / "reports" / page
        [link] = re.findall(r'rel="prev" href="(.*?)">Yesterday', path.read_text())
        assert (path.parent / link).samefile(site / "reports/dated/2025-03-05/index.html")


def test_pseudonyms_hide_a_name_in_show_and_in_the_data_files(small, tmp_path):
    site = shutil.copytree(small, tmp_path / "site", symlinks=True)
    edit_settings(site, "# pseudonyms = false", "pseudonyms = true")
    coldaisle("report", "--site", site)
    texts = [unpack(file) for file in (site / "reports" / "data").rglob("*.js")]
    texts += [
        show(site, kind, name, "--format", style)
        for kind, name in (("node", "n1"), ("job", "70_5"), ("user", "alice"), ("user", "anon-1"))
        for style in ("table", "json")
    ]
    assert "alice" not in "".join([*texts, show(site, "user", "alic", code=2)])
    assert all("app-1" in text for text in texts[-8:])


def test_a_site_without_any_data_has_lookup_pages(tmp_path):
    (tmp_path / "raw").mkdir()
    build(tmp_path, tmp_path / "raw", report=True)
    assert unpack(tmp_path / "reports" / "data" / "names" / "job" / "0.js") == "{}"
    assert "There is no job '1'" in show(tmp_path, "job", "1", code=2)
