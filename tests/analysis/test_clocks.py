"""Advice on GPU clocks: from DCGM's series and sacct to `placement`, its trials, and power caps."""

import json
from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from coldaisle.analysis.clocks.advice import app_profiles, clock_advice, observations
from coldaisle.analysis.clocks.predictor import Predictor, Profile
from coldaisle.analysis.clocks.trials import clock_trials
from coldaisle.core.tables import SWEEPS
from tests.gpu_jobs import START, relative_sweeps, trial_jobs, write_logs
from tests.support import build, coldaisle, public_data, rows_of

STREAM = {"app": "stream", "mhz": 1500, "watts": 200, "memory": 0.85}
MATRIX = {"app": "matrix", "mhz": 1500, "watts": 300, "memory": 0.05, "user": "bo"}


@pytest.fixture(scope="module")
def gpu_site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clocks")
    return build(folder / "site", write_logs(folder / "raw", [STREAM, MATRIX] * 2)), folder / "site"


def test_a_job_is_profiled_by_the_gpu_that_it_held(gpu_site):
    first = gpu_site[0].table("job_gpu_days").sort("job_id").row(0, named=True)
    assert (first["mhz"], first["use"], first["memory"]) == (1500, 1, 0.85)
    assert (first["gpu_hours"], first["power_w"]) == pytest.approx((1, 200), rel=0.001)


def test_only_the_job_that_waits_for_memory_gets_a_clock_in_placement_notes_and_savings(gpu_site):
    site, folder = gpu_site
    matrix, stream = site.table("placement").sort("app").to_dicts()
    assert (matrix["basis"], matrix["gpu_freq_mhz"]) == ("default", None)
    assert (stream["basis"], stream["partition"], matrix["partition"]) == (
        "predicted",
        "gpu",
        "gpu",
    )
    assert 975 <= (mhz := stream["gpu_freq_mhz"]) < 1400
    [(user, text)] = site.sql(
        "SELECT user_name, text FROM waste_notes WHERE text LIKE '%freq%'"
    ).rows()
    assert user == "ann"
    assert f"#SBATCH --gpu-freq={mhz:.0f}`" in text
    saving = site.table("savings").filter(option="gpu_clocks").row(0, named=True)
    assert 0 < saving["kwh_per_year"] < 2 * 0.23 * 365
    asked = ("--user=ann", "--app=stream", "--gpus=1", "--format=json")
    assert json.loads(coldaisle("place", "--site", folder, *asked).out)[0]["gpu_freq_mhz"] == mhz


def test_a_cap_is_felt_only_by_the_user_above_it(gpu_site):
    def capped(watts):
        asked = (f"--gpu-cap-w={watts}", "--format=json")
        return json.loads(coldaisle("whatif", "--site", gpu_site[1], *asked).out)[0]

    found = capped(250)
    assert (found["gpu_hours"], found["gpu_hours_above"]) == pytest.approx((24, 2))
    assert 0 < found["slowdown_low"] < found["slowdown"] < found["slowdown_high"] < 0.6
    assert found["kwh_saved_low"] < found["kwh_saved"] < found["kwh_saved_high"] < 2 * 0.05
    assert [user["user_name"] for user in found["users"]] == ["bo"]
    assert (capped(400)["gpu_hours_above"], capped(400)["users"]) == (0, [])
    assert "or more" in coldaisle("whatif", "--site", gpu_site[1], "--gpu-cap-w=20", code=2).err
    assert "2 of 24 GPU-hours" in coldaisle("whatif", "--site", gpu_site[1], "--gpu-cap-w=250").out


def test_a_recorded_trial_makes_the_row_measured_and_its_clock_is_no_fault(tmp_path):
    control = STREAM | {"advice": "coldaisle:advised:gpu:none:control1005"}
    tuned = STREAM | {"advice": "coldaisle:advised:gpu:none:tuned1005", "mhz": 1005, "watts": 130}
    jobs = [job | {"run_s": 7200 + 20 * n} for n in range(6) for job in (control, tuned)]
    site = build(tmp_path / "site", write_logs(tmp_path / "raw", jobs))
    trial = site.table("clock_trials").row(0, named=True)
    assert (trial["verdict"], trial["tuned"], trial["untuned"]) == ("measured", 6, 6)
    assert trial["energy_ratio"] == pytest.approx(0.65, abs=0.01)
    assert site.table("placement")["basis", "gpu_freq_mhz"].rows() == [("measured", 1005)]
    assert site.table("health_episodes").is_empty()
    assert set(site.table("node_thermal")["speed_factor"].drop_nulls()) <= {1}


def advised(jobs, sweeps=None, bound=0.05):
    apps, trials = app_profiles(jobs, 30), clock_trials(jobs, bound)
    seen = observations(apps, trials, SWEEPS.empty() if sweeps is None else sweeps)
    return clock_advice(apps, trials, seen, bound).row(0, named=True)


@pytest.mark.parametrize(
    ("time", "energy", "mhz", "verdict"),
    [
        (1.01, 0.8, 1200, "measured"),
        (1.2, 0.8, 1200, "too_slow"),
        (1.04, 1.1, 1200, "no_gain"),
        (1, 1, 1500, "no_effect"),
    ],
)
def test_a_trial_confirms_or_withdraws_its_clock(time, energy, mhz, verdict):
    jobs = trial_jobs(np.random.default_rng(0), 120, time, energy, mhz=mhz)
    assert clock_trials(jobs, 0.05)["verdict"].to_list() == [verdict]
    row = advised(jobs)
    if verdict == "measured":
        assert (row["basis"], row["gpu_freq_mhz"]) == ("measured", 1200)
        assert row["energy_ratio_low"] < energy < row["energy_ratio_high"]
    else:
        assert (row["gpu_freq_mhz"] or np.inf) >= 1260
        assert "was stopped" in row["reason"]


def test_a_clock_at_which_jobs_fail_is_withdrawn_however_much_the_others_save():
    jobs = trial_jobs(np.random.default_rng(0), 80, 1, 0.7)
    fails = (pl.col("arm") == "tuned") & (pl.int_range(pl.len()) % 2 == 0)
    jobs = jobs.with_columns(state=pl.when(fails).then(pl.lit("FAILED")).otherwise("state"))
    assert clock_trials(jobs, 0.05)["verdict"].to_list() == ["more_failures"]


def test_few_useless_clocks_are_ever_called_measured():
    rng = np.random.default_rng(0)
    jobs = pl.concat(trial_jobs(rng, 200, 1, 1, noise=0.3, name=str(n)) for n in range(100))
    looks = pl.concat(
        clock_trials(jobs.filter(pl.col("job_id").cast(int) < n), 0.05) for n in range(20, 201, 20)
    )
    assert looks.filter(verdict="measured")["app"].n_unique() <= 5


def test_the_tasks_of_two_arrays_are_no_trial():
    jobs = trial_jobs(np.random.default_rng(0), 120, 1, 0.7)
    jobs = jobs.with_columns(job_id=pl.format("{}_{}", "arm", "job_id"))
    assert clock_trials(jobs, 0.05)["verdict", "tuned"].rows() == [("running", 1)]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"gpu_hours": 0.001}, "too little"),
        ({"use": 0.15}, "too little"),
        ({"memory": None}, "not logged"),
        ({"state": "TIMEOUT"}, "time limit"),
        ({"gpu_share": 0.05}, "No lower clock"),
    ],
)
def test_without_evidence_or_gain_the_default_stays(change, reason):
    jobs = trial_jobs(np.random.default_rng(0), 10, 1, 1, mhz=1500).with_columns(
        arm=pl.lit(None, pl.String)
    )
    assert advised(jobs)["basis"] == "predicted"
    row = advised(jobs.update(pl.DataFrame([change] * 10), include_nulls=True))
    assert (row["basis"], row["gpu_freq_mhz"]) == ("default", None)
    assert reason in row["reason"]


@pytest.mark.parametrize(
    "others", [{"memory": 0.05, "gpu_hours": 20.0}, {"mhz": 1110.0, "gpu_hours": 20.0}]
)
def test_most_of_the_hours_decide_and_a_lowered_clock_is_not_lowered_again(others):
    jobs = trial_jobs(np.random.default_rng(0), 20, 1, 1, mhz=1500).with_columns(
        arm=pl.lit(None, pl.String)
    )
    assert advised(jobs.update(pl.DataFrame([others] * 3)))["basis"] == "default"


def test_sweeps_in_which_power_hardly_falls_end_the_advice_for_that_gpu():
    jobs = trial_jobs(np.random.default_rng(0), 10, 1, 1, mhz=1500).with_columns(
        arm=pl.lit(None, pl.String)
    )
    runs = [
        {"app": app, "node_type": "card", "freq_mhz": 1500 * share, "time_s": 10 / share}
        | {"energy_j": 2000 * share**-0.95}
        for app in "abcd"
        for share in (0.7, 0.85, 1)
    ]
    assert advised(jobs, rows_of(SWEEPS, *runs))["basis"] == "default"


@pytest.mark.parametrize("name", ["v100", "gtx980-high"])
def test_the_prior_keeps_most_of_the_saving_on_the_sweeps_that_it_was_fitted_to(name):
    """The benchmark leaves each of them out. This guards the formulas and their constants."""
    found, predictor = [], Predictor.of()
    for _, runs in relative_sweeps(public_data("gpu-clocks") / f"{name}.csv").group_by("app"):
        best = predictor.best(Profile(1, runs["memory"][0]), runs["share"].to_numpy(), 0.05)
        least = runs.filter(pl.col("time") <= 1.05)["energy"].min()
        found.append((*runs["time", "energy"].row(-1 if best is None else best), least))
    time, energy, least = np.mean(found, axis=0)
    assert time < 1.03
    assert 1 - energy >= 2 / 3 * (1 - least)


def test_jobs_are_profiling_runs_where_other_applications_are_swept(tmp_path):
    (raw := tmp_path / "raw").mkdir()
    pl.DataFrame(
        {"app": f"swept{n}", "node_type": "a", "threads": threads, "freq_mhz": 2000}
        | {"time_s": (time := (50 + 10 * n) * (1 + abs(threads - 4) / 4)), "energy_j": 200 * time}
        for n in range(6)
        for threads in (2, 4, 8)
    ).write_csv(raw / "sweeps.csv")
    (raw / "nodes.csv").write_text("node,node_type,cores\nn1,a,8\n")
    starts = [START + timedelta(hours=2 * n) for n in range(4)]
    pl.DataFrame(
        {"job_id": n, "user": "ann", "job_name": "own", "state": "COMPLETED", "nodes": "n1"}
        | {"cpus": 8, "start_time": start, "end_time": start + timedelta(hours=1)}
        for n, start in enumerate(starts)
    ).write_csv(raw / "jobs.csv")
    times = pl.datetime_range(START, START + timedelta(hours=9), "5m", eager=True)
    pl.DataFrame({"time": times, "node": "n1"}).with_columns(
        power_w=200 + pl.int_range(pl.len()) % 3
    ).write_csv(raw / "telemetry.csv")
    [row] = build(tmp_path / "site", raw).table("placement").filter(app="own").to_dicts()
    assert (row["user_name"], row["basis"], row["threads"]) == ("ann", "predicted", 4)
    assert row["time_s"] == pytest.approx(1800, rel=0.2)
