from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from coldaisle import open_site
from coldaisle.edp.history import from_history
from coldaisle.edp.sweeps import from_sweeps
from coldaisle.lake.merge import merge_sweeps
from coldaisle.settings import Edp
from coldaisle.tables import INVENTORY, JOB_ENERGY, JOBS, SWEEPS
from tests.support import public_data, read, rows_of


def sweeps(best_threads):
    """Each application's EDP is least at its own thread count, which its power gives away."""
    rows = [
        {
            "app": f"app{n}",
            "node_type": "a",
            "threads": threads,
            "time_s": 10 + abs(threads - best) / 4,
            "energy_j": 100.0 * best,
        }
        for n, best in enumerate(best_threads)
        for threads in (2, 4, 8, 16)
    ]
    return rows_of(SWEEPS, *rows)


def best_for_a_profiled_app(known, like):
    profile = known.filter(app=like, threads=16).with_columns(app=pl.lit("new"))
    estimates, scores = from_sweeps(pl.concat([known, profile]), Edp())
    return estimates.filter(app="new").sort("edp_js")["threads", "basis"].row(0), scores


def test_a_setting_is_predicted_from_one_profiling_run():
    best, scores = best_for_a_profiled_app(sweeps([4, 8] * 5), like="app0")
    assert best == (4, "predicted")
    assert (scores["value"] < scores["baseline_value"]).all()


def test_without_a_gain_the_default_stands():
    assert best_for_a_profiled_app(sweeps([16] * 6), like="app0")[0] == (16, "default")


def test_near_copies_are_held_out_together():
    known = sweeps([4, 8] * 5).with_columns(app_family=pl.col("energy_j").cast(pl.String))
    assert from_sweeps(known, Edp())[1].is_empty()


@pytest.mark.parametrize(
    ("name", "regret"), [("loghin-3-machines", 1.579), ("spechpc", 1.638), ("zeus", 1.361)]
)
def test_the_default_baseline_on_public_sweeps(name, regret):
    rows = merge_sweeps([read(public_data(f"sweeps/{name}.csv"))[0]["sweeps"]])
    default_type = {"loghin-3-machines": "xeon", "spechpc": "icelake", "zeus": "v100"}[name]
    estimates, scores = from_sweeps(rows, Edp(default_node_type=default_type))
    assert scores.filter(baseline="default setting")["baseline_value"].item() == pytest.approx(
        regret, abs=0.01
    )
    assert set(estimates["app"]) == set(rows["app"])


def test_history_beats_its_baselines_where_limits_tell_run_times(site):
    scores = open_site(site).table("model_scores").filter(model="history_boosted_trees")
    assert len(scores) == 2
    assert (scores["value"] < scores["baseline_value"]).all()


def test_history_cannot_see_a_jobs_own_outcome():
    """Run times are pure noise here, so any real gain on the baseline would be a leak."""
    seconds = np.random.default_rng(0).lognormal(6, 1, 600).round()
    starts = [datetime(2025, 3, 1, tzinfo=UTC) + timedelta(hours=n) for n in range(600)]
    ends = [start + timedelta(seconds=s) for start, s in zip(starts, seconds, strict=True)]
    key = {"job_id": list(map(str, range(600))), "attempt": 1}
    jobs = rows_of(
        JOBS,
        **key,
        user_name="ana",
        app="x",
        cpus=1,
        submit_time=starts,
        start_time=starts,
        end_time=ends,
        elapsed_s=seconds,
    )
    energy = rows_of(
        JOB_ENERGY, **key, energy_j=100 * seconds, edp_js=100 * seconds**2, coverage=1.0
    )
    estimates, scores = from_history(jobs, energy, INVENTORY.empty(), Edp())
    assert scores["value"][0] > 0.95 * scores["baseline_value"].min()
    assert estimates["energy_j"].item() / estimates["time_s"].item() == pytest.approx(100, rel=0.01)
