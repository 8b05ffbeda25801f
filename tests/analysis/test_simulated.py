"""Tests of the pipeline's results against the simulator's ground truth.

benchmarks/accuracy.py makes the same comparison at full size.
"""

import polars as pl
import pytest

from coldaisle import open_site
from coldaisle.synthetic import TIMEZONE, simulate
from tests.support import build, read


def site_and_truth(folder, **options):
    """Simulate a cluster and run the pipeline on it. Return the site and each node's true state."""
    simulate(folder, gzip=False, every_min=15, **options)
    (folder / "raw" / "sweeps.csv").unlink()
    site = build(folder / "site", folder / "raw", timezone=TIMEZONE)
    dates = {"since": pl.Date, "repaired": pl.Date}
    return site, pl.read_csv(folder / "truth" / "nodes.csv", schema_overrides=dates)


@pytest.mark.parametrize("seed", range(1, 4))
@pytest.mark.slow
def test_planted_faults_are_found_explained_and_dated(seed, tmp_path):
    site, truth = site_and_truth(tmp_path, seed=seed, nodes=160, days=9)
    planted = truth.drop_nulls("fault")
    found, present = (
        set(site.table("hotspots")["node"]),
        set(planted.filter(pl.col("repaired").is_null())["node"]),
    )
    busy = set(truth.filter("always_busy")["node"])
    assert len(found & present) >= 0.9 * max(len(found), len(present))
    assert len(busy - found) == len(busy) > 0

    both = planted.join(site.table("hotspot_episodes"), "node")
    assert (both["cause"] == both["cause_right"]).sum() >= 0.9 * len(planted)
    errors = pl.concat(
        [both["since"] - both["since_right"], both["repaired"] - both["resolved_on"]]
    )
    assert (errors.dt.total_days().abs() <= 1).mean() >= 0.9


@pytest.mark.slow
def test_a_healthy_fleet_has_no_hotspots_and_its_cooling_failure_is_one_event(tmp_path):
    site, _ = site_and_truth(tmp_path, seed=5, nodes=160, days=7, fault_share=0)
    assert site.table("hotspot_episodes").is_empty()
    assert site.table("node_shifts").is_empty()
    assert site.table("attention")["kind"].to_list() == ["room"]
    assert site.table("room_events")["kind"].to_list() == ["sudden_rise"]


def test_users_get_their_true_labels(simulation, site):
    truth = pl.read_csv(simulation / "truth" / "jobs.csv").select("user_name", "intensity").unique()
    assert set(open_site(site).table("user_profiles")["user_name", "intensity"].rows()) == set(
        truth.rows()
    )


def test_job_energy_is_near_the_truth(simulation, site):
    truth = pl.read_csv(simulation / "truth" / "jobs.csv", schema_overrides={"job_id": pl.String})
    both = (
        open_site(site).table("job_energy").filter(pl.col("coverage") > 0.99).join(truth, "job_id")
    )
    error = both.group_by("method").agg(
        (pl.col("energy_j") / pl.col("energy_j_right") - 1).abs().median()
    )
    assert set(error["method"]) == {"measured", "apportioned"}
    assert error["energy_j"].max() < 0.1


def test_all_24_confluent_fields_are_read(simulation):
    tables, context = read(min((simulation / "raw" / "telemetry").iterdir()), timezone=TIMEZONE)
    cpu_node = tables["telemetry"].filter(node="sky001").drop("node", "cpu_c", "fan_rpm")
    assert sum(column.count() > 0 for column in cpu_node) == 24
    assert not any("ignored" in meaning for meaning in context.columns.values())
