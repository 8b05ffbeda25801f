"""Tests of coolant loops and of the racks' power, on fleets whose readings come from a formula."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from coldaisle.analysis.facility.capacity import added_kw
from coldaisle.analysis.facility.devices import names_in
from coldaisle.analysis.facility.racks import rack_days
from coldaisle.analysis.thermal.loops import water_days
from coldaisle.core.tables import NODES, RACK_DAYS, ROOM_READINGS, WATER_DAYS
from coldaisle.synthetic import TIMEZONE, WaterFault, simulate
from tests.fleets import BUSY, DAY, NAMES, NODE, ONE_TYPE, analyse, march, readings
from tests.support import coldaisle, init_and_run

LOOPS = ONE_TYPE.with_columns(loop="L" + pl.col("rack"))
ON_L3, L3 = NODE.str.starts_with("n3"), NAMES[30:]
FAULTY = ON_L3 & (DAY >= 8)


def wet(*, flow=1, supply=0, heat=0, hide=(), **more):
    """Return steps of nodes whose chips follow their water. Every second node gets it warmer."""
    lpm = pl.lit(0.5) * flow
    inlet = pl.lit(25.0) + supply + 5 * (NODE.str.tail(1).cast(int) % 2)
    steps = readings(days=12, **more).with_columns(coolant_in_c=inlet, coolant_flow_lpm=lpm)
    rise = pl.col("power_w") / 70 / lpm
    steps = steps.with_columns(
        pl.col("^cpu.?_c$") + inlet - 50 + rise + heat, coolant_out_c=(inlet + rise).round()
    )
    return steps.drop(hide)


def cdu(name, measure, value):
    hours = pl.datetime_range(march(1), march(13), "1h", closed="left", eager=True)
    rows = hours.to_frame("time").with_columns(place=pl.lit(name), sensor=pl.lit(measure))
    return ROOM_READINGS.conform(rows.with_columns(measure=pl.lit(measure), value=value))


@pytest.mark.parametrize("hide", [(), ["coolant_flow_lpm"]])
@pytest.mark.parametrize("nodes", [LOOPS, ONE_TYPE])
def test_a_loop_that_loses_flow_is_one_ticket(nodes, hide):
    flow = 1 - 0.45 * ON_L3 * ((DAY.cast(int) - 6) / 4).clip(0, 1)
    [ticket] = analyse(wet(flow=flow, hide=hide), nodes=nodes).attention.to_dicts()
    assert (ticket["kind"], ticket["nodes"], ticket["since"]) == ("loop", L3, date(2025, 3, 7))
    assert "3: coolant flow down 45%" in ticket["title"]
    assert "The supply is normal" in ticket["evidence"]
    assert "strainer" in ticket["action"]


def test_a_chips_own_fault_keeps_its_ticket_on_a_clogged_loop():
    steps = wet(flow=1 - 0.4 * FAULTY, heat=25 * BUSY * (NODE == "n33") * (DAY >= 8))
    tickets = analyse(steps, nodes=LOOPS).attention
    assert sorted(tickets["kind", "nodes"].rows()) == [("loop", L3), ("worsened", ["n33"])]


def test_one_nodes_blockage_is_no_matter_of_its_loop():
    tickets = analyse(wet(flow=1 - 0.6 * FAULTY * (NODE == "n33")), nodes=LOOPS).attention
    assert tickets["nodes"].to_list() == [["n33"]]


def test_a_pump_that_follows_the_load_is_no_fault():
    use = pl.when(FAULTY).then(30.0).when(ON_L3).then(90.0)
    steps = wet(use=use, flow=pl.when(ON_L3).then(pl.col("power_w") / 370).otherwise(1))
    assert "flow" not in analyse(steps, nodes=LOOPS).loop_troubles["trouble"]


def test_a_place_further_down_the_loop_and_a_cooler_loop_are_no_faults():
    assert analyse(wet(supply=-7 * ON_L3.cast(int)), nodes=LOOPS).attention.is_empty()


@pytest.mark.parametrize(("where", "kind"), [(FAULTY, "loop"), (DAY >= 8, "fleet")])
def test_a_new_setpoint_blames_no_node_and_can_be_noted(where, kind):
    steps = wet(supply=7 * where)
    found = analyse(steps, nodes=LOOPS)
    [ticket] = found.attention.to_dicts()
    assert (ticket["kind"], set(found.node_status["status"])) == (kind, {"normal"})
    assert "supply up 7 °C" in ticket["title"]
    assert "coldaisle note change" in ticket["action"]
    notes = [{"kind": "change", "time": march(8), "text": "Setpoint"}]
    assert analyse(steps, nodes=LOOPS, notes=notes).attention.is_empty()


def test_a_note_about_something_else_excuses_no_loss_of_flow():
    steps = wet(flow=1 - 0.4 * FAULTY, supply=7 * (DAY >= 8))
    assert analyse(steps, nodes=LOOPS).attention["id"].sort().to_list() == [
        "loop-All-loops",
        "loop-L3",
    ]
    notes = [{"kind": "change", "time": march(8), "text": "New setpoint"}]
    assert analyse(steps, nodes=LOOPS, notes=notes).attention["id"].to_list() == ["loop-L3"]


def test_a_cdus_supply_stands_in_for_the_nodes_own_sensors():
    steps = wet(supply=7 * FAULTY, hide=["^coolant.*$"]).with_columns(
        pl.col("^cpu.?_c$") - 5 * (NODE.str.tail(1).cast(int) % 2)
    )
    water = pl.concat(
        cdu(f"cdu-l{n}", "water_supply_c", 25 + 7 * (DAY >= 8) * (n == 3)) for n in range(4)
    )
    found = analyse(steps, nodes=LOOPS, more={ROOM_READINGS: water, WATER_DAYS: water_days(water)})
    assert found.attention["title"].to_list() == ["L3: coolant supply up 7 °C since 2025-03-08"]
    assert set(found.node_status["status"]) == {"normal"}


@pytest.mark.parametrize("when", [FAULTY, ON_L3])
def test_nodes_that_are_warm_together_are_one_ticket_without_any_coolant_sensor(when):
    tickets = analyse(days=12, heat=12 * BUSY * when, nodes=LOOPS).attention
    assert tickets["kind", "nodes"].rows() == [("loop", L3)]


def test_a_leak_is_the_first_ticket():
    is_wet = (NODE == "n05") & (pl.col("time") == march(3, 3))
    steps = wet(flow=1 - 0.5 * FAULTY).with_columns(coolant_leak=1.0 * is_wet)
    first, _ = analyse(steps, nodes=LOOPS).attention.to_dicts()
    assert (first["title"], first["nodes"]) == ("Coolant leak", ["n05"])
    water = water_days(cdu("cdu-l1", "water_leak", 1.0 * (DAY == 12)))
    [ticket] = analyse(wet(), nodes=LOOPS, more={WATER_DAYS: water}).attention.to_dicts()
    assert (ticket["title"], ticket["nodes"]) == ("L1: coolant leak", NAMES[10:20])


@pytest.mark.parametrize(
    ("label", "names", "found"),
    [
        ("pdu-r1.example.org", ["R01", "R11"], "R01"),
        ("r01pdua", ["1", "2"], "1"),
        ("PDU 2 Rack 5", ["2", "5"], "5"),
        ("pdu1-b04", ["B04", "B1"], "B04"),
        ("pdu-r12", ["r1", "r2"], None),
    ],
)
def test_a_devices_name_tells_its_rack(label, names, found):
    assert names_in([label], names).get(label) == found


def pdu(name, watts, late_s=0):
    rows = cdu(name, "pdu_power_w", watts).head(24)
    return rows.with_columns(pl.col("time") + timedelta(seconds=late_s))


@pytest.mark.parametrize(
    ("pdus", "method"),
    [
        ([pdu("pdu-r1-a", 3000.0), pdu("pdu-r1-b", 2000.0, 70)], "pdu"),
        ([pdu("pdu-r1", 5000.0), pdu("pdu-r1 L1", 1700.0)], "pdu"),
        ([pdu("pdu-r1", 5000.0 + 60535 * (pl.col("time") == march(1, 5)))], "pdu"),
        ([pdu("pdu-r1-a", 1500.0)], "nodes"),
        ([pdu("pdu-r1", 5.0)], "nodes"),
    ],
)
def test_a_racks_power_is_that_of_its_pdus_unless_they_read_less_than_its_nodes(pdus, method):
    steps = readings(days=1)
    rows = rack_days(steps, pl.concat(pdus), ONE_TYPE, 6)
    direct = (
        steps.filter(NODE.str.starts_with("n1"))
        .group_by("time")
        .agg(pl.sum("power_w"))["power_w"]
        .max()
    )
    [rack] = rows.filter(rack="1").to_dicts()
    assert len(rows) == 4
    assert rack["method"] == method
    assert rack["peak_kw"] == pytest.approx(5 if method == "pdu" else direct / 1000)
    assert rack["headroom_kw"] == pytest.approx(6 - rack["peak_kw"], abs=1e-3)


def test_a_rack_near_its_own_limit_is_a_ticket_that_blames_no_node():
    nodes = NODES.conform(ONE_TYPE.with_columns(rack_limit_kw=pl.when(rack="2").then(3.3)))
    days = rack_days(readings(), ROOM_READINGS.empty(), nodes, 10)
    found = analyse(nodes=nodes, more={RACK_DAYS: days})
    assert found.attention["kind", "id"].rows() == [("power", "rack-2")]
    assert set(found.node_status["status"]) == {"normal"}


def test_added_nodes_add_less_if_they_do_not_peak_together():
    rng, racks, every = np.random.default_rng(0), np.arange(200) // 20, np.arange(200)
    apart = rng.uniform(0.1, 0.4, (200, 500))
    low, middle, high, together = added_kw(apart, racks, every, 4)
    assert low < middle < high < together == pytest.approx(1.6, abs=0.01)
    assert middle == pytest.approx(1.1, abs=0.1)
    assert added_kw(apart[[0] * 200], racks, every, 4)[1] == pytest.approx(1.6, abs=0.01)


@pytest.mark.slow
def test_a_simulated_clog_is_found_from_the_files(tmp_path):
    faults = [WaterFault("clog", 4.5, 0.3, loop=2, days=2)]
    options = {"nodes": 10, "days": 8, "every_min": 15, "fault_share": 0, "pdus": True}
    simulate(tmp_path, seed=3, gpu_nodes=16, water_faults=faults, flow_sensors=False, **options)
    site = init_and_run(tmp_path / "site", tmp_path / "raw", timezone=TIMEZONE)
    tickets = site.table("attention").filter(~pl.col("kind").is_in(["fleet", "room"]))
    assert tickets["kind", "nodes"].rows() == [("loop", ["g09", "g10", "g11", "g12"])]
    assert set(site.table("rack_days")["method"]) == {"pdu"}
    assert len(site.table("nodes")) == 26
    here = ("--site", tmp_path / "site")
    assert "pdu-r06-a" in coldaisle("show", "rack", "r06", *here).out
    assert "They do not fit" in coldaisle("whatif", "--add", 4, "--rack", "r06", *here).out
    assert "Did you mean" in coldaisle("whatif", "--add", 4, "--rack", "r0", *here, code=2).err
