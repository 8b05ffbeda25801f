"""The holdings of each day: which nodes each job held, and from when to when."""

from collections.abc import Iterable
from datetime import date, timedelta

import polars as pl

from coldaisle.core.tables import CLOCK_OFFSETS, JOBS, UNFINISHED_STATES
from coldaisle.core.tables.job_times import GPU_ADVICE, HELD_UNTIL
from coldaisle.lake.store import Lake

# Every job counts as using at least this share of its cores, because a job that used no CPU time
# still holds memory and does I/O.
_MIN_CPU_USE = 0.05
# Whether a row of `jobs` held any known node. One that finished at an unknown time is left out.
HELD_NODES = (
    pl.col("start_time").is_not_null()
    & (pl.col("end_time").is_not_null() | pl.col("state").is_in(UNFINISHED_STATES).fill_null(True))
    & (pl.col("nodes").list.len() > 0)
)


def accounted_days(lake: Lake, days: Iterable[date]) -> set[date]:
    """Return those of the days whose energy can be charged to jobs.

    They lie between the first and the last day on which jobs held nodes, and their clock is clear.
    """
    # A lake of format 1 does not say which days its jobs have.
    held = {day: jobs for day, jobs in lake.labels(JOBS).items() if jobs.nodes or not jobs.day}
    first = min(held, default=date.max)
    last = max((jobs.until or day for day, jobs in held.items()), default=date.min)
    unclear = lake.read(CLOCK_OFFSETS).filter(~pl.col("is_clear"))["day"]
    return {day for day in days if first <= day <= last} - set(unclear)


def holdings_on(jobs: pl.DataFrame | pl.LazyFrame, *days: date) -> pl.DataFrame:
    """Return the jobs that ran on each `day` of these, with their times clipped to that day.

    `cores_held` and `gpus_held` are per node, `gpu_ids` has an entry for each node or is null,
    `use` is the job's CPU efficiency, `began` is its true start, and `set_mhz` any GPU clock that
    it asked for.
    """
    first, last = pl.col("start_time").dt.date(), HELD_UNTIL.dt.date()
    ran_on = pl.date_ranges(first.clip(min(days)), last.clip(upper_bound=max(days)))
    midnight = pl.col("day").cast(pl.Datetime("us")).dt.replace_time_zone("UTC")
    use = pl.col("cpu_s") / (pl.col("elapsed_s") * pl.col("cpus"))
    gpu_ids, (arm, mhz) = pl.col("gpu_ids").str.split(";"), GPU_ADVICE
    return (
        jobs.lazy()
        .filter(HELD_NODES, first <= max(days), last >= min(days))
        .with_columns(day=ran_on)
        .explode("day")
        .filter(pl.col("day").is_in(days))
        .select(
            "day",
            "job_id",
            "attempt",
            "raw_id",
            "user_name",
            "app",
            "nodes",
            gpu_ids=pl.when(gpu_ids.list.len() == pl.col("nodes").list.len()).then(gpu_ids),
            cores_held=pl.when(pl.col("cpus") > 0).then(
                pl.col("cpus") / pl.col("nodes").list.len()
            ),
            gpus_held=pl.col("gpus") / pl.col("nodes").list.len(),
            use=use.fill_nan(None).clip(_MIN_CPU_USE).fill_null(1),
            set_mhz=pl.when(arm.is_in(["tuned", "own"])).then(mhz),
            began="start_time",
            start=pl.max_horizontal("start_time", midnight),
            end=pl.min_horizontal(HELD_UNTIL, midnight + timedelta(days=1)),
        )
        .filter(pl.col("end") > pl.col("start"))
        .collect()
    )


def by_step(stays: pl.DataFrame, step_s: int) -> pl.DataFrame:
    """Repeat each stay for each step from its `start` to its `end`, with its `seconds` in that."""
    time, start, end, length = pl.col("time"), pl.col("start"), pl.col("end"), f"{step_s}s"
    inside = pl.min_horizontal(end, time.dt.offset_by(length)) - pl.max_horizontal(start, time)
    return (
        stays.with_columns(
            time=pl.datetime_ranges(start.dt.truncate(length), end, length, closed="left")
        )
        .explode("time")
        .with_columns(seconds=inside.dt.total_seconds(fractional=True))
    )
