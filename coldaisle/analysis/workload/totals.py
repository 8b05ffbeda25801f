"""The daily totals of the jobs, and the profiles of users and applications made from them."""

import polars as pl

from coldaisle.core.settings import Workload
from coldaisle.core.tables import JOB_TOTALS, JOBS, UNFINISHED_STATES, WASTE_TOTALS
from coldaisle.core.tables.aggregates import sum_or_null, weighted_mean
from coldaisle.core.tables.job_times import JOB_DAY
from coldaisle.core.tables.rules import select_declared

from ..facility.rates import Rates, cost_and_co2
from .job_energy import CHARGED_J

# In a user's or an application's profile, one GPU counts as this many cores, because it draws about
# as much power.
_CORES_PER_GPU = 32
# Even a job that took no time has this weight.
_LEAST_WEIGHT = 1e-6
_USES = ("cpu_use", "mem_use")
IS_RUNNING = pl.col("end_time").is_null() & pl.col("state").is_in(UNFINISHED_STATES).fill_null(True)
# A running job whose record does not say how long it has run.
IS_OPEN = IS_RUNNING & pl.col("elapsed_s").is_null()


def with_costs(jobs: pl.DataFrame, rates: Rates) -> pl.DataFrame:
    """Add `kwh`, `cost` and `co2_kg` to jobs that are joined to `job_energy`."""
    ended = pl.coalesce("end_time", pl.col("start_time") + pl.duration(seconds="elapsed_s"))
    priced = rates.with_means(jobs, pl.col("start_time"), ended)
    kwh = CHARGED_J / 3.6e6
    return priced.with_columns(kwh=kwh, **cost_and_co2(kwh))


def job_totals(jobs: pl.DataFrame, settings: Workload) -> pl.DataFrame:
    """Return `job_totals`. `jobs` must be joined to `job_profiles`, and come from `with_costs`."""
    start, weight, cpus = pl.col("start_time"), pl.col("weight"), pl.col("cpus")
    last = pl.coalesce("end_time", start)
    hours = pl.when(IS_OPEN, start.is_not_null()).then(1).otherwise(pl.col("elapsed_s") / 3600)
    size = cpus.fill_null(1) + _CORES_PER_GPU * pl.col("gpus").fill_null(0)
    node_s = (
        pl.col("elapsed_s")
        * pl.col("nodes").list.len().fill_null(1).clip(1)
        * pl.col("end_time").is_not_null()
    )
    totals = (
        jobs.with_columns(
            JOB_DAY, started=start.is_not_null(), running_since=pl.when(IS_OPEN).then(start)
        )
        .with_columns(
            weight=(hours * size + _LEAST_WEIGHT * ~IS_OPEN)
            * _fading(last.max().over(JOB_TOTALS.key) - last, settings),
            core_hours=hours * cpus,
            gpu_hours=pl.when(pl.col("gpus") > 0).then(hours * pl.col("gpus")),
            other_hours=pl.when(cpus.is_null()).then(hours),
            ended_node_s=node_s,
            covered_node_s=node_s * pl.col("coverage").fill_null(0),
            last_seen=last,
        )
        .group_by(JOB_TOTALS.key)
        .agg(
            sum_or_null(
                pl.col("core_hours", "gpu_hours", "other_hours", "kwh", "cost", "co2_kg", "weight")
            ),
            pl.sum("ended_node_s", "covered_node_s"),
            pl.max("last_seen"),
            weighted_mean(pl.col(_USES), weight),
            (pl.col(_USES).is_not_null() * weight).sum().name.suffix("_weight"),
            jobs=pl.len(),
            first_start=start.min(),
            last_start=start.max(),
        )
    )
    return select_declared(JOB_TOTALS, totals)


def waste_totals(waste: pl.DataFrame, jobs: pl.DataFrame) -> pl.DataFrame:
    """Return `waste_totals`, from rows of `job_waste` and their jobs."""
    totals = (
        waste.join(jobs.select(*JOBS.key, JOB_DAY, "user_name"), JOBS.key)
        .group_by(WASTE_TOTALS.key)
        .agg(sum_or_null(pl.col("wasted_kwh", "^.*_(cost|hours)$")), jobs=pl.len())
    )
    return select_declared(WASTE_TOTALS, totals)


def up_to(totals: pl.DataFrame, newest: pl.Expr) -> pl.DataFrame:
    """Return `job_totals` with the running jobs counted up to the time `newest`."""
    so_far = (newest - pl.col("running_since")).dt.total_seconds() / 3600
    least = _LEAST_WEIGHT * pl.col("jobs") / pl.col("weight").clip(_LEAST_WEIGHT)
    return totals.with_columns(
        pl.col("^.*_hours$") * so_far.fill_null(1),
        pl.col("^.*weight$") * (so_far + least).fill_null(1),
    )


def label_owners(totals: pl.DataFrame, owner: str, settings: Workload) -> pl.DataFrame:
    """Summarise `job_totals` by user or application, and give each one an intensity.

    `owner` is the column to group by. The intensity is the label with the most core-hours, where
    recent jobs count for more. `confidence` is that label's share of the total weight.
    """
    last, weight = pl.col("last_seen"), pl.col("weight")
    totals = (
        up_to(totals, last.max())
        .drop_nulls(owner)
        .with_columns(pl.col("^.*weight$") * _fading(last.max().over(owner) - last, settings))
    )
    labels = (
        totals.drop_nulls(["intensity", "weight"])
        .group_by(owner, "intensity")
        .agg(weight.sum())
        .with_columns(confidence=(weight / weight.sum().over(owner)).fill_nan(None))
        .sort(-pl.col("confidence").round(9), "intensity")
        .unique(owner, keep="first")
    )
    sums = totals.group_by(owner).agg(
        *(weighted_mean(pl.col(use), pl.col(f"{use}_weight")) for use in _USES),
        pl.sum("jobs"),
        core_hours=pl.sum("core_hours") + pl.sum("other_hours"),
        gpu_hours=sum_or_null(pl.col("gpu_hours")),
        energy_kwh=sum_or_null(pl.col("kwh")),
        coverage=(pl.sum("covered_node_s") / pl.sum("ended_node_s")).fill_nan(None),
    )
    found = sums.join(labels, owner, "left", validate="1:1")
    return found.with_columns(pl.col("intensity").fill_null("unknown"))


def _fading(age: pl.Expr, settings: Workload) -> pl.Expr:
    """Return the share of its weight that a job of this age still has."""
    return 0.5 ** (age.dt.total_seconds(fractional=True) / 86_400 / settings.half_life_days)
