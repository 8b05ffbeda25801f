"""Tests of inputs that look like one thing and are another. tests/cases/hardware has more."""

import json
import re
import tomllib

import pytest

from coldaisle.core.settings import Parsing
from coldaisle.readers.inspection import inspect_file
from tests.support import build, read

START = 1_741_000_020


def reply(*series):
    """Return Prometheus's reply for n1. A series is its labels, its values and their spacing."""
    result = [
        {
            "metric": {"instance": "n1"} | labels,
            "values": [[START + n * step_s, str(value)] for n, value in enumerate(values)],
        }
        for labels, values, step_s in series
    ]
    return json.dumps({"data": {"resultType": "matrix", "result": result}})


def gpu(field, *values, step_s=60, number="0"):
    return {"__name__": f"DCGM_FI_DEV_{field}", "gpu": number}, values, step_s


def readings(tables):
    """Return the only row of `telemetry`, without its key and its nulls."""
    rows = tables["telemetry"].drop("time", "node")
    return {column.name: column.drop_nulls()[0] for column in rows if column.count()}


@pytest.mark.parametrize(
    ("name", "unit", "context", "column"),
    [
        ("Accelerator 2 Core", "Cel", "GPU", "gpu2_c"),
        ("Riser 1 GPU 3 Backside", "Cel", "GPU", None),
        ("GPU 3 Hot Budget", "W", "GPU", None),
        ("Board Temp 2", "Cel", "GPUSubsystem", None),
        ("Proc 1 TDP", "W", "CPU", None),
        ("HGX_Chassis_0_TotalHSC_Power_0", "W", "Chassis", None),
        ("HGX_GPU_SXM_3_DRAM_0_Temp_0", "Cel", "GPU", "gpu3_mem_c"),
        ("HGX_GPU_SXM_3_TEMP_1", "Cel", "GPU", None),
        ("Outlet Temp", "Cel", "LiquidOutlet", "coolant_out_c"),
        ("Power", "W", "Pump", None),
        ("Total Power", "W", "GPUSubsystem", None),
        ("HGX Chassis 0 Inlet 0 Temp", "Cel", "Intake", None),
        ("Front Zone 2", "Cel", "Intake", "inlet_c"),
        ("DIMM_Inlet_TEMP", "Cel", "Intake", None),
    ],
)
def test_a_context_names_a_sensor_only_if_its_name_says_nothing_else(
    name, unit, context, column, tmp_path
):
    sensor = {"Name": name, "Reading": 50, "ReadingUnits": unit, "PhysicalContext": context}
    found = readings(read(tmp_path / f"n1-{START}.json", json.dumps(sensor))[0])
    assert found.get(column) == 50 if column else found == {}


@pytest.mark.parametrize(
    ("name", "offered"),
    [
        ("Rear Out 3 (°C)", "exhaust_c"),
        ("T front left (°C)", "inlet_c"),
        ("Zone 7 (°C)", "ignore"),
        ("CPU area out (°C)", "ignore"),
        ("Inlet Dew Point (°C)", "ignore"),
        ("Feed A (W)", "ignore"),
        ("GPU tray 12V (W)", "ignore"),
    ],
)
def test_the_line_that_is_offered_for_an_unknown_sensor_is_safe(name, offered, tmp_path):
    _, context = read(tmp_path / "a.csv", f"time,node,Sys Power,{name}\n{START},n1,300,40\n")
    [problem] = context.problems
    assert tomllib.loads(re.search(r'line (".*?" = ".*?")', problem.message)[1]) == {name: offered}


@pytest.mark.parametrize(
    ("text", "nodes"),
    [
        (f"time,node,Power\n{START},rack3-pdu-a,8400\n{START},n1,300\n", ["n1"]),
        (f"time,node,Power\n{START},n1.cdu.example,300\n", ["n1.cdu.example"]),
        (f"time,node,Power\n{START},cdu2-node07,300\n", ["cdu2-node07"]),
        (f"time,node,Rack PDU Power (W),Inlet Temp\n{START},n1,8400,\n", []),
        (f"time,node,Power\n{START},r01pdua,8400\n", []),
        (f"snmp,agent_host=10.0.0.5,host=mon1 power=8400 {START}\n", []),
        (f"pdu,host=mon1 power=8400 {START}\n", []),
        (f"timestamp,producer,instance,Sys Power\n{START},c01,c01/ipmi,300\n", ["c01"]),
    ],
)
def test_only_a_nodes_own_power_is_its_power(text, nodes, tmp_path):
    assert read(tmp_path / "a.txt", text)[0]["telemetry"]["node"].to_list() == nodes


@pytest.mark.parametrize(
    ("text", "places"),
    [
        ("time,Feed,IT Load (kW)\n{0},A,1\n{0},B,2\n{1},A,1\n{1},B,2\n", ["A", "B"]),
        (
            "time,room,Side,IT Load (kW)\n{0},h1,A,1\n{0},h1,B,2\n{1},h1,A,1\n{1},h1,B,2\n",
            ["h1 A", "h1 B"],
        ),
        ("time,sensor,Feed,Value (kW)\n{0},IT Load,A,1\n{0},IT Load,B,2\n", ["A", "B"]),
        (
            "m,host=bms,site=x,unit_no=1 it_kw=1 {0}\nm,host=bms,site=x,unit_no=2 it_kw=2 {0}\n",
            ["bms 1", "bms 2"],
        ),
    ],
)
def test_any_column_or_label_that_tells_meters_apart_is_kept(text, places, tmp_path):
    tables, _ = read(tmp_path / "a.txt", text.format(START, START + 60))
    rows = tables["room_readings"]["place", "value"].unique().sort("place").rows()
    assert rows == list(zip(places, [1000, 2000], strict=True))
    assert tables["rejects"].is_empty()


@pytest.mark.parametrize(
    ("text", "measure", "values"),
    [
        ("Timestamp,Value (°F)\n{0},68\n", "supply_c", [20]),
        ("Timestamp,Quality,Value\n{0},Good,18\n{1},Bad,5\n", "supply_c", [18]),
        ("time,status,Supply Temp\n{0},{{ok}},18\n{1},{{stale}},5\n", "supply_c", [18]),
        ("time,Tag,Value,Quality\n{0},Return Temp,30,192\n{1},Return Temp,5,0\n", "return_c", [30]),
        ("time,Supply Temp,Supply Temp Status\n{0},18,Good\n{1},5,Bad\n", "supply_c", [18]),
        ("time,device,Supply Temp\n{0},CDU-3,34\n", "water_supply_c", [34]),
    ],
)
def test_a_rooms_value_has_its_unit_its_status_and_its_medium(text, measure, values, tmp_path):
    tables, _ = read(tmp_path / "Supply Air Temp.csv", text.format(START, START + 60))
    assert tables["room_readings"]["measure", "value"].rows() == [(measure, v) for v in values]


@pytest.mark.parametrize(("name", "first"), [("Hour", 0), ("Hour", 1), ("HE", 1)])
def test_a_column_of_hours_is_part_of_the_time(name, first, tmp_path):
    lines = "".join(f"2025-03-17,{first + hour},600\n" for hour in range(24))
    rows = read(tmp_path / "a.csv", f"Date,{name},IT Load (kW)\n{lines}")[0]["room_readings"]
    assert rows["time"].dt.hour().to_list() == [*range(24)]
    assert rows["time"].dt.day().unique().to_list() == [17]


def test_entsoes_zone_is_that_of_its_header(tmp_path):
    text = "MTU (CET/CEST),Day-ahead Price (EUR/MWh)\n17/03/2025 12:00:00 - 17/03/2025 12:15:00,4\n"
    assert read(tmp_path / "a.csv", text)[0]["room_readings"]["time"].dt.hour().item() == 11


@pytest.mark.parametrize("step_s", [10, 15, 20, 30, 60])
def test_a_counter_that_is_refreshed_less_often_than_it_is_read(step_s, tmp_path):
    counts = [27 * 10**9 * (seconds // 30) for seconds in range(0, 600, step_s)]
    text = reply(gpu("CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN_NS", *counts, step_s=step_s))
    tables, _ = read(tmp_path / "a.json", text)
    assert set(tables["telemetry"]["gpu_throttled_pct"]) == {90}
    assert tables["bad_readings"].is_empty()


@pytest.mark.parametrize(
    ("turn_j", "step_s", "watts"),
    [(65_532, 300, set()), (65_532, 60, {360}), (262_143, 300, {360})],
)
def test_rapl_gives_no_power_if_it_may_have_wrapped_unseen(turn_j, step_s, watts, tmp_path):
    counts = [360 * step_s * n % turn_j for n in range(12)]
    labels = {"__name__": "node_rapl_package_joules_total", "index": "0"}
    tables, context = read(tmp_path / "a.json", reply((labels, counts, step_s)))
    assert set(tables["telemetry"]["cpu_power_w"].drop_nulls()) == watts
    assert [problem.kind for problem in context.problems] == ["counter_may_wrap"] * (not watts)


@pytest.mark.parametrize("use", [0.75, 75])
def test_dcgms_newer_names_and_units(use, tmp_path):
    fields = {"GPU_TEMP_CELSIUS": 60, "MEMORY_TEMP_CELSIUS": 70, "BOARD_POWER_WATTS": 500}
    fields |= {"SM_CLOCK_HERTZ": 1.4e9, "GPU_UTIL_RATIO": use, "GPU_ENERGY_JOULES_TOTAL": 7.2e6}
    fields |= {"GPU_TEMP_MARGIN_CELSIUS": 20, "BOARD_POWER_LIMIT_ENFORCED_WATTS": 700}
    text = reply(*(gpu(field, value) for field, value in fields.items()))
    found = readings(read(tmp_path / "a.json", text)[0])
    assert {name[5:]: value for name, value in found.items() if name.startswith("gpu0")} == {
        "c": 60,
        "mem_c": 70,
        "w": 500,
        "mhz": 1400,
        "pct": 75,
        "energy_kwh": 2,
    }


def test_amd_smis_own_csv_is_named_after_its_file(tmp_path):
    header = (
        "timestamp,gpu,gfx_activity,umc_activity,socket_power,gfx_0_clk,mem_0_clk,edge,hotspot,mem"
    )
    tables, _ = read(tmp_path / "a07.csv", f"{header}\n{START},0,95,80,350,1980,900,N/A,72,65\n")
    columns = ("node", "gpu0_pct", "gpu0_w", "gpu0_mhz", "gpu0_c", "gpu0_mem_c")
    assert tables["telemetry"][columns].rows() == [("a07", 95, 350, 1980, 72, 65)]


def test_what_collides_or_cannot_be_is_left_out_with_a_finding(tmp_path):
    times = [START + 300 * n for n in range(48)]
    files = {
        "nodes.csv": [
            "time,node,Sys Power",
            *(f"{t},n{n},{900 + t % 7}" for t in times for n in "12"),
        ],
        "gpus.csv": [
            "time,node,gpu0_w",
            *(f"{t},n{n},{w}" for t in times for n, w in enumerate((1700, 600), 1)),
        ],
        "site.csv": ["time,Facility Power (kW)", *(f"{t},2400" for t in times)],
        "air.csv": ["time,Supply Temp", f"{START},18", f"{START},25"],
    }
    (raw := tmp_path / "raw").mkdir()
    for name, lines in files.items():
        (raw / name).write_text("\n".join(lines) + "\n")
    site = build(tmp_path / "site", raw)
    gpus = site.sql("SELECT max(gpu_power_w) FROM node_steps GROUP BY node ORDER BY node")
    assert gpus.to_series().to_list() == [None, 600]
    assert site.sql("SELECT count(facility_kw) FROM facility_hours").item() == 0
    assert {"parts_over_node", "meter_too_high", "colliding_rows"} <= {
        *site.table("findings")["kind"]
    }


def test_inspect_shows_roles_units_ranges_and_the_first_rows(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text(
        "Date,Start Time,Meter,IT Load (kW)\n2025-03-17,1:00 PM,u1,2\n2025-03-17,2:00 PM,u1,3\n"
    )
    facts = inspect_file(path, Parsing(timezone="UTC"))
    assert dict(facts.filter(item="mapped")["name", "value"].rows()) == {
        "IT Load (kW)": "it_power_w, converted",
        "Date": "the date, if needed",
        "Start Time": "the time",
        "Meter": "the place",
    }
    assert facts.filter(item="unit")["value"].item() == "read as kilowatts, stored as W"
    assert facts.filter(item="range")["value"].item() == "2000 to 3000 W"
    assert facts.filter(item="row")["value"][0].startswith("time=2025-03-17T13:00:00Z place=u1")
    assert "ignored" not in facts["item"]
