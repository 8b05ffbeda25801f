"""The comparison of an earlier load's rows with those of a later one."""

from collections.abc import Iterator
from datetime import date

import polars as pl

from coldaisle.core.tables import (
    BAD_READINGS,
    JOBS,
    KEPT_BY_ENDS,
    REJECTS,
    SENSOR_THRESHOLDS,
    TABLES,
    TIME,
)

from .manifest import Load
from .merge import ATTEMPT_KEY, UNFINISHED
from .parts import PartStore

_SUBMISSION = ("job_id", "submit_time")
# A file may hold all of another's readings without having its rows of these tables.
_INCIDENTAL = {table.name for table in (REJECTS, BAD_READINGS, SENSOR_THRESHOLDS, *KEPT_BY_ENDS)}


def is_held(store: PartStore, old: Load, new: Load) -> bool:
    """Return whether every value of `old` is in `new`."""
    if not old.values.keys() <= new.values.keys():
        return False
    return next(changed_rows(store, old, new), None) is None


def changed_rows(
    store: PartStore, old: Load, new: Load
) -> Iterator[tuple[str, pl.DataFrame | None]]:
    """Yield the rows of `old` with a value that `new` lacks, by table. None is unknown."""
    theirs = store.manifest.parts_of(new)
    for name, part in store.manifest.parts_of(old).items():
        if name in theirs or part.table in _INCIDENTAL:
            continue
        alike = [n for n, p in theirs.items() if (p.table, p.day) == (part.table, part.day)]
        if not (part.day and all(map(store.find, [name, *alike]))):
            yield part.table, None
            continue
        before, *after = store.read([name, *alike])
        key = ATTEMPT_KEY if part.table == JOBS.name else TABLES[part.table].key
        now = pl.concat([before.clear(), *after], how="diagonal_relaxed").unique(key)
        lost = (
            pl.col(c).is_not_null() & pl.col(c).ne_missing(pl.col(f"{c}_right"))
            for c in before.columns
        )
        both = before.join(now, key, "left", nulls_equal=True, coalesce=False)
        rows = both.filter(pl.any_horizontal(lost)).select(before.columns)
        if part.table == JOBS.name and len(unfinished := rows.filter(UNFINISHED)):
            # The record of a job that waits or runs is meant to give way to a later one.
            later = _jobs(store, new, part.day)
            unfinished = unfinished.join(later, _SUBMISSION, "anti", nulls_equal=True)
            rows = pl.concat([rows.filter(~UNFINISHED), unfinished])
        if len(rows):
            yield part.table, rows


def lacks_by_design(store: PartStore, jobs: pl.DataFrame, new: Load) -> bool:
    """Return whether sacct would have left one of these earlier jobs out of the dump `new`.

    It leaves out jobs that ended before the dump's window, and without -D, jobs whose ID was
    submitted again. Neither is a correction.
    """
    records = _jobs(store, new, date.min)
    absent = jobs.join(records, _SUBMISSION, "anti", nulls_equal=True)
    too_old = absent.filter(pl.col("end_time") < pl.lit(records["end_time"].min(), TIME))
    return len(too_old) + len(absent.join(records, "job_id", "semi")) > 0


def _jobs(store: PartStore, load: Load, since: date) -> pl.DataFrame:
    """Return a load's records of jobs, from a day on."""
    parts = store.manifest.parts_of(load, JOBS.name).items()
    names = [n for n, part in parts if part.day and part.day >= since and store.find(n)]
    return pl.concat([JOBS.empty(), *store.read(names)])
