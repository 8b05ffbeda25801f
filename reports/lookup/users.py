"""The figures in the lookup of a user. user.toml words and arranges them."""

from datetime import timedelta

import polars as pl

from coldaisle.analysis.attention.wording import INTENSITY_LABEL, WASTE_TITLES
from coldaisle.analysis.workload.accounts import newest_job_time
from coldaisle.analysis.workload.totals import up_to
from coldaisle.core.tables import USER_PROFILES, WASTE_NOTES
from coldaisle.core.tables.aggregates import sum_or_null

from ..view import View
from . import Story

# A user whose jobs span more than this has a row for each month, and not for each day.
_LONGEST_BY_DAY = timedelta(days=92)
_SUMS = (sum_or_null(pl.col("core_hours", "gpu_hours", "kwh", "cost", "co2_kg")), pl.sum("jobs"))
_JOB_COLUMNS = ("job_id", "app", "start_time", "elapsed_s", "state", "cpus", "kwh", "cost")


def user_story(view: View, days: pl.DataFrame, waste: pl.DataFrame, listed: pl.DataFrame) -> Story:
    """Return the users' totals, from their rows of `job_totals` and of `waste_totals`.

    The table of jobs has only the `listed` ones, which come from `jobs.priced_jobs`.
    """
    user = "user_name"
    by_day = (pl.max("last_start") - pl.min("first_start")).over(user) <= _LONGEST_BY_DAY
    jobs = up_to(days.drop_nulls(user), newest_job_time(view.lake)).with_columns(
        pl.col("intensity").fill_null("unknown"),
        period=pl.col("day").cast(pl.String).str.head(pl.when(by_day).then(10).otherwise(7)),
    )
    totals = jobs.group_by(user).agg(
        sum_or_null(pl.col("cost", "co2_kg")),
        pl.min("first_start"),
        pl.max("last_start"),
        no_energy=pl.count("kwh") == 0,
    )
    profiles = view.read(USER_PROFILES).rename({"energy_kwh": "kwh"})
    started = jobs.filter("started")
    return {
        "facts": totals.join(profiles, user, "left")
        .with_columns(pl.when(~pl.col("no_energy")).then("coverage"), INTENSITY_LABEL)
        .join(view.read(WASTE_NOTES).select(user, note="text"), user, "left")
        .sort(user),
        "intensities": started.group_by(user, "period", "intensity")
        .agg(pl.sum("core_hours"))
        .with_columns(INTENSITY_LABEL)
        .sort(user, "period", "intensity"),
        "periods": _totals_by("period", started).sort(user, "period"),
        "apps": _totals_by("app", started).sort(
            user, -pl.col("kwh").round(6), -pl.col("core_hours").round(6), "app", nulls_last=True
        ),
        "waste": waste.drop_nulls(user)
        .group_by(user, title=pl.col("kind").replace(WASTE_TITLES))
        .agg(
            sum_or_null(pl.col("wasted_kwh", "total_cost", "core_hours", "gpu_hours")),
            pl.sum("jobs"),
        )
        .sort(user, "title"),
        "jobs": listed.drop_nulls(user).select(
            user, *_JOB_COLUMNS, time=pl.coalesce("start_time", "submit_time")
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
        .with_columns(INTENSITY_LABEL)
    )
    return jobs.group_by(key).agg(*_SUMS).join(intensities, key, nulls_equal=True)
