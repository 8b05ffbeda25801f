"""The thermal analysis on fleets that are built by hand, apart from the simulator."""

from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl

from coldaisle.settings import Thermal
from coldaisle.tables import INVENTORY, NODE_STEPS
from coldaisle.thermal.bands import thermal_bands
from coldaisle.thermal.correction import compare_with_peers
from coldaisle.thermal.days import node_days
from coldaisle.thermal.hotspots import hotspots
from coldaisle.thermal.standing import node_thermal
from tests.support import rows_of

SIZE = 40
NAMES = [f"n{i:02}" for i in range(SIZE)]
NODE, DAY = pl.col("node"), pl.col("time").dt.day()
ONE_TYPE = rows_of(INVENTORY, node=NAMES, node_type="a")


def analyse(*, power=None, heat=0, inlet=0, days=6, inventory=ONE_TYPE):
    """Hourly steps from 1 March. CPU temperature is convex in power, in whole degrees."""
    rng = np.random.default_rng(0)
    hour, index = np.divmod(np.arange(days * 24 * SIZE), SIZE)
    steps = pl.DataFrame(
        {
            "node": np.array(NAMES)[index],
            "time": [datetime(2025, 3, 1, tzinfo=UTC) + timedelta(hours=int(h)) for h in hour],
            "power_w": rng.uniform(100, 400, len(hour)),
            "noise": rng.normal(0, 0.7, len(hour)) + rng.normal(0, 0.8, SIZE)[index],
        }
    ).with_columns(step_s=3600, inlet_c=20.0 + inlet)
    if power is not None:
        steps = steps.with_columns(power_w=power.otherwise("power_w"))
    cpu = pl.col("inlet_c") + pl.col("power_w") ** 1.3 / 50 + pl.col("noise") + heat
    steps = NODE_STEPS.conform(steps.with_columns(cpu_c=cpu.round()))
    compared = [compare_with_peers(day, inventory) for _, day in steps.group_by(DAY)]
    summaries = pl.concat(node_days(day, inventory.select("node")) for day in compared)
    bands = pl.concat(thermal_bands(day, Thermal()) for day in compared)
    factors = pl.DataFrame(schema={"node": pl.String, "power_factor": pl.Float64})
    return (
        hotspots(summaries, bands, inventory, Thermal()),
        bands,
        node_thermal(summaries, inventory, factors, Thermal()),
    )


def test_a_uniform_fleet_has_no_hot_band():
    found, bands, _ = analyse()
    assert found.is_empty()
    assert "hot" not in bands["band"]


def test_a_lone_hot_node_is_noise_to_hdbscan_and_still_hot():
    found, bands, thermal = analyse(heat=10 * (NODE == "n07"))
    assert found["node", "since", "status"].rows() == [("n07", date(2025, 3, 1), "recurring")]
    assert bands.filter(node="n07")["band", "cluster"].unique().rows() == [("hot", None)]
    before, after = (t.filter(node="n07")["load_heat_c"].item() for t in (analyse()[2], thermal))
    assert 9 < after - before < 10


def test_many_hot_nodes_are_all_found():
    assert sorted(analyse(heat=12 * (NODE < "n10"))[0]["node"]) == NAMES[:10]


def test_a_node_that_is_only_busy_is_not_flagged():
    assert analyse(power=pl.when(NODE < "n03").then(410.0))[0].is_empty()


def test_a_load_that_no_peer_reaches_is_not_judged():
    found, _, thermal = analyse(power=pl.when(NODE == "n00").then(900.0))
    assert found.is_empty()
    assert thermal.filter(node="n00")["load_heat_c", "evidence_h"].row(0) == (0, 0)


def test_unlike_hardware_is_not_compared():
    mixed = ONE_TYPE.with_columns(node_type=(NODE < "n10").cast(pl.String))
    assert analyse(heat=15 * (NODE < "n10"), inventory=mixed)[0].is_empty()


def test_a_warm_room_is_no_nodes_fault():
    assert analyse(inlet=10 * (DAY > 3))[0].is_empty()


def test_a_warm_inlet_is_named_and_dated():
    found = analyse(inlet=7 * ((NODE == "n07") & (DAY >= 4)))[0]
    assert found["node", "cause", "since", "status"].rows() == [
        ("n07", "warm_inlet", date(2025, 3, 4), "new")
    ]


def test_one_bad_day_does_not_recur():
    assert analyse(heat=12 * ((NODE == "n07") & (DAY == 6)))[0].is_empty()


def test_a_repaired_node_is_no_longer_a_hotspot():
    assert analyse(heat=15 * ((NODE == "n07") & (DAY <= 4)))[0].is_empty()


def test_a_replaced_node_starts_afresh():
    new = pl.when(NODE == "n07").then(datetime(2025, 3, 6, tzinfo=UTC))
    found, _, thermal = analyse(
        heat=15 * ((NODE == "n07") & (DAY <= 5)),
        inventory=ONE_TYPE.with_columns(in_service_from=new),
    )
    assert found.is_empty()
    assert thermal.filter(node="n07")["load_heat_c"].item() < 3
