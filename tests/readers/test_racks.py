"""Tests of reading coolant, leaks, PDUs and versions."""

import json

import pytest

from tests.support import read

T = "2025-03-03T10:00:00Z"
NS = 1741000000 * 10**9


def node_values(tables):
    rows = tables["telemetry"].drop("time", "node")
    return {column.name: column[0] for column in rows if column.count()}


def room_values(tables):
    return sorted(tables["room_readings"]["place", "measure", "value"].rows())


@pytest.mark.parametrize(
    ("name", "cell", "column", "value"),
    [
        ("Coolant Inlet Temp", 31, "coolant_in_c", 31),
        ("Inlet Water Temp", 23, "coolant_in_c", 23),
        ("Liquid Outlet Temp (°F)", 104, "coolant_out_c", 40),
        ("Coolant Supply Temp", 30, "coolant_in_c", 30),
        ("Coolant Flow", 12, "coolant_flow_lpm", 12),
        ("Coolant Flow (m³/h)", 0.6, "coolant_flow_lpm", 10),
        ("water_flow_l_min", 9, "coolant_flow_lpm", 9),
        ("Leak Detected", 1, "coolant_leak", 1),
        ("Leak Sensor", "Leak detected", "coolant_leak", 1),
        ("Leak Status", "OK", "coolant_leak", 0),
    ],
)
def test_a_nodes_coolant_is_read_by_its_usual_names(tmp_path, name, cell, column, value):
    tables, _ = read(tmp_path / "a.csv", f"time,node,Power,{name}\n{T},n1,500,{cell}\n")
    assert node_values(tables) == pytest.approx({"power_w": 500, column: value})
    assert not room_values(tables)


def test_one_wet_sensor_among_several_is_a_leak(tmp_path):
    lines = [
        "Inlet Temp | 04h | ok | 7.1 | 21 degrees C",
        "Chassis Drip1 | 05h | ok | 7.1 | State Deasserted",
        "Chassis Drip2 | 06h | ok | 7.2 | State Asserted",
    ]
    tables, _ = read(tmp_path / "n1-2025-03-03T1000.txt", "\n".join(lines))
    assert node_values(tables) == {"inlet_c": 21, "coolant_leak": 1}


def test_a_cdus_two_sides_are_kept_apart(tmp_path):
    names = [
        f"{side} {what}" for side in ("Primary", "Secondary") for what in ("Supply Temp", "Flow")
    ]
    text = f"time,node,{','.join(names)},Leak\n{T},cdu1,17,90,30,200,0\n"
    tables, _ = read(tmp_path / "a.csv", text)
    assert {measure: value for _, measure, value in room_values(tables)} == {
        "primary_supply_c": 17,
        "primary_flow_lpm": 90,
        "water_supply_c": 30,
        "water_flow_lpm": 200,
        "water_leak": 0,
    }
    assert tables["telemetry"].is_empty()


@pytest.mark.parametrize(
    ("text", "place"),
    [
        (f"time,node,Power\n{T},pdu-r1-a,8400\n", "pdu-r1-a"),
        (f"time,rack,Power (kW)\n{T},r1,8.4\n", "r1"),
        (f"time,rack,pdu,Power (kW)\n{T},r1,A,8.4\n", "r1, A"),
        (f"time,rack,metric,value\n{T},r1,power,8400\n", "r1"),
        (f"snmp,agent_host=pdu-r1,host=mon1 power=8400 {NS}\n", "pdu-r1"),
        (f"pdu,host=mon1,rack=r1,pdu=a power=8400 {NS}\n", "r1, a"),
        (f'rack_power_watts{{rack="r1",pdu="b"}} 8400 {NS // 10**6}\n', "r1, b"),
    ],
)
def test_a_pdu_is_never_a_node(tmp_path, text, place):
    tables, _ = read(tmp_path / "a.txt", text)
    assert room_values(tables) == [(place, "pdu_power_w", 8400)]
    assert tables["telemetry"].is_empty()


@pytest.mark.parametrize(
    ("file", "text", "place", "measure"),
    [
        ("pdu-r1-a.csv", f"Timestamp,Active Power (W)\n{T},30\n", "pdu-r1-a", "pdu_power_w"),
        ("a.csv", f"time,device,Load (kW)\n{T},pdu-r1-a,0.03\n", "pdu-r1-a", "pdu_power_w"),
        ("cdu2-2025-03-03.csv", f"time,Supply Temp\n{T},30\n", "cdu2", "water_supply_c"),
    ],
)
def test_a_device_is_named_by_a_column_or_by_its_file(tmp_path, file, text, place, measure):
    assert room_values(read(tmp_path / file, text)[0]) == [(place, measure, 30)]


def test_a_node_with_a_rack_label_stays_a_node(tmp_path):
    text = f'ipmi_dcmi_power_consumption_watts{{instance="n1",rack="r1"}} 400 {NS // 10**6}\n'
    tables, _ = read(tmp_path / "a.prom", text)
    assert node_values(tables) == {"power_w": 400}


@pytest.mark.parametrize(
    ("address", "fields", "of_node", "of_room"),
    [
        (
            "Chassis/1/ThermalSubsystem/LeakDetection/LeakDetectors/1",
            {"DetectorState": "Critical"},
            {"coolant_leak": 1},
            [],
        ),
        (
            "ThermalEquipment/CDUs/1/LeakDetection/LeakDetectors/1",
            {"DetectorState": "OK"},
            {},
            [("water_leak", 0)],
        ),
        (
            "Chassis/1/ThermalSubsystem/CoolantConnectors/1",
            {"SupplyTemperatureCelsius": {"Reading": 30}, "FlowLitersPerMinute": {"Reading": 9}},
            {"coolant_in_c": 30, "coolant_flow_lpm": 9},
            [],
        ),
        (
            "ThermalEquipment/CDUs/1/PrimaryCoolantConnectors/A",
            {"SupplyTemperatureCelsius": {"Reading": 17}, "FlowLitersPerMinute": {"Reading": 90}},
            {},
            [("primary_flow_lpm", 90), ("primary_supply_c", 17)],
        ),
        (
            "PowerEquipment/RackPDUs/1/Metrics",
            {"PowerWatts": {"Reading": 6438}},
            {},
            [("pdu_power_w", 6438)],
        ),
    ],
)
def test_redfish_says_whose_coolant_or_power_it_is(tmp_path, address, fields, of_node, of_room):
    reply = {"@odata.id": f"/redfish/v1/{address}", "Id": address.rpartition("/")[2], **fields}
    tables, _ = read(tmp_path / "x1-1741000000.json", json.dumps(reply))
    assert node_values(tables) == of_node
    assert [row[1:] for row in room_values(tables)] == of_room


@pytest.mark.parametrize(
    ("text", "software", "version"),
    [
        (f"time,node,Power,BIOS Version\n{T},n1,300,2.10\n", "bios", "2.10"),
        (
            "timestamp, hostname, index, driver_version, temperature.gpu\n"
            f"{T}, n1, 0, 550.54.15, 40\n",
            "driver",
            "550.54.15",
        ),
        (f'node_dmi_info{{instance="n1",bios_version="U46"}} 1 {NS // 10**6}\n', "bios", "U46"),
        (
            'DCGM_FI_DEV_GPU_TEMP{Hostname="n1",gpu="0",DCGM_FI_DRIVER_VERSION="570.86"}'
            f" 40 {NS // 10**6}\n",
            "driver",
            "570.86",
        ),
        (json.dumps({"node": "n1", "time": T, "BiosVersion": "P79 v1.45"}), "bios", "P79 v1.45"),
    ],
)
def test_a_version_stays_text(tmp_path, text, software, version):
    tables, _ = read(tmp_path / "a.txt", text)
    assert tables["node_versions"].drop("time").rows() == [("n1", software, version)]


@pytest.mark.parametrize(
    ("file", "column"), [("cdu1.csv", "Supply Air Temp"), ("cdu-and-crah.csv", "Supply Temp")]
)
def test_a_cdu_in_a_files_name_does_not_turn_air_into_water(tmp_path, file, column):
    tables, _ = read(tmp_path / file, f"time,{column}\n2025-03-03T10:00Z,18\n")
    assert tables["room_readings"]["measure"].to_list() == ["supply_c"]
