"""Finished jobs as profiling runs, from which the predictors advise unswept applications."""

from dataclasses import replace

import polars as pl

from coldaisle.core.settings import Settings
from coldaisle.core.tables import INVENTORY, JOB_ENERGY, JOB_ESTIMATES, JOBS, SWEEPS
from coldaisle.lake.access import Tables

from ..lookback import recent_job_days
from ..stage import Frames, stage
from .advice import Adviser
from .surfaces import Surfaces
from .sweeps import estimates

# An application needs this many jobs at the default setting, and only that many get advice: those
# that used the most energy.
_MIN_JOBS, _MOST_APPS = 3, 100
# Jobs whose power is this factor outside that of the sweeps were metered in another way.
_LIKE_POWER = 1.5


@stage(writes=[JOB_ESTIMATES], reads=[SWEEPS, JOBS, JOB_ENERGY, INVENTORY], sections=["edp"])
def job_estimates(tables: Tables, settings: Settings) -> Frames:
    """Predict a better setting for each user's application that has jobs, but no sweep."""
    if (sweeps := tables.read(SWEEPS)).is_empty():
        return [JOB_ESTIMATES.empty()]
    surfaces = Surfaces.of(sweeps)
    default = surfaces.default(settings.edp.default_node_type)
    setting = surfaces.settings[default]
    watts = (
        sweeps.join(setting, setting.columns, nulls_equal=True)
        .select(pl.col("energy_j") / pl.col("time_s"))
        .to_series()
        .sort()
    )
    runs = (
        _jobs_at(tables, setting, settings.edp.lookback_days)
        .join(sweeps, "app", "anti")
        .group_by("user_name", "app")
        .agg(pl.median("time_s", "power_w"), jobs=pl.len(), total_j=pl.sum("energy_j").round())
        .filter(
            pl.col("jobs") >= _MIN_JOBS,
            pl.col("power_w").is_between(watts[0] / _LIKE_POWER, watts[-1] * _LIKE_POWER),
        )
        .sort(-pl.col("total_j"), "user_name", "app")
        .head(_MOST_APPS)
        .with_columns(name=pl.format("\0{}", pl.int_range(pl.len())))
    )
    if runs.is_empty():
        return [JOB_ESTIMATES.empty()]
    added = runs.select("time_s", app="name", energy_j=pl.col("time_s") * pl.col("power_w"))
    both = Surfaces.of(pl.concat([sweeps, SWEEPS.conform(added.join(setting, how="cross"))]))
    # A job has no counters, so the predictors must do without those of the sweeps too.
    rows = estimates(Adviser(replace(both, counters=both.counters[..., :0]), default))
    is_predicted = pl.col("basis") == "predicted"
    rows = (
        rows.filter(is_predicted.sort_by("edp_js").first().over("app"))
        .rename({"app": "name"})
        .join(runs.select("name", "user_name", "app"), "name")
        .with_columns(basis=pl.when(is_predicted).then("basis").otherwise(pl.lit("default")))
    )
    return [JOB_ESTIMATES.conform(rows)]


def _jobs_at(tables: Tables, setting: pl.DataFrame, lookback_days: int) -> pl.DataFrame:
    """Return the recent jobs that completed on one node, with a setting's node type and threads."""
    days, threads = recent_job_days(tables, lookback_days), setting["threads"][0]
    return (
        tables.scan(JOBS, days)
        .filter(pl.col("nodes").list.len() == 1, pl.col("elapsed_s") > 0, state="COMPLETED")
        .select(
            *JOBS.key,
            "user_name",
            "app",
            "cpus",
            time_s="elapsed_s",
            node=pl.col("nodes").list.first(),
        )
        .drop_nulls(["user_name", "app"])
        .join(tables.scan(INVENTORY).select("node", "node_type", "cores"), "node")
        .join(setting.lazy(), "node_type", "semi", nulls_equal=True)
        .filter(cpus=threads or pl.col("cores"))
        .join(tables.scan(JOB_ENERGY, days).select(*JOBS.key, "energy_j").drop_nulls(), JOBS.key)
        .with_columns(power_w=(pl.col("energy_j") / pl.col("time_s")).round(3))
        .collect()
    )
