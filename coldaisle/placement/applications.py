"""The `placement` table: each application's best setting on each node type."""

import polars as pl

from coldaisle.core.tables import KNOBS, PLACEMENT

_OWNER = ("app", "user_name")


def user_estimates(forecasts: pl.DataFrame, from_jobs: pl.DataFrame) -> pl.DataFrame:
    """Return `job_estimates`, and `app_forecasts` for the applications that have none of those."""
    return pl.concat([from_jobs, forecasts.join(from_jobs, _OWNER, "anti")])


def with_clocks(estimates: pl.DataFrame, advice: pl.DataFrame) -> pl.DataFrame:
    """Add the rows of `clock_advice`, each on the scale of the row that it improves on."""
    key = [*_OWNER, "node_type"]
    usual = estimates.filter(basis="default").select(*key, usual_s="time_s", usual_j="energy_j")
    untuned = advice.filter(basis="default").join(estimates, _OWNER, "anti", nulls_equal=True)
    tuned = (
        pl.concat([untuned, advice.drop_nulls("gpu_freq_mhz")])
        .sort(pl.col("gpu_freq_mhz").is_not_null(), "kwh_per_year", "partition")
        .unique(key, keep="last")
        .join(usual.unique(key), key, "left", nulls_equal=True)
        .with_columns(
            time_s=pl.coalesce("usual_s", "time_s") * pl.col("time_ratio").fill_null(1),
            energy_j=pl.coalesce("usual_j", "energy_j") * pl.col("energy_ratio").fill_null(1),
        )
        .with_columns(edp_js=pl.col("time_s") * pl.col("energy_j"))
    )
    others = estimates.join(tuned, key, "anti", nulls_equal=True)
    return pl.concat(map(PLACEMENT.conform, (tuned, others)))


def with_partitions(rows: pl.DataFrame, jobs: pl.LazyFrame, nodes: pl.DataFrame) -> pl.DataFrame:
    """Fill in each row's partition: where its owner's jobs mostly ran on its type, or anyone's."""
    ran = (
        jobs.select(*_OWNER, "partition", node=pl.col("nodes").list.first())
        .drop_nulls("partition")
        .join(nodes.lazy().select("node", "node_type"), "node", "left")
        .group_by(*_OWNER, "node_type", "partition")
        .len()
        .collect()
    )
    for key in ([*_OWNER, "node_type"], ["app", "node_type"], ["node_type"], [*_OWNER]):
        counts = ran.group_by(*key, "partition").agg(pl.sum("len")).sort("len", "partition")
        usual = counts.unique(key, keep="last").select(*key, usual="partition")
        # A partition that the owner uses may not have the row's type.
        fits = pl.lit("node_type" in key) | pl.col("node_type").is_null()
        rows = rows.join(usual, key, "left", maintain_order="left")
        rows = rows.with_columns(pl.coalesce("partition", pl.when(fits).then("usual"))).drop(
            "usual"
        )
    return rows


def rank_app_settings(estimates: pl.DataFrame) -> pl.DataFrame:
    """Keep each application's lowest-EDP setting on each node type, and rank these by EDP.

    Estimates that come from one user's history are ranked separately for that user.
    """
    best = estimates.sort("edp_js", "node_type", *(knob.name for knob in KNOBS)).unique(
        [*_OWNER, "node_type"], keep="first", maintain_order=True
    )
    return PLACEMENT.conform(best.with_columns(rank=pl.int_range(1, pl.len() + 1).over(_OWNER)))
