"""Tests that the report's statements agree with the tables and with the readings."""

import html
import json
import re
import shutil
from datetime import date

import polars as pl
import pytest
from prometheus_client.parser import text_string_to_metric_families

from coldaisle import open_site
from coldaisle.core.tables import ATTENTION, CHANGES, NODE_SHIFTS, STATUSES, TICKET_KINDS
from coldaisle.lake.site import SitePaths
from coldaisle.pipelines.summary import summarise_run
from coldaisle.reports.sections.changes import fold
from coldaisle.reports.templating import NIGHTLY_PAGES
from tests.support import build, coldaisle, rows_of

pytestmark = pytest.mark.slow


def text_of(site, *pages):
    """Return the text of some pages, or else of all, without scripts and tags."""
    source = "".join((site / "reports" / page).read_text() for page in pages or NIGHTLY_PAGES)
    source = re.sub(r"(?s)<script.*?</script>", "", source)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", source)).split()).replace(" .", ".")


def report_on(folder, header, rows):
    """Build a site from the rows of one sensor log, and return the text of its report."""
    (folder / "t.csv").write_text("\n".join([f"time,node,{header}", *rows]) + "\n")
    build(folder / "site", folder / "t.csv", report=True)
    return text_of(folder / "site")


def test_commands_in_a_page_are_shown_as_code_and_not_between_backticks(site, tmp_path):
    assert "`" not in text_of(site, *NIGHTLY_PAGES)
    assert "`" not in report_on(tmp_path, "inlet_c", ["2025-03-01 00:00,n1,20"])


def test_every_output_has_the_tickets_and_the_statuses_of_the_tables(site):
    tables = open_site(site)
    tickets, nodes = tables.table("attention"), tables.table("node_status")
    statuses = dict(nodes["node", "status"].rows())
    assert pl.read_csv(site / "reports" / "attention.csv")["summary"].equals(tickets["summary"])
    for row in tables.table("hotspots").join(nodes, "node", suffix="_node").to_dicts():
        shown = " ".join(coldaisle("show", "node", row["node"], "--site", site).out.split())
        assert row["summary"] in shown
        assert f"hot band begins at {row['threshold_c']:.1f} °C" in shown
    for rows in (
        pl.read_csv(site / "reports" / "hotspots.csv")["node", "node_status"],
        tables.sql("SELECT node, status FROM hottest_nodes"),
    ):
        assert dict(rows.rows()).items() <= statuses.items()
    assert tables.sql("FROM ticket_nodes")["node"].to_list() == tickets["nodes"].explode().to_list()

    families = text_string_to_metric_families((site / "reports" / "coldaisle.prom").read_text())
    gauges = {family.name: family.samples for family in families}
    for name, rows, label, values in (
        ("coldaisle_tickets", tickets, "kind", TICKET_KINDS),
        ("coldaisle_nodes", nodes, "status", STATUSES),
    ):
        counts = {sample.labels[label]: sample.value for sample in gauges[name]}
        assert counts == {value: (rows[label] == value).sum() for value in values}

    lines = summarise_run(SitePaths.open(site), 0).splitlines()
    assert lines[0].split() == ["Tickets", str(len(tickets))]
    assert lines[1].strip().startswith(f"1. {tickets['title'][0]} ({tickets['nodes'][0][0]}")


def test_the_hot_bands_edges_are_those_of_the_table(site):
    text, edges = text_of(site), open_site(site).table("hotspot_thresholds").sort("signal")
    for (peers,), rows in edges.filter(pl.col("signal").str.starts_with("cpu")).group_by("peers"):
        assert " ".join([peers, *(f"{edge:.1f}" for edge in rows["threshold_c"])]) in text


def test_a_drift_shows_its_limit_date_and_a_cut_table_says_so(site, tmp_path):
    copy = shutil.copytree(site, tmp_path / "copy", symlinks=True)
    drift = {"day": date(2024, 1, 1), "signal": "cpu", "shape": "drift", "scope": "node"}
    drift |= {"before_c": 60, "after_c": 66, "c_per_day": 0.1}
    drift |= {"limit_day": date(2025, 6, 1), "limit_day_earliest": date(2025, 5, 1)}
    rows = rows_of(NODE_SHIFTS, *(drift | {"node": f"n{n}"} for n in range(201)))
    SitePaths.open(copy).lake.write(NODE_SHIFTS, rows, "drifts")
    coldaisle("report", "--site", copy)
    assert "0.10 °C a day. 2025-06-01 2025-05-01 to over ten years away" in text_of(copy)
    assert "Only 200 of 201 rows are shown. shifts.csv has every row." in text_of(copy)
    assert len(pl.read_csv(copy / "reports" / "shifts.csv")) == 201


def test_a_site_without_the_list_does_not_say_that_nothing_needs_attention(site, tmp_path):
    copy = shutil.copytree(site, tmp_path / "copy", symlinks=True)
    for table in ("attention", "node_status", "changes"):
        shutil.rmtree(copy / "lake" / table)
    assert "Make them with `coldaisle run`" in coldaisle("report", "--site", copy, code=2).err


def test_changes_that_differ_only_in_numbers_are_one_line_in_the_tickets_order():
    day = date(2025, 3, 4)
    rises = ((day, f"n{n}", "worse", f"It rose by {9 + n % 2} °C.") for n in range(400))
    others = [(day, "n1", "worse", "It reached a limit."), (day, None, "room", "Room 1 is warm.")]
    changes = pl.DataFrame([*rises, *others], CHANGES.schema, orient="row")
    lines = fold(changes, rows_of(ATTENTION, {"rank": 1, "kind": "worsened", "nodes": ["n7"]}))
    assert lines.select("change", pl.col("nodes").list.len()).rows() == [
        ("room", 0),
        ("worse", 400),
        ("worse", 1),
    ]
    assert (lines["nodes"][1][0], lines["variants"][1][0]["detail"]) == ("n7", "It rose by 10 °C.")


def test_nodes_without_peers_are_judged_and_nodes_without_temperatures_are_not(tmp_path):
    rows = (
        f"2025-03-03T{hour:02}:00Z,{node},{300 + hour},{cpu_c and cpu_c + hour % 3}"
        for hour in range(24)
        for node, cpu_c in (("a", 60), ("b", ""))
    )
    text = report_on(tmp_path, "power_w,cpu_c", rows)
    assert "Nothing needs attention." in text
    assert "1 node could not be judged" in text
    assert "1 node could not be compared with peers. Such nodes are still judged" in text


def test_daily_readings_are_not_called_hours_and_one_warm_inlet_is_not_rounded_away(tmp_path):
    rows = (
        f"2025-03-0{day}T00:00Z,n{n},{27.5 if (day, n) == (4, 7) else 20 + day / 10}"
        for day in range(1, 8)
        for n in range(100)
    )
    text = report_on(tmp_path, "inlet_c", rows)
    assert "1 node-day at or above the inlet limit" in text
    assert "27 °C (from coldaisle's default)" in text
    assert "node-hour" not in text + (tmp_path / "site" / "reports" / "summary.md").read_text()
    assert "to 27.5 °C, on n7. The narrowest ASHRAE range that holds them all is A1" in text
    assert "is 99.9%, and at least one inlet was above 27 °C in 1 of the daily readings" in text
    assert "it is 100%, because no inlet was below 18 °C" in text
    gauges = (tmp_path / "site" / "reports" / "coldaisle.prom").read_text()
    assert "\ncoldaisle_tickets{" in gauges
    assert "\ncoldaisle_redline_seconds{" not in gauges


def test_means_count_hours_and_only_the_nodes_that_have_the_reading(tmp_path):
    """Node a reads 22 °C for 4 hours of one day, and about 17 °C for all of the next day."""
    times = [(3, hour) for hour in range(20, 24)] + [(4, hour) for hour in range(24)]
    rows = (
        f"2025-03-0{day}T{hour:02}:00Z,{node},{power},{inlet + hour % 2 / 10},{30 + hour % 2}"
        for day, hour in times
        for node, power, inlet in (("a", 300 + hour % 2, 22 if day == 3 else 17), ("b", "", 21))
    )
    text = report_on(tmp_path, "power_w,inlet_c,exhaust_c", rows)
    assert "The mean inlet of 1 of the 2 nodes with inlet readings (50%) is below 18 °C" in text
    page = (tmp_path / "site" / "reports" / "heat.html").read_text()
    specs = re.findall(r'<script type="application/json">(.*?)</script>', page)
    [chart] = [json.loads(spec) for spec in specs if "Mean power per node" in spec]
    assert set(chart["datasets"]["rows"]["x"]) == {300, 301}
