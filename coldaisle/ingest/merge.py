"""The merging of inputs that overlap.

Each function takes its frames in order of precedence. Where rows share a key, each column gets the
first value that is not null.
"""

from collections.abc import Sequence

import polars as pl

from coldaisle.core.tables import (
    INVENTORY,
    JOBS,
    KEPT_BY_ENDS,
    SENSOR_THRESHOLDS,
    SWEEPS,
    UNFINISHED_STATES,
    Table,
)
from coldaisle.core.tables.locations import with_one_spelling
from coldaisle.core.tables.members import summed_members, with_summaries, without_summaries
from coldaisle.core.tables.rules import hashes_are_unique
from coldaisle.readers.sensors.gpu_identities import first_and_last_of_days

# The columns that tell the attempts at a job apart, before they are numbered.
ATTEMPT_KEY = ("job_id", "submit_time", "start_time")
UNFINISHED = pl.col("state").is_in(UNFINISHED_STATES).fill_null(pl.col("end_time").is_null())
# In the record of an unfinished job, these columns describe only the run so far.
_PROGRESS_COLUMNS = (
    "elapsed_s",
    "cpu_s",
    "mem_peak_bytes",
    "reported_energy_j",
    "exit_code",
    "end_time",
)


def merge_readings(table: Table, frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Merge sensor readings into one row for each key of the table.

    Summary columns, such as `cpu_c`, are computed again from the merged sensors.
    """
    rows = frames[0] if len(frames) == 1 else pl.concat(frames, how="diagonal_relaxed")
    if table in KEPT_BY_ENDS:
        return first_and_last_of_days(merge_first_known(rows, table.key)).sort(table.key)
    if hashes_are_unique(rows.select(table.key)):
        # One frame may show that a sum in another lacks a member.
        return with_summaries(without_summaries(rows)) if summed_members(rows.columns) else rows
    merged = merge_first_known(without_summaries(rows), table.key)
    return with_summaries(merged).sort(table.key)


def needs_no_merging(table: Table, rows: pl.DataFrame) -> bool:
    """Say whether `merge_readings` would return these rows, or any part of them, unchanged."""
    is_plain = table not in KEPT_BY_ENDS and not summed_members(rows.columns)
    return is_plain and hashes_are_unique(rows.select(table.key))


def merge_inventory(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Merge inventories into one row for each node."""
    return with_one_spelling(merge_first_known(pl.concat(frames), INVENTORY.key))


def merge_sweeps(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Merge sweeps, and number the runs of each setting from 1.

    Equal rows within one file are repeated runs, and all are kept. Equal rows in different files
    are copies, and count once.
    """
    setting = SWEEPS.key[:-1]
    measurement = (*setting, "time_s", "energy_j")
    run = pl.int_range(1, pl.len() + 1)
    rows = pl.concat(frame.with_columns(run=run.over(measurement)) for frame in frames)
    distinct = merge_first_known(rows, (*measurement, "run")).sort(*measurement, "run")
    return distinct.with_columns(run=run.over(setting))


def merge_thresholds(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Merge thresholds into one row for each node and sensor."""
    key = SENSOR_THRESHOLDS.key
    return merge_first_known(pl.concat(frames), key).sort(key)


def merge_jobs(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Merge job records into one row for each attempt, and number each job's attempts from 1.

    The record of a finished attempt takes precedence over records from while it waited or ran.
    """
    submit, start = pl.col("submit_time"), pl.col("start_time")
    outdated = pl.col("unfinished") & ~pl.col("unfinished").all().over(ATTEMPT_KEY)
    repeated = pl.col("repeated")
    records = pl.concat(frames).with_columns(
        unfinished=UNFINISHED, attempt=1, repeated=pl.col("job_id").is_duplicated()
    )
    # A record that lacks one of the two times belongs to the attempt that shares the other.
    repeated_records = (
        records.filter(repeated)
        .with_columns(
            submit.fill_null(pl.when(start.is_not_null()).then(submit.max().over("job_id", start)))
        )
        .with_columns(
            start.fill_null(pl.when(submit.is_not_null()).then(start.max().over("job_id", submit)))
        )
        # Finished records come first, and then the unfinished record that got furthest.
        .sort(
            "unfinished",
            pl.when("unfinished").then(
                -pl.col("elapsed_s").fill_null(0) - pl.col("state").ne_missing("PENDING")
            ),
            maintain_order=True,
        )
        .with_columns(pl.when(~outdated).then(pl.col(_PROGRESS_COLUMNS)))
    )
    attempts = (
        merge_first_known(repeated_records, ATTEMPT_KEY)
        .sort(pl.coalesce(start, submit), submit)
        .with_columns(attempt=pl.int_range(1, pl.len() + 1).over("job_id"))
    )
    jobs = pl.concat([records.filter(~repeated), attempts], how="diagonal_relaxed")
    # Slurm gives an array's waiting tasks one record, such as 4_[0-9]. That record is out of date
    # once its first task, here 4_0, has a record of its own.
    first_task = pl.col("job_id").str.replace(r"_\[(\d+).*", "_${1}")
    waiting = jobs.filter("unfinished", pl.col("job_id").str.contains("_[", literal=True))
    if len(waiting):
        stale = waiting.join(
            jobs, left_on=[first_task, submit], right_on=["job_id", submit], how="semi"
        )
        jobs = jobs.join(stale, JOBS.key, "anti")
    return JOBS.conform(jobs).sort(JOBS.key)


def merge_first_known(rows: pl.DataFrame, key: Sequence[str]) -> pl.DataFrame:
    """Return one row for each key, with the first value of each column that is not null."""
    return rows.group_by(key, maintain_order=True).agg(pl.all().first(ignore_nulls=True))
