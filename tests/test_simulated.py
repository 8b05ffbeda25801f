"""The pipeline against the simulator's truth. benchmarks/accuracy.py does this at full size."""

import polars as pl
import pytest

from coldaisle import open_site
from coldaisle.synthetic import TIMEZONE, simulate
from tests.support import build, read


def hotspots_and_truth(folder, **options):
    simulate(folder, nodes=160, days=6, gzip=False, **options)
    site = build(folder / "site", folder / "raw", timezone=TIMEZONE)
    return set(site.table("hotspots")["node"]), pl.read_csv(folder / "truth" / "nodes.csv")


@pytest.mark.parametrize("seed", range(5))
def test_planted_faults_are_found(seed, tmp_path):
    found, truth = hotspots_and_truth(tmp_path, seed=seed)
    planted = set(truth.drop_nulls("fault")["node"])
    busy = set(truth.filter("always_busy")["node"])
    assert len(found & planted) >= 0.9 * max(len(found), len(planted))
    assert len(busy - found) == len(busy) > 0


@pytest.mark.parametrize("seed", [5, 6])
def test_a_healthy_fleet_has_no_hotspots(seed, tmp_path):
    assert hotspots_and_truth(tmp_path, seed=seed, fault_share=0)[0] == set()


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
    tables, reading = read(min((simulation / "raw" / "telemetry").iterdir()), timezone=TIMEZONE)
    cpu_node = tables["telemetry"].filter(node="sky001").drop("node", "cpu_c", "fan_rpm")
    assert sum(column.count() > 0 for column in cpu_node) == 24
    assert not any("ignored" in meaning for meaning in reading.columns.values())


def test_a_seed_gives_the_same_files(tmp_path):
    for name in "ab":
        simulate(tmp_path / name, seed=3, nodes=12, days=1, gzip=False)
    a, b = ({f.name: f.read_bytes() for f in (tmp_path / name).rglob("*.*")} for name in "ab")
    assert a == b
