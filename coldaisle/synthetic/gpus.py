"""The power, clock and temperature of each GPU of the 8-GPU nodes, minute by minute.

A GPU runs at the highest clock that keeps it under both its power cap and its slowdown temperature.
The GPUs of one job wait for the slowest of them, and draw less power while they wait. Clocks and
speeds are shares of those at the top clock. The GPUs are numbered through, node after node.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl

from .fleet import H100, IS_H100
from .health import BADLY_COOLED, FAULT, GPU_LOST, Health
from .jobs import MINUTES_PER_DAY, on_day
from .water import Water

TOP_MHZ = 1980
IDLE_MHZ = 345
_CAP_W = 700
_SLOWDOWN_C = 87
# The power of an idle GPU, of one that is ready to work at its top clock, and of one that is lost.
_IDLE_W, _READY_W, _LOST_W = 70, 120, 25
# The thermal resistance between a healthy GPU and the air, at full airflow.
_C_PER_W = 0.055
# At its full flow of water, a cold plate has this share of that resistance.
_PLATE_SHARE = 0.65
# GPUs 4 to 7 stand behind 0 to 3. At full airflow, each watt in front warms their air this much.
_PREHEAT_C_PER_W = 0.008
# The typical temperature of the air that reaches a GPU.
_TYPICAL_AIR_C = 22
# The share of the gap to its steady value that a GPU's temperature closes in one minute.
_RESPONSE = 0.4
# A job spends this share of its minutes on a checkpoint or on loading data, and does little then.
_PAUSE_SHARE = 0.03
# Switching power grows with the clock and the square of the voltage. The voltage follows the clock
# down to a floor. These two arrays tabulate that curve.
_CLOCKS = np.linspace(IDLE_MHZ / TOP_MHZ, 1, 110)
_SWITCHING = _CLOCKS * np.maximum(_CLOCKS, 0.68) ** 2


class App(NamedTuple):
    """How an application uses a GPU."""

    switching_w: float  # The power that it would add at the top clock, if there were no cap.
    utilisation: float
    clock_bound: float  # The share of its time that stretches when the clock falls.


_APPS = {
    "pretrain": App(830, 1.0, 0.9),
    "finetune": App(610, 0.95, 0.85),
    "openmm": App(420, 0.9, 0.8),
    "inference": App(260, 0.6, 0.55),
    "jupyter": App(60, 0.15, 0.2),
}


def speed_at(clock: np.ndarray, clock_bound: np.ndarray | float) -> np.ndarray:
    """Return a program's speed at a clock, if `clock_bound` of its time depends on the clock."""
    return np.asarray(1 / (1 + clock_bound * (1 / clock - 1)))


def _clock_within(limit_w: np.ndarray | float, switching_w: np.ndarray | float) -> np.ndarray:
    """Return the highest clock at which a working GPU stays within a power limit."""
    allowed = (limit_w - _READY_W) / np.maximum(switching_w, 1)
    return np.asarray(np.interp(allowed, _SWITCHING, _CLOCKS))


@dataclass
class GpuDay:
    """One day of the GPUs without noise. Each array has a row per minute and a column per GPU."""

    job_id: np.ndarray  # The job that holds the GPU, or 0.
    team: np.ndarray  # A small number that the working GPUs of one job share, or 0 if it is idle.
    utilisation: np.ndarray
    clock_bound: np.ndarray
    base_w: np.ndarray
    switching_w: np.ndarray
    c_per_w: np.ndarray
    capped_clock: np.ndarray  # The clock that the power cap alone would allow.
    # `Gpus.step` fills in the rest. `clock` is the clock while the GPU computes, and `waiting` is
    # the share of the minute in which it waits for a slower GPU.
    clock: np.ndarray = field(init=False)
    waiting: np.ndarray = field(init=False)
    power_w: np.ndarray = field(init=False)
    temp_c: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        self.clock, self.waiting, self.power_w, self.temp_c = np.zeros((4, *self.team.shape))

    def job_energy(self) -> pl.DataFrame:
        """Return the energy that each job's GPUs used."""
        ids = np.unique(self.job_id[self.job_id > 0])
        joules = 60 * np.bincount(self.job_id.ravel(), self.power_w.ravel())[ids]
        return pl.DataFrame({"job_id": ids.astype(np.uint32), "energy_j": joules})


class Gpus:
    """All GPUs of the 8-GPU nodes. Call `begin_day`, and then `step` for each of its minutes."""

    _day: GpuDay

    def __init__(self, jobs: pl.DataFrame, health: Health) -> None:
        self.hosts = health.gpu_hosts
        self._health = health
        self._rng = rng = np.random.default_rng(health.seed)
        size = len(self.hosts) * H100.gpus
        self._silicon, self._mounting = rng.normal(1, 0.035, (2, size))
        self._temp_c, self._power_w = np.full(size, 26.0), np.full(size, float(_IDLE_W))
        jobs = jobs.filter(IS_H100)
        # The jobs of one application differ in power too, because their inputs differ.
        self._jobs = jobs.with_columns(heaviness=rng.normal(1, 0.06, len(jobs)))

    def begin_day(self, day: int) -> GpuDay:
        """Lay out one day's jobs and faults, and return the day that `step` will fill in."""
        shape = (MINUTES_PER_DAY, len(self._temp_c))
        job_id, team = np.zeros((2, *shape), int)
        switching_w, utilisation, clock_bound = np.zeros((3, *shape))
        for number, job in enumerate(on_day(self._jobs, day).iter_rows(named=True), 1):
            minutes, length = slice(job["start"], job["end"]), (job["end"] - job["start"], 1)
            first_gpus = H100.gpus * self.hosts.searchsorted(job["hosts"])
            held = first_gpus[:, None] + job["gpu_ids"]
            job_id[minutes, held.ravel()] = job["job_id"]
            working = minutes, held[:, : job["gpus"]].ravel()
            app = _APPS[job["app"]]
            # All GPUs of a job go through its phases together.
            paused = self._rng.random(length) < _PAUSE_SHARE
            effort = np.where(paused, 0.05, self._rng.normal(1, 0.04, length))
            team[working] = number
            switching_w[working] = app.switching_w * job["heaviness"] * effort
            utilisation[working] = np.minimum(app.utilisation * effort, 1)
            clock_bound[working] = app.clock_bound * np.minimum(effort, 1)
        switching_w *= self._silicon
        lost = self._health.on_gpus(day, GPU_LOST | (FAULT == "down")) > 0
        clock_loss = self._health.on_gpus(day, BADLY_COOLED, pl.col("clock_loss"))
        self._day = GpuDay(
            job_id,
            team,
            utilisation,
            clock_bound,
            base_w=np.select([lost, team > 0], [_LOST_W, _READY_W], _IDLE_W * self._silicon),
            switching_w=switching_w,
            c_per_w=np.where(clock_loss > 0, _bad_c_per_w(clock_loss), _C_PER_W * self._mounting),
            capped_clock=_clock_within(_CAP_W, switching_w),
        )
        return self._day

    def fan_target(self) -> np.ndarray:
        """Return the fan speed that each node's hottest GPU asks for."""
        return np.asarray(0.4 + (self._temp_c.reshape(-1, H100.gpus).max(axis=1) - 45) / 65)

    def step(
        self, minute: int, inlet_c: np.ndarray, flow: np.ndarray, water: Water | None
    ) -> np.ndarray:
        """Simulate a minute in the fleet's air or water. Return the GPUs' power in each node."""
        day, temp_c = self._day, self._temp_c
        flow = flow[self.hosts].repeat(H100.gpus)
        in_front_w = np.zeros((len(self.hosts), 2, H100.gpus // 2))
        in_front_w[:, 1] = self._power_w.reshape(in_front_w.shape)[:, 0]
        air_c = inlet_c[self.hosts].repeat(H100.gpus) + _PREHEAT_C_PER_W * in_front_w.ravel() / flow
        c_per_w = day.c_per_w[minute] + _C_PER_W * (1 / flow - 1) / 3
        if water:
            air_c, resistance = (values.repeat(H100.gpus) for values in water.at_chips(minute))
            c_per_w = day.c_per_w[minute] + _C_PER_W * (_PLATE_SHARE * resistance - 1)
        # At this power, the GPU would end the minute exactly at its slowdown temperature.
        bearable_w = (temp_c + (_SLOWDOWN_C - temp_c) / _RESPONSE - air_c) / c_per_w
        clock = _clock_within(np.minimum(bearable_w, _CAP_W), day.switching_w[minute])
        speed, team = speed_at(clock, day.clock_bound[minute]), day.team[minute]
        pace = np.ones(team.max() + 1)
        np.minimum.at(pace, team, speed)
        computing = pace[team] / speed
        switching_w = day.switching_w[minute] * np.interp(clock, _CLOCKS, _SWITCHING)
        self._power_w = day.base_w[minute] + switching_w * computing
        temp_c += _RESPONSE * (air_c + c_per_w * self._power_w - temp_c)
        day.clock[minute], day.waiting[minute] = clock, 1 - computing
        day.power_w[minute], day.temp_c[minute] = self._power_w, temp_c
        return np.asarray(self._power_w.reshape(-1, H100.gpus).sum(axis=1))


def _bad_c_per_w(clock_loss: np.ndarray) -> np.ndarray:
    """Return the thermal resistance at which the heaviest application loses this much clock."""
    switching_w = _APPS["pretrain"].switching_w
    clock = _clock_within(_CAP_W, switching_w) * (1 - clock_loss)
    power_w = _READY_W + switching_w * np.interp(clock, _CLOCKS, _SWITCHING)
    return np.asarray((_SLOWDOWN_C - _TYPICAL_AIR_C) / power_w)
