"""The times of a row of `jobs` by which it is stored and found."""

from datetime import date

import polars as pl

# The day under which jobs without any time are stored.
UNDATED = date(1970, 1, 1)
# The time whose UTC day holds a job's rows: its start, or its submission if it has not started.
JOB_TIME = pl.coalesce("start_time", "submit_time", "end_time")
JOB_DAY = JOB_TIME.dt.date().fill_null(UNDATED).alias("day")

# No job runs for this many seconds.
FOREVER_S = 1e9
# When a job gave its nodes back. A running job holds them for its elapsed time. If that is unknown,
# the job holds them until its time limit, or indefinitely if it has no limit.
_HELD_S = pl.coalesce("elapsed_s", "time_limit_s", FOREVER_S).clip(0, FOREVER_S).cast(pl.Int64)
HELD_UNTIL = pl.coalesce("end_time", pl.col("start_time") + pl.duration(seconds=_HELD_S))

# What the scheduler recorded about a job's GPU clock: `tuned`, `control` or `own`, and the MHz.
_CLOCK = r"^(?:[^:]*:){3}([a-z]+)(\d{1,5})$"
GPU_ADVICE = (
    pl.col("advice").str.extract(_CLOCK, 1).alias("arm"),
    pl.col("advice").str.extract(_CLOCK, 2).cast(pl.Float64).alias("gpu_freq_mhz"),
)
