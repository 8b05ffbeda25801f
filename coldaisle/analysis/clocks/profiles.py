"""Each job's profile, from the readings of the GPUs that it held."""

from collections.abc import Sequence
from datetime import date

import polars as pl

from coldaisle.core.tables import INVENTORY, JOB_ENERGY, JOB_GPU_DAYS, JOBS
from coldaisle.core.tables.aggregates import weighted_mean
from coldaisle.core.tables.job_times import GPU_ADVICE
from coldaisle.core.tables.members import member_or_null
from coldaisle.lake.access import Tables

from ..health.holders import holders
from ..health.readings import column_of, gpus_among

# A GPU counts for a job if it is this likely to be the job's.
_SURE = 0.8
# A GPU is at work from this utilisation on.
AT_WORK_PCT = 10
# A day with more readings of single GPUs than this is thinned.
_MOST_READINGS = 300_000
_FIFTHS = (0.1, 0.3, 0.5, 0.7, 0.9)
_ENDINGS = ("mhz", "w", "pct", "dram_pct")


def gpu_steps(steps: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each GPU's step with a power, with its `mhz`, `w`, `pct` and `dram_pct`."""
    singles = (
        steps.select(
            "node",
            "time",
            "step_s",
            component=pl.lit(gpu),
            **{end: member_or_null(steps, column_of(gpu, end)) for end in _ENDINGS},
        ).drop_nulls("w")
        for gpu in gpus_among(name for name in steps.columns if steps[name].count()) or ["gpu"]
    )
    return pl.concat(singles)


def job_gpu_day(
    day: date, steps: pl.DataFrame, pairs: pl.DataFrame, owned: pl.DataFrame
) -> pl.DataFrame:
    """Return one day of `job_gpu_days`. `pairs` and `owned` come from `pairs_with_gpus`."""
    parts = gpu_steps(steps).drop_nulls(["mhz", "pct"])
    stride, step_s = 1 + len(parts) // _MOST_READINGS, steps["step_s"][0]
    parts = parts.filter(pl.col("time").dt.epoch("s") // step_s % stride == 0)
    pairs = pairs.select(
        "pair", *JOBS.key, "node", "start", "end", "gpus_held", "cores_held", "cores"
    )
    # A step in which a job began or ended is partly another's.
    held = holders(parts, pairs, owned, steps).filter(pl.col("chance") >= _SURE, seconds=step_s)
    gpu, use, watts = (*JOBS.key, "node", "component"), pl.col("pct"), pl.col("w")
    # The GPUs that a job leaves idle would hide how hard the others work.
    return JOB_GPU_DAYS.conform(
        held.sort(*gpu, "time")
        .filter(use.mean().over(gpu) >= AT_WORK_PCT)
        .with_columns(share=1 / pl.len().over(gpu))
        .group_by(JOBS.key)
        .agg(
            day=day,
            gpu_hours=pl.len() * stride * step_s / 3600,
            mhz=weighted_mean(pl.col("mhz"), use**2),
            use=use.mean() / 100,
            memory=(pl.mean("dram_pct") / use.filter(pl.col("dram_pct").is_not_null()).mean()).clip(
                0, 1
            ),
            power_w=watts.dot("share"),
            powers_w=pl.concat_list(watts.quantile(share).round(1) for share in _FIFTHS),
        )
        .with_columns(pl.col(pl.Float64).fill_nan(None).round(4))
    )


def profiled_jobs(tables: Tables, days: Sequence[date]) -> pl.DataFrame:
    """Return the jobs that have a profile on some days, or a clock on record.

    Each has its node type, its energy, and any recorded `arm` and `gpu_freq_mhz`.
    """
    hours = pl.col("gpu_hours")
    profiles = (
        tables.scan(JOB_GPU_DAYS, days)
        .group_by(JOBS.key)
        .agg(weighted_mean(pl.col("mhz", "use", "memory", "power_w"), hours).round(4), hours.sum())
    )
    started = tables.days_with_jobs(days[0], days[-1])
    gpu_energy = pl.col("power_w") * pl.col("elapsed_s")
    return (
        tables.scan(JOBS, started)
        .with_columns(*GPU_ADVICE, node=pl.col("nodes").list.first())
        .join(profiles, JOBS.key, "left")
        .filter(pl.coalesce(hours, "gpu_freq_mhz").is_not_null(), pl.col("elapsed_s") > 0)
        .drop_nulls(["app", "end_time"])
        .drop("energy_j", strict=False)
        .join(tables.scan(JOB_ENERGY, started).select(*JOBS.key, "energy_j"), JOBS.key, "left")
        .join(tables.scan(INVENTORY).select("node", "node_type"), "node", "left")
        # Without the node's power, the GPUs' own is all that is known.
        .with_columns(energy_j=pl.max_horizontal("energy_j", gpu_energy))
        .with_columns(gpu_share=gpu_energy / pl.col("energy_j"))
        .sort("start_time", *JOBS.key)
        .collect()
    )
