"""Each job's energy and EDP, and each node's power for the same work."""

import polars as pl

from coldaisle.tables import JOB_ENERGY, JOBS

# Below this coverage, energy times time says little about the job.
_EDP_COVERAGE = 0.5
_STEADY_S = 1800


def job_energy(jobs: pl.DataFrame, job_days: pl.DataFrame) -> pl.DataFrame:
    sums = job_days.group_by(JOBS.key).agg(pl.col("energy_j", "covered_s", "whole_s").sum())
    covered = pl.col("covered_s").fill_null(0)
    wall = pl.coalesce(
        (pl.col("end_time") - pl.col("start_time")).dt.total_seconds(fractional=True), "elapsed_s"
    )
    coverage = (covered / (wall * pl.col("nodes").list.len())).fill_nan(0).clip(0, 1)
    complete = pl.col("end_time").is_not_null() & (pl.col("coverage") >= _EDP_COVERAGE)
    method = (
        pl.when(covered == 0)
        .then(pl.lit("none"))
        .when(pl.col("whole_s") >= 0.99 * covered)
        .then(pl.lit("measured"))
        .otherwise(pl.lit("apportioned"))
    )
    energy = (
        jobs.drop_nulls("start_time")
        .join(sums, JOBS.key, "left", validate="1:1")
        .with_columns(pl.when(covered > 0).then("energy_j"), coverage=coverage, method=method)
        .with_columns(edp_js=pl.when(complete).then(pl.col("energy_j") * pl.col("elapsed_s")))
    )
    return JOB_ENERGY.conform(energy)


def power_factors(job_days: pl.DataFrame, nodes: pl.DataFrame) -> pl.DataFrame:
    """The nodes of one job do the same work, so their power differs by the nodes alone."""
    same_work = (*JOBS.key, "node_type")
    watts = pl.col("watts")
    ratios = (
        job_days.filter(
            pl.col("whole_s") >= _STEADY_S, pl.col("whole_s") >= 0.95 * pl.col("covered_s")
        )
        .join(nodes.select("node", "node_type"), "node", "left", validate="m:1")
        .with_columns(watts=(pl.col("energy_j") / pl.col("covered_s")).log())
        .filter(watts.is_finite())
        .filter(pl.len().over(*same_work, "day") > 1)
        .with_columns(ratio=watts - watts.median().over(*same_work, "day"))
        .group_by("node", *JOBS.key)
        .agg(pl.col("ratio").mean())
    )
    # The median resists jobs that leave a node waiting; one job earns half of its ratio.
    shrunk = pl.col("ratio").median() * pl.len() / (pl.len() + 1)
    return ratios.group_by("node").agg(power_factor=shrunk.exp())
