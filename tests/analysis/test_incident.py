"""Tests of an incident's onset and end, and of what it hit."""

from datetime import timedelta

import polars as pl
import pytest

from coldaisle.analysis.thermal import incident
from coldaisle.core.tables import JOBS, TABLES
from tests.fleets import DAY, HOUR, NODE, ONE_TYPE, MemoryTables, analyse, march, readings
from tests.support import rows_of

TIME = pl.col("time")
AFTERNOON = TIME.is_between(march(5, 14), march(5, 18), "left")


def tables_of(steps, jobs=(), **options):
    found = vars(analyse(steps, **options))
    frames = {TABLES[name]: rows for name, rows in found.items()}
    return MemoryTables(frames | {JOBS: rows_of(JOBS, *jobs) if jobs else JOBS.empty()})


def find(tables, start, end):
    return incident.find_event(tables, start, end, tables.read(TABLES["node_limits"]), 4)


@pytest.mark.parametrize("racks", [["0", "1", "2", "3"], ["2"]])
def test_the_onset_and_the_end_do_not_depend_on_the_period(racks):
    tables = tables_of(readings(inlet=8 * (AFTERNOON & NODE.str.slice(1, 1).is_in(racks))))
    for hours in ((0, 23), (13, 15), (16, 17), (17, 22)):
        event, usual = find(tables, *(march(5, hour) for hour in hours))
        assert event == (march(5, 14), march(5, 18), "inlet", False, False)
    nodes = incident.affected_nodes(usual, event)
    hit = incident.affected_racks(nodes, ONE_TYPE)
    assert hit["rack", "affected", "rise_c"].rows() == [(rack, 10, 8) for rack in racks]
    for start, end in ((march(5, 2), march(5, 14)), (march(5, 18), march(7))):
        assert find(tables, start, end)[0] is None


def test_an_event_that_lasts_for_days_and_outlasts_the_data_is_found_from_inside():
    tables = tables_of(readings(days=12, inlet=8 * ((march(10, 9) <= TIME) & (NODE < "n10"))))
    event, _ = find(tables, march(12, 3), march(12, 5))
    assert (event.onset, event.end, event.goes_on) == (march(10, 9), march(13), True)


def test_warm_afternoons_and_one_odd_node_are_no_event():
    daily_swing = 5 * HOUR.is_between(12, 17)
    tables = tables_of(readings(inlet=daily_swing + 9 * (AFTERNOON & (NODE == "n07"))))
    assert find(tables, march(5), march(6))[0] is None


def test_without_warm_inlets_an_event_affects_the_cpus_that_reach_their_own_limit():
    types = pl.when(NODE < "n20").then(pl.lit("a")).otherwise(pl.lit("b"))
    tables = tables_of(
        readings().with_columns(cpu_c=50.0 + HOUR % 2 + 20 * AFTERNOON),
        nodes=ONE_TYPE.with_columns(node_type=types),
        settings={"limits": {"node_types": {"b": {"cpu_c": 70}}}},
    )
    event, usual = find(tables, march(5, 16), march(5, 17))
    assert event[:3] == (march(5, 14), march(5, 18), "cpu")
    affected = incident.affected_nodes(usual, event)
    assert affected["node", "over_h"].rows() == [(f"n{n}", 4) for n in range(20, 40)]


def test_only_jobs_that_ran_during_the_event_count_and_each_has_its_own_peak():
    def job(name, start, end, nodes=("n01",), state="COMPLETED", **more):
        times = {"start_time": march(5, start), "end_time": end and march(5, end)}
        return {"job_id": name, "attempt": 1, "nodes": list(nodes), "state": state} | times | more

    jobs = [
        job("before", 10, 14),
        job("first", 12, 16, ["n01", "n30"], "FAILED"),
        job("second", 16, 20, state="FAILED"),
        job("after", 18, 22),
        job("elsewhere", 12, 20, ["n30"]),
        job("lost", 2, None, state="CANCELLED"),
        job("last seen early", 2, None, state="RUNNING", elapsed_s=3600),
        job("brief", 15, 16, start_time=march(5, 15) + timedelta(minutes=5)),
    ]
    steps = readings(inlet=8 * (AFTERNOON & (NODE < "n10"))).with_columns(cpu_c=50.0 + HOUR + DAY)
    steps = steps.with_columns(cpu_throttled_pct=50.0 * (HOUR == 17))
    event, usual = find(tables_of(steps, jobs), march(5), march(6))
    found = incident.affected_jobs(usual, event, incident.affected_nodes(usual, event))
    assert found["job_id", "affected_nodes", "cpu_max_c", "failed"].rows() == [
        ("first", ["n01"], 70, True),
        ("second", ["n01"], 72, False),
        ("brief", ["n01"], None, False),
    ]
    assert found["throttled_h"].to_list() == pytest.approx([0, 0.5, None])
