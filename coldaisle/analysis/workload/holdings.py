"""The holdings of each day: which nodes each job held, and from when to when."""

from collections.abc import Sequence
from datetime import date

import polars as pl

from coldaisle.core.tables import TIME, UNFINISHED_STATES

# Every job counts as using at least this share of its cores, because a job that used no CPU time
# still holds memory and does I/O.
_MIN_CPU_USE = 0.05
# Whether a row of `jobs` held any known node. One that finished at an unknown time is left out.
HELD_NODES = (
    pl.col("start_time").is_not_null()
    & (pl.col("end_time").is_not_null() | pl.col("state").is_in(UNFINISHED_STATES).fill_null(True))
    & (pl.col("nodes").list.len() > 0)
)
# When it gave them back. A running job holds its nodes for its elapsed time. If that is unknown,
# the job holds them until its time limit, or indefinitely if it has no limit.
_HELD_S = pl.coalesce("elapsed_s", "time_limit_s", 1e9).clip(0, 1e9).cast(pl.Int64)
HELD_UNTIL = pl.coalesce("end_time", pl.col("start_time") + pl.duration(seconds=_HELD_S))


def holdings_by_day(
    jobs: pl.DataFrame | pl.LazyFrame, days: Sequence[date]
) -> dict[date, pl.DataFrame]:
    """Return the jobs that ran on each of the sorted `days`, with their times clipped to the day.

    `cores_held` and `gpus_held` are per node, `gpu_ids` has an entry for each node or is null,
    `use` is the job's CPU efficiency, and `began` is its true start. Days before the first job or
    after the last are left out, because the accounting does not cover them.
    """
    start, end, day = pl.col("start"), pl.col("end"), pl.col("day")
    use = pl.col("cpu_s") / (pl.col("elapsed_s") * pl.col("cpus"))
    gpu_ids = pl.col("gpu_ids").str.split(";")
    spans = (
        jobs.lazy()
        .filter(HELD_NODES)
        .select(
            "job_id",
            "attempt",
            "raw_id",
            "nodes",
            gpu_ids=pl.when(gpu_ids.list.len() == pl.col("nodes").list.len()).then(gpu_ids),
            cores_held=pl.when(pl.col("cpus") > 0).then(
                pl.col("cpus") / pl.col("nodes").list.len()
            ),
            gpus_held=pl.col("gpus") / pl.col("nodes").list.len(),
            use=use.fill_nan(None).clip(_MIN_CPU_USE, 1).fill_null(1),
            began="start_time",
            start="start_time",
            end=HELD_UNTIL,
        )
        .collect()
    )
    if spans.is_empty() or not days:
        return {}
    calendar = pl.Series(days)
    first = calendar.search_sorted(spans["start"].dt.date(), "left")
    after = calendar.search_sorted(spans["end"].dt.date(), "right")
    midnight = day.cast(pl.Datetime("us")).dt.replace_time_zone("UTC").cast(TIME)
    clipped = (
        spans.with_columns(day=pl.int_ranges(first, after))
        .explode("day")
        .with_columns(day=pl.lit(calendar).gather(day))
        .with_columns(
            pl.max_horizontal(start, midnight),
            pl.min_horizontal(end, midnight + pl.duration(days=1)),
        )
        .filter(end > start)
    )
    by_day = clipped.partition_by("day", as_dict=True)
    covered_days = calendar.filter(
        calendar.is_between(spans["start"].dt.date().min(), spans["end"].dt.date().max())
    )
    return {day: by_day.get((day,), clipped.clear()) for day in covered_days}
