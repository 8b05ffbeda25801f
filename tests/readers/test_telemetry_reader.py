"""Tests of the sensor vocabulary, and of tables with one column per sensor."""

from datetime import UTC, datetime

import polars as pl
import pytest

from coldaisle.readers.vocabulary import Ignored, look_up_sensor
from tests.support import read


@pytest.mark.parametrize(
    ("column", "names"),
    [
        (
            "inlet_c",
            [
                "Ambient Temp",
                "Inlet Temp (°C)",
                "iDRAC.Embedded.1#InletTemp",
                "01-Inlet Ambient",
                "Front Panel Temp",
                "ambient",
            ],
        ),
        ("exhaust_c", ["Exhaust Temp", "Exit Air Temp"]),
        ("cpu1_c", ["CPU 1 Temp", "CPU1_Temp", "02-CPU 1", "02-CPU 1 PkgTmp", "P1 Temperature"]),
        ("cpu0core3_c", ["p0_core3_temp"]),
        ("fan1a_rpm", ["Fan 1A Tach", "Fan1A_Tach", "Fan.Embedded.1A", "System Fan 1A"]),
        ("fan1_pct", ["Fan 1 (%)"]),
        (
            "power_w",
            [
                "Sys Power",
                "Pwr Consumption",
                "SystemPowerMetrics",
                "Power Meter",
                "PW Consumption",
                "total_power",
                "Power (W)",
            ],
        ),
        ("psu1_w", ["PS1 Input Power"]),
    ],
)
def test_vendor_names_map_to_the_right_column(column, names):
    assert [look_up_sensor(name, {}).column for name in names] == [column] * len(names)


@pytest.mark.parametrize(
    "name",
    [
        "CPU 1 DTS",
        "P1 Therm Mgn",
        "Cold Plate Temp",
        "Chassis Power",
        "PSU Power",
        "PSU1 FAN_A",
        "CPU",
        "Power (hp)",
    ],
)
def test_misleading_names_are_ignored(name):
    assert isinstance(look_up_sensor(name, {}), Ignored)


def test_a_telemetry_file_from_the_lake_reads_back_unchanged(site, tmp_path):
    path = next((site / "lake" / "telemetry").glob("*/*.parquet"))
    assert read(path)[0]["telemetry"].equals(pl.read_parquet(path).drop("day"))


def test_a_site_can_add_and_ignore_names(tmp_path):
    text = "time,node,T7 (°F),Sys Power\n2025-03-03 10:00,n1,68,100\n"
    tables, _ = read(tmp_path / "t.csv", text, sensors={"t7": "inlet_c", "Sys Power": "ignore"})
    assert tables["telemetry"]["inlet_c", "power_w"].row(0) == (20, None)


def test_an_impossible_reading_is_null_and_its_row_stays(tmp_path):
    text = (
        "time,node,CPU1 Temp,CPU2 Temp\n2025-03-03 10:00,n1,255,60\n2025-03-03"
        " 10:01,n1,0,6x\n2025-03-03 10:02,n1,N/A,\n"
    )
    tables, _ = read(tmp_path / "t.csv", text)
    assert tables["telemetry"]["cpu_c"].to_list() == [60, None]
    assert sorted(tables["bad_readings"]["text"]) == ["0", "255", "6x"]


def test_bad_lines_are_rejected_with_their_numbers_and_good_lines_are_kept(tmp_path):
    bad = [
        "soon,n1,100",
        "2025-03-03 10:01,,100",
        "2025-03-03 10:02,n1",
        "2025-03-03 10:03,n1,100,7",
        '2025-03-03 10:04,"n1,100',
    ]
    text = "\n".join(
        ["time,node,Sys Power", "2025-03-03 10:00,n1,100", "", *bad, "2025-03-03 10:05,n1,100\n"]
    )
    tables, _ = read(tmp_path / "t.csv", text)
    assert tables["rejects"].sort("line")["line", "text"].rows() == list(enumerate(bad, 4))
    assert len(tables["telemetry"]) == 2


def test_parquet_keeps_its_zone_and_32_bit_floats_gain_no_digits(tmp_path):
    rows = pl.DataFrame(
        {
            "timestamp": [datetime(2025, 3, 3, 10, tzinfo=UTC)],
            "node": [7],
            "ambient": pl.Series([23.24], dtype=pl.Float32),
        }
    )
    rows.with_columns(pl.col("timestamp").dt.convert_time_zone("Asia/Tokyo")).write_parquet(
        tmp_path / "t.parquet"
    )
    tables, _ = read(tmp_path / "t.parquet", timezone="Europe/Rome")
    assert tables["telemetry"]["time", "node", "inlet_c"].row(0) == (
        rows["timestamp"][0],
        "7",
        23.24,
    )


def test_a_file_of_many_chunks_keeps_its_line_numbers(tmp_path, monkeypatch):
    monkeypatch.setattr("coldaisle.readers.text.files.CHUNK_BYTES", 50_000)
    lines = [f"{1_741_000_000 + n},n1,100\n" for n in range(30_000)]
    lines[29_000] = "oops\n"
    tables, _ = read(tmp_path / "t.csv", "time,node,Sys Power\n" + "".join(lines))
    assert (len(tables["telemetry"]), tables["rejects"]["line"].to_list()) == (29_999, [29_002])


def test_a_row_of_units_under_the_header_is_applied(tmp_path):
    tables, _ = read(
        tmp_path / "t.csv", "time,node,Inlet,Power\n,,°F,kW\n2025-03-03 10:00,n1,68,0.3\n"
    )
    assert (tables["telemetry"]["inlet_c", "power_w"].rows(), len(tables["rejects"])) == (
        [(20, 300)],
        0,
    )
