"""Each node's temperatures against those of its peers at equal load and time, within one day."""

import numpy as np
import polars as pl

# Heat rises steeply with load, and so does what a reading says about the node's cooling.
LOAD_EXPONENT = 4
# Loads within this ratio of each other count as alike.
_BIN_RATIO = 1.06
# The peers' curve is followed this far past the loads that they were seen at.
_REACH = 1.15
_MIN_PEERS = 3
_GPU_LEVELS = 4
_HEATS = {"cpu_c": "load_heat_c", "exhaust_c": "exhaust_heat_c"}


def compare_with_peers(steps: pl.DataFrame, inventory: pl.DataFrame) -> pl.DataFrame:
    """Adds `peers`, `load`, and the excesses `load_heat_c`, `exhaust_heat_c`, `inlet_excess_c`."""
    has_gpu = pl.any_horizontal(pl.col("gpu_c", "gpu_power_w").count() > 0)
    guess = pl.when("has_gpu").then(pl.lit("unlisted, with GPUs")).otherwise(pl.lit("unlisted"))
    peers = pl.concat_str(
        pl.coalesce("node_type", guess), "cooling", separator=", ", ignore_nulls=True
    )
    groups = (
        steps.group_by("node")
        .agg(has_gpu=has_gpu)
        .join(inventory, "node", "left", validate="1:1")
        .select("node", peers=peers)
    )
    steps = steps.join(groups, "node", validate="m:1", maintain_order="left")
    return pl.concat(_compared(group) for group in steps.partition_by("peers") or [steps])


def load_weighted(name: str) -> pl.Expr:
    """A group's mean of an excess, weighted toward heavy load."""
    weight = pl.when(pl.col(name).is_not_null()).then(pl.col("load") ** LOAD_EXPONENT)
    return ((pl.col(name) * weight).sum() / weight.sum()).fill_nan(None).alias(name)


def _compared(group: pl.DataFrame) -> pl.DataFrame:
    # Without power, CPU use stands in for it; 50 plays the part of the idle draw.
    watts = pl.col("power_w") - pl.col("gpu_power_w").fill_null(0)
    load = watts if group["power_w"].count() else pl.col("cpu_pct") + 50
    # Busy GPUs heat the air and speed up the fans, so like load means like GPU load too.
    gpu_load = pl.col("gpu_power_w" if group["gpu_power_w"].count() else "gpu_pct")
    gpu_level = (
        (_GPU_LEVELS * gpu_load / gpu_load.quantile(0.99))
        .fill_nan(0)
        .clip(0, _GPU_LEVELS - 1)
        .floor()
    )
    group = group.with_columns(load=pl.when(load > 0).then(load), gpu_level=gpu_level)
    needed = int(np.clip(group["node"].n_unique() // 8, _MIN_PEERS, 8))
    group = pl.concat(
        alike.with_columns(
            (alike[sensor] - _expected(alike, sensor, needed)).alias(heat)
            for sensor, heat in _HEATS.items()
        )
        for alike in group.partition_by("gpu_level") or [group]
    ).with_columns(inlet_excess_c="inlet_c")
    # What all the peers share at one time is the room's doing.
    excess = pl.col(*_HEATS.values(), "inlet_excess_c")
    shared = pl.when(excess.count() >= _MIN_PEERS).then(excess.median())
    return group.with_columns(excess - shared.over("time"))


def _expected(group: pl.DataFrame, sensor: str, needed: int) -> pl.Series:
    """The peers' median temperature at each row's load. Each node has one vote per load."""
    knots = (
        group.lazy()
        .select("node", "load", temperature=sensor)
        .drop_nulls()
        .group_by("node", bin=pl.col("load").log(_BIN_RATIO).floor())
        .mean()
        .group_by("bin")
        .agg(pl.col("load", "temperature").median(), votes=pl.len())
        .filter(pl.col("votes") >= needed)
        .sort("bin")
        .collect()
    )
    if knots.is_empty():
        return pl.repeat(None, len(group), dtype=pl.Float64, eager=True)
    x, y, votes = (knots[name].to_numpy() for name in ("load", "temperature", "votes"))
    load = group["load"].to_numpy()
    slope = max(np.polyfit(x, y, 1, w=np.sqrt(votes))[0], 0) if len(x) > 1 else 0
    expected = np.interp(load, x, y) + slope * (load - np.clip(load, x[0], x[-1]))
    known = (load >= x[0] / _REACH) & (load <= x[-1] * _REACH)
    return pl.Series(np.where(known, expected, np.nan), nan_to_null=True)
