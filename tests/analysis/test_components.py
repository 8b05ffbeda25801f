"""Tests of single GPUs, of peers and zones without an inventory, and of the registry of signals."""

import shutil
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

from coldaisle.analysis.quality.findings import misfiled_nodes
from coldaisle.analysis.thermal.stages import list_components
from coldaisle.core.tables import COMPONENT_DAYS, GPU_IDENTITIES
from tests.fleets import BUSY, DAY, NAMES, NODE, ONE_TYPE, MemoryTables, analyse, march, readings
from tests.support import ROOT, rows_of

N05 = NODE == "n05"
NUMBER = NODE.str.slice(1).cast(pl.Int64)
NO_INVENTORY = ONE_TYPE.select("node")


def gpu_readings(faults, days=4, positions=(0, 7, 0, 7)):
    """Return nodes of four GPUs that are used one by one. Node n07 only ever uses GPU 0."""
    steps, rng = readings(days=days), np.random.default_rng(1)
    for gpu, position in enumerate(positions):
        busy = pl.Series(rng.random(len(steps)) < 0.6)
        busy = pl.when(node="n07").then(gpu == 0).otherwise(busy)
        watts = 55 + busy * pl.Series(rng.uniform(200, 240, len(steps)))
        heat = busy * (position + faults.get(gpu, 0)) + pl.Series(rng.normal(0, 1, len(steps)))
        steps = steps.with_columns(
            watts.alias(f"gpu{gpu}_w"), (pl.col("inlet_c") + watts / 8 + heat).alias(f"gpu{gpu}_c")
        )
    total = pl.sum_horizontal(r"^gpu\d_w$")
    return steps.with_columns(
        pl.col("power_w") + total, gpu_power_w=total, gpu_c=pl.max_horizontal(r"^gpu\d_c$")
    )


def test_a_partly_used_node_and_a_warm_position_are_no_fault():
    found = analyse(gpu_readings({}))
    assert found.attention.is_empty()
    positions = dict(found.components.filter(N05)["component", "position_c"].rows())
    assert positions["gpu1"] - positions["gpu0"] == pytest.approx(7, abs=0.7)


def test_a_gpu_that_is_not_its_nodes_hottest_is_found_and_named():
    found = analyse(gpu_readings({2: 6 * N05}))
    [ticket] = found.attention.to_dicts()
    assert ticket["components"] == ["n05:gpu2"]
    assert "GPU 2" in ticket["action"]
    excess = found.component_days.filter(N05, component="gpu2")["excess_c"]
    assert excess.mean() == pytest.approx(6, abs=0.7)


def test_two_hot_gpus_of_a_node_without_peers_are_named_and_their_siblings_are_not():
    steps = gpu_readings(dict.fromkeys((2, 3), 30), positions=(0, 0, 0, 0)).filter(N05)
    found = analyse(steps, nodes=NO_INVENTORY.filter(N05), settings={"limits": {"gpu_c": 99}})
    assert found.attention["components"].to_list() == [["n05:gpu2", "n05:gpu3"]]
    assert found.hotspots["excess_c"].item() == pytest.approx(30, abs=5)


def test_a_gpu_without_peers_that_gets_worse_is_found_against_its_own_past():
    steps = gpu_readings({1: 8 * (DAY >= 5)}, days=7, positions=(0, 0, 0, 0)).filter(N05)
    found = analyse(steps, nodes=NO_INVENTORY.filter(N05))
    assert found.node_shifts["day", "signal", "shape"].rows() == [(march(5).date(), "gpu1", "jump")]


def test_a_swapped_gpu_has_two_rows():
    seen = [{"time": march(n), "uuid": uuid} for n, uuid in ((1, "a"), (2, "a"), (3, "b"))]
    place = {"node": "n05", "component": "gpu3"}
    tables = {
        GPU_IDENTITIES: rows_of(GPU_IDENTITIES, *(place | row for row in seen)),
        COMPONENT_DAYS: rows_of(COMPONENT_DAYS, place | {"day": march(1).date()}),
    }
    [rows] = list_components.compute(MemoryTables(tables), None)
    days = rows.sort("uuid").select("uuid", pl.col("first_seen", "last_seen").dt.day())
    assert days.rows() == [("a", 1, 2), ("b", 3, 3)]


def two_kinds():
    """Return 15 nodes that draw twice the power of the others. Some nodes are always busy."""
    steps = readings(days=3, use=pl.when(NUMBER % 7 == 1).then(95 + 5 * BUSY))
    return steps.with_columns(pl.col("power_w") * (1 + (NUMBER >= 25)))


def test_kinds_of_hardware_are_found_without_an_inventory():
    found = analyse(two_kinds(), nodes=NO_INVENTORY)
    assert found.node_peers["peers"].to_list() == ["like n00"] * 25 + ["like n25"] * 15
    assert found.hotspots.is_empty()


def test_nodes_without_fans_are_not_the_peers_of_those_with_fans():
    steps = readings(days=2, heat=9 * (NUMBER < 10)).with_columns(
        pl.when(NUMBER < 10).then("slowest_fan_rpm")
    )
    found = analyse(steps, nodes=NO_INVENTORY)
    assert (
        found.node_peers["peers"].to_list()
        == ["unknown-type"] * 10 + ["unknown-type, no fans"] * 30
    )
    assert found.hotspots.is_empty()


def test_a_node_of_the_wrong_type_joins_its_real_peers_and_is_reported():
    nodes = ONE_TYPE.with_columns(
        node_type=pl.when((NUMBER >= 25) | N05).then(pl.lit("b")).otherwise("node_type")
    )
    found = analyse(two_kinds(), nodes=nodes)
    assert found.node_peers["peers"].to_list() == ["a"] * 25 + ["b"] * 15
    assert "such as n05" in misfiled_nodes(found.node_peers)["message"].item()


def air_in_fours():
    """Return inlets that move together in groups of four nodes."""
    hours = pl.col("time").dt.epoch("s") / 3600
    return (hours * (0.3 + NUMBER // 4 * 0.23)).sin() + 0.05 * (hours * NUMBER).sin()


def test_a_warm_zone_is_one_ticket_and_a_node_hot_within_its_zone_has_its_own():
    inlet = air_in_fours() + 6 * NUMBER.is_between(8, 11) + 6.5 * (NODE == "n21") - 3
    found = analyse(days=3, inlet=inlet, nodes=NO_INVENTORY)
    assert found.thermal_zones["zone"].to_list() == [NAMES[n // 4 * 4] for n in range(40)]
    tickets = found.attention.sort("kind").select("kind", pl.col("nodes").list.sort())
    assert tickets.rows() == [("hotspot", ["n21"]), ("room", NAMES[8:12])]


def test_inlets_that_move_apart_form_no_zone():
    steps = readings(days=3)
    noise = np.random.default_rng(2).normal(0, 0.5, len(steps))
    assert analyse(steps.with_columns(pl.col("inlet_c") + noise)).thermal_zones["zone"].count() == 0


def test_a_warm_chassis_position_is_found_without_an_inventory():
    found = analyse(days=3, heat=14 * BUSY * (NUMBER % 4 == 2), nodes=NO_INVENTORY)
    assert found.attention.filter(pl.col("kind") != "fleet").is_empty()
    assert found.hotspots["node", "cause"].rows() == [(n, "chassis_position") for n in NAMES[2::4]]


NEW_SIGNAL = """
    Signal("vr", "regulator", "Temperature of the hottest regulator", members="vr{}_c",
           heated_by=("load_w",), cooled_by=("inlet",), limit_c=90, excess_column="vr_heat_c"),
"""
NEW_NAMES = r"""
[[rule]]
column = "vr{}_c"
match = ['regulator(\d)']
"""


@pytest.mark.slow
def test_a_new_signal_needs_only_the_registry_and_the_vocabulary(tmp_path):
    package = shutil.copytree(ROOT / "coldaisle", tmp_path / "coldaisle")
    for outer in ("assets", "pipelines", "reports", "sql"):
        shutil.copytree(ROOT / outer, package / outer)
    registry = package / "core/tables/signals.py"
    registry.write_text(registry.read_text().replace("_REGISTRY = (", "_REGISTRY = (" + NEW_SIGNAL))
    with (package / "readers/sensors.toml").open("a") as vocabulary:
        vocabulary.write(NEW_NAMES)
    hot = pl.col("cpu1_c") + 40 * N05
    rows = readings(days=2).select(
        "time", "node", "power_w", "inlet_c", "cpu_c", Regulator1="cpu1_c", Regulator2=hot
    )
    rows.write_csv(tmp_path / "sensors.csv")

    def run(*words):
        command = [sys.executable, "-m", "coldaisle.pipelines.cli", *words]
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    run("init", "site", "sensors.csv", "--timezone", "UTC")
    run("run", "--site", "site")
    printed = run("query", "FROM attention", "--format=csv", "--site", "site")
    assert "n05:vr2" in printed
    assert "heat sink or cold plate of regulator 2" in printed
    assert "regulator was at or above 90 °C" in printed
