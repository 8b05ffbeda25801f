"""Labelling jobs and users by how hard they work the CPU and memory."""

import polars as pl

from coldaisle.settings import Workload
from coldaisle.tables import JOBS, UNFINISHED, USER_PROFILES


def job_intensity(
    jobs: pl.DataFrame, job_days: pl.DataFrame, nodes: pl.DataFrame, settings: Workload
) -> pl.DataFrame:
    """The jobs with `intensity`, which is null where nothing is known of their CPU use.

    A node's sensors cannot tell its jobs apart, so on shared nodes accounting comes first.
    """
    covered = pl.col("covered_s")
    seen = job_days.group_by(JOBS.key).agg(
        alone=pl.col("alone_s").sum() >= 0.9 * covered.sum(),
        busy=(pl.col("cpu_busy_s").sum() / pl.col("cpu_known_s").sum()).fill_nan(None),
        mem_use=pl.col("mem_use").mean(),
    )
    sizes = nodes.select(
        "node", gb_per_core=pl.when(pl.col("cores") > 0).then(pl.col("memory_gb") / pl.col("cores"))
    )
    jobs = (
        jobs.with_columns(node=pl.col("nodes").list.first())
        .join(sizes, "node", "left", validate="m:1")
        .join(seen, JOBS.key, "left", validate="1:1")
    )
    efficiency = pl.col("cpu_s") / (pl.col("elapsed_s") * pl.col("cpus"))
    by_accounting = pl.when(efficiency.is_finite()).then(efficiency >= settings.cpu_efficiency)
    by_sensors = pl.col("busy") >= settings.busy_share
    cpu = pl.coalesce(pl.when("alone").then(by_sensors), by_accounting, by_sensors)
    its_memory = (
        pl.col("cpus") * pl.col("gb_per_core").fill_null(settings.memory_per_core_gb) * 2**30
    )
    memory = pl.coalesce(pl.col("mem_peak_bytes") / its_memory, "mem_use") >= settings.memory_share
    intensity = (
        pl.when(pl.col("gpus") > 0)
        .then(pl.lit("gpu"))
        .when(cpu & memory)
        .then(pl.lit("cpu_memory"))
        .when(cpu)
        .then(pl.lit("cpu"))
        .when(memory)
        .then(pl.lit("memory"))
        .when(~cpu)
        .then(pl.lit("light"))
    )
    return jobs.select(*JOBS.schema, intensity=intensity)


def user_profiles(labelled: pl.DataFrame, energy: pl.DataFrame, settings: Workload) -> pl.DataFrame:
    """Each user gets the label with the most core-hours, recent ones counting more."""
    last = pl.coalesce("end_time", "start_time")
    so_far = (last.max() - pl.col("start_time")).dt.total_seconds()
    wall = pl.coalesce(
        "elapsed_s", pl.when(pl.col("state").is_in(UNFINISHED).fill_null(True)).then(so_far)
    )
    age_days = (last.max().over("user_name") - last).dt.total_seconds() / 86_400
    jobs = (
        labelled.drop_nulls("user_name")
        .join(energy.select(*JOBS.key, "energy_j"), JOBS.key, "left", validate="1:1")
        .with_columns(core_hours=wall * pl.col("cpus").fill_null(1) / 3600)
        .with_columns(
            weight=(pl.col("core_hours") + 1e-6) * 0.5 ** (age_days / settings.half_life_days)
        )
    )
    labels = (
        jobs.drop_nulls(["intensity", "weight"])
        .group_by("user_name", "intensity")
        .agg(pl.col("weight").sum())
        .with_columns(
            confidence=(pl.col("weight") / pl.col("weight").sum().over("user_name")).fill_nan(None)
        )
        .sort(-pl.col("confidence").round(9), "intensity")
        .unique("user_name", keep="first")
    )
    totals = jobs.group_by("user_name").agg(
        pl.col("core_hours").sum(),
        jobs=pl.len(),
        energy_kwh=pl.when(pl.col("energy_j").count() > 0).then(pl.col("energy_j").sum() / 3.6e6),
    )
    profiles = totals.join(labels, "user_name", "left", validate="1:1")
    return USER_PROFILES.conform(profiles.with_columns(pl.col("intensity").fill_null("unknown")))
