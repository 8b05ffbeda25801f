"""Tests of the alerts of `watch`, and of what it sends and writes."""

import re
import time
from datetime import UTC, datetime

import polars as pl
import pytest

from coldaisle import place
from coldaisle.lake.site import SitePaths
from coldaisle.pipelines.watcher import Watcher, load_state
from coldaisle.reports.now import alerts_in_force
from tests.fleets import NODE
from tests.support import coldaisle, update
from tests.watch.conftest import SAMPLE, TODAY, readings

N3 = NODE == "n03"


@pytest.mark.parametrize(
    ("fault", "kinds"),
    [
        ({"heat": 18 * N3}, ["worsened"]),
        ({"heat": 40 * N3}, ["worsened", "over_limit"]),
        ({"fan": 1 - 0.8 * N3}, ["worsened"]),
        ({"inlet": 9 * N3}, ["worsened", "over_limit"]),
        ({"throttled": N3}, ["throttling"]),
    ],
)
def test_a_fault_is_sent_once_within_three_samples_and_once_when_it_ends(watched, fault, kinds):
    assert watched.kinds(readings(0, 6)) == []
    assert watched.kinds(readings(6, 9, **fault)) == [(kind, "n03") for kind in kinds]
    assert {alert["since"] for alert in watched.watch()} == {"2025-03-03T00:30:00+00:00"}
    assert watched.kinds(readings(9, 12)) == []
    assert [line.split()[0] for line in watched.sent()] == sorted(
        ["Started", "Ended"] * len(kinds), reverse=True
    )


def test_an_alert_quotes_the_reading_that_reached_the_limit_beside_the_present_one(watched):
    [_, alert] = watched.watch(readings(0, 4, heat=N3 * 35 * (SAMPLE < 3)))
    assert re.search(r"Its CPU 2 reached 8\d °C.* Now: CPU 6\d °C", alert["summary"])


def test_neither_idle_time_nor_a_new_model_ends_an_alert_but_an_acknowledgement_does(watched):
    watched.watch(readings(0, 560, heat=18 * N3))
    update(watched.root)
    assert watched.kinds(readings(560, 570, heat=18 * N3)) == [("worsened", "n03")]
    assert watched.kinds(readings(570, 580, busy=pl.lit(False))) == [("worsened", "n03")]
    assert place(watched.root, nodes=11).nodes.count("n03") == 0
    assert "new models" in (watched.root / ".watch" / "log").read_text()
    coldaisle("note", "ack", "n03", "--at=2025-03-03", "--until=2025-04-01", "--site", watched.root)
    assert watched.kinds() == []
    assert len(watched.sent()) == 2


def test_a_warm_room_is_one_alert_and_a_day_gives_the_same_in_one_pass_as_in_many(
    watched, two_days, tmp_path
):
    day = readings(0, 60, inlet=25 * SAMPLE.is_between(10, 29))
    for first in range(0, 60, 12):
        alerts = watched.watch(day.filter(SAMPLE.is_between(first, first + 11)))
        assert [(a["kind"], len(a["nodes"])) for a in alerts] == [("room", 12)] * (first < 24)
    in_many = watched.sent()
    assert [line[:34] for line in in_many] == [
        "Started (room) at 2025-03-03 00:50",
        "Ended (room) at 2025-03-03 02:35: ",
    ]
    for name in (".watch/state.zip", "hook.log"):
        (watched.root / name).unlink()
    watched.watch()
    assert watched.sent() == in_many


def test_a_silent_node_has_an_alert_but_the_nodes_of_a_dead_collector_share_one(watched):
    assert watched.kinds(readings(0, 8).filter(~N3)) == [("silent", "n03")]
    assert watched.kinds(readings(8, 9)) == []
    [alert] = watched.watch(readings(9, 20).filter(NODE < "n04"))
    assert (alert["kind"], alert["nodes"]) == ("silent", [])
    assert "8 nodes in rack r1 sent no temperature after 2025-03-03 00:40" in alert["summary"]
    assert watched.kinds(readings(20, 22)) == []
    assert len(watched.sent()) == 4
    assert watched.kinds(readings(40, 42)) == []
    assert [line.split()[0] for line in watched.sent()[4:]] == ["Started", "Ended"]


def test_a_source_that_stops_or_vanishes_is_one_alert(watched):
    watcher, now = Watcher(SitePaths.open(watched.root)), time.time()
    for minutes, rows, count in (
        (0, readings(0, 2), 0),
        (15, None, 0),
        (25, None, 1),
        (40, None, 1),
    ):
        if rows is not None:
            watched.feed(rows)
        watcher.one_pass(now + 60 * minutes)
        assert len(watcher.state.record.alerts) == count
    assert "source raw has probably stopped" in watched.sent()[0]
    assert watched.kinds(readings(9, 11)) == []
    (watched.root / "raw").rename(watched.root / "gone")
    assert "No such file" in watched.watch()[0]["summary"]


def test_a_stray_time_and_a_damaged_state_do_no_harm(watched):
    assert watched.kinds(pl.concat([readings(0, 3), readings(9000, 9001).filter(N3)])) == []
    assert watched.kinds(readings(3, 12, heat=18 * N3)) == [("worsened", "n03")]
    assert len(watched.sent()) == 1
    (watched.root / ".watch" / "state.zip").write_bytes(b"PK")
    assert watched.kinds() == [("worsened", "n03")]


def test_a_failed_hook_is_called_again_and_the_lake_is_neither_locked_nor_changed(watched):
    lake = SitePaths.open(watched.root).lake
    (watched.root / "broken").touch()
    with lake.writing():
        before = {file: file.stat().st_mtime_ns for file in lake.root.rglob("*")}
        watched.watch(readings(0, 4, throttled=N3))
        assert before == {file: file.stat().st_mtime_ns for file in lake.root.rglob("*")}
    assert watched.sent() == []
    (watched.root / "broken").unlink()
    watched.watch()
    watched.watch()
    assert len(watched.sent()) == 1
    gauges = (watched.root / "reports" / "coldaisle-watch.prom").read_text()
    assert 'kind="throttling",node="n03"} 1.0' in gauges
    assert 'kind="room"} 0.0' in gauges


def test_the_page_has_a_link_for_each_node_and_marks_the_alert(watched, page):
    watched.watch(readings(0, 4, heat=18 * N3))
    page.on("pageerror", lambda error: pytest.fail(str(error)))
    page.goto((watched.root / "reports" / "now.html").as_uri())
    cells = page.locator(".racks").first.locator("a")
    assert cells.count() == 12
    assert cells.filter(has_text="◆").get_attribute("title").startswith("n03: +1")
    assert "1 alert in force" in page.locator("#alerts").inner_text()


def test_watch_refuses_a_site_that_is_not_ready(watched, tmp_path):
    assert "`partitions`" in coldaisle("watch", "--steer", "--site", watched.root, code=2).err
    coldaisle("init", tmp_path / "new")
    assert "coldaisle run" in coldaisle("watch", "--site", tmp_path / "new", code=2).err


# A year after the site's readings, and a year after today.
@pytest.mark.parametrize("days", [365, (datetime.now(UTC) - TODAY).days + 365])
@pytest.mark.parametrize("who", [NODE < "n02", pl.lit(True)], ids=["two nodes", "all nodes"])
def test_samples_dated_a_year_ahead_do_not_blind_it(watched, days, who):
    watched.watch(readings(0, 3))
    watched.watch(readings(288 * days, 288 * days + 2).filter(who))
    alerts = watched.kinds(readings(3, 7, heat=40 * N3))
    assert alerts == [("worsened", "n03"), ("over_limit", "n03")]
    assert watched.kinds(readings(7, 12)) == []


def test_a_clock_that_is_already_a_year_ahead_is_set_back(watched):
    watcher = Watcher(SitePaths.open(watched.root))
    watched.feed(readings(10**6, 10**6 + 2))
    watcher.one_pass(TODAY.timestamp() + 300 * 10**6)
    assert watched.kinds(readings(0, 4, throttled=N3)) == [("throttling", "n03")]


def test_a_few_nodes_that_come_back_after_an_outage_are_watched(watched):
    watcher, now = Watcher(SitePaths.open(watched.root)), time.time()
    watched.feed(readings(0, 3))
    watcher.one_pass(now)
    watched.feed(readings(100, 104, throttled=N3).filter(NODE < "n04"))
    watcher.one_pass(now + 100 * 300)
    assert "throttling n03" in watcher.state.record.alerts


@pytest.mark.parametrize("at", ["2025-03-03", "2025-03-03T00:40"])
def test_an_acknowledgement_covers_only_what_the_node_had_then(watched, at):
    assert watched.kinds(readings(2, 8, heat=18 * N3)) == [("worsened", "n03")]
    coldaisle("note", "ack", "n03", f"--at={at}", "--until=2025-04-01", "--site", watched.root)
    assert watched.kinds(readings(8, 12, heat=18 * N3)) == []
    assert watched.kinds(readings(12, 16, heat=18 * N3, throttled=N3)) == [("throttling", "n03")]
    assert watched.kinds(readings(16, 22)) == []
    assert watched.kinds(readings(22, 28, heat=18 * N3)) == []
    assert watched.kinds(readings(28, 36).filter(~N3)) == [("silent", "n03")]


def test_a_node_that_stopped_hours_before_the_night_is_on_the_list_and_the_page(watched):
    # The run is at 02:00, so its last day has only just begun.
    watched.feed(readings(0, 288 + 24).filter(~N3 | (SAMPLE < 276)))
    [ticket] = update(watched.root).table("attention").to_dicts()
    assert (ticket["kind"], ticket["nodes"]) == ("silent", ["n03"])
    assert "since 2025-03-03 23:00" in ticket["summary"]
    assert watched.kinds(readings(312, 313).filter(~N3)) == [("silent", "n03")]
    assert "</a> has sent no temperature" in (watched.root / "reports" / "now.html").read_text()
    assert watched.kinds(readings(313, 314)) == []
    assert len(watched.sent()) == 2


def test_an_alert_names_the_socket(watched):
    [alert] = watched.watch(readings(0, 4, heat=18 * N3))
    assert "Its CPU 2 ran 18 °C hotter" in alert["summary"]
    assert "CPU 1" not in alert["summary"]


def test_one_normal_sample_does_not_hide_a_fault_and_short_peaks_are_none(watched):
    assert watched.kinds(readings(0, 12, heat=18 * N3 * (SAMPLE % 4 < 2))) == []
    assert watched.kinds(readings(12, 17, heat=18 * N3 * (SAMPLE != 14))) == [("worsened", "n03")]


def test_a_node_that_is_off_has_no_alert_for_its_still_fans_and_warm_inlet(watched):
    rows = readings(0, 6, inlet=12 * N3, fan=1 - N3)
    assert watched.kinds(rows.with_columns(power_w=pl.when(N3).then(12).otherwise("power_w"))) == []
    assert ("worsened", "n03") in watched.kinds(readings(6, 9, inlet=12 * N3, fan=1 - N3))


@pytest.mark.slow
def test_the_page_ranks_by_harm_keeps_its_place_and_a_nodes_page_has_its_alert(watched, page):
    watched.watch(readings(0, 4, heat=45 * N3))
    state = load_state(SitePaths.open(watched.root))
    [worst, *_] = state.record.alerts.values()
    for n in range(20):
        quiet = {"kind": "silent", "nodes": [f"s{n}"], "over_c": 0}
        state.record.alerts[f"silent s{n}"] = worst.model_copy(update=quiet)
    assert worst.over_c > 10
    assert alerts_in_force(state)["nodes"][0].to_list() == ["n03"]

    reports = watched.root / "reports"
    page.set_viewport_size({"width": 400, "height": 200})
    page.goto((reports / "now.html").as_uri())
    page.evaluate("scrollTo(0, 150)")
    page.reload()
    assert page.evaluate("scrollY") == 150
    coldaisle("report", "--site", watched.root)
    for node, count in (("n03", len(state.record.alerts) - 20), ("n04", 0)):
        page.goto(f"{(reports / 'node.html').as_uri()}?name={node}")
        page.wait_for_selector("main[aria-busy=false]")
        assert page.get_by_text("Alert now").count() == count
