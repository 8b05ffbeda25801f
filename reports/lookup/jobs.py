"""The figures in the lookup of a job. job.toml words and arranges them."""

from collections.abc import Sequence
from datetime import date

import polars as pl

from coldaisle.analysis.attention.wording import CAUSE_LABEL, INTENSITY_LABEL, WASTE_TITLES
from coldaisle.analysis.facility.rates import Rates
from coldaisle.analysis.thermal.throttling import sum_over_days
from coldaisle.analysis.workload.job_readings import job_runs, job_steps
from coldaisle.analysis.workload.totals import IS_RUNNING, with_costs
from coldaisle.core.tables import (
    HOTSPOT_EPISODES,
    JOB_DAYS,
    JOB_ENERGY,
    JOB_FORECASTS,
    JOB_LOSSES,
    JOB_PROFILES,
    JOB_THROTTLING,
    JOB_WASTE,
    JOBS,
    NODE_DAYS,
    NODE_STEPS,
    NODES,
    ROOM_EVENTS,
    RUNAWAY,
    Table,
)
from coldaisle.core.tables.aggregates import sum_or_null, weighted_mean
from coldaisle.core.tables.components import GPU_NAME, IS_GPU
from coldaisle.core.tables.job_times import HELD_UNTIL, JOB_DAY, UNDATED

from ..links import EVENT_FOLDER
from ..view import View
from . import Story

# Jobs are alike if they agree in these columns.
_ALIKE = ("user_name", "app", "cpus", "gpus")
# A job is compared with the last this many like jobs, if there are at least `_MIN_LIKE_JOBS`.
_MAX_LIKE_JOBS = 20
_MIN_LIKE_JOBS = 3
# The energy of two jobs is compared only if this share of each one's power is known.
_MIN_COVERAGE = 0.9
# A job's readings are reduced to at most this many rows a day.
_ROWS_PER_DAY = 24
# With more jobs than this, reading a whole table is faster than picking their rows out of it.
_MOST_IDS_TO_FILTER = 10_000
# A job is said to have held a GPU if the chance of that is at least this.
_SURE = 0.9
_BYTES_PER_GB = 2**30
_ENERGY_BASES = {
    "measured": "Measured on nodes that it had to itself.",
    "apportioned": "A modelled share of its nodes' measured power.",
    "estimated": "Estimated from the readings of its nodes.",
    "reported": "Reported by the scheduler for whole nodes, with any other jobs on them.",
}
_FORECASTS = ("time_s", "time_low_s", "time_high_s", "power_w", "power_low_w", "power_high_w")


def priced_jobs(view: View, wanted: pl.Expr, days: Sequence[date] | None = None) -> pl.DataFrame:
    """Return the `wanted` rows of `jobs` with their intensity, `kwh`, `cost` and `co2_kg`.

    `days` limits the search to the jobs that started on those days.
    """
    jobs = view.lake.scan(JOBS, days).filter(wanted).collect()
    for table in (JOB_ENERGY, JOB_PROFILES):
        jobs = jobs.join(rows_about(view, table, jobs), JOBS.key, "left", maintain_order="left")
    return view.with_pseudonyms(with_costs(jobs, Rates.of(view.lake, view.settings)))


def rows_about(
    view: View, table: Table, jobs: pl.DataFrame, days: Sequence[date] | None = None
) -> pl.DataFrame:
    """Read the rows of a table that have the ID of one of the jobs, and perhaps others too."""
    if table.of_jobs:
        # A lake of format 1 has all jobs under the day `UNDATED`.
        days = sorted({UNDATED, *jobs.select(JOB_DAY)["day"].unique()})
    rows = view.lake.scan(table, days)
    if len(jobs) > _MOST_IDS_TO_FILTER:
        return rows.collect()
    return rows.filter(pl.col("job_id").is_in(jobs["job_id"].implode())).collect()


def days_of(view: View, jobs: pl.DataFrame) -> list[date]:
    """Return the days with readings from the first start of the jobs to their last end."""
    first, last = job_runs(jobs).select(pl.min("start_time"), pl.max("until")).collect().row(0)
    stored = view.lake.days(NODE_STEPS)
    return [day for day in stored if first and first.date() <= day <= last.date()]


def job_story(view: View, jobs: pl.DataFrame) -> Story:
    """Return the facts about jobs from `priced_jobs`, their waste, and the heat that they met."""
    days, runs = days_of(view, jobs), job_runs(jobs).collect()
    covered = pl.sum("covered_s")
    sharing = (
        view.lake.scan(JOB_DAYS, days)
        .filter(pl.col("job_id").is_in(jobs["job_id"].implode()))
        .group_by(JOBS.key)
        .agg(shared=(1 - pl.sum("alone_s") / covered).fill_nan(None), covered_s=covered)
        .collect()
    )
    throttling = rows_about(view, JOB_THROTTLING, jobs, days)
    losses = _losses(rows_about(view, JOB_LOSSES, jobs, days), jobs)
    for more in (
        losses.unique(JOBS.key, keep="first").select(*JOBS.key, "held_back"),
        sharing,
        sum_over_days(throttling, JOBS.key, pl.col("observed_h")),
        rows_about(view, JOB_FORECASTS, jobs).select(*JOBS.key, *_FORECASTS),
        _like_jobs(view, jobs),
    ):
        jobs = jobs.join(more, JOBS.key, "left", validate="1:1", maintain_order="left")
    return {
        "facts": _facts(jobs),
        "waste": rows_about(view, JOB_WASTE, jobs)
        .join(jobs, JOBS.key, "semi", maintain_order="left")
        .with_columns(title=pl.col("kind").replace(WASTE_TITLES)),
        "losses": losses.drop("held_back"),
        "hotspots": _hotspots_met(view, runs),
        "room_events": _room_events_met(view, runs),
    }


def _losses(days: pl.DataFrame, jobs: pl.DataFrame) -> pl.DataFrame:
    """Sum up `job_losses` by job and part, the worst first. `held_back` tells of each in words."""
    others, chance = pl.col("gpus") - 1, pl.col("chance")

    def about(hours: str) -> pl.Expr:
        digits = pl.when(pl.col(hours) < 10).then(pl.col(hours).round(1).cast(pl.String))
        return digits.otherwise(pl.col(hours).round().cast(pl.Int64).cast(pl.String))

    whom = (
        pl.when(others > 1)
        .then(pl.format("{} others", others))
        .when(others == 1)
        .then(pl.lit("one other"))
        .otherwise(pl.lit("the job"))
    )
    verb = pl.when(chance >= _SURE).then(pl.lit("held")).otherwise(pl.lit("may have held"))
    number = pl.col("gpu").str.extract("([^:]*)$")
    of_gpu = pl.format(
        "GPU {} of {} {} back {}: about {} GPU-hours lost.",
        number,
        "node",
        verb,
        whom,
        about("gpu_hours"),
    )
    of_cpus = pl.format(
        "The CPUs of {} held back the job: about {} core-hours lost.", "node", about("core_hours")
    )
    return (
        days.join(jobs.select(*JOBS.key, "gpus"), JOBS.key)
        .group_by(*JOBS.key, "gpus", "node", gpu=pl.when(IS_GPU).then(GPU_NAME))
        .agg(
            weighted_mean(pl.col("slowdown", "chance"), pl.col("slow_h")),
            sum_or_null(pl.col("slow_h", "core_hours", "gpu_hours")),
        )
        # Less would be shown as 0.
        .filter((pl.col("gpu_hours") >= 0.05) | pl.col("gpu").is_null())
        .with_columns(pl.col("gpu_hours").replace(0, None), held_back=pl.coalesce(of_gpu, of_cpus))
        .sort(*JOBS.key, -(pl.col("slow_h") * pl.col("slowdown") * chance).round(6), "node", "gpu")
        .drop("gpus")
    )


def _facts(jobs: pl.DataFrame) -> pl.DataFrame:
    """Return the fields that job.toml uses. A figure that is not worth a sentence becomes null."""

    def above(least: float, *names: str) -> pl.Expr:
        return pl.when(pl.col(names) > least).then(pl.col(names))

    jobs = jobs.with_columns(
        pl.when(pl.col("energy_j").is_not_null()).then(pl.col("kwh", "cost", "co2_kg"))
    )
    elapsed, kwh, coverage = pl.col("elapsed_s"), pl.col("kwh"), pl.col("coverage")
    ended, started = pl.col("end_time").is_not_null(), pl.col("start_time").is_not_null()
    throttled_h = pl.max_horizontal("cpu_throttled_h", "gpu_throttled_h")
    is_accounted = (pl.col("cpu_s") / (elapsed * pl.col("cpus"))).is_finite().fill_null(False)
    verdict = (
        pl.when(elapsed > pl.col("time_high_s"))
        .then(pl.lit("longer than"))
        .when(elapsed < pl.col("time_low_s"))
        .then(pl.lit("shorter than"))
        .when(pl.col("time_s").is_not_null(), elapsed.is_not_null())
        .then(pl.lit("within"))
    )
    return jobs.select(
        *JOBS.key,
        *("raw_id", "user_name", "job_name", "app", "account", "partition", "state", "exit_code"),
        *("submit_time", "start_time", "end_time", "time_limit_s", "cpus"),
        *("kwh", "cost", "co2_kg", "intensity", "held_back", *_FORECASTS),
        INTENSITY_LABEL,
        *("like_jobs", "like_elapsed_s", "like_kwh"),
        pl.when(started).then(elapsed),
        pl.when(pl.col("nodes").list.len() > 0).then("nodes"),
        above(0, "gpus", "cpu_throttled_h", "gpu_throttled_h", "gpu_capped_h"),
        above(0.05, "cpu_clock_lost_pct", "gpu_clock_lost_pct"),
        above(0.05, "shared"),
        so_far_s=pl.when(IS_RUNNING, kwh.is_not_null()).then(
            elapsed.fill_null(pl.col("covered_s") / pl.col("nodes").list.len())
        ),
        own_cpu_use=pl.when(is_accounted).then("cpu_use"),
        nodes_cpu_use=pl.when(~is_accounted).then("cpu_use"),
        repeated=pl.col("attempt") > 1,
        never_started=~started,
        wait_s=(pl.col("start_time") - pl.col("submit_time")).dt.total_seconds(),
        mem_request_gb=pl.col("mem_request_bytes") / _BYTES_PER_GB,
        mem_peak_gb=pl.col("mem_peak_bytes") / _BYTES_PER_GB,
        gpu_kwh=above(0, "gpu_energy_j") / 3.6e6,
        no_energy=kwh.is_null() & pl.col("metered_j").is_null() & started,
        no_price=kwh.is_not_null() & pl.col("cost").is_null(),
        energy_basis=pl.col("method").replace_strict(_ENERGY_BASES, default=None),
        filled_coverage=pl.when(coverage < 0.99, kwh.is_not_null()).then(coverage),
        metered_kwh=pl.when(kwh.is_null()).then(pl.col("metered_j") / 3.6e6),
        low_coverage=pl.when(kwh.is_null(), coverage > 0).then(coverage),
        is_runaway=pl.col("state") == RUNAWAY,
        mean_power_w=pl.when(elapsed > 0).then(3.6e6 * kwh / elapsed),
        no_like_jobs=pl.col("like_jobs").is_null() & started,
        time_ratio=pl.when(ended).then(elapsed / above(0, "like_elapsed_s")),
        energy_ratio=pl.when(ended, coverage >= _MIN_COVERAGE).then(kwh / above(0, "like_kwh")),
        time_verdict=pl.when(ended, started).then(verdict),
        throttling_unknown=throttled_h.is_null() & started,
        not_throttled=throttled_h == 0,
    )


def _like_jobs(view: View, jobs: pl.DataFrame) -> pl.DataFrame:
    """Return the median run time and energy of the like jobs that completed before each job ended.

    Only those since the start of the month before count, and no later ones. So what is said about a
    job stays the same from night to night.
    """
    time = pl.coalesce("end_time", "start_time")
    asked = jobs.drop_nulls("start_time").select(*JOBS.key, *_ALIKE, time=time)
    since = pl.col("time").dt.truncate("1mo").dt.offset_by("-1mo").alias("since")
    found = [_medians_before(asked.clear(), _completed_jobs(view, date.max, date.min))]
    for (first,), rows in asked.group_by(since):
        history = _completed_jobs(view, first.date(), rows["time"].dt.date().sort()[-1])
        found.append(_medians_before(rows, history.filter(pl.col("end_time") >= first)))
    return pl.concat(found)


def _completed_jobs(view: View, first: date, last: date) -> pl.DataFrame:
    """Return the run time and energy of the completed jobs that ran in some days."""
    days = view.lake.days_with_jobs(first, last)
    jobs = view.lake.scan(JOBS, days).filter(pl.col("elapsed_s") > 0, state="COMPLETED")
    energy = view.lake.scan(JOB_ENERGY, days).select(
        *JOBS.key, "coverage", kwh=pl.col("energy_j") / 3.6e6
    )
    known = jobs.select(*JOBS.key, *_ALIKE, "end_time", "elapsed_s").join(energy, JOBS.key, "left")
    return view.with_pseudonyms(known.collect())


def _medians_before(jobs: pl.DataFrame, history: pl.DataFrame) -> pl.DataFrame:
    """Return the medians of the last like jobs in `history` before each job's `time`."""
    group = pl.struct(_ALIKE).hash()
    known_kwh = pl.when(pl.col("coverage") >= _MIN_COVERAGE).then("kwh")
    # The first jobs of a group must not see the group before them, so each is windowed by itself.
    medians = (
        history.drop_nulls(["user_name", "app", "end_time"])
        .sort("end_time", *JOBS.key)
        .select("elapsed_s", kwh=known_kwh, time="end_time", group=group)
        .select(
            "time",
            "group",
            pl.col("elapsed_s", "kwh")
            .rolling_median(_MAX_LIKE_JOBS, min_samples=_MIN_LIKE_JOBS)
            .over("group")
            .name.prefix("like_"),
            like_jobs=(pl.int_range(pl.len()).over("group") + 1).clip(0, _MAX_LIKE_JOBS),
        )
        .drop_nulls("like_elapsed_s")
    )
    return (
        jobs.select(*JOBS.key, "time", group=group)
        .sort("time")
        .join_asof(
            medians, on="time", by="group", allow_exact_matches=False, check_sortedness=False
        )
        .drop("time", "group")
    )


def _hotspots_met(view: View, runs: pl.DataFrame) -> pl.DataFrame:
    """Return the episodes in which a job's node was a hotspot on a day of the job's run."""
    episodes = view.read(HOTSPOT_EPISODES).with_columns(CAUSE_LABEL)
    return (
        runs.select(*JOBS.key, "start_time", "until", node="nodes")
        .explode("node")
        .join(episodes, "node")
        .filter(
            pl.col("since") <= pl.col("until").dt.date(),
            pl.col("last_day") >= pl.col("start_time").dt.date(),
        )
        .select(*JOBS.key, "node", "label", "excess_c", "since", "resolved_on")
        .sort(*JOBS.key, -pl.col("excess_c"), "node", "since")
    )


def _room_events_met(view: View, runs: pl.DataFrame) -> pl.DataFrame:
    """Return the events in the rooms of a job's nodes during its run."""
    events = view.read(ROOM_EVENTS).with_columns(report=EVENT_FOLDER)
    events = events.filter(pl.col("end_time") > runs["start_time"].min()) if len(runs) else events
    return (
        runs.select(*JOBS.key, "until", began="start_time", node="nodes")
        .explode("node")
        .join(view.lake.read(NODES).select("node", "room"), "node")
        .unique([*JOBS.key, "room"])
        .join(events, "room", nulls_equal=True)
        .filter(pl.col("start_time") < pl.col("until"), pl.col("end_time") > pl.col("began"))
        .select(*JOBS.key, *events.columns)
        .sort(*JOBS.key, *ROOM_EVENTS.key)
    )


def runs_on(day: date, jobs: pl.DataFrame) -> pl.DataFrame:
    """Return when and where the jobs ran that held nodes on a day."""
    ran = (pl.col("start_time").dt.date() <= day) & (HELD_UNTIL.dt.date() >= day)
    runs = job_runs(jobs.lazy().filter(ran))
    return runs.select(*JOBS.key, "start_time", "until", "nodes").collect()


def job_readings(view: View, day: date, runs: pl.DataFrame) -> pl.DataFrame:
    """Return each job's power per node and highest temperatures over one day, in a few rows.

    `runs` comes from `runs_on`. `node` is the one with the hottest CPU. Stuck sensors are
    left out.
    """
    steps = view.lake.scan(NODE_STEPS, [day])
    if len(runs) == 1:  # Reading only one job's nodes lets Polars skip most of a large file.
        names = runs["nodes"][0].sort()
        steps = steps.filter(pl.col("node").is_between(pl.lit(names[0]), pl.lit(names[-1])))
    stuck = view.lake.scan(NODE_DAYS, [day]).select("node", "stuck")
    steps = steps.join(stuck, "node", "left", maintain_order="left").select(
        *("node", "time"),
        *(
            pl.when(~pl.col("stuck").list.contains(name).fill_null(False)).then(name)
            for name in ("power_w", "cpu_c", "gpu_c", "inlet_c")
        ),
        throttled_pct=pl.max_horizontal("cpu_throttled_pct", "gpu_throttled_pct"),
    )
    rank = pl.col("time").rank("dense").over(JOBS.key) - 1
    return (
        job_steps(steps.collect(), runs)
        .with_columns(rank=rank)
        .with_columns(row=pl.col("rank") // (pl.max("rank").over(JOBS.key) // _ROWS_PER_DAY + 1))
        .group_by(*JOBS.key, "row")
        .agg(
            pl.min("time"),
            pl.mean("power_w"),
            pl.max("cpu_c", "gpu_c", "inlet_c", "throttled_pct"),
            pl.col("node").get(pl.col("cpu_c").arg_max(), null_on_oob=True),
        )
        .drop("row")
        .filter(pl.any_horizontal(pl.col("power_w", "^.*_c$").is_not_null()))
        .sort(*JOBS.key, "time")
    )
