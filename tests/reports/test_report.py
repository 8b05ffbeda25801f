"""Tests of the files that a report writes. test_browser.py tests the pages in a browser."""

import re
import shutil

import polars as pl
import pytest

from coldaisle import open_site
from coldaisle.synthetic import TIMEZONE, simulate
from tests.fleets import DAY, NODE, readings
from tests.support import build, coldaisle, edit_settings


@pytest.fixture(scope="module")
def week(tmp_path_factory):
    """Build a site from a simulated week, with user names inside the job names.

    The cooling fails on 8 March at 14:00 local time.
    """
    folder = tmp_path_factory.mktemp("week")
    simulate(folder, nodes=40, days=7, gzip=False)
    (folder / "raw" / "sweeps.csv").unlink()
    jobs = folder / "raw" / "sacct.psv"
    jobs.write_text(re.sub(r"(?m)(\|(user\d+)\|.*\|)\w+$", r"\1\2_run<b>", jobs.read_text()))
    build(folder, folder / "raw", timezone=TIMEZONE, report=True)
    return folder


def write_report(site, *options):
    """Run `coldaisle report`, and return the folder of the report that it wrote."""
    return (site / coldaisle("report", "--site", site, *options).out.strip()).parent


def test_every_hotspot_has_a_line_in_the_digests(site):
    hotspots, reports = open_site(site).table("hotspots"), site / "reports"
    assert (
        pl.read_csv(reports / "hotspots.csv")["evidence"].sort().equals(hotspots["evidence"].sort())
    )
    assert f"Hotspots: {len(hotspots)} of 60 nodes" in (reports / "summary.md").read_text()
    assert (reports / "coldaisle.prom").read_text().count("\ncoldaisle_hotspot_excess") == len(
        hotspots
    )


@pytest.mark.slow
def test_an_incident_has_its_onset_nodes_and_jobs(week):
    folder = write_report(week, "--from", "2025-03-08T15:30", "--to", "2025-03-08T16:00")
    assert re.search(
        r"Onset at 2025-03-08 14:(00|05|10). Nodes affected: 40. Jobs on those nodes: [1-9].*"
        r"The nodes were affected until 2025-03-08 17:.*\n- Racks hit: r0",
        (folder / "summary.md").read_text(),
    )
    [link] = re.findall(r'href="(events/.*?)/index.html"', (week / "reports/heat.html").read_text())
    for name in ("incident-racks.csv", "incident-nodes.csv", "incident-jobs.csv"):
        assert (week / "reports" / link / name).read_text() == (folder / name).read_text()
    assert "Room sensors" in (folder / "index.html").read_text()
    quiet = write_report(week, "--from", "2025-03-06T02:00", "--to", "2025-03-06T03:00")
    assert "No inlet rose" in (quiet / "index.html").read_text()
    assert "No event was found" in (quiet / "summary.md").read_text()


def test_every_link_of_every_page_leads_to_a_file(week):
    write_report(week, "--month", "2025-03")
    for page in (week / "reports").rglob("*.html"):
        source = re.sub(r"(?s)(<script.*?>).*?</script>", r"\1", page.read_text())
        for link in set(re.findall(r'(?:href|src|action)="([^"#?:]+)["#?]', source)):
            assert (page.parent / link).is_file(), page


@pytest.mark.slow
def test_missing_readings_are_reported_as_unknown(tmp_path):
    rows = (f"2025-03-03T{h:02}:00Z,n{n},300,{60 + 30 * n}\n" for h in range(24) for n in (0, 1))
    (tmp_path / "t.csv").write_text("time,node,power_w,cpu_c\n" + "".join(rows))
    build(tmp_path / "site", tmp_path / "t.csv")
    folder = write_report(
        tmp_path / "site", "--from", "2025-03-03T00:00", "--to", "2025-03-03T06:00"
    )
    assert "No node could be compared with its peers" in (folder / "summary.md").read_text()
    assert "Onset" not in (folder / "summary.md").read_text()
    assert "There are no inlet readings" in (folder / "index.html").read_text()


def test_a_month_adds_up_to_the_ledger(week):
    kwh = open_site(week).table("energy_ledger")["metered_kwh"].sum()
    summary = (write_report(week, "--month", "2025-03") / "summary.md").read_text()
    assert f"{kwh:,.0f} kWh" in summary
    assert summary.count("Sudden rise") == 1


def test_a_months_headlines_match_the_tables(week):
    site, folder = open_site(week), write_report(week, "--month", "2025-03")
    figures = dict(pl.read_csv(folder / "month.csv")["figure", "value"].rows())
    core_s = site.sql("SELECT sum(cpus * elapsed_s) FROM jobs").item()
    available_s = site.table("nodes")["cores"].sum() * 7 * 86_400
    assert figures["utilisation"] == pytest.approx(core_s / available_s, rel=0.02)
    assert figures["wasted_kwh"] == pytest.approx(
        site.table("job_waste")["wasted_kwh"].sum() - figures["timed_out_kwh"]
    )
    assert figures["hotspots_opened"] == len(site.table("hotspot_episodes"))
    assert figures["pue"] is None
    users = pl.read_csv(folder / "accounts.csv").filter(by="user")
    totals = site.sql("SELECT sum(energy_kwh), sum(metered_kwh) FROM energy_by_user").row(0)
    assert totals == pytest.approx(
        (users["kwh"].sum(), site.table("energy_ledger")["jobs_kwh"].sum())
    )


@pytest.mark.slow
def test_three_hours_without_accounting_are_called_that_and_priced_by_the_hour(tmp_path):
    rows = (
        f"2025-03-03T{m // 60:02}:{m % 60:02}Z,n1,{1000 * (1 + m // 60)},{m // 60}\n"
        for m in range(0, 180, 5)
    )
    (tmp_path / "t.csv").write_text("time,node,power_w,price_per_kwh\n" + "".join(rows))
    build(site := tmp_path / "site", tmp_path / "t.csv", report=True)
    summary = (site / "reports" / "summary.md").read_text()
    assert "3 hours with readings from 2025-03-03 00:00 to 2025-03-03 03:00: 6 kWh." in summary
    assert "metered in 3 hours" in (site / "reports" / "index.html").read_text()
    gauges = (site / "reports" / "coldaisle.prom").read_text()
    assert re.findall(r'day_energy_joules.*part="(\w+)"} (.*)', gauges) == [("metered", "2.16e+07")]
    folder = write_report(site, "--month", "2025-03")
    lines = pl.read_csv(folder / "accounts.csv")["name", "kwh", "cost"].rows()
    assert lines[:3] == [
        ("All nodes", 6, pytest.approx(8)),
        ("Jobs", None, None),
        ("Idle", None, None),
    ]
    figures = dict(pl.read_csv(folder / "month.csv")["figure", "value"].rows())
    assert [figures[name] for name in ("utilisation", "jobs", "wasted_kwh")] == [None] * 3


@pytest.mark.slow
def test_a_month_ends_at_local_midnight_and_is_compared_with_the_previous_month(tmp_path):
    """In Tokyo, March begins at 15:00 UTC. One node draws 1 kW for the whole UTC day."""
    readings = (f"2025-02-28T{m // 60:02}:{m % 60:02}Z,n1,1000\n" for m in range(0, 1440, 5))
    (tmp_path / "t.csv").write_text("time,node,power_w\n" + "".join(readings))
    (tmp_path / "j.csv").write_text(
        "job_id,account,partition,nodes,cpus,start,end,energy_j\n"
        "1,=chem,main,n1,8,2025-02-28T13:00Z,2025-02-28T18:00Z,\n"
        "2,bio,big,unseen,8,2025-02-28T14:00Z,2025-02-28T18:00Z,28800000\n"
    )
    build(tmp_path / "site", tmp_path / "t.csv", tmp_path / "j.csv", timezone="Asia/Tokyo")
    edit_settings(tmp_path / "site", '# price_per_kwh = ""', "price_per_kwh = 30")
    lines = pl.read_csv(write_report(tmp_path / "site", "--month", "2025-03") / "accounts.csv")
    figures = {
        name: rest for name, *rest in lines["name", "kwh", "kwh_before", "cost", "coverage"].rows()
    }
    assert figures["All nodes"] == pytest.approx([9, 15, 270, 9 / (31 * 24)])
    assert figures["'=chem"] == figures["main"] == pytest.approx([3, 2, 90, 1])
    assert figures["bio"] == pytest.approx([6, 2, 180, 1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--month", "2024-01"], "The readings run from 2025-03-03 to 2025-03-09"),
        (["--from", "2025-03-05"], "both --from and --to"),
        (["--from", "2025-03-05", "--to", "2025-03-03"], "must come after"),
        (["--from", "Monday", "--to", "2025-03-03"], "--from: 'Monday' is not a day or time"),
    ],
)
def test_an_invalid_period_is_refused(week, options, message):
    assert message in coldaisle("report", "--site", week, *options, code=2).err


def test_old_dated_reports_and_hotspots_redirects_are_deleted(week, tmp_path):
    site = shutil.copytree(week, tmp_path / "site", symlinks=True, ignore=lambda *_: ["periods"])
    reports, redirect = site / "reports", '<meta http-equiv="refresh" content="0; url=node.html">'
    pages = {".": redirect, "dated/2025-03-06": "", "dated/2025-03-07": redirect, "dated/mine": ""}
    for folder, text in pages.items():
        (reports / folder / "hotspots").mkdir(parents=True)
        (reports / folder / "hotspots" / "n1.html").write_text(text)
    edit_settings(site, "# keep_days = 30", "keep_days = 3")
    write_report(site)
    kept = sorted(folder.name for folder in (reports / "dated").iterdir())
    assert kept == ["2025-03-07", "2025-03-09", "mine"]
    assert list(reports.rglob("hotspots")) == [reports / "dated" / "mine" / "hotspots"]


@pytest.mark.slow
def test_the_main_page_of_ten_thousand_nodes_is_under_5_mb(tmp_path):
    n, hour = pl.col("n"), pl.col("hour")
    nodes = pl.select(n=pl.int_range(10_000)).with_columns(node=pl.format("compute-{}", n))
    nodes.select("node", rack=n // 40, slot=n % 40 + 1).write_csv(tmp_path / "nodes.csv")
    watts = 300 + (n * 7 + hour * 131) % 100
    nodes.join(pl.select(hour=pl.int_range(0, 24, 6)), how="cross").select(
        "node",
        time=1741046400 + 3600 * hour,
        power_w=watts,
        inlet_c=20 + n % 7 / 7,
        cpu_c=20 + watts / 7 + n % 11 / 11 + 12 * (n % 13 == 0),
    ).write_csv(tmp_path / "sensors.csv")
    site = build(tmp_path / "site", tmp_path / "nodes.csv", tmp_path / "sensors.csv", report=True)
    assert len(site.table("hotspots")) == 770
    assert (tmp_path / "site" / "reports" / "index.html").stat().st_size < 5e6


@pytest.mark.slow
def test_a_past_period_lists_a_hotspot_that_has_since_recovered(tmp_path):
    steps = readings(days=9, inlet=8 * ((NODE == "n05") & (DAY <= 4)))
    steps.select("time", "node", "inlet_c", "power_w").write_csv(tmp_path / "t.csv")
    build(tmp_path / "site", tmp_path / "t.csv")
    folder = write_report(tmp_path / "site", "--from", "2025-03-02", "--to", "2025-03-02")
    assert pl.read_csv(folder / "hotspots.csv")["node", "action"].rows() == [("n05", None)]
    shown = coldaisle("show", "node", "n05", "--site", tmp_path / "site").out
    assert "Warm inlet" in shown
    assert "Action" not in shown


def test_a_month_goes_into_the_named_folder_and_overwrites_nothing_foreign(week, tmp_path):
    asked = ("report", "--site", week, "--month", "2025-03", "--out")
    (tmp_path / "mine.txt").write_text("mine")
    for _ in range(2):
        page = (tmp_path / coldaisle(*asked, tmp_path).out.strip()).read_text()
    assert "March 2025" in page
    assert "It has power readings in 168 of its 743 hours" in page
    assert (tmp_path / re.search('href="([^"]*)heat.html"', page)[1] / "heat.html").is_file()
    (other := tmp_path / "other").mkdir()
    (other / "accounts.csv").write_text("mine")
    for folder in (other, week / "reports"):
        assert "would be overwritten" in coldaisle(*asked, folder, code=2).err
    assert [path.read_text() for path in (tmp_path / "mine.txt", *other.iterdir())] == ["mine"] * 2


@pytest.mark.slow
def test_the_overview_gives_each_cluster_its_own_newest_month(week, tmp_path):
    rows = (f"2024-06-0{day}T{h:02}:00Z,n1,{1000 + h % 2}\n" for day in (1, 2) for h in range(24))
    (tmp_path / "t.csv").write_text("time,node,power_w\n" + "".join(rows))
    build(tmp_path / "old", tmp_path / "t.csv", report=True)
    folder = write_report(week, "--site", tmp_path / "old", "--out", tmp_path / "all")
    energy = pl.read_csv(folder / "month.csv").filter(figure="nodes_kwh")
    assert energy["month"].to_list() == ["2025-03", "2024-06"]
    assert energy["value"][1] == pytest.approx(48, rel=0.03)
    assert "<b>old</b>" in (tmp_path / "old" / "reports" / "node.html").read_text()
    assert "With under a week of data" in (tmp_path / "old/reports/index.html").read_text()
