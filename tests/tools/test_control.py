"""Tests of the controllers on simulated systems, and of fitting their models."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from coldaisle.analysis.edp.candidates import settings_grid
from coldaisle.analysis.edp.cap_curve import CapCurve
from coldaisle.analysis.edp.objective import Goal, Objective
from coldaisle.synthetic.plants import (
    CLUSTER_CAP_CURVES,
    HIGHEST_CAP_W,
    LOWEST_CAP_W,
    BatchSystem,
    CappedProgram,
    PlantSample,
)
from coldaisle.tools.control.harvest import LoadModel, harvest
from coldaisle.tools.control.malleable import adapt
from coldaisle.tools.control.pi import PiController
from coldaisle.tools.control.power import (
    CappedMachine,
    default_cap_curve,
    hold_budget,
    hold_progress,
)
from tests.support import build, coldaisle, public_data

CURVE_PARAMETERS = ("a", "b", "alpha", "beta", "k_l")


def capped_machine(plant):
    return CappedMachine(plant.samples(), plant.set_cap, LOWEST_CAP_W, HIGHEST_CAP_W)


def run_identify(path, rows=None):
    """Write any `rows` to `path`, and return the models that `control identify` fits to it."""
    if rows is not None:
        pl.DataFrame(rows).write_csv(path)
    return json.loads(coldaisle("control", "identify", path, "--format=json").out)


@pytest.mark.parametrize("cluster", CLUSTER_CAP_CURVES)
@pytest.mark.parametrize("epsilon", [0.05, 0.1, 0.25, 0.5])
def test_progress_settles_without_oscillation_even_if_the_gain_is_off(cluster, epsilon):
    true = CapCurve(*CLUSTER_CAP_CURVES[cluster])
    for curve in (
        *(replace(true, alpha=true.alpha * factor) for factor in (0.7, 1, 1.3)),
        default_cap_curve(HIGHEST_CAP_W),
    ):
        noisy, quiet = CappedProgram(cluster, 300), CappedProgram(cluster, 300, noise=0)
        steps = list(hold_progress(capped_machine(noisy), epsilon, curve, 1))
        wanted = (1 - epsilon) * np.median([step["measured"] for step in steps[1:11]])
        assert np.mean(noisy.truth[150:]) == pytest.approx(wanted, rel=0.005)
        assert np.std(noisy.truth[150:]) < 0.02 * wanted
        list(hold_progress(capped_machine(quiet), epsilon, curve, 1))
        assert np.diff(quiet.truth).max() < 1e-3 * wanted, "progress must fall and never rebound"
        assert quiet.truth[150] == pytest.approx((1 - epsilon) * quiet.truth[0], rel=0.02)


def test_a_long_time_at_the_limit_causes_no_integral_windup():
    pi = PiController(0.1, 0.5, 0)
    assert [pi.step(1, 1, 0, 2) for _ in range(100)][-1] == 2
    assert pi.step(-1, 1, 0, 2) < 2


def test_the_cap_is_lifted_when_heartbeats_stop():
    readings = [PlantSample(n, 20 if n <= 20 else None, 90) for n in range(1, 31)]
    steps = list(
        hold_progress(
            CappedMachine(readings, lambda _: None, 40, 120), 0.3, default_cap_curve(120), 1
        )
    )
    assert steps[21]["power_cap_w"] < 100
    assert (steps[-1]["power_cap_w"], steps[-1]["state"]) == (120, "silent")


def test_a_carbon_budget_is_held_when_carbon_intensity_rises():
    plant, prices = CappedProgram("dahu", 2000), [1.0] * 300 + [1.5] * 5000
    steps = list(hold_budget(capped_machine(plant), 54_000, 600, iter(prices).__next__, 1))[:600]
    assert np.dot([step["power_w"] for step in steps], prices[:600]) == pytest.approx(
        54_000, rel=0.01
    )
    assert steps[500]["power_cap_w"] < 0.75 * steps[250]["power_cap_w"]


def test_identification_recovers_known_parameters(tmp_path):
    rows = [
        dict(zip(("progress_hz", "power_w"), CappedProgram(name).steady_state(cap), strict=True))
        | {"app": name, "power_cap_w": cap}
        for name in CLUSTER_CAP_CURVES
        for cap in range(40, 121, 10)
    ]
    for found in run_identify(tmp_path / "caps.csv", rows):
        assert [found[name] for name in CURVE_PARAMETERS] == pytest.approx(
            CLUSTER_CAP_CURVES[found["app"]], rel=1e-3
        )
        assert found["error_pct"] < 0.01 < found["baseline_error_pct"]


def test_a_step_trace_gives_the_lag_too(tmp_path):
    plant, rows = CappedProgram("gros", 60, noise=0.01), []
    for number, (time, progress, power) in enumerate(plant.samples(0.1)):
        plant.set_cap([120, 50, 90, 40, 70][number // 20 % 5])
        rows.append(
            {"time_s": time, "power_cap_w": plant.cap_w, "power_w": power, "progress_hz": progress}
        )
    (found,) = run_identify(tmp_path / "steps.csv", rows)
    assert [found[name] for name in (*CURVE_PARAMETERS, "tau_s")] == pytest.approx(
        [*CLUSTER_CAP_CURVES["gros"], 0.33], rel=0.03
    )


def test_the_harvesting_model_is_identified(tmp_path):
    jobs, load = [0, 30, 10, 50] * 10, [0.5]
    for count in jobs[:-1]:
        load.append(0.6 * load[-1] + 0.05 * count + 0.2)
    (found,) = run_identify(tmp_path / "load.csv", {"jobs": jobs, "load": load})
    assert (found["a"], found["b"], found["error"]) == pytest.approx((0.6, 0.05, 0), abs=1e-9)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n1,2\n", "power_cap_w"),
        ("app,power_cap_w,power_w,progress_hz\na,40,40,1\na,50,x,2\n", "line 3 is left out"),
        ("jobs,load\n1,2\n", "a change in the number of jobs"),
    ],
)
def test_a_file_that_gives_no_model_is_explained(tmp_path, text, message):
    (tmp_path / "f.csv").write_text(text)
    assert message in coldaisle("control", "identify", tmp_path / "f.csv", code=1).err


def test_unseen_caps_of_zeus_are_predicted_within_4_percent():
    found = pl.DataFrame(run_identify(public_data("sweeps/zeus.csv")))
    assert found["error_pct"].mean() < 4


def test_the_placement_table_gets_the_cap_for_epsilon(tmp_path):
    plant = CappedProgram("gros")
    runs = [(cap, *plant.steady_state(cap)) for cap in range(40, 121, 20)]
    pl.DataFrame(
        {
            "app": "stream",
            "power_cap_w": cap,
            "time_s": 1000 / rate,
            "energy_j": 1000 * watts / rate,
        }
        for cap, rate, watts in runs
    ).write_csv(tmp_path / "sweeps.csv")
    cap = (
        build(tmp_path / "site", tmp_path / "sweeps.csv").table("placement")["epsilon_cap_w"].item()
    )
    assert (
        plant.steady_state(cap - 1)[0]
        < plant.steady_state(120)[0] / 1.1
        <= plant.steady_state(cap)[0]
    )


@pytest.mark.parametrize(("steps", "overshoot"), [(6, 0), (12, 0), (12, 0.2), (30, 0.05)])
def test_harvesting_meets_its_settling_time_and_overshoot_after_a_step(steps, overshoot):
    system = BatchSystem([0] * 100 + [3000] * 100, size=8000, b=0.001)
    pi = LoadModel(system.a, system.b).controller(steps, overshoot)
    deviation = np.array(
        [step["measured"] - 15 for step in harvest(system.loads(), system, 15, pi, 0)]
    )
    assert max(deviation[:100]) <= 15 * (overshoot + 0.001)
    assert np.abs(deviation[100 + steps :]).max() <= 0.021 * deviation[100:].max()
    assert -deviation[100:].min() <= (overshoot + 0.001) * deviation[100:].max()


def test_looking_ahead_cuts_killed_work():
    def run(horizon_s):
        system = BatchSystem(
            [0] * 300, 20, 8, [(n, 10, range(n % 7, 12)) for n in range(23, 300, 37)]
        )
        list(
            harvest(
                system.loads(), system, 4, LoadModel(system.a, system.b).controller(8, 0), horizon_s
            )
        )
        return system

    without_look_ahead, with_look_ahead = run(0), run(8 * 30)
    assert with_look_ahead.killed_steps == 0 < without_look_ahead.killed_steps
    assert with_look_ahead.done_steps > 0.9 * without_look_ahead.done_steps


def test_a_malleable_job_gets_a_good_setting_in_each_of_two_phases():
    setting = {}

    def response(cores, mhz, computing):
        rate = cores * mhz / 2000 if computing else min(cores, 4) / (1 + cores / 40)
        return rate, 60 + 8 * cores * (mhz / 2000) ** 2

    def samples():
        for n in range(1, 61):
            yield PlantSample(n, *response(setting["threads"], setting["freq_mhz"], n <= 30))

    settings = settings_grid(None, {"threads": range(1, 17), "freq_mhz": [1200, 1600, 2000, 2400]})
    steps = list(adapt(samples(), setting.update, settings, Objective(Goal.WEIGHTED, 1), 6))
    for step, computing in ((steps[29], True), (steps[-1], False)):
        joules = {
            key: np.divide(*response(*key, computing)[::-1])
            for key in settings["threads", "freq_mhz"].rows()
        }
        assert step["state"] == "holding"
        assert joules[step["cores"], step["freq_mhz"]] < 1.15 * min(joules.values())


def test_a_task_that_ends_while_the_scheduler_is_asked_is_not_counted_twice():
    class FourNodes:
        """A full partition, on which one task ends after each question."""

        active = 4

        def counts(self):
            self.active -= 1
            return self.active + 1, 10

        def slots(self, horizon_s):
            self.active -= 1
            return ["n"] * (4 - self.active - 1)

        def launch(self, nodes):
            self.active += len(nodes)

    [row] = harvest([(0, 0.0)], FourNodes(), 100, PiController(1, 1, 0), 0)
    assert row["jobs"] <= 4
