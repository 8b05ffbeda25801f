"""Forecasts from finished jobs, and comparisons of node types, CPU counts and shared nodes."""

import shutil
from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from coldaisle import open_site
from coldaisle.analysis.edp.comparisons import (
    app_comparisons,
    sharing_slowdown,
    with_better_node_types,
)
from coldaisle.analysis.edp.history import forecast
from coldaisle.analysis.edp.horizon import blocks
from coldaisle.analysis.edp.outcomes import outcomes
from coldaisle.analysis.edp.scores import history_scores
from coldaisle.core.tables import INVENTORY, JOB_ENERGY, JOB_PROFILES, JOBS
from tests.support import rows_of, update

START = datetime(2025, 3, 1, tzinfo=UTC)
NODES = rows_of(INVENTORY, node=["old1", "new1"], node_type=["old", "new"])


def history(seconds, *, hours=None, **columns):
    """Return the outcomes of 100 W jobs that run for `seconds`. By default one starts each hour."""
    hours = range(len(seconds)) if hours is None else hours
    starts = [START + timedelta(hours=float(hour)) for hour in hours]
    facts = {
        "user_name": "ana",
        "app": "x",
        "cpus": 1,
        "node": "old1",
        "intensity": "cpu",
    } | columns
    rows = pl.DataFrame(
        {"start_time": starts, "elapsed_s": np.round(seconds), **facts}
    ).with_columns(
        job_id=pl.int_range(pl.len()).cast(pl.String),
        attempt=1,
        submit_time="start_time",
        end_time=pl.col("start_time") + pl.duration(seconds="elapsed_s"),
        nodes=pl.concat_list("node"),
        energy_j=100 * pl.col("elapsed_s"),
        edp_js=100 * pl.col("elapsed_s") ** 2,
        coverage=1.0,
    )
    tables = (table.conform(rows) for table in (JOBS, JOB_ENERGY, JOB_PROFILES))
    return outcomes(*tables, NODES).with_columns(among_newest=True)


def test_no_later_data_leaks_in():
    """Forecasts up to a moment stay the same if running jobs change and later jobs are removed."""
    rng = np.random.default_rng(0)
    limits = rng.choice([1, 4, 16], 400) * 3600.0 * rng.uniform(1, 1.5, 400)
    seconds, labels = limits * rng.uniform(0.3, 0.6, 400), rng.choice(["cpu", "light"], 400)
    users, moment = rng.choice(["ana", "bo", "cy"], 400), 250
    known = forecast(history(seconds, time_limit_s=limits, intensity=labels, user_name=users), 90)[
        0
    ]

    unfinished = np.arange(400) + seconds.round() / 3600 >= moment
    kept = slice(moment + 1)
    altered = history(
        np.where(unfinished, seconds * 9, seconds)[kept],
        time_limit_s=limits[kept],
        intensity=np.where(unfinished, "memory", labels)[kept],
        user_name=users[kept],
    )
    before = known.filter(pl.col("submitted") <= START + timedelta(hours=moment))
    assert unfinished[:moment].any()
    assert "trees" in before["method"]
    assert_frame_equal(before, forecast(altered, 90)[0])


def test_pure_noise_cannot_be_forecast_and_its_intervals_cover_80_percent():
    jobs = history(np.random.default_rng(0).lognormal(6, 1, 600))
    forecasts, upcoming = forecast(jobs, 90)
    scores = history_scores(forecasts, jobs)
    error = scores.filter(baseline="user's running median").row(0, named=True)
    outside = scores.filter(metric="share_outside").row(0, named=True)
    assert error["value"] > 0.95 * error["baseline_value"]
    assert outside["value"] == pytest.approx(0.2, abs=0.04)
    assert (upcoming["energy_j"] / upcoming["time_s"]).item() == pytest.approx(100)
    assert upcoming["basis"].item() == "default"


def test_the_label_follows_the_application_where_the_last_job_misleads():
    jobs = history([60] * 200, app=["a", "b"] * 100, intensity=["cpu", "light"] * 100)
    score = history_scores(forecast(jobs, 90)[0], jobs).filter(model="history_intensity")
    assert score["value"].item() < 0.25 < 0.9 < score["baseline_value"].item()


def test_on_the_simulated_cluster_every_model_beats_or_meets_its_baseline(site):
    scores = (
        open_site(site).table("model_scores").filter(pl.col("model").str.contains("^heat|edp$"))
    )
    assert len(scores) == 8
    assert (scores["value"] < scores["baseline_value"]).all()


@pytest.mark.parametrize(("pace", "verdict"), [(0.7, "lower"), (1, "unclear"), (1.4, "higher")])
def test_a_node_type_is_recommended_only_if_its_whole_interval_shows_a_gain(pace, verdict):
    """The new nodes get more of the long jobs, which must not make those nodes look slower."""
    rng = np.random.default_rng(1)
    limit = np.tile([1000.0, 3000], 30)
    on_new = (rng.random(60) < np.tile([0.15, 0.55], 30)) & (np.arange(60) < 55)
    seconds = limit / 2 * np.where(on_new, pace, 1) * rng.lognormal(0, 0.1, 60)
    jobs = history(seconds, time_limit_s=limit, node=np.where(on_new, "new1", "old1"))
    compared = app_comparisons(jobs)
    assert compared["choice", "usual", "verdict"].rows() == [("new", "old", verdict)]
    assert compared["edp_ratio_low"][0] < pace**2 < compared["edp_ratio_high"][0]
    advised = with_better_node_types(forecast(jobs, 90)[1], compared).sort("edp_js")
    assert advised["node_type", "basis"].row(0) == (
        ("new", "predicted") if pace < 1 else ("old", "default")
    )


def test_a_lower_cpu_count_is_compared_but_never_recommended():
    jobs = history([100, 1000, 1100] * 6, cpus=[2, 8, 8] * 6)
    compared = app_comparisons(jobs)
    assert compared["factor", "choice", "verdict"].rows() == [("cpus", "2", "lower")]
    assert len(with_better_node_types(forecast(jobs, 90)[1], compared)) == 1


def test_slowdown_by_intensity_pair_and_frequency():
    """Ana's job runs alone, with a memory job or with a light job, at one of two frequencies."""
    rng = np.random.default_rng(0)
    slowdowns = {(None, 2000): 1, ("memory", 2000): 1.5, ("light", 2000): 1}
    slowdowns |= {(None, 3000): 1, ("memory", 3000): 1.8}
    rows = []
    for hour, ((neighbour, mhz), slowdown) in enumerate(list(slowdowns.items()) * 8):
        rows.append((hour, 2e6 / mhz * slowdown * rng.lognormal(0, 0.02), "ana", "memory", mhz))
        rows += [(hour, 3000, "bo", neighbour, mhz)] if neighbour else []
    hours, seconds, users, labels, clocks = map(list, zip(*rows, strict=True))
    found = sharing_slowdown(
        history(seconds, hours=hours, user_name=users, intensity=labels, freq_mhz=clocks)
    )
    assert found.sort("neighbour", "freq_mhz")[
        "neighbour", "freq_mhz", "slowdown", "verdict"
    ].rows() == [
        ("light", 2000, pytest.approx(1, abs=0.03), "unclear"),
        ("memory", 2000, pytest.approx(1.5, abs=0.04), "higher"),
        ("memory", 3000, pytest.approx(1.8, abs=0.05), "higher"),
    ]


def test_neighbours_that_slow_nobody_give_no_slowdown():
    """Bo's jobs come and go at random, so Ana's longer jobs meet one more often."""
    rng, count = np.random.default_rng(0), 1500
    hours = np.concatenate([20.0 * np.arange(count), rng.uniform(0, 20 * count, 6 * count)])
    seconds = np.concatenate([rng.lognormal(8, 0.8, count), np.full(6 * count, 7200)])
    users = ["ana"] * count + ["bo"] * 6 * count
    labels = ["cpu"] * count + ["light"] * 6 * count
    found = sharing_slowdown(history(seconds, hours=hours, user_name=users, intensity=labels))
    [row] = found.filter(intensity="cpu").to_dicts()
    assert (row["slowdown"], row["verdict"]) == (pytest.approx(1, abs=0.1), "unclear")


def test_a_busy_day_begins_a_block_of_its_own():
    sizes = [4000] * 5 + [60_000, 10, 24_990, 1]
    days = [date(2025, 3, 1 + n) for n in range(len(sizes))]
    assert [len(block) for block in blocks(dict(zip(days, sizes, strict=True)))] == [5, 1, 2, 1]


@pytest.mark.slow
def test_blocks_forecast_every_job_and_keep_each_application(site, tmp_path, monkeypatch):
    monkeypatch.setattr("coldaisle.analysis.edp.horizon._BLOCK_JOBS", 200)
    monkeypatch.setattr("coldaisle.analysis.edp.horizon._NEWEST_JOBS", 200)
    copy = shutil.copytree(site, tmp_path / "copy", symlinks=True)
    shutil.rmtree(copy / "lake" / "job_forecasts")
    whole, in_blocks = open_site(site), update(copy, only=["placement"])
    for table, key in (("job_forecasts", JOBS.key), ("app_forecasts", ("user_name", "app"))):
        assert set(in_blocks.table(table)[key].rows()) == set(whole.table(table)[key].rows())


def test_a_regular_job_gets_its_own_time_and_a_narrow_interval_among_erratic_ones():
    rng = np.random.default_rng(0)
    is_regular = np.arange(600) % 4 == 0
    seconds = np.where(is_regular, rng.normal(36_000, 500, 600), rng.lognormal(7, 1.2, 600))
    users = np.where(is_regular, "ana", rng.choice(["bo", "cy", "di"], 600))
    jobs = history(seconds, user_name=users)
    late = forecast(jobs, 90)[0].join(jobs, "job_id").filter(pl.col("job_id").cast(int) > 300)
    regular = late.filter(user_name="ana")
    assert regular["time_s"].is_between(34_000, 38_000).all()
    assert (regular["time_high_s"] / regular["time_low_s"]).median() < 1.2
    for rows in (regular, late.filter(pl.col("user_name") != "ana")):
        is_within = rows["elapsed_s"].is_between(rows["time_low_s"], rows["time_high_s"])
        assert 0.7 <= is_within.mean() <= 0.95
