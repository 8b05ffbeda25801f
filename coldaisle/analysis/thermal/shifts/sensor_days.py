"""The table `sensor_days`: each temperature's daily mean under load, and the conditions then."""

import numpy as np
import polars as pl

from coldaisle.core.tables import SENSOR_DAYS
from coldaisle.core.tables.rules import select_declared

from ...grid.cells import divide_or_null
from ..correction import IDLE_DRAW_PCT, LOAD_EXPONENT, LOAD_W, SOCKETS

# The conditions that are averaged beside each temperature.
_CONDITIONS = ("inlet_c", "fan_rpm", "gpu_power_w")


def sensor_days(steps: pl.DataFrame) -> pl.DataFrame:
    """Sum up one day's steps, which are sorted by node, as a row for each node and sensor."""
    sockets = steps.select(SOCKETS).columns
    drivers = dict.fromkeys((*sockets, "cpu_c", "exhaust_c"), (LOAD_W, "cpu_pct"))
    drivers["gpu_c"] = (pl.col("gpu_power_w"), "gpu_pct")
    steps = steps.with_columns(host=pl.col("node").rle_id().cast(pl.Int64))
    rows = [_means(steps, name, *driver) for name, driver in drivers.items() if steps[name].count()]
    if not rows:
        return SENSOR_DAYS.empty()
    # `cpu_c` is the hottest socket, so it adds nothing where the sockets are known.
    has_sockets = pl.col("sensor").str.contains("^cpu.").any().over("node")
    return select_declared(
        SENSOR_DAYS, pl.concat(rows).filter((pl.col("sensor") != "cpu") | ~has_sockets)
    )


def _means(steps: pl.DataFrame, sensor: str, watts: pl.Expr, use_pct: str) -> pl.DataFrame:
    """Return one sensor's rows. The load is power, or utilisation on a node without power."""
    host, temperature = steps["host"].to_numpy(), steps[sensor].to_numpy()
    firsts = np.flatnonzero(np.diff(host, prepend=-1))

    def total(values: np.ndarray) -> np.ndarray:
        return np.asarray(np.add.reduceat(values, firsts, dtype=float))

    power = steps.select(watts).to_series().to_numpy()
    has_power = total(~np.isnan(temperature + power)) > 0
    load = np.where(has_power[host], power, steps[use_pct].to_numpy() + IDLE_DRAW_PCT)
    weight = np.where(~np.isnan(temperature) & (load > 0), load**LOAD_EXPONENT, 0)

    def mean(values: np.ndarray) -> pl.Series:
        known = ~np.isnan(values)
        return divide_or_null(total(np.where(known, values, 0) * weight), total(weight * known))

    means = {name: mean(steps[name].to_numpy()) for name in _CONDITIONS}
    means |= {"temperature_c": mean(temperature), "load": mean(load)}
    weighted_hours = total(weight * steps["step_s"].to_numpy()) / 3600
    return (
        steps["node", "time"][firsts]
        .with_columns(
            **means,
            day=pl.col("time").dt.date(),
            hours=pl.Series(weighted_hours) / means["load"] ** LOAD_EXPONENT,
            sensor=pl.lit(sensor.removesuffix("_c")),
            load_unit=pl.when(pl.Series(has_power)).then(pl.lit("w")).otherwise(pl.lit("pct")),
        )
        .drop_nulls("load")
    )
