"""Energy over any span of time, by job and by whoever pays for it."""

from dataclasses import dataclass
from datetime import datetime, timedelta

import polars as pl

from coldaisle.core.days import days_between, midnight
from coldaisle.core.settings import Settings
from coldaisle.core.tables import (
    ENERGY_LEDGER,
    GPU_JOBS,
    INVENTORY,
    JOB_DAYS,
    JOB_ENERGY,
    JOB_WASTE,
    JOBS,
    LEDGER_STEPS,
    NODE_STEPS,
    TIME,
)
from coldaisle.core.tables.aggregates import sum_or_null
from coldaisle.lake.access import Tables
from coldaisle.lake.store import Lake

from ..facility.rates import Rates, cost_and_co2
from ..lookback import recent_job_days
from .holdings import accounted_days, holdings_on
from .job_energy import CHARGED_J
from .ledger import split_energy
from .totals import IS_OPEN

_DAY = timedelta(days=1)


@dataclass(frozen=True)
class EnergyUse:
    """The energy that was used in a span of time.

    `ledger` has a row of `energy_ledger` for each day. `steps` is `ledger_steps`, with each step's
    rates. `jobs` comes from `job_energy_between`, with each job's `cost` and `co2_kg`, and `waste`
    from `waste_between`. `coverage` is the share of the span that has power readings.
    `waste_known` is false if nothing says how the jobs ended or what they used.
    """

    ledger: pl.DataFrame
    steps: pl.DataFrame
    jobs: pl.DataFrame
    waste: pl.DataFrame
    coverage: float
    waste_known: bool


def energy_between(lake: Lake, settings: Settings, start: datetime, end: datetime) -> EnergyUse:
    """Return the ledger and each job's energy from `start` up to `end`.

    Whole UTC days come from the stored ledger. It cannot say how much of a job's energy fell before
    a given hour, so a day that the span cuts is worked out from its steps. A month in local time
    has two.
    """
    accounted = accounted_days(lake, days := days_between(start, end))
    started = lake.days_with_jobs(days[0], days[-1])
    jobs = lake.read(JOBS, started).filter((pl.col("end_time") > start).fill_null(True))
    jobs = with_time_so_far(jobs, lake)
    whole = [day for day in days if start <= midnight(day) <= end - _DAY]
    rows = [[lake.read(table, whole) for table in (JOB_DAYS, ENERGY_LEDGER, LEDGER_STEPS)]]
    for day in sorted(set(days) - set(whole)):
        holdings = holdings_on(lake.scan(JOBS, started), day) if day in accounted else None
        inputs = lake.read_day(NODE_STEPS, day), holdings, lake.read(INVENTORY), settings.workload
        rows.append([*split_energy(*inputs, lake.read(GPU_JOBS, [day]), (start, end))])
    shares, ledger, steps = (pl.concat(frames) for frames in zip(*rows, strict=True))
    jobs = job_energy_between(jobs, shares, lake.read(JOB_ENERGY, started), start, end)
    rates, time = Rates.of(lake, settings), pl.col("time")
    jobs = rates.with_means(
        jobs, pl.max_horizontal("start_time", start), pl.min_horizontal("end_time", end)
    ).with_columns(**cost_and_co2(pl.col("kwh")))
    return EnergyUse(
        ledger.sort("day"),
        rates.with_means(steps.sort("time"), time, time + pl.duration(seconds="step_s")),
        jobs,
        waste_between(jobs, lake.read(JOB_WASTE, started)),
        min(float(ledger["coverage"].sum()) / ((end - start) / _DAY), 1),
        any(map(pl.Series.count, (*jobs["state", "cpu_s"], *shares["cpu_most", "gpu_most"]))),
    )


def newest_job_time(tables: Tables) -> pl.Expr:
    """Return the time up to which running jobs count: the last start or end of any job."""
    recent = tables.scan(JOBS, recent_job_days(tables))
    return pl.lit(recent.select(pl.coalesce("end_time", "start_time").max()).collect().item(), TIME)


def with_time_so_far(jobs: pl.DataFrame, tables: Tables) -> pl.DataFrame:
    """Add `running_until` for the running jobs whose records do not say how long they have run."""
    return jobs.with_columns(running_until=pl.when(IS_OPEN).then(newest_job_time(tables)))


def waste_between(jobs: pl.DataFrame, waste: pl.DataFrame) -> pl.DataFrame:
    """Join `job_waste` to the result of `job_energy_between`, keeping the part inside the span."""
    by_energy = (pl.col("kwh") / pl.col("whole_kwh")).fill_nan(0)
    by_time = (pl.col("hours") * 3600 / pl.col("elapsed_s")).fill_nan(0).clip(0, 1).fill_null(1)
    of_energy = pl.col("wasted_cost").fill_null(0)
    return waste.join(jobs, JOBS.key, validate="m:1").with_columns(
        pl.col("wasted_kwh", "wasted_cost", "wasted_co2_kg") * by_energy,
        pl.col("wasted_hours", "core_hours", "gpu_hours") * by_time,
        (pl.col("total_cost") - of_energy) * by_time + (of_energy * by_energy).fill_null(0),
    )


def job_energy_between(
    jobs: pl.DataFrame,
    shares: pl.DataFrame,
    energy: pl.DataFrame,
    start: datetime,
    end: datetime,
) -> pl.DataFrame:
    """Return the `with_time_so_far` jobs that ran in a span, with their energy and hours in it.

    The added columns are `kwh`, `node_hours`, `core_hours`, `gpu_hours`, and `known_hours`: the
    node-hours for which energy is known. `whole_kwh` is the whole job's. `shares` holds the rows
    of `job_days` for exactly this span. Energy that the scheduler reported is spread evenly over
    the job's run time, and a job's mean power fills the gaps in its readings, so that its spans
    add up to its `energy_j`.
    """
    began = pl.col("start_time")
    ended = pl.coalesce("end_time", began + pl.duration(seconds="elapsed_s"))
    until = pl.coalesce(ended, "running_until")
    seconds = (pl.min_horizontal(until, end) - pl.max_horizontal(began, start)).dt.total_seconds()
    reported = energy.select(
        *JOBS.key,
        reported_j=pl.when(method="reported").then("energy_j"),
        whole_kwh=CHARGED_J / 3.6e6,
        filling_j=pl.when(pl.col("metered_j") < pl.col("energy_j")).then("energy_j"),
    )
    sums = shares.group_by(JOBS.key).agg(pl.col("energy_j", "covered_s").sum())
    hours, width = pl.col("hours"), pl.col("nodes").list.len().fill_null(0).clip(1)
    spread = pl.col("reported_j") * seconds / (ended - began).dt.total_seconds()
    gaps_s = (seconds - pl.col("covered_s").fill_null(0) / width).clip(0)
    filled = pl.col("filling_j") * gaps_s / (ended - began).dt.total_seconds()
    filled += pl.col("energy_j").fill_null(0)
    return (
        jobs.filter(began < end, (ended > start).fill_null(True))
        .join(sums, JOBS.key, "left", validate="1:1")
        # A job with no known end is not taken to run for ever after the last news of it.
        .filter(ended.is_not_null() | (began >= start) | pl.col("covered_s").is_not_null())
        .join(reported, JOBS.key, "left", validate="1:1")
        .with_columns(
            # Any other job with no known end counts for as long as its nodes have readings.
            hours=pl.when(until.is_null())
            .then(pl.col("covered_s") / width)
            .otherwise(seconds.clip(0))
            / 3600,
            kwh=pl.coalesce(spread.fill_nan(None), filled, "energy_j") / 3.6e6,
        )
        .with_columns(
            node_hours=hours * width,
            core_hours=hours * pl.col("cpus"),
            gpu_hours=pl.when(pl.col("gpus") > 0).then(hours * pl.col("gpus")),
            known_hours=pl.when(pl.col("reported_j").is_not_null())
            .then(hours * width)
            .otherwise(pl.col("covered_s").fill_null(0) / 3600),
        )
    )


def totals(jobs: pl.DataFrame, owner: str) -> pl.DataFrame:
    """Sum the result of `job_energy_between` by the column `owner`, with the most energy first."""
    kwh = pl.col("kwh")
    return (
        jobs.group_by(name=owner)
        .agg(
            sum_or_null(pl.col("kwh", "cost", "co2_kg", "gpu_hours")),
            pl.sum("core_hours"),
            jobs=pl.len(),
            coverage=(pl.sum("known_hours") / pl.sum("node_hours")).fill_nan(None).clip(0, 1),
        )
        .sort(-kwh, -pl.col("core_hours"), "name", nulls_last=True)
    )
