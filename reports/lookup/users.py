"""The figures in the lookup of a user. user.toml words and arranges them."""

from datetime import timedelta

import polars as pl

from coldaisle.analysis.attention.wording import WASTE_TITLES
from coldaisle.core.tables import JOB_WASTE, JOBS, USER_PROFILES, WASTE_NOTES
from coldaisle.core.tables.aggregates import sum_or_null, weighted_mean

from ..view import View
from . import Story
from .jobs import rows_about

# A user whose jobs span more than this has a row for each month, and not for each day.
_LONGEST_BY_DAY = timedelta(days=92)
_SUMS = (sum_or_null(pl.col("core_hours", "kwh", "cost", "co2_kg")), pl.len().alias("jobs"))
_JOB_COLUMNS = ("job_id", "app", "start_time", "elapsed_s", "state", "cpus", "kwh", "cost")


def user_story(view: View, history: pl.DataFrame, listed: pl.Expr) -> Story:
    """Return the totals of the users in `history`, which comes from `jobs.priced_jobs`.

    The totals cover all of their jobs. The table of jobs has only those that are `listed`.
    """
    start, user = pl.col("start_time"), "user_name"
    by_day = (start.max() - start.min()).over(user) <= _LONGEST_BY_DAY
    jobs = history.drop_nulls(user).with_columns(
        pl.col("intensity").fill_null("unknown"),
        core_hours=pl.col("run_s") * pl.col("cpus") / 3600,
        period=start.dt.date().cast(pl.String).str.head(pl.when(by_day).then(10).otherwise(7)),
    )
    node_s = pl.col("run_s") * pl.col("nodes").list.len().fill_null(1).clip(1)
    has_ended = pl.col("end_time").is_not_null()
    totals = jobs.group_by(user).agg(
        *_SUMS,
        first_start=start.min(),
        last_start=start.max(),
        coverage=weighted_mean(pl.col("coverage").fill_null(0), node_s * has_ended),
        no_energy=pl.count("kwh") == 0,
    )
    profiles = view.read(USER_PROFILES).select(user, "intensity", "confidence", "cpu_use")
    started = jobs.drop_nulls("start_time")
    return {
        "facts": totals.with_columns(pl.when(~pl.col("no_energy")).then("coverage"))
        .join(profiles, user, "left")
        .join(view.read(WASTE_NOTES).select(user, note="text"), user, "left")
        .sort(user),
        "intensities": started.group_by(user, "period", "intensity")
        .agg(pl.sum("core_hours"))
        .sort(user, "period", "intensity"),
        "periods": _totals_by("period", started).sort(user, "period"),
        "apps": _totals_by("app", started).sort(
            user, -pl.col("kwh").round(6), -pl.col("core_hours").round(6), "app", nulls_last=True
        ),
        "waste": rows_about(view, JOB_WASTE, jobs)
        .join(jobs.select(*JOBS.key, user), JOBS.key)
        .group_by(user, title=pl.col("kind").replace(WASTE_TITLES))
        .agg(sum_or_null(pl.col("wasted_kwh", "wasted_cost", "wasted_hours")), jobs=pl.len())
        .sort(user, "title"),
        "jobs": jobs.filter(listed).select(
            user, *_JOB_COLUMNS, time=pl.coalesce(start, "submit_time")
        ),
    }


def _totals_by(column: str, jobs: pl.DataFrame) -> pl.DataFrame:
    """Sum each user's jobs by a column, and name the intensity that has the most core-hours."""
    key = ["user_name", column]
    intensities = (
        jobs.group_by(*key, "intensity")
        .agg(pl.sum("core_hours").round(6))
        .sort("core_hours", "intensity")
        .unique(key, keep="last")
        .drop("core_hours")
    )
    return jobs.group_by(key).agg(*_SUMS).join(intensities, key, nulls_equal=True)
