"""Splitting each step's energy into an idle draw, work, and what nothing explains."""

import polars as pl

_QUIET_CPU_PCT = 5
# An unallocated node drawing up to this multiple of its type's idle power is idle.
_IDLE_SPREAD = 1.25
# Idle power as a share of peak, assumed on a day when no node of the type was seen idle.
_ASSUMED_IDLE = 0.35
# The same for GPUs.
_ASSUMED_GPU_IDLE = 0.2


def with_split(steps: pl.DataFrame, *, accounted: bool) -> pl.DataFrame:
    """Adds the ledger's three parts, and the `base_j` and `work_j` of the node and of its GPUs."""
    covered, free = pl.col("covered_s"), pl.col("jobs") == 0
    known = accounted | pl.col("cpu_pct").is_not_null()
    quiet = pl.max_horizontal("cpu_pct", "gpu_pct") < _QUIET_CPU_PCT
    parts = {
        "": (pl.col("energy_j") - pl.col("gpu_j"), free, _ASSUMED_IDLE),
        "gpu_": (pl.col("gpu_j"), pl.col("gpus_held") == 0, _ASSUMED_GPU_IDLE),
    }
    for part, (energy, unheld, assumed) in parts.items():
        watts, idle_w = energy / covered, pl.col("idle_w")
        resting = unheld if part else unheld & quiet.fill_null(accounted)
        levels = _levels(steps.select("node_type", "host", watts=watts, resting=resting), assumed)
        at_rest = unheld & (watts <= _IDLE_SPREAD * idle_w) & known
        at_rest |= quiet.fill_null(False) & free & (not part)
        resting_j = (
            pl.when(at_rest)
            .then(energy)
            .when(accounted)
            .then(pl.min_horizontal(energy, idle_w * covered))
        )
        # A job that was there for seconds cannot have used a whole step's energy.
        most = (pl.col("peak_w") - idle_w) * pl.min_horizontal(
            covered, pl.col("stay") * pl.col("step_s")
        )
        work = pl.min_horizontal(
            energy.fill_null(0) - pl.col(f"{part}base_j"), most.clip(0) * ~unheld
        )
        steps = (
            steps.join(
                levels.rename({"assumed": f"{part}assumed"}),
                "node_type",
                validate="m:1",
                nulls_equal=True,
            )
            .with_columns(resting_j.fill_null(0).alias(f"{part}base_j"))
            .with_columns(work.alias(f"{part}work_j"))
            .drop("idle_w", "peak_w")
        )
    base, work = pl.col("base_j") + pl.col("gpu_base_j"), pl.col("work_j") + pl.col("gpu_work_j")
    held = pl.col("base_j") * pl.col("allocated") + pl.col("gpu_base_j") * pl.col("gpus_allocated")
    return steps.with_columns(
        jobs_j=held + work, idle_j=base - held, unattributed_j=pl.col("energy_j") - base - work
    )


def _levels(steps: pl.DataFrame, assumed_idle: float) -> pl.DataFrame:
    """Each node type's `idle_w` and `peak_w`, and whether the first had to be `assumed`."""
    watts, low, most = pl.col("watts"), pl.col("low"), pl.col("most")
    return (
        steps.group_by("node_type", "host")
        .agg(low=watts.filter("resting").quantile(0.1), least=watts.min(), most=watts.max())
        .group_by("node_type")
        .agg(
            idle_w=pl.coalesce(
                low.median(), pl.min_horizontal(pl.median("least"), assumed_idle * most.median())
            ),
            peak_w=most.max(),
            assumed=(low.count() == 0) & (most.count() > 0),
        )
    )
