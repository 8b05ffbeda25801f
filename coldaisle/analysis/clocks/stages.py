"""The stage that advises on GPU clocks."""

from datetime import date, timedelta

import polars as pl

from coldaisle.core.settings import Settings
from coldaisle.core.tables import (
    CLOCK_ADVICE,
    CLOCK_TRIALS,
    INVENTORY,
    JOB_ENERGY,
    JOB_GPU_DAYS,
    JOBS,
    SWEEPS,
)
from coldaisle.lake.access import Tables

from ..stage import Frames, stage
from .advice import app_profiles, clock_advice, observations
from .predictor import Observation
from .profiles import profiled_jobs
from .trials import clock_trials


def profiled_days(tables: Tables, length: int) -> list[date]:
    """Return the days with profiles of jobs, back to `length` days before the newest."""
    days = [day for day in tables.days(JOB_GPU_DAYS) if tables.count(JOB_GPU_DAYS, [day])]
    return [day for day in days if day > days[-1] - timedelta(days=length)]


def learnt(
    tables: Tables, settings: Settings
) -> tuple[pl.DataFrame, pl.DataFrame, dict[str | None, list[Observation]]] | None:
    """Return the applications' profiles, their trials and the observations, if any job has GPUs."""
    if not (days := profiled_days(tables, settings.edp.lookback_days)):
        return None
    jobs = profiled_jobs(tables, days)
    apps = app_profiles(jobs, (days[-1] - days[0]).days + 1)
    trials = clock_trials(jobs, settings.edp.max_slowdown)
    return apps, trials, observations(apps, trials, tables.read(SWEEPS))


@stage(
    writes=[CLOCK_ADVICE, CLOCK_TRIALS],
    reads=[JOB_GPU_DAYS, JOBS, JOB_ENERGY, INVENTORY, SWEEPS],
    sections=["edp"],
)
def gpu_clocks(tables: Tables, settings: Settings) -> Frames:
    """Judge the trials of GPU clocks, and choose each application's clock."""
    if not (found := learnt(tables, settings)):
        return [CLOCK_ADVICE.empty(), CLOCK_TRIALS.empty()]
    return [clock_advice(*found, settings.edp.max_slowdown), CLOCK_TRIALS.conform(found[1])]
